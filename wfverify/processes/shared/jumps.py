"""What the processes that jump have in common: their reverse rates, and states that are counts."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from wfverify.backends import rows
from wfverify.backends.device import Device
from wfverify.backends.layout import broadcast_shapes
from wfverify.hints import Numbers, SameKind
from wfverify.processes.observation import Observation
from wfverify.processes.protocol import Process
from wfverify.processes.shared.algebra import Array, total

MOST_PAIRS = 2**28


class JumpObservation(Observation):
    @abstractmethod
    def _reverse_jumps(self, posterior: Array) -> tuple[Array, Array]:
        """The concrete score of each neighbouring state, and the forward rate from that state to this one."""

    def _summed_over_pairs(
        self, kernel: Callable[..., None], logits: Array, tokens: Array, before: tuple[Array, ...], *after: Array
    ) -> tuple[Array, Array]:
        """Run a loss on counts, whose arguments are `before`, the tokens, the counts, `after` and the posterior."""
        device = self.device
        posterior, _ = rows.softmax(device, logits, self._evidence(np.float64))
        pulls, loss = device.xp.zeros(logits.shape), device.xp.empty(tokens.shape)
        cells = [rows.expand(device, array, logits.shape) for array in (self.state, *after)]
        args = (*before, tokens, *cells, posterior, pulls, loss)
        device.run_rows(kernel, loss.size, self.letters, args, np.float64, cost=self.letters)
        return loss, slope_of(pulls, posterior)


class JumpProcess(Process):
    """A process on finitely many states."""

    @abstractmethod
    def _observe(self, device: Device, state: Array, tau: Array, dtype: Any) -> JumpObservation: ...

    def concrete_score(self, logits: Numbers, state: Numbers, tau: Numbers) -> SameKind:
        """The predictor's estimate of `p(neighbour) / p(state)`, with no gradient.

        Parameters
        ----------
        logits, state, tau
            As for `loss_rate`.

        Returns
        -------
        array of shape (..., states) for `Discrete`, and (..., states, states) for counts
            For `Discrete`, entry `[..., j]` belongs to the state j. For counts, entry `[..., i, j]` belongs to the
            state with one copy moved from i to j, and is 0 on the diagonal and where there is no copy to move.

        Examples
        --------
        >>> from wfverify import Discrete, rates
        >>> Discrete(rates.uniform(2)).concrete_score([0.0, 0.0], 0, 1.0).round(6)
        array([1., 1.])
        """
        return self._reverse(logits, state, tau, as_rates=False)

    def reverse_rates(self, logits: Numbers, state: Numbers, tau: Numbers) -> SameKind:
        """The rate of the reverse jump to each neighbour.

        Parameters
        ----------
        logits, state, tau
            As for `loss_rate`.

        Returns
        -------
        array laid out as that of `concrete_score`
            Staying has rate 0.

        Examples
        --------
        >>> import numpy as np
        >>> from wfverify import Discrete, rates
        >>> Discrete(rates.absorbing(2)).reverse_rates(np.log([0.25, 0.75]), 2, np.log(2)).round(6)
        array([0.25, 0.75, 0.  ])
        """
        return self._reverse(logits, state, tau, as_rates=True)

    def _reverse(self, logits: Array, state: Array, tau: Array, as_rates: bool) -> Array:
        seen: Any = self._observe_now(state, tau, None, None, logits)
        with seen._beside(logits) as device:
            score, forward = seen._reverse_jumps(seen._posterior(device, seen._read_logits(device, logits), None)[0])
            return device.give(score * forward if as_rates else score)


def slope_of(pulls: Array, posterior: Array) -> Array:
    """See `kernels.losses`. It overwrites both arguments."""
    posterior *= total(pulls)[..., None]
    pulls -= posterior
    return pulls


def all_of_one(states: int, copies: int) -> np.ndarray:
    return np.r_[copies, np.zeros(states - 1, np.int64)]


def read_counts(device: Device, state: Array, tau: Array, copies: int) -> Array:
    """Counts as int64, with the whole leading shape."""
    if state.dtype.kind not in "iu":
        raise ValueError(f"state must be integer counts; got {state.dtype}")
    xp, state = device.xp, state.astype(np.int64, copy=False)
    good = (total(state) == copies) & (total(abs(state)) == copies)
    if not device.holds(good):
        raise ValueError(f"state must be counts that are not negative and sum to {copies}; got {state[~good][0]}")
    if not device.waits:
        state = device.replace_invalid(good[..., None], state, copies * (xp.arange(state.shape[-1]) == 0))
    return rows.expand(device, state, (*broadcast_shapes(state.shape[:-1], tau.shape), state.shape[-1]))


def occupied(device: Device, counts: Array) -> list[tuple[Array, Array]]:
    """Pairs of a state and its count that cover every copy, in few pairs when each position has few states."""
    xp, states = device.xp, counts.shape[-1]
    most = int((counts > 0).sum(axis=-1).max()) if counts.size and states > 4 and device.waits else states
    if 2 * most > states:
        return [(xp.full(counts.shape[:-1], state), counts[..., state]) for state in range(states)]
    order = xp.argsort(-counts, axis=-1, kind="stable")[..., :most]
    ordered = xp.take_along_axis(counts, order, axis=-1)
    return [(order[..., slot], ordered[..., slot]) for slot in range(most)]


def check_pairs(counts: Array) -> None:
    if counts.size * counts.shape[-1] > MOST_PAIRS:
        raise ValueError(f"a value for each pair of letters in a state of shape {counts.shape} is over 2**28 values")
