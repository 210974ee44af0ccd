"""Reverse steps, bridges, paths and selection as timed work, each held to exact moments."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wfverify import reference
from wfverify.bench.stage import Call, TimingStage
from wfverify.bench.work import Batch, Work
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Estimates
from wfverify.results import Outcome
from wfverify.truth.selection import selected_moments

CHECKED_POINTS = 2**17
STEP_SHARE = 0.1
"""A reverse step goes back by this share of τ. A bridge is drawn that far before its end."""
CHECKED_TIME = 0.1


def _judge_means(samples: dict[str, tuple[np.ndarray, float]], significance: float) -> Outcome:
    """Student's t tests. Each entry has independent bounded values, as many as the others, and their true mean."""
    values = np.array([each.ravel() for each, _ in samples.values()])
    truths, draws = [truth for _, truth in samples.values()], values.shape[1]
    stderr, names = values.std(axis=1) / draws**0.5 + 1e-15, [f"the mean {name}" for name in samples]
    measured = Estimates(values.mean(axis=1), stderr, draws - 1, truths, name=names, unit="error in a mean")
    return judge(measured, significance=significance, draws=draws)


def _mean_squares(batch: Batch, tau: float) -> float:
    """E Σ X_i². π is even, so it is the same from every start of the batch."""
    moments = (reference.central_moments([(2,)], [x], tau, psi=batch.psi, pi=batch.pi[:1]) for x in batch.x0.tolist())
    return sum(mean**2 + variance for (mean,), (variance,) in moments)


class _TwoTimes(Work):
    """Work that ends with a state at τ and one a little earlier, on the same trajectory."""

    copies_held: ClassVar[int] = 8

    @abstractmethod
    def _sampler(self, stage: TimingStage, tau: Any) -> Callable[[], tuple[Any, Any]]:
        """A call that returns the earlier and the later state."""

    def prepare(self, stage: TimingStage) -> Call:
        return self._sampler(stage, next(self.batch.times(stage)))

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        batch = self.batch
        tau = CHECKED_TIME if isinstance(batch.tau, str) else batch.tau
        given = np.full(batch.time_shape, tau) if isinstance(batch.tau, str) else tau
        pairs = [self._sampler(stage, given)() for _ in range(math.ceil(CHECKED_POINTS / batch.points))]
        earlier, later = (np.stack([stage.backend.host(pair[index]) for pair in pairs]) for index in (0, 1))
        before, after = _mean_squares(batch, (1 - STEP_SHARE) * tau), _mean_squares(batch, tau)
        # The mean of the later state, given the earlier, keeps this share of it and takes the rest from π.
        kept = math.exp(-batch.psi * STEP_SHARE * tau / 2)
        distance = before + after - 2 * (kept * before + (1 - kept) / batch.letters)
        samples = {
            "squared length": ((earlier**2).sum(axis=-1), before),
            "squared distance from the later state": (((earlier - later) ** 2).sum(axis=-1), distance),
        }
        return _judge_means(samples, significance)


class ReverseStep(_TwoTimes):
    """The letters are even, so flat logits are exact."""

    def _sampler(self, stage: TimingStage, tau: Any) -> Callable[[], tuple[Any, Any]]:
        batch, earlier = self.batch, (1 - STEP_SHARE) * tau
        state = batch.process.noise(batch.starts(stage, batch.tokens(stage)), tau, rng=stage.rng)
        logits = stage.xp.zeros(state.shape)
        return lambda: (batch.process.reverse_step(logits, state, tau, earlier, rng=stage.rng), state)


class Bridge(_TwoTimes):
    """From interior points to where the process took them."""

    def _sampler(self, stage: TimingStage, tau: Any) -> Callable[[], tuple[Any, Any]]:
        batch, before, after = self.batch, (1 - STEP_SHARE) * tau, STEP_SHARE * tau
        x0 = batch.starts(stage, batch.tokens(stage))
        x1 = batch.process.sample(x0, tau, rng=stage.rng)
        return lambda: (batch.process.bridge(x0, x1, before, after, rng=stage.rng), x1)


class Trajectory(_TwoTimes):
    """`path` at evenly spaced times up to τ, one step apart."""

    copies_held = 16

    def _sampler(self, stage: TimingStage, tau: Any) -> Callable[[], tuple[Any, Any]]:
        batch = self.batch
        x0, taus = batch.starts(stage, batch.tokens(stage)), np.linspace(0, tau, round(1 / STEP_SHARE) + 1)[1:]

        def call() -> tuple[Any, Any]:
            path = batch.process.path(x0, taus, rng=stage.rng)
            return path[..., -2, :], path[..., -1, :]

        return call


@dataclass(frozen=True)
class Selection(Work):
    """`sample` from one point, with selection of this strength for the first letter."""

    strength: float

    @property
    def _fitness(self) -> np.ndarray:
        return np.where(np.arange(self.batch.letters) == 0, self.strength, 0.0)

    def prepare(self, stage: TimingStage) -> Call:
        batch, x0 = self.batch, stage.backend.take(self.batch.x0)
        return lambda: batch.process.sample(x0, batch.tau, batch.shape, selection=self._fitness, rng=stage.rng)

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        """The other letters are equally fit, so they count as one."""
        batch, first = self.batch, stage.backend.host(self.prepare(stage)())[..., 0]
        x0, pi = ([each[0], 1 - each[0]] for each in (batch.x0, batch.pi))
        mean, square = selected_moments(
            [(1, 0), (2, 0)], x0, float(batch.tau), psi=batch.psi, pi=pi, selection=[self.strength, 0]
        )
        variance = ((first - mean) ** 2, square - mean**2)
        return _judge_means(
            {"frequency of the fittest letter": (first, mean), "square about it": variance}, significance
        )
