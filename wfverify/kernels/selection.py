"""Draws under selection, in float64, one point at a time.

Selection adds the drift x_i s_i, where s is the gradient of the potential A, less its mean under x. A is σ·x, or
xᵀSx/2 for diploids. By Girsanov's theorem a neutral path has the weight exp(A(end) − A(start) − ∫φ), where φ is e^{−A}
times the neutral generator applied to e^A.

So a step runs neutral draws through the times of a Poisson process, and starts again at each with a probability
that grows with φ, which accounts for exp(−∫φ). A last test accounts for the rest, in one of two ways:

- A plain step tests e^A, where A ≤ 0. That is cheap only where A is near 0.
- A tilted step leans each neutral draw by the factors 1/(1 − s_i/(ψ + M)), which take up nearly all of e^A. What is
  left is below e^{rate · step}, but for a probability under 1e-18 a draw.

`wfverify.processes.simplex.selection` works out the bounds, and the lengths of the steps.
"""

from numpy import float64

from wfverify.kernels.counts import uniform_pair
from wfverify.kernels.euler import euler_step, increment
from wfverify.kernels.legs import leg_lineages
from wfverify.kernels.lineage_weights import LEAST_TIME, bounded
from wfverify.kernels.lineages import SHORTEST_TIME, count_from_alias, count_from_series, grid_row
from wfverify.kernels.philox import EULER, philox
from wfverify.kernels.points import broadcast, dirichlet_point, multinomial
from wfverify.kernels.primitives import Array, Double, Index, Key, exp, log, sqrt, worker, workers
from wfverify.kernels.stirling import log_growth
from wfverify.kernels.variates import normal, normal_pair

# Substreams.
POISSON_TIMES = 20 << 20
LINEAGES = 21 << 20

NEXT_DRAW = 1 << 34  # Each neutral draw of a point counts as another element.
WORK_ROWS = 3


def fill_gradient(
    selection: Array, alpha: Array, work: Array, x: Index, gradient: Index, diploid: bool
) -> tuple[Double, Double]:
    """Write s for the point in the row `x` of `work` to the row `gradient`. Returns A and φ."""
    letters = len(alpha)
    mean = 0.0
    homozygous = 0.0
    for letter in range(letters):
        own = selection[letter]
        if diploid:
            own = 0.0
            for other in range(letters):
                own += selection[letter * letters + other] * work[x + other]
            homozygous += work[x + letter] * selection[letter * letters + letter]
        work[gradient + letter] = own
        mean += work[x + letter] * own
    twice_phi = homozygous - mean if diploid else 0.0
    for letter in range(letters):
        own = work[gradient + letter] - mean
        work[gradient + letter] = own
        twice_phi += own * (alpha[letter] + own * work[x + letter])
    return 0.5 * mean if diploid else mean, 0.5 * twice_phi


def lineage_count(
    gap: Double, psi: Double, switch_time: Double, alias: Array, quantile: Array, table: Array, key: Key, element: Index
) -> Double:
    """M, from the usual sampler's tables if there are any and they reach so short a time."""
    if (gap < SHORTEST_TIME) | (switch_time == 0.0):
        least = 0.0 if psi > 0.0 else 1.0
        # q_m is W_m/(m! Γ(ψ + m)).
        m, _none = leg_lineages(1, least, 1.0, psi + 2.0 * least, bounded(gap), 1.0, psi, table, key, element)
        return least + m
    high, low, angle, _fourth = philox(key, element, LINEAGES, 0)
    if gap < switch_time:
        return count_from_series(quantile, gap, switch_time, normal(high, low, angle))
    row, since = grid_row(gap, switch_time)
    return count_from_alias(alias, row, since, psi, high, low, key, element)


def leaning_draw(
    m: Double,
    tilted: bool,
    psi: Double,
    mode: Index,
    shapes: Array,
    key: Key,
    element: Index,
    work: Array,
    x: Index,
) -> Double:
    """Move the row `x` of `work` on, given M. Returns the log of the neutral density over that of this draw.

    The next row holds s. With β = 1 − s/(ψ + M), the lineages fall by the weights x/β and the gammas are divided by β.
    """
    letters = len(shapes) // 2
    factors = x + letters
    weights = x + 2 * letters
    log_ratio = 0.0
    excess = 0.0
    for letter in range(letters):
        tilt = min(work[factors + letter] / (psi + m), 0.9) if tilted else 0.0
        factor = 1.0 / (1.0 - tilt)
        work[factors + letter] = tilt * factor
        work[weights + letter] = work[x + letter] * factor
        excess += work[x + letter] * tilt * factor
        if tilted:
            log_ratio += shapes[letter] * log_growth(1.0, tilt * factor)
    multinomial(m, work, weights, letters, key, element, work, x)
    dirichlet_point(m, shapes, mode, key, element, work, x)
    if not tilted:
        return 0.0
    gain = 0.0
    total = 0.0
    for letter in range(letters):
        gain += work[x + letter] * work[factors + letter]
        work[x + letter] += work[x + letter] * work[factors + letter]
        total += work[x + letter]
    for letter in range(letters):
        work[x + letter] /= total
    return log_ratio + m * log_growth(1.0, excess) - (psi + m) * log_growth(1.0, gain)


def selected_points(
    start: Index,
    stop: Index,
    key: Key,
    mode: Index,
    psi: Double,
    shapes: Array,
    alpha: Array,
    selection: Array,
    times: Array,
    time_repeat: Index,
    least_phi: Double,
    kill_rate: Double,
    weight_rate: Double,
    plain_step: Double,
    tilted_step: Double,
    switch_time: Double,
    alias: Array,
    quantile: Array,
    table: Array,
    out_work: Array,
    out: Array,
) -> None:
    """Move the points in `out` on. `out_work` has WORK_ROWS rows for each."""
    letters = len(alpha)
    diploid = len(selection) > letters
    for element in range(start + worker(), stop, workers()):
        x = element * letters
        trial = WORK_ROWS * x
        left = bounded(times[broadcast(element, time_repeat, len(times))])
        draw = element
        while left > LEAST_TIME:
            present = 0
            for letter in range(letters):
                out_work[trial + letter] = out[x + letter]
                present += 1 if out[x + letter] > 0.0 else 0
            if (present == 1) & (psi == 0.0):
                break
            first, _phi = fill_gradient(selection, alpha, out_work, trial, trial + letters, diploid)
            # Either kind is exact. Each takes e^{top − least φ · step} attempts, so choose the cheaper.
            plain = min(left, plain_step)
            brief = min(left, tilted_step)
            saving = -first - least_phi * plain - (weight_rate - least_phi) * brief
            tilted = exp(min(saving, 100.0)) * (1.0 / plain + kill_rate) > 1.0 / brief + kill_rate
            step = brief if tilted else plain
            log_probability = -weight_rate * step - first if tilted else 0.0
            rest = step
            alive = True
            while alive & (rest > 0.0):
                draw += NEXT_DRAW
                wait, test = uniform_pair(key, draw, POISSON_TIMES, 0)
                gap = min(-log(wait) / kill_rate, rest)
                rest -= gap
                m = lineage_count(gap, psi, switch_time, alias, quantile, table, key, draw)
                log_probability += leaning_draw(m, tilted, psi, mode, shapes, key, draw, out_work, trial)
                potential, phi = fill_gradient(selection, alpha, out_work, trial, trial + letters, diploid)
                alive = test * kill_rate > phi - least_phi if rest > 0.0 else log(test) < log_probability + potential
            if alive:
                left -= step
                for letter in range(letters):
                    out[x + letter] = out_work[trial + letter]


def selected_euler_points(
    start: Index,
    stop: Index,
    key: Key,
    psi: Double,
    alpha: Array,
    selection: Array,
    times: Array,
    time_repeat: Index,
    steps: Index,
    out_work: Array,
    out: Array,
) -> None:
    """As `selected_points`, by Euler–Maruyama steps. The drift x s is that of an α greater by 2 x s."""
    letters = len(alpha)
    for element in range(start + worker(), stop, workers()):
        x = WORK_ROWS * element * letters
        gradient = x + letters
        increments = x + 2 * letters
        step = times[broadcast(element, time_repeat, len(times))] / float64(steps)
        for letter in range(letters):
            out_work[x + letter] = out[element * letters + letter]
        for number in range(steps if step > 0.0 else 0):
            _potential, _phi = fill_gradient(selection, alpha, out_work, x, gradient, len(selection) > letters)
            all_increments = 0.0
            for first in range(0, letters, 2):
                high, low, angle, _fourth = philox(key, element, EULER + (first >> 1), number)
                even, odd = normal_pair(high, low, angle)
                for letter in range(first, min(first + 2, letters)):
                    out_work[increments + letter] = increment(out_work[x + letter], even if letter == first else odd)
                    all_increments += out_work[increments + letter]
            total = 0.0
            for letter in range(letters):
                share = out_work[x + letter]
                inflow = alpha[letter] + 2.0 * share * out_work[gradient + letter]
                out_work[x + letter] = euler_step(
                    share, out_work[increments + letter], all_increments, inflow, psi, step, sqrt(step)
                )
                total += out_work[x + letter]
            for letter in range(letters):
                out_work[x + letter] /= total
        for letter in range(letters):
            out[element * letters + letter] = out_work[x + letter]
