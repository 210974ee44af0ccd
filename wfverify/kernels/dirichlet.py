"""A Dirichlet point from gamma variates, with no underflow however small α is.

Gamma(a) for a < 1 is Gamma(a + 1) · exp(−E/a), with E exponential. The factor stays as its exponent until the row's
largest exponent has been taken out. A letter's `reach` is 1/α in a unit that the row shares: 0 where α ≥ 1 and no
factor is needed, infinite where α = 0.
"""

from numpy import inf

from .philox import EXPONENTIAL, philox
from .primitives import WIDE, Double, Index, Key, Real, Word, exp, log, real
from .variates import exponential

HEADROOM = 2.0**30  # Keeps a weight from underflowing when its share of the row would not.


def letters_per_call() -> Index:
    return 2 if WIDE else 4


def nth_exponential(n: Index, a: Word, b: Word, c: Word, d: Word) -> Real:
    """Which words serve which of the `letters_per_call` letters."""
    high = (a if n == 0 else c) if n < 2 else (b if n == 2 else d)
    return exponential(high, b if n == 0 else d)


def letter_exponential(key: Key, element: Index, letter: Index) -> Real:
    a, b, c, d = philox(key, element, EXPONENTIAL + letter // letters_per_call(), 0)
    return nth_exponential(letter % letters_per_call(), a, b, c, d)


def gamma_shape(alpha: Real, reach: Real, count: Real) -> Real:
    return alpha + (real(1) if (count == real(0)) & (reach > real(0)) else count)


def exponent(reach: Real, count: Real, exponential_variate: Real) -> Real:
    return -reach * exponential_variate if count == real(0) else real(0)


def weight(variate: Real, log_factor: Real) -> Real:
    root = exp(real(0.5) * log_factor)
    return variate * real(HEADROOM) * root * root


def typical_scale(psi: Double, lineages: Double) -> Real:
    """About 1 over the row's total. Logarithms are taken at this scale, where that of a large share is near 0."""
    return real(1.0 / (1.0 + psi + lineages))


def log_weight(variate: Real, log_factor: Real, scale: Real) -> Real:
    return log(variate * scale) + log_factor


def log_total(total: Double, scale: Real, boosted: bool) -> Real:
    return log(real(total * (1.0 / HEADROOM if boosted else 1.0)) * scale)


def as_requested(x: Double, logs: bool) -> Real:
    """A coordinate or its logarithm, for any x ≥ 0."""
    if not logs:
        return real(x)
    subnormal = x < 1e-300
    value = log(x * 2.0**64 if subnormal else x) - (44.361419555836499802 if subnormal else 0.0)
    return real(value if x > 0.0 else -inf)
