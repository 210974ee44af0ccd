"""The diffusion under selection, or with a size that changes, as a law that draws can be held to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wfverify.truth.chain import Matrix
from wfverify.truth.laws import QUANTILES, Diffusion, Group, lumped
from wfverify.truth.selection import CDF_ERROR, selected_cdf, selected_moments


@dataclass(frozen=True)
class SelectedDiffusion:
    psi: float
    pi: Sequence[float]
    x0: Sequence[float]
    tau: float
    selection: Matrix | None = None
    """Of each genotype. Haploids under σ act as genotypes under σ_i + σ_j."""
    epochs: tuple[tuple[float, float], ...] = ()
    """(τ, size): from then on, the population has this size, relative to its first."""

    moments: ClassVar[None] = None
    rounding: ClassVar[float] = 10 * CDF_ERROR
    position_error: ClassVar[float] = 0.0

    @property
    def letters(self) -> int:
        return len(self.pi)

    def groups(self) -> list[Group]:
        """Under selection, only a set of letters that are alike, against others that are alike, has a known law."""
        if self.selection is None:
            return Diffusion(self.psi, self.pi, self.x0, self.tau).groups()
        kinds, kind = np.unique(self.selection, axis=0, return_inverse=True)
        groups = [np.flatnonzero(kind == i).tolist() for i in range(len(kinds))]
        return sorted(groups, key=lambda group: (len(group), group)) if len(groups) == 2 else []

    def raw_moments(self, powers: np.ndarray) -> np.ndarray:
        selection = np.array(self.selection)
        halves = np.diag(selection) / 2
        if np.allclose(selection, np.add.outer(halves, halves), rtol=0, atol=1e-12):
            selection = halves  # Haploids cost far less.
        process: dict[str, Any] = {"psi": self.psi, "pi": self.pi, "selection": selection, "epochs": self.epochs}
        return selected_moments(powers.tolist(), self.x0, self.tau, **process)

    def edges(self, group: Group) -> np.ndarray:
        ends = 10.0 ** -np.arange(3, 13)
        grid = np.unique(np.concatenate([ends, np.sin(np.linspace(0, np.pi / 2, 1000)[1:-1]) ** 2, 1 - ends]))
        near_quantiles = grid[np.searchsorted(self.cdf(group, grid), QUANTILES).clip(max=len(grid) - 1)]
        return np.unique(np.concatenate([ends, near_quantiles, 1 - ends]))

    def cdf(self, group: Group, t: np.ndarray) -> np.ndarray:
        pair = [group[0], min(set(range(self.letters)) - set(group))]
        selection = None if self.selection is None else np.array(self.selection)[np.ix_(pair, pair)]
        x0, pi = lumped(self.x0, group), lumped(self.pi, group)
        return selected_cdf(t, x0, self.tau, psi=self.psi, pi=pi, selection=selection, epochs=self.epochs)
