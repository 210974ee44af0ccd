"""What any transition density must obey. These need no series, so they reach down to τ = 1e-6."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import gammaln, logsumexp

from wfverify import reference
from wfverify.backends.place import locate
from wfverify.checks.accuracy import judge_errors, scaled_error
from wfverify.checks.case import wright_fisher
from wfverify.checks.context import Chunk, Context, Summary, spread, to_host
from wfverify.checks.parameters import Draws, FiniteTime, InnerPoint, Point, Positive, PositivePsi, Several
from wfverify.checks.sources import Sampler
from wfverify.checks.statistics.marginals import judge_events
from wfverify.results import Outcome
from wfverify.subjects.arrays import exact_points
from wfverify.truth.lineages import lineage_weights
from wfverify.truth.quadrature import Sticks, grid

FewLetters = Annotated[InnerPoint, Field(max_length=3)]
SomeLetters = Annotated[InnerPoint, Field(max_length=64)]
CELLS, CELL_REACH = 12, 3.0


def _call(
    context: Context, psi: float, pi: list[float], name: str, x: np.ndarray, *more: object, **options: bool
) -> np.ndarray:
    return to_host(getattr(wright_fisher(psi, pi), name)(context.take(x), *more, **options))


def _log_dirichlet(log_x: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return log_x @ (alpha - 1) + gammaln(alpha.sum()) - gammaln(alpha).sum()


def _nodes(psi: float, pi: list[float], x0: list[float], tau: float) -> tuple[np.ndarray, np.ndarray]:
    return Sticks.around(psi, pi, x0, tau).whole(psi * min(pi), 0.05)


def _near(x0: np.ndarray, tau: float, count: int = 8) -> np.ndarray:
    """Points about as far from x0 as the diffusion goes, the same for every seed, and none very near the boundary."""
    normal = np.random.default_rng(0).normal(size=(count, x0.shape[-1]))
    scale = np.sqrt(min(tau, 1) / 4)
    x = (np.sqrt(x0) + scale * normal) ** 2 + scale**2 / 4
    return x / x.sum(axis=-1, keepdims=True)


def _derivative(function: Callable[[float], np.ndarray]) -> np.ndarray:
    """The slope at 0 from the values at ±1, ±2 and ±3."""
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
    """The density integrates to 1, has the moments of the generator's ODE, and two steps of it give one."""
    call, errors = partial(_call, context, psi, pi), {}
    for tau in taus:
        log_x, log_weights = _nodes(psi, pi, x0, tau)
        log_mass = log_weights + call("logpdf", log_x, x0, tau, log_input=True)
        errors[f"the integral at τ = {tau:g}"] = abs(np.expm1(logsumexp(log_mass)))

        mean, variance = reference.central_moments(2 * np.eye(len(pi), dtype=int), x0, tau, psi=psi, pi=pi)
        z = (np.exp(log_x) - mean) / np.sqrt(variance)
        errors[f"the mean at τ = {tau:g}"] = np.abs(np.exp(log_mass) @ z).max()
        errors[f"the variance at τ = {tau:g}"] = np.abs(np.exp(log_mass) @ z**2 - 1).max()

        end, reached = np.array(mean), log_mass > -45
        both = logsumexp(log_mass[reached] + call("logpdf", end, np.exp(log_x[reached]), tau))
        errors[f"two steps of τ = {tau:g}"] = abs(both - call("logpdf", end, x0, 2 * tau))
    return judge_errors(errors, tolerance, "its scale")


def evidence_identities(
    context: Context,
    *,
    psi: PositivePsi,
    pi: Annotated[InnerPoint, Field(max_length=2)],
    taus: Several[FiniteTime],
    tolerance: Positive = 1e-9,
) -> Outcome:
    """G averages to 1 under the stationary law, and μ to the mean number of lineages."""
    call, errors = partial(_call, context, psi, pi), {}
    for letter, start in enumerate(np.eye(2).tolist()):
        for tau in taus:
            log_x, log_weights = _nodes(psi, pi, start, tau)
            log_g, mu = (
                call(name, log_x, tau, log_input=True)[:, letter] for name in ("log_evidence", "mean_lineages")
            )
            mass = np.exp(log_weights + _log_dirichlet(log_x, psi * np.array(pi)) + log_g)
            m, q = lineage_weights(psi, tau)
            errors[f"G of letter {letter} at τ = {tau:g}"] = float(scaled_error(mass.sum(), 1))
            errors[f"μ of letter {letter} at τ = {tau:g}"] = float(scaled_error(mass @ mu, q @ m))
    return judge_errors(errors, tolerance)


def reversibility(
    context: Context, *, psi: PositivePsi, pi: SomeLetters, taus: Several[FiniteTime], tolerance: Positive = 1e-10
) -> Outcome:
    """In the stationary process, a step from x to y is as likely as one from y to x."""
    call, errors, alpha = partial(_call, context, psi, pi), {}, psi * np.array(pi)
    # A sum that misses 1 by δ moves the log density by about δ/τ, as an end but not as a start.
    x = exact_points(_near(np.array(pi), 1), 40)
    for tau in taus:
        y = exact_points(_near(x, 4 * tau), 40)
        forth, back = (_log_dirichlet(np.log(a), alpha) + call("logpdf", b, a, tau) for a, b in ((x, y), (y, x)))
        errors[f"τ = {tau:g}"] = float(scaled_error(forth, back).max())
    return judge_errors(errors, tolerance)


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
    call, errors = partial(_call, context, psi, pi), {}
    for tau in taus:
        x = _near(np.array(x0), tau)
        score = call("score", x, x0, tau)
        along = score - (x * score).sum(axis=1, keepdims=True)
        log_density = partial(lambda tau, y: call("logpdf", y, x0, tau), tau)
        differences = np.column_stack([_along(log_density, x, letter, tau) for letter in range(len(pi))])
        errors[f"τ = {tau:g}"] = (
            np.abs(differences - along) / np.maximum(np.abs(along).max(1, keepdims=True), 1)
        ).max()
    return judge_errors(errors, tolerance, "the largest slope")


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

    def residual(tau: float) -> float:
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
        return float((np.abs(np.sum(terms, axis=0)) / np.maximum(np.abs(terms).sum(axis=0), 1)).max())

    # The differences in time reach 3% back, which must stay in range.
    errors = {f"τ = {tau:g}": residual(max(tau, 1.04e-6)) for tau in taus}
    return judge_errors(errors, tolerance, "the equation's terms")


def _count_cells(sampler: Sampler, sticks: Sticks, chunk: Chunk) -> Summary:
    x = sampler(chunk)
    xp, cell, inside = locate(x).xp, 0, True
    for coordinate in sticks.coordinates(xp, x):
        place = xp.floor((coordinate / CELL_REACH + 1) * (CELLS / 2))
        within = (place >= 0) & (place < CELLS)
        cell, inside = cell * CELLS + xp.where(within, place, 0), inside & within
    cells = CELLS ** len(sticks.centre)
    return {"cells": to_host(xp.bincount(xp.where(inside, cell, cells).astype(np.int64), minlength=cells + 1))}


@spread
def draws_follow_density(
    context: Context, *, psi: PositivePsi, pi: FewLetters, x0: Point, tau: FiniteTime, draws: Draws = 10**6
) -> Outcome:
    """Draws fall in each cell of a grid as often as the density's integral over it says."""
    sticks, axes = Sticks.around(psi, pi, x0, tau), len(pi) - 1
    half = CELL_REACH / CELLS
    centres = grid([np.linspace(half - CELL_REACH, CELL_REACH - half, CELLS)] * axes)

    def chances(order: int) -> np.ndarray:
        nodes, weights = (grid([half * part] * axes) for part in np.polynomial.legendre.leggauss(order))
        log_x, log_volume = sticks.points(centres[:, None] + nodes)
        inner = np.exp(log_volume + wright_fisher(psi, pi).logpdf(log_x, x0, tau, log_input=True)) @ weights.prod(1)
        return np.append(inner, 1 - inner.sum())

    counts = context.total(partial(_count_cells, Sampler(psi, pi, x0, tau), sticks), draws, width=len(pi))["cells"]
    chance = chances(8)
    error = np.abs(chance - chances(5)) + 1e-7 * chance + 1e-7 * (np.arange(len(chance)) == len(centres))
    cells = [f"the cell around {np.exp(log_x).round(4).tolist()}" for log_x in sticks.points(centres)[0]]
    return judge_events(
        context.false_alarm, [*cells, "outside the grid"], counts, draws, chance - error, chance + error
    )
