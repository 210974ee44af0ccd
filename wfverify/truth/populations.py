"""The law of the frequencies in a finite Wright–Fisher population, by the best route that its size allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Literal

import numpy as np

from wfverify.truth import chain
from wfverify.truth.chain import Forces, Matrix
from wfverify.truth.laws import QUANTILES, Diffusion, Group, lumped
from wfverify.truth.selected import SelectedDiffusion

MOST_COPIES = 10**6
MOST_GENERATIONS = 10**7
# A simulation draws this many counts in all, and no fewer and no more paths than these.
_SIMULATED_COUNTS, _FEWEST_PATHS, _MOST_PATHS = 10**8, 20_000, 10**6
_SIMULATION_SIGNIFICANCE = 1e-10
# With selection or epochs, the law of the diffusion is known within these.
_FEWEST_GENERATIONS, _STRONGEST = 300, 250


@dataclass(frozen=True)
class Population:
    copies: int
    generations: int
    mutation: float
    pi: Sequence[float]
    x0: Sequence[float]
    fitness: Matrix | None = None
    """Of each genotype. Haploids of fitness w act as genotypes of fitness w_i w_j."""
    epochs: tuple[tuple[int, int], ...] = ()
    """(generation, copies): each later generation has this many copies."""
    largest_exact: int = chain.MOST_DENSE_COPIES
    """Past this many copies, the diffusion is preferred."""

    moments: ClassVar[None] = None

    @property
    def psi(self) -> float:
        return 2 * self.copies * self.mutation

    @property
    def tau(self) -> float:
        return self.generations / self.copies

    @property
    def letters(self) -> int:
        return len(self.pi)

    @property
    def intervals(self) -> tuple[tuple[int, int], ...]:
        """(generations, copies) for each epoch that is reached."""
        marks = [(0, self.copies), *(epoch for epoch in self.epochs if epoch[0] < self.generations)]
        ends = pairwise([*marks, (self.generations, 0)])
        return tuple((end - start, copies) for (start, copies), (end, _) in ends if end > start)

    @property
    def lattice(self) -> int:
        """Every frequency is a multiple of one over this."""
        return self.intervals[-1][1]

    @property
    def route(self) -> Literal["chain", "diffusion", "simulation"]:
        """How the law is computed: exactly if that is quick, and else by the diffusion limit where that is known."""
        if self.fitness and self.letters > 2:  # One letter's count is then no Markov chain.
            return "simulation"
        if max(copies for _, copies in self.intervals) <= self.largest_exact or self.generations == 1:
            return "chain"
        sigma = self.copies * np.ptp(np.log(self.fitness)) / 2 if self.fitness else 0
        known = self.intervals[-1][0] > _FEWEST_GENERATIONS and sigma <= _STRONGEST
        return "diffusion" if known or not (self.fitness or self.epochs) else "chain"

    @property
    def caveat(self) -> str:
        """How the truth differs from the exact chain, if it does."""
        if self.route == "simulation":
            return f"{len(self._simulated):,} simulated paths stand in for the chain, to {self.rounding:.1g} in a CDF"
        if self.route == "diffusion":
            return (
                f"the diffusion stands in for the chain, to {self.rounding:.1g} in a CDF and {self._count_error} copies"
            )
        return ""

    @property
    def rounding(self) -> float:
        """The absolute error of `cdf`. A simulation's comes from the Dvoretzky–Kiefer–Wolfowitz inequality."""
        if self.route == "simulation":
            return math.sqrt(math.log(2 * len(self.groups()) / _SIMULATION_SIGNIFICANCE) / (2 * len(self._simulated)))
        if self.route == "chain":
            return sum(generations * max(1e-15, 5e-20 * copies) for generations, copies in self.intervals)
        # Each term is a first-order error of the limit. The tests hold their sum to the chain at its largest size.
        selection = float(np.ptp(np.log(self.fitness))) if self.fitness else 0.0
        drift = sum(0.05 / generations + 1 / copies for generations, copies in self.intervals)
        return drift + self.mutation + selection / 2 + self._limit.rounding

    @property
    def _count_error(self) -> int:
        """By how many copies the diffusion may misplace a count."""
        return 2 * math.ceil(self.lattice / min(copies for _, copies in self.intervals))

    @property
    def position_error(self) -> float:
        return self._count_error / self.lattice if self.route == "diffusion" else 0.0

    def groups(self) -> list[Group]:
        return Diffusion(self.psi, self.pi, self.x0, self.tau).groups()

    def edges(self, group: Group) -> np.ndarray:
        """Halfway between counts, so that rounding moves no draw across an edge."""
        size = self.lattice
        if self.route == "diffusion":
            quantiles = (self._limit.edges(group) * size).astype(int)
        else:
            quantiles = np.searchsorted(self._cumulative(group), QUANTILES)
        counts = np.concatenate([quantiles - 1, quantiles, np.arange(4), size - 1 - np.arange(4)])
        return (np.unique(counts.clip(0, size - 1)) + 0.5) / size

    def cdf(self, group: Group, t: np.ndarray) -> np.ndarray:
        if self.route == "diffusion":
            return self._limit.cdf(group, t)
        counts = np.floor(t * self.lattice).clip(-1, self.lattice).astype(int)
        return np.concatenate([[0], self._cumulative(group)])[counts + 1]

    def _cumulative(self, group: Group) -> np.ndarray:
        if self.route == "simulation":
            counts = self._simulated[:, group].sum(axis=1)
            return np.bincount(counts, minlength=self.lattice + 1).cumsum() / len(counts)
        fitness = self.fitness
        if fitness and group == [1]:
            fitness = tuple(row[::-1] for row in fitness[::-1])
        forces = Forces(self.mutation, lumped(self.pi, group) if self.mutation else (0, 1), fitness)
        return chain.count_pmf(lumped(self.x0, group)[0], forces, self.intervals).cumsum()

    @cached_property
    def _limit(self) -> Diffusion | SelectedDiffusion:
        """The diffusion limit, with σ = copies · log fitness."""
        if not self.fitness and not self.epochs:
            return Diffusion(self.psi, self.pi, self.x0, self.tau)
        selection = tuple(map(tuple, self.copies * np.log(self.fitness))) if self.fitness else None
        epochs = tuple((generation / self.copies, copies / self.copies) for generation, copies in self.epochs)
        return SelectedDiffusion(self.psi, self.pi, self.x0, self.tau, selection, epochs)

    @cached_property
    def _simulated(self) -> np.ndarray:
        """Final counts of Monte Carlo paths, with a fixed seed."""
        work = self.generations * self.letters
        if _SIMULATED_COUNTS // work < _FEWEST_PATHS:
            limit = _SIMULATED_COUNTS // _FEWEST_PATHS
            raise ValueError(
                f"this chain must be simulated, so generations × letters is at most {limit:,}, got {work:,}"
            )
        rng, forces = np.random.default_rng([0xC4A1, work]), Forces(self.mutation, tuple(self.pi), self.fitness)
        x = np.tile(self.x0, (min(_SIMULATED_COUNTS // max(work, 10 * self.letters), _MOST_PATHS), 1))
        for generations, copies in self.intervals:
            for _ in range(generations):
                counts = rng.multinomial(copies, forces.probabilities(x).clip(0, 1))
                x = counts / copies
        return counts
