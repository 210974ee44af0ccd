"""Means of products of letters, for a law whose CDFs are out of reach."""

from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from wfverify.checks import bounds
from wfverify.checks.context import Chunk, Context, Summary, to_host
from wfverify.checks.sources import Source
from wfverify.checks.statistics.marginals import mismatch
from wfverify.checks.statistics.measure import letter_rows, off_simplex, on_simplex
from wfverify.results import Outcome
from wfverify.subjects.rounding import Precision
from wfverify.truth.selected import SelectedDiffusion


def _totals(source: Source, products: list[tuple[int, ...]], precision: Precision, chunk: Chunk) -> Summary:
    x = to_host(letter_rows(source, chunk, products[-1][-1] + 1)[1])
    totals = [x[list(product)].prod(axis=0).sum() for product in products]
    return {"bad": np.sum(~on_simplex(x, precision)), "totals": np.array(totals)}


def judge_raw_moments(
    context: Context, source: Source, law: SelectedDiffusion, draws: int, precision: Precision, tolerance: float
) -> Outcome:
    letters = range(law.letters)
    products = [product for degree in (1, 2) for product in combinations_with_replacement(letters, degree)]
    powers = np.array([np.bincount(product, minlength=law.letters) for product in products])
    means, squares = np.split(law.raw_moments(np.concatenate([powers, 2 * powers])), 2)
    summary = context.total(partial(_totals, source, products, precision), draws, width=law.letters)
    if summary["bad"]:
        return off_simplex(int(summary["bad"]), draws, context.false_alarm, "")
    seen, alarm = summary["totals"] / draws, context.false_alarm / len(products)
    noise = bounds.bernstein(draws, np.maximum(squares - means**2, 0), 1, alarm)
    limits = noise + tolerance + law.rounding + 2 * precision.of_sum(1, 1)
    gaps = abs(seen - means)
    worst, passed = (gaps / limits).argmax(), bool((gaps <= limits).all())
    caught = float(limits.max() + bounds.hoeffding(draws, 1, 0.02))
    name = "·".join(f"x[{letter}]" for letter in products[worst])
    failure = mismatch(f"the mean of {name}", seen[worst], means[worst])
    return Outcome(
        passed=passed,
        inconclusive=passed and caught >= bounds.UNDERPOWERED,
        summary=f"{len(products)} moments are within {gaps.max():.2g} of the truth" if passed else failure,
        error=float(gaps.max()),
        unit="error in a moment",
        tolerance=tolerance,
        noise=float(noise.max()),
        smallest_fault=caught,
        not_covered=["CDFs and tails, which are known only where selection splits the letters in two"],
        tests=[f"Bernstein's bound on {len(products)} moments of degree 1 and 2"],
        draws=draws,
    )
