"""The lineage counts of an exact bridge. W is as in `lineage_weights`, s and δ are the times of the two legs.

1. The lineages N, by letter, that last the whole time have the weights W_n(s + δ) Π (x0 x1)^N/(N! Γ(α + N)), n = ΣN.
2. The i and j more that last only a leg have the weights W_{n+i}(s) W_{n+j}(δ)/(i! j! Γ(ψ + 2n + i + j)).

The state is then Dirichlet(α + 2N + Multinomial(i, x0) + Multinomial(j, x1)). This follows from multiplying the two
legs' mixtures of Dirichlets, and Vandermonde's identity.

`legs` draws step 2, and step 1 from a letter. Here are step 1 from any point and to a finite sample. They bound W by a
line in the same way, which leaves each letter an independent Bessel variate.
"""

from numpy import float64, inf, int64

from wfverify.kernels.counts import BESSEL_ATTEMPTS, bessel, bessel_moments, distinct_ancestors, log_gamma_gap, rejects
from wfverify.kernels.legs import MOST_ITERATIONS, below_line, surviving_guess, too_far
from wfverify.kernels.lineage_weights import bounded, bounding_line, growth
from wfverify.kernels.points import broadcast
from wfverify.kernels.primitives import Array, Double, Index, Key, floor, log, sqrt, worker, workers

# Substreams.
SURVIVING_TEST = 16 << 20
ANCESTORS_TEST = 18 << 20
SURVIVING = 19 << 20


def next_guess(
    m: Double, low: Double, high: Double, mean: Double, stiffness: Double, tau: Double, iteration: Index
) -> tuple[Double, Double, Double]:
    """Towards the m whose line gives proposals of mean m. That mean falls as m rises, so the two bracket the answer."""
    low = max(low, min(m, mean))
    high = min(high, max(m, mean))
    guess = m + (mean - m) / (1.0 + stiffness)
    if (iteration > 3) | (guess < low) | (guess > high):
        guess = 0.5 * (low + high)
    return min(guess, 2.0 * m + 2.0 / tau + 4.0), low, high


def sample_line(m: Double, alpha: Double, seen: Double) -> tuple[Double, Double, Double]:
    """For log (α + seen)_n/(α)_n, a bounding line: the count nearest m, its slope, and that slope's rate of change."""
    anchor = floor(m + 0.5)
    after = log(1.0 + seen / (alpha + anchor))
    drop = log(1.0 + seen / (alpha + max(anchor - 1.0, 0.0))) - after
    return anchor, after + drop * (anchor + 0.5 - m), -drop


def surviving_of_sample(
    tau: Double, psi: Double, alpha: Double, seen: Double, copies: Double, table: Array, key: Key, element: Index
) -> Double:
    """n, from a letter that is `seen` times among the copies: x1ⁿ becomes (α + seen)_n/(ψ + copies)_n."""
    m = max(surviving_guess(1.0, psi + copies - seen, tau, psi), 0.0)
    low, high = 0.0, inf
    anchor, value, slope, rate, sample_slope, sample_anchor = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for iteration in range(MOST_ITERATIONS):
        anchor, value, slope, curvature = bounding_line(m, 0.0, tau, psi, table)
        sample_anchor, sample_slope, sample_curvature = sample_line(m, alpha, seen)
        rate = growth(slope + sample_slope, tau)
        mean, variance = bessel_moments(rate, psi + copies)
        if not too_far(mean - m, curvature + sample_curvature, tau):
            break
        m, low, high = next_guess(m, low, high, mean, -variance * (curvature + sample_curvature), tau, iteration)
    n = -1.0
    attempt = 0
    while n < 0.0:
        n = bessel(rate, psi + copies, key, element, SURVIVING, attempt)
        below = log_gamma_gap(alpha + seen, sample_anchor, n) - log_gamma_gap(alpha, sample_anchor, n)
        below += below_line(n, anchor, value, slope, tau, psi, table) - sample_slope * (n - sample_anchor)
        if rejects(below, key, element, SURVIVING_TEST, attempt):
            n = -1.0
        attempt += BESSEL_ATTEMPTS
    return n


def surviving_of_points(
    tau: Double,
    psi: Double,
    alpha: Array,
    x0: Array,
    at0: Index,
    x1: Array,
    at1: Index,
    table: Array,
    key: Key,
    element: Index,
    counts: Array,
) -> Double:
    """Draw N into the element's row of `counts`, and return n. The ends' rows start at `at0` and `at1`."""
    sum0, sum1, overlap, shapes, least = 0.0, 0.0, 0.0, 0.0, 0.0
    for letter in range(len(alpha)):
        sum0 += x0[at0 + letter]
        sum1 += x1[at1 + letter]
        if x1[at1 + letter] > 0.0:
            overlap += sqrt(x0[at0 + letter] * x1[at1 + letter])
            shapes += alpha[letter]
            least += 0.0 if alpha[letter] > 0.0 else 1.0
    m = max(surviving_guess(overlap, shapes, tau, psi), least)
    low = least
    high = inf
    anchor, value, slope, z = 0.0, 0.0, 0.0, 0.0
    for iteration in range(MOST_ITERATIONS):
        anchor, value, slope, curvature = bounding_line(m, least, tau, psi, table)
        z = growth(slope, tau) / (sum0 * sum1)
        mean = 0.0
        variance = 0.0
        for letter in range(len(alpha)):
            if x1[at1 + letter] > 0.0:
                own_mean, own_variance = bessel_moments(z * x0[at0 + letter] * x1[at1 + letter], alpha[letter])
                mean += own_mean
                variance += own_variance
        if not too_far(mean - m, curvature, tau):
            break
        m, low, high = next_guess(m, low, high, mean, -variance * curvature, tau, iteration)
    n = -1.0
    attempt = 0
    while n < 0.0:
        n = 0.0
        for letter in range(len(alpha)):
            count = 0.0
            if x1[at1 + letter] > 0.0:
                rate = z * x0[at0 + letter] * x1[at1 + letter]
                count = bessel(rate, alpha[letter], key, element, SURVIVING + letter, attempt)
            counts[element * len(alpha) + letter] = int64(count)
            n += count
        if rejects(below_line(n, anchor, value, slope, tau, psi, table), key, element, SURVIVING_TEST, attempt):
            n = -1.0
        attempt += BESSEL_ATTEMPTS
    return n


def draw_surviving_of_samples(
    start: Index,
    stop: Index,
    key: Key,
    psi: Double,
    copies: Double,
    alphas: Array,
    seen: Array,
    times: Array,
    time_repeat: Index,
    table: Array,
    out: Array,
) -> None:
    for element in range(start + worker(), stop, workers()):
        tau = bounded(times[broadcast(element, time_repeat, len(times))])
        out[element] = surviving_of_sample(
            tau, psi, alphas[element], float64(seen[element]), copies, table, key, element
        )


def draw_surviving_of_points(
    start: Index,
    stop: Index,
    key: Key,
    psi: Double,
    alpha: Array,
    x0: Array,
    x0_repeat: Index,
    x1: Array,
    x1_repeat: Index,
    times: Array,
    time_repeat: Index,
    table: Array,
    out_counts: Array,
    out: Array,
) -> None:
    for element in range(start + worker(), stop, workers()):
        tau = bounded(times[broadcast(element, time_repeat, len(times))])
        at0 = broadcast(element, x0_repeat, len(x0) // len(alpha)) * len(alpha)
        at1 = broadcast(element, x1_repeat, len(x1) // len(alpha)) * len(alpha)
        out[element] = surviving_of_points(tau, psi, alpha, x0, at0, x1, at1, table, key, element, out_counts)


def draw_distinct_ancestors(
    start: Index, stop: Index, key: Key, alpha: Array, sample: Array, ancestors: Array, out: Array
) -> None:
    for cell in range(start + worker(), stop, workers()):
        shape = alpha[cell % len(alpha)]
        out[cell] = int64(
            distinct_ancestors(float64(sample[cell]), float64(ancestors[cell]), shape, key, cell, ANCESTORS_TEST)
        )
