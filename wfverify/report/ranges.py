"""Over which times each call holds, from the probes of a run's checks."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from wfverify.report import wording
from wfverify.report.sentences import unit_name
from wfverify.results import Finding, Outcome, Probe, Results

STATES = {
    "underpowered": "inconclusive at this time alone",
    "holds": "holds",
    "not safe": "not safe: past the range of an approximation or a dtype",
    "inconclusive": "inconclusive",
    "fails": "fails",
}
"""Where two meet, the later one is shown. Only the last two belong to a check that did not pass."""
TROUBLE = ("inconclusive", "fails")
MOST_TRACKS = 14
_MOST_SPANS_NAMED = 3


class Mark(NamedTuple):
    time: float
    state: str
    probe: Probe
    unit: str


class Span(NamedTuple):
    """Neighbouring times with one verdict."""

    state: str
    times: tuple[float, ...]

    def __str__(self) -> str:
        first, last = wording.number(self.times[0], 3), wording.number(self.times[-1], 3)
        return first if first == last else f"{first} to {last}"


@dataclass(frozen=True)
class Track:
    """One call along time."""

    name: str
    variant: str
    marks: list[Mark]

    @property
    def label(self) -> str:
        return f"{self.name}, {self.variant}" if self.variant else self.name

    @property
    def time_name(self) -> str:
        return "τ" if self.marks[0].probe.generations is None else "generations"

    @cached_property
    def state(self) -> str:
        return _worst(self.marks)

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        by_time = groupby(sorted(self.marks, key=lambda mark: mark.time), lambda mark: mark.time)
        states = {time: _worst(marks) for time, marks in by_time}
        return tuple(Span(state, tuple(times)) for state, times in groupby(states, states.__getitem__))

    def where(self, state: str) -> str:
        """Such as "fails at τ = 0.01 to 0.09"."""
        spans = [span for span in self.spans if span.state == state]
        verdict = "inconclusive" if state == "underpowered" else state
        if len(spans) > _MOST_SPANS_NAMED:
            return f"{verdict} in places from {self.time_name} = {Span(state, spans[0].times + spans[-1].times)}"
        return f"{verdict} at {self.time_name} = {' and '.join(map(str, spans))}"

    @property
    def ranges(self) -> str:
        """Worst first."""
        states = {span.state for span in self.spans}
        return "; ".join(self.where(state) for state in reversed(STATES) if state in states)

    @property
    def accuracy(self) -> str:
        """The worst that was measured."""
        marks = [mark for mark in self.marks if mark.state != "underpowered"]
        if digits := [mark.probe.digits for mark in marks if mark.probe.digits is not None]:
            return f"{max(min(digits), 0):.1f} correct digits"
        errors = [(mark.probe.error, mark.unit) for mark in marks if mark.probe.error is not None]
        if len({unit for _, unit in errors}) != 1:
            return ""
        error, unit = max(errors)
        return f"{wording.number(error, 2)} {unit_name(unit)}"


def _worst(marks: Iterable[Mark]) -> str:
    return max((mark.state for mark in marks), key=list(STATES).index)


def _state(probe: Probe, outcome: Outcome) -> str:
    if probe.status == "fail":
        return "fails" if outcome.status == "fail" else "not safe"
    if probe.status == "inconclusive":
        return "inconclusive" if outcome.inconclusive else "underpowered"
    return "holds"


def tracks(findings: Iterable[Finding]) -> list[Track]:
    """A check that sweeps one process's call has tracks of its own. The others' probes gather by call."""
    marks = defaultdict(list)
    for finding in findings:
        if (outcome := finding.outcome) is None:
            continue
        sweeps = len({probe.tau for probe in outcome.probes}) > 1
        for probe in outcome.probes:
            name = f"{probe.process} {probe.call}".strip()
            if sweeps and probe.process and probe.call in finding.name:
                name = finding.name
            time = probe.tau if probe.generations is None else probe.generations
            if 0 < time < math.inf:  # Time runs on a logarithmic axis.
                marks[name, probe.variant].append(Mark(time, _state(probe, outcome), probe, outcome.unit))
    return [Track(*key, found) for key, found in marks.items()]


def overview(run: Results) -> list[Track]:
    """Few enough to take in at once. Of a whole suite: what went wrong, and the calls that belong to no process."""
    found = tracks(run.findings)
    if len(found) > MOST_TRACKS // 2:
        found = _merge_variants(found)
    if len(found) > MOST_TRACKS:
        found = [track for track in found if track.state in TROUBLE or not track.marks[0].probe.process]
    found.sort(key=lambda track: (track.state != "fails", track.state != "inconclusive"))
    return found[:MOST_TRACKS]


def _merge_variants(found: list[Track]) -> list[Track]:
    """One track for each dtype of a process's call."""
    marks: dict[tuple[str, str], list[Mark]] = defaultdict(list)
    for track in found:
        marks[track.name, track.marks[0].probe.dtype or track.variant] += track.marks
    return [Track(*key, merged) for key, merged in marks.items()]


@dataclass(frozen=True)
class TimeAxis:
    """Logarithmic, with a margin at each end."""

    low: float
    high: float

    @classmethod
    def of(cls, shown: list[Track]) -> "TimeAxis":
        powers = [math.log10(mark.time) for track in shown for mark in track.marks]
        low, high = min(powers), max(powers)
        if high - low < 2:  # Too short to be sure of two ticks.
            low, high = math.floor(low), math.ceil(high)
        margin = 0.03 * max(high - low, 1)
        return cls(low - margin, high + margin)

    def percent(self, time: float) -> float:
        return round(100 * (math.log10(time) - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[float]:
        powers = range(math.ceil(self.low), math.floor(self.high) + 1)
        return [10.0**power for power in powers[:: math.ceil(len(powers) / 9)]]
