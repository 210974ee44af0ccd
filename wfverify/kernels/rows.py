"""Sums along a row of letters, the softmax, and a draw by inversion.

`LANES` threads share a row: one on the CPU, and on a GPU a warp or a whole block if the row is long. Each
lane writes only the letters that equal its number modulo `LANES`.
"""

from numpy import float64, inf, uint64

from wfverify.kernels.primitives import (
    LANES,
    WIDE,
    Array,
    Double,
    Index,
    Real,
    abs,
    exp,
    from_bfloat16,
    log,
    max_lanes,
    min,
    read_only,
    real,
    sum_lanes,
    worker,
    workers,
)

# Constants of a compilation.
HAS_EVIDENCE = False
BFLOAT16 = False  # The logits are uint16, the upper halves of float32 numbers.

LINEAR_SEARCH = 32  # Up to so many letters, a search with no branch beats bisection.


def add(total: Double, term: Double) -> Double:
    """A step of a sum whose order is free, so that the CPU may keep a partial sum in each vector lane."""
    return total + term


def larger(top: Real, value: Real) -> Real:
    """As `add`, for a maximum."""
    return value if value > top else top


def first_above(ascending: Array, low: Index, high: Index, level: Double) -> Index:
    """The first index from `low` to `high` − 1 whose value is above the level, or else `high`. By bisection."""
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] > level:
            high = middle
        else:
            low = middle + 1
    return low


def read(values: Array, cell: Index) -> Real:
    if BFLOAT16:
        return from_bfloat16(read_only(values, cell))
    else:
        return read_only(values, cell)


def row_maximum(values: Array, first: Index, lane: Index, letters: Index) -> Real:
    top = real(-inf)
    for letter in range(lane, letters, LANES):
        top = larger(top, read(values, first + letter))
    return max_lanes(top)


def exp_or_nan(value: Real) -> Real:
    """The CPU's `exp` does not pass a NaN on."""
    return exp(value) if value == value else value


def mass(value: Real, logs: bool, top: Real) -> Double:
    return float64(exp_or_nan(value - top) if logs else value)


def total_mass(values: Array, first: Index, lane: Index, count: Index, logs: bool, top: Real) -> Double:
    total = 0.0
    for letter in range(lane, count, LANES):
        total = add(total, mass(read(values, first + letter), logs, top))
    return sum_lanes(total)


def draw_letter(
    values: Array, first: Index, lane: Index, letters: Index, logs: bool, top: Real, level: Double
) -> Index:
    """Inverts the CDF of a row of weights, or of logits whose maximum is `top`. A row with no law gives −1.

    Bisection sums both halves afresh at each stage, so rounding never leads it to a letter of weight 0.
    """
    low, count = first, letters
    while count > LINEAR_SEARCH:
        half = count >> 1
        left = total_mass(values, low, lane, half, logs, top)
        right = total_mass(values, low + half, lane, count - half, logs, top)
        if not (left + right > 0.0) & (left + right < inf):
            return -1
        level *= left + right
        if (level < left) | (right == 0.0):
            count, level = half, level / left
        else:
            low, count, level = low + half, count - half, (level - left) / right
    total = 0.0
    for cell in range(low, low + count):
        total += mass(read(values, cell), logs, top)
    below, chosen = 0.0, low - first
    for cell in range(low, low + count - 1):
        below += mass(read(values, cell), logs, top)
        chosen += 1 if (below <= level * total) & (below < total) else 0
    return chosen if (total > 0.0) & (total < inf) else -1


def log_sum(own: Real, rest: Real) -> Real:
    """log(own + rest), with the digits of a small `rest`."""
    total = own + rest
    return log(total) + (rest - (total - own)) / total


def fill_zeros(first: Index, lane: Index, letters: Index, out: Array) -> None:
    for letter in range(lane, letters, LANES):
        out[uint64(first + letter)] = real(0)


def logit_at(logits: Array, evidence: Array, cell: Index) -> Real:
    if HAS_EVIDENCE:
        return read(logits, cell) + read_only(evidence, cell)
    else:
        return read(logits, cell)


def scale_row(first: Index, letters: Index, token: Index, weight: Real, excess: bool, out: Array) -> Real:
    """Returns the log of the row's sum. The true letter's term is kept apart, to save the others' digits."""
    own, others = out[uint64(first + token)] if token < letters else real(0), 0.0
    for letter in range(letters):
        term = out[uint64(first + letter)]
        others = add(others, float64(real(0) if letter == token else term))
    rest = real(others)
    scale = weight / (own + rest)
    for letter in range(letters):
        out[uint64(first + letter)] *= scale
    if excess:
        out[uint64(first + token)] = -rest * scale
    return log_sum(own, rest) if token < letters else rest


def softmax_in_cache(
    start: Index,
    stop: Index,
    letters: Index,
    together: Index,
    logits: Array,
    evidence: Array,
    tokens: Array,
    weights: Array,
    excess: bool,
    out: Array,
    out_logs: Array,
) -> None:
    """The CPU's loop for `backends.rows.softmax`. An item is `together` rows, so that short ones fill the vectors."""
    for item in range(start, stop):
        low, high = item * together, min((item + 1) * together, len(out_logs))
        if together > 1 or len(weights) == 0 or weights[low] != 0:
            for cell in range(low * letters, high * letters):
                out[uint64(cell)] = logit_at(logits, evidence, cell)
            for row in range(low, high):
                top = real(-inf)
                for letter in range(letters):
                    top = larger(top, out[uint64(row * letters + letter)])
                for letter in range(letters):
                    out[uint64(row * letters + letter)] -= top
                out_logs[row] = out[row * letters + tokens[row]] if len(tokens) > 0 else real(-inf)
            for cell in range(low * letters, high * letters):
                out[uint64(cell)] = exp_or_nan(out[uint64(cell)])
        for row in range(low, high):
            token = tokens[row] if len(tokens) > 0 else letters
            weight = weights[row] if len(weights) > 0 else real(1)
            if weight == 0:
                fill_zeros(row * letters, 0, letters, out)
                out_logs[row] = 0
            else:
                logs = out_logs[row] - scale_row(row * letters, letters, token, weight, excess, out)
                out_logs[row] = real(0) - weight * logs if len(weights) > 0 else logs


def lowest() -> Real:
    if WIDE:
        return real(-1.7976931348623157e308)
    else:
        return real(-3.4028234e38)


def online_sums(
    logits: Array, evidence: Array, first: Index, lane: Index, letters: Index, token: Index
) -> tuple[Real, Real, Real]:
    """In one pass: the token's logit, the row's maximum, and the other letters' sum of exp(logit − maximum).

    It keeps a running maximum, and rescales the running sum whenever that rises (Milakov and Gimelshein, 2018).
    """
    lane_top, others = lowest(), 0.0
    for letter in range(lane, letters, LANES):
        value = logit_at(logits, evidence, first + letter)
        value = real(-inf) if letter == token else value
        ratio = float64(exp(-abs(value - lane_top)))
        others = others * ratio + 1.0 if value > lane_top else others + ratio
        lane_top = larger(lane_top, value)
    own_logit = logit_at(logits, evidence, first + token) if token < letters else real(-inf)
    top = larger(max_lanes(lane_top), own_logit)
    return own_logit, top, real(sum_lanes(others * float64(exp(lane_top - top))))


def softmax_online(
    start: Index,
    stop: Index,
    letters: Index,
    together: Index,
    logits: Array,
    evidence: Array,
    tokens: Array,
    weights: Array,
    excess: bool,
    out: Array,
    out_logs: Array,
) -> None:
    """The GPU's loop, where memory costs more than `exp`: two reads and one write of each logit."""
    for item in range(start + worker(), stop, workers()):
        row, lane = item // LANES, item % LANES
        first, token = row * letters, tokens[row] if len(tokens) > 0 else letters
        weight = weights[row] if len(weights) > 0 else real(1)
        if weight == real(0):
            fill_zeros(first, lane, letters, out)
            out_logs[row] = real(0)
        else:
            own_logit, top, rest = online_sums(logits, evidence, first, lane, letters, token)
            own = exp(own_logit - top)
            scale = weight / (own + rest)
            for letter in range(lane, letters, LANES):
                term = exp(logit_at(logits, evidence, first + letter) - top)
                out[uint64(first + letter)] = (-rest if excess & (letter == token) else term) * scale
            logs = own_logit - top - log_sum(own, rest)
            out_logs[row] = real(0) - weight * logs if len(weights) > 0 else logs
