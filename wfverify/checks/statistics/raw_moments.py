"""Means of products of letters, for a law whose CDFs are out of reach."""

from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from wfverify.checks import bounds
from wfverify.checks.context import Chunk, Context, Summary, to_host
from wfverify.checks.measurements import Means, Measurement
from wfverify.checks.sources import Source
from wfverify.checks.statistics.measure import letter_rows, off_simplex, on_simplex
from wfverify.subjects.rounding import Precision
from wfverify.truth.selected import SelectedDiffusion


def _totals(source: Source, products: list[tuple[int, ...]], precision: Precision, chunk: Chunk) -> Summary:
    x = to_host(letter_rows(source, chunk, products[-1][-1] + 1)[1])
    totals = [x[list(product)].prod(axis=0).sum() for product in products]
    return {"bad": np.sum(~on_simplex(x, precision)), "totals": np.array(totals)}


def raw_moments(
    context: Context, source: Source, law: SelectedDiffusion, draws: int, precision: Precision, tolerance: float
) -> list[Measurement]:
    letters = range(law.letters)
    products = [product for degree in (1, 2) for product in combinations_with_replacement(letters, degree)]
    powers = np.array([np.bincount(product, minlength=law.letters) for product in products])
    means, squares = np.split(law.raw_moments(np.concatenate([powers, 2 * powers])), 2)
    summary = context.total(partial(_totals, source, products, precision), draws, width=law.letters)
    rounding = law.rounding + 2 * precision.of_sum(1, 1)
    moments = Means(
        summary["totals"] / draws,
        draws,
        means - rounding,
        means + rounding,
        variance=np.maximum(squares - means**2, 0),
        bound=1,
        name=[f"the mean of {'·'.join(f'x[{letter}]' for letter in product)}" for product in products],
        unit="error in a moment",
        tolerance=tolerance,
        underpowered_at=bounds.UNDERPOWERED,
        method="Bernstein's bound on the moments of degree 1 and 2",
    )
    return [moments, off_simplex(summary["bad"], draws)]
