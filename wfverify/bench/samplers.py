"""Samplers as timed work, each with a check of its draws, so that a wrong one cannot win."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from wfverify.audit.functions import call as call_function
from wfverify.audit.rounding import find_rounding
from wfverify.checks.context import Context
from wfverify.checks.laws import Diffusion, Group
from wfverify.checks.measure import measure
from wfverify.checks.sources import Precision
from wfverify.processes.simplex import Method

from .estimates import CONFIDENCE
from .stage import Call, Stage
from .timings import Accuracy
from .work import TIME_RANGE, Work

CHECKED_NUMBERS = 2**22
MOST_CHECKED_CALLS = 2000
CHECKED_TIMES = (TIME_RANGE[0], 0.1, TIME_RANGE[1])
FUNCTION_CHECKED_CALLS = 16
EULER_TOLERANCE = 1.5
"""The SDE is of first order: at α = 1 and τ ≤ 1, its CDFs may miss the truth by this, divided by its steps."""


class _FewLetters(Diffusion):
    """The suites test every letter. Three keep this check quick at any C."""

    def groups(self) -> list[Group]:
        return [[letter] for letter in sorted({0, 1, self.letters - 1})]


def judge(
    draws: np.ndarray,
    truth: Diffusion,
    precision: Precision,
    false_alarm: float,
    tolerance: float = 0.0,
    own_law: Diffusion | None = None,
) -> Accuracy:
    """The verdict is by `own_law`, if an approximation has one. The error is always from the truth."""
    found = measure(
        Context(), lambda chunk: draws[chunk.start : chunk.start + chunk.size], own_law or truth, len(draws), precision
    )
    outcome = found.outcome(false_alarm, tolerance)
    return Accuracy(
        passed=outcome.passed,
        summary=f"At τ = {truth.tau:g}, {outcome.summary}",
        error=found.distance(own_law and truth) if found.valid else None,
        sampling_error=found.distance_error(1 - CONFIDENCE),
        draws=len(draws),
    )


class _Sampler(Work):
    @property
    def output_bytes(self) -> int:
        return self.points * self.batch.letters * np.dtype(self.batch.dtype).itemsize


@dataclass(frozen=True)
class Sampling(_Sampler):
    """`noise` from letters, or `sample` from interior points."""

    method: Method = "exact"
    steps: int | None = None

    def _drawer(self, stage: Stage, tokens: np.ndarray) -> Callable[[Any], Any]:
        batch, starts = self.batch, self.batch.starts(stage, tokens)
        draw = batch.process.noise if batch.start == "letters" else batch.process.sample
        return lambda tau: draw(starts, tau, method=self.method, steps=self.steps, dtype=batch.dtype, rng=stage.rng)

    def prepare(self, stage: Stage) -> Call:
        draw, times = self._drawer(stage, self.batch.tokens(stage)), self.batch.times(stage)
        return lambda: draw(next(times))

    def check(self, stage: Stage, false_alarm: float) -> Accuracy:
        """Makes the timed call, but with a few distinct times, so that each has enough draws to test."""
        batch, tokens = self.batch, self.batch.tokens(stage)
        times = np.resize(CHECKED_TIMES, batch.time_shape) if isinstance(batch.tau, str) else np.array(batch.tau)
        draw, tau = self._drawer(stage, tokens), batch.placed(stage, times)
        wanted = max(CHECKED_NUMBERS // batch.letters // (1 + (self.steps or 0) // 16), 2**15 * bool(self.steps))
        calls = min(math.ceil(wanted / batch.points), MOST_CHECKED_CALLS)
        kept = slice(None, None, max(batch.points // wanted, 1))
        draws = np.stack([stage.place.host(draw(tau).reshape(-1, batch.letters)[kept]) for _ in range(calls)])

        # π is uniform, so rolling each draw back by its letter gives them all the same start.
        rolled = (np.arange(batch.letters) + tokens.reshape(-1, 1)[kept]) % batch.letters
        draws = np.take_along_axis(draws, rolled[None], axis=-1)
        times = np.broadcast_to(times, batch.shape).reshape(-1)[kept]
        distinct = np.unique(times).tolist()
        verdicts = [
            self._judge(draws[:, times == time].reshape(-1, batch.letters), time, false_alarm / len(distinct))
            for time in distinct
        ]
        worst = max(verdicts, key=lambda verdict: (not verdict.passed, verdict.error or 0))
        return worst.model_copy(update={"draws": sum(verdict.draws for verdict in verdicts)})

    def _judge(self, draws: np.ndarray, tau: float, false_alarm: float) -> Accuracy:
        law = (self.batch.psi, self.batch.pi, self.batch.x0.tolist(), tau)
        own_law = _FewLetters(*law, "griffiths") if self.method == "griffiths" else None
        tolerance = EULER_TOLERANCE / self.steps if self.steps else 0.0
        return judge(draws, _FewLetters(*law), Precision.of(self.batch.dtype), false_alarm, tolerance, own_law)


@dataclass(frozen=True)
class Function(_Sampler):
    """Any `draw(x0, tau, size, seed)`, held to `law` as `wfverify check` would hold it."""

    draw: Callable[..., Any] = field(repr=False)
    law: Diffusion
    tolerance: float = 0.0

    memory_is_traced: ClassVar[bool] = False

    def prepare(self, stage: Stage) -> Call:
        x0 = np.array(self.law.x0)
        return lambda: self.draw(x0.copy(), self.law.tau, self.points, int(stage.rng.integers(2**31)))

    def check(self, stage: Stage, false_alarm: float) -> Accuracy:
        size, letters = self.points, self.law.letters
        shapes = [(size, letters), *([(size,), (size, 1)] if letters == 2 else [])]
        arguments = {"x0": np.array(self.law.x0), "tau": self.law.tau, "size": size}
        calls = min(math.ceil(CHECKED_NUMBERS / (size * letters)), FUNCTION_CHECKED_CALLS)
        seeds = stage.rng.choice(2**31, calls, replace=False).tolist()
        rows = np.concatenate(
            [call_function(self.draw, arguments | {"seed": seed}, *shapes).reshape(size, -1).copy() for seed in seeds]
        )
        precision = find_rounding(rows[: 2**15]).precision
        rows = rows.astype(np.float64)
        points = np.hstack([rows, 1 - rows]) if rows.shape[1] == 1 else rows
        return judge(points, self.law, precision, false_alarm, self.tolerance)
