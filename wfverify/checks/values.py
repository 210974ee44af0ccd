"""Evidence, density and score against arbitrary precision."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from pydantic import Field
from scipy.special import logit

from wfverify import reference
from wfverify.checks.accuracy import DIGITS, judge_errors, scaled_error
from wfverify.checks.case import wright_fisher
from wfverify.checks.context import Context, to_host
from wfverify.checks.diagnosis.values import series_terms
from wfverify.checks.parameters import FiniteTime, Fraction, InnerPoint, Point, Positive, PositivePsi, Several
from wfverify.results import Figure, Heatmap, Outcome

Quantity = Literal["log_evidence", "mean_lineages", "logpdf", "score"]
TAUS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0)
XS = (1e-6, 1e-4, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999)
STARTED = ("logpdf", "score")
SERIES_TERMS = 80


def cut_series(psi: float, pi: list[float], dtype: DTypeLike, x: np.ndarray, tau: float) -> np.ndarray:
    """log G by the alternating series cut at 80 terms, at its best: each term is found in float64 and rounded once."""
    with np.errstate(all="ignore"):
        return np.log(series_terms(psi, psi * np.array(pi), x, tau, SERIES_TERMS, dtype).sum(axis=0))


def vertex_values(
    context: Context,
    *,
    quantities: Several[Quantity],
    psi: PositivePsi,
    pi: InnerPoint,
    taus: Several[FiniteTime] = list(TAUS),  # noqa: B006
    xs: Several[Fraction] = list(XS),  # noqa: B006
    tolerance: Positive = 1e-10,
    plot: bool = False,
) -> Outcome:
    """Evidence, mean lineages, density and score from a letter agree with arbitrary precision."""
    # Letter 0 has each x in turn, and the others share the rest in the proportions of pi.
    points = np.column_stack([xs, np.outer(1 - np.array(xs), pi[1:]) / sum(pi[1:])])

    def values(source: Any, quantity: Quantity, x: Any, **options: Any) -> np.ndarray:
        """τ by x by letter."""
        call = partial(getattr(source, quantity), x, *([np.eye(1, len(pi))[0]] if quantity in STARTED else []))
        rows = [call(tau, **options) for tau in taus]
        return np.array(rows if options else [to_host(row) for row in rows], float).reshape(len(taus), len(xs), -1)

    ours, truths, errors = {}, {}, {}
    for quantity in dict.fromkeys([*quantities, "log_evidence"] if plot else quantities):
        ours[quantity] = values(wright_fisher(psi, pi), quantity, context.take(points))
        truths[quantity] = values(reference, quantity, points, psi=psi, pi=pi, digits=DIGITS)
        for (i, j), error in np.ndenumerate(scaled_error(ours[quantity], truths[quantity]).max(axis=2)):
            errors[f"{quantity} at τ = {taus[i]:g}, x = {xs[j]:g}"] = float(error)
    outcome = judge_errors(errors, tolerance, digits=DIGITS)
    if plot:
        shown = {"wfverify": ours["log_evidence"]}
        for dtype in ("float64", "float32"):
            shown[f"80 terms, {dtype}"] = np.array([cut_series(psi, pi, dtype, points, tau) for tau in taus])
        maps = {title: scaled_error(own, truths["log_evidence"])[..., 0] for title, own in shown.items()}
        outcome.figures = [_digit_maps(maps, taus, xs)]
    return outcome


def _digit_maps(errors: dict[str, np.ndarray], taus: Sequence[float], xs: Sequence[float]) -> Figure:
    panels = [
        Heatmap(
            title=title,
            x_label="τ",
            y_label="log₁₀ of x/(1 − x), for letter 0",
            log_x=True,
            x=list(taus),
            y=(logit(np.clip(xs, 1e-300, 1 - 1e-6)) / np.log(10)).tolist(),
            values=(-np.log10(np.clip(own.T, 1e-16, 1))).round(1).tolist(),
            value_label="correct digits",
            value_range=(0, 16),
        )
        for title, own in errors.items()
    ]
    caption = (
        "Code that sums the alternating series loses every digit at small τ, first to cancellation and then to "
        "the cut. This is its best case: each term is computed in float64 and rounded once."
    )
    return Figure(title="Correct digits of log_evidence", caption=caption, panels=[*panels])


def interior_values(
    context: Context,
    *,
    psi: PositivePsi,
    pi: InnerPoint,
    x0: Point,
    taus: Several[FiniteTime],
    points: Annotated[int, Field(ge=1, le=1000)] = 3,
    score: bool = True,
    tolerance: Positive = 1e-10,
) -> Outcome:
    """Density and score from any start agree with arbitrary precision."""
    # The same points for every seed, so that a change in the error is a change in the code.
    x = np.random.default_rng(0).dirichlet(np.full(len(pi), 0.5), points)
    x[0] = 0.95 * np.array(x0) + 0.05 * x[0]
    errors = {}
    for quantity in ("logpdf", "score")[: 1 + score]:
        for tau in taus:
            ours = to_host(getattr(wright_fisher(psi, pi), quantity)(context.take(x), x0, tau))
            truth = getattr(reference, quantity)(x, x0, tau, psi=psi, pi=pi, digits=DIGITS)
            errors[f"{quantity} at τ = {tau:g}"] = float(scaled_error(ours, truth).max())
    return judge_errors(errors, tolerance, digits=DIGITS)
