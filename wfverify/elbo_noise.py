"""The noise under which the ELBO is estimated with little variance: stratified times, and a control variate."""

import math
from dataclasses import dataclass

import numpy as np

from wfverify.backends.device import HOST, Device
from wfverify.processes.discrete import Discrete
from wfverify.processes.protocol import Process
from wfverify.processes.shared.algebra import Array
from wfverify.processes.shared.times import TimeLaw

END_SHARE = 1 / 8
"""This share of the rows is noised to τ_min, for the reconstruction term. Masking needs no such rows."""
MEMORY = 1 / 8
"""A baseline forgets by a factor of e over this share of the passes."""
POOLED = 0.02
"""The weight, in losses seen, with which a position's baseline leans towards its sequence's."""
LEAST_PASSES, MOST_TOKENS = 6, 2**24
"""With fewer passes a baseline adds more noise than it removes. With more tokens it is not worth its memory."""


@dataclass(frozen=True)
class Noise:
    """Noisy rows. The sum of a row's losses, times its weight, is an unbiased estimate of its first two terms."""

    state: Array
    tau: np.ndarray
    """Shape (rows, 1). This and all below are on the host."""
    at_end: np.ndarray
    """The rows whose loss is the reconstruction, and not the rate."""
    weight: np.ndarray
    changed: np.ndarray | None = None
    """For `Discrete`, the scored positions that no longer hold their letter."""
    unit: np.ndarray | None = None
    """The size of the loss at such a position. Their ratio changes slowly with τ."""
    control: np.ndarray | None = None
    """`weight * unit * changed`, less its mean given the row's share."""


def stratify(some: range, passes: int, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For some of the passes, a number in [0, 1) for each sequence, which sets its time. Shape (passes, sequences).

    Each pair of passes has its own stratum, from the top down. In a pass, a group's numbers divide that stratum evenly.
    """
    sizes, shape = np.bincount(groups), (len(some), len(groups))
    parts = np.argsort(groups + rng.random(shape), axis=1) - (np.cumsum(sizes) - sizes)[groups]
    strata = (passes - 1 - np.array(some)[:, None]) // 2
    return (strata + (parts + rng.random(shape)) / sizes[groups]) / (passes // 2)


def draw_noise(
    device: Device,
    process: Process,
    tokens: Array,
    scored: np.ndarray,
    shares: np.ndarray,
    law: TimeLaw,
    rng: np.random.Generator,
) -> Noise:
    """Each row's time rises with its share."""
    if process.masking_rate:
        return _draw_masks(device, process, tokens, scored, shares, law, rng)
    at_end = shares < END_SHARE
    tau, weight = law.quantile(np.maximum(shares - END_SHARE, 0) / (1 - END_SHARE))
    tau, weight = tau[:, None], np.where(at_end, 1 / END_SHARE, weight / (1 - END_SHARE))
    state = process.noise(tokens, tau, rng=rng, dtype=np.float64)
    if not isinstance(process, Discrete) or process.arrivals is None:
        return Noise(state, tau, at_end, weight)
    # Most of the loss is at changed letters, and goes as one over their probability.
    redraws, counted = process.exponential.at(HOST, tau), scored & ~at_end[:, None]
    probability, changed = redraws.moved * (1 - redraws.pi[device.host(tokens)]), device.host(state != tokens) & counted
    unit = process.arrivals.sum() * redraws.keep / redraws.moved
    return Noise(state, tau, at_end, weight, changed, unit, weight[:, None] * unit * (changed - probability * counted))


def _draw_masks(
    device: Device,
    process: Process,
    tokens: Array,
    scored: np.ndarray,
    shares: np.ndarray,
    law: TimeLaw,
    rng: np.random.Generator,
) -> Noise:
    """The share sets the number of masks k, and τ is the time at which the k-th letter is masked.

    The ELBO sums, over the letters that are masked by τ_max, the cross-entropy of each at the time when it is masked,
    or at τ_min if that is later. Given the state, any of its masks is as likely to be the newest, so their mean serves.
    """
    rate, rows = process.masking_rate, np.arange(len(scored))
    masking_times = rng.exponential(1 / rate, scored.shape)
    ordered = np.sort(np.where(scored, masking_times, np.inf), axis=1)
    count = np.sum(ordered <= law.tau_max, axis=1)
    newest = ordered[rows, np.minimum(shares * count, count - 1).astype(int)]
    tau, at_end = np.clip(newest, law.tau_min, law.tau_max)[:, None], newest < law.tau_min
    masked = masking_times <= tau
    changed = masked & scored
    each = (count / np.maximum(changed.sum(axis=1), 1))[:, None]
    # The loss rate is the cross-entropy times the rate of unmasking. A row with no mask has weight 0 at any time.
    unit = np.where((at_end | (count == 0))[:, None], 1, rate / np.expm1(np.minimum(rate * tau, 700)))
    control = each * changed + math.expm1(-rate * law.tau_max) * scored
    state = device.xp.where(device.take(masked), process.letters, tokens)
    return Noise(state, tau, at_end, (each / unit)[:, 0], changed, unit, control)


class Baseline:
    """Each position's mean loss when changed, over the last few passes.

    Most of the variance comes from which positions are changed, since their losses differ. Taking off the control times
    this baseline removes that part. Only earlier passes enter it, so it adds no bias and no correlation.
    """

    def __init__(self, shape: tuple[int, ...], passes: int) -> None:
        self.shape, self.decay = shape, math.exp(-1 / max(MEMORY * passes, 2))
        self.used = passes >= LEAST_PASSES and math.prod(shape) <= MOST_TOKENS
        self.sums: np.ndarray | None = None
        """Of the losses and of their number, shape (2, sequences, length)."""

    def correction(self, rows: slice, passes: int, noise: Noise, losses: np.ndarray) -> np.ndarray | float:
        """What to take off each row's estimate. The rows are these sequences, in several passes one after another."""
        if not self.used or noise.changed is None or noise.unit is None or noise.control is None:
            return 0.0
        if self.sums is None:
            self.sums = np.zeros((2, *self.shape))
        with np.errstate(invalid="ignore", divide="ignore"):
            values = losses / noise.unit
        seen = noise.changed & np.isfinite(values)
        news = np.stack([np.where(seen, values, 0), seen]).reshape(2, passes, -1, self.shape[1])
        sums, before = self.sums[:, rows], np.empty_like(news)
        for index in range(passes):
            before[:, index] = sums
            sums *= self.decay
            sums += news[:, index]
        totals, counts = before.reshape(2, *losses.shape)
        pooled = totals.sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), POOLED)
        return np.sum(noise.control * (totals + POOLED * pooled) / (counts + POOLED), axis=1)
