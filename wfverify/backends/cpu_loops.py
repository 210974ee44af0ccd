"""The CPU's entry points for whole draws: the steps of `kernels.points`, a block of points at a time.

A thread takes the blocks that begin in its range, so blocks, and with them every rounding, are the same for any number
of threads.
"""

from numpy import float64, uint32, uint64

from wfverify.backends.cpu_binomials import SPARE_ROWS, split_counts
from wfverify.backends.cpu_blocks import MOST_PENDING, VECTOR, Block, block_size, fill_words, whole_vectors
from wfverify.backends.cpu_gammas import fetch_part, fill_exponentials, fill_own_gammas, fill_small_gammas
from wfverify.backends.cpu_lineages import fill_lineages
from wfverify.backends.cpu_shares import normalise, shares_from_counts, unit_shares_from_points, write_rows
from wfverify.backends.vector_memory import scratch
from wfverify.kernels.dirichlet import as_requested, with_own
from wfverify.kernels.euler import euler_step, increment
from wfverify.kernels.philox import EULER
from wfverify.kernels.points import COUNTED, LOGS, SMALL, UNIT, broadcast, copy_start, start_count
from wfverify.kernels.primitives import FROM_LETTERS, Array, Double, Index, Key, Real, min, real, sqrt
from wfverify.kernels.variates import normal_pair


def fill_broadcast(source: Array, stride: Index, repeat: Index, first: Index, size: Index, row: Array) -> None:
    """Every `stride`-th value of `source`, as the block's points see it. The spare columns repeat the last."""
    count = (len(source) + stride - 1) // stride
    done = 0
    while done < size:
        position = broadcast(first + done, repeat, count)
        if count > 1 and repeat == 1:
            length = min(size - done, count - position)
            for j in range(length):
                row[uint64(done + j)] = source[uint64((position + j) * stride)]
        else:
            length = size if count == 1 else min(size - done, repeat - (first + done) % repeat)
            value = source[position * stride]
            for j in range(length):
                row[uint64(done + j)] = value
        done += length
    for j in range(size, whole_vectors(size)):
        row[j] = row[size - 1]


def keep_starts_at_time_zero(
    times: Array, first: Index, size: Index, starts: Array, repeat: Index, letters: Index, mode: Index, out: Array
) -> None:
    zeros = 0
    for j in range(size):
        zeros += times[j] == 0.0
    for j in range(size if zeros > 0 else 0):
        if times[j] == 0.0:
            row = broadcast(first + j, repeat, start_count(starts, letters))
            copy_start(starts, row, letters, (mode & LOGS) != 0, out, (first + j) * letters)


def fill_starts(starts: Array, repeat: Index, first: Index, size: Index, tokens: Array, cells: Array) -> None:
    if FROM_LETTERS:
        fill_broadcast(starts, 1, repeat, first, size, tokens)
        for letter in range(len(cells)):
            row = cells[letter]
            for j in range(whole_vectors(size)):
                row[j] = 1 if tokens[j] == letter else 0
    else:
        for letter in range(len(cells)):
            if repeat == 1:
                fetch_part(starts[(first + size) * len(cells) :], letter, size)
            fill_broadcast(starts[letter:], len(cells), repeat, first, size, cells[letter])


def draw_points(
    start: Index,
    stop: Index,
    key: Key,
    mode: Index,
    psi: Double,
    shapes: Array,
    starts: Array,
    start_repeat: Index,
    times: Array,
    time_repeat: Index,
    switch_time: Double,
    alias: Array,
    quantile: Array,
    out: Array,
) -> None:
    letters = len(shapes) // 2
    points = len(out) // letters
    most, columns = block_size(points, letters)
    integers = scratch(6, MOST_PENDING, uint32)
    doubles = scratch(2 + SPARE_ROWS, columns + VECTOR, float64)
    spare = scratch(6, MOST_PENDING, real)
    words, pending, tokens = integers[:4], integers[4], integers[5]
    tau, m, spare_doubles = doubles[0], doubles[1], doubles[2:]
    own, factors = spare[3], spare[0]
    cells = scratch(letters, columns, real)
    inputs, others = scratch(letters, columns, real), scratch(letters, columns, real)
    split = scratch(letters, columns, float64)
    logs = (mode & LOGS) != 0
    for first in range((start + most - 1) & -most, stop, most):
        size = min(most, points - first)
        width = whole_vectors(size)
        rows = out[first * letters :]
        block = Block(key, first, size, words, pending, spare)
        in_doubles = Block(key, first, size, words, pending, spare_doubles)
        if not COUNTED:
            fill_broadcast(times, 1, time_repeat, first, size, tau)
            fill_lineages(in_doubles, tau, psi, switch_time, alias, quantile, m)
        if SMALL:
            fill_broadcast(starts, 1, start_repeat, first, size, tokens)
            fill_small_gammas(block, shapes, logs, cells, rows)
            fill_own_gammas(block, m, own)
            for j in range(width):
                cells[tokens[j], j] = with_own(cells[tokens[j], j], own[j], m[j])
        elif UNIT:
            fill_own_gammas(block, m, own)
            fill_exponentials(key, first, width, words, cells[: letters - 1], rows)
            if FROM_LETTERS:
                fill_broadcast(starts, 1, start_repeat, first, size, tokens)
                last_row = cells[letters - 1]
                for j in range(width):
                    last_row[j] = cells[tokens[j], j]
                    cells[tokens[j], j] = own[j]
            else:
                fill_starts(starts, start_repeat, first, size, tokens, inputs)
                unit_shares_from_points(block, own, inputs, others, cells)
        else:
            if COUNTED:
                fill_starts(starts, start_repeat, first, size, tokens, inputs)
            elif FROM_LETTERS:
                fill_broadcast(starts, 1, start_repeat, first, size, tokens)
                for letter in range(letters):
                    for j in range(width):
                        inputs[letter, j] = real(m[j]) if tokens[j] == letter else real(0)
            else:
                fill_starts(starts, start_repeat, first, size, tokens, split)
                split_counts(in_doubles, m, split)
                for letter in range(letters):
                    for j in range(width):
                        inputs[letter, j] = split[letter, j]
            shares_from_counts(block, shapes, mode, inputs, others, cells, rows)
        normalise(width, logs, spare_doubles[0], spare[1], factors, cells)
        write_rows(cells, factors, size, rows)
        if not COUNTED:
            keep_starts_at_time_zero(tau, first, size, starts, start_repeat, letters, mode, out)


def euler_block(
    key: Key,
    first: Index,
    width: Index,
    number: Index,
    psi: Real,
    shapes: Array,
    words: Array,
    spare: Array,
    total: Array,
    increments: Array,
    cells: Array,
) -> None:
    letters = len(cells)
    step, root_step, all_increments = spare[0], spare[1], spare[2]
    for j in range(width):
        all_increments[j], total[j] = 0, 0
    for letter in range(letters):
        row, own = cells[letter], increments[letter]
        if letter % 2 == 0:
            fill_words(key, first, width, EULER + letter // 2, number, words)
            following = increments[letter + 1]
            for j in range(width):
                own[j], following[j] = normal_pair(words[0, j], words[1, j], words[2, j])
        for j in range(width):
            own[j] = increment(row[j], own[j])
            all_increments[j] += own[j]
    for letter in range(letters):
        row, own, alpha = cells[letter], increments[letter], shapes[letter]
        for j in range(width):
            row[j] = euler_step(row[j], own[j], all_increments[j], alpha, psi, step[j], root_step[j])
            total[j] += float64(row[j])
    for j in range(width):
        all_increments[j] = real(1.0 / total[j])
    for letter in range(letters):
        row = cells[letter]
        for j in range(width):
            row[j] *= all_increments[j]


def euler_points(
    start: Index,
    stop: Index,
    key: Key,
    mode: Index,
    psi: Double,
    shapes: Array,
    starts: Array,
    start_repeat: Index,
    times: Array,
    time_repeat: Index,
    steps: Index,
    out: Array,
) -> None:
    letters = len(shapes) // 2
    points = len(out) // letters
    block, columns = block_size(points, letters)
    integers = scratch(5, columns, uint32)
    doubles = scratch(2, columns, float64)
    reals = scratch(2 * letters + 4, columns, real)
    ones = scratch(1, columns, real)[0]
    for j in range(columns):
        ones[j] = 1
    tau, spare, cells, increments = doubles[0], reals[:3], reals[3 : 3 + letters], reals[3 + letters :]
    for first in range((start + block - 1) & -block, stop, block):
        size = min(block, points - first)
        width = whole_vectors(size)
        fill_broadcast(times, 1, time_repeat, first, size, tau)
        fill_starts(starts, start_repeat, first, size, integers[4], cells)
        for j in range(width):
            spare[0, j] = tau[j] / float64(steps)
            spare[1, j] = sqrt(spare[0, j])
        for number in range(steps):
            euler_block(
                key, first, width, number, real(psi), shapes, integers[:4], spare, doubles[1], increments, cells
            )
        for letter in range(letters if mode & LOGS else 0):
            for j in range(width):
                cells[letter, j] = as_requested(float64(cells[letter, j]), True)
        write_rows(cells, ones, size, out[first * letters :])
        keep_starts_at_time_zero(tau, first, size, starts, start_repeat, letters, mode, out)


def draw_counts(
    start: Index,
    stop: Index,
    key: Key,
    trials: Array,
    trial_repeat: Index,
    weights: Array,
    weight_repeat: Index,
    letters: Index,
    out: Array,
) -> None:
    points = len(out) // letters
    block, columns = block_size(points, letters)
    integers = scratch(5, columns, uint32)
    doubles = scratch(1 + SPARE_ROWS + letters, columns, float64)
    n, spare, cells = doubles[0], doubles[1 : 1 + SPARE_ROWS], doubles[1 + SPARE_ROWS :]
    for first in range((start + block - 1) & -block, stop, block):
        size = min(block, points - first)
        fill_broadcast(trials, 1, trial_repeat, first, size, n)
        fill_starts(weights, weight_repeat, first, size, integers[4], cells)
        split_counts(Block(key, first, size, integers[:4], integers[4], spare), n, cells)
        for j in range(size):
            for letter in range(letters):
                out[uint64((first + j) * letters + letter)] = cells[letter, j]
