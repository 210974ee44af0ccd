"""Discrete diffusion: the population of one."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfverify.backends import draws, rows
from wfverify.backends.place import Place
from wfverify.kernels.losses import redrawn_letter
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array, divide, one_hot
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
            self._observation = MaskedObservation
        elif self.arrivals is not None and self.states == self.letters:
            self._observation = RedrawnObservation

    def __repr__(self) -> str:
        return f"Discrete({self.letters} letters, {self.states} states)"

    def _noise(self, place: Place, tokens: Array, tau: Array, rng: Any, dtype: Any) -> Array:
        return self.exponential.at(place, tau).draw(rng, tokens)

    def _observe(self, place: Place, state: Array, tau: Array, dtype: Any) -> "DiscreteObservation":
        shape = np.broadcast_shapes(state.shape, tau.shape)
        state = rows.spread(place, inputs.letters(place, state, self.states, "state"), shape)
        return self._observation(self, place, shape, state, tau, dtype)

    def _sample_prior(self, place: Place, shape: tuple[int, ...], tau: float, rng: Any, dtype: Any) -> Array:
        below = np.cumsum(self._prior(tau))
        uniform = draws.uniform(place, inputs.seed_key(rng), shape)
        return place.xp.asarray(place.xp.searchsorted(place.take(below / below[-1]), uniform, side="right"))

    def _conditional_entropy(self, taus: np.ndarray) -> np.ndarray:
        return self._prior_kl(0.0).mean() - np.array([self._prior_kl(tau).mean() for tau in taus])


class DiscreteObservation(MutationObservation):
    """For any rates."""

    def _log_evidence(self, dtype: np.dtype) -> Array:
        with np.errstate(divide="ignore"):
            return self.place.take(np.log(self.transitions.columns(self.state)[..., : self.letters]), dtype)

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

    def _likelihoods(self) -> tuple[Array, Array, Array]:
        """The state's own letter, the likelihood from it, and that from the others."""
        redraws = self.transitions
        arrived = redraws.moved * redraws.pi[self.state]
        own = arrived + self.place.xp.where(self.state < self.letters, redraws.keep, 0)
        return self.place.xp.minimum(self.state, self.letters - 1), own, arrived

    def _log_evidence(self, dtype: np.dtype) -> Array:
        letter, own, others = self._likelihoods()
        with np.errstate(divide="ignore"):
            return one_hot(self.place, letter, self.letters, np.log(own), np.log(others), dtype)

    def _features(self) -> Array:
        letter, own, others = self._likelihoods()
        every = own + (self.letters - 1) * others
        with np.errstate(invalid="ignore"):
            return one_hot(self.place, letter, self.letters, own / every, others / every, self.dtype)

    def _can_come_from(self, tokens: Array) -> Array:
        letter, own, others = self._likelihoods()
        return self.place.xp.where(tokens == letter, own, others) > 0

    def _loss_rate(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        place, redraws, dtype = self.place, self.transitions, logits.dtype
        slope, logs = rows.softmax(place, logits, tokens=tokens)
        loss = place.xp.empty(tokens.shape, dtype)
        rates = (place.take(array, dtype) for array in (redraws.arrivals, redraws.pi))
        shares = (rows.spread(place, array, tokens.shape, dtype) for array in (redraws.keep, redraws.moved))
        args = (*rates, *shares, tokens, rows.spread(place, self.state, tokens.shape), logs, slope, loss)
        rows.run(place, redrawn_letter, loss.size, self.letters, args, dtype)
        return loss, slope


class MaskedObservation(RedrawnObservation):
    """For masking, where the loss of a jump is the cross-entropy at each mask, times the rate of unmasking."""

    def _loss_rate(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        xp, redraws = self.place.xp, self.transitions
        unmasking = self.process.rates.fastest * divide(redraws.keep, redraws.moved)
        weights = xp.where(self.state == self.letters, unmasking, 0).astype(logits.dtype)
        slope, logs = rows.softmax(self.place, logits, tokens=tokens, excess=True, weights=weights)
        return weights * xp.where(weights > 0, 0 - logs, 0), slope
