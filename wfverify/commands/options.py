"""Lists and points as they are typed on the command line."""

from fractions import Fraction
from typing import Any


def whole(value: float | None) -> float | None:
    return int(value) if value is not None and value.is_integer() else value


def read_numbers(name: str, text: str | None) -> list[Any] | None:
    if text is None:
        return None
    try:
        values = [float(Fraction(word) if "/" in word else word) for word in text.strip("[]() ").split(",")]
    except (ValueError, ArithmeticError):
        raise ValueError(f"--{name} takes numbers or fractions separated by commas, got {text!r}") from None
    return [whole(value) for value in values] if name == "generations" else values


def read_point(name: str, text: str | None, copies: int | None) -> list[float] | None:
    values = read_numbers(name, text)
    if values is None or len(values) > 1:
        return values
    if values == [1] and (copies or 1) > 1:
        raise ValueError(f"--{name} 1 could be one copy or all of them: write 1,{(copies or 1) - 1} or 1,0")
    return [values[0], (copies if copies and values[0] > 1 else 1) - values[0]]
