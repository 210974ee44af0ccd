"""Uniform, exponential and normal variates from random words. Every word gives a finite value."""

from numpy import int32, uint32, uint64

from .primitives import WIDE, Double, Real, Word, log, open_fraction, real, sin_quarter_turns, sqrt


def uniform(high: Word, low: Word) -> Double:
    return open_fraction((uint64(high) << uint64(20)) | (uint64(low) >> uint64(12)))


def word_fraction(word: Word) -> Real:
    """Uniform on (0, 1] from 31 bits. In float32 it keeps all of them only near 0."""
    return (real(int32(word >> uint32(1))) + real(0.5)) * real(2.0**-31)


def word_exponential(word: Word) -> Real:
    """−log(1 − word_fraction(word)), with both tails resolved to 2⁻³¹ even in float32."""
    rest = word_fraction(uint32(~word))
    rounding = word_fraction(word) - (real(1) - rest)
    return rounding - log(rest)


def exponential(high: Word, low: Word) -> Real:
    """float64 uses both words, float32 only the first."""
    if WIDE:
        return -log(uniform(high, low))
    else:
        return word_exponential(high)


def signed_fraction(word: Word) -> Real:
    return (real(int32(word)) + real(0.5)) * real(2.0**-31)


def scaled_normal(variance: Real, high: Word, low: Word, angle: Word) -> Real:
    """Box–Muller."""
    return sqrt(real(2) * variance * exponential(high, low)) * sin_quarter_turns(signed_fraction(angle))


def normal_pair(high: Word, low: Word, angle: Word, sign: Word) -> tuple[Real, Real]:
    radius = sqrt(real(2) * exponential(high, low))
    turns = signed_fraction(angle)
    cosine = sin_quarter_turns(real(1) - abs(turns))
    return radius * sin_quarter_turns(turns), radius * (cosine if int32(sign) < int32(0) else -cosine)
