"""Draws under selection, in float64.

Selection adds the drift x_i s_i, where s is the gradient of the potential A, less its mean under x. A is σ·x, or
xᵀSx/2 for diploids. By Girsanov's theorem a neutral path has the weight exp(A(end) − A(start) − ∫φ), where φ is e^{−A}
times the neutral generator applied to e^A.

Mark the selected path at the rate c − φ, for a constant c above φ. The chance of no mark then cancels exp(−∫φ): the
time g and the state y of the first mark have the neutral density times e^{A(y) − A(x) − cg} (c − φ(y)). A step goes to
that mark, or to a time limit, where the last factor is absent. So each attempt at a step is one neutral draw.

That draw is tilted by the factors 1/(1 − s_i/d), which take up nearly all of e^A. The divisor d is ψ + M, but no less
than a floor. The bound on the remaining weight fails with a probability under 1e-18 a draw.

Points are the columns of a work array `w`, from `first` to `stop`: one for a GPU thread, and a block on the CPU.
"""

from numpy import float64, uint64

from wfverify.kernels.counts import uniform_pair
from wfverify.kernels.euler import euler_step, increment
from wfverify.kernels.legs import leg_lineages
from wfverify.kernels.lineage_weights import LEAST_TIME, LONGEST_TIME, bounded
from wfverify.kernels.lineages import SHORTEST_TIME, count_from_alias, count_from_series, grid_row
from wfverify.kernels.philox import EULER, LINEAGE_ALIAS, LINEAGE_NORMAL, philox
from wfverify.kernels.points import broadcast, dirichlet_point, multinomial
from wfverify.kernels.primitives import Array, Double, Index, Key, exp, log, max, min, sqrt, worker, workers
from wfverify.kernels.stirling import log_growth
from wfverify.kernels.variates import normal, normal_pair

MARKS = 20 << 20  # A substream.
NEXT_DRAW = 1 << 34  # Each neutral draw of a point counts as another element.
DEVIATIONS = 9.0  # M is taken to be no further below its mean.
BEND = 0.7  # The most that the curvature of A adds to the log weight of a step.
COLUMNS = 1  # A constant of a compilation: the points that take their Euler–Maruyama steps together.

# Rows of `w`. From X on there are three for each letter: the point, then s or the gains, then weights.
LEFT, POTENTIAL, PHI, SUM, OTHER_SUM, STEP, FLOOR, WHOLE, GAP, TEST, M, LOG_WEIGHT, X = range(13)


def fill_gradient(selection: Array, alpha: Array, w: Array, first: Index, stop: Index) -> None:
    """s, A and φ."""
    letters = len(alpha)
    diploid = len(selection) > letters
    for j in range(first, stop):
        w[POTENTIAL, j], w[PHI, j] = 0.0, 0.0
    for letter in range(letters):
        x, s, homozygote = X + letter, X + letters + letter, selection[letter * (letters + 1) if diploid else letter]
        for j in range(first, stop):
            w[s, j] = 0.0 if diploid else homozygote
        for other in range(letters if diploid else 0):
            fitness = selection[letter * letters + other]
            for j in range(first, stop):
                w[s, j] += fitness * w[X + other, j]
        for j in range(first, stop):
            w[POTENTIAL, j] += w[x, j] * w[s, j]
            w[PHI, j] += 0.5 * w[x, j] * (homozygote - w[s, j])
    for letter in range(letters):
        x, s, inflow = X + letter, X + letters + letter, alpha[letter]
        for j in range(first, stop):
            w[s, j] -= w[POTENTIAL, j]
            w[PHI, j] += 0.5 * w[s, j] * (inflow + w[s, j] * w[x, j])
    for j in range(first, stop if diploid else first):
        w[POTENTIAL, j] *= 0.5


def fewest_lineages(step: Double, psi: Double) -> Double:
    """A lower bound on ψ + M, at any time up to `step`."""
    mean = 2.0 / step
    return max(mean + 0.5 * psi - DEVIATIONS * sqrt(mean * (1 / 3)), psi)


def tilted_step(spread: Double, steepest: Double, width: Double, psi: Double) -> tuple[Double, Double]:
    """A floor for d that keeps the weight small, and the longest step in which ψ + M does not fall to it."""
    floor = steepest + max(1.5 * spread, width) + 1.0
    root = DEVIATIONS / sqrt(12.0) + sqrt(DEVIATIONS * DEVIATIONS / 12.0 + max(floor - 0.5 * psi, 0.0))
    return floor, 2.0 / (root * root) if floor > psi else LONGEST_TIME


def propose_gaps(
    selection: Array, alpha: Array, psi: Double, bounds: Array, w: Array, first: Index, stop: Index
) -> None:
    """Choose a step, and turn the uniform in GAP into the time of its mark or limit. Start LOG_WEIGHT.

    `bounds` holds c, the most that c − φ can be, the range R of s, and the longest step that keeps to BEND.
    Given d ≥ max s + R, the tilt's log weight is under Σ (x s² + α max(s, s/2))/(d − max s) + (1 − (ψ + M)/d) max s.
    That bound is taken off, so that the weight is a probability.
    """
    letters, ceiling, mark_rate, width, bent_step = len(alpha), bounds[0], bounds[1], bounds[2], bounds[3]
    diploid = len(selection) > letters
    fill_gradient(selection, alpha, w, first, stop)
    for j in range(first, stop):
        w[SUM, j], w[OTHER_SUM, j] = 0.0, 0.0
    for letter in range(letters):
        inflow = alpha[letter]
        for j in range(first, stop):
            s = w[X + letters + letter, j]
            w[SUM, j] += w[X + letter, j] * s * s + inflow * max(s, 0.5 * s)
            w[OTHER_SUM, j] = max(w[OTHER_SUM, j], s)
    for j in range(first, stop):
        w[FLOOR, j], step = tilted_step(w[SUM, j], w[OTHER_SUM, j], width, psi)
        w[STEP, j] = min(step, min(w[LEFT, j], bent_step))
    # Where A ≤ 0 bounds the weight well enough, it is cheaper to take all the time left. Diploids then have no tilt.
    for j in range(first, stop):
        untilted = 1.0 - (0.0 if diploid else 1.0) * fewest_lineages(w[LEFT, j], psi) / w[FLOOR, j]
        w[LOG_WEIGHT, j] = -w[POTENTIAL, j] * max(untilted, 0.0)
    for j in range(first, stop):
        left, step, rise = w[LEFT, j], w[STEP, j], w[LOG_WEIGHT, j]
        cheaper = exp(min(rise, 100.0)) * (1.0 + mark_rate * left) * step < (1.0 + mark_rate * step) * left
        w[WHOLE, j] = 1.0 if cheaper & (step < left) else 0.0
    for j in range(first, stop):
        step, rise, whole = w[STEP, j], w[LOG_WEIGHT, j], w[WHOLE, j]
        w[STEP, j] = max(step, whole * w[LEFT, j])
        w[FLOOR, j] += whole * (1e100 if diploid else 0.0)
        w[LOG_WEIGHT, j] = -w[POTENTIAL, j] - (rise if whole > 0.0 else step * (BEND / bent_step))
    for j in range(first, stop):
        divisor = max(fewest_lineages(w[STEP, j], psi), w[FLOOR, j])
        w[LOG_WEIGHT, j] -= max(w[SUM, j], 0.0) / (divisor - w[OTHER_SUM, j])
    # The wait is exponential, but for less mass past the limit, where the weight lacks the factor c − φ.
    for j in range(first, stop):
        w[GAP, j] += (1.0 - w[GAP, j]) * exp(-ceiling * w[STEP, j]) * (1.0 - ceiling / mark_rate)
    for j in range(first, stop):
        w[GAP, j] = min(-log(w[GAP, j]) * (1.0 / ceiling), w[STEP, j])


def untabled_count(gap: Double, psi: Double, table: Array, key: Key, element: Index) -> Double:
    """M, where the usual sampler has no tables or they do not reach so short a time. q_m is W_m/(m! Γ(ψ + m))."""
    least = 0.0 if psi > 0.0 else 1.0
    m, _none = leg_lineages(1, least, 1.0, psi + 2.0 * least, bounded(gap), 1.0, psi, table, key, element)
    return least + m


def tilt_weights(alpha: Array, psi: Double, w: Array, first: Index, stop: Index) -> None:
    """Given M, the weights by which the lineages fall: x times the factors. A gain is a factor less 1."""
    letters = len(alpha)
    for j in range(first, stop):
        w[SUM, j] = 0.0
    for letter in range(letters):
        x, s, weight, inflow = X + letter, X + letters + letter, X + 2 * letters + letter, alpha[letter]
        for j in range(first, stop):
            w[s, j] /= max(psi + w[M, j], w[FLOOR, j]) - w[s, j]
        for j in range(first, stop):
            w[weight, j] = w[x, j] + w[x, j] * w[s, j]
            w[SUM, j] += w[x, j] * w[s, j]
        for j in range(first, stop):
            w[LOG_WEIGHT, j] += inflow * log_growth(1.0, w[s, j])
    for j in range(first, stop):
        w[LOG_WEIGHT, j] += w[M, j] * log_growth(1.0, w[SUM, j])


def weigh_draws(
    selection: Array, alpha: Array, psi: Double, bounds: Array, w: Array, first: Index, stop: Index
) -> None:
    """Tilt the gammas in the point's rows into y. TEST ends negative where y is accepted."""
    letters, ceiling, mark_rate = len(alpha), bounds[0], bounds[1]
    for j in range(first, stop):
        w[SUM, j], w[OTHER_SUM, j] = 0.0, 0.0
    for x in range(X, X + letters):
        for j in range(first, stop):
            gained = w[x, j] * w[x + letters, j]
            w[x, j] += gained
            w[SUM, j] += w[x, j]
            w[OTHER_SUM, j] += gained
    for x in range(X, X + letters):
        for j in range(first, stop):
            w[x, j] /= w[SUM, j]
    for j in range(first, stop):
        w[LOG_WEIGHT, j] += (psi + w[M, j]) * log_growth(w[SUM, j], -w[OTHER_SUM, j])
    fill_gradient(selection, alpha, w, first, stop)
    for j in range(first, stop):
        marked = (ceiling - w[PHI, j]) * (1.0 / mark_rate) if w[GAP, j] < w[STEP, j] else 1.0
        w[TEST, j] -= marked * exp(w[LOG_WEIGHT, j] + w[POTENTIAL, j])


def take_step(letters: Index, psi: Double, w: Array, j: Index, point: Index, out: Array) -> Double:
    """Write y to `out` if it is accepted. Returns the time left, which is none once a letter is fixed."""
    accepted, present = w[TEST, j] < 0.0, 0
    for letter in range(letters):
        x, y = out[uint64(point * letters + letter)], w[X + letter, j]
        out[uint64(point * letters + letter)] = x * float64(not accepted) + y * float64(accepted)
        present += 1 if y > 0.0 else 0
    return 0.0 if accepted & (present == 1) & (psi == 0.0) else w[LEFT, j] - w[GAP, j] * float64(accepted)


def selected_points(
    start: Index,
    stop: Index,
    key: Key,
    mode: Index,
    psi: Double,
    shapes: Array,
    alpha: Array,
    selection: Array,
    bounds: Array,
    times: Array,
    time_repeat: Index,
    switch_time: Double,
    alias: Array,
    quantile: Array,
    table: Array,
    out: Array,
    out_w: Array,
    out_rows: Array,
) -> None:
    """Move the points in `out` on. For each, `out_w` has a column, and `out_rows` two values a letter."""
    letters, w = len(alpha), out_w
    for j in range(start + worker(), stop, workers()):
        w[LEFT, j] = bounded(times[broadcast(j, time_repeat, len(times))])
        draw, at = j, 2 * letters * j
        while w[LEFT, j] > LEAST_TIME:
            draw += NEXT_DRAW
            for letter in range(letters):
                w[X + letter, j] = out[j * letters + letter]
            w[GAP, j], w[TEST, j] = uniform_pair(key, draw, MARKS, 0)
            propose_gaps(selection, alpha, psi, bounds, w, j, j + 1)
            gap = w[GAP, j]
            high, low, angle, _fourth = philox(key, draw, LINEAGE_NORMAL if gap < switch_time else LINEAGE_ALIAS, 0)
            if (gap < SHORTEST_TIME) | (switch_time == 0.0):
                w[M, j] = untabled_count(gap, psi, table, key, draw)
            elif gap < switch_time:
                w[M, j] = count_from_series(quantile, gap, switch_time, normal(high, low, angle))
            else:
                row, since = grid_row(gap, switch_time)
                w[M, j] = count_from_alias(alias, row, since, psi, high, low, key, draw)
            tilt_weights(alpha, psi, w, j, j + 1)
            for letter in range(letters):
                out_rows[at + letters + letter] = w[X + 2 * letters + letter, j]
            multinomial(w[M, j], out_rows, at + letters, letters, key, draw, out_rows, at)
            dirichlet_point(w[M, j], shapes, mode, key, draw, out_rows, at)
            for letter in range(letters):
                w[X + letter, j] = out_rows[at + letter]
            weigh_draws(selection, alpha, psi, bounds, w, j, j + 1)
            w[LEFT, j] = take_step(letters, psi, w, j, j, out)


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
    out: Array,
    out_w: Array,
) -> None:
    """As `selected_points`, by Euler–Maruyama steps. The drift x s is that of an α greater by 2 x s."""
    letters, w = len(alpha), out_w
    for block in range(start + worker(), stop, workers() * COLUMNS):
        end = min(block + COLUMNS, stop)
        first, last = uint64(block), uint64(end)  # Numba's test for a negative index would stop the vectors.
        for point in range(block, end):
            w[STEP, point] = times[broadcast(point, time_repeat, len(times))] / float64(steps)
            for letter in range(letters):
                w[X + letter, point] = out[point * letters + letter]
        for number in range(steps):
            fill_gradient(selection, alpha, w, first, last)
            for j in range(first, last):
                w[SUM, j], w[OTHER_SUM, j] = 0.0, 0.0
            for letter in range(letters):
                own = X + 2 * letters + letter
                for j in range(first, last if (letter & 1) == 0 else first):
                    high, low, angle, _fourth = philox(key, j, EULER + (letter >> 1), number)
                    w[own, j], w[own + 1, j] = normal_pair(high, low, angle)
                for j in range(first, last):
                    w[own, j] = increment(w[X + letter, j], w[own, j])
                    w[SUM, j] += w[own, j]
            for x in range(X, X + letters):
                mutation = alpha[x - X]
                for j in range(first, last):
                    inflow, step = mutation + 2.0 * w[x, j] * w[x + letters, j], w[STEP, j]
                    w[x, j] = euler_step(w[x, j], w[x + 2 * letters, j], w[SUM, j], inflow, psi, step, sqrt(step))
                    w[OTHER_SUM, j] += w[x, j]
            for x in range(X, X + letters):
                for j in range(first, last):
                    w[x, j] /= w[OTHER_SUM, j]
        for point in range(block, end):
            for letter in range(letters):
                out[point * letters + letter] = w[X + letter, point]
