"""Stratified times for a training step, and how far a letter has decayed by a row's time."""

from numpy import float64, int64

from wfverify.kernels.philox import TIMES, philox
from wfverify.kernels.points import broadcast
from wfverify.kernels.primitives import Array, Double, Index, Key, exp, expm1, max, min, worker, workers
from wfverify.kernels.rows import first_above
from wfverify.kernels.variates import uniform


def decay(
    speed: Double, times: Array, repeat: Index, row: Index, tau: Double, kept: Double, lost: Double
) -> tuple[Double, Double, Double]:
    """A row's τ, exp(−speed τ) and 1 − exp(−speed τ). It is given those of the row before, which often has its time."""
    own = times[broadcast(row, repeat, len(times))]
    if own == tau:
        return tau, kept, lost
    return own, exp(-speed * own), -expm1(-speed * own)


def stratified_uniform(key: Key, row: Index, count: Index, stride: Index) -> Double:
    """Uniform on (0, 1), in a stratum that no other row has. `stride` is coprime to `count`.

    The strata go round in strides from a random one. Unlike a shuffle, that needs no exchange between threads.
    """
    high, low, _third, _fourth = philox(key, count, TIMES, 0)
    stratum = (int64(uniform(high, low) * float64(count)) + stride * row) % count
    high, low, _third, _fourth = philox(key, row, TIMES, 0)
    return (float64(stratum) + uniform(high, low)) / float64(count)


def time_quantiles(
    start: Index,
    stop: Index,
    key: Key,
    stride: Index,
    levels: Array,
    below: Array,
    log_starts: Array,
    growths: Array,
    tau_min: Double,
    tau_max: Double,
    out: Array,
    out_weights: Array,
) -> None:
    """Inverts a CDF that is piecewise linear in log τ, at the `levels` or, if there are none, at stratified ones."""
    for row in range(start + worker(), stop, workers()):
        level = levels[row] if len(levels) > 0 else stratified_uniform(key, row, len(out), stride)
        cell = first_above(below, 1, len(below), level) - 1
        tau = min(max(exp(log_starts[cell] + growths[cell] * (level - below[cell])), tau_min), tau_max)
        out[row] = tau
        out_weights[row] = tau * growths[cell]
