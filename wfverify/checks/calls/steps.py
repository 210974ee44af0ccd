"""The cases of a reverse step: a state, its logits, and what a short step from there must do on average.

The step is a small share of the time in which the case's rates change, and errors of that relative size are allowed.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from wfverify.checks.calls.contract import with_extremes
from wfverify.checks.calls.setting import Setting
from wfverify.checks.diagnosis.mistakes import Inputs, is_masking
from wfverify.subjects.arrays import at_least_single, rounded
from wfverify.truth.gaussian import GaussianLaw
from wfverify.truth.mutation import CopiesLaw, LetterLaw
from wfverify.truth.processes import JumpLaw, ProcessLaw

RARITIES = 16
"""Jumps are pooled if their probability is under a bound, for this many bounds half a decade apart."""
_MOST_BLOCKS = 32
_MOST_CANCELLED = 25.0


class Expected(NamedTuple):
    """For each reading of one draw: the range of its mean, its variance at each end, and a bound on its deviation."""

    low: np.ndarray
    high: np.ndarray
    low_variance: np.ndarray
    high_variance: np.ndarray
    bound: np.ndarray


class StepCase(ABC):
    """Reading 0 grows in proportion to the step, and is 0 if nothing moves."""

    share: float
    names: list[str]
    state: np.ndarray
    speed: float
    """The relative rate at which the rates change."""

    def __init__(self, law: ProcessLaw, tau: float, dtype: str) -> None:
        self.law, self.tau, self.dtype = law, tau, dtype
        self.earlier, self.step = tau, 0.0

    def set_logits(self, wanted: np.ndarray) -> None:
        """Choose logits that give this log posterior, as far as the evidence can be cancelled."""
        evidence = self.law.log_evidence(self.state[None], self.tau)[0]
        self.evidence = evidence - evidence.max()
        self.logits = rounded(wanted - np.where(self.evidence > -_MOST_CANCELLED, self.evidence, 0), self.dtype)
        self.posterior = softmax(self.logits + self.evidence)

    @property
    def inputs(self) -> Inputs:
        """As the search for a cause sees them."""
        states, logits = self.state[None], self.logits[None]
        return Inputs("reverse_step", self.law, self.tau, states=states, logits=logits, last_step=not self.earlier)

    def back_to(self, earlier: float) -> Self:
        """The same case, over a step to that time."""
        case = copy(self)
        case.earlier = float(rounded(earlier, at_least_single(self.dtype)))
        case.step = self.tau - case.earlier
        return case

    def posterior_of(self, inputs: Inputs) -> np.ndarray:
        evidence = self.evidence if inputs.law is self.law else inputs.law.log_evidence(inputs.states, self.tau)[0]
        return softmax(inputs.logits[0] + evidence)

    def sensitivity(self) -> float:
        """The squared signal-to-noise ratio of one draw, for a posterior that is a little less sharp."""
        flatter = 0.9 * (self.logits + (evidence := self.evidence.clip(min=-1e3))) - evidence
        own, other = (self.expected(replace(self.inputs, logits=logits[None]), 0) for logits in (self.logits, flatter))
        return np.max((own.low - other.low) ** 2 / (own.high_variance + other.high_variance + 1e-300))

    @abstractmethod
    def totals(self, states: np.ndarray) -> np.ndarray:
        """Each reading, summed over these draws."""

    @abstractmethod
    def expected(self, inputs: Inputs, allowance: float) -> Expected:
        """For right code on these inputs. `allowance` scales the error that a method of the first order may make."""


Pair = list[StepCase]
"""Two cases that share a row, and so a step."""


class Steps:
    """Calls in which each row has the two cases of a pair in turn. Case 2p + i is the ith of pair p."""

    def __init__(self, setting: Setting, pairs: list[Pair]) -> None:
        self.setting, self.pairs, self.cases = setting, pairs, [case for pair in pairs for case in pair]
        self.logits, self.states, self.tau, self.earlier = (
            np.array([getattr(case, name) for case in self.cases]) for name in ("logits", "state", "tau", "earlier")
        )

    @staticmethod
    def in_turn(pair: np.ndarray, length: int, _: int) -> np.ndarray:
        return 2 * pair[:, None] + (np.arange(len(pair))[:, None] + np.arange(length)) % 2

    def step(self, cases: np.ndarray, seed: int) -> np.ndarray:
        logits, states = self.logits.take(cases, axis=0), self.states.take(cases, axis=0)
        return self.setting.step(logits, states, self.tau[cases[:, :1]], self.earlier[cases[:, :1]], seed)

    def stepped(self, draws: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The cases and the results of calls with a row for each pair, until there are so many draws."""
        rows = len(self.pairs)
        for positions in self.setting.parts(rows, math.ceil(draws / rows)):
            cases = 2 * np.arange(rows)[:, None] + positions % 2
            yield cases, self.step(cases, self.setting.seed())


class JumpCase(StepCase):
    """One letter: how often it leaves, and for which states."""

    law: LetterLaw
    _rarity: np.ndarray

    def __init__(
        self,
        law: LetterLaw,
        tau: float,
        dtype: str,
        rng: np.random.Generator,
        index: int,
        end: float,
        extreme: bool = False,
    ):
        super().__init__(law, tau, dtype)
        self.share = 1 / 16 if law.letters <= 1024 else 1 / 8  # Long rows of logits allow few draws.
        token = rng.integers(law.letters, size=1)
        self.state = law.draw(rng, token, tau if index % 6 == 1 else max(tau, end))[0]
        ranks = rng.permutation(law.letters)
        if self.state == ranks.argmin():
            ranks = np.roll(ranks, 1)
        # Zipf's law, or for every other case one so steep that a few letters have rare ones.
        zipf, present = -np.log1p(ranks), int(self.state if self.state < law.letters else ranks.argmin())
        wanted = zipf * (1 if index % 2 else max(math.log(1e3, law.letters), 1.1))
        if extreme:
            # Log probabilities that vary by about 1 show a change of temperature best.
            wanted = with_extremes(zipf * (1 + 4 / law.letters) if index % 4 else wanted, present, index // 2, rng)
        elif index % 4 == 1:  # Confident, with enough belief left in the other letters to show how confident.
            wanted[present] = logsumexp(np.delete(zipf, present)) + math.log(7)
        elif index % 2 and self.state < law.letters:
            wanted[present] = logsumexp(np.delete(zipf, present))
        self.set_logits(wanted)
        self.speed = max(1 / tau, law.relaxation_rate, self._rates(self.inputs).sum())
        self.blocks = min(law.chain.states, _MOST_BLOCKS)
        self.names = ["the probability to leave the state"]
        self.names += [f"the total of all jumps of probability {10 ** (-k / 2):.0e} or less" for k in range(RARITIES)]
        firsts = -(-np.arange(self.blocks) * law.chain.states // self.blocks)
        more = " or the next few" if law.chain.states > self.blocks else ""
        self.names += [f"the probability to jump to state {first}{more}" for first in firsts]

    def _rates(self, inputs: Inputs) -> np.ndarray:
        return next(inputs.law.jumps(inputs.states, self.tau)(self.posterior_of(inputs)[None]))[1][0]

    def back_to(self, earlier: float) -> Self:
        case = super().back_to(earlier)
        probabilities = case.step * self._rates(self.inputs)
        case._rarity = (-2 * np.log10(probabilities + 1e-300)).clip(0, RARITIES - 1).astype(int)
        return case

    def bridge(self, inputs: Inputs) -> np.ndarray:
        """The probability that the exact bridge jumps to each other state."""
        law = inputs.law.step_back(self.posterior_of(inputs)[None], inputs.states, self.tau, self.earlier)[0]
        law[self.state] = 0
        return law

    def _pooled(self, masses: np.ndarray) -> np.ndarray:
        states = np.arange(len(masses))
        masses = np.where(states == self.state, 0, masses)
        blocks = np.bincount(states * self.blocks // len(states), masses)
        return np.concatenate(
            [[masses.sum()], np.bincount(self._rarity, masses, RARITIES)[::-1].cumsum()[::-1], blocks]
        )

    def _added_jumps(self, means: np.ndarray) -> np.ndarray:
        """τ-leaping on ordered states adds up a step's jumps. This has the law of two, and a bound on any more."""
        two = np.fft.irfft(np.fft.rfft(means, 2 * len(means)) ** 2).clip(min=0) / 2
        ends = (np.arange(len(two)) - self.state).clip(0, len(means) - 1)
        return self._pooled(np.bincount(ends, two)) + means.sum() ** 3 / 6

    def totals(self, states: np.ndarray) -> np.ndarray:
        return self._pooled(np.bincount(states.astype(int), minlength=self.law.chain.states))

    def expected(self, inputs: Inputs, allowance: float) -> Expected:
        # An exact step and Euler's both pass, and so does any other that differs from them at second order.
        exact, first_order = self.bridge(inputs), self.step * self._rates(inputs)
        faster = inputs.step_factor
        slack = allowance * 1.25 * self.step * self.speed * max(faster, 1)
        low = faster * (1 - slack) * self._pooled(np.minimum(exact, first_order))
        high = faster * (1 + slack) * self._pooled(np.maximum(exact, first_order))
        if not is_masking(self.law):
            high[1:] += allowance * self._added_jumps(faster * first_order)[1:]
        return Expected(low, high, low, high, np.ones_like(high))


class MotionCase(StepCase):
    """Counts or a point: the mean and the spread of the step along a few axes, in standard deviations."""

    share = 1 / 32

    def __init__(self, law: ProcessLaw, tau: float, dtype: str, rng: np.random.Generator, index: int, end: float):
        super().__init__(law, tau, dtype)
        # Of a few true states, the one whose letter is least certain, so that the logits matter.
        # A few copies seldom leave it uncertain until late, and under masking they then do not move.
        time = end if isinstance(law, CopiesLaw) and law.copies <= 32 and index % 2 == 0 else tau
        states = law.draw(rng, rng.integers(law.letters, size=8 if law.letters <= 1024 else 1), time)
        evidence = law.log_evidence(states, tau)
        best = np.argsort(-evidence, axis=1, kind="stable")[:, :2]
        chosen = np.diff(np.take_along_axis(evidence, best, axis=1)).argmax()
        self.state = rounded(states[chosen], at_least_single(dtype)) if law.continuous else states[chosen]
        wanted = np.full(law.letters, -_MOST_CANCELLED - math.log(law.letters))
        wanted[best[chosen]] = np.log([0.8, 0.2] if index % 2 else [0.15, 0.85])
        wanted[evidence[chosen] - evidence[chosen].max() < -_MOST_CANCELLED] = wanted.min()
        self.set_logits(wanted)

        self.axes = self._axes(rng, best[chosen])
        self.likely = np.flatnonzero(self.posterior > 1e-6)
        self.each_drift, each_variance = self._motion(law.one_hot(self.likely))
        (self.drift,), (self.variance,) = self._motion(self.posterior[None])
        drift, room = abs(self.each_drift).max(axis=0), self._room()
        with np.errstate(divide="ignore", invalid="ignore"):
            limits = [drift / room, each_variance.max(axis=0) / room**2, 4 * self.share * drift**2 / self.variance]
        speeds = np.nan_to_num(np.max(limits, axis=0), nan=np.inf, posinf=np.inf)
        # The likely letters' axes set the step, and the others count only if it is short enough for them.
        own = speeds[:2][(self.posterior[best[chosen]] > 1e-6) & (speeds[:2] < np.inf)]
        self.speed = max(1 / tau, law.relaxation_rate, *own)
        self.used = (speeds <= self.speed) & (self.variance > 0)
        self.variance = np.where(self.used, self.variance, self.speed)
        self.names = [
            f"the {moment} step along axis {i}, in true standard deviations,"
            for moment in ("mean squared", "mean")
            for i in range(4)
        ]

    def _axes(self, rng: np.random.Generator, letters: np.ndarray) -> np.ndarray:
        """Those of the two likely letters, and two that mix all."""
        width = len(self.state)
        if not isinstance(self.law, GaussianLaw):
            return np.column_stack([np.arange(width)[:, None] == letters, rng.random((width, 2)) < 0.5]).astype(float)
        axes = np.column_stack([*(math.exp(-self.tau) * self.law.embedding[letters] - self.state), np.ones(width)])
        return np.column_stack([axes, rng.standard_normal(width)])

    def _room(self) -> np.ndarray:
        """How far the state is from a boundary along each axis."""
        if isinstance(self.law, GaussianLaw):
            return np.full(4, np.inf)
        room = np.minimum(self.state @ self.axes, self.state @ (1 - self.axes))
        return np.maximum(room, 1) if isinstance(self.law, JumpLaw) else room

    def _motion(self, posteriors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.law.drift_and_variance(posteriors, np.tile(self.state, (len(posteriors), 1)), self.tau, self.axes)

    @property
    def _unit(self) -> np.ndarray:
        """A standard deviation, or more where jumps are rare. It points the way of the drift, so that cases add up."""
        least = self.share if isinstance(self.law, JumpLaw) else 0
        return np.copysign(np.sqrt(np.maximum(self.step * self.variance, least)), self.drift)

    @property
    def _jump(self) -> np.ndarray:
        return 1 / abs(self._unit) if isinstance(self.law, JumpLaw) else np.zeros(4)

    def totals(self, states: np.ndarray) -> np.ndarray:
        bound = 6 + 2 * self._jump
        moves = ((states - self.state) @ self.axes / self._unit).clip(-bound, bound)
        return np.concatenate([np.einsum("nk,nk->k", moves, moves), np.einsum("nk->k", moves)]) * np.tile(self.used, 2)

    def expected(self, inputs: Inputs, allowance: float) -> Expected:
        """Exact steps and Euler's differ in their spread, so that keeps its allowance."""
        (drift,), (variance,) = self._motion(self.posterior_of(inputs)[None])
        faster, noisier = inputs.step_factor, inputs.variance_factor
        # Terms of second order may move each moment by twice this share, and the drift may be any likely letter's.
        share = self.step * self.speed * max(faster, 1)
        mean, spread = faster * self.step * drift / self._unit, faster * noisier * self.step * variance / self._unit**2
        largest = faster * abs(self.step * self.each_drift / self._unit).max(axis=0)
        slack = 2 * share * (largest + np.sqrt(share * self.step * self.variance) / abs(self._unit))
        low = np.concatenate(
            [(1 - 2 * share) * spread + (abs(mean) - slack).clip(min=0) ** 2, mean - allowance * slack]
        )
        square = (1 + 2 * share) * spread + (np.maximum(largest, abs(mean)) + slack) ** 2
        bound, used = 6 + 2 * self._jump, np.tile(self.used, 2)
        # A squared step varies as a normal's fourth moment, plus that of rare jumps.
        variances = np.concatenate([3 * square**2 + 1.5 * square * self._jump**2, square])
        high = np.concatenate([square, mean + allowance * slack])
        bounds = np.concatenate([bound**2, bound + 1])
        return Expected(*(np.where(used, x, 0) for x in (low, high, variances, variances, bounds)))
