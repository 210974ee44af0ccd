"""What any transition density must obey. These need no series, so they reach down to τ = 1e-6."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import gammaln, logsumexp

from wfverify import reference
from wfverify.backends.placement import locate
from wfverify.checks.case import wright_fisher
from wfverify.checks.context import Chunk, Context, Summary, spread, to_host
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Counts, Values
from wfverify.checks.parameters import Draws, FiniteTime, InnerPoint, Point, Positive, PositivePsi, Several
from wfverify.checks.sources import Sampler
from wfverify.results import Outcome
from wfverify.subjects.arrays import exact_points
from wfverify.truth.lineages import lineage_weights
from wfverify.truth.quadrature import Sticks, grid

FewLetters = Annotated[InnerPoint, Field(max_length=3)]
SomeLetters = Annotated[InnerPoint, Field(max_length=64)]
CELLS, GRID_RADIUS = 12, 3.0
"""Along each stick-breaking coordinate: the cells, and how far they go on either side of the centre."""


def _call(
    context: Context, psi: float, pi: list[float], name: str, x: np.ndarray, *more: object, **options: bool
) -> np.ndarray:
    return to_host(getattr(wright_fisher(psi, pi), name)(context.take(x), *more, **options))


def _log_dirichlet(log_x: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return log_x @ (alpha - 1) + gammaln(alpha.sum()) - gammaln(alpha).sum()


def _nodes(psi: float, pi: list[float], x0: list[float], tau: float) -> tuple[np.ndarray, np.ndarray]:
    """Logarithms of the nodes and weights of a quadrature over the simplex, dense where the density is."""
    return Sticks.around(psi, pi, x0, tau).whole(psi * min(pi), 0.05)


def _near(x0: np.ndarray, tau: float, count: int = 8) -> np.ndarray:
    """Points about as far from x0 as the diffusion goes, the same for every seed, and none very near the boundary."""
    normal = np.random.default_rng(0).normal(size=(count, x0.shape[-1]))
    scale = np.sqrt(min(tau, 1) / 4)
    x = (np.sqrt(x0) + scale * normal) ** 2 + scale**2 / 4
    return x / x.sum(axis=-1, keepdims=True)


def _derivative(function: Callable[[float], np.ndarray]) -> np.ndarray:
    """The slope at 0, by the central difference of order six on the values at ±1, ±2 and ±3."""
    return sum(weight * (function(k) - function(-k)) for k, weight in ((1, 3 / 4), (2, -3 / 20), (3, 1 / 60)))  # type: ignore[return-value]


def _along(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, letter: int, tau: float) -> np.ndarray:
    """The derivative of a function of rows x, as each moves straight towards a vertex."""
    direction = np.eye(x.shape[1])[letter] - x
    step = 0.02 * np.minimum(x[:, letter], np.sqrt(tau * x[:, letter]))
    return _derivative(lambda k: function(x + k * step[:, None] * direction)) / step


def density_integrals(
    context: Context,
    *,
    psi: PositivePsi,
    pi: FewLetters,
    x0: Point,
    taus: Several[FiniteTime],
    tolerance: Positive = 1e-9,
) -> Outcome:
    """The density integrates to 1, has the generator's moments, and obeys the Chapman–Kolmogorov equation."""
    call, measured = partial(_call, context, psi, pi), []
    for tau in taus:
        values = partial(Values, scale=1, tau=tau, tolerance=tolerance)
        log_x, log_weights = _nodes(psi, pi, x0, tau)
        log_mass = log_weights + call("logpdf", log_x, x0, tau, log_input=True)
        mean, variance = reference.central_moments(2 * np.eye(len(pi), dtype=int), x0, tau, psi=psi, pi=pi)
        mass, z = np.exp(log_mass), (np.exp(log_x) - mean) / np.sqrt(variance)
        # The Chapman–Kolmogorov equation, from x0 through every node that has mass to the mean.
        end, reached = np.array(mean), log_mass > -45
        two_steps = logsumexp(log_mass[reached] + call("logpdf", end, np.exp(log_x[reached]), tau))
        measured += [
            values(mass.sum(), 1, name="the integral"),
            values(mass @ z, 0, name="the standardised mean of x[{}]".format),
            values(mass @ z**2, 1, name="the standardised variance of x[{}]".format),
            values(two_steps, call("logpdf", end, x0, 2 * tau), name="the log density after two steps"),
        ]
    return judge(*measured, significance=context.false_alarm)


def evidence_identities(
    context: Context,
    *,
    psi: PositivePsi,
    pi: Annotated[InnerPoint, Field(max_length=2)],
    taus: Several[FiniteTime],
    tolerance: Positive = 1e-9,
) -> Outcome:
    """G averages to 1 under the stationary law, and μ to the mean number of lineages."""
    call, measured = partial(_call, context, psi, pi), []
    for letter, start in enumerate(np.eye(2).tolist()):
        for tau in taus:
            log_x, log_weights = _nodes(psi, pi, start, tau)
            log_g, mu = (
                call(name, log_x, tau, log_input=True)[:, letter] for name in ("log_evidence", "mean_lineages")
            )
            mass = np.exp(log_weights + _log_dirichlet(log_x, psi * np.array(pi)) + log_g)
            m, q = lineage_weights(psi, tau)
            names = [f"the mean of {symbol} for letter {letter}" for symbol in "Gμ"]
            measured.append(Values([mass.sum(), mass @ mu], [1, q @ m], name=names, tau=tau, tolerance=tolerance))
    return judge(*measured, significance=context.false_alarm)


def reversibility(
    context: Context, *, psi: PositivePsi, pi: SomeLetters, taus: Several[FiniteTime], tolerance: Positive = 1e-10
) -> Outcome:
    """Detailed balance holds: in the stationary process, a step from x to y is as likely as one from y to x."""
    call, measured, alpha = partial(_call, context, psi, pi), [], psi * np.array(pi)
    # A sum that misses 1 by δ moves the log density by about δ/τ, as an end but not as a start.
    x = exact_points(_near(np.array(pi), 1), 40)
    for tau in taus:
        y = exact_points(_near(x, 4 * tau), 40)
        forth, back = (_log_dirichlet(np.log(a), alpha) + call("logpdf", b, a, tau) for a, b in ((x, y), (y, x)))
        measured.append(Values(forth, back, name="the log density of a step", tau=tau, tolerance=tolerance))
    return judge(*measured, significance=context.false_alarm)


def score_is_derivative(
    context: Context,
    *,
    psi: PositivePsi,
    pi: SomeLetters,
    x0: Point,
    taus: Several[FiniteTime],
    tolerance: Positive = 1e-7,
) -> Outcome:
    """The score is the derivative of the log density, in every direction along the simplex."""
    call, measured = partial(_call, context, psi, pi), []
    for tau in taus:
        x = _near(np.array(x0), tau)
        score = call("score", x, x0, tau)
        along = score - (x * score).sum(axis=1, keepdims=True)
        log_density = partial(lambda tau, y: call("logpdf", y, x0, tau), tau)
        differences = np.column_stack([_along(log_density, x, letter, tau) for letter in range(len(pi))])
        largest, name = np.maximum(np.abs(along).max(1, keepdims=True), 1), "the score towards letter {1}".format
        measured.append(Values(along, differences, scale=largest, name=name, tau=tau, tolerance=tolerance))
    return judge(*measured, significance=context.false_alarm)


def forward_equation(
    context: Context,
    *,
    psi: PositivePsi,
    pi: SomeLetters,
    x0: Point,
    taus: Several[FiniteTime],
    tolerance: Positive = 1e-6,
) -> Outcome:
    """The density solves the forward (Fokker–Planck) equation."""
    call, alpha = partial(_call, context, psi, pi), psi * np.array(pi)

    def residual(tau: float) -> Values:
        # As the process is reversible, h = density / stationary density obeys ∂h/∂τ = generator(h). With D_i the
        # derivative towards vertex i, the generator is Σ_i (α_i D_i + x_i D_i²)/2.
        x = _near(np.array(x0), tau)

        def slope(letter: int, y: np.ndarray) -> np.ndarray:
            gradient = call("score", y, x0, tau) - (alpha - 1) / y
            return gradient[:, letter] - (x * gradient).sum(axis=1)

        terms = [-_derivative(lambda k: call("logpdf", x, x0, tau * (1 + k / 100))) * 100 / tau]
        for i in range(len(pi)):
            first, second = slope(i, x), _along(partial(slope, i), x, i, tau)
            terms += [alpha[i] * first / 2, x[:, i] * second / 2, x[:, i] * first**2 / 2]
        size, name = np.maximum(np.abs(terms).sum(axis=0), 1), "the sum of the equation's terms"
        return Values(np.sum(terms, axis=0), 0, scale=size, name=name, tau=tau, tolerance=tolerance)

    # The differences in time reach 3% back, which must stay in range.
    return judge(*(residual(max(tau, 1.04e-6)) for tau in taus), significance=context.false_alarm)


def _count_cells(sampler: Sampler, sticks: Sticks, chunk: Chunk) -> Summary:
    """Draws in each cell of the grid, and last those outside it."""
    x = sampler(chunk)
    xp, cell, inside = locate(x).xp, 0, True
    for coordinate in sticks.coordinates(xp, x):
        index = xp.floor((coordinate / GRID_RADIUS + 1) * (CELLS / 2))
        within = (index >= 0) & (index < CELLS)
        cell, inside = cell * CELLS + xp.where(within, index, 0), inside & within
    cells = CELLS ** len(sticks.centre)
    return {"cells": to_host(xp.bincount(xp.where(inside, cell, cells).astype(np.int64), minlength=cells + 1))}


@spread
def draws_follow_density(
    context: Context, *, psi: PositivePsi, pi: FewLetters, x0: Point, tau: FiniteTime, draws: Draws = 10**6
) -> Outcome:
    """Draws fall in each cell of a grid as often as the density's integral over it says."""
    sticks, axes = Sticks.around(psi, pi, x0, tau), len(pi) - 1
    half = GRID_RADIUS / CELLS
    centres = grid([np.linspace(half - GRID_RADIUS, GRID_RADIUS - half, CELLS)] * axes)

    def integrals(order: int) -> np.ndarray:
        """By Gauss–Legendre quadrature in each cell."""
        nodes, weights = (grid([half * part] * axes) for part in np.polynomial.legendre.leggauss(order))
        log_x, log_volume = sticks.points(centres[:, None] + nodes)
        inner = np.exp(log_volume + wright_fisher(psi, pi).logpdf(log_x, x0, tau, log_input=True)) @ weights.prod(1)
        return np.append(inner, 1 - inner.sum())

    counts = context.total(partial(_count_cells, Sampler(psi, pi, x0, tau), sticks), draws, width=len(pi))["cells"]
    true = integrals(8)
    # A lower order bounds the quadrature's error. What is outside the grid also inherits the cells' rounding.
    error = np.abs(true - integrals(5)) + 1e-7 * true + 1e-7 * (np.arange(len(true)) == len(centres))
    names = [f"draws were near {np.exp(log_x).round(4).tolist()}" for log_x in sticks.points(centres)[0]]
    measured = Counts(counts, draws, true - error, true + error, name=[*names, "draws were outside the grid"])
    return judge(measured, significance=context.false_alarm, draws=draws)
