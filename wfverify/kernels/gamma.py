"""Gamma variates of shape 1 or more, by Marsaglia and Tsang's rejection method (2000).

The candidate is d(1 + w)³, with d = shape − 1/3 and w normal of variance 1/(9d). It is accepted when an exponential
exceeds `penalty`. Attempts have no branches, so that a CPU runs several at once; a negative result is a rejection.
"""

from .philox import GAMMA, philox
from .primitives import WIDE, Index, Key, Real, Word, log, real
from .variates import scaled_normal, word_exponential, word_fraction


def gamma_candidate(shape: Real, high: Word, low: Word, angle: Word) -> tuple[Real, Real, Real]:
    d = shape - real(1 / 3)
    w = scaled_normal(real(1 / 9) / d, high, low, angle)
    base = real(1) + w
    return d, w, d * base * base * base


def penalty(d: Real, w: Real) -> Real:
    """3d (w − w²/2 + w³/3 − log(1 + w)). Its terms cancel for small w, which is where a large d puts w."""
    series = real(1 / 4) - w * (
        real(1 / 5) - w * (real(1 / 6) - w * (real(1 / 7) - w * (real(1 / 8) - w * (real(1 / 9) - w * real(1 / 10)))))
    )
    base = max(real(1) + w, real(1e-30))
    step = base - real(1)
    direct = step * (real(1) - step * (real(1 / 2) - step * real(1 / 3))) - log(base)
    near = abs(w) < (real(0.02) if WIDE else real(0.2))
    return real(3) * d * (series * (w * w) * (w * w) if near else direct)


def gamma_attempt(shape: Real, high: Word, low: Word, angle: Word, test: Word) -> Real:
    d, w, value = gamma_candidate(shape, high, low, angle)
    accepted = (value > real(0)) & (word_exponential(test) > penalty(d, w))
    return value if accepted else real(-1)


def gamma_squeeze(shape: Real, high: Word, low: Word, angle: Word, test: Word) -> Real:
    """Accepts nearly all that `gamma_attempt` does, with no logarithm: penalty ≤ ¾ d w⁴ / min(1, 1 + w)."""
    d, w, value = gamma_candidate(shape, high, low, angle)
    accepted = word_fraction(test) * min(real(1), real(1) + w) > real(0.75) * d * (w * w) * (w * w)
    return value if accepted else real(-1)


def gamma(shape: Real, key: Key, element: Index, letter: Index) -> Real:
    value = real(-1)
    attempt = 0
    while value < real(0):
        high, low, angle, test = philox(key, element, GAMMA + letter, attempt)
        value = gamma_squeeze(shape, high, low, angle, test)
        if value < real(0):
            value = gamma_attempt(shape, high, low, angle, test)
        attempt += 1
    return value
