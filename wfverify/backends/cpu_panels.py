"""The CPU's loop over the panels of `kernels.panels`: a run of cells that share a τ, `CELLS` at a time."""

import numpy as np
from numpy import int32, uint64

from wfverify.backends.device import Device
from wfverify.backends.vector_memory import read_four, split_octave, sum_layers
from wfverify.kernels.evidence import LOG_INPUT
from wfverify.kernels.panels import BAND, BLOCK, CELLS, TERMS, TIME_TERMS, locate_coordinate, locate_time, unshift
from wfverify.kernels.primitives import Array, Double, Index, min, real
from wfverify.tables.panels import Panels


def read(device: Device, mode: int, panels: Panels, x: Array, times: Array, repeat: int, *out: Array) -> None:
    sizes = (panels.psi, panels.horizon, panels.nodes, panels.most_blocks)
    args = (*sizes, *panels.letters, x, times, repeat, panels.starts, panels.rows, panels.table, *out)
    constants = {**panels.constants, "LOGS": bool(mode & LOG_INPUT), "split_octave": split_octave}
    device.run(read_panels, x.size, args, 1, x.dtype, **constants)


def read_panels(
    start: Index,
    stop: Index,
    psi: Double,
    horizon: Double,
    nodes: Index,
    most_blocks: Index,
    firsts: Array,
    counts: Array,
    in_band: Array,
    inverses: Array,
    x: Array,
    times: Array,
    time_repeat: Index,
    starts: Array,
    rows: Array,
    table: Array,
    out_evidence: Array,
    out_lineages: Array,
) -> None:
    """Entry point over cells. An output that is not wanted is empty."""
    letters = len(firsts) - CELLS
    run = len(x) if len(times) == 1 else time_repeat * letters
    reduced = np.empty((most_blocks + CELLS * BAND) * BLOCK, real)
    places, values = np.empty(CELLS, int32), np.empty(3 * CELLS, real)
    in_space, factors = np.empty(CELLS, real), np.empty(CELLS, real)
    if BAND:
        reduced[most_blocks * BLOCK :] = 0
    first, letter, slot, end = start, start % letters, start // run % len(times), start - start % run
    while first < stop:
        panel, in_time, faded = locate_time(times[uint64(slot)], psi, horizon, starts)
        slot, end = slot + 1 if slot + 1 < len(times) else 0, min(end + run, stop)
        offset, lowest = rows[uint64(2 * panel)], int32(rows[uint64(2 * panel + 1)])
        layer = (lowest + 1) * nodes * BLOCK
        # A long run sums the layers of every block beforehand, and a short one those of each cell's own blocks.
        short = (end - first) * BLOCK < layer
        at = layer if short else 0
        while at < layer:
            sum_layers(table, offset + at, layer, TIME_TERMS, in_time, BLOCK, reduced, at)
            at += BLOCK
        while first < end:
            cells = min(end - first, CELLS)
            for k in range(cells):
                octave, in_space[k], factors[k] = locate_coordinate(x[uint64(first + k)], lowest)
                places[k] = (octave * nodes + firsts[uint64(letter + k)]) * BLOCK
            for k in range(cells, (cells + 3) & ~3):
                places[k] = 0
            for k in range(cells if short else 0):
                for power in range(counts[uint64(letter + k)] if BAND else 1):
                    at = places[k] + power * BLOCK
                    sum_layers(table, offset + at, layer, TIME_TERMS, in_time, BLOCK, reduced, at)
            for k in range(cells if BAND else 0):
                # A longer band is summed here, into a spare band of the usual length whose later blocks are 0.
                if counts[uint64(letter + k)] != BAND:
                    spare = (most_blocks + k * BAND) * BLOCK
                    at = places[k] + (counts[uint64(letter + k)] - 1) * BLOCK
                    sum_layers(reduced, at, 0, 1, 0, BLOCK, reduced, spare)
                    while at > places[k]:
                        at -= BLOCK
                        sum_layers(reduced, at, spare - at, 2, in_band[uint64(letter + k)], BLOCK, reduced, spare)
                    places[k] = spare
            own = in_band[letter:]
            for k in range((cells + 3) >> 2):
                read_four(reduced, places, BAND, TERMS, 0, own, in_space, 4 * k, values, CELLS)
            for k in range((cells + 3) >> 2 if BAND and len(out_lineages) else 0):
                read_four(reduced, places, BAND, TERMS, 1, own, in_space, 4 * k, values, CELLS)
            evidence = out_evidence[first:] if len(out_evidence) else in_space
            lineages = out_lineages[first:] if len(out_lineages) else in_space
            for k in range(cells):
                log_g, mean = faded * values[k], faded * factors[k] * values[uint64(CELLS + k)]
                if BAND:
                    log_g, mean = unshift(log_g, mean, values[uint64(2 * CELLS + k)], inverses[uint64(letter + k)])
                evidence[k], lineages[k] = log_g, mean
            first, letter = first + cells, (letter + cells) % letters
