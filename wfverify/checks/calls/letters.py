"""Noisy letters against their exact law: how many change, and into what, by time and by start letter.

Each count is a sum of independent indicators with known probabilities. Its tails are no heavier than those of the
binomial law with the same mean (Hoeffding's theorem on Poisson trials), so exact binomial tests hold.
"""

import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wfverify.checks import bounds
from wfverify.checks.calls.setting import Setting
from wfverify.checks.diagnosis.mistakes import Inputs
from wfverify.checks.diagnosis.search import Change, Evidence, fit, speedup_by_bisection, unchanged
from wfverify.checks.measurements import Counts
from wfverify.checks.sweep import Batch
from wfverify.results import CDF_GAP

MOST_GROUPS = 64
# Axis 0 of a table is the time, and axis 1 the group of letters. Each scope sums over some of them.
SCOPES = {"at all times": (0, 1), "at one time": (1,), "from one letter": (0,), "at one time from one letter": ()}
_ROUNDING = 1e-6
"""Of a probability that is computed in float32."""
_FIT_LEVEL = 1e-5


def group_of(tokens: np.ndarray, letters: int) -> np.ndarray:
    """The first and the last letter have a group each, and so has a mask."""
    groups = MOST_GROUPS if letters <= 1024 else 8
    if letters <= groups:
        return tokens
    return np.where(tokens < letters, -(-tokens * (groups - 2) // (letters - 2)), groups).clip(max=groups)


def spelled(group: int, groups: np.ndarray) -> str:
    members = np.flatnonzero(groups == group)
    return f"{members[0]}" + (f" to {members[-1]}" if members[1:].size else "")


def scope_labels(scope: str, times: np.ndarray) -> dict[str, Any]:
    pooled = SCOPES[scope]
    return {
        "unit": CDF_GAP,
        "scope": scope,
        "weight": 0.25,
        # No power is claimed for a letter, since a large alphabet's are pooled in groups.
        "underpowered_at": bounds.UNDERPOWERED if 1 in pooled else 0,
        "tau": None if 0 in pooled else times.reshape(-1, 1, 1, 1),
        "precedence": int(pooled == (1,)),
    }


class LetterTally(Evidence):
    """The changes by time, group of the start and group of the end, and the changes into each single state."""

    def __init__(self, setting: Setting) -> None:
        self.law, self.times = setting.law, setting.exact_times
        self.ends = group_of(np.arange(self.law.chain.states), self.law.letters)
        self.groups = self.ends[: self.law.letters]
        self.table: np.ndarray = np.zeros((len(self.times), self.groups[-1] + 1, self.ends[-1] + 1), int)
        self.arrivals, self.several_times = np.zeros(len(self.ends), int), len(self.times) > 1
        self.starts: dict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(self.law.letters))
        """How often each letter was noised, by its time and that of its batch's first row."""

    def add(self, batch: Batch, states: np.ndarray) -> np.ndarray:
        states = states.astype(int)
        changed = states != batch.start
        for time in np.unique(batch.time).tolist():
            np.add.at(self.starts[time, batch.time[0]], batch.start[batch.time == time].ravel(), 1.0)
        time, ends = batch.time.repeat(changed.sum(axis=1)), states[changed]
        cells = np.ravel_multi_index((time, self.groups[batch.start[changed]], self.ends[ends]), self.table.shape)
        np.add.at(self.table.reshape(-1), cells, 1)
        np.add.at(self.arrivals, ends, 1)
        return np.stack([changed, states])

    def _inputs(self, time: int, first: int) -> Inputs:
        return Inputs("noise", self.law, float(self.times[time]), first_tau=float(self.times[first]))

    def _expected(self, change: Change) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The means of `table` and `arrivals` for right code on the changed inputs, and the draws of each row."""
        table, arrivals = np.zeros_like(self.table, float), np.zeros(len(self.ends))
        draws, letters = np.zeros((*self.table.shape[:2], 1)), np.arange(self.law.letters)
        for (time, first), counts in self.starts.items():
            inputs = change(self._inputs(time, first))
            weights = counts * (self.groups == np.arange(table.shape[1])[:, None])
            ends = inputs.law.chain.push(weights, inputs.tau)
            ends[self.groups, letters] -= counts * inputs.law.chain.transition(letters, letters, inputs.tau)
            table[time] += np.add.reduceat(ends, np.searchsorted(self.ends, range(table.shape[2])), axis=1)
            arrivals += ends.sum(axis=0)
            draws[time, :, 0] += weights.sum(axis=1)
        return table, arrivals, draws

    def measurements(self, change: Change = unchanged) -> list[Counts]:
        """One for each of `SCOPES`, whose entries are (time, group of letters, reading, 1), and one of each state."""
        expected, arrivals, draws = self._expected(change)
        found, method = [], "exact binomial tests of the changes of letters, by time, by start and by end"
        for scope, pooled in SCOPES.items():
            seen, true, n = (array.sum(axis=pooled, keepdims=True) for array in (self.table, expected, draws))
            seen, true = (
                np.concatenate([n - ends.sum(axis=2, keepdims=True), ends, ends.cumsum(axis=2)[..., 1:-1]], axis=2)
                for ends in (seen, true)
            )
            counts = (array[..., None] for array in (seen, n, (true / np.maximum(n, 1)).clip(0, 1)))
            labels, named = scope_labels(scope, self.times), partial(self._name, pooled)
            found.append(Counts(*counts, tolerance=_ROUNDING, name=named, method=method, **labels))
        shares, name = (arrivals / draws.sum()).clip(0, 1), "tokens changed into state {}".format
        each = Counts(self.arrivals, draws.sum(), shares, tolerance=1e-3 * shares + 1e-12, name=name, weight=0.1)
        return [*found, replace(each, precedence=-1, method=method)]

    def _name(self, pooled: tuple[int, ...], _time: int, group: int, reading: int, _: int) -> str:
        tokens = "tokens" if 1 in pooled else f"tokens from letter {spelled(group, self.groups)}"
        if reading > (ends := self.table.shape[2]):
            return f"{tokens} changed into a state up to {np.flatnonzero(self.ends == reading - ends)[-1]}"
        return tokens + (f" changed into state {spelled(reading - 1, self.ends)}" if reading else " were unchanged")

    def evidence(self, worst: int) -> Evidence:
        self.place, self.worst = worst, self._inputs(*next(key for key in self.starts if key[0] == worst))
        return self

    def misfit(self, change: Change) -> float:
        return 1 if fit(self.measurements(change), _FIT_LEVEL) else math.inf

    def speedup(self) -> float:
        """By bisection for the time at which as many letters change."""
        counts = sum(counts for (time, _), counts in self.starts.items() if time == self.place)
        letters, seen = np.arange(self.law.letters), self.table[self.place].sum()

        def too_early(tau: float) -> bool:
            return counts @ (1 - self.law.chain.transition(letters, letters, tau)) < seen

        return speedup_by_bisection(too_early, self.worst.tau, 20)
