"""What a check is about, as the user declared it. A case builds the process to test and, apart from that, its truth."""

import tomllib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from wfverify import Discrete, Gaussian, Moran, MutationOnly, WrightFisher, rates
from wfverify.backends.device import HOST
from wfverify.checks.parameters import Point, Psi
from wfverify.processes.protocol import Process
from wfverify.processes.shared import inputs
from wfverify.processes.simplex.history import read_epochs
from wfverify.processes.simplex.selection import read_selection
from wfverify.truth.chain import Matrix
from wfverify.truth.laws import Diffusion
from wfverify.truth.populations import MOST_COPIES, MOST_GENERATIONS, Population
from wfverify.truth.selected import SelectedDiffusion

MOST_EPOCHS = 100
MOST_SELECTED_LETTERS = 64


@lru_cache(maxsize=16)
def _wright_fisher(psi: float, pi: tuple[float, ...]) -> WrightFisher:
    return WrightFisher(psi, pi)


def wright_fisher(psi: float, pi: Sequence[float]) -> WrightFisher:
    """One object for each ψ and π, so that the chunks of a check share its tables."""
    return _wright_fisher(psi, tuple(pi))


@dataclass(frozen=True)
class Case:
    """The Wright–Fisher diffusion from one start over one time. The arguments are those of `WrightFisher.sample`."""

    psi: float
    pi: Sequence[float]
    x0: Sequence[float]
    tau: float
    _: KW_ONLY
    selection: Any = None
    epochs: Any = None

    def __post_init__(self) -> None:
        # These only validate here. The truth reads the arguments for itself.
        read_selection(self.selection, len(self.pi))
        read_epochs(self.epochs)

    def process(self) -> WrightFisher:
        return wright_fisher(self.psi, self.pi)

    def truth(self) -> Diffusion | SelectedDiffusion:
        genotypes = None
        if self.selection is not None and np.ptp(self.selection):
            sigma = np.asarray(self.selection, float) - np.max(self.selection)
            # Haploids under σ act as genotypes under σ_i + σ_j.
            genotypes = _as_matrix((sigma + sigma.T) / 2 if sigma.ndim == 2 else np.add.outer(sigma, sigma))
        sizes = {0.0: 1.0} | dict(np.reshape(() if self.epochs is None else self.epochs, (-1, 2)).tolist())
        if genotypes is None and set(sizes.values()) == {1}:
            return Diffusion(self.psi, self.pi, self.x0, self.tau)
        if self.tau == np.inf:
            raise ValueError("with selection or epochs, tau must be finite: give a long time for the stationary law")
        return SelectedDiffusion(self.psi, self.pi, self.x0, self.tau, genotypes, tuple(sizes.items()))


@dataclass(frozen=True)
class ChainCase:
    """The finite Wright–Fisher chain from one start. Only users' code draws from it, so it builds no process."""

    copies: int
    generations: float
    mutation: float
    pi: Sequence[float]
    x0: Sequence[float]
    fitness: Any = None
    epochs: Any = None

    def truth(self) -> Population:
        if not 0 <= self.mutation <= 1:
            raise ValueError(f"mutation must be a probability, from 0 to 1, got {self.mutation}")
        generations = _whole("generations", self.generations, 1, MOST_GENERATIONS)
        forces = _fitness(self.fitness, len(self.pi)), _epochs(self.epochs)
        law = Population(self.copies, generations, self.mutation, self.pi, self.x0, *forces)
        if law.route == "diffusion" and law.psi > inputs.LARGEST_RATE:
            raise ValueError(f"2 · copies · mutation must be at most {inputs.LARGEST_RATE:g}, got {law.psi:g}")
        return law


def _whole(name: str, value: Any, least: int, most: int) -> int:
    return inputs.whole_number(
        name, int(value) if isinstance(value, float) and value.is_integer() else value, least, most
    )


def read_genotypes(name: str, values: Any, letters: int) -> np.ndarray | None:
    """A value for each letter, or a matrix for the genotypes. That may come flat, or as its upper triangle."""
    if values is None:
        return None
    if letters > MOST_SELECTED_LETTERS:
        raise ValueError(f"{name} is checked for at most {MOST_SELECTED_LETTERS} letters, got {letters:,}")
    flat, upper = inputs.host_floats(name, values).ravel(), np.triu_indices(letters)
    if len(flat) in (letters, letters**2):
        return flat if len(flat) == letters else flat.reshape(letters, letters)
    if len(flat) != len(upper[0]):
        raise ValueError(f"{name} must list {letters} letters or {len(upper[0])} genotypes, got {len(flat)} numbers")
    matrix = np.empty((letters, letters))
    matrix[upper] = matrix.T[upper] = flat
    return matrix


def _fitness(fitness: Any, letters: int) -> Matrix | None:
    """Of each genotype, relative to the fittest. None where all are equal."""
    values = read_genotypes("fitness", fitness, letters)
    if values is None:
        return None
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0 and (values == values.T).all()):
        raise ValueError(f"fitness must be finite, non-negative, not all 0, and symmetric, got {values.tolist()}")
    # A lethal type keeps a trace of fitness, so that a population of nothing else still has parents.
    values = np.maximum(values / values.max(), 1e-100)
    return _as_matrix(values if values.ndim == 2 else np.outer(values, values)) if np.ptp(values) else None


def _epochs(epochs: Any) -> tuple[tuple[int, int], ...]:
    pairs = np.empty((0, 2)) if epochs is None or not len(epochs) else inputs.numbers(HOST, "epochs", epochs)
    if pairs.shape[1:] != (2,) or len(pairs) > MOST_EPOCHS or not (np.diff(pairs[:, 0]) > 0).all():
        raise ValueError(f"epochs must be up to {MOST_EPOCHS} pairs (generation, copies) that rise in time")
    starts = (_whole("an epoch's start", start, 0, MOST_GENERATIONS) for start in pairs[:, 0].tolist())
    return tuple(zip(starts, (_whole("copies", n, 1, MOST_COPIES) for n in pairs[:, 1].tolist()), strict=True))


def _as_matrix(values: np.ndarray) -> Matrix:
    return tuple(map(tuple, values.tolist()))


class ProcessCase(BaseModel):
    """Any of the five processes, as a suite spells it. `rates`, `letters` and `pi` make the rate matrix.

    A Gaussian is that matrix's limit, unless it is given an `embedding`, or `dimensions` for a random one.
    """

    model_config = ConfigDict(extra="forbid")

    kind: Literal["discrete", "mutation", "moran", "gaussian", "simplex"]
    rates: Literal["uniform", "absorbing", "blosum62"] | list[list[float]] = "uniform"
    letters: int = Field(4, ge=2, le=2**18)
    pi: Point | None = None
    psi: Psi = 4.0
    copies: int = 1
    embedding: list[list[float]] | None = None
    dimensions: int | None = Field(None, ge=1, le=4096)

    @model_validator(mode="after")
    def _builds(self) -> Self:
        self.process()
        return self

    @classmethod
    def read(cls, text: str) -> Self:
        """From the keys of a suite's `process` table, as in `kind="discrete", rates="absorbing"`."""
        try:
            return cls.model_validate(tomllib.loads(f"process = {{ {text.strip('{} ')} }}")["process"])
        except tomllib.TOMLDecodeError:
            raise ValueError(f"""--process takes keys, as in 'kind="discrete", letters=20'; got {text!r}""") from None
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(f"--process {' '.join(map(str, problem['loc']))}: {problem['msg']}") from None

    def rate_matrix(self) -> Any:
        match self.rates:
            case "uniform":
                return rates.towards(self._frequencies())
            case "absorbing":
                return rates.absorbing(self.letters)
            case "blosum62":
                return rates.blosum62()
        return np.array(self.rates)

    def process(self) -> Process:
        match self.kind:
            case "discrete":
                return Discrete(self.rate_matrix())
            case "mutation":
                return MutationOnly(self.rate_matrix(), self.copies)
            case "moran":
                return Moran(self.psi, self._frequencies(), self.copies)
            case "simplex":
                return WrightFisher(self.psi, self._frequencies())
        if self.dimensions:
            return Gaussian(np.random.default_rng(0).standard_normal((self.letters, self.dimensions)))
        return Gaussian.limit_of(self.rate_matrix()) if self.embedding is None else Gaussian(self.embedding)

    def _frequencies(self) -> list[float]:
        return self.pi or [1 / self.letters] * self.letters
