"""Where draws come from. A source is any callable that turns a chunk into an array of shape (chunk.size, letters)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wfverify.backends.placement import locate
from wfverify.checks.case import Case, wright_fisher
from wfverify.checks.context import Chunk
from wfverify.subjects.rounding import Precision

Source = Callable[[Chunk], Any]
ROW_LENGTH = 500


@dataclass(frozen=True)
class Sampler(Case):
    """Our draws of a case, through the public calls: `noise` from a vertex, and `sample` from any other start."""

    method: str = "exact"
    steps: int | None = None
    dtype: str = "float64"
    log: bool = False
    """Draw logarithms, and exponentiate them."""
    mixed: bool = False
    """Draw each point beside another, which has its own time and start and is thrown away."""

    @property
    def precision(self) -> Precision:
        plain = replace(Precision.of(self.dtype), row_sum=0)
        # A logarithm's rounding grows with its size, which stays under 750.
        return replace(plain, relative=100 * plain.relative) if self.log else plain

    def __call__(self, chunk: Chunk) -> Any:
        points = self.draw(chunk, self.generator(chunk))
        return locate(points).xp.exp(points) if self.log else points

    def generator(self, chunk: Chunk) -> np.random.Generator:
        return np.random.default_rng(chunk.seed)

    def draw(self, chunk: Chunk, rng: np.random.Generator) -> Any:
        wf = self.process()
        options: dict[str, Any] = {"method": self.method, "steps": self.steps, "dtype": self.dtype, "log": self.log}
        neutral = self.selection is None and self.epochs is None
        if not neutral:
            options |= {"selection": self.selection, "epochs": self.epochs}
        from_vertex = neutral and max(self.x0) == 1
        call = wf.noise if from_vertex else wf.sample
        start = np.asarray(np.argmax(self.x0) if from_vertex else self.x0)
        if not self.mixed:
            return call(chunk.take(start), self.tau, size=chunk.size, rng=rng, **options)

        # Chunks take turns at a time for each element, and a time for each row of a batch.
        length = ROW_LENGTH if chunk.seed // 2 % 2 else 1
        rows = -(-chunk.size // length)
        others = (
            rng.integers(wf.letters, size=(rows, length)) if from_vertex else np.tile(start[::-1], (rows, length, 1))
        )
        starts = np.stack([others, np.broadcast_to(start, others.shape)], axis=1)
        times = np.column_stack([10 ** rng.uniform(-3, 1, rows), np.full(rows, self.tau)])[..., None]
        points = call(chunk.take(starts), chunk.take(times), rng=rng, **options)
        return points[:, 1].reshape(-1, wf.letters)[: chunk.size]


@dataclass(frozen=True)
class Continued:
    """Draws of `earlier`, each moved on by a further time."""

    earlier: Source
    psi: float
    pi: Sequence[float]
    tau: float

    def __call__(self, chunk: Chunk) -> Any:
        return wright_fisher(self.psi, self.pi).sample(self.earlier(chunk), self.tau, rng=chunk.seed + 1)


@dataclass(frozen=True)
class Stationary:
    """NumPy's draws of Dirichlet(alpha)."""

    alpha: Sequence[float]

    def __call__(self, chunk: Chunk) -> Any:
        return chunk.take(np.random.default_rng(chunk.seed).dirichlet(self.alpha, chunk.size))
