"""Lineage counts for a block of points: `kernels.lineages.lineages`, with the work that equal times share done once."""

from numpy import uint64

from ..kernels.lineages import (
    QUANTILE_TERMS,
    alias_draw,
    grid_row,
    griffiths_count,
    griffiths_moments,
    lineage_normal,
    may_die,
    quantile_count,
    quantile_polynomial,
    quantile_position,
    survivors,
)
from ..kernels.philox import LINEAGES
from ..kernels.primitives import Array, Double, Index, Key, sqrt
from .cpu_variates import fill_words, whole_vectors


def collapse_quantile(quantile: Array, position: Double, coefficients: Array) -> None:
    for k in range(QUANTILE_TERMS):
        coefficients[k] = 0.0
    chebyshev, previous = 1.0, position
    for first in range(0, len(quantile), QUANTILE_TERMS):
        for k in range(QUANTILE_TERMS):
            coefficients[k] += chebyshev * quantile[uint64(first + k)]
        chebyshev, previous = 2.0 * position * chebyshev - previous, chebyshev


def fill_lineages(
    key: Key,
    first: Index,
    size: Index,
    times: Array,
    psi: Double,
    griffiths: bool,
    switch: Double,
    alias: Array,
    quantile: Array,
    words: Array,
    spare: Array,
    counts: Array,
) -> None:
    """A time of 0 gets one lineage, which the caller then ignores."""
    normals, coefficients = spare[0], spare[1]
    fill_words(key, first, whole_vectors(size), LINEAGES, 0, words)
    early = changes = 0
    for j in range(size):
        early += times[j] < switch
        changes += times[j] != times[0]
    if griffiths or early > 0:
        for j in range(whole_vectors(size)):
            normals[j] = lineage_normal(words[0, j], words[1, j], words[2, j])
    start = 0
    while start < size:
        tau = times[start]
        stop = size if changes == 0 else start + 1
        while stop < size and times[stop] == tau:
            stop += 1
        run = range(uint64(start), uint64(stop))
        if tau == 0.0:
            for i in run:
                counts[i] = 1.0
        elif griffiths:
            mean, deviation = griffiths_moments(tau, psi)
            for i in run:
                counts[i] = griffiths_count(mean, deviation, psi, normals[i])
        elif tau < switch:
            root = sqrt(tau)
            collapse_quantile(quantile, quantile_position(root, switch), coefficients)
            for i in run:
                counts[i] = quantile_count(root, quantile_polynomial(coefficients, 0, normals[i]))
        else:
            row, gap = grid_row(tau, switch)
            for i in run:
                m = alias_draw(alias, row, words[0, i], words[1, i])
                if may_die(m, gap, psi, words[2, i], words[3, i]):
                    m = survivors(m, gap, psi, words[2, i], words[3, i], key, uint64(first) + i)
                counts[i] = m
        start = stop
    for j in range(size, whole_vectors(size)):
        counts[j] = 1.0
