"""Causes that can be read off the values themselves: clipping, rounding, logarithms, counts."""

import math

import numpy as np

from wfverify.checks import bounds
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Law

_BEYOND_CHANCE = 1e-7
_PILE = 12


def why_off_simplex(points: np.ndarray, precision: Precision) -> str:
    points = points[np.isfinite(points).all(axis=1)]
    if not points.size:
        return ""
    if (points[:, 0] <= 0).all() and (points[:, 0] < 0).any():
        return "logarithms in place of frequencies"
    if (points == points.round()).all() and points.max() > 1:
        totals = points.sum(axis=1)
        if np.ptp(totals) == 0 and totals[0] > 1:
            return f"counts in place of frequencies, {totals[0]:.0f} to a row (see --sample-size and --copies)"
        return "counts in place of frequencies (see --sample-size and --copies)"
    if (abs(points.sum(axis=1) - 1) <= precision.of_row(points.shape[1])).all():
        return "negative values, as from an Euler step that overshoots" if -0.5 < points.min() < 0 else ""
    return half_precision(points) or clipping(points, precision)


def half_precision(points: np.ndarray) -> str:
    values = points[(points > 0) & (points < 1)]
    if len(np.unique(values[: 2**16])) < 64:
        return ""
    significands = np.frexp(values)[0]
    for name, bits in (("bfloat16", 8), ("float16", 11)):
        if (significands * 2**bits % 1 == 0).all() and np.ptp(np.frexp(values)[1]) > 2:
            return f"values rounded to {name}, which keeps {bits} bits"
    return ""


def clipping(points: np.ndarray, precision: Precision) -> str:
    """No continuous law piles up at its least value. Renormalising spreads the pile by at most what was added."""
    values = points.ravel()
    if values.size <= _PILE or len(np.unique(values[: 2**18])) < 100:
        return ""
    least, *_, last = np.sort(np.partition(values, _PILE)[:_PILE])
    spread = min(points.shape[1] * least, 2e-3) + 1e-5
    if not (100 * precision.absolute < least < 0.011 and last <= least * (1 + spread)):
        return ""
    # Where most letters are clipped, renormalising has shrunk the floor.
    added = least * (points <= 2 * least).sum(axis=1).max()
    return f"clipping at about {least / max(1 - added, 1e-9) if added < 0.99 else least:.0e}, or some other floor there"


def exact_zeros(law: Law, points: np.ndarray, precision: Precision) -> str:
    def too_many(count: int, probability: float) -> bool:
        return bool(bounds.binomial_p_value(count, len(points), 0, probability + law.rounding) < _BEYOND_CHANCE)

    for letter, *_ in law.groups()[: min(law.letters, 4)]:
        x = points[:, letter]
        least, zeros = x[x > 0].min(initial=1.0), int((x <= 0).sum())
        at_zero, near_least = law.cdf([letter], np.array([precision.absolute, 2 * least]))
        if too_many(zeros, at_zero) and least < 1:
            if least < 1e-3 and not too_many(zeros, near_least):
                return f"underflow: values under about {least:.0e} became 0"
            if 1e-14 < least < 1e-3:
                return "clipping at 0, as by an Euler step that overshoots"
    return ""


def lattice_size(sample: np.ndarray) -> int | None:
    """N, if the values look like multiples of 1/N."""
    values = np.unique(sample[np.isfinite(sample[:, 0]), 0])
    gaps = np.diff(values)
    if not 3 <= len(values) <= len(sample) / 2 or not 2e-5 < gaps.min() <= 1:
        return None
    rough = 1 / gaps[gaps < 1.5 * gaps.min()].mean()
    # Printed values are rounded, so the gaps give N only roughly.
    sizes = range(max(math.floor(0.98 * rough), 1), math.ceil(1.02 * rough) + 1)
    for size in sorted(sizes, key=lambda size: abs(size - rough)):
        if (abs(values * size - np.round(values * size)) < 0.05).all():
            return size
    return None
