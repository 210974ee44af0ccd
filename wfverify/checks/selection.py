"""Draws under selection and changing size, against the truth."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from wfverify.checks.context import Chunk, Context, spread
from wfverify.checks.draws import count_ends
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Counts
from wfverify.checks.parameters import (
    Draws,
    FiniteTime,
    FloatName,
    Fraction,
    InnerPoint,
    Point,
    PositivePsi,
    Psi,
    Steps,
    Time,
)
from wfverify.checks.sources import Sampler
from wfverify.checks.statistics.measure import measure
from wfverify.checks.verdict import judge_law
from wfverify.processes.simplex.neutral import Method
from wfverify.results import Outcome
from wfverify.truth.bridges import fixation_probability, wright_law

Selection = list[float] | list[list[float]]
Pair = Annotated[Point, Field(max_length=2)]


@dataclass(frozen=True)
class _PathEnds(Sampler):
    """The end of a path, which is also seen `stops` times on its way."""

    stops: int = 1

    def draw(self, chunk: Chunk, rng: np.random.Generator) -> Any:
        options = {name: getattr(self, name) for name in ("selection", "epochs", "method", "steps", "dtype", "log")}
        times = np.linspace(0, self.tau, self.stops + 2)[1:]
        return self.process().path(chunk.take(np.array(self.x0)), times, chunk.size, rng=rng, **options)[:, -1]


@spread
def selected_law(
    context: Context,
    *,
    psi: Psi,
    pi: Point,
    x0: Point,
    tau: FiniteTime,
    selection: Selection | None = None,
    epochs: list[list[float]] | None = None,
    stops: Annotated[int, Field(ge=0, le=100)] = 0,
    draws: Draws = 50_000,
    method: Method = "exact",
    steps: Steps | None = None,
    dtype: FloatName = "float64",
    log: bool = False,
    tolerance: Fraction = 0.0,
) -> Outcome:
    """Draws under selection and changing size have the law that the backward equation gives."""
    kind = partial(_PathEnds, stops=stops) if stops else Sampler
    source = kind(psi, pi, x0, tau, method, steps, dtype, log, selection=selection, epochs=epochs)
    return judge_law(context, source.truth(), source, draws, source.precision, tolerance).outcome


@spread
def wright_stationary(
    context: Context,
    *,
    psi: PositivePsi,
    pi: Annotated[InnerPoint, Field(max_length=2)],
    x0: Pair,
    tau: Time,
    selection: Selection,
    draws: Draws = 20_000,
) -> Outcome:
    """Under selection and mutation, draws settle to Wright's stationary law. `tau` must be long enough for that."""
    source = Sampler(psi, pi, x0, tau, selection=selection)
    measurement = measure(context, source, wright_law(psi, pi, np.array(selection)), draws, source.precision)
    return measurement.outcome(context.false_alarm)


@spread
def kimura_fixation(
    context: Context, *, x0: Pair, selection: Selection, tau: FiniteTime = 60.0, draws: Draws = 20_000
) -> Outcome:
    """Without mutation, a selected letter takes over with Kimura's probability. By `tau` it must have, or be lost."""
    source = Sampler(0.0, x0, x0, tau, selection=selection)
    lost = context.total(partial(count_ends, source), draws, width=2)["counts"][:2]
    fixed = fixation_probability(x0[0], np.array(selection))
    true, names = np.array([1 - fixed, fixed]), ["draws had lost letter 0", "draws had fixed letter 0"]
    measured = Counts(lost, draws, true - 1e-8, true + 1e-8, name=names)
    return judge(measured, significance=context.false_alarm, draws=draws)
