"""The evidence and μ from polynomial panels in τ, x and α. The tables come from `wfverify.tables.panels`.

A time panel is `TIME_TERMS` layers, one for each power of the position in time. A layer has a row for each octave of x,
and a row has a block for each node of α: the polynomials in x of log G and μ, four powers of each in turn.

Many distinct α share nodes: a band of them has a block for each power of a letter's position in the band. G has a
pole at α = 0, so these blocks are those of α + 1, with a third polynomial, E[M²]/μ, from which `unshift` gets back.
"""

import math

from numpy import int32, int64

from wfverify.kernels.primitives import WIDE, Array, Double, Index, Real, exp, exp2, floor, log, log2, max, min, real
from wfverify.kernels.stirling import log_growth

FIRST_TIME = 0.99e-6
PER_OCTAVE = 1 / math.log(2)
CELLS = 336  # The CPU takes so many at a time, and the arrays over letters go round again for so many.

# Constants of a compilation.
TERMS = 12  # In x; a multiple of 4.
TIME_TERMS = 12
BLOCK = 2 * TERMS
BAND = 0  # How many nodes most bands have, or 0 if each letter has its own.
LOGS = False  # x holds logarithms. Only in float64.


def time_change(tau: Double, psi: Double) -> Double:
    """A panel is one unit of this: a factor 1.65 in τ at first, later a factor e in what is remembered."""
    return 2.0 * log(tau * (1.0 / FIRST_TIME)) + 0.5 * psi * tau


def time_position(tau: Double, start: Double, psi: Double) -> Double:
    """From −1 to 1 over a panel. The value of `time_change` is too large to keep all the digits of τ."""
    return 4.0 * log_growth(start, tau - start) + psi * (tau - start) - 1.0


def locate_time(tau: Double, psi: Double, horizon: Double, starts: Array) -> tuple[Index, Real, Real]:
    """A time's panel, its position there, and the factor by which log G and μ have faded since the horizon."""
    capped = min(tau, horizon)
    panel = int64(time_change(capped, psi))
    return panel, real(time_position(capped, starts[panel], psi)), real(exp(-0.5 * psi * (tau - capped)))


def logb(x: Real) -> Real:
    return floor(log2(x))


def split_octave(x: Real, lowest: Index) -> tuple[Index, Real]:
    """x = 2⁻ᵏ s with s from ½ to 1, but from 0 where k is `lowest`. Returns k and s."""
    octave = min(max(real(-1.0) - logb(x), real(0.0)), real(lowest))
    return int32(octave), x * exp2(octave)


def locate_coordinate(given: Real, lowest: Index) -> tuple[Index, Real, Real]:
    """The octave of x, the position there, and the factor that the table leaves out of μ.

    float64 takes the position in log x, which converges sooner. The lowest octave holds μ/x, which keeps its digits.
    """
    if LOGS:  # noqa: SIM108 (cupyx.jit takes a constant condition only in a statement)
        x = exp(min(given, real(0.0)))
    else:
        x = min(given, real(1.0))
    octave, scaled = split_octave(x, lowest)
    if LOGS:
        position = real(1.0) + real(2.0) * (min(given, real(0.0)) * real(PER_OCTAVE) + real(octave))
    elif WIDE:
        position = real(1.0) + real(2.0 * PER_OCTAVE) * log(max(scaled, real(0.25)))
    else:
        position = real(4.0) * scaled - real(3.0)
    bottom = octave == lowest
    return octave, real(2.0) * scaled - real(1.0) if bottom else position, scaled if bottom else real(1.0)


def unshift(log_g: Real, mean: Real, second_moment: Real, inverse_alpha: Real) -> tuple[Real, Real]:
    """log G and μ at α, from log G, μ and E[M²]/μ at α + 1. Term m gains the factor 1 + m/α."""
    gain = mean * inverse_alpha
    return log_g + log(real(1.0) + gain), (mean + gain * second_moment) / (real(1.0) + gain)
