"""Exponential and gamma variates for a block of points: `kernels.gamma.gamma_pair`, with the retries gathered."""

from numpy import int64, uint32, uint64

from wfverify.backends.cpu_blocks import (
    VECTOR,
    Block,
    element_of,
    fill_pending_words,
    fill_words,
    note_rejected,
    store_accepted,
    whole_vectors,
)
from wfverify.backends.vector_memory import prefetch
from wfverify.kernels.dirichlet import refined_exponential
from wfverify.kernels.gamma import gamma_attempt, gamma_squeeze, pair_exponential
from wfverify.kernels.philox import EXPONENTIAL, GAMMA, SMALL_GAMMA
from wfverify.kernels.points import own_shape
from wfverify.kernels.primitives import REJECTED, Array, Index, Key, min, real
from wfverify.kernels.small_gamma import (
    candidate_root,
    deciding_exponential,
    small_attempt,
    small_squeeze,
    underflow_depth,
)
from wfverify.kernels.variates import TAIL_WORDS, distance_from_ends, word_exponential, word_fraction

MOSTLY_ZEROS = 0.15  # Under this probability of a share above 0, it is quicker to settle just those cells.


def convert_exponentials(source: Array, width: Index, row: Array) -> None:
    for j in range(width):
        row[j] = word_exponential(source[j])


def fill_refined(key: Key, first: Index, width: Index, letter: Index, source: Array, row: Array) -> None:
    """`refined_exponential` of each word. Few blocks have one in a tail."""
    convert_exponentials(source, width, row)
    nearest = uint32(TAIL_WORDS)
    for j in range(width):
        nearest = min(nearest, distance_from_ends(source[j]))
    j = 0 if nearest < TAIL_WORDS else width
    while j < width:
        if distance_from_ends(source[j]) < TAIL_WORDS:
            row[j] = refined_exponential(source[j], key, element_of(first, j), letter)
        j += 1


def fetch_part(out: Array, letter: Index, width: Index) -> None:
    """The block's part of `out` is fetched a little with each letter, so that writing it need not wait."""
    for cell in range(letter * width, (letter + 1) * width, 64 // out.itemsize):
        prefetch(out, cell)


def fill_exponentials(key: Key, first: Index, width: Index, words: Array, values: Array, out: Array) -> None:
    for letter in range(len(values)):
        fetch_part(out, letter, width)
        if letter & 3 == 0:
            fill_words(key, first, width, EXPONENTIAL + (letter >> 2), 0, words)
        fill_refined(key, first, width, letter, words[letter & 3], values[letter])


def fill_half_squares(words: Array, width: Index, half_squares: Array) -> None:
    for j in range(width):
        half_squares[j] = pair_exponential(words[0, j], words[2, j], words[3, j])


def squeeze_gammas(shapes: Array, half_squares: Array, odd: bool, words: Array, width: Index, values: Array) -> None:
    tests = words[2 + odd]
    if odd:
        for j in range(width):
            values[j] = gamma_squeeze(shapes[j], half_squares[j], True, words[1, j], tests[j])
    else:
        for j in range(width):
            values[j] = gamma_squeeze(shapes[j], half_squares[j], False, words[1, j], tests[j])


def settle_gammas(block: Block, count: Index, shapes: Array, values: Array) -> None:
    """Give the full test to the cells that the squeeze left, then further attempts until none is left."""
    words, pending, results, half_squares = block.words, block.pending, block.spare[0], block.spare[1]
    attempt = 0
    while count > 0:
        fill_pending_words(block, count, GAMMA, attempt)
        fill_half_squares(words, whole_vectors(count), half_squares)
        for j in range(whole_vectors(count)):
            cell = pending[uint64(min(j, count - 1))]
            results[j] = shapes[cell >> uint32(16), cell & uint32(0xFFFF)]
        for j in range(whole_vectors(count)):
            odd, even_test, odd_test = pending[j] & uint32(1 << 16) != 0, words[2, j], words[3, j]
            results[j] = gamma_attempt(results[j], half_squares[j], odd, words[1, j], odd_test if odd else even_test)
        count = store_accepted(results, count, pending, values)
        attempt += 1


def fill_gammas(block: Block, shapes: Array, values: Array) -> None:
    key, first, size, words, pending, spare = block
    width, count = whole_vectors(size), 0
    for even in range(0, len(values), 2):
        fill_words(key, first, width, GAMMA + (even >> 1), 0, words)
        fill_half_squares(words, width, spare[1])
        for letter in range(even, min(even + 2, len(values))):
            squeeze_gammas(shapes[letter], spare[1], letter > even, words, width, values[letter])
            count = note_rejected(values[letter], size, letter, pending, count)
        if count + 2 * size + VECTOR > len(pending) or even + 2 >= len(values):
            settle_gammas(block, count, shapes, values)
            count = 0


def fill_own_gammas(block: Block, m: Array, own: Array) -> None:
    """`first` is even."""
    key, first, size, words, pending, spare = block
    pairs, shapes, values = (size + 1) >> 1, spare[2:4], spare[4:]
    for j in range(whole_vectors(pairs)):
        shapes[0, j], shapes[1, j] = own_shape(m[2 * j]), own_shape(m[2 * j + 1])
    fill_gammas(Block(key, first >> 1, pairs, words, pending, spare), shapes, values)
    for pair in range(whole_vectors(pairs)):
        own[2 * pair], own[2 * pair + 1] = values[0, pair], values[1, pair]


def settle_small_gammas(block: Block, count: Index, shapes: Array, logs: bool, values: Array) -> None:
    key, first, _, words, pending, spare = block
    results, depths, tests, letters = spare[0], spare[1], spare[2], len(values)
    attempt = 0
    while count > 0:
        fill_pending_words(block, count, SMALL_GAMMA, attempt)
        for j in range(whole_vectors(count)):
            a, b, c, d = words[0, j], words[1, j], words[2, j], words[3, j]
            odd = -(pending[j] >> uint32(16) & uint32(1))
            words[0, j], words[2, j] = a ^ (a ^ b) & odd, c ^ (c ^ d) & odd
        convert_exponentials(words[0], whole_vectors(count), depths)
        convert_exponentials(words[2], whole_vectors(count), tests)
        for j in range(count):
            letter, variate = int64(pending[j] >> uint32(16)), depths[j]
            if min(distance_from_ends(words[0, j]), distance_from_ends(words[2, j])) < TAIL_WORDS:
                element = first + int64(pending[j] & uint32(0xFFFF))
                variate = refined_exponential(words[0, j], key, element, letter)
                tests[j] = deciding_exponential(words[2, j], key, element, letter)
            results[j], depths[j] = shapes[letter], variate * shapes[uint64(letters + letter)] * shapes[2 * letters]
        for j in range(whole_vectors(count)):
            results[j] = small_attempt(results[j], depths[j], tests[j], logs)
        count = store_accepted(results, count, pending, values)
        attempt += 1


def fill_small_gammas(block: Block, shapes: Array, logs: bool, values: Array, out: Array) -> None:
    """The shares of `kernels.points.small_shares`."""
    key, first, size, words, pending, spare = block
    depths, roots, letters, width = spare[0], spare[1], len(values), whole_vectors(size)
    count = 0
    for letter in range(letters):
        fetch_part(out, letter, width)
        if letter & 1 == 0:
            fill_words(key, first, width, SMALL_GAMMA + (letter >> 1), 0, words)
        sources, tests, row = words[letter & 1], words[2 + (letter & 1)], values[letter]
        alpha, inverse_alpha, unit = shapes[letter], shapes[letters + letter], shapes[2 * letters]
        probability = alpha * underflow_depth()  # At least that of a share above 0.
        if (probability < MOSTLY_ZEROS) & (not logs):
            for j in range(width):
                zero = word_fraction(sources[j]) > probability + real(2.0**-31)
                accepted = word_fraction(tests[j]) > alpha * alpha  # The penalty at 0 is half of that.
                row[j] = real(0) if zero & accepted else real(REJECTED)
        else:
            fill_refined(key, first, width, letter, sources, depths)
            for j in range(width):
                depths[j] = depths[j] * inverse_alpha * unit
            for j in range(width):
                roots[j] = candidate_root(depths[j])
            for j in range(width):
                row[j] = small_squeeze(alpha, depths[j], roots[j], tests[j], logs)
        count = note_rejected(row, size, letter, pending, count)
        if ((letter & 1 == 1) & (count + 2 * size + VECTOR > len(pending))) | (letter == letters - 1):
            settle_small_gammas(block, count, shapes, logs, values)
            count = 0
