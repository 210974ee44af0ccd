"""A population that mutates and does not reproduce. It tends to Gaussian diffusion as it grows."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfverify.backends import draws, rows
from wfverify.backends.device import Device
from wfverify.kernels.losses import redrawn_counts
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array, total
from wfverify.processes.shared.jumps import all_of_one, check_pairs, occupied, read_counts
from wfverify.processes.shared.mutation import Mutation, MutationObservation

MOST_COPIES = 10**9
# Stands for log 0 in a sum, where a count of 0 must cancel it.
RULED_OUT = -1e100


class MutationOnly(Mutation):
    """Copies of a letter, each jumping as in `Discrete`. The state counts the copies in each state.

    Parameters
    ----------
    rate_matrix, letters
        As for `Discrete`, with up to 1,024 letters.
    copies : int
        Up to 1e9.

    Examples
    --------
    >>> from wfverify import rates
    >>> MutationOnly(rates.uniform(3), copies=100).noise(2, 0.0)
    array([  0,   0, 100])
    """

    def __init__(self, rate_matrix: ArrayLike, copies: int, *, letters: int | None = None) -> None:
        copies = inputs.whole_number("copies", copies, 1, MOST_COPIES)
        super().__init__(inputs.parameter("rate_matrix", rate_matrix), copies, letters)
        self.state_axes = (self.states,)

    def __repr__(self) -> str:
        return f"MutationOnly({self.letters} letters, {self.states} states, copies={self.copies})"

    def _noise(self, device: Device, tokens: Array, tau: Array, rng: Any, dtype: Any) -> Array:
        probabilities = self.exponential.at(device, tau).rows(tokens)
        return draws.multinomial(device, inputs.seed_key(rng), device.xp.full((), self.copies), probabilities)

    def _observe(self, device: Device, state: Array, tau: Array, dtype: Any) -> "CountObservation":
        counts = read_counts(device, state, tau, self.copies)
        redrawn = self.arrivals is not None and self.arrivals.all() and self.states == self.letters
        return (RedrawnCounts if redrawn else CountObservation)(self, device, counts.shape[:-1], counts, tau, dtype)

    def _sample_prior(self, device: Device, shape: tuple[int, ...], tau: float, rng: Any, dtype: Any) -> Array:
        prior = device.xp.broadcast_to(device.take(self._prior(tau)), (*shape, self.states))
        return draws.multinomial(device, inputs.seed_key(rng), self.copies, prior)

    def _blank_state(self) -> np.ndarray:
        return all_of_one(self.states, self.copies)


class CountObservation(MutationObservation):
    """For any rates."""

    @cached_property
    def _groups(self) -> list[tuple[Array, Array]]:
        return [(state, count[..., None]) for state, count in occupied(self.device, self.state)]

    def _log_evidence(self, dtype: np.dtype) -> Array:
        if dtype != np.float64:
            return self._evidence(np.float64).astype(dtype)
        xp, counts = self.device.xp, self.state
        # Measured from the best fit to the counts, the evidence for likely letters stays small for any `copies`.
        logs = -total(counts * xp.log(xp.maximum(counts, 1) / self.process.copies))[..., None]
        for state, count in self._groups:
            probabilities = self.transitions.columns(state)[..., : self.letters]
            logs = logs + count * xp.where(probabilities > 0, xp.log(probabilities + 1e-300), RULED_OUT)
        return xp.where(logs < RULED_OUT / 2, -np.inf, logs)

    def _loss_rate(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        return self._listed_loss(logits, tokens, self._groups)

    def _reverse_jumps(self, posterior: Array) -> tuple[Array, Array]:
        xp, states = self.device.xp, self.process.states
        check_pairs(self.state)
        scores = [self.transitions.push(self._over_likelihood(posterior, xp.asarray(held))) for held in range(states)]
        leaving, joined = self.state[..., :, None], self.state[..., None, :] + 1
        score = xp.stack(scores, axis=-2) * leaving / joined * (1 - xp.eye(states))
        return score, joined * self.device.resident(self.process.rates.into)

    def _step_back(self, letter: Array, earlier: Array, rng: np.random.Generator) -> Array:
        device, (first_leg, since) = self.device, self._legs(earlier)
        before = first_leg.rows(letter)
        counts = device.xp.zeros(before.shape, np.int64)
        for state, count in self._groups:
            weights = device.xp.where(count > 0, before * since.columns(state), 1)
            counts += draws.multinomial(device, inputs.seed_key(rng), count[..., 0], weights)
        return counts


class RedrawnCounts(CountObservation):
    """For uniform and `towards` rates with no zero in π. A letter's evidence rests on its own count alone."""

    def _log_evidence(self, dtype: np.dtype) -> Array:
        xp, redraws = self.device.xp, self.transitions
        arrived = redraws.moved[..., None] * redraws.pi
        logs = self.state * xp.log1p(redraws.keep[..., None] / xp.maximum(arrived, 1e-300))
        logs -= logs.max(axis=-1, keepdims=True)
        xp.copyto(logs, -np.inf, where=(redraws.moved == 0)[..., None] & (self.state < self.process.copies))
        return logs.astype(dtype, copy=False)

    def _loss_rate(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        device, redraws = self.device, self.transitions
        shares = (rows.expand(device, array, tokens.shape) for array in (redraws.keep, redraws.moved))
        rates = (redraws.speed * redraws.pi, redraws.pi, *shares)
        return self._summed_over_pairs(redrawn_counts, logits, tokens, rates)
