"""A Dirichlet point from gamma variates, with no underflow however small α is.

Gamma(a) for a < 1 is Gamma(a + 1) · exp(−E/a), with E exponential. The factor stays as its exponent until the row's
largest exponent has been taken out. A letter's `inverse_alpha` is 1/α over a scale that the row shares:
0 where α ≥ 1 and no factor is needed, infinite where α = 0.

A letter's `share` is its variate times a factor common to the row. Where logarithms are wanted, a tiny variate is
kept as its logarithm instead, which is negative and adds nothing to the row's total.
"""

from numpy import inf, int64

from wfverify.kernels.philox import EXPONENTIAL, TAIL, philox
from wfverify.kernels.primitives import Double, Index, Key, Real, Word, exp, log, max, min, real
from wfverify.kernels.variates import TAIL_WORDS, distance_from_ends, tail_exponential, word_exponential

HEADROOM = 2.0**30  # Keeps a weight from underflowing when its share of the row would not.
TINY_LOG = 45.0  # Minus the logarithm.


def refined_exponential(word: Word, key: Key, element: Index, letter: Index) -> Real:
    """A letter's exponential takes one word, so that four letters share a call, and more bits only in its tails."""
    if distance_from_ends(word) >= TAIL_WORDS:
        return word_exponential(word)
    high, low, _third, _fourth = philox(key, element, TAIL + letter, int64(word))
    return tail_exponential(word, high, low)


def nth_word(n: Index, a: Word, b: Word, c: Word, d: Word) -> Word:
    return (a if n == 0 else b) if n < 2 else (c if n == 2 else d)


def letter_exponential(key: Key, element: Index, letter: Index) -> Real:
    a, b, c, d = philox(key, element, EXPONENTIAL + (letter >> 2), 0)
    return refined_exponential(nth_word(letter & 3, a, b, c, d), key, element, letter)


def gamma_shape(alpha: Real, inverse_alpha: Real, count: Real) -> Real:
    return alpha + (real(1) if (count == real(0)) & (inverse_alpha > real(0)) else count)


def exponent(inverse_alpha: Real, count: Real, exponential_variate: Real) -> Real:
    return -inverse_alpha * exponential_variate if count == real(0) else real(0)


def root_factor(log_factor: Real) -> Real:
    return exp(real(0.5) * log_factor)


def boosted_share(variate: Real, root: Real) -> Real:
    return variate * real(HEADROOM) * root * root


def share_or_log(variate: Real, log_factor: Real, root: Real) -> Real:
    return log(variate) + log_factor if log_factor < real(-TINY_LOG) else boosted_share(variate, root)


def with_own(share: Real, own: Real, m: Real) -> Real:
    """Add the Gamma(M) variate of the letter that a point starts from."""
    return max(share, real(0)) + real(HEADROOM) * own if m > real(0) else share


def log_total(total: Real) -> Real:
    return log(total * real(1 / HEADROOM))


def log_coordinate(share: Real, total: Real, its_log: Real) -> Real:
    return min(log(share / total), real(0)) if share > real(0) else share - its_log


def as_requested(x: Double, logs: bool) -> Real:
    """A coordinate or its logarithm, for any x ≥ 0."""
    if not logs:
        return real(x)
    subnormal = x < 1e-300
    value = log(x * 2.0**64 if subnormal else x) - (44.361419555836499802 if subnormal else 0.0)
    return real(value if x > 0.0 else -inf)
