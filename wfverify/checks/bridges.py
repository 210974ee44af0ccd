"""Bridges, and the reverse steps made of them, against the truth."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from wfverify import Moran, generate
from wfverify.backends.placement import locate
from wfverify.checks.case import wright_fisher
from wfverify.checks.context import Chunk, Context, Summary, spread, to_host
from wfverify.checks.judge import judge, marked
from wfverify.checks.measurements import Counts
from wfverify.checks.parameters import (
    Draws,
    FiniteTime,
    FloatName,
    InnerPoint,
    Point,
    Positive,
    PositivePsi,
    Psi,
    Steps,
)
from wfverify.checks.sources import Sampler
from wfverify.checks.statistics.measure import measure
from wfverify.results import Outcome
from wfverify.truth import bridges as truth

MOST_COMPARED = 8  # Letters.


@dataclass(frozen=True)
class _BridgeDraws(Sampler):
    x1: tuple[float, ...] = ()
    after: float = 0.0

    def draw(self, chunk: Chunk, rng: np.random.Generator) -> Any:
        ends = chunk.take(np.array(self.x0)), chunk.take(np.array(self.x1))
        options: dict[str, Any] = {"rng": rng, "dtype": self.dtype, "log": self.log}
        return self.process().bridge(*ends, self.tau, self.after, chunk.size, **options)


@spread
def bridge_law(
    context: Context,
    *,
    psi: PositivePsi,
    pi: InnerPoint,
    x0: Point,
    x1: Point,
    before: FiniteTime,
    after: FiniteTime,
    draws: Draws = 200_000,
    dtype: FloatName = "float64",
    log: bool = False,
) -> Outcome:
    """A bridge has the law of the product of its two transition densities, however far apart its ends are."""
    law = truth.bridge_law(psi, pi, x0, x1, before, after)
    source = _BridgeDraws(psi, pi, x0, before, dtype=dtype, log=log, x1=tuple(x1), after=after)
    outcome = measure(context, source, law, draws, source.precision).outcome(context.false_alarm)
    if len(pi) > 2:
        outcome.not_covered.append("how the other letters share the rest")
    return marked(outcome, call="bridge", variant=dtype, tau=before + after)


def _commonest(x0: list[float], pi: list[float]) -> np.ndarray:
    return np.argsort(-np.add(x0, pi), kind="stable")[:MOST_COMPARED]


def _count_signs(
    psi: float, pi: list[float], x0: list[float], times: np.ndarray, varied: bool, chunk: Chunk
) -> Summary:
    """For sign tests: how often each feature is larger in a bridge than in the middle of the path with its ends."""
    wf, rng = wright_fisher(psi, pi), np.random.default_rng(chunk.seed)
    times = times * (10 ** rng.uniform(0, 2, (chunk.size, 2)) if varied else 1)
    start = chunk.take(np.array(x0))
    path = wf.path(start, times.cumsum(axis=-1), chunk.size, rng=rng)
    bridged = wf.bridge(start, path[:, 1], chunk.take(times[..., 0]), chunk.take(times[..., 1]), rng=rng)
    shown = _commonest(x0, pi)
    own, end, drawn = (to_host(points)[:, shown] for points in (path[:, 0], path[:, 1], bridged))
    first, share = np.array(x0)[shown], times[..., :1] / times.sum(axis=-1, keepdims=True)

    def features(y: np.ndarray) -> np.ndarray:
        detour = y - (first + share * (end - first))  # From the straight line between the ends.
        return np.hstack([y, y * np.sign(end - first), abs(detour), detour * np.roll(detour, 1, axis=1)])

    gains = features(drawn) - features(own)
    return {"larger": (gains > 0).sum(axis=0), "untied": (gains != 0).sum(axis=0)}


@spread
def bridge_fits_path(
    context: Context,
    *,
    psi: Psi,
    pi: Point,
    x0: Point,
    before: FiniteTime,
    after: FiniteTime,
    varied: bool = False,
    draws: Draws = 200_000,
) -> Outcome:
    """Given a path's two ends, a bridge between them cannot be told from the path's own middle.

    So any number made from the bridge is the larger of the two half of the time. With `varied`, each path's two times
    are its own, up to a hundred times those given.
    """
    count = partial(_count_signs, psi, pi, x0, np.array([before, after]), varied)
    summary = context.total(count, draws, width=len(pi))
    kinds = ("x[{}]", "the move of x[{}] towards its end", "the detour of x[{}]", "the detour of x[{}] times another's")
    names = [f"pairs had {kind.format(i)} larger in the bridge" for kind in kinds for i in _commonest(x0, pi)]
    measured = Counts(summary["larger"], summary["untied"], 0.5, name=names, method="sign tests")
    return judge(measured, significance=context.false_alarm, draws=draws)


def _count_states(
    moran: Moran, letter: int, counts: list[int], tau: float, earlier: float, states: np.ndarray, chunk: Chunk
) -> Summary:
    logits = chunk.take(np.where(np.arange(moran.letters) == letter, 0.0, -np.inf))
    now = chunk.take(np.tile(counts, (chunk.size, 1)))
    drawn, times = np.unique(
        to_host(moran.reverse_step(logits, now, tau, earlier, rng=chunk.seed)), axis=0, return_counts=True
    )
    return {"counts": (states[:, None] == drawn).all(axis=-1) @ times}


@spread
def count_bridge_law(
    context: Context,
    *,
    psi: PositivePsi,
    pi: InnerPoint,
    letter: Annotated[int, Field(ge=0)],
    counts: list[Annotated[int, Field(ge=0)]],
    tau: FiniteTime,
    earlier: Positive,
    draws: Draws = 100_000,
) -> Outcome:
    """Moran's reverse step to a known letter has the law that the matrix exponential gives."""
    if len(counts) != len(pi) or letter >= len(pi) or earlier >= tau:
        raise ValueError("counts needs an entry for each letter, letter must be one of them, and earlier under tau")
    moran = Moran(psi, pi, sum(counts))
    states, true = truth.count_bridge_law([psi * share for share in pi], letter, counts, earlier, tau - earlier)
    count = partial(_count_states, moran, letter, counts, tau, earlier, states)
    seen = context.total(count, draws, width=len(pi))["counts"]
    names = [f"steps gave the counts {state.tolist()}" for state in states] + ["steps gave impossible counts"]
    seen, true = np.r_[seen, draws - seen.sum()], np.r_[true, 0]
    measured = Counts(seen, draws, true - 1e-8, true + 1e-8, name=names)
    return judge(measured, significance=context.false_alarm, draws=draws)


def generated_letters(
    context: Context,
    *,
    psi: PositivePsi,
    pi: InnerPoint,
    chances: InnerPoint,
    copies: Annotated[int, Field(ge=1)] | None = None,
    steps: Steps = 5,
    draws: Annotated[Draws, Field(le=10**7)] = 50_000,
) -> Outcome:
    """With the exact predictor, independent letters are generated at their true frequencies, however rare in π.

    The process is Moran's if `copies` is given, else the simplex's.
    """
    built = wright_fisher(psi, pi) if copies is None else Moran(psi, pi, copies)
    logits, true = context.take(np.log(chances)), np.array(chances)

    def predictor(features: Any) -> Any:
        return locate(features).xp.broadcast_to(logits, features.shape)

    tokens = generate(built, predictor, (1, draws), steps=steps, rng=context.rng, like=logits)
    seen = np.bincount(to_host(tokens).ravel(), minlength=len(pi))
    # Generation starts from the prior, a millionth of a nat from the truth. Pinsker's inequality makes that under 1e-3.
    measured = Counts(seen, draws, true - 1e-3, true + 1e-3, name="tokens were letter {}".format)
    return judge(measured, significance=context.false_alarm, draws=draws)
