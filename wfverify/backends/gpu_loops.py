"""The GPU's entry points for whole draws, each one launch.

A thread, or for a long row a warp, works on a point in a tile in shared memory. The block then writes the tile out in
order, so that global memory sees one coalesced write. Rows too long for a tile are worked on in place.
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
    min,
    real,
    sum_lanes,
    sync_lanes,
    worker,
    workers,
)

USUAL_THREADS = 256  # In a block that needs no tile.
CHEAP_ITEMS = 4  # A thread takes so many of the cheapest items, which cost less than starting it.
LONGEST_ROW_OF_A_THREAD = 64
MOST_TILE_BYTES = 40 * 1024  # Every GPU gives a block 48 KiB.
MODE = 0  # The argument `mode`, as a constant.
PITCH = 0  # Of the tile's rows: odd, so that a warp's rows fall in different banks; 0 where there is no tile.


def specialise(
    entry: Function, args: tuple[Any, ...], dtype: np.dtype, lanes: int | None, cost: int
) -> tuple[dict[str, Any], int, int]:
    """Further constants for a launch, the items that a block takes, and the bytes of its tile."""
    if entry not in (draw_points, euler_points):
        threads = lanes if lanes is not None and lanes > WARP else USUAL_THREADS
        return {"THREADS": threads}, threads * (CHEAP_ITEMS if lanes is None and cost <= 1 else 1), 0
    _key, mode, _psi, shapes, _starts, _start_repeat, times, time_repeat, *_ = args
    letters = len(shapes) // 2
    lanes = WARP if entry is draw_points and letters > LONGEST_ROW_OF_A_THREAD else 1
    row_bytes = THREADS // lanes * dtype.itemsize
    pitch = letters | 1 if (letters | 1) * row_bytes <= MOST_TILE_BYTES else 0
    constants: dict[str, Any] = {
        "THREADS": THREADS,
        "MODE": int(mode),
        "LETTERS": letters,
        "LANES": lanes,
        "PITCH": pitch,
        "log": POSITIVE_LOG,
    }
    constants["PLANNED"] = len(times) == 1 or time_repeat >= THREADS // lanes
    return constants, THREADS // lanes, pitch * row_bytes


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
        elif lane_index() == 0:
            multinomial(float64(m), starts, row * LETTERS, LETTERS, key, element, work, at)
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
    tile = jit.shared_memory(real, None)
    counts = jit.shared_memory(real, THREADS)
    own = jit.shared_memory(real, THREADS)
    first = start + int64(jit.blockIdx.x) * (THREADS // LANES)
    size = min(THREADS // LANES, stop - first)
    point = int64(jit.threadIdx.x // uint32(LANES))
    if COUNTED:
        counts[point] = 0
    else:
        fill_lineages(key, first, size, psi, times, time_repeat, switch_time, alias, quantile, counts, own)
    if point < size:
        element = first + point
        row = broadcast(element, start_repeat, start_count(starts, LETTERS))
        if PITCH:
            draw_point(counts[point], own[point], starts, row, shapes, key, element, tile, point * PITCH)
        else:
            draw_point(counts[point], own[point], starts, row, shapes, key, element, out, element * LETTERS)
    if PITCH:
        write_tile(tile, first, size, out)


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
    tile = jit.shared_memory(real, None)
    first = start + int64(jit.blockIdx.x) * THREADS
    point = int64(jit.threadIdx.x)
    element = first + point
    if element < stop:
        tau = times[broadcast(element, time_repeat, len(times))]
        row = broadcast(element, start_repeat, start_count(starts, LETTERS))
        if PITCH:
            euler_point(tau, steps, psi, starts, row, shapes, MODE, key, element, tile, point * PITCH)
        else:
            euler_point(tau, steps, psi, starts, row, shapes, MODE, key, element, out, element * LETTERS)
    if PITCH:
        write_tile(tile, first, min(THREADS, stop - first), out)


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
