"""`kernels.legs.draw_legs`, a block of elements at a time, in short loops that vectorise or at least overlap.

The scratch array is flat, with rows at fixed offsets, so that LLVM can see that they do not overlap. A quantity of
each leg has two rows, BLOCK apart, and `leg` is the offset 0 or BLOCK.
"""

import numpy as np
from numpy import float64, int64, uint64

from wfverify.backends.cpu_blocks import whole_vectors
from wfverify.kernels.counts import (
    HOPELESS,
    INVERSION_STEPS,
    INVERT_BELOW,
    poisson_candidate,
    poisson_step,
    uniform_pair,
)
from wfverify.kernels.legs import (
    LEGS,
    MOST_ITERATIONS,
    below_divisor,
    below_line,
    divisor_for,
    first_guesses,
    newton_step,
)
from wfverify.kernels.lineage_weights import ROW_LENGTH, TABLE_TIME, bounded, bounding_line, growth, row_coefficient
from wfverify.kernels.points import broadcast
from wfverify.kernels.primitives import Array, Double, Index, Key, exp, log, max, min

BLOCK = 264  # An odd number of vectors, so that rows do not evict each other.
# By element, then by place in the list of those not yet settled or accepted.
N, SHARE, BASE, DIVISOR, TIME, GUESS, ROOM, ANCHOR, VALUE, SLOPE, CURVATURE, MEAN = range(0, 24 * BLOCK, 2 * BLOCK)
MOVE, OWN_MEAN, OWN_BASE, OWN_DIVISOR, CHOICE, TEST, COUNT, CHANCE, MASS = range(24 * BLOCK, 42 * BLOCK, 2 * BLOCK)


def fill_coefficients(size: Index, table: Array, row: Array, spare: Array) -> bool:
    """If a leg has one time in the whole block, sum the table's polynomials in time once for all, and say so."""
    tau, others = row[TIME], 0
    for j in range(size):
        others += row[TIME + j] != tau
    if others > 0 or tau >= TABLE_TIME:
        return False
    for index in range(ROW_LENGTH):
        spare[index] = row_coefficient(index, tau, table)
    return True


def place_lines(legs: Index, size: Index, psi: Double, tables: tuple[Array, Array], w: Array) -> None:
    width = whole_vectors(size)
    for j in range(width):
        w[GUESS + j], w[GUESS + BLOCK + j], w[ROOM + j], w[ROOM + BLOCK + j] = first_guesses(
            legs, w[N + j], w[SHARE + j], w[BASE + j], w[TIME + j], w[TIME + BLOCK + j], psi
        )
        w[MOVE + j], w[MEAN + BLOCK + j], w[CURVATURE + BLOCK + j] = 1.0, 0.0, 0.0
    for _iteration in range(MOST_ITERATIONS):
        for leg in range(0, legs * BLOCK, BLOCK):
            row, table = w[leg:], tables[leg // BLOCK]
            for j in range(width):
                off_table = row[ROOM + j] == 0.0  # The series is slow there, and neighbours mostly have the same line.
                if off_table and j > 0 and w[N + j] == w[N + j - 1] and row[TIME + j] == row[TIME + j - 1]:
                    for quantity in (ANCHOR, VALUE, SLOPE, CURVATURE):
                        row[quantity + j] = row[quantity + j - 1]
                elif w[MOVE + j] > 0.0:
                    row[ANCHOR + j], row[VALUE + j], row[SLOPE + j], row[CURVATURE + j] = bounding_line(
                        w[N + j] + row[GUESS + j], w[N + j], row[TIME + j], psi, table
                    )
            for j in range(width):
                row[MEAN + j] = row[SHARE + j] * growth(row[SLOPE + j], row[TIME + j])
        for j in range(width):
            divisor = divisor_for(w[BASE + j], w[MEAN + j] + w[MEAN + BLOCK + j])
            w[DIVISOR + j] = divisor
            w[MEAN + j] /= divisor
            w[MEAN + BLOCK + j] /= divisor
        moving = 0
        for j in range(width):
            k = BLOCK + j
            early = (w[GUESS + j], w[ROOM + j], w[MEAN + j], w[CURVATURE + j], w[TIME + j])
            late = (w[GUESS + k], w[ROOM + k], w[MEAN + k], w[CURVATURE + k], w[TIME + k])
            # A settled line is not read again, so its guess may wander.
            moves, w[GUESS + j], w[GUESS + k] = newton_step(*early, *late, w[DIVISOR + j])
            moves &= w[MOVE + j] > 0.0
            w[MOVE + j] = 1.0 if moves else 0.0
            moving += moves
        if moving == 0:
            break


def poisson_trials(width: Index, row: Array) -> None:
    small = 0
    for j in range(width):
        small += row[OWN_MEAN + j] < INVERT_BELOW
        row[COUNT + j], row[CHANCE + j] = 0.0, 0.0
    for j in range(width if small < width else 0):
        count, probability = poisson_candidate(max(row[OWN_MEAN + j], INVERT_BELOW), row[CHOICE + j])
        large = row[OWN_MEAN + j] >= INVERT_BELOW
        row[COUNT + j], row[CHANCE + j] = count if large else 0.0, probability if large else 0.0
    if small == 0:
        return
    for j in range(width):
        mass = exp(-row[OWN_MEAN + j])
        row[MASS + j] = mass if row[OWN_MEAN + j] < INVERT_BELOW else 1.0
    for k in range(0, INVERSION_STEPS, 4):
        walking = 0
        for j in range(width):
            count, rest, mass = row[COUNT + j], row[CHOICE + j], row[MASS + j]
            for step in range(4):
                count, rest, mass = poisson_step(float64(k + step), row[OWN_MEAN + j], count, rest, mass)
            row[COUNT + j], row[CHOICE + j], row[MASS + j] = count, rest, mass
            walking += rest > 0.0
        if walking == 0:
            break


def attempt_all(
    key: Key,
    legs: Index,
    first: Index,
    count: Index,
    attempt: Index,
    psi: Double,
    tables: tuple[Array, Array],
    pending: Array,
    w: Array,
) -> None:
    """Leaves counts in COUNT, and in CHANCE numbers that are negative where they are rejected."""
    width = whole_vectors(count)
    for j in range(width):
        at = pending[uint64(min(j, count - 1))]
        w[OWN_BASE + j], w[OWN_DIVISOR + j] = w[uint64(BASE) + at], w[uint64(DIVISOR) + at]
        w[OWN_MEAN + j], w[OWN_MEAN + BLOCK + j] = w[uint64(MEAN) + at], w[uint64(MEAN + BLOCK) + at]
    for leg in range(legs):
        row = w[leg * BLOCK :]
        for j in range(width):
            row[CHOICE + j], row[TEST + j] = uniform_pair(key, first + int64(pending[j]), LEGS + leg, attempt)
        poisson_trials(width, row)
    for j in range(width):
        w[CHANCE + j] += w[CHANCE + BLOCK + j] - log(w[TEST + j])
    for j in range(width):
        w[CHANCE + j] += below_divisor(w[COUNT + j] + w[COUNT + BLOCK + j], w[OWN_BASE + j], w[OWN_DIVISOR + j])
    for leg in range(0, legs * BLOCK, BLOCK):
        row, table = w[leg:], tables[leg // BLOCK]
        for j in range(count):
            if w[CHANCE + j] > HOPELESS / 2:
                own = row[pending[j] :]
                m = w[uint64(N) + pending[j]] + row[COUNT + j]
                w[CHANCE + j] += below_line(m, own[ANCHOR], own[VALUE], own[SLOPE], own[TIME], psi, table)


def draw_legs(
    start: Index,
    stop: Index,
    key: Key,
    legs: Index,
    psi: Double,
    surviving: Array,
    shares: Array,
    bases: Array,
    befores: Array,
    before_repeat: Index,
    afters: Array,
    after_repeat: Index,
    table: Array,
    out_early: Array,
    out_late: Array,
) -> None:
    w, pending = np.zeros(MASS + 2 * BLOCK), np.empty(BLOCK, uint64)
    spare = np.empty((2, ROW_LENGTH))
    for first in range((start + BLOCK - 1) // BLOCK * BLOCK, stop, BLOCK):
        count = min(BLOCK, len(surviving) - first)
        for j in range(whole_vectors(count)):
            element = first + min(j, count - 1)
            pending[j], w[N + j], w[BASE + j] = j, surviving[element], bases[element]
            w[SHARE + j], w[SHARE + BLOCK + j] = shares[element] if legs == 1 else 1.0, 1.0
            w[TIME + j] = bounded(befores[broadcast(element, before_repeat, len(befores))])
            w[TIME + BLOCK + j] = bounded(afters[broadcast(element, after_repeat, len(afters))])
        tables = (
            spare[0] if fill_coefficients(count, table, w, spare[0]) else table,
            spare[1] if fill_coefficients(count, table, w[BLOCK:], spare[1]) else table,
        )
        place_lines(legs, count, psi, tables, w)
        early, late = out_early[first:], out_late[first:]
        attempt = 0
        while count > 0:
            attempt_all(key, legs, first, count, attempt, psi, tables, pending, w)
            kept = 0
            for j in range(count):
                at = pending[j]
                early[at], late[at], pending[uint64(kept)] = w[COUNT + j], w[COUNT + BLOCK + j], at
                kept += w[CHANCE + j] < 0.0
            count = kept
            attempt += 1
