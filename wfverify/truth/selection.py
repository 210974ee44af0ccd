"""The law of the diffusion under selection and changing size, from its generator alone.

`selection` is a vector σ or a symmetric matrix S, and `epochs` lists pairs (start, relative size), as for `sample`.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, product

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse, special
from scipy.sparse.linalg import expm_multiply

from wfverify.truth.laws import OutOfReach

MOST_MONOMIALS = 200_000
MOST_MOMENT_WORK = 5e9  # Monomials times products with their matrix.
MOST_DEGREE = 1200
CDF_ERROR = 1e-8
LEAST_ALPHA = 1e-13  # In place of 0, which has no orthogonal polynomials. The law moves by about this times τ.


def _intervals(tau: float, epochs: ArrayLike | None) -> Iterator[tuple[float, float]]:
    """The length and the relative size of each epoch, up to the time τ."""
    rows = [(0.0, 1.0), *np.reshape([] if epochs is None else epochs, (-1, 2)).tolist(), (math.inf, 1.0)]
    for (start, size), (stop, _) in pairwise(rows):
        if min(stop, tau) > start:
            yield min(stop, tau) - start, size


def selected_moments(
    powers: Sequence[Sequence[int]],
    x0: Sequence[float],
    tau: float,
    *,
    psi: float,
    pi: Sequence[float],
    selection: ArrayLike | None = None,
    epochs: ArrayLike | None = None,
) -> np.ndarray:
    """E Π X_i^k_i for each k in `powers`, to about 1e-12, for a few letters.

    The generator maps a monomial to lower ones by drift and mutation, and to higher ones by selection. Written with
    positive rates, that is the dual chain of the ancestral selection graph. Its degree is at most about a Poisson
    variate, so the linear system can be truncated.
    """
    letters = len(x0)
    fitness = np.zeros(letters) if selection is None else np.asarray(selection, float)
    intervals = list(_intervals(tau, epochs))
    strength = float(np.ptp(fitness, axis=0).max())
    branches = 2 * fitness.ndim * strength * max(size for _, size in intervals)
    degree = max(map(sum, powers)) + (
        math.ceil(branches + 8 * math.sqrt(branches * fitness.ndim) + 16) if strength else 0
    )
    highest = np.full(letters, degree)
    if fitness.ndim == 1:  # The fittest letters' powers never grow.
        highest = np.where(fitness == fitness.max(), np.max(powers, axis=0), degree)
    cells = math.prod((highest + 1).tolist())
    rate = sum(time * degree * ((degree / size + psi) / 2 + strength) for time, size in intervals)
    if cells > MOST_MONOMIALS * math.factorial(min(letters, 3)) or not cells * rate < MOST_MOMENT_WORK:
        raise OutOfReach("the true moments are out of reach: too many letters, too strong selection or too long a time")
    k = np.indices(highest + 1).reshape(letters, -1).T
    k = k[k.sum(axis=1) <= degree]
    index = np.full(highest + 3, -1)  # With a margin, which also takes the power −1.
    index[tuple(k.T)] = np.arange(len(k))
    total, unit = k.sum(axis=1), np.eye(letters, dtype=int)

    def moves(step: np.ndarray, rates: np.ndarray) -> sparse.csr_array:
        """The matrix that takes each power k to k + step, at these rates."""
        target = index[tuple((k + step).T)]
        rows = np.flatnonzero((target >= 0) & (rates != 0))
        return sparse.csr_array((rates[rows], (rows, target[rows])), shape=(len(k), len(k)), dtype=float)

    # Genetic drift scales with the size of an epoch, and the forces of mutation and selection do not.
    stay = 0 * unit[0]
    drift = moves(stay, -total * (total - 1) / 2)
    forces = moves(stay, -total * psi / 2)
    for i in range(letters):
        drift += moves(-unit[i], k[:, i] * (k[:, i] - 1) / 2)
        forces += moves(-unit[i], k[:, i] * psi * pi[i] / 2)
    if fitness.ndim == 1:
        shortfall = fitness.max() - fitness
        forces += moves(stay, -k @ shortfall)
        for j in range(letters):
            forces += moves(unit[j], total * shortfall[j])
    else:
        forces += moves(stay, -total * strength)
        for i, j in product(range(letters), repeat=2):
            forces += moves(unit[i] + unit[j], k @ fitness[:, j] + total * (strength - fitness[i, j]))
    moments = np.prod(np.asarray(x0, float) ** k, axis=1)
    for time, size in intervals:
        moments = expm_multiply(time * (drift / size + forces), moments)
    return moments[index[tuple(np.transpose(powers))]]


def selected_cdf(
    x: ArrayLike,
    x0: Sequence[float],
    tau: float,
    *,
    psi: float,
    pi: Sequence[float],
    selection: ArrayLike | None = None,
    epochs: ArrayLike | None = None,
) -> np.ndarray:
    """P(X_0 ≤ x) for two letters, within CDF_ERROR. Atoms at 0 and 1 count.

    A spectral Galerkin method. The Jacobi polynomials are the neutral generator's eigenfunctions, so under selection
    their means solve a banded linear system. They are the coefficients of the density.
    """
    fitness = np.zeros(2) if selection is None else np.asarray(selection, float)
    both, mixed, _, neither = (fitness if fitness.ndim == 2 else np.add.outer(fitness, fitness)).ravel().tolist()
    # The drift from selection is x(1 − x)(gradient[0] + gradient[1] x).
    gradient = (mixed - neither, both - 2 * mixed + neither)
    a, b, means = _converged_means(float(x0[0]), tuple(_intervals(tau, epochs)), psi * pi[0], psi * pi[1], gradient)
    x = np.asarray(x, float)
    inside = _series_cdf(a, b, means, np.clip(x, 1e-300, 1 - 2.0**-53))
    return np.where(x >= 1, 1.0, np.where((x < 0) | ((x == 0) & (psi * pi[0] > 0)), 0.0, np.clip(inside, 0, 1)))


def _recurrence(a: float, b: float, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """For the orthonormal polynomials of Beta(a, b): x P_k = off_{k−1} P_{k−1} + middle_k P_k + off_k P_{k+1}."""
    k, s = np.arange(1.0, terms), a + b
    middle = np.r_[a / s, 0.5 + (a - b) * (s - 2) / (2 * (2 * k - 2 + s) * (2 * k + s))]
    k = k + 1
    later = k * (k - 1 + a) * (k - 1 + b) * (k - 2 + s) / ((2 * k - 2 + s) ** 2 * (2 * k - 1 + s) * (2 * k - 3 + s))
    return middle, np.sqrt(np.r_[a * b / (s * s * (s + 1)), later])


def _polynomials(a: float, b: float, terms: int, times_x: sparse.sparray, one: np.ndarray) -> Iterator[np.ndarray]:
    """P_k(X) applied to `one`, for the matrix X that multiplies by x."""
    middle, off = _recurrence(a, b, terms)
    previous, current = 0 * one, one
    for k in range(terms):
        yield current
        previous, current = current, (times_x @ current - middle[k] * current - off[k - 1] * previous) / off[k]


def _series_cdf(a: float, b: float, means: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The integral of P_k under Beta(a, b) is a multiple of P_{k−1} of Beta(a + 1, b + 1), times that law's density."""
    flat, s = x.ravel(), a + b
    density = np.exp(a * np.log(flat) + b * np.log1p(-flat) - special.betaln(a + 1, b + 1))
    k = np.arange(1.0, len(means))
    weights = means[1:] * np.sqrt(a * b / (s * (s + 1)) / (k * (k - 1 + s)))
    terms = _polynomials(a + 1, b + 1, len(k), sparse.diags_array(flat), density)
    return (special.betainc(a, b, flat) - sum(map(np.multiply, weights, terms))).reshape(x.shape)


def _jacobi_means(
    terms: int,
    x0: float,
    intervals: tuple[tuple[float, float], ...],
    alpha: float,
    beta: float,
    gradient: tuple[float, float],
) -> tuple[float, float, np.ndarray]:
    """The last epoch's Beta parameters, and the means of its first `terms` orthonormal polynomials."""
    times_x, means = sparse.diags_array([x0]), np.ones(1)
    for time, size in intervals:
        a, b = max(size * alpha, LEAST_ALPHA), max(size * beta, LEAST_ALPHA)
        # Each epoch has its own polynomials. Their means follow by evaluating them at the earlier basis's x.
        means = np.array([vector[0] for vector in _polynomials(a, b, terms, times_x, means)])
        middle, off = _recurrence(a, b, terms)
        times_x = sparse.diags_array([off[:-1], middle, off[:-1]], offsets=[-1, 0, 1])
        k = np.arange(terms)
        # x(1 − x) d/dx is the commutator of the neutral generator with x, less that generator's drift.
        upper, lower = -k[:-1] * off[:-1], (k[1:] - 1 + (a + b)) * off[:-1]
        slope = sparse.diags_array([lower, np.r_[0, (a + b) * middle[1:] - a] / 2, upper], offsets=[-1, 0, 1])
        selecting = (slope @ (gradient[0] * sparse.eye_array(terms) + gradient[1] * times_x)).toarray()
        means = linalg.expm(time * (selecting - np.diag(k * (k - 1 + (a + b)) / (2 * size)))) @ means
    return a, b, means


@lru_cache(maxsize=256)
def _converged_means(
    x0: float, intervals: tuple[tuple[float, float], ...], alpha: float, beta: float, gradient: tuple[float, float]
) -> tuple[float, float, np.ndarray]:
    """`_jacobi_means` with ever more terms, until the CDF stops changing."""
    grid = np.sin(np.linspace(0, np.pi / 2, 403)[1:-1]) ** 2
    terms, earlier = 24 + int(math.sqrt(50 * intervals[-1][1] / intervals[-1][0])), np.full(len(grid), np.inf)
    while terms <= MOST_DEGREE:
        with np.errstate(all="ignore"):
            solution = _jacobi_means(terms, x0, intervals, alpha, beta, gradient)
            cdf = _series_cdf(*solution, grid)
        if np.abs(cdf - earlier).max() < CDF_ERROR / 4:
            return solution
        terms, earlier = terms * 4 // 3, cdf
    raise OutOfReach("the true CDF is out of reach: the last epoch is too short, or mutation or selection too strong")
