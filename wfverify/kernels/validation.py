"""Validation of a call's arrays with no wait for the result.

Each kernel sets `out_flag[0]` if it meets a bad value, and writes a harmless one in its place, so that later kernels
stay inside their tables. The host reads the flag once, or `fill_rows` turns the result into NaN. An empty mask hides
nothing. To save a launch, the kernels for a call's main array also check its times, which may be empty.
"""

from numpy import float64, inf, nan, uint64

from wfverify.kernels.primitives import (
    LANES,
    Array,
    Double,
    Index,
    abs,
    max_lanes,
    read_only,
    real,
    sum_lanes,
    worker,
    workers,
)
from wfverify.kernels.rows import add, fill_row, is_flagged, is_shown, larger

INTERIOR = -1
OFF_SIMPLEX = -2


def is_time(tau: Double, least: Double, zero_allowed: bool) -> Array:
    """It also takes a NumPy or CuPy array. A NaN is no time."""
    return ((tau >= least) & (tau > 0.0)) | ((tau == 0.0) & zero_allowed)


def validate_times(
    start: Index, stop: Index, least: Double, zero_allowed: bool, times: Array, out: Array, out_flag: Array
) -> None:
    for item in range(start + worker(), stop, workers()):
        out[item] = times[item]
        if not is_time(times[item], least, zero_allowed):
            out[item] = 1.0
            out_flag[0] = 1


def validate_letters(
    start: Index,
    stop: Index,
    letters: Index,
    tokens: Array,
    mask: Array,
    out: Array,
    least: Double,
    zero_allowed: bool,
    times: Array,
    out_times: Array,
    out_flag: Array,
) -> None:
    validate_times(0, len(times), least, zero_allowed, times, out_times, out_flag)
    for item in range(start + worker(), stop, workers()):
        token = tokens[item] if is_shown(mask, item) else 0
        valid = uint64(token) < uint64(letters)
        out[item] = token if valid else 0
        if not valid:
            out_flag[0] = 1


def validate_all(start: Index, stop: Index, valid: Array, out_flag: Array) -> None:
    for item in range(start + worker(), stop, workers()):
        if not valid[item]:
            out_flag[0] = 1


def validate_finite(
    start: Index,
    stop: Index,
    width: Index,
    x: Array,
    mask: Array,
    out: Array,
    least: Double,
    zero_allowed: bool,
    times: Array,
    out_times: Array,
    out_flag: Array,
) -> None:
    """Copies rows of floats, with zeros for those that are hidden."""
    validate_times(0, len(times), least, zero_allowed, times, out_times, out_flag)
    for item in range(start + worker(), stop, workers()):
        row = item // LANES
        shown, valid = is_shown(mask, row), True
        for axis in range(item % LANES, width, LANES):
            value = read_only(x, row * width + axis)
            value = value if shown else real(0)
            valid &= abs(value) < real(inf)
            out[uint64(row * width + axis)] = value if abs(value) < real(inf) else real(0)
        if not valid:
            out_flag[0] = 1


def vertex_letter(points: Array, first: Index, lane: Index, letters: Index) -> Index:
    present, last = 0.0, 0.0
    for letter in range(lane, letters, LANES):
        if points[first + letter] > 0:
            present += 1.0
            last = float64(letter)
    present, last = sum_lanes(present), max_lanes(last)
    return int(last) if present == 1.0 else INTERIOR


def validate_points(
    start: Index,
    stop: Index,
    letters: Index,
    tolerance: Double,
    points: Array,
    mask: Array,
    out_kinds: Array,
    out: Array,
    least: Double,
    zero_allowed: bool,
    times: Array,
    out_times: Array,
    out_flag: Array,
) -> None:
    """Checks that rows are points of the simplex. Two of the results are left out if their arrays are empty.

    `out_kinds` gets a vertex's letter, or else INTERIOR or OFF_SIMPLEX. `out` gets a copy, with the vertex of letter 0
    for a row that is hidden or off the simplex.
    """
    validate_times(0, len(times), least, zero_allowed, times, out_times, out_flag)
    for item in range(start + worker(), stop, workers()):
        row, lane = item // LANES, item % LANES
        first, total, minus_least = row * letters, 0.0, real(-1)
        for letter in range(lane, letters, LANES):
            x = points[uint64(first + letter)]
            total = add(total, float64(x))
            minus_least = larger(minus_least, -x)
        total, minus_least = sum_lanes(total), max_lanes(minus_least)
        shown, valid = is_shown(mask, row), (abs(total - 1.0) <= tolerance) & (minus_least <= real(0))
        if shown & (not valid):
            out_flag[0] = 1
        if len(out_kinds) > 0:
            kind = INTERIOR if valid else OFF_SIMPLEX
            if valid & (minus_least == real(0)):
                kind = vertex_letter(points, first, lane, letters)
            out_kinds[row] = kind if shown else 0
        if len(out) > 0:
            for letter in range(lane, letters, LANES):
                x = read_only(points, first + letter)
                out[uint64(first + letter)] = x if shown & valid else real(letter == 0)


def fill_rows(
    start: Index, stop: Index, width: Index, mask: Array, hidden: Double, flag: Array, invalid: Double, out: Array
) -> None:
    """Writes `invalid` everywhere if the flag is set, and else `hidden` in the rows that the mask hides."""
    for item in range(start + worker(), stop, workers()):
        row, flagged = item // LANES, is_flagged(flag)
        if flagged | (not is_shown(mask, row)):
            fill_row(row, item % LANES, width, real(invalid if flagged else hidden), out)


def finish_loss(
    start: Index, stop: Index, letters: Index, mask: Array, flag: Array, losses: Array, out: Array, out_slope: Array
) -> None:
    """As `fill_rows`, for a loss. The slope of a NaN is zeroed too, in case the caller goes on to leave it out."""
    for item in range(start + worker(), stop, workers()):
        row = item // LANES
        loss, shown = losses[row], is_shown(mask, row)
        if (loss != loss) | (not shown):
            fill_row(row, item % LANES, letters, real(0), out_slope)
        out[row] = real(nan) if is_flagged(flag) else loss if shown else real(0)
