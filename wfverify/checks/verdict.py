"""The verdict on draws from one start at one time, whether our sampler, a user's function or a file gave them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wfverify.checks import bounds
from wfverify.checks.context import Chunk, Context
from wfverify.checks.diagnosis.draws import Suspect, likely_cause
from wfverify.checks.diagnosis.faults import scaled
from wfverify.checks.reading import Reading
from wfverify.checks.sources import Source
from wfverify.checks.statistics.independence import judge_independence, repeats
from wfverify.checks.statistics.marginals import Marginal
from wfverify.checks.statistics.measure import OFF_SIMPLEX, Measurement, measure
from wfverify.checks.statistics.raw_moments import judge_raw_moments
from wfverify.results import CDF_GAP, Outcome
from wfverify.subjects.rounding import Precision, Rounding
from wfverify.truth.laws import Diffusion, Group
from wfverify.truth.populations import Population
from wfverify.truth.samples import StatedLaw, unsampled
from wfverify.truth.selected import SelectedDiffusion

CLAIM = "The draws are independent, and have the true law."
SAMPLE_NUMBERS = 2**17
# Shares of a case's false-alarm probability. The rest covers the search for duplicates.
_LAW_SHARE, _INDEPENDENCE_SHARE = 0.9, 0.09
# Of 2**16 draws, about 4 at most repeat a value this rare. That 48 do has probability under 1e-30.
_RARE, _DUPLICATES = 1e-9, 48
_LATENESS = (0.01, 0.03, 0.1, 0.3, 1)


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    suspect: Suspect | None = None
    """What to examine for a cause, if the draws had the wrong law."""

    @property
    def distance(self) -> float | None:
        return self.outcome.error if self.outcome.unit == CDF_GAP else None

    def explained(self, context: Context) -> Outcome:
        if self.suspect:
            self.outcome.cause = likely_cause(context, [self.suspect]) or self.outcome.cause
        return self.outcome


def judge_law(
    context: Context,
    law: StatedLaw,
    source: Source,
    draws: int,
    precision: Precision,
    tolerance: float = 0.0,
    groups: list[Group] | None = None,
) -> Verdict:
    """Whether a source's draws follow `law`: on `groups` of letters, or else on those that the law proposes."""
    if isinstance(law, SelectedDiffusion) and not law.groups():
        return Verdict(judge_raw_moments(context, source, law, draws, precision, tolerance))
    measurement = measure(context, source, law, draws, precision, groups=groups)
    outcome = measurement.outcome(context.false_alarm, tolerance)
    if alone := law.letters - sum(len(group) == 1 for group in law.groups()) if law.letters > 2 else 0:
        outcome.not_covered.append(f"{alone:,} of the {law.letters:,} letters, except in sums with others")
    whole = unsampled(law)
    if isinstance(whole, Population) and whole.caveat:
        outcome.summary += f" ({whole.caveat})"
        outcome.not_covered.append(f"the exact chain: {whole.caveat}")
    if outcome.passed and isinstance(law, Diffusion) and law.tau < np.inf and law.lineages == "exact":
        _add_time_in_sight(outcome, law, measurement)
    wrong_law = outcome.status == "fail" and outcome.unit == CDF_GAP
    return Verdict(outcome, Suspect(law, source, draws, precision) if wrong_law else None)


def _add_time_in_sight(outcome: Outcome, law: Diffusion, measurement: Measurement) -> None:
    """Says how far off τ must be to move a tested CDF by more than the check is sure to catch."""
    true, precision = measurement.marginals[0], measurement.summariser.precision
    some = np.flatnonzero((true.high > 0.02) & (true.low < 0.98))[::3]

    def gap(other: Diffusion) -> float:
        found = Marginal.under(other, true.group, true.edges[some], true.counts[some], true.draws, precision)
        return float(np.maximum(found.low - true.high[some], true.low[some] - found.high).max(initial=0))

    caught = outcome.smallest_fault or 0
    if late := next((late for late in _LATENESS if gap(scaled(law, time=1 + late)) > caught), None):
        outcome.would_catch += f", or τ off by {late:.0%}"
    elif 0 < law.psi * law.tau < 3:  # Later, the law has too little memory of τ for this to be worth saying.
        outcome.not_covered.append(f"a wrong time scale at τ = {law.tau:g}, which needs more draws or more digits")


def judge_draws(
    context: Context,
    law: StatedLaw,
    read: Callable[[Chunk], np.ndarray],
    sample: np.ndarray,
    *,
    draws: int,
    independence_draws: int,
    tolerance: float,
    reading: Reading | None = None,
) -> Verdict:
    """`read` gives rows as the user stored them. `sample` is some such rows, which show the `reading` by default."""
    reading = reading or Reading.of(sample, law)
    rounding = reading.rounding
    precision = reading.precision

    def source(chunk: Chunk) -> np.ndarray:
        return reading(read(chunk))

    def part(share: float, name: str) -> Context:
        return replace(context, name=context.name + name, false_alarm=share * context.false_alarm)

    groups = None if rounding.only_letter is None else [[rounding.only_letter]]
    verdict = judge_law(part(_LAW_SHARE, ""), law, source, draws, precision, tolerance, groups)
    outcome, points = verdict.outcome, reading.as_stored(sample)
    if outcome.unit == OFF_SIMPLEX:
        outcome.cause = reading.why_invalid(sample)
        return verdict

    independence = judge_independence(
        part(_INDEPENDENCE_SHARE, ", independence"), source, law.letters, independence_draws
    )
    if independence.status == "fail":
        return Verdict(independence.model_copy(update={"draws": draws}))
    # An approximation that is allowed for may repeat the value that it clips to.
    duplicates = "" if tolerance or reading.lattice else _duplicates(law, points, rounding)
    if verdict.suspect:
        outcome.summary += _sample_hint(law, points) if reading.counts else ""
        wide = precision if reading.lattice else rounding.of_every_letter
        return Verdict(outcome, replace(verdict.suspect, precision=wide))
    if duplicates:
        return Verdict(repeats(duplicates, draws, "repeated draws, as from a pool made beforehand"))

    outcome.tests += independence.tests
    if independence.inconclusive:
        outcome.not_covered.append("independence, which needs more draws")
    if rounding.description != "float64":
        outcome.summary += f" (read as {rounding.description})"
    return verdict


def _sample_hint(law: StatedLaw, points: np.ndarray) -> str:
    most = np.nanmax(points[:, :1])
    if not isinstance(law, Population) or not law.groups() or most > 0.5:
        return ""
    beyond = 1 - law.cdf([0], np.array([most + 0.5 / law.lattice]))[0]
    if bounds.binomial_p_value(0, len(points), beyond - law.rounding, 1) > 1e-9 or beyond < 0.05:
        return ""
    return f". No count is over {most * law.lattice:.0f}: if these are counts in a sample, give --sample-size"


def _duplicates(law: StatedLaw, points: np.ndarray, rounding: Rounding) -> str:
    """Looks for draws that come twice, at values that neither the law nor rounding makes likely."""
    group = [rounding.only_letter] if rounding.only_letter is not None else [*law.groups(), []][0]
    if len(group) != 1:
        return ""
    points = points[: 2**16]
    points = points[np.argsort(points[:, group[0]])]
    repeated = points[1:][(points[1:] == points[:-1]).all(axis=1), group[0]]
    if len(repeated) < _DUPLICATES:
        return ""
    values = repeated[:: max(len(repeated) // (2 * _DUPLICATES), 1)]
    blur = rounding.precision.of_sum(values, 1)
    if (law.cdf(group, values + blur) - law.cdf(group, values - blur) < _RARE).sum() < _DUPLICATES:
        return ""
    return f"{len(repeated):,} of {len(points):,} draws equal another exactly"
