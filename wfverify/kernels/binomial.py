"""Binomial variates with p ≤ ½, at a cost that does not grow with n. Counts are whole numbers in float64.

A small mean is drawn by inversion, a large one by Hörmann's transformed rejection (BTRS, 1993). As for the gamma,
attempts have no branches and a negative result is a rejection.
"""

from numpy import float64

from wfverify.kernels.philox import SPLIT, philox
from wfverify.kernels.primitives import Array, Double, Index, Key, Word, abs, exp, floor, log, max, min, sqrt
from wfverify.kernels.stirling import SHIFT, log_growth, shift_product, stirling_tail
from wfverify.kernels.variates import uniform

# Devices differ in the last bits of a weight, so no choice of method turns on a round number or on a tie.
INVERT_BELOW = 10.00001  # BTRS's hat is valid from a mean of 10.
HEAVIER = 1.0000001
INVERSION_STEPS = 64  # Counts beyond have probability under 1e-29; the cap only stops a walk led on by rounding.


def inversion_start(n: Double, p: Double) -> tuple[Double, Double]:
    """P(0), and the odds."""
    q = 1.0 - p
    return exp(n * (log(q) + ((1.0 - q) - p))), p / q


def inversion_step(
    k: Double, n: Double, odds: Double, count: Double, rest: Double, mass: Double
) -> tuple[Double, Double, Double]:
    """Take P(k) off the rest of the uniform. Further steps after it has run out change nothing."""
    return count + (1.0 if rest > mass else 0.0), rest - mass, mass * (odds * (n + 1.0) * (1.0 / (k + 1.0)) - odds)


def binomial_candidate(n: Double, p: Double, high: Word, low: Word) -> tuple[Double, Double, Double, Double, Double]:
    deviation = sqrt(n * p * (1.0 - p))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    centred = uniform(high, low) - 0.5
    edge = 0.5 - abs(centred)
    return floor((2.0 * a / edge + b) * centred + n * p + 0.5), edge, a, b, deviation


def binomial_squeeze(n: Double, p: Double, high: Word, low: Word, test_high: Word, test_low: Word) -> Double:
    k, edge, _a, b, _deviation = binomial_candidate(n, p, high, low)
    accepted = (edge >= 0.07) & (uniform(test_high, test_low) * b <= 0.92 * b - 4.2)
    return k if accepted else -1.0


def binomial_trial(
    n: Double, p: Double, high: Word, low: Word, test_high: Word, test_low: Word
) -> tuple[Double, Double]:
    """A candidate, negative if out of range, and a uniform height under the hat there, relative to the mode."""
    k, edge, a, b, deviation = binomial_candidate(n, p, high, low)
    height = uniform(test_high, test_low) * (2.83 * b + 5.1) * deviation * edge * edge / (b * (a + b * edge * edge))
    return k if k <= n else -1.0, height


def binomial_mode(n: Double, p: Double) -> Double:
    return floor((n + 1.0) * p)


def log_odds_power(p: Double, k: Double, mode: Double) -> Double:
    """With `log_choose_ratio`, this sums to log P(k)/P(mode)."""
    return (k - mode) * log(p / (1.0 - p))


def log_choose_ratio(n: Double, k: Double, mode: Double) -> Double:
    """log C(n, k)/C(n, mode) by Stirling's series, with the four factorials shifted up to where it holds."""
    hits = k + (1.0 + SHIFT)
    misses = n - k + (1.0 + SHIFT)
    mode_hits = mode + (1.0 + SHIFT)
    mode_misses = n - mode + (1.0 + SHIFT)
    shifts = shift_product(k + 1.0) * shift_product(n - k + 1.0)
    return (
        (mode_hits - 0.5) * log_growth(hits, mode - k)
        + (mode_misses - 0.5) * log_growth(misses, k - mode)
        + (k - mode) * log(misses / hits)
        + (stirling_tail(mode_hits) + stirling_tail(mode_misses) - stirling_tail(hits) - stirling_tail(misses))
        + log(shifts / (shift_product(mode + 1.0) * shift_product(n - mode + 1.0)))
    )


def binomial(n: Double, p: Double, key: Key, element: Index, turn: Index) -> Double:
    count = 0.0
    if n * p >= INVERT_BELOW:
        count = -1.0
        attempt = 0
        while count < 0.0:
            high, low, test_high, test_low = philox(key, element, SPLIT + turn, attempt)
            count = binomial_squeeze(n, p, high, low, test_high, test_low)
            if count < 0.0:
                count, height = binomial_trial(n, p, high, low, test_high, test_low)
                mode = binomial_mode(n, p)
                if log(height) > log_choose_ratio(n, max(count, 0.0), mode) + log_odds_power(p, count, mode):
                    count = -1.0
            attempt += 1
    elif n * p > 0.0:
        high, low, test_high, test_low = philox(key, element, SPLIT + turn, 0)
        rest = uniform(high, low)
        mass, odds = inversion_start(n, p)
        for k in range(INVERSION_STEPS):
            count, rest, mass = inversion_step(float64(k), n, odds, count, rest, mass)
            if rest <= 0.0:
                break
    return min(count, n)


def heaviest(weights: Array, first: Index, letters: Index) -> tuple[Index, Double]:
    """The first letter of largest weight, near enough, and the total.

    A multinomial is a chain of binomials. With this letter served last, each has p ≤ ½ and no remaining weight cancels.
    """
    top = 0
    total = 0.0
    for letter in range(letters):
        total += weights[first + letter]
        if weights[first + letter] > HEAVIER * weights[first + top]:
            top = letter
    return top, total
