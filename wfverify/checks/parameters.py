"""Types for the parameters of checks. A suite's values are validated against them before anything runs."""

import math
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from wfverify.kernels.lineages import SHORTEST_TIME
from wfverify.processes.shared.inputs import LARGEST_RATE, MOST_LETTERS, SUM_TOLERANCE
from wfverify.subjects.arrays import Arrays as Arrays

MOST_DRAWS = 10**13


def _spelled_out(point: Any) -> Any:
    """`{letters = 31}` is the uniform point, and `{letters = 31, vertex = 0}` a vertex."""
    match point:
        case {"letters": int(letters), **rest} if 2 <= letters <= MOST_LETTERS:
            if not rest:
                return [1 / letters] * letters
            if list(rest) == ["vertex"] and rest["vertex"] in range(letters):
                return [float(i == rest["vertex"]) for i in range(letters)]
    if isinstance(point, dict):
        raise ValueError(f"must be a list, {{letters = C}} or {{letters = C, vertex = B}}, with B < C ≤ {MOST_LETTERS}")
    return point


def _without_zeros(point: list[float]) -> list[float]:
    if not min(point):
        raise ValueError("must have no zeros in this check")
    return point


def _on_simplex(point: list[float]) -> list[float]:
    total = math.fsum(point)
    if abs(total - 1) > SUM_TOLERANCE:
        raise ValueError(f"must sum to 1, but sums to {total:g}")
    return [value / total for value in point]


def _in_time_range(tau: float) -> float:
    if not tau >= SHORTEST_TIME:
        raise ValueError("must be from 1e-6 to inf")
    return tau


Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Psi = Annotated[float, Field(ge=0, le=LARGEST_RATE)]
PositivePsi = Annotated[float, Field(gt=0, le=LARGEST_RATE)]
Time = Annotated[float, AfterValidator(_in_time_range)]
Point = Annotated[
    list[Fraction],
    Field(min_length=2, max_length=MOST_LETTERS),
    BeforeValidator(_spelled_out),
    AfterValidator(_on_simplex),
]
InnerPoint = Annotated[Point, AfterValidator(_without_zeros)]
Draws = Annotated[int, Field(ge=1, le=MOST_DRAWS)]
Steps = Annotated[int, Field(ge=1, le=10**6)]
FloatName = Literal["float64", "float32"]
FiniteTime = Annotated[Time, Field(le=1e6)]

T = TypeVar("T")
Several = Annotated[list[T], Field(min_length=1, max_length=1000)]
