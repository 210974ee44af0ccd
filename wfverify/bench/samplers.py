"""Samplers as timed work, each with a check of its draws, so that a wrong one cannot win."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from wfverify.bench.stage import Call, TimingStage
from wfverify.bench.timings import CONFIDENCE
from wfverify.bench.work import TIME_RANGE, Work, source_of
from wfverify.checks.context import Context
from wfverify.checks.statistics.measure import measure
from wfverify.checks.verdict import SAMPLE_NUMBERS, judge_draws
from wfverify.processes.simplex.neutral import Method
from wfverify.results import Outcome
from wfverify.subjects.functions import draws_of
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Diffusion, Group

CHECKED_NUMBERS = 2**22
MOST_CHECKED_CALLS = 2000
CHECKED_TIMES = (TIME_RANGE[0], 0.1, TIME_RANGE[1])
FUNCTION_CHECKED_CALLS, FUNCTION_LEAST_DRAWS = 16, 1024
EULER_TOLERANCE = 1.5
"""The SDE is of first order: at α = 1 and τ ≤ 1, its CDFs may miss the truth by this, divided by its steps."""


class _FewLetters(Diffusion):
    """The suites test every letter. Three keep this check quick at any C."""

    def groups(self) -> list[Group]:
        return [[letter] for letter in sorted({0, 1, self.letters - 1})]


class _Sampler(Work):
    @property
    def output_bytes(self) -> int:
        return self.points * self.batch.letters * np.dtype(self.batch.dtype).itemsize


@dataclass(frozen=True)
class Sampling(_Sampler):
    """`noise` from letters, or `sample` from interior points."""

    method: Method = "exact"
    steps: int | None = None

    def _sampler(self, stage: TimingStage, tokens: np.ndarray) -> Callable[[Any], Any]:
        batch, starts = self.batch, self.batch.starts(stage, tokens)
        draw = batch.process.noise if batch.start == "letters" else batch.process.sample
        return lambda tau: draw(starts, tau, method=self.method, steps=self.steps, dtype=batch.dtype, rng=stage.rng)

    def prepare(self, stage: TimingStage) -> Call:
        draw, times = self._sampler(stage, self.batch.tokens(stage)), self.batch.times(stage)
        return lambda: draw(next(times))

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        """Makes the timed call, but with a few distinct times, so that each has enough draws to test."""
        batch, tokens = self.batch, self.batch.tokens(stage)
        times = np.resize(CHECKED_TIMES, batch.time_shape) if isinstance(batch.tau, str) else np.array(batch.tau)
        draw, tau = self._sampler(stage, tokens), batch.placed(stage, times)
        wanted = max(CHECKED_NUMBERS // batch.letters // (1 + (self.steps or 0) // 16), 2**15 if self.steps else 1)
        calls = min(math.ceil(wanted / batch.points), MOST_CHECKED_CALLS)
        kept = slice(None, None, max(batch.points // wanted, 1))
        draws = np.stack([stage.backend.host(draw(tau).reshape(-1, batch.letters)[kept]) for _ in range(calls)])

        # π is uniform, so rolling each draw back by its letter gives them all the same start.
        rolled = (np.arange(batch.letters) + tokens.reshape(-1, 1)[kept]) % batch.letters
        draws = np.take_along_axis(draws, rolled[None], axis=-1)
        times = np.broadcast_to(times, batch.shape).reshape(-1)[kept]
        distinct = np.unique(times).tolist()
        outcomes = [
            self._judge(draws[:, times == time].reshape(-1, batch.letters), time, significance / len(distinct))
            for time in distinct
        ]
        worst = max(outcomes, key=lambda outcome: (not outcome.passed, outcome.error or 0))
        return worst.model_copy(update={"draws": sum(outcome.draws for outcome in outcomes)})

    def _judge(self, draws: np.ndarray, tau: float, significance: float) -> Outcome:
        """An approximation is judged by its own theory. Its error is from the exact law all the same."""
        truth = _FewLetters(self.batch.psi, self.batch.pi, self.batch.x0.tolist(), tau)
        law = replace(truth, lineages="griffiths") if self.method == "griffiths" else truth
        found = measure(Context(), source_of(draws), law, len(draws), Precision.of(self.batch.dtype))
        outcome = found.outcome(significance, EULER_TOLERANCE / self.steps if self.steps else 0.0)
        outcome.error = found.distance(truth) if found.valid else None
        outcome.noise = found.distance_error(1 - CONFIDENCE)
        return outcome


@dataclass(frozen=True)
class Function(_Sampler):
    """Any `draw(x0, tau, size, seed)`, held to `law` as `wfverify check` would hold it."""

    draw: Callable[..., Any] = field(repr=False)
    law: Diffusion
    tolerance: float = 0.0

    memory_is_traced: ClassVar[bool] = False

    def prepare(self, stage: TimingStage) -> Call:
        x0 = np.array(self.law.x0)
        return lambda: self.draw(x0.copy(), self.law.tau, self.points, int(stage.rng.integers(2**31)))

    def check(self, stage: TimingStage, significance: float) -> Outcome:
        size, letters = self.points, self.law.letters
        calls = min(math.ceil(CHECKED_NUMBERS / (size * letters)), FUNCTION_CHECKED_CALLS)
        calls = max(calls, math.ceil(FUNCTION_LEAST_DRAWS / size))
        seeds = stage.rng.choice(2**31, calls, replace=False).tolist()
        rows = np.concatenate([draws_of(self.draw, self.law.x0, size, seed, tau=self.law.tau).copy() for seed in seeds])
        context, head = Context(false_alarm=significance), rows[: max(SAMPLE_NUMBERS // letters, 16)]
        depth: dict[str, Any] = {"draws": len(rows), "independence_draws": len(rows), "tolerance": self.tolerance}
        outcome = judge_draws(context, self.law, source_of(rows), head, **depth).explained(context)
        return outcome.model_copy(update={"error": outcome.cdf_error})
