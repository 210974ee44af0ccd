"""Discrete diffusion: the population of one."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfverify.backends import draws, rows
from wfverify.backends.device import Device, RowFilter
from wfverify.backends.layout import broadcast_shapes, flatten
from wfverify.kernels import redraws
from wfverify.kernels.losses import redrawn_letter
from wfverify.processes.observation import NO_POSTERIOR
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array
from wfverify.processes.shared.mutation import Mutation, MutationObservation
from wfverify.processes.shared.rate_matrix import Arrivals


class Discrete(Mutation):
    """One letter that jumps from state to state. The state is an integer.

    Parameters
    ----------
    rate_matrix : array of shape (states, states)
        Entry [i, j] is the rate from i to j, and rows sum to 0. `wfverify.rates` makes the usual ones.
    letters : int, optional
        Only the first `letters` states occur in data. By default all do, but for a last state that is entered and
        never left, which is a mask.

    Examples
    --------
    >>> from wfverify import rates
    >>> Discrete(rates.absorbing(50_257))
    Discrete(50257 letters, 50258 states)
    """

    def __init__(self, rate_matrix: ArrayLike | Arrivals, *, letters: int | None = None) -> None:
        super().__init__(rate_matrix, 1, letters)
        self._observation = DiscreteObservation
        if self.arrivals is not None and not self.arrivals[: self.letters].any() and self.states == self.letters + 1:
            self._observation, self.masking_rate = MaskedObservation, float(self.arrivals[-1])
        elif self.arrivals is not None and self.states == self.letters:
            self._observation = RedrawnObservation

    def __repr__(self) -> str:
        return f"Discrete({self.letters} letters, {self.states} states)"

    def _noise(self, device: Device, tokens: Array, tau: Array, rng: Any, dtype: Any) -> Array:
        return self.exponential.at(device, tau).draw(rng, tokens)

    def _read_state(self, device: Device, state: Array, mask: Array | None, tau: inputs.Times) -> Array:
        return inputs.letters(device, state, self.states, "state", mask, tau)

    def _observe(self, device: Device, state: Array, tau: Array, dtype: Any) -> "DiscreteObservation":
        shape = broadcast_shapes(state.shape, tau.shape)
        return self._observation(self, device, shape, rows.expand(device, state, shape), tau, dtype)

    def _sample_prior(self, device: Device, shape: tuple[int, ...], tau: float, rng: Any, dtype: Any) -> Array:
        below = np.cumsum(self._prior(tau))
        uniform = draws.uniform(device, inputs.seed_key(rng), shape)
        return device.xp.asarray(device.xp.searchsorted(device.take(below / below[-1]), uniform, side="right"))

    def _conditional_entropy(self, taus: np.ndarray) -> np.ndarray:
        return self._prior_kl(0.0).mean() - np.array([self._prior_kl(tau).mean() for tau in taus])


class DiscreteObservation(MutationObservation):
    """For any rates."""

    def _log_evidence(self, dtype: np.dtype) -> Array:
        with np.errstate(divide="ignore"):
            return self.device.take(np.log(self.transitions.columns(self.state)[..., : self.letters]), dtype)

    def _loss_rate(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        return self._listed_loss(logits, tokens, [(self.state, 1.0)])

    def _reverse_jumps(self, posterior: Array) -> tuple[Array, Array]:
        return self.transitions.push(self._over_likelihood(posterior, self.state)), self._rates_into(self.state)

    def _step_back(self, letter: Array, earlier: Array, rng: np.random.Generator) -> Array:
        before, since = self._legs(earlier)
        return before.bridge(since, rng, letter, self.state)


class RedrawnObservation(DiscreteObservation):
    """For uniform and `towards` rates. The state's likelihood is the same from all letters but its own."""

    wide = False
    reads_bfloat16 = True

    def _likelihoods(self, dtype: np.dtype, shown: RowFilter, logs: bool) -> Array:
        device, out = self.device, self.device.xp.empty((*self.shape, self.letters), dtype)
        args = (*self.transitions.timing(self.shape), self.transitions.pi, self.state, *shown, logs, out)
        device.run_rows(redraws.likelihood_rows, self.state.size, self.letters, args, dtype)
        return out

    def _log_evidence(self, dtype: np.dtype) -> Array:
        return self._likelihoods(dtype, self.device.no_filter(), logs=True)

    def _features(self, shown: RowFilter) -> Array:
        return self._likelihoods(self.dtype, shown, logs=False)

    def _validate_reachable(self, device: Device, tokens: Array) -> None:
        flag, state = device.flag(), rows.expand(device, self.state, tokens.shape)
        mask = device.absent(np.bool_) if self.mask is None else rows.expand(device, self.mask, tokens.shape).ravel()
        args = (*self.transitions.timing(tokens.shape), self.transitions.pi, state.ravel(), tokens.ravel(), mask, flag)
        device.run(redraws.validate_reachable, tokens.size, args, 1)
        device.raise_if(flag, partial(super()._validate_reachable, device, tokens))

    def _loss_rate(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        device, tables, dtype = self.device, self.transitions.tables, rows.float_type(logits)
        if device.is_gpu:
            slope, logs = device.xp.empty(logits.shape, dtype), device.absent(dtype)
        else:
            slope, logs = rows.softmax(device, logits, tokens=tokens)
        loss, state = device.xp.empty(tokens.shape, dtype), rows.expand(device, self.state, tokens.shape)
        pi = device.resident(tables.narrow_pi if dtype == np.float32 else tables.pi)
        args = (*self.transitions.timing(tokens.shape), pi, tokens, state, logits, logs, slope, loss)
        constants = {"BFLOAT16": logits.dtype == np.uint16, "UNEVEN": tables.uneven}
        device.run_rows(redrawn_letter, loss.size, self.letters, args, dtype, **constants)
        return loss, slope


class MaskedObservation(RedrawnObservation):
    """For masking, where the loss of a jump is the cross-entropy at each mask, times the rate of unmasking."""

    def _filtered_loss(self, logits: Array, tokens: Array, shown: RowFilter) -> tuple[Array, Array]:
        device, state = self.device, rows.expand(self.device, self.state, tokens.shape)
        weights = device.xp.empty(tokens.shape, rows.float_type(logits))
        args = (self.letters, *self.transitions.timing(tokens.shape), state.ravel(), weights.ravel())
        device.run(redraws.unmasking_rates, weights.size, args, 1, weights.dtype)
        slope, loss = rows.softmax(device, logits, tokens=tokens, excess=True, weights=weights, shown=shown)
        return loss, slope

    def _reverse_step(
        self, device: Device, shape: tuple[int, ...], logits: Array, earlier: Array, guidance: Array | None, rng: Any
    ) -> Array:
        """Choose the masks that open, and draw letters for those alone. A seed gives the general step's draws."""
        if guidance is not None:
            return super()._reverse_step(device, shape, logits, earlier, guidance, rng)
        logits, state = rows.expand(device, logits, (*shape, self.letters)), rows.expand(device, self.state, shape)
        out, rng, dtype = device.xp.empty(shape, np.int64), inputs.generator(rng), rows.float_type(logits)
        times = (*self.transitions.timing(shape), *flatten(device, earlier, shape))
        args = (inputs.seed_key(rng), inputs.seed_key(rng), *times, logits, state, out)
        device.run_rows(redraws.unmask, out.size, self.letters, args, dtype, BFLOAT16=logits.dtype == np.uint16)
        if not device.holds(out >= 0):
            raise ValueError(NO_POSTERIOR)
        return out
