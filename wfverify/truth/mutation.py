"""Letters that jump under a rate matrix: one of them, or many independent copies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from scipy.special import xlogy

from wfverify.truth.processes import JumpLaw, Jumps

IMPOSSIBLE = 1e-200
"""A smaller transition probability counts as 0."""


@dataclass(frozen=True, eq=False)
class ParentIndependent:
    """Mutation into each state at its own rate, from wherever: uniform and masking noise, in closed form."""

    arrivals: np.ndarray

    @property
    def states(self) -> int:
        return len(self.arrivals)

    @property
    def fastest(self) -> float:
        return float(self.arrivals.sum())

    def into(self, ends: np.ndarray) -> np.ndarray:
        """The rate from each other state into each of these."""
        return np.where(ends[:, None] == np.arange(self.states), 0, self.arrivals[ends, None])

    def transition(self, starts: np.ndarray, ends: np.ndarray, tau: float) -> np.ndarray:
        """P(a copy is in `ends` at τ | it began in `starts`)."""
        kept, redrawn = math.exp(-self.fastest * tau), -math.expm1(-self.fastest * tau)
        return np.where(starts == ends, kept, 0) + redrawn / self.fastest * self.arrivals[ends]

    def push(self, weights: np.ndarray, tau: float) -> np.ndarray:
        """Weights on the first states, times the transition matrix."""
        pushed = np.outer(weights.sum(axis=1), -math.expm1(-self.fastest * tau) / self.fastest * self.arrivals)
        pushed[:, : weights.shape[1]] += math.exp(-self.fastest * tau) * weights
        return pushed

    def draw(self, rng: np.random.Generator, starts: np.ndarray, tau: float) -> np.ndarray:
        ends, redrawn = starts.copy(), rng.exponential(1 / self.fastest, len(starts)) < tau
        ends[redrawn] = rng.choice(self.states, redrawn.sum(), p=self.arrivals / self.fastest)
        return ends


@dataclass(frozen=True, eq=False)
class GeneralRates:
    """The same calls, for any rate matrix."""

    rates: np.ndarray
    _known: dict[float, np.ndarray] = field(default_factory=dict, init=False)

    @property
    def states(self) -> int:
        return len(self.rates)

    @property
    def fastest(self) -> float:
        return float(-self.rates.diagonal().min())

    def into(self, ends: np.ndarray) -> np.ndarray:
        return np.maximum(self.rates.T[ends], 0)

    def transition(self, starts: np.ndarray, ends: np.ndarray, tau: float) -> np.ndarray:
        return self._matrix(tau)[starts, ends]

    def push(self, weights: np.ndarray, tau: float) -> np.ndarray:
        return weights @ self._matrix(tau)[: weights.shape[1]]

    def draw(self, rng: np.random.Generator, starts: np.ndarray, tau: float) -> np.ndarray:
        # Row i's cumulative probabilities run from i to i + 1, so one search serves every row.
        edges = self._matrix(tau).cumsum(axis=1).clip(max=1) + np.arange(self.states)[:, None]
        places = np.searchsorted(edges.ravel(), starts + rng.random(len(starts)), side="right")
        return (places - starts * self.states).clip(0, self.states - 1)

    def _matrix(self, tau: float) -> np.ndarray:
        """exp(τ · rates) by uniformization and squaring. Every term is positive, so tiny entries keep their digits."""
        if tau not in self._known:
            squarings = max(math.ceil(math.log2(4 * self.fastest * tau + 1e-300)), 0)
            step = (self.rates + self.fastest * np.eye(self.states)) * (tau / 2**squarings)
            total = term = np.eye(self.states)
            for order in count(1):
                term = term @ step / order
                total = total + term
                if (term <= 1e-17 * total + 1e-17 * IMPOSSIBLE).all():
                    break
            total /= total.sum(axis=1, keepdims=True)
            for _ in range(squarings):
                total = total @ total
                total /= total.sum(axis=1, keepdims=True)
            self._known[tau] = np.where(total > IMPOSSIBLE, total, 0)
        return self._known[tau]


@dataclass(frozen=True, eq=False)
class CopiesLaw(JumpLaw):
    """The counts of copies that mutate independently: a multinomial law."""

    chain: ParentIndependent | GeneralRates
    starts: int
    """How many of the chain's states are letters."""
    copies: int

    @property
    def letters(self) -> int:
        return self.starts

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.chain.states,)

    @property
    def relaxation_rate(self) -> float:
        return self.chain.fastest

    def draw(self, rng: np.random.Generator, tokens: np.ndarray, tau: float) -> np.ndarray:
        return rng.multinomial(self.copies, self.chain.transition(tokens[:, None], np.arange(self.chain.states), tau))

    def log_evidence(self, states: np.ndarray, tau: float) -> np.ndarray:
        return sum(xlogy(copies[:, None], self._likelihoods(current, tau)) for current, copies in self.occupied(states))  # type: ignore[return-value]

    def jumps(self, states: np.ndarray, tau: float) -> Jumps:
        def jumps(posterior: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for current, copies in self.occupied(states):
                yield current, copies[:, None] * self.chain.into(current) * self._ratios(posterior, current, tau, tau)

        return jumps

    def _likelihoods(self, current: np.ndarray, tau: float) -> np.ndarray:
        return self.chain.transition(np.arange(self.letters), current[:, None], tau)

    def _ratios(self, posterior: np.ndarray, current: np.ndarray, tau: float, earlier: float) -> np.ndarray:
        """The posterior mean of P(a copy is in each state at `earlier`) / P(it is in `current` at `tau`)."""
        likelihoods = self._likelihoods(current, tau)
        weights = np.divide(posterior, likelihoods, out=np.zeros_like(likelihoods), where=likelihoods > 0)
        return self.chain.push(weights, earlier)


class LetterLaw(CopiesLaw):
    """One copy, whose state is an integer."""

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def draw(self, rng: np.random.Generator, tokens: np.ndarray, tau: float) -> np.ndarray:
        return self.chain.draw(rng, tokens, tau)

    def valid(self, states: np.ndarray) -> np.ndarray:
        return (states == np.round(states)) & (states >= 0) & (states < self.chain.states)

    def log_evidence(self, states: np.ndarray, tau: float) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._likelihoods(states, tau))

    def features(self, tokens: np.ndarray, states: np.ndarray, tau: float) -> dict[str, np.ndarray]:
        return {
            "the number of changed letters": (states != tokens).astype(int),
            "the state": states,
            "the state's true probability": self.chain.transition(tokens, states.astype(int), tau),
            "the state less the letter": states - tokens,
        }

    def occupied(self, states: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield states, np.ones(len(states))

    def step_back(self, posterior: np.ndarray, states: np.ndarray, tau: float, earlier: float) -> np.ndarray:
        """The exact law of the state at the time `earlier`, (n, states), by Bayes' rule."""
        since = self.chain.transition(np.arange(self.chain.states), states[:, None], tau - earlier)
        return self._ratios(posterior, states, tau, earlier) * since
