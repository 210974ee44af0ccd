"""The GPU's entry points for whole draws, each one launch.

A block works on its points in a tile in shared memory, and then writes the tile out in order, so that global memory
sees one coalesced write. A point gets as many lanes, from one to a whole block, as keep each one's share of the tile
small: the tiles limit how many threads a multiprocessor holds. Without a tile, a warp works on a point in place.
"""

from typing import Any

import numpy as np
from cupyx import jit
from numpy import float64, int64, uint32

from wfverify.backends.binding import Function
from wfverify.backends.gpu_lineages import fill_lineages
from wfverify.backends.gpu_primitives import POSITIVE_LOG, THREADS, WARP
from wfverify.kernels.dirichlet import with_own
from wfverify.kernels.points import (
    COUNTED,
    LETTERS,
    LOGS,
    SMALL,
    UNIT,
    broadcast,
    copy_start,
    dirichlet_point,
    euler_point,
    multinomial,
    normalise,
    small_shares,
    start_count,
    unit_shares,
    unit_shares_from_point,
)
from wfverify.kernels.primitives import (
    FROM_LETTERS,
    LANES,
    Array,
    Double,
    Index,
    Key,
    Real,
    lane_index,
    max,
    min,
    real,
    sum_lanes,
    sync_lanes,
    worker,
    workers,
)

USUAL_THREADS = 256  # In a block that needs no tile.
CHEAP_ITEMS = 4  # A thread takes so many of the cheapest items, which cost less than starting it.
LETTERS_OF_A_LANE = 32  # At most, until there are MOST_LANES.
MOST_LANES = 256  # A larger block may need more registers than there are.
MOST_TILE_BYTES = 40 * 1024  # Every GPU gives a block 48 KiB.
MODE = 0  # The argument `mode`, as a constant.
PITCH = 0  # Of the tile's rows: odd, so that a warp's rows fall in different banks; 0 where there is no tile.
SPLITS = False  # The lineages are split among the letters by a multinomial, which is one thread's work.


def specialise(
    entry: Function, args: tuple[Any, ...], dtype: np.dtype, given: dict[str, Any], cost: int
) -> tuple[dict[str, Any], int, int]:
    """Constants for a launch beyond the `given` ones, the items that a block takes, and the bytes of its tile."""
    if entry not in (draw_points, euler_points):
        threads = given["LANES"] if given.get("LANES", 1) > WARP else USUAL_THREADS
        return {"THREADS": threads}, threads * (CHEAP_ITEMS if "LANES" not in given and cost <= 1 else 1), 0
    _key, mode, _psi, shapes, _starts, _start_repeat, times, time_repeat, *_ = args
    letters = len(shapes) // 2
    lanes, pitch = min(1 << ((letters - 1) // LETTERS_OF_A_LANE).bit_length(), MOST_LANES), letters | 1
    splits = entry is draw_points and not any(given.get(route) for route in ("from_letters", "UNIT", "COUNTED"))
    if letters * dtype.itemsize > MOST_TILE_BYTES or (splits and lanes > WARP):  # A block would wait for one thread.
        lanes, pitch = WARP, 0
    threads = max(THREADS, lanes)
    points = threads // lanes
    constants = {"THREADS": threads, "MODE": int(mode), "LETTERS": letters, "LANES": lanes, "PITCH": pitch}
    constants |= {"SPLITS": splits, "PLANNED": len(times) == 1 or time_repeat >= points, "log": POSITIVE_LOG}
    return constants, points, points * pitch * dtype.itemsize


def work_area(out: Array) -> Array:
    if PITCH:
        return jit.shared_memory(real, None)
    else:
        return out


def row_start(first: Index, point: Index) -> Index:
    if PITCH:
        return point * PITCH
    else:
        return (first + point) * LETTERS


def write_tile(tile: Array, first: Index, size: Index, out: Array) -> None:
    jit.syncthreads()
    for turn in range((LETTERS + LANES - 1) // LANES):
        cell = jit.threadIdx.x + uint32(turn * THREADS)
        if cell < uint32(size * LETTERS):
            value = tile[cell + cell // uint32(LETTERS) * uint32(PITCH - LETTERS)]
            out[first * LETTERS + int64(jit.threadIdx.x) + turn * THREADS] = value


def draw_point(
    m: Real, own: Real, starts: Array, row: Index, shapes: Array, key: Key, element: Index, work: Array, at: Index
) -> None:
    if m < real(0):
        copy_start(starts, row, LETTERS, (MODE & LOGS) != 0, work, at)
    elif SMALL:
        small_shares(shapes, (MODE & LOGS) != 0, key, element, work, at)
        sync_lanes()
        if lane_index() == 0:
            work[at + starts[row]] = with_own(work[at + starts[row]], own, m)
        normalise(LETTERS, MODE, work, at)
    elif UNIT:
        if FROM_LETTERS:
            unit_shares(own, starts[row], LETTERS, key, element, work, at)
        else:
            unit_shares_from_point(own, starts, row, LETTERS, key, element, work, at)
        normalise(LETTERS, MODE, work, at)
    else:
        if COUNTED:
            for letter in range(lane_index(), LETTERS, LANES):
                work[at + letter] = real(starts[row * LETTERS + letter])
                m += work[at + letter]
            m = sum_lanes(m)
        elif FROM_LETTERS:
            for letter in range(lane_index(), LETTERS, LANES):
                work[at + letter] = m if starts[row] == letter else real(0)
        sync_lanes()
        dirichlet_point(float64(m), shapes, MODE, key, element, work, at)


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
    counts = jit.shared_memory(real, THREADS // LANES + 1)
    own = jit.shared_memory(real, THREADS // LANES + 1)
    first = start + int64(jit.blockIdx.x) * (THREADS // LANES)
    size = min(THREADS // LANES, stop - first)
    work = work_area(out)
    point = int64(jit.threadIdx.x // uint32(LANES))
    odd = 0
    if LANES == THREADS:  # Lineages are drawn in pairs, and the block's one point may be the second.
        odd = first & 1
    if COUNTED:
        counts[point + odd] = 0
    else:
        fill_lineages(key, first - odd, size + odd, psi, times, time_repeat, switch_time, alias, quantile, counts, own)
    if SPLITS:  # The block's first threads take the points, so that no lanes idle between them.
        thread = int64(jit.threadIdx.x)
        if thread < size:
            row = broadcast(first + thread, start_repeat, start_count(starts, LETTERS))
            m = float64(max(counts[thread], real(0)))
            multinomial(m, starts, row * LETTERS, LETTERS, key, first + thread, work, row_start(first, thread))
        jit.syncthreads()
    if point < size:
        row = broadcast(first + point, start_repeat, start_count(starts, LETTERS))
        at = row_start(first, point)
        draw_point(counts[point + odd], own[point + odd], starts, row, shapes, key, first + point, work, at)
    if PITCH:
        write_tile(work, first, size, out)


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
    first = start + int64(jit.blockIdx.x) * (THREADS // LANES)
    size = min(THREADS // LANES, stop - first)
    work = work_area(out)
    point = int64(jit.threadIdx.x // uint32(LANES))
    if point < size:
        element = first + point
        tau = times[broadcast(element, time_repeat, len(times))]
        row = broadcast(element, start_repeat, start_count(starts, LETTERS))
        euler_point(tau, steps, psi, starts, row, shapes, MODE, key, element, work, row_start(first, point))
    if PITCH:
        write_tile(work, first, size, out)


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
    for element in range(start + worker(), stop, workers()):
        n = trials[broadcast(element, trial_repeat, len(trials))]
        row = broadcast(element, weight_repeat, start_count(weights, letters))
        multinomial(n, weights, row * letters, letters, key, element, out, element * letters)
