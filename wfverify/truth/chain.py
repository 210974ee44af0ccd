"""The law of one letter's count in the finite Wright–Fisher chain.

In a generation, each of N copies picks a parent in proportion to fitness, and with probability u mutates to a letter
drawn from π. So a frequency x becomes Binomial(N, (1 − u) x w₀/w̄ + u π) / N.

The transition matrix has N² entries, too many to raise to a power. But in the angle θ = arcsin √p, every binomial
probability is a bell of width about 1/(2√N), so it is band-limited: 9√N evenly spaced angles, which are Chebyshev nodes
in p, interpolate it to rounding error. The chain is therefore run on weights at those nodes. Interpolating by a
Gaussian-windowed sinc uses only nearby nodes, which makes the matrix of one generation banded.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.special import betaln, gammaln, xlog1py, xlogy

MOST_DENSE_COPIES = 20_000
"""Up to this size the matrix is squared, so that any number of generations is quick."""
MOST_BANDED_WORK = 3 * 10**8
"""Past that size, the limit on generations × nodes."""
_COUNTS_IN_A_BLOCK = 500
# In nodes: the window's standard deviation and where it is cut, and where a binomial's bell has fallen to exp(−50).
_WINDOW, _WINDOW_END, _BELL_END = 7.0, 56, 42

Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Forces:
    """What moves the frequencies before each generation is drawn."""

    mutation: float
    pi: tuple[float, ...]
    fitness: Matrix | None = None
    """Of each genotype."""

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        """Of each letter in one child, given the parents' frequencies on the last axis."""
        if self.fitness:
            x = x * (x @ np.array(self.fitness))
            x = x / x.sum(axis=-1, keepdims=True)
        return (1 - self.mutation) * x + self.mutation * np.array(self.pi)


@lru_cache(maxsize=32)
def count_pmf(start: float, forces: Forces, epochs: Sequence[tuple[int, int]]) -> np.ndarray:
    """P(count = 0, 1, …) for the first of two letters, after each (generations, copies) of `epochs` in turn."""
    work = sum(generations * _intervals(copies) for generations, copies in epochs if copies > MOST_DENSE_COPIES)
    if work > MOST_BANDED_WORK:
        raise ValueError(
            f"with over {MOST_DENSE_COPIES:,} copies and selection this strong or an epoch this short, "
            f"generations × √copies is at most {MOST_BANDED_WORK / 9:.1e}, got {work / 9:.1e}"
        )
    x, pmf = np.array([start]), np.ones(1)
    for generations, copies in epochs:
        if generations == 1 and len(x) == 1:
            x, pmf = np.arange(copies + 1) / copies, _binomial(copies, forces.probabilities(np.r_[x, 1 - x])[0])
            continue
        weights = np.zeros(_intervals(copies) + 1)
        for block in _blocks(len(x)):
            nodes, shares = _interpolate(copies, forces, x[block])
            np.add.at(weights, nodes, pmf[block] @ shares)
        weights = _advance(weights, copies, forces, generations - 1)
        x = np.arange(copies + 1) / copies
        pmf = np.concatenate([weights[nodes] @ binomials for nodes, binomials in _binomials(copies)]).clip(min=0)
    return pmf / pmf.sum()


def _binomial(copies: int, p: float) -> np.ndarray:
    """One generation from one start needs no nodes."""
    pmf, p, half_width = np.zeros(copies + 1), min(p, 1), 6 * math.isqrt(copies) + 40
    counts = np.arange(max(int(copies * p) - half_width, 0), min(int(copies * p) + half_width, copies) + 1)
    pmf[counts] = np.exp(-betaln(counts + 1, copies - counts + 1) + xlogy(counts, p) + xlog1py(copies - counts, -p))
    return pmf / pmf.sum()


def _advance(weights: np.ndarray, copies: int, forces: Forces, generations: int) -> np.ndarray:
    """The weights at the nodes, this many generations later."""
    if copies > MOST_DENSE_COPIES:
        for _ in range(generations):
            weights = _generation(copies, forces) @ weights
            weights[abs(weights) < 1e-100] = 0  # Subnormal numbers would slow the products.
        return weights
    # A squaring costs about as much as one step for every eighth node.
    squarings = max(generations // max(len(weights) // 8, 1), 1).bit_length() - 1
    for level in range(squarings):
        if generations >> level & 1:
            weights = _power(copies, forces, level) @ weights
    for _ in range(generations >> squarings):
        weights = _power(copies, forces, squarings) @ weights
    return weights


@lru_cache(maxsize=20)
def _power(copies: int, forces: Forces, level: int) -> np.ndarray:
    """The dense matrix of 2**level generations."""
    if not level:
        return _generation(copies, forces).toarray()
    half = _power(copies, forces, level - 1)
    half = np.where(abs(half) < 1e-100, 0, half)
    return half @ half


@lru_cache(maxsize=2)
def _generation(copies: int, forces: Forces) -> sparse.csr_array:
    """Entry [j, i] is the weight that node i passes to node j in one generation."""
    x, entries = np.arange(copies + 1) / copies, []
    for block, (sources, binomials) in zip(_blocks(copies + 1), _binomials(copies), strict=True):
        targets, shares = _interpolate(copies, forces, x[block])
        entries.append([part.ravel() for part in (binomials @ shares, *np.meshgrid(targets, sources))])
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (rows, columns)), shape=(_intervals(copies) + 1,) * 2)  # Repeated entries add.


def _blocks(length: int) -> list[slice]:
    return [slice(first, first + _COUNTS_IN_A_BLOCK) for first in range(0, length, _COUNTS_IN_A_BLOCK)]


def _intervals(copies: int) -> int:
    """Between the nodes, from θ = 0 to π/2."""
    return 9 * math.isqrt(copies) + 20


def _position(copies: int, p: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """The angle of the probability p = 1 − rest, counted in nodes."""
    return np.arctan2(np.sqrt(p), np.sqrt(rest)) / (np.pi / 2) * _intervals(copies)


def _interpolate(copies: int, forces: Forces, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some nodes, and for each frequency of the parents the weights at them that give the children's law."""
    position = _position(copies, *forces.probabilities(np.column_stack([x, 1 - x])).T)
    nodes = np.arange(int(position.min()) - _WINDOW_END, int(position.max()) + _WINDOW_END + 2)
    distance = position[:, None] - nodes
    # The barycentric form: the sinc's sine is the same at every node but for its sign, and cancels in the quotient.
    window = np.exp(np.maximum(-0.5 * (distance / _WINDOW) ** 2, -100))
    terms = (-1.0) ** nodes * window / np.where(abs(distance) > 1e-100, distance, 1e-100)
    # sin²θ is even about both ends, so a node beyond an end stands for its mirror image.
    last = _intervals(copies)
    return last - abs(nodes % (2 * last) - last), terms / terms.sum(axis=1, keepdims=True)


@lru_cache(maxsize=3)
def _binomials(copies: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each block of counts, the nodes that reach it and their binomial probabilities there."""
    counts, last = np.arange(copies + 1), _intervals(copies)
    p = np.sin(np.linspace(0, np.pi / 2, last + 1))[:, None] ** 2
    ways = gammaln(copies + 1) - gammaln(counts + 1) - gammaln(copies - counts + 1)
    position = _position(copies, counts, copies - counts)
    margin = _BELL_END * last / (9 * math.sqrt(copies))
    blocks, totals = [], np.zeros(last + 1)
    for block in _blocks(copies + 1):
        nodes = np.arange(max(int(position[block][0] - margin), 0), min(int(position[block][-1] + margin), last) + 1)
        logs = ways[block] + xlogy(counts[block], p[nodes]) + xlog1py(copies - counts[block], -p[nodes])
        binomials = np.exp(np.maximum(logs, -200))
        totals[nodes] += binomials.sum(axis=1)
        blocks.append((nodes, binomials))
    for nodes, binomials in blocks:
        binomials /= totals[nodes, None]  # This removes most of the rounding error of the log-gamma values.
    return blocks
