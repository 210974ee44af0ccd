"""What the CPU's block loops share: random words for a block, and lists of the cells that need another attempt.

Scratch arrays have a row for each letter and a column for each point. `width` is the number of points rounded up to
whole vectors: the spare columns hold harmless numbers, and no loop has a slow scalar remainder.

A loop never keeps an element by writing it back under a condition. LLVM makes that a masked store, which is about ten
times slower on AMD processors.
"""

from typing import NamedTuple

from numpy import int64, uint32, uint64

from wfverify.backends.vector_memory import lowest_bit, rejected_bits
from wfverify.kernels.philox import philox
from wfverify.kernels.primitives import REJECTED, Array, Index, Key, min

VECTOR = 8
LONGEST_BLOCK = 256
MOST_PENDING = 5 * (LONGEST_BLOCK + VECTOR)
LISTED = False  # A constant of a compilation: a block's `first` is an array of all its elements, in any order.


class Block(NamedTuple):
    """`size` points from the element `first` on, with scratch: rows for a call's four words, a list, and spare rows."""

    key: Key
    first: Index
    size: Index
    words: Array
    pending: Array
    spare: Array


def block_size(points: Index, letters: Index) -> tuple[Index, Index]:
    """Points in a block, and columns of scratch: an odd number of vectors, so that rows do not evict each other."""
    block = LONGEST_BLOCK if letters <= 64 else 128 if letters <= 4096 else 64 if letters <= 16384 else 32
    return block, whole_vectors(min(block, points)) | VECTOR


def whole_vectors(count: Index) -> Index:
    return (count + VECTOR - 1) & -VECTOR


def element_of(first: Index, point: Index) -> Index:
    """No block spans a multiple of 2³², so its elements share their high word, and with it a part of Philox's work."""
    return first[uint64(point)] if LISTED else first >> 32 << 32 | int64(uint32(first + point))


def fill_words(key: Key, first: Index, width: Index, substream: Index, attempt: Index, words: Array) -> None:
    for j in range(width):
        words[0, j], words[1, j], words[2, j], words[3, j] = philox(key, element_of(first, j), substream, attempt)


def fill_pending_words(block: Block, count: Index, substream: Index, attempt: Index) -> None:
    """A pending cell has its letter in the high 16 bits and its point in the low 16. Two letters share a substream."""
    key, first, _, words, pending, _ = block
    if LISTED:  # In the loop below, these loads would stop its vectors.
        for j in range(whole_vectors(count)):
            element = first[pending[uint64(min(j, count - 1))] & uint32(0xFFFF)]
            words[0, j], words[1, j] = element, element >> 32
    for j in range(whole_vectors(count)):
        cell = int64(pending[j])
        element = int64(words[0, j]) | int64(words[1, j]) << 32 if LISTED else element_of(first, cell & 0xFFFF)
        words[0, j], words[1, j], words[2, j], words[3, j] = philox(key, element, substream + (cell >> 17), attempt)


def note_rejected(values: Array, size: Index, letter: Index, pending: Array, count: Index) -> Index:
    """Add the rejected cells to the `count` that are pending, and return how many there then are."""
    for first in range(0, size, 64):
        length = min(64, size - first)
        bits = uint64(0)
        for offset in range(0, length, VECTOR):
            bits |= rejected_bits(values, first + offset) << uint64(offset)
        bits &= ~uint64(0) >> uint64(64 - length)
        while bits:
            pending[uint64(count)] = uint32((letter << 16) + first + lowest_bit(bits))
            bits &= bits - uint64(1)
            count += 1
    return count


def store_accepted(results: Array, count: Index, pending: Array, values: Array) -> Index:
    """Write the pending cells' results, and keep the rejected ones pending."""
    kept = 0
    for j in range(count):
        cell = pending[j]
        values[cell >> uint32(16), cell & uint32(0xFFFF)] = results[j]
        pending[uint64(kept)] = cell
        kept += results[j] == REJECTED
    return kept
