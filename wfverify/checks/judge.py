"""The one function that turns measurements into a verdict."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wfverify.checks.measurements import Measurement, Tests
from wfverify.report import sentences
from wfverify.results import Outcome, Probe, Status


class Track(NamedTuple):
    """The row of the report's map on which a check's times are marked. See `Probe`."""

    call: str
    variant: str = ""
    process: str = ""
    times: Sequence[float] = ()
    """Any that were asked for, beside those that the measurements have."""
    dtype: str = ""


class _Tested(NamedTuple):
    measurement: Measurement
    tests: Tests

    @property
    def ends(self) -> tuple[ArrayLike, ArrayLike]:
        """The first and the last time that entries pool."""
        tau, until = self.measurement.tau, self.measurement.until
        return (0.0, math.inf) if tau is None else (tau, tau if until is None else until)

    def times(self) -> list[np.ndarray]:
        """The same, for each entry."""
        return [np.broadcast_to(ends, self.tests.error.shape) for ends in self.ends]

    @property
    def powered(self) -> np.ndarray:
        return self.tests.detectable < math.inf

    @property
    def counted(self) -> np.ndarray:
        """The entries whose errors are reported. Those of a random entry that passes without power are only noise."""
        return self.powered | self.tests.failed | (not self.measurement.random)


def judge(
    *measurements: Measurement, significance: float, track: Track | None = None, note: str = "", **details: Any
) -> Outcome:
    """Test the measurements, so that right code fails any with probability at most `significance`.

    Each gets a share of that by its weight (Bonferroni's correction). The check fails if any entry does, and NaN always
    does. The first measurement leads, with all that have its unit and scope: they give the error and the smallest
    detectable fault, and if one of them is underpowered throughout, the check is inconclusive.

    With a `track`, each time gets a status of its own. `note` is added to the summary, and `details` are further
    fields of the outcome, such as `draws` and `figures`.
    """
    total = sum(measurement.weight for measurement in measurements) or 1
    tested = [_Tested(each, each.tested(significance * each.weight / total)) for each in measurements]
    leading = _alike(tested, lead := measurements[0])
    failing = [each for each in tested if each.tests.failed.any()]
    worst = max(failing, key=lambda each: (each.measurement.precedence, each.tests.excess.max()), default=None)
    shown = _alike(tested, worst.measurement) if worst and worst.measurement.unit else leading
    inconclusive = not failing and not all(each.powered.any() for each in leading)

    # A fault of another kind that has no time, such as dependence, leaves no time's tests worth trusting.
    everywhere = worst is not None and worst.measurement.tau is None and shown[0].measurement.unit != lead.unit
    probes = _probes(tested, track, inconclusive, everywhere) if track else []
    fields: dict[str, Any] = _sizes(shown) | {
        "would_catch": _would_detect(tested, shown),
        "deterministic": not any(each.measurement.random for each in shown),
        "level_proven": all(each.level_proven for each in measurements),
        "tests": list(dict.fromkeys(each.method for each in measurements if each.method)),
        "probes": probes,
    }
    if worst:
        measurement, index = worst.measurement, worst.tests.worst
        first, last = (times[index] for times in worst.times())
        found = sentences.at_time(measurement.describe(worst.tests, index), first, last, probes)
        fields["cause"] = measurement.cause(worst.tests) if callable(measurement.cause) else measurement.cause
    elif inconclusive:
        found = sentences.underpowered(lead.random)
    else:
        found = sentences.largest_error(fields["unit"], fields["error"])
    summary = sentences.summary(probes, found, note)
    return Outcome(passed=not failing, inconclusive=inconclusive, summary=summary, **fields | details)


def failure(summary: str, cause: str = "") -> Outcome:
    """For code that gave nothing to measure, as when it raised."""
    return Outcome(passed=False, summary=summary, cause=cause, error=math.inf, level_proven=True)


def unjudged(summary: str) -> Outcome:
    """For a check that could not be made. It is inconclusive."""
    return Outcome(passed=False, inconclusive=True, summary=summary, level_proven=True)


def noticed(fault: str | float, outcome: Outcome) -> Outcome:
    """The verdict on a check that ran with a planted fault: it passes just if the check failed."""
    caught, kept = outcome.status == "fail", outcome.model_dump(include={"inconclusive", "draws", "level_proven"})
    return Outcome(passed=caught, summary=sentences.planted(fault, caught, outcome.summary), **kept)


def marked(outcome: Outcome, **labels: Any) -> Outcome:
    """The outcome of draws at one time, with its one mark on the report's map. `labels` are those of a `Probe`."""
    outcome.probes = [Probe(status=outcome.status, error=outcome.cdf_error, **labels)]
    return outcome


def _alike(tested: list[_Tested], model: Measurement) -> list[_Tested]:
    return [each for each in tested if (each.measurement.unit, each.measurement.scope) == (model.unit, model.scope)]


def _smallest_fault(tested: list[_Tested]) -> float:
    """The error that is detected in whichever entry it lies, of those that have the power to detect any."""
    found = np.concatenate([each.tests.detectable[each.powered] for each in tested])
    return float(found.max()) if found.size and all(each.powered.any() for each in tested) else math.inf


def _sizes(tested: list[_Tested]) -> dict[str, Any]:
    """The largest error that is reported, with that entry's tolerance and noise."""
    sizes: dict[str, Any] = {"unit": tested[0].measurement.unit, "smallest_fault": _smallest_fault(tested)}
    for each in (each for each in tested if each.tests.error.size):
        measurement, tests = each
        counted = each.counted
        index = np.where(counted, tests.error, -1).argmax() if counted.any() else tests.noise.argmin()
        if tests.error.flat[index] > sizes.get("error", -1):
            sizes["error"] = float(tests.error.flat[index])
            sizes["tolerance"] = float(np.broadcast_to(measurement.tolerance, tests.error.shape).flat[index])
            sizes["noise"] = float(tests.noise.flat[index]) if measurement.random else None
    return sizes


def _would_detect(tested: list[_Tested], shown: list[_Tested]) -> str:
    unit = shown[0].measurement.unit
    scopes = {each.measurement.scope: each.measurement for each in tested if each.measurement.unit == unit}
    return sentences.faults(unit, {scope: _smallest_fault(_alike(tested, model)) for scope, model in scopes.items()})


def _probes(tested: list[_Tested], track: Track, inconclusive: bool, fails_everywhere: bool) -> list[Probe]:
    """A time passes only if some entry of the leading unit has power at that time alone."""
    lead = tested[0].measurement
    timed = [each for each in tested if each.measurement.tau is not None]
    times = np.unique(np.concatenate([track.times, *(np.ravel(ends) for each in timed for ends in each.ends)]))
    errors, powered = np.full(len(times), np.nan), np.zeros(len(times), bool)
    for each in (each for each in timed if each.measurement.unit == lead.unit):
        first, last = each.ends
        places, alone = np.broadcast_to(np.searchsorted(times, first), each.powered.shape), np.equal(first, last)
        powered[places[alone & each.powered]] = not inconclusive
        np.fmax.at(errors, places[counted := alone & each.counted], each.tests.error[counted])

    probes, labels = [], {name: value for name, value in track._asdict().items() if name != "times"}
    for tau, failed, passed, error in zip(times, _failing_times(tested, times), powered, errors, strict=True):
        status: Status = "fail" if failed or fails_everywhere else "pass" if passed else "inconclusive"
        probe = Probe(tau=tau, status=status, **labels)
        if not np.isnan(error):
            probe.error = float(error)
            probe.digits = None if lead.random else round(abs(math.log10(min(max(error, 1e-16), 1))), 1)
        probes.append(probe)
    return probes


def _failing_times(tested: list[_Tested], times: np.ndarray) -> np.ndarray:
    """An entry that fails marks the times that it pools, unless a narrower one has already marked some of them."""
    spans = {
        (int(np.searchsorted(times, first)), int(np.searchsorted(times, last, side="right")))
        for each in tested
        for first, last in set(zip(*(ends[each.tests.failed].tolist() for ends in each.times()), strict=True))
    }
    marked = np.zeros(len(times), bool)
    for start, stop in sorted(spans, key=lambda span: (span[1] - span[0], span)):
        if not marked[start:stop].any():
            marked[start:stop] = True
    return marked
