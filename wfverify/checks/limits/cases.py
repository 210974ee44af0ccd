"""How a suite names a process, and the sources and predictors that the checks share."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy.special import stdtrit

from wfverify import Discrete, Gaussian, MarkovChain, Moran, MutationOnly, WrightFisher, rates
from wfverify.backends.place import locate
from wfverify.checks.parameters import Point, Psi
from wfverify.processes.protocol import Process

Copies = Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=3)]


class Case(BaseModel):
    """`rates`, `letters` and `pi` make the rate matrix. A Gaussian is its limit unless `embedding` is given."""

    model_config = ConfigDict(extra="forbid")

    kind: Literal["discrete", "mutation", "moran", "gaussian", "simplex"]
    rates: Literal["uniform", "absorbing", "blosum62"] | list[list[float]] = "uniform"
    letters: int = Field(4, ge=2, le=1024)
    pi: Point | None = None
    psi: Psi = 4.0
    copies: int = 1
    embedding: list[list[float]] | None = None

    @model_validator(mode="after")
    def _builds(self) -> Self:
        self.build().check_forgets()
        return self

    def rate_matrix(self) -> np.ndarray:
        match self.rates:
            case "uniform":
                return rates.towards(self._frequencies())
            case "absorbing":
                return rates.absorbing(self.letters)
            case "blosum62":
                return rates.blosum62()
        return np.array(self.rates)

    def build(self) -> Process:
        match self.kind:
            case "discrete":
                return Discrete(self.rate_matrix())
            case "mutation":
                return MutationOnly(self.rate_matrix(), self.copies)
            case "moran":
                return Moran(self.psi, self._frequencies(), self.copies)
            case "simplex":
                return WrightFisher(self.psi, self._frequencies())
        return Gaussian.limit_of(self.rate_matrix()) if self.embedding is None else Gaussian(self.embedding)

    def _frequencies(self) -> list[float]:
        return self.pi or [1 / self.letters] * self.letters


def sticky_chain(letters: int, stay: float) -> MarkovChain:
    """With chance `stay` a letter repeats. Otherwise it is drawn from uneven frequencies, which favour the next one."""
    fresh = np.linspace(1, 3, letters) * (1 + 2 * np.roll(np.eye(letters), 1, axis=1))
    return MarkovChain(stay * np.eye(letters) + (1 - stay) * fresh / fresh.sum(axis=1, keepdims=True))


def imperfect(features: Any) -> Any:
    """A fixed predictor that is wrong in two ways: its prior is not the data's, and it overrates its own evidence."""
    with locate(features) as place:
        return 0.5 * features + place.take(np.linspace(-0.6, 0.6, features.shape[-1]))


def standard_errors(alarm: float, freedom: float) -> float:
    """How many standard errors a mean may be off, by Student's t."""
    return float(-stdtrit(freedom, alarm / 2))


def decay_rate(sizes: Any, gaps: Any) -> float:
    """The power at which the gap falls between the last two sizes."""
    return float(np.log(abs(gaps[-2] / gaps[-1])) / np.log(sizes[-1] / sizes[-2]))
