"""Evidence, density and score against arbitrary precision."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from pydantic import Field
from scipy.special import logit

from wfverify import reference
from wfverify.checks.case import wright_fisher
from wfverify.checks.context import Context, to_host
from wfverify.checks.diagnosis.values import series_terms
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Values
from wfverify.checks.parameters import FiniteTime, Fraction, InnerPoint, Point, Positive, PositivePsi, Several
from wfverify.results import Figure, Heatmap, Outcome

Quantity = Literal["log_evidence", "mean_lineages", "logpdf", "score"]
TAUS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0)
XS = (1e-6, 1e-4, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999)
NEED_A_START = ("logpdf", "score")
SERIES_TERMS = 80
DIGITS = 20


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
        call = partial(getattr(source, quantity), x, *([np.eye(1, len(pi))[0]] if quantity in NEED_A_START else []))
        rows = [call(tau, **options) for tau in taus]
        return np.array(rows if options else [to_host(row) for row in rows], float).reshape(len(taus), len(xs), -1)

    def compare(quantity: Quantity) -> Values:
        return Values(
            values(wright_fisher(psi, pi), quantity, context.take(points)),
            values(reference, quantity, points, psi=psi, pi=pi, digits=DIGITS),
            name=lambda _time, point, _letter: f"{quantity} at x = {xs[point]:g}",
            tau=np.reshape(taus, (-1, 1, 1)),
            tolerance=tolerance,
        )

    measured = {each: compare(each) for each in dict.fromkeys([*quantities, "log_evidence"] if plot else quantities)}
    figures = []
    if plot:
        shown = {"wfverify": measured["log_evidence"]}
        for dtype in ("float64", "float32"):
            series = [cut_series(psi, pi, dtype, points, tau) for tau in taus]
            shown[f"{SERIES_TERMS} terms, {dtype}"] = replace(shown["wfverify"], actual=series)
        figures = [_digit_maps({title: own.tested(0).error[..., 0] for title, own in shown.items()}, taus, xs)]
    return judge(*measured.values(), significance=context.false_alarm, digits=DIGITS, figures=figures)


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
    measured = []
    for quantity in ("logpdf", "score")[: 1 + score]:
        for tau in taus:
            ours = to_host(getattr(wright_fisher(psi, pi), quantity)(context.take(x), x0, tau))
            truth = getattr(reference, quantity)(x, x0, tau, psi=psi, pi=pi, digits=DIGITS)
            measured.append(Values(ours, truth, name=quantity, tau=tau, tolerance=tolerance))
    return judge(*measured, significance=context.false_alarm, digits=DIGITS)
