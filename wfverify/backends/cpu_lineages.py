"""Lineage counts for a block of points: `kernels.lineages`, with the work that equal times share done once."""

from numpy import float64, int32, uint64

from wfverify.backends.cpu_blocks import LISTED, Block, element_of, fill_words, note_rejected, whole_vectors
from wfverify.kernels.lineages import (
    ALIAS_COLUMNS,
    QUANTILE_TERMS,
    SHORTEST_TIME,
    alias_draw,
    grid_row,
    griffiths_count,
    griffiths_moments,
    may_die,
    quantile_coefficient,
    quantile_count,
    quantile_polynomial,
    quantile_position,
    survivors,
)
from wfverify.kernels.philox import LINEAGE_ALIAS, LINEAGE_NORMAL
from wfverify.kernels.points import GRIFFITHS, OWN_TIMES
from wfverify.kernels.primitives import REJECTED, Array, Double, Index, Key, floor, max, min, sqrt
from wfverify.kernels.variates import normal, normal_pair

COUNT_BITS = ALIAS_COLUMNS - 1
SHARED_RUNS = 16  # With more runs of equal times in a block, it is quicker to share nothing.


def fill_lineage_words(key: Key, first: Index, width: Index, substream: Index, words: Array) -> None:
    """Neighbours share a call, unless the elements are listed."""
    call, calls = (first, width) if LISTED else (first >> 1, whole_vectors(width >> 1))
    fill_words(key, call, calls, substream, 0, words)


def fill_from_alias(
    block: Block, times: Array, equal: bool, psi: Double, switch_time: Double, alias: Array, counts: Array
) -> None:
    """Counts for the times from `switch_time` on. The steps are apart so that no branch waits for the table."""
    key, first, size, words, rows, spare = block
    gaps, width = spare[0], whole_vectors(size)
    row, gap = grid_row(max(times[0], switch_time), switch_time)
    if equal:
        for j in range(width):
            rows[j], gaps[j] = row, gap
    else:
        for j in range(width):
            rows[j], gaps[j] = grid_row(max(times[j], switch_time), switch_time)
    fill_lineage_words(key, first, width, LINEAGE_ALIAS, words)
    # From here on, `rows` holds each point's low word, with its count in place of the bits that chose the column.
    for pair in range(width >> 1):
        for odd in range(2):
            word, call = (0, 2 * pair + odd) if LISTED else (2 * odd, pair)
            high, low = words[word, call], words[word + 1, call]
            rows[2 * pair + odd] = (low & ~COUNT_BITS) | alias_draw(alias, rows[2 * pair + odd], high, low)
    marks, dying = spare[1], words[0]
    for j in range(width):
        counts[j] = float64(int32(rows[j] & COUNT_BITS))
        marks[j] = REJECTED if may_die(counts[j], gaps[j], psi, rows[j]) else 0.0
    for at in range(note_rejected(marks, size, 0, dying, 0)):
        point = dying[at]
        counts[point] = survivors(counts[point], gaps[point], psi, rows[point], key, element_of(first, point))


def fill_from_quantile(
    size: Index, times: Array, switch_time: Double, quantile: Array, normals: Array, spare: Array, counts: Array
) -> None:
    """Counts for the times under `switch_time`, where each point may have its own."""
    roots, positions, totals, chebyshev, previous = spare[0], spare[1], spare[2], spare[3], spare[4]
    width = whole_vectors(size)
    for j in range(width):
        roots[j] = sqrt(min(max(times[j], 0.5 * SHORTEST_TIME), switch_time))
        positions[j] = quantile_position(roots[j], switch_time)
    for j in range(width):
        totals[j], chebyshev[j], previous[j] = 0.0, 1.0, positions[j]
    for first in range(0, len(quantile), QUANTILE_TERMS):
        coefficients = quantile[first:]
        for j in range(width):
            totals[j] += chebyshev[j] * quantile_polynomial(coefficients, 0, normals[j])
        for j in range(width):
            chebyshev[j], previous[j] = 2.0 * positions[j] * chebyshev[j] - previous[j], chebyshev[j]
    for j in range(width):
        totals[j] = quantile_count(roots[j], totals[j]) if times[j] < switch_time else counts[j]
    for j in range(width):
        counts[j] = totals[j]


def fill_lineages(
    block: Block, times: Array, psi: Double, switch_time: Double, alias: Array, quantile: Array, counts: Array
) -> None:
    """`first` is even. A time of 0 gets some harmless count, which the caller then ignores."""
    key, first, size, words, _, spare = block
    width = whole_vectors(size)
    normals, coefficients = spare[5], spare[6]
    early = changes = 0
    for j in range(width):
        early += times[j] < switch_time
    for j in range(width - 1):
        changes += times[j] != times[j + 1]
    if not GRIFFITHS:
        if early < width:
            fill_from_alias(block, times, changes == 0, psi, switch_time, alias, counts)
        if early == 0:
            return
    fill_lineage_words(key, first, width, LINEAGE_NORMAL, words)
    if LISTED:
        for j in range(width):
            normals[j] = normal(words[0, j], words[1, j], words[2, j])
    else:
        for pair in range(whole_vectors(width >> 1)):
            spare[0, pair], spare[1, pair] = normal_pair(words[0, pair], words[1, pair], words[2, pair])
        for pair in range(width >> 1):  # In the loop above, this would halve its vectors.
            normals[2 * pair], normals[2 * pair + 1] = spare[0, pair], spare[1, pair]
    if OWN_TIMES and changes > SHARED_RUNS:
        fill_from_quantile(size, times, switch_time, quantile, normals, spare, counts)
        return
    start = 0
    while start < width:
        stop = width if changes == 0 else start + 1
        while stop < width and times[stop] == times[start]:
            stop += 1
        tau = max(times[start], 0.5 * SHORTEST_TIME)
        if GRIFFITHS:
            mean, deviation = griffiths_moments(tau, psi)
            for i in range(uint64(start), uint64(stop)):
                counts[i] = griffiths_count(mean, deviation, psi, normals[i])
        elif tau < switch_time:
            for k in range(QUANTILE_TERMS):
                coefficients[k] = quantile_coefficient(quantile, k, tau, switch_time)
            for i in range(uint64(start), uint64(stop)):
                counts[i] = floor(quantile_polynomial(coefficients, 0, normals[i]))
        start, changes = stop, changes - 1
