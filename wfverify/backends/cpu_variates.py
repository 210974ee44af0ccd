"""Random variates for a block of points at once, in loops that vectorise.

Scratch arrays have a row for each letter and a column for each point. `width` is the number of points rounded up to
whole vectors: the spare columns hold harmless numbers, and no loop has a slow scalar remainder.
"""

from numpy import float64, int64, uint32, uint64

from ..kernels.binomial import (
    INVERSION_STEPS,
    INVERT_BELOW,
    binomial_attempt,
    binomial_squeeze,
    inversion_start,
    inversion_step,
)
from ..kernels.dirichlet import letters_per_call, nth_exponential
from ..kernels.gamma import gamma_attempt, gamma_squeeze
from ..kernels.philox import EXPONENTIAL, GAMMA, SPLIT, philox
from ..kernels.primitives import Array, Index, Key, real
from ..kernels.variates import uniform

VECTOR = 8


def whole_vectors(count: Index) -> Index:
    return (count + VECTOR - 1) & -VECTOR


def fill_words(key: Key, first: Index, width: Index, lane: Index, attempt: Index, words: Array) -> None:
    for j in range(width):
        words[0, j], words[1, j], words[2, j], words[3, j] = philox(key, first + j, lane, attempt)


def fill_pending_words(
    key: Key, first: Index, count: Index, stage: Index, attempt: Index, pending: Array, words: Array
) -> None:
    """A pending cell is its letter in the high 16 bits and its point in the low 16."""
    for j in range(whole_vectors(count)):
        cell = int64(pending[j])
        words[0, j], words[1, j], words[2, j], words[3, j] = philox(
            key, first + (cell & 0xFFFF), stage + (cell >> 16), attempt
        )


def note_rejected(values: Array, size: Index, letter: Index, pending: Array, count: Index) -> Index:
    for j in range(size):
        pending[uint64(count)] = uint32((letter << 16) + j)
        count += values[j] < 0
    return count


def store_accepted(results: Array, count: Index, pending: Array, values: Array) -> Index:
    """Write the pending cells' results, and keep the rejected ones pending."""
    last = uint32(len(values) - 1)
    kept = 0
    for j in range(count):
        cell = pending[j]
        values[min(cell >> uint32(16), last), cell & uint32(0xFFFF)] = results[j]
        pending[uint64(kept)] = cell
        kept += results[j] < 0
    return kept


def fill_exponentials(key: Key, first: Index, width: Index, words: Array, values: Array) -> None:
    for letter in range(len(values)):
        n = letter % letters_per_call()
        if n == 0:
            fill_words(key, first, width, EXPONENTIAL + letter // letters_per_call(), 0, words)
        row = values[letter]
        for j in range(width):
            row[j] = nth_exponential(n, words[0, j], words[1, j], words[2, j], words[3, j])


def squeeze_gammas(shapes: Array, width: Index, words: Array, values: Array) -> None:
    for j in range(width):
        values[j] = gamma_squeeze(shapes[j], words[0, j], words[1, j], words[2, j], words[3, j])


def settle_gammas(
    key: Key, first: Index, count: Index, pending: Array, shapes: Array, words: Array, spare: Array, values: Array
) -> None:
    """Give the full test to the cells that the squeeze left, then further attempts until none is left.

    `shapes` and `values` have a row for each letter, or one row where each point has only one such cell.
    """
    last = uint32(len(values) - 1)
    attempt = 0
    while count > 0:
        fill_pending_words(key, first, count, GAMMA, attempt, pending, words)
        for j in range(count):
            spare[j] = shapes[min(pending[j] >> uint32(16), last), pending[j] & uint32(0xFFFF)]
        for j in range(whole_vectors(count)):
            spare[j] = gamma_attempt(max(spare[j], real(1)), words[0, j], words[1, j], words[2, j], words[3, j])
        count = store_accepted(spare, count, pending, values)
        attempt += 1


def fill_gammas(
    key: Key, first: Index, size: Index, shapes: Array, words: Array, pending: Array, spare: Array, values: Array
) -> None:
    count = 0
    for letter in range(len(values)):
        fill_words(key, first, whole_vectors(size), GAMMA + letter, 0, words)
        squeeze_gammas(shapes[letter], whole_vectors(size), words, values[letter])
        count = note_rejected(values[letter], size, letter, pending, count)
        if count + size + VECTOR > len(pending) or letter == len(values) - 1:
            settle_gammas(key, first, count, pending, shapes, words, spare, values)
            count = 0


def invert_binomials(n: Array, p: Array, width: Index, words: Array, spare: Array, counts: Array) -> None:
    """Counts for the cells of small mean, and 0 for the others."""
    rest, mass, odds = spare[0], spare[1], spare[2]
    for j in range(width):
        mass[j], odds[j] = inversion_start(n[j], p[j])
    for j in range(width):
        rest[j] = uniform(words[0, j], words[1, j]) if n[j] * p[j] < INVERT_BELOW else 0.0
        counts[j] = 0.0
    for k in range(0, INVERSION_STEPS, 4):
        walking = 0
        for j in range(width):
            count, left, here = counts[j], rest[j], mass[j]
            for step in range(4):
                count, left, here = inversion_step(float64(k + step), n[j], odds[j], count, left, here)
            counts[j], rest[j], mass[j] = min(count, n[j]), left, here
            walking += left > 0.0
        if walking == 0:
            break


def fill_binomials(
    key: Key, first: Index, size: Index, letter: Index, n: Array, p: Array, words: Array, pending: Array, spare: Array
) -> None:
    """The counts go into `spare[3]`."""
    width = whole_vectors(size)
    counts = spare[3]
    small = large = 0
    for j in range(width):
        small += (n[j] * p[j] > 0.0) & (n[j] * p[j] < INVERT_BELOW)
        large += n[j] * p[j] >= INVERT_BELOW
        counts[j] = 0.0
    if small + large > 0:
        fill_words(key, first, width, SPLIT + letter, 0, words)
    if small > 0:
        invert_binomials(n, p, width, words, spare, counts)
    if large == 0:
        return
    for j in range(width):
        squeezed = binomial_squeeze(n[j], p[j], words[0, j], words[1, j], words[2, j], words[3, j])
        counts[j] = squeezed if n[j] * p[j] >= INVERT_BELOW else counts[j]
    count = note_rejected(counts, size, letter, pending, 0)
    trials, chances = spare[0], spare[1]
    attempt = 0
    while count > 0:
        fill_pending_words(key, first, count, SPLIT, attempt, pending, words)
        for j in range(whole_vectors(count)):
            point = pending[min(j, count - 1)] & uint32(0xFFFF)
            trials[j], chances[j] = n[point], p[point]
        for j in range(whole_vectors(count)):
            trials[j] = binomial_attempt(trials[j], chances[j], words[0, j], words[1, j], words[2, j], words[3, j])
        count = store_accepted(trials, count, pending, spare[3:4])
        attempt += 1


def split_counts(
    key: Key, first: Index, size: Index, n: Array, words: Array, pending: Array, spare: Array, cells: Array
) -> None:
    """Replace the weights in `cells` by multinomial counts, in the order of `kernels.points.multinomial`."""
    width = whole_vectors(size)
    counts, p, left, rest, top, largest = spare[3], spare[4], spare[5], spare[6], spare[7], spare[0]
    for j in range(width):
        left[j], rest[j], top[j], largest[j] = n[j], 0.0, 0.0, 0.0
    for letter in range(len(cells)):
        row = cells[letter]
        for j in range(width):
            rest[j] += row[j]
            top[j] = float64(letter) if row[j] > largest[j] else top[j]
            largest[j] = max(largest[j], row[j])
    for letter in range(len(cells)):
        row = cells[letter]
        for j in range(width):
            share = 0.0 if top[j] == letter else row[j]
            p[j] = share / rest[j]
            rest[j] -= share
        fill_binomials(key, first, size, letter, left, p, words, pending, spare)
        for j in range(width):
            row[j] = counts[j]
            left[j] -= counts[j]
    for j in range(size):
        cells[uint64(top[j]), j] = left[j]
