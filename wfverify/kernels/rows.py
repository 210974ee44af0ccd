"""Sums along a row of letters, the softmax, and a draw by inversion.

`LANES` threads share a row: one on the CPU, and on a GPU a warp or a whole block if the row is long. Each
lane writes only the letters that equal its number modulo `LANES`.

A `mask` and a `flag` are those of `Device.row_filter`. An empty mask hides nothing, and an empty flag is not set.
"""

from numpy import float64, inf, nan, uint64

from wfverify.kernels.primitives import (
    LANES,
    MEMORY_BOUND,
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

LINEAR_SEARCH = 32  # Up to so many letters, a search with no branch is the quickest.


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


def is_shown(mask: Array, row: Index) -> bool:
    if len(mask) == 0:
        return True
    return mask[row]


def is_flagged(flag: Array) -> bool:
    if len(flag) == 0:
        return False
    return flag[0] != 0


def fill_row(row: Index, lane: Index, letters: Index, value: Real, out: Array) -> None:
    for letter in range(lane, letters, LANES):
        out[uint64(row * letters + letter)] = value


def read(values: Array, cell: Index) -> Real:
    if BFLOAT16:
        return from_bfloat16(read_only(values, cell))
    else:
        return read_only(values, cell)


def exp_or_nan(value: Real) -> Real:
    """The CPU's `exp` does not pass a NaN on."""
    return exp(value) if value == value else value


def log_sum(own: Real, rest: Real) -> Real:
    """log(own + rest), with the digits of a small `rest`."""
    total = own + rest
    return log(total) + (rest - (total - own)) / total


def normalised(own_logit: Real, rest: Real) -> tuple[Real, Real]:
    """From `online_sums`, with the maximum taken off: one over the sum, and the token's log-probability."""
    own = exp(own_logit)
    return real(1) / (own + rest), own_logit - log_sum(own, rest)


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


def row_weight(weights: Array, mask: Array, flag: Array, row: Index) -> Real:
    """It is 0 for a row that is not worked on."""
    weight = weights[row] if len(weights) > 0 else real(1)
    return weight if is_shown(mask, row) & (not is_flagged(flag)) else real(0)


def finish_softmax(row: Index, lane: Index, letters: Index, weight: Real, logs: Real, excess: bool, out: Array) -> None:
    """Fills a row that was not worked on, or that has no softmax."""
    if (weight == real(0)) | (logs != logs):
        fill_row(row, lane, letters, real(0) if excess else logs + real(1) / real(letters), out)


def softmax_in_cache(
    item: Index,
    letters: Index,
    together: Index,
    logits: Array,
    evidence: Array,
    tokens: Array,
    weights: Array,
    mask: Array,
    flag: Array,
    excess: bool,
    out: Array,
    out_logs: Array,
) -> None:
    """The CPU's way. An item is `together` rows, so that short ones fill the vectors."""
    low, high = item * together, min((item + 1) * together, len(out_logs))
    if together > 1 or row_weight(weights, mask, flag, low) != 0:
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
        weight, logs = row_weight(weights, mask, flag, row), real(nan if is_flagged(flag) else 0.0)
        if weight != 0:
            logs = out_logs[row] - scale_row(row * letters, letters, token, weight, excess, out)
        finish_softmax(row, 0, letters, weight, logs, excess, out)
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
    item: Index,
    letters: Index,
    _together: Index,
    logits: Array,
    evidence: Array,
    tokens: Array,
    weights: Array,
    mask: Array,
    flag: Array,
    excess: bool,
    out: Array,
    out_logs: Array,
) -> None:
    """The GPU's way: two reads and one write of each logit."""
    row, lane = item // LANES, item % LANES
    first, token = row * letters, tokens[row] if len(tokens) > 0 else letters
    weight, logs = row_weight(weights, mask, flag, row), real(nan if is_flagged(flag) else 0.0)
    if weight != real(0):
        own_logit, top, rest = online_sums(logits, evidence, first, lane, letters, token)
        normaliser, logs = normalised(own_logit - top, rest)
        for letter in range(lane, letters, LANES):
            term = exp(logit_at(logits, evidence, first + letter) - top)
            out[uint64(first + letter)] = (-rest if excess & (letter == token) else term) * (weight * normaliser)
    finish_softmax(row, lane, letters, weight, logs, excess, out)
    out_logs[row] = real(0) - weight * logs if len(weights) > 0 else logs


softmax_item = softmax_in_cache  # A constant of a compilation.


def softmax_rows(
    start: Index,
    stop: Index,
    letters: Index,
    together: Index,
    logits: Array,
    evidence: Array,
    tokens: Array,
    weights: Array,
    mask: Array,
    flag: Array,
    excess: bool,
    out: Array,
    out_logs: Array,
) -> None:
    """The entry point of `backends.rows.softmax`."""
    for item in range(start + worker(), stop, workers()):
        softmax_item(item, letters, together, logits, evidence, tokens, weights, mask, flag, excess, out, out_logs)


def mass(value: Real, logs: bool, top: Real) -> Double:
    return float64(exp_or_nan(value - top) if logs else value)


def total_mass(values: Array, first: Index, lane: Index, count: Index, logs: bool) -> tuple[Real, Double]:
    """The sum of weights, or the maximum of logits and their sum of exp(logit − maximum)."""
    if MEMORY_BOUND:  # noqa: SIM102 (cupyx.jit takes a constant condition only alone)
        if logs:
            _own, top, rest = online_sums(values, values, first, lane, count, count)
            return top, float64(rest)
    top, total = lowest(), 0.0
    for letter in range(count if logs else 0):
        top = larger(top, read(values, first + letter))
    for letter in range(lane, count, LANES):
        total = add(total, mass(read(values, first + letter), logs, top))
    return top, sum_lanes(total)


def draw_letter(values: Array, first: Index, lane: Index, letters: Index, logs: bool, level: Double) -> Index:
    """Inverts the CDF of a row of weights or logits. Lane 0 gets the letter, or −1 if the row has no law.

    The range is cut in four until it is short. All parts are summed afresh at each stage, so rounding never leads to a
    letter of weight 0.
    """
    low, count = first, letters
    while count > LINEAR_SEARCH:
        size = (count + 3) >> 2
        top_a, a = total_mass(values, low, lane, size, logs)
        top_b, b = total_mass(values, low + size, lane, size, logs)
        top_c, c = total_mass(values, low + 2 * size, lane, size, logs)
        top_d, d = total_mass(values, low + 3 * size, lane, count - 3 * size, logs)
        top = larger(larger(top_a, top_b), larger(top_c, top_d))
        a *= mass(top_a, True, top)
        b = a + b * mass(top_b, True, top)
        c = b + c * mass(top_c, True, top)
        d = c + d * mass(top_d, True, top)
        if not (d > 0.0) & (d < inf):
            return -1
        level *= d
        if (level < a) | (a == d):
            count, level = size, level / a
        elif (level < b) | (b == d):
            low, count, level = low + size, size, (level - a) / (b - a)
        elif (level < c) | (c == d):
            low, count, level = low + 2 * size, size, (level - b) / (c - b)
        else:
            low, count, level = low + 3 * size, count - 3 * size, (level - c) / (d - c)
    end, top, total = low + count if lane == 0 else low, lowest(), 0.0
    for cell in range(low, end if logs else low):
        top = larger(top, read(values, cell))
    for cell in range(low, end):
        total += mass(read(values, cell), logs, top)
    below, chosen = 0.0, low - first
    for cell in range(low, end - 1):
        below += mass(read(values, cell), logs, top)
        chosen += 1 if (below <= level * total) & (below < total) else 0
    return chosen if (total > 0.0) & (total < inf) else -1
