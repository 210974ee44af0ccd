"""Tail bounds and exact tests that hold at every sample size.

`level` is a significance level: the probability that right draws break the bound, on either side.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincc, ndtri, rel_entr, stdtrit

UNDERPOWERED = 0.5
"""A test that is not sure to detect even this error in a probability is inconclusive."""
MISS = 0.02
"""The two-sided level at which a bound is broken on one given side once in 100: for a power of 99%."""


def hoeffding(n: ArrayLike, width: ArrayLike, level: float) -> np.ndarray:
    """Hoeffding's bound on the error of a mean of n independent values, each in an interval of this width.

    With a width of 1 it also bounds the largest error of an empirical CDF (the Dvoretzky–Kiefer–Wolfowitz inequality).
    """
    return np.asarray(width) * np.sqrt(np.log(2 / level) / (2 * np.asarray(n)))


def bernstein(n: ArrayLike, variance: ArrayLike, bound: ArrayLike, level: float) -> np.ndarray:
    """Bernstein's bound on that error, for values of at most this variance, each within `bound` of its expectation."""
    exponent = np.log(2 / level) / np.asarray(n)
    linear = np.asarray(bound) * exponent / 3
    return linear + np.sqrt(linear**2 + 2 * np.asarray(variance) * exponent)


def student(freedom: ArrayLike, level: float) -> np.ndarray:
    """By how many estimated standard errors a mean may be off, by Student's t. This one bound is approximate."""
    return -stdtrit(freedom, level / 2)


def binomial_p_value(count: ArrayLike, n: ArrayLike, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """Exact two-sided p-value of `count` successes in n trials whose probability lies between `low` and `high`."""
    count, n, low, high = np.broadcast_arrays(np.asarray(count, float), n, np.clip(low, 0, 1), np.clip(high, 0, 1))
    # A tail that reaches the mean holds the median too, and gives 1. A probability that is NaN gives NaN.
    above, below = ~(count <= n * high), ~(count >= n * low)
    tail = np.ones(count.shape)
    tail[above] = betainc(count[above], (n - count + 1)[above], high[above])
    tail[below] = np.minimum(tail[below], betaincc(count[below] + 1, (n - count)[below], low[below]))
    return np.minimum(2 * tail, 1)


def binomial_excess(count: np.ndarray, n: np.ndarray, low: np.ndarray, high: np.ndarray, level: float) -> np.ndarray:
    """A statistic that is above 1 just where `binomial_p_value` is under `level`. The arrays have one shape.

    It is the root of the likelihood-ratio statistic, over the normal quantile, so it still ranks failures whose
    p-values underflow. A binomial tail is never under the normal tail at that root (Zubkov and Serov's inequality),
    so the slow exact test is needed only above 1.
    """
    share = count / np.maximum(n, 1)
    nearest = np.clip(share, np.clip(low, 0, 1), np.clip(high, 0, 1))
    divergence = rel_entr(share, nearest) + rel_entr(1 - share, 1 - nearest)
    excess = np.sqrt(2 * np.where(n == 0, 0, n * np.maximum(divergence, 0))) / -ndtri(level / 2)
    # Rounding in the entropy is covered by testing a little under 1 too.
    near = excess > 0.9
    rejected = ~(binomial_p_value(count[near], n[near], low[near], high[near]) >= level)
    excess[near] = np.where(rejected, np.maximum(excess[near], 1 + 1e-9), np.minimum(excess[near], 1))
    return excess
