"""A process's parameters, worked out afresh from the arguments that it was given.

The fast code derives the same quantities for itself. A truth that read them from there would share its mistakes.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

KINDS = ("Discrete", "MutationOnly", "Gaussian", "Moran", "WrightFisher")


@dataclass(frozen=True, eq=False)
class Parameters:
    """Each property applies only to the kinds of process that have it."""

    kind: str
    given: dict[str, Any]

    @classmethod
    def of(cls, process: Any) -> "Parameters":
        for base in type(process).__mro__:
            if base.__name__ in KINDS:
                return cls(base.__name__, process.given)
        raise ValueError(f"process must be one of {', '.join(KINDS)}, got {type(process).__name__}")

    @property
    def copies(self) -> int:
        return int(self.given.get("copies", 1))

    @property
    def embedding(self) -> np.ndarray:
        return self.given["embedding"]

    @property
    def psi(self) -> float:
        return float(self.given["psi"])

    @property
    def pi(self) -> np.ndarray:
        return self.given["pi"] / math.fsum(self.given["pi"])

    @property
    def rate_matrix(self) -> np.ndarray:
        """The generator, with a diagonal that makes each row sum to 0 exactly."""
        jumps = self.given["rate_matrix"] * (1 - np.eye(self.states))
        return jumps - np.diag(jumps.sum(axis=1))

    @cached_property
    def arrivals(self) -> np.ndarray | None:
        """The rate into each state, if mutation is parent-independent: the same from every other state."""
        rates = self.given["rate_matrix"]
        if rates.ndim == 1:  # A large alphabet is given as these rates alone.
            return rates
        into = np.r_[rates[1, 0], rates[0, 1:]]
        return into if into.any() and ((rates == into) | np.eye(len(into), dtype=bool)).all() else None

    @property
    def states(self) -> int:
        return len(self.given["rate_matrix"])

    @property
    def letters(self) -> int:
        """Of a rate matrix, every state but a mask: a last state that can be entered and never left."""
        if "rate_matrix" not in self.given:
            return len(self.embedding if self.kind == "Gaussian" else self.pi)
        if self.given["letters"] is not None:
            return int(self.given["letters"])
        rates = self.given["rate_matrix"]
        leaving, entering = (rates[:-1], rates[-1]) if rates.ndim == 1 else (rates[-1, :-1], rates[:-1, -1])
        return self.states - int(self.states > 2 and entering.any() and not leaving.any())
