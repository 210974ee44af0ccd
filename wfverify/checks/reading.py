"""How a user's rows become points of the simplex: as counts or as frequencies, and rounded how finely."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wfverify.checks.diagnosis import symptoms
from wfverify.subjects.rounding import Precision, Rounding, find_rounding, informative
from wfverify.truth.samples import StatedLaw, lattice_of


@dataclass(frozen=True)
class Reading:
    """Called with rows as they were stored, it returns frequencies with a column for each letter."""

    law: StatedLaw
    rounding: Rounding
    counts: bool
    conclusive: bool
    """False if the sample held only 0 and 1. Later rows then show for themselves how they are to be read."""

    @classmethod
    def of(cls, sample: np.ndarray, law: StatedLaw) -> Self:
        values = informative(sample)
        values = values[(values != 0) & (values != 1)]
        counts = bool(lattice_of(law)) and _are_counts(values, law, sample.shape[1])
        exact = Rounding(Precision.of(float), "counts", 0 if sample.shape[1] == 1 else None)
        return cls(law, exact if counts else find_rounding(sample), counts, bool(values.size))

    @property
    def lattice(self) -> int | None:
        return lattice_of(self.law)

    @property
    def resolves_counts(self) -> bool:
        """Enough digits were kept to tell one count from the next."""
        if not self.lattice:
            return False
        stored = self.rounding.precision
        # Three decimals hold every multiple of 1/1000 exactly, though a half unit is half a count.
        decimals = stored.absolute > 1e-16 and stored.relative * self.lattice < 0.4
        exact = decimals and round(0.5 / stored.absolute) % self.lattice == 0
        return bool(exact or self.lattice * stored.of_sum(1, 1) <= 0.4)

    @property
    def precision(self) -> Precision:
        """Of the points that a call returns."""
        return Precision.of(float) if self.resolves_counts else self.rounding.precision

    def as_stored(self, rows: np.ndarray) -> np.ndarray:
        points = np.asarray(rows, np.float64) / (self.lattice if self.lattice and self.counts else 1)
        return np.hstack([points, 1 - points]) if points.shape[1] == 1 else points

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """A row that is not whole copies becomes NaN, which the measurement reports with its number."""
        if not self.lattice:
            return self.as_stored(rows)
        if not self.conclusive and len(informative(rows)):
            return self.of(rows, self.law)(rows)
        points = self.as_stored(rows)
        with np.errstate(invalid="ignore"):
            nearest = np.round(points * self.lattice) / self.lattice
            whole = abs(points - nearest) <= self.rounding.precision.of_sum(1, 1) + 1e-9
        return np.where(whole, nearest if self.resolves_counts else points, np.nan)

    def why_invalid(self, rows: np.ndarray) -> str:
        """The likely cause, if these rows show one."""
        points, lattice = self.as_stored(rows[np.isfinite(rows).all(axis=1)]), self.lattice
        if not points.size or not lattice:
            return symptoms.why_off_simplex(points, self.rounding.precision)
        totals = np.round(points.sum(axis=1) * lattice)
        if self.counts and np.ptp(totals) == 0 and totals[0] != lattice:
            size = f"{totals[0]:.0f}, not {lattice}"
            return f"counts in a sample or population of {size} (see --sample-size and --copies)"
        if not self.counts and np.isnan(self(points)).any():
            found = symptoms.lattice_size(points)
            hint = f", but of 1/{found} (see --sample-size)" if found else ""
            return f"values that are not multiples of 1/{lattice}{hint}"
        return ""


def _are_counts(values: np.ndarray, law: StatedLaw, columns: int) -> bool:
    """`values` are those other than 0 and 1."""
    if values.size or columns > 1:
        return bool(2 * (values == values.round()).sum() > values.size)
    # In one column of zeros and ones, 1 is a single copy or fixation: whichever the law makes likelier.
    lattice = lattice_of(law) or 1
    none, one, all_but_one = law.cdf([0], np.array([0.5, 1.5, lattice - 0.5]) / lattice)
    return bool(one - none > 1 - all_but_one)
