"""The sentences of an outcome, made from numbers and labels.

Results store them, so the checks call this module while they run. It is the only one of `report` that they may import.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise

from wfverify.results import CDF_GAP, Probe, Status

STUDENT = "Student's t tests"
_VERBS: dict[Status, str] = {"fail": "fails", "pass": "passes", "inconclusive": "is inconclusive"}
_MOST_RUNS = 3
_UNIT_NAMES = {
    CDF_GAP: "CDF error",
    "order": "error in the order",
    "": "error",
    "nats a letter": "error in nats a letter",
    "power of ζ": "error in an order of convergence",
    "distance": "error in a distance",
    "probability": "error in a probability",
    "share of equal neighbours": "error in the share of equal neighbours",
    "in a word's frequency": "error in a word's frequency",
}


def unit_name(unit: str) -> str:
    """A stored unit as people read it. Stored results keep theirs, so that runs of any release compare."""
    return _UNIT_NAMES.get(unit, unit)


def mismatch(name: str, observed: float, expected: float) -> str:
    return "{} is {}; expected {}".format(name, *_apart(observed, expected, 3))


def share(clause: str, observed: float, expected: float) -> str:
    """Such as "30% of tokens were unchanged; expected 55%"."""
    seen, true = _apart(100 * observed, 100 * expected, 2)
    return f"{seen}% of {clause}; expected {true}%"


def count(clause: str, some: float, total: float) -> str:
    return f"{some:,.0f} of {total:,.0f} {clause}"


def _apart(one: float, other: float, fewest: int) -> tuple[str, str]:
    """Two numbers, with the digits that show how they differ."""
    gap = abs(float(one) - float(other))
    digits = next((digits for digits in range(fewest, 17) if not gap <= 10.0 ** (1.5 - digits) * abs(other)), 3)
    return f"{float(f'{one:.{digits}g}'):.{max(digits, 6)}g}", f"{float(f'{other:.{digits}g}'):.{max(digits, 6)}g}"


def sampler(method: object, steps: object = None) -> str:
    return f"SDE, {steps} steps" if steps else "Griffiths" if method == "griffiths" else "exact"


def planted(fault: str | float, caught: bool, found: str) -> str:
    name = fault if isinstance(fault, str) else f"of size {fault:g}"
    return f"planted fault ({name}) {'caught' if caught else 'missed'}: {found}"


def largest_error(unit: str, error: float) -> str:
    return f"the largest {unit_name(unit)} is {error:.2g}"


def underpowered(random: bool) -> str:
    return "even a large error could hide in so few draws" if random else "the true values are too small to test"


def faults(unit: str, by_scope: Mapping[str, float]) -> str:
    """Such as "a CDF error of 0.02 at all times, or 0.072 at one time". Empty if none is finite."""
    sizes = [f"{size:.2g} {scope}".strip() for scope, size in by_scope.items() if size < math.inf]
    name = unit_name(unit)
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name} of {', or '.join(sizes)}" if sizes else ""


def at_time(found: str, first: float, last: float, probes: Sequence[Probe]) -> str:
    """Adds the time of what was found, unless the ranges will name just that time."""
    if first != last or ([probe.tau for probe in probes if probe.status == "fail"] == [first] and len(probes) > 1):
        return found
    return f"at τ = {time(first)}, {found}"


def summary(probes: Sequence[Probe], found: str, note: str = "") -> str:
    return joined(ranges(probes) if len(probes) > 1 else "", found, note)


def joined(*sentences: str) -> str:
    """In one line, whose first has no capital and whose last has no full stop. Empty ones are left out."""
    first, *others = filter(None, sentences)
    return ". ".join([first, *map(_capitalised, others)])


def cases(total: int, inconclusive: int) -> str:
    return f"{inconclusive} of {total} cases are inconclusive" if inconclusive else f"all {total} cases pass"


def only_from(starts: Sequence[object], noun: str = "letter ") -> str:
    return f"it is seen to fail only from {noun}{', '.join(map(str, starts))}"


def _capitalised(text: str) -> str:
    """A sentence may open with a name or a symbol, such as x[0] or τ, which must keep its case."""
    word = text.partition(" ")[0]
    return text[0].upper() + text[1:] if word.isascii() and word.isalpha() and word != "x" else text


def time(value: float) -> str:
    """A whole number of generations keeps every digit."""
    return f"{value:.0f}" if 1000 <= value <= 1e7 else f"{value:.3g}"


def spans(probes: Sequence[Probe], status: Status) -> str:
    """The runs of times with this status, as in "τ = 0.01 to 0.09 and 2". Empty if there are none."""
    name = "generations" if any(probe.generations for probe in probes) else "τ"
    runs = [
        [time(probe.generations or probe.tau) for probe in run]
        for kind, run in groupby(probes, lambda probe: probe.status)
        if kind == status
    ]
    if len(runs) > _MOST_RUNS:
        return f"some {name} from {runs[0][0]} to {runs[-1][-1]}"
    return f"{name} = {' and '.join(' to '.join(dict.fromkeys([run[0], run[-1]])) for run in runs)}" if runs else ""


def ranges(probes: Sequence[Probe]) -> str:
    """Such as "fails at τ = 0.01 to 0.09, and passes at τ = 0.2 to 10". The probes' times rise."""
    if all(probe.status == "inconclusive" for probe in probes):
        return "is inconclusive at each time alone"
    return ", and ".join(f"{verb} at {runs}" for status, verb in _VERBS.items() if (runs := spans(probes, status)))


def untested_times(name: str, times: Sequence[float]) -> str:
    """What a check at these times, which rise, does not cover."""
    ratio = max((later / earlier for earlier, later in pairwise(times)), default=math.inf)
    if len(times) < 10 and ratio > 1.5:
        return f"{name} other than {', '.join(map(time, times))}"
    return f"{name} under {time(times[0])} or over {time(times[-1])} ({name} was tested on a grid of ratio {ratio:.3g})"
