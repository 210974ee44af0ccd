"""Whole draws, one point at a time, into `work[at : at + letters]`.

A GPU thread runs these as they stand. The CPU takes the same steps a block of points at a time. Where
several lanes share a point, each takes every LANES-th group of letters.
`starts` and `times` are flat, and `broadcast` finds an element's place in them.
"""

from numpy import float64, inf, int64, uint32, uint64

from wfverify.kernels.binomial import binomial, heaviest
from wfverify.kernels.dirichlet import (
    as_requested,
    boosted_share,
    exponent,
    gamma_shape,
    letter_exponential,
    log_coordinate,
    log_total,
    nth_word,
    refined_exponential,
    root_factor,
    share_or_log,
)
from wfverify.kernels.euler import euler_step, increment
from wfverify.kernels.gamma import gamma_pair
from wfverify.kernels.philox import ANGLE, EULER, EXPONENTIAL, SMALL_GAMMA, philox
from wfverify.kernels.primitives import (
    FROM_LETTERS,
    LANES,
    REJECTED,
    WIDE,
    Array,
    Double,
    Index,
    Key,
    Real,
    lane_index,
    max,
    max_lanes,
    min,
    real,
    sqrt,
    sum_lanes,
    sync_lanes,
)
from wfverify.kernels.small_gamma import small_gamma_trial
from wfverify.kernels.unit_alpha import complex_normal, rotation, shifted_square
from wfverify.kernels.variates import normal_pair

# Bits of `mode`.
LOGS = 1
BOOSTED = 2  # Some α is under 1.

# Constants of a compilation. At most one of the first three is set.
UNIT = False  # Every α is 1.
SMALL = False  # Every α is under 1, the starts are letters, and ψ ≥ 1, so that no row's total underflows.
COUNTED = False  # The starts are counts to add to α, and no lineages are drawn.
GRIFFITHS = False  # A normal stands for the lineage count.
OWN_TIMES = False  # Many times, each of few points, so that little work can be shared.
LETTERS = 0  # If it is known.


def letter_count(shapes: Array) -> Index:
    """`shapes` has length 2C + 1: α, then 1/α divided by a scale, then that scale."""
    if LETTERS:
        return LETTERS
    else:
        return len(shapes) >> 1


def own_shape(m: Double) -> Real:
    """Of the one variate that M sets, where UNIT or SMALL. Points 2k and 2k + 1 make a pair."""
    return max(real(m) + real(UNIT), real(1))


def broadcast(element: Index, repeat: Index, count: Index) -> Index:
    if count == 1:
        return 0
    position = int64(uint64(element) // uint64(repeat)) if repeat > 1 else element  # Unsigned division is shorter.
    return int64(uint64(position) % uint64(count)) if position >= count else position


def start_count(starts: Array, letters: Index) -> Index:
    if FROM_LETTERS:
        return len(starts)
    else:
        return len(starts) // letters


def start_coordinate(starts: Array, row: Index, letters: Index, letter: Index) -> Double:
    if FROM_LETTERS:
        return 1.0 if starts[row] == letter else 0.0
    else:
        return float64(starts[row * letters + letter])


def copy_start(starts: Array, row: Index, letters: Index, logs: bool, work: Array, at: Index) -> None:
    for letter in range(lane_index(), letters, LANES):
        work[at + letter] = as_requested(start_coordinate(starts, row, letters, letter), logs)


def multinomial(
    n: Double, weights: Array, first: Index, letters: Index, key: Key, element: Index, work: Array, at: Index
) -> None:
    top, rest = heaviest(weights, first, letters)
    for turn in range(letters - 1):
        letter = turn if turn < top else turn + 1
        count = binomial(n, weights[first + letter] / rest, key, element, turn)
        work[at + letter] = int64(count)
        n -= count
        rest -= weights[first + letter]
    work[at + top] = int64(n)


def normalise(letters: Index, mode: Index, work: Array, at: Index) -> None:
    """Turn shares into a point."""
    sync_lanes()
    total = real(0)
    lost = real(0)
    for letter in range(lane_index(), letters, LANES):
        share = max(work[at + letter], real(0)) if (mode & LOGS) != 0 else work[at + letter]
        if WIDE | ((LETTERS > 0) & (LETTERS <= 8)):
            total += share
        else:  # Kahan's sum, since float64 is slow on most GPUs.
            share -= lost
            lost = ((total + share) - total) - share
            total += share
    total = sum_lanes(total)
    for letter in range(lane_index(), letters, LANES):
        if (mode & LOGS) != 0:
            work[at + letter] = log_coordinate(work[at + letter], total, log_total(total))
        else:
            work[at + letter] = work[at + letter] / total


def unit_shares(own: Real, token: Index, letters: Index, key: Key, element: Index, work: Array, at: Index) -> None:
    """The last letter takes the exponential that the own letter leaves."""
    for first in range(4 * lane_index(), letters - 1, 4 * LANES):
        a, b, c, d = philox(key, element, EXPONENTIAL + (first >> 2), 0)
        for letter in range(first, min(first + 4, letters - 1)):
            work[at + letter] = refined_exponential(nth_word(letter - first, a, b, c, d), key, element, letter)
    sync_lanes()
    if lane_index() == 0:
        work[at + letters - 1] = work[at + token]
        work[at + token] = own


def unit_shares_from_point(
    own: Real, starts: Array, row: Index, letters: Index, key: Key, element: Index, work: Array, at: Index
) -> None:
    """Each normal is made twice, which costs less than memory to keep it in."""
    last = real(starts[row * letters + letters - 1])
    along_real, along_imaginary, total = real(0), real(0), real(0)
    shift_real, shift_imaginary = real(0), real(0)
    for shifting in range(2):
        for first in range(4 * lane_index(), letters - 1, 4 * LANES):
            a, b, c, d = philox(key, element, EXPONENTIAL + (first >> 2), 0)
            e, f, g, h = philox(key, element, ANGLE + (first >> 2), 0)
            for letter in range(first, min(first + 4, letters - 1)):
                square = refined_exponential(nth_word(letter - first, a, b, c, d), key, element, letter)
                z_real, z_imaginary = complex_normal(square, nth_word(letter - first, e, f, g, h))
                x = real(starts[row * letters + letter])
                if shifting == 1:
                    work[at + letter] = shifted_square(z_real, z_imaginary, sqrt(x), shift_real, shift_imaginary)
                else:
                    along_real += z_real * sqrt(x)
                    along_imaginary += z_imaginary * sqrt(x)
                    total += x
        if shifting == 0:
            along_real, along_imaginary, total = (
                sum_lanes(along_real),
                sum_lanes(along_imaginary),
                sum_lanes(total) + last,
            )
            shift_real, shift_imaginary, share = rotation(own, along_real, along_imaginary, total, sqrt(last))
            work[at + letters - 1] = share


def small_shares(shapes: Array, logs: bool, key: Key, element: Index, work: Array, at: Index) -> None:
    """One loop for letters and attempts, so that a warp's threads do not wait for each other's retries."""
    letters = letter_count(shapes)
    unit = shapes[2 * letters]
    even, odd = real(REJECTED), real(REJECTED)
    letter = 2 * lane_index()
    attempt = 0
    while letter < letters:
        a, b, c, d = philox(key, element, SMALL_GAMMA + (letter >> 1), attempt)
        attempt += 1
        if even == real(REJECTED):
            depth = refined_exponential(a, key, element, letter) * shapes[letters + letter] * unit
            even = small_gamma_trial(shapes[letter], depth, c, logs, key, element, letter)
            work[at + letter] = even
        after = letter + 1
        if after == letters:
            odd = real(0)
        if odd == real(REJECTED):
            depth = refined_exponential(b, key, element, after) * shapes[letters + after] * unit
            odd = small_gamma_trial(shapes[after], depth, d, logs, key, element, after)
            work[at + after] = odd
        if (even != real(REJECTED)) & (odd != real(REJECTED)):
            even, odd = real(REJECTED), real(REJECTED)
            letter += 2 * LANES
            attempt = 0


def dirichlet_point(m: Double, shapes: Array, mode: Index, key: Key, element: Index, work: Array, at: Index) -> None:
    """Turn the counts in `work`, which sum to m, into a point."""
    letters = letter_count(shapes)
    top = real(0)
    if ((mode & BOOSTED) != 0) & (m == 0.0):
        top = real(-inf)
        for letter in range(lane_index(), letters, LANES):
            top = max(top, exponent(shapes[letters + letter], real(0), letter_exponential(key, element, letter)))
        top = max_lanes(top)
    a, b, c, d = uint32(0), uint32(0), uint32(0), uint32(0)
    for even in range(2 * lane_index(), letters, 2 * LANES):
        odd = min(even + 1, letters - 1)
        even_shape = gamma_shape(shapes[even], shapes[letters + even], work[at + even])
        odd_shape = gamma_shape(shapes[odd], shapes[letters + odd], work[at + odd])
        even_variate, odd_variate = gamma_pair(even_shape, odd_shape, key, element, even >> 1)
        if ((mode & BOOSTED) != 0) & ((LANES > 1) | ((even & 2) == 0)):
            a, b, c, d = philox(key, element, EXPONENTIAL + (even >> 2), 0)
        for letter in range(even, odd + 1):
            share = even_variate if letter == even else odd_variate
            if (mode & BOOSTED) != 0:
                variate = refined_exponential(nth_word(letter & 3, a, b, c, d), key, element, letter)
                log_factor = (exponent(shapes[letters + letter], work[at + letter], variate) - top) * shapes[
                    2 * letters
                ]
                root = root_factor(log_factor)
                share = share_or_log(share, log_factor, root) if (mode & LOGS) != 0 else boosted_share(share, root)
            work[at + letter] = share
    normalise(letters, mode, work, at)


def euler_point(
    tau: Double,
    steps: Index,
    psi: Double,
    starts: Array,
    row: Index,
    shapes: Array,
    mode: Index,
    key: Key,
    element: Index,
    work: Array,
    at: Index,
) -> None:
    """Each normal is made twice, which costs less than memory to keep it in."""
    letters = letter_count(shapes)
    copy_start(starts, row, letters, ((mode & LOGS) != 0) & (tau == 0.0), work, at)
    if tau == 0.0:
        return
    sync_lanes()
    step = real(tau / float64(steps))
    for number in range(steps):
        all_increments = real(0)
        total = 0.0
        for moving in range(2):
            for first in range(2 * lane_index(), letters, 2 * LANES):
                high, low, angle, _fourth = philox(key, element, EULER + (first >> 1), number)
                even, odd = normal_pair(high, low, angle)
                for letter in range(first, min(first + 2, letters)):
                    x = work[at + letter]
                    own_increment = increment(x, even if letter == first else odd)
                    if moving == 1:
                        work[at + letter] = euler_step(
                            x, own_increment, all_increments, shapes[letter], real(psi), step, sqrt(step)
                        )
                        total += float64(work[at + letter])
                    else:
                        all_increments += own_increment
            if moving == 0:
                all_increments = sum_lanes(all_increments)
        total = sum_lanes(total)
        sync_lanes()
        for letter in range(lane_index(), letters, LANES):
            work[at + letter] = work[at + letter] * real(1.0 / total)
        sync_lanes()
    for letter in range(lane_index(), letters, LANES):
        work[at + letter] = as_requested(float64(work[at + letter]), (mode & LOGS) != 0)
