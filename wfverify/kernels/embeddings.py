"""What the Gaussian needs beside array operations."""

from numpy import float64, nan, uint64

from wfverify.kernels.entries import normal_at
from wfverify.kernels.primitives import LANES, MEMORY_BOUND, Array, Index, Key, real, sqrt, sum_lanes, worker, workers
from wfverify.kernels.rows import add, is_flagged
from wfverify.kernels.times import decay


def embed_letters(
    start: Index,
    stop: Index,
    width: Index,
    key: Key,
    times: Array,
    repeat: Index,
    embedding: Array,
    tokens: Array,
    flag: Array,
    out: Array,
) -> None:
    """The Gaussian's state, with one rounding, from `entries.normals`. Unless MEMORY_BOUND, `out` holds those."""
    tau, signal, lost = -1.0, 0.0, 0.0
    for item in range(start + worker(), stop, workers()):
        row = item // LANES
        tau, signal, lost = decay(1.0, times, repeat, row, tau, signal, lost)
        first, at = row * width, tokens[row] * width
        deviation = nan if is_flagged(flag) else sqrt(lost * (1.0 + signal))
        for axis in range(item % LANES, width, LANES):
            if MEMORY_BOUND:  # noqa: SIM108 (cupyx.jit takes a constant condition only in a statement)
                normal = normal_at(key, first + axis, len(out))
            else:
                normal = out[uint64(first + axis)]
            out[uint64(first + axis)] = real(signal * embedding[uint64(at + axis)] + deviation * float64(normal))


def evidence_terms(
    start: Index,
    stop: Index,
    width: Index,
    first_row: Index,
    times: Array,
    repeat: Index,
    centre: Array,
    x: Array,
    out: Array,
) -> None:
    """Rows whose product with `Embedding.terms` is `−|x − signal · point|² / (2 variance)`."""
    tau, signal, lost = -1.0, 0.0, 0.0
    for item in range(start + worker(), stop, workers()):
        row, lane = item // LANES, item % LANES
        tau, signal, lost = decay(1.0, times, repeat, first_row + row, tau, signal, lost)
        first, precision, squares = row * (width + 2), 1.0 / (lost * (1.0 + signal)), 0.0
        for axis in range(lane, width, LANES):
            offset = float64(x[uint64(row * width + axis)]) - signal * centre[uint64(axis)]
            out[uint64(first + axis)] = offset * (signal * precision)
            squares = add(squares, offset * offset)
        out[first + width] = 0.5 * precision * sum_lanes(squares)
        out[first + width + 1] = signal * signal * precision


def matrix_product(start: Index, stop: Index, inner: Index, left: Array, right: Array, out: Array) -> None:
    columns = len(right) // inner
    for cell in range(start + worker(), stop, workers()):
        first, column = cell // columns * inner, cell % columns
        total = 0.0
        for step in range(inner):
            total += float64(left[first + step] * right[step * columns + column])
        out[cell] = real(total)
