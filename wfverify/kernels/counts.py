"""Variates of three laws on the whole numbers, at a cost that does not grow with their means. Counts are float64."""

from numpy import float64

from wfverify.kernels.binomial import binomial
from wfverify.kernels.philox import philox
from wfverify.kernels.primitives import Double, Index, Key, abs, exp, floor, log, sqrt
from wfverify.kernels.stirling import SHIFT, log_growth, log_rising, shift_product, stirling_tail
from wfverify.kernels.variates import uniform

BESSEL_ATTEMPTS = 256  # What one variate may use, from `attempt` on. It needs more with a probability under 1e-60.
INVERT_BELOW = 10.0  # The mean from which the hat of `poisson_candidate` is valid.
INVERSION_STEPS = 64  # Counts beyond have probability under 1e-29; the cap only stops a walk led on by rounding.
NEGLIGIBLE = 1e-17
HOPELESS = -100.0  # A log probability that no uniform is under.
HAT_MARGIN = 1.01  # The published hat is under the mass by up to 0.6%, near a mean of 14.
ROOT_TWO_PI = 2.5066282746310005024


def uniform_pair(key: Key, element: Index, substream: Index, attempt: Index) -> tuple[Double, Double]:
    high, low, second_high, second_low = philox(key, element, substream, attempt)
    return uniform(high, low), uniform(second_high, second_low)


def rejects(log_probability: Double, key: Key, element: Index, substream: Index, attempt: Index) -> bool:
    test, _second = uniform_pair(key, element, substream, attempt)
    return log(test) > log_probability


def log_gamma_gap(base: Double, start: Double, end: Double) -> Double:
    """log Γ(base + end) − log Γ(base + start), in which a tiny base is not lost."""
    rise = log_rising(base + min(start, end), abs(end - start))
    return rise if end > start else -rise


def poisson_candidate(mean: Double, choice: Double) -> tuple[Double, Double]:
    """A count by Hörmann's transformed rejection (PTRS, 1993), and the log probability of accepting it."""
    root = sqrt(mean)
    b = 0.931 + 2.53 * root
    a = -0.059 + 0.02483 * b
    edge = 0.5 - abs(choice - 0.5)
    candidate = floor((2.0 * a / edge + b) * (choice - 0.5) + mean + 0.43)
    count = max(candidate, 0.0)
    # The mass, by Stirling's series with the factorial shifted up to where that holds.
    shifted = count + (1.0 + SHIFT)
    cube = mean * mean * mean
    exponent = (shifted - mean) - (shifted - 0.5) * log_growth(mean, shifted - mean) - stirling_tail(shifted)
    hat = HAT_MARGIN * (1.1239 * (b - 3.4) + 1.1328) * edge * edge * ROOT_TWO_PI * root * (cube * cube * cube)
    log_probability = exponent + log(shift_product(count + 1.0) * (b - 3.4) * (a + b * edge * edge) / hat)
    return count, log_probability if candidate >= 0.0 else HOPELESS


def poisson_step(k: Double, mean: Double, count: Double, rest: Double, mass: Double) -> tuple[Double, Double, Double]:
    """Take P(k) off the rest of the uniform. Further steps after it has run out change nothing."""
    return count + (1.0 if rest > mass else 0.0), rest - mass, mass * (mean * (1.0 / (k + 1.0)))


def poisson_trial(mean: Double, choice: Double) -> tuple[Double, Double]:
    """As `poisson_candidate`, for any mean. The caller adds the log probability to that of its own test."""
    count = 0.0
    log_probability = 0.0
    if mean >= INVERT_BELOW:
        count, log_probability = poisson_candidate(mean, choice)
    else:
        mass = exp(-mean)
        for k in range(INVERSION_STEPS):
            count, choice, mass = poisson_step(float64(k), mean, count, choice, mass)
            if choice <= 0.0:
                break
    return count, log_probability


def bessel_moments(rate: Double, shape: Double) -> tuple[Double, Double]:
    """Roughly the mean and the variance of `bessel`."""
    above = shape + 1.0 + 2.0 * rate / (shape + 1.5 + sqrt((shape + 1.5) * (shape + 1.5) + 4.0 * rate))
    mean = rate * above / (shape * above + rate) if shape > 0.0 else above
    return mean, mean * (mean + shape) / (2.0 * mean + shape + 1e-300)


def bessel(rate: Double, shape: Double, key: Key, element: Index, substream: Index, attempt: Index) -> Double:
    """The law with weights rateˡ/(l! Γ(shape + l)). At shape 0 it starts from 1, at any rate."""
    count = -1.0
    if rate > INVERT_BELOW * (INVERT_BELOW + shape):
        # A Poisson proposal leaves a factor that is log-concave, and largest at `mode`.
        mode = floor(2.0 * rate / (shape + sqrt(shape * shape + 4.0 * rate)))
        while count < 0.0:
            choice, test = uniform_pair(key, element, substream, attempt)
            count, log_probability = poisson_trial(rate / (shape + mode), choice)
            if log(test) > log_probability - log_gamma_gap(shape, mode, count) + (count - mode) * log(shape + mode):
                count = -1.0
            attempt += 1
        return count
    second = rate if shape > 0.0 else 1.0
    total = shape
    term = second
    count = 1.0
    while term > NEGLIGIBLE * total:
        total += term
        term *= rate / ((count + 1.0) * (shape + count))
        count += 1.0
    choice, _test = uniform_pair(key, element, substream, attempt)
    rest = choice * total - shape
    term = second
    count = 0.0
    while (rest > 0.0) & (term > NEGLIGIBLE * total):
        rest -= term
        count += 1.0
        term *= rate / ((count + 1.0) * (shape + count))
    return count


def distinct_ancestors(
    sample: Double, ancestors: Double, shape: Double, key: Key, element: Index, substream: Index
) -> Double:
    """How many distinct ancestors a sample from a Pólya urn has. Each weighs 1, beside mutations of weight `shape`.

    The weights are 1/(l! (sample − l)! (ancestors − l)! Γ(shape + l)). A binomial proposal takes two of the factors.
    """
    fewer = min(sample, ancestors)
    more = max(sample, ancestors)
    if fewer == 0.0:
        return 0.0
    mode = max(-floor((shape - fewer * more) / (fewer + more + shape + 1.0)), 0.0)
    # Any odds between the other factors' ratios on the two sides of the mode bound those factors.
    odds = (more - mode) / (shape + mode)
    if mode > 0.0:
        steepest = (more - mode + 1.0) / (shape + (mode - 1.0))
        odds = steepest if mode == fewer else min(max(odds, (mode + 0.5) / (fewer - mode + 0.5)), steepest)
    count = -1.0
    while count < 0.0:
        rare = binomial(fewer, min(odds, 1.0) / (1.0 + odds), key, element, 0)
        count = rare if odds < 1.0 else fewer - rare
        if count != mode:
            rest = -log_gamma_gap(1.0, more - mode, more - count) - log_gamma_gap(shape, mode, count)
            if rejects(rest - (count - mode) * log(odds), key, element, substream, 0):
                count = -1.0
        element += 1 << 40
    return count
