"""The GPU's loops over the panels of `kernels.panels`: a thread for each block of each time, then for each cell."""

from typing import Any

import numpy as np
from numpy import int32, int64, uint64

from wfverify.backends.device import Device
from wfverify.backends.gpu_primitives import InCuda
from wfverify.kernels.evidence import EVIDENCE, LINEAGES, LOG_INPUT
from wfverify.kernels.panels import BAND, BLOCK, CELLS, TERMS, TIME_TERMS, locate_coordinate, locate_time, unshift
from wfverify.kernels.points import broadcast
from wfverify.kernels.primitives import Array, Double, Index, Real, real, worker, workers
from wfverify.tables.panels import Panels

PRIMITIVES = {"logb": InCuda("logb"), "exp2": InCuda("exp2")}  # CuPy's exp2 is a general power.

# Constants of a compilation.
REDUCED = False  # `reduce_times` sums the layers, since many cells share each time.
MODE = EVIDENCE + LINEAGES


def read(device: Device, mode: int, panels: Panels, x: Array, times: Array, repeat: int, *out: Array) -> None:
    reduced = len(times) * panels.most_blocks <= x.size
    blocks, table = panels.most_blocks if reduced else 1, device.resident(panels.table)
    rows, places = device.xp.empty(2 * len(times), np.int64), device.xp.empty(2 * len(times), x.dtype)
    summed = device.xp.empty(len(times) * blocks * panels.constants["BLOCK"] if reduced else 0, x.dtype)
    known = (device.resident(panels.starts), device.resident(panels.rows), table)
    args: tuple[Any, ...] = (panels.psi, panels.horizon, panels.nodes, blocks, times, *known, rows, places, summed)
    constants: dict[str, Any] = {**panels.constants, "REDUCED": reduced}
    device.run(reduce_times, len(times) * blocks, args, 1, x.dtype, **constants)
    letters = map(device.resident, panels.letters)
    args = (panels.nodes, *letters, x, repeat, rows, places, summed if reduced else table, *out)
    constants |= {**PRIMITIVES, "LOGS": bool(mode & LOG_INPUT), "MODE": mode}
    device.run(read_panels, x.size, args, 1, x.dtype, **constants)


def over_time(table: Array, at: Index, layer: Index, position: Real) -> Real:
    value = table[at + (TIME_TERMS - 1) * layer]
    for power in range(TIME_TERMS - 2, -1, -1):
        value = value * position + table[at + power * layer]
    return value


def over_space(table: Array, at: Index, group: Index, layer: Index, in_time: Real, in_space: Real) -> Real:
    value = real(0.0)
    for k in range(TERMS):
        entry = at + ((TERMS - 1 - k) >> 2) * group + ((TERMS - 1 - k) & 3)
        if REDUCED:
            value = value * in_space + table[entry]
        else:
            value = value * in_space + over_time(table, entry, layer, in_time)
    return value


def reduce_times(
    start: Index,
    stop: Index,
    psi: Double,
    horizon: Double,
    nodes: Index,
    blocks: Index,
    times: Array,
    starts: Array,
    rows: Array,
    table: Array,
    out_rows: Array,
    out_places: Array,
    out_table: Array,
) -> None:
    """Entry point over `blocks` items for each time. It locates the time and, if `REDUCED`, sums its layers.

    `rows` holds each time panel's offset in the table and its lowest octave, and `out_rows` the same for each time.
    """
    for item in range(start + worker(), stop, workers()):
        slot = int64(uint64(item) // uint64(blocks))
        block = item - slot * blocks
        panel, position, faded = locate_time(times[slot], psi, horizon, starts)
        offset, lowest = rows[2 * panel], rows[2 * panel + 1]
        if block == 0:
            out_rows[2 * slot] = offset
            out_rows[2 * slot + 1] = lowest
            out_places[2 * slot] = position
            out_places[2 * slot + 1] = faded
        if REDUCED:
            if block == 0:
                out_rows[2 * slot] = item * BLOCK
            if block < (lowest + 1) * nodes:
                for k in range(BLOCK):
                    at = offset + block * BLOCK + k
                    out_table[item * BLOCK + k] = over_time(table, at, (lowest + 1) * nodes * BLOCK, position)


def read_panels(
    start: Index,
    stop: Index,
    nodes: Index,
    firsts: Array,
    counts: Array,
    in_band: Array,
    inverses: Array,
    x: Array,
    time_repeat: Index,
    rows: Array,
    places: Array,
    table: Array,
    out_evidence: Array,
    out_lineages: Array,
) -> None:
    """Entry point over cells, after `reduce_times`.

    Each letter has a first node, a count of nodes, a position in their band, and 1/α.
    """
    letters = len(firsts) - CELLS
    for cell in range(start + worker(), stop, workers()):
        point = int64(uint64(cell) // uint64(letters))
        letter = cell - point * letters
        slot = 2 * broadcast(point, time_repeat, len(rows) >> 1)
        lowest = int32(rows[slot + 1])
        octave, in_space, factor = locate_coordinate(x[cell], lowest)
        at = rows[slot] + (octave * nodes + firsts[letter]) * BLOCK
        layer = (lowest + 1) * nodes * BLOCK
        in_time, faded = places[slot], places[slot + 1]
        log_g, mean, second_moment = real(0.0), real(0.0), real(0.0)
        if BAND > 0:
            for power in range(int64(counts[letter]) - 1, -1, -1):
                node = at + power * BLOCK
                log_g = log_g * in_band[letter] + over_space(table, node, 8, layer, in_time, in_space)
                mean = mean * in_band[letter] + over_space(table, node + 4, 8, layer, in_time, in_space)
                second_moment = second_moment * in_band[letter] + over_space(
                    table, node + 2 * TERMS, 4, layer, in_time, in_space
                )
            log_g, mean = unshift(faded * log_g, faded * factor * mean, second_moment, inverses[letter])
        else:
            log_g = faded * over_space(table, at, 8, layer, in_time, in_space)
            mean = faded * factor * over_space(table, at + 4, 8, layer, in_time, in_space)
        if MODE & EVIDENCE:
            out_evidence[cell] = log_g
        if MODE & LINEAGES:
            out_lineages[cell] = mean
