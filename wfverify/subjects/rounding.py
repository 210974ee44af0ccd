"""How finely draws were stored, judged from their type and from a sample of their values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

# Coarser values are held to three digits, or a sampler that returned only 0.5 would be excused as rounding.
_DIGITS = range(3, 15)
_SAMPLE_NUMBERS = 2**14


@dataclass(frozen=True)
class Precision:
    """A stored coordinate x is within `relative`·x + `absolute` of the draw that was made."""

    relative: float
    absolute: float = 0.0
    row_sum: float = 1e-6
    """A row may miss a sum of 1 by this much more than its rounding explains."""

    @classmethod
    def of(cls, dtype: DTypeLike) -> Self:
        """A few roundings in this type, whose subnormal numbers may be flushed to 0."""
        if str(dtype) == "bfloat16":
            return cls(2 * 2.0**-7, 2.0**-126)
        limits = np.finfo(dtype)
        return cls((2 if limits.bits == 16 else 8) * float(limits.eps), float(limits.smallest_normal))

    def of_sum(self, total: Any, terms: int) -> Any:
        """How far a float64 sum of stored coordinates may be from the true `total`."""
        return (self.relative + terms * 2.0**-52) * total + terms * self.absolute

    def of_row(self, letters: int) -> float:
        """How far a stored row may be from summing to 1."""
        return self.of_sum(1, letters) * min(1 + letters / 16, max(0.01 / self.of_sum(1, 1), 2)) + self.row_sum


@dataclass(frozen=True)
class Rounding:
    precision: Precision
    description: str
    only_letter: int | None = None
    """Of two letters, the one that was stored. The other is 1 minus it, and has lost its small values."""

    @property
    def of_every_letter(self) -> Precision:
        """Allows for that loss too."""
        if self.only_letter is None:
            return self.precision
        return Precision(self.precision.relative, self.precision.of_sum(1, 1), self.precision.row_sum)


def informative(rows: np.ndarray) -> np.ndarray:
    """The finite rows that hold something besides 0 and 1, which look the same in any format."""
    return rows[np.isfinite(rows).all(axis=1) & ((rows != 0) & (rows != 1)).any(axis=1)]


def find_rounding(sample: np.ndarray) -> Rounding:
    """`sample` has a row for each draw, in the type that it came in."""
    sample = informative(sample)[: max(_SAMPLE_NUMBERS // sample.shape[1], 16)]
    only_letter = only_stored_letter(sample)
    values = sample if only_letter is None else sample[:, only_letter]
    dtype = np.dtype(sample.dtype.name if sample.dtype.kind == "f" and sample.dtype.itemsize < 8 else np.float64)
    own = Precision.of(dtype)
    values = values[(values > 1e-280) & (values < 1)].astype(np.float64)
    if not values.size:
        return Rounding(own, dtype.name, only_letter)

    tolerance = np.finfo(dtype).eps * values * (4 if dtype == np.float64 else 1)
    decade = 10 ** np.ceil(np.log10(values))
    decimals = _fewest_digits(values, tolerance, lambda digits: 10.0**-digits)
    significant = _fewest_digits(values, tolerance, lambda digits: decade * 10.0**-digits)
    # Fixed decimals and significant digits can look alike in a sample, so whichever fits is allowed for.
    absolute = 0.5 * 10.0**-decimals if decimals else 0.0
    relative = 5 * 10.0**-significant if significant and significant != decimals else 0.0
    description = dtype.name
    if significant and significant <= np.finfo(dtype).precision:
        description = f"{significant} digits"

    if dtype == np.float64 and _was_float32(values, tolerance + relative * values + absolute):
        own = Precision.of(np.float32)
        description = "float32" if not significant or significant > 7 else description
    precision = Precision(own.relative + relative, own.absolute + absolute)
    return Rounding(precision, description, only_letter)


def _fewest_digits(values: np.ndarray, tolerance: np.ndarray, unit: Callable[[int], np.ndarray | float]) -> int | None:
    """The fewest digits at which every value is a whole number of units."""
    for digits in _DIGITS:
        if (abs(np.round(values / unit(digits)) * unit(digits) - values) <= tolerance).all():
            return digits
    return None


def _was_float32(values: np.ndarray, tolerance: np.ndarray) -> bool:
    """Widened, printed to a set number of digits, or printed with the fewest that tell one float32 from the next."""
    single = values.astype(np.float32)
    printed = (float(str(narrow)) == value for narrow, value in zip(single, values, strict=True))
    return bool((abs(single - values) <= tolerance).all()) or all(printed)


def only_stored_letter(sample: np.ndarray) -> int | None:
    if sample.shape[1] == 1:
        return 0
    if sample.shape[1] == 2 and len(sample):
        for letter in (0, 1):
            if (1 - sample[:, letter] == sample[:, 1 - letter]).all():
                return letter
    return None
