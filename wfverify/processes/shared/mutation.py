"""Copies of a letter that mutate apart under a rate matrix: what `Discrete` and `MutationOnly` share."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kl_div

from wfverify.backends import rows
from wfverify.backends.device import HOST, Device
from wfverify.kernels.losses import listed_jumps
from wfverify.processes.protocol import PRIOR_GAP
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array, divide, one_hot, pick
from wfverify.processes.shared.jumps import JumpObservation, JumpProcess, slope_of
from wfverify.processes.shared.rate_matrix import Arrivals, RateMatrix
from wfverify.processes.shared.transitions import Exponential, Transitions

FIRST_MUTATIONS = 1e-4
"""τ_min is no earlier than the time by which this share of the fastest letter's copies have mutated."""


class Mutation(JumpProcess):
    def __init__(self, rate_matrix: ArrayLike | Arrivals, copies: int, letters: int | None) -> None:
        self.rates = RateMatrix(rate_matrix, letters)
        given = rate_matrix.rates if isinstance(rate_matrix, Arrivals) else rate_matrix
        self.given = {"rate_matrix": inputs.parameter("rate_matrix", given), "copies": copies, "letters": letters}
        self.rate_matrix = self.rates.matrix
        self.letters, self.states, self.copies = self.rates.letters, self.rates.states, copies
        self.exponential = Exponential(self.rates)
        self.arrivals = self.rates.arrivals

    def transition_matrix(self, tau: float) -> np.ndarray:
        """`exp(tau * rate_matrix)`, for up to 1,024 letters.

        Parameters
        ----------
        tau : float

        Returns
        -------
        array of shape (states, states)
            Row i is the law of one copy that started in state i.

        Examples
        --------
        >>> import numpy as np
        >>> from wfverify import Discrete, rates
        >>> Discrete(rates.absorbing(2)).transition_matrix(np.log(2))[0]
        array([0.5, 0. , 0.5])
        """
        states = np.arange(len(np.asarray(self.rate_matrix)))
        return self.exponential.at(HOST, inputs.times(HOST, float(tau), shortest=0.0)).rows(states)

    def check_forgets(self) -> None:
        classes = self.rates.closed_classes
        if len(classes) > 1:
            raise ValueError(
                f"this process never forgets its start: no jumps lead from state {classes[0][0]} to state "
                f"{classes[1][0]}, or back, or to a state in common"
            )

    @cached_property
    def time_range(self) -> tuple[float, float]:
        self.check_forgets()
        tau_min = FIRST_MUTATIONS / self.rates.fastest
        while self.copies * self._log_overlap(2 * tau_min) < np.log(PRIOR_GAP):
            tau_min *= 2
        tau_max = max(2 * tau_min, 1 / self.rates.fastest)
        while self._prior_kl(tau_max).max() > PRIOR_GAP:
            tau_max *= 1.5
            if tau_max * self.rates.fastest > 2**60:
                raise ValueError("this process never forgets its start in float64: its slowest rate is too small")
        return tau_min, tau_max

    def _log_overlap(self, tau: float) -> float:
        """The log Bhattacharyya coefficient of the two letters that one copy tells apart worst."""
        if self.arrivals is None:
            roots = np.sqrt(self.transition_matrix(tau)[: self.letters])
        else:  # They are the two commonest.
            commonest = np.argsort(self.arrivals[: self.letters])[-2:]
            roots = np.sqrt(self.exponential.at(HOST, np.asarray(tau)).rows(commonest))
        return float(np.log(np.triu(roots @ roots.T, 1).max() + 1e-300))

    def _prior(self, tau: float) -> np.ndarray:
        # With a mask, the KL to the stationary law would be infinite at every time.
        if self.rates.irreducible:
            return self.rates.stationary
        return self.exponential.at(HOST, np.asarray(tau)).push(np.full(self.letters, 1 / self.letters))

    def _prior_kl(self, tau: float) -> np.ndarray:
        prior = self._prior(tau)
        if self.arrivals is None:
            return self.copies * _divergences(self.transition_matrix(tau)[: self.letters], prior).sum(axis=1)
        redraws = self.exponential.at(HOST, np.asarray(tau))
        arrived = redraws.moved * redraws.pi
        usual, own = _divergences(arrived, prior), _divergences(arrived + redraws.keep, prior)
        return self.copies * (usual.sum() - usual + own)[: self.letters]


def _divergences(law: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Each state's term of the KL. Near the prior, log1p keeps the digits that many copies would magnify."""
    excess = np.divide(law - prior, prior, out=np.full_like(law, np.inf), where=np.abs(law - prior) < prior / 2)
    with np.errstate(invalid="ignore"):
        near = prior * ((1 + excess) * np.log1p(excess) - excess)
    return np.where(np.isfinite(excess), near, kl_div(law, prior))


class MutationObservation(JumpObservation):
    wide = True  # Many copies subtract nearly equal numbers, and a general matrix has entries beyond float32's range.
    rules_out = True

    def __init__(
        self, process: Mutation, device: Device, shape: tuple[int, ...], state: Array, tau: Array, dtype: Any
    ) -> None:
        super().__init__(device, process.letters, shape, state, tau, inputs.float_type(dtype))
        self.process, self.transitions = process, process.exponential.at(device, tau)

    def _rates_into(self, state: Array) -> Array:
        """From each other state."""
        device, rates = self.device, self.process.rates
        if rates.arrivals is None:
            return device.resident(rates.into).take(state, axis=0)
        return one_hot(device, state, rates.states, 0.0, device.resident(rates.arrivals)[state])

    def _over_likelihood(self, posterior: Array, state: Array) -> Array:
        """Pushed through the transitions P, this gives the posterior mean of `P[letter, j] / P[letter, state]`."""
        return divide(posterior, self.transitions.columns(state)[..., : self.letters])

    def _listed_loss(self, logits: Array, tokens: Array, groups: list[tuple[Array, Any]]) -> tuple[Array, Array]:
        """For any rates: the loss of one copy in each group's state, times the group's count."""
        device, xp, transitions = self.device, self.device.xp, self.transitions
        posterior, logs = rows.softmax(device, logits, self._evidence(np.float64), tokens)
        truth = transitions.rows(tokens)
        pulls, loss, own_pull = xp.zeros(logits.shape), xp.zeros(tokens.shape), xp.zeros(tokens.shape)
        for state, count in groups:
            forward, weights = self._rates_into(state) * count, self._over_likelihood(posterior, state)
            true = forward * divide(truth, pick(device, truth, state)[..., None])
            slopes = forward * transitions.push(weights)
            # A predicted rate is at least the true letter's posterior times the true one, and equals that under
            # masking, where alone it can underflow.
            device.run_rows(listed_jumps, loss.size, true.shape[-1], (true, logs, slopes, loss, own_pull), np.float64)
            pulls += weights * transitions.pull(forward * slopes)[..., : self.letters]
        return loss, slope_of(pulls + one_hot(device, tokens, self.letters, own_pull), posterior)

    def _legs(self, earlier: Array) -> tuple[Any, Transitions]:
        """The transitions up to the earlier time, and from then to now."""
        exponential = self.process.exponential
        return exponential.at(self.device, earlier), exponential.at(self.device, self.tau - earlier)
