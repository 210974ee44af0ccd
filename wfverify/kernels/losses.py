"""Each loss rate at a position, with its slope in the logits. `kernels.rows` says how threads share a row.

For a loss L of probabilities p = softmax(logits), a letter's *pull* is p ∂L/∂p, and its slope is pull − p Σ pull.
"""

from numpy import float64, int32, uint64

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
    log,
    min,
    quotient,
    read_only,
    real,
    sum_lanes,
    sync_lanes,
    worker,
    workers,
)
from wfverify.kernels.rows import add, fill_row, normalised, online_sums, read, softmax_item
from wfverify.kernels.times import decay

# A constant of a compilation.
UNEVEN = True  # π differs between letters, and so must be read for each.

NARROW_SUM = 2048  # A lane may sum so many terms in float32, where twice as many fit a vector.


def least_ratio() -> Real:
    """Below this share of the true rate, a predicted one may have lost its digits to underflow."""
    if WIDE:
        return real(1e-230)
    else:
        return real(1e-28)


def jump_loss(actual: Real, predicted: Real, log_small: Real) -> Real:
    """`r log(r/r̂) − r + r̂`, for a true reverse rate r and a predicted one. `log_small` stands for a tiny log(r̂/r)."""
    ratio = quotient(predicted, actual)
    small = predicted < least_ratio() * actual
    ordinary = ratio < real(1) / least_ratio()
    logs = log(ratio if ordinary & (not small) else real(1))
    loss = actual * (ratio - real(1) - (log_small if small else logs))
    return loss if ordinary else predicted


def jump_pull(actual: Real, predicted: Real, part: Real) -> Real:
    """The derivative of `jump_loss` in the logarithm of `part` of the predicted rate. A tiny rate is all one part."""
    share = quotient(part, predicted)
    return part - actual * (share if predicted > least_ratio() * actual else real(1))


def listed_jumps(
    start: Index,
    stop: Index,
    states: Index,
    actual: Array,
    log_small: Array,
    out: Array,
    out_loss: Array,
    out_lost: Array,
) -> None:
    """Adds to the loss. The predicted rates in `out` become its slopes; a tiny one's pull goes to `out_lost`."""
    for item in range(start + worker(), stop, workers()):
        row, lane = item // LANES, item % LANES
        loss, lost, small = 0.0, 0.0, log_small[row]
        for state in range(lane, states, LANES):
            cell = uint64(row * states + state)
            rate, predicted = actual[cell], out[cell]
            tiny = predicted <= least_ratio() * rate
            loss = add(loss, jump_loss(rate, predicted, small))
            lost = add(lost, rate if tiny else 0.0)
            out[cell] = 1.0 if tiny else jump_pull(rate, predicted, 1.0)
        loss, lost = sum_lanes(loss), sum_lanes(lost)
        if lane == 0:
            out_loss[row] += loss
            out_lost[row] -= lost


def softmax_at(logits: Array, softmax: Array, cell: Index, top: Real, normaliser: Real) -> Real:
    if MEMORY_BOUND:
        return exp(read(logits, cell) - top) * normaliser
    else:
        return softmax[uint64(cell)]


def redrawn_letter(
    start: Index,
    stop: Index,
    letters: Index,
    speed: Double,
    times: Array,
    repeat: Index,
    pi: Array,
    tokens: Array,
    states: Array,
    logits: Array,
    logs: Array,
    out: Array,
    out_loss: Array,
) -> None:
    """One letter that is kept, or drawn afresh from π. `out` gets the slopes.

    Unless MEMORY_BOUND, `out` holds softmax(logits), and `logs` its logarithm at the tokens.
    """
    tau, keep, moved = -1.0, 0.0, 0.0
    for item in range(start + worker(), stop, workers()):
        row, lane = item // LANES, item % LANES
        tau, keep, moved = decay(speed, times, repeat, row, tau, keep, moved)
        first, token, state = row * letters, int32(tokens[row]), int32(states[row])
        if MEMORY_BOUND:
            own_logit, top, rest = online_sums(logits, logits, first, lane, letters, token)
            normaliser, own_log = normalised(own_logit - top, rest)
        else:
            top, normaliser, own_log = real(0), real(1), logs[row]
        kept, fresh = real(keep), real(moved)
        arrived, held = fresh * pi[state], kept * softmax_at(logits, out, first + state, top, normaliser)
        true_scale, scale, log_small = real(0), real(0), real(0)
        if arrived > 0:
            true_scale = real(speed) * pi[state] / (arrived + (kept if token == state else real(0)))
            scale = real(speed) * pi[state] / (arrived + held)
            if fresh * pi[token] < real(1e-15):  # Else no predicted rate can be tiny.
                log_small = own_log + log(scale / true_scale)
        loss, pulls, excess, redrawn = 0.0, 0.0, 0.0, fresh * pi[0]
        for low in range(0, letters, NARROW_SUM * LANES):
            some_loss, some_pulls, some_excess = real(0), real(0), real(0)
            for letter in range(low + lane, min(low + NARROW_SUM * LANES, letters), LANES):
                part = scale * kept * softmax_at(logits, out, first + letter, top, normaliser)
                if UNEVEN:
                    redrawn = fresh * read_only(pi, letter)
                actual = true_scale * (redrawn + (kept if int32(letter) == token else real(0)))
                predicted, stays = part + scale * redrawn, int32(letter) == state
                term, pull = jump_loss(actual, predicted, log_small), jump_pull(actual, predicted, part)
                some_loss = add(some_loss, real(0) if stays else term)
                some_pulls = add(some_pulls, real(0) if stays else pull)
                some_excess = add(some_excess, real(0) if stays else predicted - actual)
            loss, pulls, excess = loss + some_loss, pulls + some_pulls, excess + some_excess
        # Every predicted rate is divided by the probability of the present state.
        own_pull = -real(sum_lanes(excess)) * held / (arrived + held) if arrived > 0 else real(0)
        total = real(sum_lanes(pulls)) + own_pull
        for letter in range(lane, letters, LANES):
            probability = softmax_at(logits, out, first + letter, top, normaliser)
            part = scale * kept * probability
            if UNEVEN:
                redrawn = fresh * read_only(pi, letter)
            actual = true_scale * (redrawn + (kept if int32(letter) == token else real(0)))
            pull = jump_pull(actual, part + scale * redrawn, part)
            out[uint64(first + letter)] = (own_pull if int32(letter) == state else pull) - probability * total
        out_loss[row] = real(sum_lanes(loss))


def redrawn_counts(
    start: Index,
    stop: Index,
    letters: Index,
    arrivals: Array,
    pi: Array,
    keep: Array,
    moved: Array,
    tokens: Array,
    counts: Array,
    posterior: Array,
    out_pulls: Array,
    out_loss: Array,
) -> None:
    """Many copies of `redrawn_letter`, for a π with no zero. Adds to the pulls, up to a multiple of the posterior."""
    for item in range(start + worker(), stop, workers()):
        row, lane = item // LANES, item % LANES
        first, token, kept, fresh = row * letters, tokens[row], keep[row], moved[row]
        loss = 0.0
        for state in range(letters):
            count, arrived, own = counts[first + state], fresh * pi[state], posterior[first + state]
            if (count > 0) & (arrived > 0):
                others = 0.0
                for letter in range(lane, letters, LANES):
                    probability = posterior[uint64(first + letter)]
                    others = add(others, 0.0 if letter == state else probability)
                rate = float64(count) * arrivals[state]
                mean_inverse = sum_lanes(others) / arrived + own / (arrived + kept)
                true_scale, scale = rate / (arrived + (kept if token == state else 0.0)), rate * kept / arrived
                shared = 0.0
                for letter in range(lane, letters, LANES):
                    cell, redrawn = uint64(first + letter), fresh * pi[uint64(letter)]
                    part, actual = scale * posterior[cell], true_scale * (redrawn + (kept if letter == token else 0.0))
                    predicted = part + rate * mean_inverse * redrawn
                    slope = 0.0 if letter == state else jump_pull(actual, predicted, 1.0)
                    loss = add(loss, 0.0 if letter == state else jump_loss(actual, predicted, 0.0))
                    shared = add(shared, slope * redrawn)
                    out_pulls[cell] += slope * part
                shared = sum_lanes(shared)
                if state % LANES == lane:
                    out_pulls[first + state] -= shared * scale * own / (arrived + kept)
        out_loss[row] = sum_lanes(loss)


def moran_counts(
    start: Index,
    stop: Index,
    letters: Index,
    alpha: Array,
    tokens: Array,
    counts: Array,
    lost: Array,
    gained: Array,
    posterior: Array,
    out_pulls: Array,
    out_loss: Array,
) -> None:
    """The reverse jump of an individual from i to j has the rate `n_i (α_j + n_j) / 2`, times the factor by which it
    changes the evidence for the true letter: `1 − lost` if that is i, `1 + gained` if it is j, and else 1.
    """
    for item in range(start + worker(), stop, workers()):
        row, lane = item // LANES, item % LANES
        first, token = row * letters, tokens[row]
        loss = 0.0
        for source in range(letters):
            if counts[first + source] > 0:
                down = posterior[first + source] * lost[first + source]
                true_down = lost[first + source] if source == token else 0.0
                half, slopes = 0.5 * counts[first + source], 0.0
                for letter in range(lane, letters, LANES):
                    cell = uint64(first + letter)
                    neutral, gain = half * (alpha[uint64(letter)] + counts[cell]), gained[cell]
                    neutral, up = 0.0 if letter == source else neutral, posterior[cell] * gain
                    actual, predicted = 1.0 - true_down + (gain if letter == token else 0.0), 1.0 - down + up
                    slope = neutral * jump_pull(actual, predicted, 1.0)
                    loss = add(loss, neutral * jump_loss(actual, predicted, 0.0))
                    slopes = add(slopes, slope)
                    out_pulls[cell] += slope * up
                slopes = sum_lanes(slopes)
                if source % LANES == lane:
                    out_pulls[first + source] -= slopes * down
        out_loss[row] = sum_lanes(loss)


def store_loss(row: Index, lane: Index, letters: Index, loss: Real, out: Array, out_loss: Array) -> None:
    """The slopes of a NaN are zeroed, in case the caller goes on to leave it out."""
    if loss != loss:
        fill_row(row, lane, letters, real(0), out)
    if lane == 0:
        out_loss[row] = loss


def embedded_point(
    start: Index,
    stop: Index,
    letters: Index,
    first_row: Index,
    times: Array,
    repeat: Index,
    tokens: Array,
    logs: Array,
    overlaps: Array,
    out: Array,
    out_loss: Array,
) -> None:
    """The scaled square of the miss in the embedding. `overlaps` are the miss's products with each letter's point.

    `out` holds the posterior less the true letter's indicator, and gets the slopes. Where `logs` is 0 or NaN, so is the
    loss.
    """
    tau, left, variance = -1.0, 0.0, 0.0
    for item in range(start + worker(), stop, workers()):
        row, lane = item // LANES, item % LANES
        loss = abs(logs[row])
        if loss > real(0):
            tau, left, variance = decay(2.0, times, repeat, first_row + row, tau, left, variance)
            first, scale, squares = row * letters, real(left / variance / variance), 0.0
            own = uint64(first + tokens[row])
            overlap = overlaps[own]
            for letter in range(lane, letters, LANES):
                cell = uint64(first + letter)
                squares = add(squares, float64(out[cell] * (overlaps[cell] - overlap)))
            square = abs(real(sum_lanes(squares)))
            for letter in range(lane, letters, LANES):
                cell = uint64(first + letter)
                out[cell] *= real(2) * scale * (read_only(overlaps, cell) - overlap - square)
            if tokens[row] % LANES == lane:
                out[own] = real(-2) * scale * square * exp(logs[row])
            loss = scale * square
        store_loss(row, lane, letters, loss, out, out_loss)


def score_error(drift: Real, x: Real, mean: Real) -> Real:
    score = quotient(drift, x)
    return (score if x > real(0) else real(0)) - mean


def score_variance(
    first: Index, lane: Index, letters: Index, token: Index, own_log: Real, x: Array, lineages: Array, out: Array
) -> Real:
    """The variance, under the frequencies x, of the error in the score: a form that is never negative.

    `out` holds the posterior less the true letter's indicator, and gets the slopes of half the variance.
    """
    own = uint64(first + token)
    own_drift = out[own] * lineages[own]
    drifts = 0.0
    for letter in range(lane, letters, LANES):
        cell = uint64(first + letter)
        drifts = add(drifts, float64(out[cell] * lineages[cell]))
    mean, squares = real(sum_lanes(drifts)), 0.0
    for letter in range(lane, letters, LANES):
        cell = uint64(first + letter)
        error = score_error(out[cell] * lineages[cell], x[cell], mean)
        squares = add(squares, float64(x[cell] * error * error))
    variance = real(sum_lanes(squares))
    # The loss is quadratic in `out`, so the posterior mean of its slopes is the true letter's plus twice the loss.
    mean_slope = lineages[own] * score_error(own_drift, x[own], mean) + variance
    for letter in range(lane, letters, LANES):
        cell = uint64(first + letter)
        count = read_only(lineages, cell)
        out[cell] *= count * score_error(out[cell] * count, read_only(x, cell), mean) - mean_slope
    if token % LANES == lane:
        out[own] = -variance * exp(own_log)
    return variance


def simplex_point(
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
    x: Array,
    lineages: Array,
    out_loss: Array,
) -> None:
    """`softmax_rows`, and then half the `score_variance` while the rows are in the cache."""
    for item in range(start + worker(), stop, workers()):
        softmax_item(item, letters, together, logits, evidence, tokens, weights, mask, flag, excess, out, out_logs)
        sync_lanes()
        low, lane = item // LANES * together, item % LANES
        for row in range(low, min(low + together, len(out_loss))):
            loss = abs(out_logs[row])  # If that is 0 or NaN, so is the loss.
            if loss > real(0):
                loss = real(0.5) * score_variance(row * letters, lane, letters, tokens[row], -loss, x, lineages, out)
            store_loss(row, lane, letters, loss, out, out_loss)
