"""What is true of any process, in float64: its draws, evidence, loss and time reversal at one time.

States have one leading axis. These laws are written for reading and not for speed, and the tests hold them to the
arbitrary-precision ones in `reference`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
from scipy.special import softmax

Loss = Callable[[np.ndarray], np.ndarray]
"""From logits, (n, C), to the loss rate at each position."""
Jumps = Callable[[np.ndarray], Iterator[tuple[np.ndarray, np.ndarray]]]
"""From a posterior, (n, C), to each occupied state, (n,), with the rates of the reverse jumps from it, (n, states)."""
BLOCKS = 4


class ProcessLaw(ABC):
    continuous: ClassVar[bool] = False
    """The state is made of floats."""

    @property
    @abstractmethod
    def letters(self) -> int: ...

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one position's state."""

    @property
    @abstractmethod
    def relaxation_rate(self) -> float:
        """The rate at which the start is forgotten, or more."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, tokens: np.ndarray, tau: float) -> np.ndarray:
        """Exact draws of the state at τ, one from each start letter."""

    @abstractmethod
    def valid(self, states: np.ndarray) -> np.ndarray:
        """Whether each is a state of this process at all."""

    @abstractmethod
    def log_evidence(self, states: np.ndarray, tau: float) -> np.ndarray:
        """log p(state | letter), up to a constant in each row: shape (n, C)."""

    @abstractmethod
    def loss(self, tokens: np.ndarray, states: np.ndarray, tau: float) -> Loss:
        """The ELBO's loss per unit of τ, as a function of the logits."""

    @abstractmethod
    def drift_and_variance(
        self, posterior: np.ndarray, states: np.ndarray, tau: float, axes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The infinitesimal mean and variance of `states @ axes` in the time-reversed process."""

    def features(self, tokens: np.ndarray, states: np.ndarray, tau: float) -> dict[str, np.ndarray]:
        """Numbers by which draws are compared. The first rises as time passes."""
        width = states.shape[1]
        starts = np.unique(np.linspace(0, width, BLOCKS, endpoint=False).astype(int))
        blocks = zip(starts, [*starts[1:], width], np.add.reduceat(states, starts, axis=1).T, strict=True)
        return {
            "the total outside the start letter": states.sum(axis=1) - states[np.arange(len(tokens)), tokens],
            "the next letter's entry": states[np.arange(len(tokens)), (tokens + 1) % width],
            "the sum of squares": np.einsum("ni,ni->n", states, states, dtype=float),
            **{f"state[{a}]" if b == a + 1 else f"the sum of state[{a}:{b}]": total for a, b, total in blocks},
        }

    def extreme_states(self, rng: np.random.Generator, tokens: np.ndarray, tau: float) -> np.ndarray:
        """States that draws seldom reach. `tau` is long enough to forget the start."""
        return self.draw(rng, tokens, tau)

    def one_hot(self, tokens: np.ndarray) -> np.ndarray:
        return (tokens[:, None] == np.arange(self.letters)).astype(float)


class JumpLaw(ProcessLaw):
    """The state counts copies, which jump one at a time."""

    copies: int

    @abstractmethod
    def jumps(self, states: np.ndarray, tau: float) -> Jumps:
        """The rates of the time-reversed chain, as a function of the posterior over start letters."""

    def valid(self, states: np.ndarray) -> np.ndarray:
        return ((states >= 0) & (states == np.round(states))).all(axis=1) & (states.sum(axis=1) == self.copies)

    def occupied(self, states: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each position, a state and its count, from the fullest down."""
        for current in np.argsort(-states, axis=1)[:, : np.count_nonzero(states, axis=1).max()].T:
            yield current, states[np.arange(len(states)), current]

    def loss(self, tokens: np.ndarray, states: np.ndarray, tau: float) -> Loss:
        jumps, evidence = self.jumps(states, tau), self.log_evidence(states, tau)

        def loss(logits: np.ndarray) -> np.ndarray:
            pairs = zip(jumps(self.one_hot(tokens)), jumps(softmax(logits + evidence, axis=1)), strict=True)
            return np.sum([_divergence(true, predicted) for (_, true), (_, predicted) in pairs], axis=0)

        return loss

    def drift_and_variance(
        self, posterior: np.ndarray, states: np.ndarray, tau: float, axes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.zeros((2, len(states), axes.shape[1]))
        for current, rates in self.jumps(states, tau)(posterior):
            change = axes - axes[current, None]
            mean += np.einsum("ns,nsk->nk", rates, change)
            variance += np.einsum("ns,nsk->nk", rates, change**2)
        return mean, variance


def _divergence(true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The Poisson KL divergence Σ r log(r/r̂) − r + r̂, in a form that keeps its digits for large, near rates."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = predicted / true
        return np.where(true > 0, true * (ratio - 1 - np.log(ratio)), predicted).sum(axis=1)
