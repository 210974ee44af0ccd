"""The transition density from an interior point, over the stationary one, and its gradient.

The density is Σ_L W(|L|) Π_i y_i^{L_i}/((α_i)_{L_i} L_i!), with y = x·x0 and W(m) = q_m (ψ)_m m!, which is
log-concave. Dividing W(m) by zᵐ and multiplying each y by z changes nothing. With z the slope of W at the likeliest
|L|, the L_i become independent with a few likely values each, and the sum is the mean of a gentle function of their
total. That total is a sum of Bernoulli variables, so a few dozen Fourier modes carry its law.
"""

from numpy import float64, int64, pi, uint64

from wfverify.kernels.fourier import IMAGINARY, MODES, REAL, SPECTRUM, VALUES, WORK, fill_phases, multiply, transform
from wfverify.kernels.points import broadcast
from wfverify.kernels.primitives import Array, Double, Index, abs, log, sqrt, worker, workers
from wfverify.kernels.stirling import log_rising

NEGLIGIBLE = 2e-17  # Of the largest term. The terms are log-concave, so the rest of a tail adds little more.
DEVIATIONS = 8.6  # Where a Gaussian has fallen to a rounding.
LEAST_RATE = 1e-200  # In place of 0, so that a gradient is a ratio of numbers.
SIDE = 128  # A window has fewer values on either side of its middle.
MIDDLE = VALUES + SIDE
PRODUCT = WORK  # After the transform's own workspace come this spectrum, and for a gradient two for each letter.
LETTERS = PRODUCT + SPECTRUM

GRADIENT = False  # A constant of a compilation.


def mean_total(y: Array, first: Index, alpha: Array, z: Double) -> Double:
    """Close to E Σ L_i: each mean is a ratio of Bessel functions, here a short continued fraction."""
    total = 0.0
    for i in range(len(alpha)):
        rate, a = y[uint64(first + i)] * z, alpha[i]
        root = a + 2.5 + sqrt((a + 2.5) * (a + 2.5) + 4.0 * rate)
        last = (a + 2.0) * root + 2.0 * rate
        below = (a + 1.0) * last + rate * root
        total += rate * below / (a * below + rate * last)
    return total


def choose_tilt(
    y: Array, first: Index, alpha: Array, ratios: Array, at: Index, last: Index
) -> tuple[Index, Double, Double]:
    """A total m, a z between the slopes of W on either side of m, and the mean of Σ L_i there, which is near m."""
    low, high = int64(0), last
    m, z, mean = last >> 2, 0.0, 0.0
    searching = True
    while searching:
        z = max(ratios[at + m] * float64(m + 1), 1e-300)
        mean = mean_total(y, first, alpha, z)
        # The mean falls as m grows, so the answer lies between the two.
        nearest = int64(min(mean, float64(last)) + 0.5)
        searching = (low < high) & (abs(mean - float64(m)) > 0.5)
        if searching:
            if nearest > m:
                low, high = min(m + 1, high), min(high, nearest)
            else:
                low, high = max(low, nearest), m
            m = max(min(m + (nearest - m) * 11 // 16, high - 1), low)
    gentle, steep = z, ratios[at + m - 1] * float64(m) if m > 0 else z
    attempts = 0
    while (abs(mean - float64(m)) > 0.5) & (attempts < 64):
        if mean < float64(m):
            gentle = z
        else:
            steep = z
        z = sqrt(gentle) * sqrt(steep)
        mean = mean_total(y, first, alpha, z)
        attempts += 1
    return m, z, mean


def fading_angle(variance: Double) -> Double:
    """Beyond it, a sum of Bernoulli variables has no Fourier modes: they are under exp(−variance · (1 − cos θ))."""
    return min(DEVIATIONS / sqrt(variance) * (1.0 + 10.6 / variance), pi)


def likeliest_count(rate: Double, alpha: Double) -> Index:
    """The l with the largest rateˡ/((α)_l l!)."""
    root = sqrt((alpha - 1.0) * (alpha - 1.0) + 4.0 * rate)
    if alpha > 1.0:
        return int64(2.0 * rate / (alpha - 1.0 + root))
    return int64(max(0.5 * (1.0 - alpha + root), 1.0)) if rate > alpha else int64(0)


def log_scale(alpha: Double, count: Double, rate: Double) -> Double:
    """log((α)_l l!/rateˡ)."""
    return log_rising(alpha, count) + log_rising(1.0, count) - count * log(rate)


def letter_window(
    rate: Double, alpha: Double, mode: Index, stride: Index, work: Array, middle: Index
) -> tuple[Index, Index]:
    """Every `stride`-th term rateˡ/((α)_l l!) over that of the mode. Returns how many lie below it, and above."""
    inverse = 1.0 / rate
    work[uint64(middle)] = 1.0
    term, count, above = 1.0, float64(mode), int64(0)
    while (term > NEGLIGIBLE) & (above < SIDE - 1):
        fall = (alpha + count) * inverse * (count + 1.0)
        count += 1.0
        for _ in range(stride - 1):
            fall *= (alpha + count) * inverse * (count + 1.0)
            count += 1.0
        term *= 1.0 / fall
        above += 1
        work[uint64(middle + above)] = term
    term, count, below = 1.0, float64(mode), int64(0)
    while (term > NEGLIGIBLE) & (below < SIDE) & (count >= float64(stride)):
        for _ in range(stride):
            term *= (alpha + (count - 1.0)) * inverse * count
            count -= 1.0
        below += 1
        work[uint64(middle - below)] = term
    return below, above


def weight_window(
    ratios: Array, at: Index, m: Index, z: Double, stride: Index, below: Index, above: Index, work: Array, middle: Index
) -> None:
    """Every `stride`-th W(m + d)/(W(m) zᵈ), with d falling."""
    inverse = 1.0 / z
    work[uint64(middle)] = 1.0
    term, total = 1.0, m
    for step in range(above):
        for _ in range(stride):
            term *= ratios[uint64(at + total)] * inverse * float64(total + 1)
            total += 1
        work[uint64(middle - step - 1)] = term
    term, total = 1.0, m
    for step in range(below):
        fall = 1.0
        for _ in range(stride):
            total -= 1
            fall *= ratios[uint64(at + total)] * inverse * float64(total + 1)
        term *= 1.0 / fall
        work[uint64(middle + step + 1)] = term


def overlap(work: Array, one: Index, other: Index, modes: Index) -> Double:
    """The real part of Σ_k one_k · other_k, for two spectra."""
    real_part, imaginary_part = 0.0, 0.0
    for k in range(modes):
        real_part += work[uint64(one + k)] * work[uint64(other + k)]
        imaginary_part += work[uint64(one + MODES + k)] * work[uint64(other + MODES + k)]
    return real_part - imaginary_part


def point_density(
    psi: Double,
    alpha: Array,
    y: Array,
    first: Index,
    log_laws: Array,
    ratios: Array,
    at: Index,
    last: Index,
    work: Array,
    base: Index,
    slopes: Array,
) -> Double:
    """The log of the sum. For a `GRADIENT`, `slopes` gets its derivative in each y."""
    m, z, mean = choose_tilt(y, first, alpha, ratios, at, last)
    variance = max((mean_total(y, first, alpha, z * 1.001) - mean) * 1000.0, 1e-9)
    half_width = int64(DEVIATIONS * sqrt(variance) + 11.0)
    period = (min(m, half_width) + half_width) | 1
    angle = fading_angle(variance)
    needed = 1 + min(int64(angle * float64(period) / (2.0 * pi)) + 1, period >> 1)
    modes = (needed + 3) & ~3  # Whole vectors.

    value = 0.0
    for k in range(modes):
        work[uint64(base + PRODUCT + k)] = 2.0 if k < needed else 0.0
        work[uint64(base + PRODUCT + MODES + k)] = 0.0
    work[base + PRODUCT] = 1.0
    least_total, turn = int64(0), int64(0)
    for i in range(len(alpha)):
        rate = max(y[first + i] * z, LEAST_RATE)
        mode = likeliest_count(rate, alpha[i])
        stride = int64(1)
        if mode > 21:  # A smooth window needs only some of its terms.
            own_variance = 1.0 / (1.0 / float64(mode + 1) + 1.0 / (float64(mode) + alpha[i]))
            stride = int64(2.0 * pi / (fading_angle(own_variance) + angle))
        below, above = letter_window(rate, alpha[i], mode, stride, work, base + MIDDLE)
        if stride != turn:
            turn = stride
            fill_phases(turn, period, modes, work, base)
        transform(MIDDLE - below, below + above + 1, modes, work, base)
        mass = work[base + REAL]
        if mode == below * stride:  # The window holds term 0, which is 1.
            value += log(mass * float64(stride) / work[base + MIDDLE - below])
        else:
            value += log(mass * float64(stride)) - log_scale(alpha[i], float64(mode), rate)
        least_total += mode - below * stride
        if GRADIENT:
            # The letter's own spectrum is kept, and that of its count times those of the letters before it.
            own = base + LETTERS + 2 * SPECTRUM * i
            for k in range(modes):
                work[uint64(own + k)] = work[uint64(base + REAL + k)] * (1.0 / mass)
                work[uint64(own + MODES + k)] = work[uint64(base + IMAGINARY + k)] * (1.0 / mass)
            for step in range(-below, above + 1):
                work[uint64(base + MIDDLE + step)] *= float64(mode + step * stride) * (1.0 / rate)
            transform(MIDDLE - below, below + above + 1, modes, work, base)
            multiply(work, base + REAL, base + PRODUCT, 1.0 / mass, modes, own + SPECTRUM)
            multiply(work, own, base + PRODUCT, 1.0, modes, base + PRODUCT)
        else:
            multiply(work, base + REAL, base + PRODUCT, 1.0 / mass, modes, base + PRODUCT)

    stride = int64(2.0 * pi / fading_angle(0.5 * variance)) if variance > 50.0 else int64(1)
    below, above = min(m, half_width) // stride, min(last - m, half_width - 1) // stride
    weight_window(ratios, at, m, z, stride, below, above, work, base + MIDDLE)
    if (m == below * stride) & (work[base + MIDDLE + below] > 1e-290):
        value += log_laws[at] - log(work[base + MIDDLE + below])
    else:
        value += log_laws[at + m] + log_scale(psi, float64(m), z)
    if stride != turn:
        fill_phases(stride, period, modes, work, base)
    transform(MIDDLE - above, below + above + 1, modes, work, base)
    fill_phases(least_total - (m + above * stride), period, modes, work, base)
    multiply(work, base + REAL, base, float64(stride) / float64(period), modes, base + REAL)
    total = overlap(work, base + REAL, base + PRODUCT, modes)
    if GRADIENT:
        for i in range(len(alpha) - 1, -1, -1):
            own = base + LETTERS + 2 * SPECTRUM * i
            slopes[first + i] = max(overlap(work, base + REAL, own + SPECTRUM, modes), 0.0) / total * z
            multiply(work, own, base + REAL, 1.0, modes, base + REAL)
    return value + log(total)


def interior_density(
    start: Index,
    stop: Index,
    first: Index,
    share: Index,
    room: Index,
    psi: Double,
    alpha: Array,
    products: Array,
    slots: Array,
    slot_repeat: Index,
    lowest_slot: Index,
    offsets: Array,
    log_laws: Array,
    ratios: Array,
    out_work: Array,
    out_values: Array,
    out_slopes: Array,
) -> None:
    """Entry point over workspaces, each with a `share` of the points from `first` on, and `room` to work in.

    A point's slot names its τ. Only the slots that `offsets` covers are served, by `LineageWeights`.
    """
    for workspace in range(start + worker(), stop, workers()):
        for point in range(first + workspace * share, min(first + (workspace + 1) * share, len(out_values))):
            slot = slots[broadcast(point, slot_repeat, len(slots))] - lowest_slot
            if (slot >= 0) & (slot < len(offsets) - 1):
                at, last = offsets[slot], offsets[slot + 1] - offsets[slot] - 1
                out_values[point] = point_density(
                    psi,
                    alpha,
                    products,
                    point * len(alpha),
                    log_laws,
                    ratios,
                    at,
                    last,
                    out_work,
                    workspace * room,
                    out_slopes,
                )
