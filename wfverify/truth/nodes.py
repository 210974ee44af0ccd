"""The law of a small process as weights on nodes, for quadrature. Only the arguments it was given are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, permutations, product
from math import comb
from typing import Any

import numpy as np
from scipy.linalg import expm
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, gammaln, softmax, xlogy

from wfverify.reference.parameters import Parameters
from wfverify.truth.lineages import lineage_logs

MOST_STATES = 2000


@dataclass(frozen=True)
class Nodes:
    states: np.ndarray
    probabilities: np.ndarray
    """Shape (letters, states): the weight of each state, for each start letter."""
    prior: np.ndarray
    """The prior's weight on the same states."""


def nodes_of(process: Any, tau: float) -> Nodes:
    """A quadrature rule for the process's law at τ, from each start letter."""
    routes = {
        "Discrete": _discrete,
        "MutationOnly": _mutation_only,
        "Moran": _moran,
        "Gaussian": _gaussian,
        "WrightFisher": _simplex,
    }
    given = Parameters.of(process)
    return routes[given.kind](given, tau)


def _discrete(given: Parameters, tau: float) -> Nodes:
    return Nodes(np.arange(given.states), *_one_copy(given, tau))


def _mutation_only(given: Parameters, tau: float) -> Nodes:
    """The multinomial law, on every state or, for many copies, on a sublattice around the mean."""
    rows, prior = _one_copy(given, tau)
    copies, width = given.copies, given.states
    if comb(copies + width - 1, width - 1) <= MOST_STATES:
        counts, cell = _compositions(copies, width), 1
    else:
        # For a smooth summand, every few lattice points give the same sum as all of them.
        _refuse_unless(width <= 3)
        deviation = np.sqrt(copies * rows * (1 - rows))
        strides = np.maximum(deviation.min() // 4, 1).repeat(width - 1)
        low, high = (copies * rows - 9 * deviation - 9).min(axis=0), (copies * rows + 9 * deviation + 9).max(axis=0)
        axes = map(np.arange, np.maximum(np.floor(low), 0), np.minimum(high, copies + 1), strides)
        free = np.array([*product(*axes)], dtype=np.int64)
        counts, cell = np.c_[free, copies - free.sum(axis=1)][free.sum(axis=1) <= copies], strides.prod()
    log_ways = gammaln(copies + 1) - gammaln(counts + 1).sum(axis=1)
    probabilities = cell * np.exp(log_ways + xlogy(counts, np.vstack([rows, prior])[:, None]).sum(axis=-1))
    return Nodes(counts, probabilities[:-1], probabilities[-1])


def _moran(given: Parameters, tau: float) -> Nodes:
    """By the matrix exponential of the generator, with no use of the coalescent. The prior is Dirichlet-multinomial."""
    copies, alpha = given.copies, given.psi * given.pi
    _refuse_unless(comb(copies + len(alpha) - 1, copies) <= MOST_STATES)
    counts, generator = moran_generator(alpha.tolist(), copies)
    prior = softmax(np.sum(gammaln(alpha + counts) - gammaln(counts + 1), axis=1))
    return Nodes(counts, expm(tau * generator)[counts.argmax(axis=0)], prior)


def moran_generator(alpha: Sequence[float], copies: int) -> tuple[np.ndarray, np.ndarray]:
    """Every state of a Moran population, as counts, and the matrix of rates between them."""
    counts, unit = _compositions(copies, len(alpha)), np.eye(len(alpha), dtype=np.int64)
    number = {tuple(state): index for index, state in enumerate(counts)}
    rates = np.zeros((len(counts), len(counts)))
    for index, state in enumerate(counts):
        for old, new in permutations(range(len(alpha)), 2):
            if state[old]:
                rates[index, number[tuple(state - unit[old] + unit[new])]] = state[old] * (state[new] + alpha[new]) / 2
    return counts, rates - np.diag(rates.sum(axis=1))


def _gaussian(given: Parameters, tau: float) -> Nodes:
    """The trapezoid rule, on the points of one lattice that lie near some letter."""
    dimensions = given.embedding.shape[1]
    _refuse_unless(dimensions <= 2)
    means, deviation = np.exp(-tau) * given.embedding, np.sqrt(-np.expm1(-2 * tau))
    step = deviation / 5
    window = np.array([*product(range(-40, 41), repeat=dimensions)])
    cells = (np.round(means / step)[:, None] + window).reshape(-1, dimensions)
    # As one complex number, a cell sorts far quicker than as a row.
    x = step * cells[np.unique(cells @ np.array([1, 1j])[:dimensions], return_index=True)[1]]

    def weights(mean: np.ndarray, scale: float) -> np.ndarray:
        return (
            np.exp(-np.sum((x - mean) ** 2, axis=-1) / (2 * scale**2))
            * (step / scale / np.sqrt(2 * np.pi)) ** dimensions
        )

    return Nodes(x, weights(means[:, None], deviation), weights(np.zeros(dimensions), 1))


def _simplex(given: Parameters, tau: float) -> Nodes:
    """The mixture of Dirichlet densities, with the trapezoid rule on sticks that crowd towards both ends."""
    alpha, psi = given.psi * given.pi, given.psi
    _refuse_unless(len(alpha) <= 3 and alpha.min() >= 0.25 and psi <= 20 and tau >= 0.01)
    step = 0.03 if len(alpha) == 2 else 0.06
    nodes = np.arange(-1, 1, step / np.arcsinh(12 / alpha.min())) * np.arcsinh(12 / alpha.min())
    logits = 2 * np.sinh(np.array([*product(nodes, repeat=len(alpha) - 1)]))
    left = np.cumprod(np.c_[np.ones(len(logits)), expit(-logits)], axis=1)
    x = left * np.c_[expit(logits), np.ones(len(logits))]
    # In the sticks' logits, the Dirichlet density is the product of x to the power α, with no -1.
    log_prior = gammaln(psi) - gammaln(alpha).sum() + np.log(x) @ alpha
    prior = np.exp(log_prior) * np.prod(step * np.hypot(2, logits), axis=1)
    log_q = lineage_logs(psi, tau)[:, None]
    m = np.arange(len(log_q))[:, None]
    log_terms = log_q + gammaln(psi + m) - gammaln(psi) - gammaln(alpha + m) + gammaln(alpha)
    return Nodes(x, prior * np.polynomial.polynomial.polyval(x, np.exp(log_terms), tensor=False).T, prior)


def _compositions(total: int, parts: int) -> np.ndarray:
    """Every way to share `total` among `parts`."""
    bars = np.array([*combinations(range(total + parts - 1), parts - 1)])
    return np.diff(bars, prepend=-1, append=total + parts - 1) - 1


def _one_copy(given: Parameters, tau: float) -> tuple[np.ndarray, np.ndarray]:
    """Each letter's law, and the prior: the stationary law, or with a mask the mean of the letters' laws."""
    _refuse_unless(given.states <= MOST_STATES)
    rates = given.rate_matrix
    rows = np.maximum(expm(tau * rates)[: given.letters], 0)
    if connected_components(rates > 0, connection="strong")[0] > 1:
        return rows, rows.mean(axis=0)
    return rows, np.linalg.solve(np.vstack([np.ones(len(rates)), rates.T[1:]]), np.eye(len(rates))[0])


def _refuse_unless(small: bool) -> None:
    if not small:
        raise ValueError("the process is beyond quadrature: use fewer letters, copies or dimensions, or milder rates")
