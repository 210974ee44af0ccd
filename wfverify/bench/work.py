"""What every timed piece of work has, and the batch of inputs that most of them share."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from wfverify import WrightFisher
from wfverify.bench.stage import Call, TimingStage
from wfverify.checks.case import Case, wright_fisher
from wfverify.checks.sources import Source
from wfverify.results import Outcome

TIME_RANGE = (1e-3, 10.0)
_TIMES_MADE_AHEAD = 2**18


def source_of(draws: Any) -> Source:
    return lambda chunk: draws[chunk.start : chunk.start + chunk.size]


@dataclass(frozen=True)
class Batch:
    letters: int = 4
    shape: tuple[int, ...] = (128, 500)
    tau: float | str = "row"
    """One time, or log-uniform times over `TIME_RANGE`, one for each "row" or "element"."""
    start: Literal["letters", "interior"] = "letters"
    dtype: str = "float64"
    psi: float = 4.0

    @property
    def points(self) -> int:
        return math.prod(self.shape)

    @property
    def pi(self) -> list[float]:
        return [1 / self.letters] * self.letters

    @property
    def process(self) -> WrightFisher:
        return wright_fisher(self.psi, self.pi)

    @property
    def x0(self) -> np.ndarray:
        """The start of letter 0. That of letter b is the same, rolled by b places."""
        weights = np.arange(self.letters) == 0 if self.start == "letters" else np.arange(self.letters, 0, -1)
        return weights / weights.sum()

    def case(self) -> Case:
        """From the start of letter 0, over the batch's one time."""
        return Case(self.psi, self.pi, self.x0.tolist(), float(self.tau))

    @property
    def time_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], 1) if self.tau == "row" else self.shape

    def tokens(self, stage: TimingStage) -> np.ndarray:
        return stage.rng.integers(self.letters, size=self.shape)

    def starts(self, stage: TimingStage, tokens: np.ndarray) -> Any:
        """On the stage's device: the tokens themselves, or their interior points."""
        if self.start == "letters":
            return stage.backend.take(tokens)
        return stage.backend.take(self.x0[np.arange(self.letters) - tokens[..., None]])

    def times(self, stage: TimingStage, near: Any = None) -> Iterator[Any]:
        """Fresh times for each call, made ahead. `near` keeps them within 1% of a time that this gave before."""
        if not isinstance(self.tau, str):
            return itertools.repeat(self.tau)
        shape = (max(_TIMES_MADE_AHEAD // math.prod(self.time_shape), 2), *self.time_shape)
        if near is None:
            pool = TIME_RANGE[0] * (TIME_RANGE[1] / TIME_RANGE[0]) ** stage.rng.random(shape)
        else:
            pool = stage.backend.host(near) * stage.rng.uniform(0.99, 1.01, shape)
        return itertools.cycle(self.placed(stage, pool))

    def placed(self, stage: TimingStage, times: np.ndarray) -> Any:
        """A training loop keeps its few times on the host. One for each element belongs on the device."""
        return stage.backend.take(times) if self.tau == "element" else times


@dataclass(frozen=True)
class Work(ABC):
    batch: Batch

    copies_held: ClassVar[int] = 3
    """Roughly how many float64 arrays of the output's shape it needs at once."""
    memory_is_traced: ClassVar[bool] = True
    """False where memory may be taken by PyTorch or by another process, which the tracing cannot see."""
    warms_up: ClassVar[bool] = True

    @abstractmethod
    def prepare(self, stage: TimingStage) -> Call:
        """Make the inputs, and return the call to time. Raises `Skip` if this machine cannot."""

    def check(self, stage: TimingStage, significance: float) -> Outcome | None:
        """Whether the timed call is right."""
        return None

    @property
    def points(self) -> int:
        return self.batch.points

    @property
    def bytes_needed(self) -> int:
        return 8 * self.batch.points * (self.batch.letters * self.copies_held + 2)

    @property
    def output_bytes(self) -> int | None:
        """Given where writing the output is all that the work must do with memory."""
        return None
