"""Types for the parameters of checks. A suite's values are validated against them before anything runs."""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

MOST_DRAWS = 10**15


def _on_simplex(point: list[float]) -> list[float]:
    total = math.fsum(point)
    if abs(total - 1) > 1e-6:
        raise ValueError(f"must sum to 1, but sums to {total:g}")
    return [value / total for value in point]


def _in_time_range(tau: float) -> float:
    if not tau >= 1e-6:
        raise ValueError("must be from 1e-6 to inf")
    return tau


Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Psi = Annotated[float, Field(ge=0, le=1e5)]
Time = Annotated[float, AfterValidator(_in_time_range)]
Point = Annotated[list[Fraction], Field(min_length=2, max_length=65_536), AfterValidator(_on_simplex)]
Draws = Annotated[int, Field(ge=1, le=MOST_DRAWS)]
Steps = Annotated[int, Field(ge=1, le=10**6)]
FloatName = Literal["float64", "float32"]
