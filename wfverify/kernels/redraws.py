"""Discrete diffusion in which a state is kept with probability exp(−speed τ), or else drawn afresh from π.

Uniform noise and masking are of this kind. A state of `letters` or more is a mask.
"""

from numpy import float64, inf, nan, uint64

from wfverify.kernels.philox import PLAIN, philox
from wfverify.kernels.primitives import LANES, Array, Double, Index, Key, log, real, worker, workers
from wfverify.kernels.rows import draw_letter, first_above, is_flagged, is_shown
from wfverify.kernels.times import decay
from wfverify.kernels.variates import uniform

LEAST_NORMAL = 2.3e-308


def redraw_letters(
    start: Index,
    stop: Index,
    key: Key,
    speed: Double,
    times: Array,
    repeat: Index,
    cdf: Array,
    first_state: Index,
    tokens: Array,
    out: Array,
) -> None:
    """The noisy states. `cdf` is that of π, which is 0 before `first_state`."""
    tau, kept, moved = -1.0, 0.0, 0.0
    for row in range(start + worker(), stop, workers()):
        tau, kept, moved = decay(speed, times, repeat, row, tau, kept, moved)
        high, low, _third, _fourth = philox(key, row, PLAIN, 0)
        level = uniform(high, low)
        # Given that it is under `moved`, the ratio is uniform again, and can choose the new state.
        out[row] = first_above(cdf, first_state, len(cdf) - 1, level / moved) if level < moved else tokens[row]


def log_likelihood(likelihood: Double) -> Double:
    return log(likelihood) if likelihood >= LEAST_NORMAL else -inf


def likelihood_rows(
    start: Index,
    stop: Index,
    letters: Index,
    speed: Double,
    times: Array,
    repeat: Index,
    pi: Array,
    states: Array,
    mask: Array,
    flag: Array,
    logs: bool,
    out: Array,
) -> None:
    """Each state's likelihood from each letter: its logarithm, or else scaled to sum to 1. A hidden row is even."""
    tau, kept, moved = -1.0, 0.0, 0.0
    for item in range(start + worker(), stop, workers()):
        row = item // LANES
        tau, kept, moved = decay(speed, times, repeat, row, tau, kept, moved)
        state = states[row]
        others = moved * pi[state]
        own = others + (kept if state < letters else 0.0)
        if logs:
            own, others = log_likelihood(own), log_likelihood(others)
        else:
            total = own + float64(letters - 1) * others
            own, others = own / total, others / total
        if is_flagged(flag) | (not is_shown(mask, row)):
            own = nan if is_flagged(flag) else 1.0 / float64(letters)
            others = own
        own_value, other_value = real(own), real(others)
        for letter in range(item % LANES, letters, LANES):
            out[uint64(row * letters + letter)] = own_value if letter == state else other_value


def validate_reachable(
    start: Index,
    stop: Index,
    speed: Double,
    times: Array,
    repeat: Index,
    pi: Array,
    states: Array,
    tokens: Array,
    mask: Array,
    out_flag: Array,
) -> None:
    """Sets the flag if a state has probability 0 from its token. See `kernels.validation`."""
    tau, kept, moved = -1.0, 0.0, 0.0
    for row in range(start + worker(), stop, workers()):
        tau, kept, moved = decay(speed, times, repeat, row, tau, kept, moved)
        likelihood = moved * pi[states[row]] + (kept if states[row] == tokens[row] else 0.0)
        if is_shown(mask, row) & (likelihood < LEAST_NORMAL):
            out_flag[0] = 1


def unmasking_rates(
    start: Index, stop: Index, letters: Index, speed: Double, times: Array, repeat: Index, states: Array, out: Array
) -> None:
    """The rate at which the reverse process leaves each mask, and 0 for a letter."""
    tau, kept, moved = -1.0, 0.0, 0.0
    for row in range(start + worker(), stop, workers()):
        tau, kept, moved = decay(speed, times, repeat, row, tau, kept, moved)
        out[row] = real(speed * kept / moved if (states[row] == letters) & (moved > 0.0) else 0.0)


def unmask(
    start: Index,
    stop: Index,
    letters: Index,
    letter_key: Key,
    key: Key,
    speed: Double,
    times: Array,
    repeat: Index,
    earlier: Array,
    earlier_repeat: Index,
    logits: Array,
    states: Array,
    out: Array,
) -> None:
    """A reverse step of masking, which reads the logits only where a mask opens. A row with no law gets −1."""
    tau, kept, moved = -1.0, 0.0, 0.0
    then, kept_then, moved_then = -1.0, 0.0, 0.0
    for item in range(start + worker(), stop, workers()):
        row, lane = item // LANES, item % LANES
        state = states[row]
        if state == letters:
            tau, kept, moved = decay(speed, times, repeat, row, tau, kept, moved)
            then, kept_then, moved_then = decay(speed, earlier, earlier_repeat, row, then, kept_then, moved_then)
            high, low, _third, _fourth = philox(key, row, PLAIN, 0)
            if moved == 0.0:
                state = -1
            elif uniform(high, low) * moved >= moved_then:
                high, low, _third, _fourth = philox(letter_key, row, PLAIN, 0)
                state = draw_letter(logits, row * letters, lane, letters, True, uniform(high, low))
        if lane == 0:
            out[row] = state
