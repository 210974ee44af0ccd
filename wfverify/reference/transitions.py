"""P = exp(τL), the law of one copy of a letter that mutates at the rates L[from, to]. Vectors are arrays of balls."""

from functools import cached_property

import numpy as np
from flint import arb, arb_mat

from wfverify.reference.balls import to_balls


def divergence(probabilities: np.ndarray, prior: np.ndarray) -> arb:
    """The Kullback–Leibler divergence of two discrete laws."""
    return sum((p * (p / q).log() for p, q in zip(probabilities, prior, strict=True) if not p.is_zero()), arb(0))


class MatrixExponential:
    """By the matrix exponential. The first `letters` states are letters."""

    def __init__(self, rate_matrix: np.ndarray, letters: int, tau: float) -> None:
        self.jumps = to_balls(rate_matrix - np.diag(np.diag(rate_matrix)))
        self.generator = self.jumps - np.diag(self.jumps.sum(axis=1))
        self.matrix = np.array((arb_mat(self.generator.tolist()) * tau).exp().tolist(), object)
        self.rows = self.matrix[:letters]

    def into(self, state: int) -> np.ndarray:
        """The rate from each other state into this one."""
        return self.jumps[:, state]

    def row(self, letter: int) -> np.ndarray:
        return self.rows[letter]

    def column(self, state: int) -> np.ndarray:
        return self.rows[:, state]

    def push(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self.rows

    def prior_kl(self, letter: int) -> arb:
        return divergence(self.rows[letter], self._prior)

    @cached_property
    def _prior(self) -> np.ndarray:
        """The stationary law if every state leads to every other, and else the mean of the letters' laws."""
        if any(probability.is_zero() for probability in self.matrix.flat):
            return self.rows.sum(axis=0) / len(self.rows)
        states = len(self.matrix)
        balance = arb_mat([[1] * states, *self.generator.T[1:].tolist()])
        return np.array(balance.solve(arb_mat([[1]] + [[0]] * (states - 1)), nonstop=True).entries(), object)


class ParentIndependentRates:
    """For rates `arrivals[to]` from every state: P = exp(−sτ) I + (1 − exp(−sτ)) arrivals/s, with s their sum."""

    def __init__(self, arrivals: np.ndarray, letters: int, tau: float) -> None:
        self.letters, self.arrivals, self.irreducible = letters, to_balls(arrivals), bool(arrivals.all())
        self.speed = self.arrivals.sum()
        self.kept = (-self.speed * tau).exp()
        self.redrawn = self.arrivals * (-(-self.speed * tau).expm1() / self.speed)

    def into(self, state: int) -> np.ndarray:
        return np.full(len(self.arrivals), self.arrivals[state], object)

    def row(self, letter: int) -> np.ndarray:
        row = self.redrawn.copy()
        row[letter] += self.kept
        return row

    def column(self, state: int) -> np.ndarray:
        column = np.full(len(self.arrivals), self.redrawn[state], object)
        column[state] += self.kept
        return column[: self.letters]

    def push(self, weights: np.ndarray) -> np.ndarray:
        pushed = self.redrawn * weights.sum()
        pushed[: self.letters] += weights * self.kept
        return pushed

    def prior_kl(self, letter: int) -> arb:
        """Every letter's law is `redrawn` but for its own entry."""
        redrawn, prior = self.redrawn[[letter]], self._prior[[letter]]
        return self._redrawn_kl - divergence(redrawn, prior) + divergence(redrawn + self.kept, prior)

    @cached_property
    def _redrawn_kl(self) -> arb:
        return divergence(self.redrawn, self._prior)

    @cached_property
    def _prior(self) -> np.ndarray:
        if self.irreducible:
            return self.arrivals / self.speed
        return self.push(np.full(self.letters, 1 / arb(self.letters), object))
