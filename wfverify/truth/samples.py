"""The law of the frequencies in a sample that is drawn from a population without replacement."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import gammaln, roots_legendre, xlog1py, xlogy

from wfverify.truth.laws import Diffusion, Group
from wfverify.truth.populations import Population
from wfverify.truth.selected import SelectedDiffusion

WholeLaw = Diffusion | SelectedDiffusion | Population
_QUADRATURE_ERROR = 1e-7


@dataclass(frozen=True)
class Sampled:
    """A hypergeometric mixture over the population's law, computed from its CDF by order statistics.

    Line the copies up with the group's first. The sample holds at most k of those just when its (k + 1)th member
    stands past them, so its CDF is the population's, averaged over where that member stands.
    """

    whole: WholeLaw
    lattice: int
    """The size of the sample."""

    moments: ClassVar[None] = None

    @property
    def letters(self) -> int:
        return self.whole.letters

    @property
    def rounding(self) -> float:
        return (
            self.whole.rounding
            + _QUADRATURE_ERROR
            + (0.0 if self.position_error else self.lattice * self.whole.position_error)
        )

    @property
    def position_error(self) -> float:
        """The population's error seldom changes any member of a small sample. That probability counts as rounding."""
        changed = self.lattice * self.whole.position_error
        return 0.0 if changed < 0.01 else self.whole.position_error + 1 / self.lattice

    def groups(self) -> list[Group]:
        return self.whole.groups()

    def edges(self, group: Group) -> np.ndarray:
        points = np.concatenate([self.whole.edges(group), np.sin(np.linspace(0, np.pi / 2, 101)) ** 2])
        return (np.unique((points * self.lattice).astype(int).clip(0, self.lattice - 1)) + 0.5) / self.lattice

    def cdf(self, group: Group, t: np.ndarray) -> np.ndarray:
        n = self.lattice
        counts, places = np.unique(np.floor(t * n).clip(-1, n).astype(int), return_inverse=True)
        inner = counts[(counts >= 0) & (counts < n)]
        total = (counts >= n).astype(float)
        finite = isinstance(self.whole, Population) and self.whole.route != "diffusion"
        total[np.isin(counts, inner)] = self._of_copies(group, inner) if finite else self._of_frequency(group, inner)
        return total[places]

    def _of_copies(self, group: Group, counts: np.ndarray) -> list[float]:
        """From a finite population, where the member stands at a negative hypergeometric position."""
        assert isinstance(self.whole, Population)
        n, copies = self.lattice, self.whole.lattice
        below = self.whole.cdf(group, (np.arange(copies) + 0.5) / copies)
        factorials, span = gammaln(np.arange(copies + 1) + 1), copies - n + 1
        totals = []
        for k in counts.tolist():
            # The ways to put j unsampled copies before the member, and the others after it.
            logs = factorials[k : k + span] - factorials[:span]
            logs += (factorials[n - 1 - k : n - 1 - k + span] - factorials[:span])[::-1]
            ways = np.exp(np.maximum(logs - logs.max(), -200))
            totals.append(float(ways @ below[k : k + span] / ways.sum()))
        return totals

    def _of_frequency(self, group: Group, counts: np.ndarray) -> np.ndarray:
        """The member stands at Beta(k + 1, n − k). Panels follow that density, the law itself, and the two ends."""
        n, ends = self.lattice, 4.0 ** -np.arange(1, 20)
        even = np.sin(np.linspace(0, np.pi / 2, 3 * math.isqrt(n) + 8)) ** 2
        marks = np.unique(np.concatenate([even, ends, 1 - ends, self.whole.edges(group).clip(ends[-1], 1 - ends[-1])]))
        nodes, weights = roots_legendre(6)
        t = (marks[:-1, None] + np.diff(marks)[:, None] * (nodes + 1) / 2).ravel().clip(max=1 - 1e-16)
        k = counts[:, None]
        logs = xlogy(k, t) + xlog1py(n - 1 - k, -t)
        masses = (
            np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -200)) * np.outer(np.diff(marks), weights).ravel()
        )
        return masses @ self.whole.cdf(group, t) / masses.sum(axis=1)


StatedLaw = WholeLaw | Sampled
"""What a user can say that draws should follow."""


def unsampled(law: StatedLaw) -> WholeLaw:
    """The law of the whole population."""
    return law.whole if isinstance(law, Sampled) else law


def observed_like(law: StatedLaw, whole: WholeLaw) -> StatedLaw:
    """`whole`, sampled as `law` is."""
    return Sampled(whole, law.lattice) if isinstance(law, Sampled) else whole


def lattice_of(law: StatedLaw) -> int | None:
    """What each row's counts add up to, if the law is one of counts."""
    return law.lattice if isinstance(law, Sampled | Population) else None
