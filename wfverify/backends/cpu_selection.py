"""`kernels.selection.selected_points` for a block: one attempt for each point that has time left, until none has."""

from numpy import float64, int64, uint32, uint64

from wfverify.backends.cpu_binomials import SPARE_ROWS, split_counts
from wfverify.backends.cpu_blocks import MOST_PENDING, Block, block_size, whole_vectors
from wfverify.backends.cpu_lineages import fill_lineages
from wfverify.backends.cpu_shares import shares_from_counts
from wfverify.backends.vector_memory import scratch
from wfverify.kernels.counts import uniform_pair
from wfverify.kernels.lineage_weights import LEAST_TIME, bounded
from wfverify.kernels.lineages import SHORTEST_TIME
from wfverify.kernels.points import broadcast
from wfverify.kernels.primitives import Array, Double, Index, Key
from wfverify.kernels.selection import (
    GAP,
    LEFT,
    MARKS,
    NEXT_DRAW,
    TEST,
    M,
    X,
    propose_gaps,
    take_step,
    tilt_weights,
    untabled_count,
    weigh_draws,
)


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
) -> None:
    """Needs the constants LISTED and OWN_TIMES."""
    letters = len(alpha)
    most, columns = block_size(stop - start, letters)
    w, draws = scratch(X + 4 * letters, columns, float64), scratch(1, columns, int64)[0]
    integers, spare = scratch(5, MOST_PENDING, uint32), scratch(SPARE_ROWS, MOST_PENDING, float64)
    x, counts, exponents = w[X : X + letters], w[X + 2 * letters : X + 3 * letters], w[X + 3 * letters :]
    size, point = 0, start
    while True:
        while size < most and point < stop:
            draws[size], w[LEFT, size] = point + NEXT_DRAW, bounded(times[broadcast(point, time_repeat, len(times))])
            size += w[LEFT, size] > LEAST_TIME
            point += 1
        if size == 0:
            break
        block, width = Block(key, draws, size, integers[:4], integers[4], spare), whole_vectors(size)
        span = uint64(0), uint64(width)  # Numba's test for a negative index would slow the vectors.
        for j in range(size, width):
            draws[j], w[LEFT, j] = draws[0], w[LEFT, 0]
        for letter in range(letters):
            for j in range(width):
                x[letter, j] = out[uint64((draws[j] & (NEXT_DRAW - 1)) * letters + letter)]
        for j in range(width):
            w[GAP, j], w[TEST, j] = uniform_pair(key, draws[j], MARKS, 0)
        propose_gaps(selection, alpha, psi, bounds, w, *span)
        if switch_time > 0.0:
            fill_lineages(block, w[GAP], psi, switch_time, alias, quantile, w[M])
        for j in range(width):
            if w[GAP, j] < SHORTEST_TIME or switch_time == 0.0:
                w[M, j] = untabled_count(w[GAP, j], psi, table, key, draws[j])
        tilt_weights(alpha, psi, w, *span)
        split_counts(block, w[M], counts)
        shares_from_counts(block, shapes, mode, counts, exponents, x, out)
        weigh_draws(selection, alpha, psi, bounds, w, *span)
        kept = 0
        for j in range(size):
            left = take_step(letters, psi, w, j, draws[j] & (NEXT_DRAW - 1), out)
            draws[kept], w[LEFT, kept] = draws[j] + NEXT_DRAW, left
            kept += left > LEAST_TIME
        size = kept
