"""Multinomial counts for a block of points: `kernels.points.multinomial`, with the cells sorted by method."""

import numpy as np
from numpy import float64, int32, uint64
from scipy.special import gammaln

from wfverify.backends.cpu_blocks import Block, fill_pending_words, note_rejected, store_accepted, whole_vectors
from wfverify.kernels.binomial import (
    HEAVIER,
    INVERSION_STEPS,
    INVERT_BELOW,
    binomial_mode,
    binomial_squeeze,
    binomial_trial,
    inversion_start,
    inversion_step,
    log_choose_ratio,
    log_odds_power,
)
from wfverify.kernels.philox import SPLIT
from wfverify.kernels.primitives import REJECTED, Array, Index, log, max, min
from wfverify.kernels.variates import uniform

LOG_FACTORIALS = gammaln(np.arange(1.0, 2**15 + 1))
SQUEEZE_FROM = 1000.0  # With fewer trials the squeeze accepts too little to repay its pass.
SPARE_ROWS = 10


def gather(block: Block, count: Index, turn: Index, attempt: Index, n: Array, p: Array) -> None:
    fill_pending_words(block, count, SPLIT + turn, attempt)
    for j in range(whole_vectors(count)):
        point = block.pending[uint64(min(j, count - 1))]
        block.spare[0, j], block.spare[1, j] = n[point], p[point]


def invert(width: Index, words: Array, spare: Array) -> None:
    n, odds, counts, rest, mass = spare[0], spare[1], spare[2], spare[3], spare[4]
    for j in range(width):
        mass[j], odds[j] = inversion_start(n[j], odds[j])
    for j in range(width):
        rest[j], counts[j] = uniform(words[0, j], words[1, j]), 0.0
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


def attempt_rejection(width: Index, tabulated: bool, words: Array, spare: Array) -> None:
    """Short loops, since a processor overlaps few passes of a long one."""
    n, p, results, k, height = spare[0], spare[1], spare[2], spare[3], spare[4]
    for j in range(width):
        k[j], height[j] = binomial_trial(n[j], p[j], words[0, j], words[1, j], words[2, j], words[3, j])
    for j in range(width):
        height[j] = log(height[j])
    for j in range(width):
        mode = binomial_mode(n[j], p[j])
        height[j] -= log_odds_power(p[j], k[j], mode)
        p[j] = mode
    modes = p
    if tabulated:
        for j in range(width):
            words[0, j], words[1, j], words[2, j] = int32(n[j]), int32(max(k[j], 0.0)), int32(modes[j])
        for j in range(width):
            trials, hits, top = words[0, j], words[1, j], words[2, j]
            height[j] -= LOG_FACTORIALS[top] - LOG_FACTORIALS[hits]
            height[j] -= LOG_FACTORIALS[trials - top] - LOG_FACTORIALS[trials - hits]
    else:
        for j in range(width):
            height[j] -= log_choose_ratio(n[j], max(k[j], 0.0), modes[j])
    for j in range(width):
        results[j] = max(min(k[j], np.inf if height[j] <= 0.0 else REJECTED), REJECTED)


def fill_binomials(block: Block, turn: Index, n: Array, p: Array, counts: Array) -> None:
    """`counts` has one row."""
    _, _, size, words, pending, spare = block
    width = whole_vectors(size)
    marks, results = spare[3], spare[2]
    many = beyond_table = 0
    for j in range(width):
        mean = n[j] * p[j]
        marks[j] = REJECTED if (mean > 0.0) & (mean < INVERT_BELOW) else 0.0
        counts[0, j] = REJECTED if mean >= INVERT_BELOW else 0.0
        many += n[j] >= SQUEEZE_FROM
        beyond_table += n[j] >= len(LOG_FACTORIALS)
    count = note_rejected(marks, size, 0, pending, 0)
    if count > 0:
        gather(block, count, turn, 0, n, p)
        invert(whole_vectors(count), words, spare)
        store_accepted(results, count, pending, counts)
    count = note_rejected(counts[0], size, 0, pending, 0) if count < size else 0
    if count > 0 and 2 * many > width:
        gather(block, count, turn, 0, n, p)
        for j in range(whole_vectors(count)):
            results[j] = binomial_squeeze(spare[0, j], spare[1, j], words[0, j], words[1, j], words[2, j], words[3, j])
        count = store_accepted(results, count, pending, counts)
    attempt = 0
    while count > 0:
        gather(block, count, turn, attempt, n, p)
        attempt_rejection(whole_vectors(count), beyond_table == 0, words, spare)
        count = store_accepted(results, count, pending, counts)
        attempt += 1


def split_counts(block: Block, n: Array, cells: Array) -> None:
    """Replace the weights in `cells` by counts."""
    width, spare = whole_vectors(block.size), block.spare
    counts, p, left, rest, top, largest = spare[5:6], spare[6], spare[7], spare[8], spare[9], spare[0]
    for j in range(width):
        left[j], rest[j] = n[j], 0.0
    for j in range(width):
        top[j], largest[j] = 0.0, 0.0
    for letter in range(len(cells)):
        row = cells[letter]
        for j in range(width):
            share, most = row[j], largest[j]
            rest[j] += share
            heavier = 1.0 if share > HEAVIER * most else 0.0
            top[j] += (letter - top[j]) * heavier
            largest[j] = max(most, share * heavier)
    for turn in range(len(cells) - 1):
        row, next_row = cells[turn], cells[turn + 1]
        for j in range(width):
            share = max(row[j] * (1.0 if turn < top[j] else 0.0), next_row[j] * (0.0 if turn < top[j] else 1.0))
            p[j] = share / rest[j]
            rest[j] -= share
        fill_binomials(block, turn, left, p, counts)
        for j in range(width):
            row[j] = counts[0, j]
            left[j] -= counts[0, j]
    # Row k holds turn k's count. From each point's heaviest letter on, those belong one row down.
    for letter in range(len(cells) - 1, -1, -1):
        row, earlier_row = cells[letter], cells[max(letter - 1, 0)]
        for j in range(width):
            later = max(
                earlier_row[j] * (1.0 if letter > top[j] else 0.0), left[j] * (1.0 if letter == top[j] else 0.0)
            )
            p[j] = max(later, row[j] * (1.0 if letter < top[j] else 0.0))
        for j in range(width):
            row[j] = p[j]
