"""The laws of bridges, and Wright's and Kimura's laws under selection.

By the Markov property, a bridge's density is the product of two transition densities, normalised by the
Chapman–Kolmogorov equation.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from scipy import integrate, linalg
from scipy.special import expit, gammaln, log_expit, logit, logsumexp, roots_legendre, xlogy

from wfverify.truth.laws import QUANTILES, Group, lumped
from wfverify.truth.lineages import lineage_logs
from wfverify.truth.nodes import moran_generator

SHORTEST_MIXTURE_TIME = 0.01
MOST_STATES = 1500
# In the logit of x: even in the angle arcsin √x, in which the diffusion's noise is constant, and on into both tails.
_KNOTS = np.union1d(2 * np.log(np.tan(np.linspace(0, np.pi / 2, 4001)[1:-1])), np.arange(-45, 45.1, 0.25))

LogFactor = Callable[[np.ndarray], np.ndarray]
"""Of the logit of x."""


@dataclass(frozen=True)
class TiltedBeta:
    """One letter's law, by quadrature: Beta(a, b) times factors that are smooth up to 0 and 1."""

    letters: int
    letter: int
    a: float
    b: float
    factors: tuple[LogFactor, ...]

    moments: ClassVar[None] = None
    rounding: ClassVar[float] = 1e-8
    position_error: ClassVar[float] = 0.0

    def _log_density(self, logits: np.ndarray) -> np.ndarray:
        beta = self.a * log_expit(logits) + self.b * log_expit(-logits)
        return beta + sum(factor(logits.ravel()).reshape(logits.shape) for factor in self.factors)

    def _log_masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Of each interval of logits, by Gauss–Legendre quadrature."""
        nodes, weights = roots_legendre(6)
        half = (high - low)[:, None] / 2
        return logsumexp(self._log_density(low[:, None] + half * (nodes + 1)), b=half * weights, axis=1)

    @cached_property
    def _below_knots(self) -> tuple[np.ndarray, float]:
        """The CDF at each knot, and the log of the total mass. Beyond the knots the density is an exponential."""
        first, last = self._log_density(_KNOTS[[0, -1]]) - np.log([self.a, self.b])
        masses = np.r_[first, self._log_masses(_KNOTS[:-1], _KNOTS[1:]), last]
        return np.cumsum(np.exp(masses - logsumexp(masses)))[:-1], float(logsumexp(masses))

    def groups(self) -> list[Group]:
        return [[self.letter]]

    def edges(self, group: Group) -> np.ndarray:
        edges = expit(np.interp(QUANTILES, self._below_knots[0], _KNOTS))
        return np.unique(np.minimum(edges, 1 - 1e-12))

    def cdf(self, group: Group, t: np.ndarray) -> np.ndarray:
        below, log_total = self._below_knots
        logits = logit(np.clip(t, 0, 1))
        within = np.clip(logits, _KNOTS[0], _KNOTS[-1])
        knot = np.searchsorted(_KNOTS, within, side="right") - 1
        probabilities = below[knot] + np.exp(self._log_masses(_KNOTS[knot], within) - log_total)
        return np.where(t < 1, probabilities * np.exp(self.a * np.minimum(logits - within, 0)), 1.0)


def _by_images(x: float, tau: float, logits: np.ndarray) -> np.ndarray:
    """The method of images: where both α are ½, the angle 2 arcsin √x is a Brownian motion reflected at 0 and π."""
    start, angles = 2 * math.atan2(math.sqrt(x), math.sqrt(1 - x)), 2 * np.arctan(np.exp(logits / 2))
    turns = 2 + math.ceil(1.5 * math.sqrt(tau))
    images = np.add.outer([start, -start], 2 * np.pi * np.arange(-turns, turns + 1)).reshape(-1, 1)
    return logsumexp(-((angles - images) ** 2) / (2 * tau), axis=0)


def _mixture_terms(x: float, tau: float, a: float, b: float) -> np.ndarray:
    """The density from x over the stationary one is Σ terms[k, l] yᵏ (1 − y)ˡ, for k and l lineages of each letter."""
    log_laws = lineage_logs(a + b, tau)
    k = np.arange(len(log_laws))
    by_total = np.r_[log_laws + gammaln(k + 1) + gammaln(a + b + k), np.full(len(k), -np.inf)]
    own, other = (xlogy(k, share) - gammaln(k + 1) - gammaln(shape + k) for share, shape in ((x, a), (1 - x, b)))
    logs = by_total[np.add.outer(k, k)] + np.add.outer(own, other)
    return np.exp(logs - logs.max() + 300)


def _by_mixture(terms: np.ndarray, logits: np.ndarray) -> np.ndarray:
    own, other = (np.exp(np.maximum(np.outer(log_expit(u), range(len(terms))), -690)) for u in (logits, -logits))
    return np.log(((own @ terms) * other).sum(axis=1))


def bridge_law(
    psi: float, pi: Sequence[float], x0: Sequence[float], x1: Sequence[float], before: float, after: float
) -> TiltedBeta:
    """The law of one letter in a bridge: of the first of two letters, or of the one whose vertex is the start."""
    if len(pi) > 2 and max(x0) < 1:
        raise ValueError("a bridge's true law is known for two letters, or from a vertex")
    letter = int(np.argmax(x0)) if len(pi) > 2 else 0
    a, b = (psi * share for share in lumped(pi, [letter]))
    if not a * b > 0:
        raise ValueError("a bridge's true law is known only where mutation makes every letter")
    factors: list[LogFactor] = []
    for end, tau in ((x0[letter], before), (x1[letter], after)):
        if tau >= SHORTEST_MIXTURE_TIME:
            factors.append(partial(_by_mixture, _mixture_terms(end, tau, a, b)))
        elif a == b == 0.5:
            factors.append(partial(_by_images, end, tau))
        else:
            raise ValueError(f"a bridge's true law needs times from {SHORTEST_MIXTURE_TIME}, unless both α are 1/2")
    return TiltedBeta(len(pi), letter, a, b, tuple(factors))


def count_bridge_law(
    alpha: Sequence[float], letter: int, counts: Sequence[int], before: float, after: float
) -> tuple[np.ndarray, np.ndarray]:
    """The states of a Moran population, and their law between a letter and `counts`, by the matrix exponential."""
    letters, copies = len(alpha), sum(counts)
    if math.comb(copies + letters - 1, copies) > MOST_STATES:
        raise ValueError(f"the population must have at most {MOST_STATES:,} states")
    states, rates = moran_generator(alpha, copies)
    start, end = states[:, letter].argmax(), (states == counts).all(axis=1).argmax()
    probabilities = linalg.expm(before * rates)[start] * linalg.expm(after * rates)[:, end]
    if probabilities.sum() < 1e-7:
        raise ValueError("the counts are too unlikely for the matrix exponential to give their bridge")
    return states, np.maximum(probabilities, 0) / probabilities.sum()


def _twice_potential(selection: np.ndarray, x: np.ndarray) -> np.ndarray:
    both = np.stack([x, 1 - x], axis=-1)
    return 2 * both @ selection if selection.ndim == 1 else (both @ selection * both).sum(axis=-1)


def _wright_factor(selection: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return _twice_potential(selection, expit(logits))


def wright_law(psi: float, pi: Sequence[float], selection: np.ndarray) -> TiltedBeta:
    """The stationary law of the first of two letters: Beta(α) times e^{2A}, where A is σ·x or xᵀSx/2."""
    return TiltedBeta(2, 0, psi * pi[0], psi * pi[1], (partial(_wright_factor, selection),))


def fixation_probability(x: float, selection: np.ndarray) -> float:
    """Kimura's probability that the first of two letters fixes from the frequency x: the scale function ∫e^{−2A}."""
    least = _twice_potential(selection, np.linspace(0, 1, 1001)).min()
    below, above = (
        integrate.quad(lambda y: np.exp(least - _twice_potential(selection, np.array(y))), *ends, epsabs=1e-14)[0]
        for ends in ((0, x), (x, 1))
    )
    return float(below / (below + above))
