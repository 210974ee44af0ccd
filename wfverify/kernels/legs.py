"""Counts i and j with the weights W_{n+i}(s) shareⁱ/i! · W_{n+j}(δ)/j! · 1/Γ(base + i + j), or i alone.

W, from `lineage_weights`, and 1/Γ are log-concave. With straight lines above their logarithms in their place, i and j
are independent Poisson variates, and a rejection test makes up the difference. Any such lines give the exact law.
Newton's method puts them where the proposals fall, so that about half are accepted, at any times.

A GPU thread runs `leg_lineages` as it stands. `backends.cpu_legs` takes the same steps a block at a time.
"""

from wfverify.kernels.counts import HOPELESS, log_gamma_gap, poisson_trial, uniform_pair
from wfverify.kernels.lineage_weights import bounded, bounding_line, growth, log_weight, table_room
from wfverify.kernels.points import broadcast
from wfverify.kernels.primitives import Array, Double, Index, Key, abs, floor, log, max, min, sqrt, worker, workers

LEGS = 17 << 20  # A substream.
MOST_ITERATIONS = 80
MISS = 0.1  # A line's miss, squared, times the curvature. About half of it is lost from the probability to accept.


def surviving_guess(overlap: Double, shapes: Double, tau: Double, psi: Double) -> Double:
    """The lineages that join two ends number about (2/τ) θ/tan θ, where cos θ is their overlap Σ √(x0 x1)."""
    return 2.0 * overlap * (1.5708 - overlap * (0.9208 - 0.35 * overlap)) / tau - shapes / 3.0 - overlap * psi / 6.0


def first_guesses(
    legs: Index, n: Double, share: Double, base: Double, before: Double, after: Double, psi: Double
) -> tuple[Double, Double, Double, Double]:
    """Where to try each line, and how far it may move. Off the table the counts are small, so it stays at 0."""
    i_room = table_room(n, before, psi)
    j_room = table_room(n, after, psi) if legs == 2 else 0.0
    rate = 1.0 / (before + after)
    missing = 2.0 * rate - n - 0.5 * psi
    i = after * rate * (2.0 / before + missing) if legs == 2 else surviving_guess(sqrt(share), base, before, psi)
    j = before * rate * (2.0 / after + missing)
    return min(max(i, 0.0), i_room), min(max(j, 0.0), j_room), i_room, j_room


def too_far(miss: Double, curvature: Double, tau: Double) -> bool:
    return (abs(miss) > 0.3) & (miss * miss * max(-curvature, 0.4 * tau) > MISS)


def divisor_for(base: Double, growths: Double) -> Double:
    """The line for 1/Γ falls by this factor at each step. It touches at the proposals' mean total, growths/divisor."""
    half = 0.5 * base - 0.25
    root = sqrt(half * half + growths)
    return max(half + root if half >= 0.0 else growths / (root - half), base)


def newton_step(
    i: Double,
    i_room: Double,
    i_mean: Double,
    i_curvature: Double,
    before: Double,
    j: Double,
    j_room: Double,
    j_mean: Double,
    j_curvature: Double,
    after: Double,
    divisor: Double,
) -> tuple[bool, Double, Double]:
    """Whether either line is too far from its proposals, and where to try each next.

    A line that moves up lowers its own mean, and with it the divisor, which raises both.
    """
    i_miss, j_miss = min(i_mean, i_room) - i, min(j_mean, j_room) - j
    i_damping, j_damping = 1.0 / (1.0 - i_mean * i_curvature), 1.0 / (1.0 - j_mean * j_curvature)
    lowered = (1.0 - i_damping) * i_miss + (1.0 - j_damping) * j_miss
    shift = lowered / (divisor + i_damping * i_mean + j_damping * j_mean)
    i_step, j_step = (i_miss + i_mean * shift) * i_damping, (j_miss + j_mean * shift) * j_damping
    moves = too_far(i_miss, i_curvature, before) | too_far(j_miss, j_curvature, after)
    return moves, min(max(i + i_step, 0.0), i_room), min(max(j + j_step, 0.0), j_room)


def below_line(
    m: Double, anchor: Double, value: Double, slope: Double, tau: Double, psi: Double, table: Array
) -> Double:
    return log_weight(m, tau, psi, table) - value - slope * (m - anchor) if m != anchor else 0.0


def below_divisor(total: Double, base: Double, divisor: Double) -> Double:
    anchor = -floor(base - divisor)
    return (total - anchor) * log(divisor) - log_gamma_gap(base, anchor, total)


def leg_lineages(
    legs: Index,
    n: Double,
    share: Double,
    base: Double,
    before: Double,
    after: Double,
    psi: Double,
    table: Array,
    key: Key,
    element: Index,
) -> tuple[Double, Double]:
    i, j, i_room, j_room = first_guesses(legs, n, share, base, before, after, psi)
    i_anchor, i_value, i_slope, i_mean = 0.0, 0.0, 0.0, 0.0
    j_anchor, j_value, j_slope, j_mean, j_curvature = 0.0, 0.0, 0.0, 0.0, 0.0
    divisor = 0.0
    for _iteration in range(MOST_ITERATIONS):
        i_anchor, i_value, i_slope, i_curvature = bounding_line(n + i, n, before, psi, table)
        i_mean = share * growth(i_slope, before)
        if legs == 2:
            j_anchor, j_value, j_slope, j_curvature = bounding_line(n + j, n, after, psi, table)
            j_mean = growth(j_slope, after)
        divisor = divisor_for(base, i_mean + j_mean)
        i_mean /= divisor
        j_mean /= divisor
        far, i, j = newton_step(i, i_room, i_mean, i_curvature, before, j, j_room, j_mean, j_curvature, after, divisor)
        if not far:
            break
    attempt = 0
    rejected = True
    while rejected:
        choice, test = uniform_pair(key, element, LEGS, attempt)
        i, log_probability = poisson_trial(i_mean, choice)
        if legs == 2:
            choice, _test = uniform_pair(key, element, LEGS + 1, attempt)
            j, j_log_probability = poisson_trial(j_mean, choice)
            log_probability += j_log_probability
        if log_probability > HOPELESS:
            log_probability += below_divisor(i + j, base, divisor)
            log_probability += below_line(n + i, i_anchor, i_value, i_slope, before, psi, table)
            if legs == 2:
                log_probability += below_line(n + j, j_anchor, j_value, j_slope, after, psi, table)
        rejected = log(test) > log_probability
        attempt += 1
    return i, j


def draw_legs(
    start: Index,
    stop: Index,
    key: Key,
    legs: Index,
    psi: Double,
    surviving: Array,
    shares: Array,
    bases: Array,
    befores: Array,
    before_repeat: Index,
    afters: Array,
    after_repeat: Index,
    table: Array,
    out_early: Array,
    out_late: Array,
) -> None:
    """With one leg, `afters` has no effect. With two, `shares` has none."""
    for element in range(start + worker(), stop, workers()):
        before = bounded(befores[broadcast(element, before_repeat, len(befores))])
        after = bounded(afters[broadcast(element, after_repeat, len(afters))])
        share = shares[element] if legs == 1 else 1.0
        i, j = leg_lineages(legs, surviving[element], share, bases[element], before, after, psi, table, key, element)
        out_early[element] = i
        out_late[element] = j
