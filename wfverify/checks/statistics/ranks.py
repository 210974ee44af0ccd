"""Draws of many different laws, tested together through the probability integral transform.

A draw's rank is its true CDF, so right draws have ranks that are uniform from 0 to 1, whatever their start and time.
Rounding leaves each rank an interval, and an array of ranks has shape (2, draws): the low ends, then the high ends.
"""

from functools import lru_cache

import numpy as np
from scipy.special import betainc

from wfverify.checks.statistics.marginals import truth_error
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Diffusion

_TAILS = np.array([1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1 / 32])
LEVELS = np.concatenate([_TAILS, np.arange(1, 16) / 16, 1 - _TAILS[::-1]])
_LANDMARKS = np.array([1e-300, 1e-100, 1e-30, 1e-12, 1e-6, 1e-3, 0.5, 1 - 1e-3, 1 - 1e-6, 1 - 1e-12])


@lru_cache(maxsize=4096)
def _table(law: Diffusion) -> tuple[np.ndarray, np.ndarray]:
    """Edges for letter 0, and its CDF at −∞, at each edge and at ∞."""
    edges = np.union1d(_LANDMARKS, law.near_quantiles([0], LEVELS))
    return edges, np.maximum.accumulate(np.concatenate([[0], law.cdf([0], edges).clip(0, 1), [1]]))


def ranks_under(law: Diffusion, values: np.ndarray, rounding: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of values of letter 0. Each takes a random rank within its bin, so ranks are uniform even at atoms."""
    edges, cdf = _table(law)
    bins = np.searchsorted(edges, [values - rounding, values + rounding])
    # Rounding may reach past an atom into bins that no draw can be in, and those need not widen the rank.
    bins[1] = np.where(cdf[bins[1] + 1] - cdf[bins[0] + 1] < 1e-15, bins[0], bins[1])
    bins[0] = np.where(cdf[bins[1]] - cdf[bins[0]] < 1e-15, bins[1], bins[0])
    return cdf[bins] + rng.random(len(values)) * np.diff(cdf)[bins] + [[-law.rounding], [law.rounding]]


def ranks_of_shares(
    part: np.ndarray, rest: np.ndarray, alphas: np.ndarray, precision: Precision, letters: int
) -> np.ndarray:
    """Of part / (part + rest), which is Beta with the two rows of `alphas`. Each is a sum of up to `letters` values."""
    sums = np.array([part, rest])
    rounding = precision.of_sum(sums, letters)
    (least, least_rest), (most, most_rest) = np.maximum(sums - rounding, 0), np.maximum(sums, 0) + rounding
    a, b = np.maximum(alphas, 1e-30)
    # A share near 1 has lost its digits, so it is moved outwards.
    shares = np.array([least / (least + most_rest) * (1 - 1e-15), most / (most + least_rest) * (1 + 1e-15)])
    return betainc(a, b, np.minimum(shares, 1))


def bins_of(ranks: np.ndarray) -> np.ndarray:
    """How many of `LEVELS` lie under each rank: at the least, and at the most."""
    error = truth_error(LEVELS)
    return np.array([np.searchsorted(LEVELS + error, ranks[0]), np.searchsorted(LEVELS - error, ranks[1])])


def under_levels(bins: np.ndarray, sets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each set of draws and each level, how many ranks are under it. `sets` numbers each draw's set from 0.

    Where rounding leaves that open, it is the count that is nearest to the truth.
    """
    width = len(LEVELS) + 1
    most, least = (
        np.bincount(sets * width + ends, minlength=len(sizes) * width).reshape(-1, width).cumsum(axis=1)[:, :-1]
        for ends in bins
    )
    return np.clip(np.round(sizes[:, None] * LEVELS), least, most)
