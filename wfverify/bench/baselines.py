"""What we are timed beside. The Dirichlets get their lineage counts for free: 20, on one letter a row."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wfverify import get_threads, set_threads
from wfverify.bench.stage import Call, TimingStage
from wfverify.bench.work import Work

FREE_LINEAGES = 20


@dataclass(frozen=True)
class _Dirichlet(Work):
    alpha: tuple[float, ...] | None = None
    """By default, the batch's."""

    copies_held: ClassVar[int] = 2

    def concentrations(self, stage: TimingStage, dtype: str) -> Any:
        """Built on the stage's device, since for a GPU they run to gigabytes."""
        alpha = stage.backend.take(self.alpha or self.batch.process.alpha, dtype)
        tokens = stage.backend.take(self.batch.tokens(stage).reshape(-1, 1))
        return stage.xp.where(tokens == stage.xp.arange(len(alpha)), alpha + FREE_LINEAGES, alpha)


class Floor(_Dirichlet):
    """NumPy's gammas, normalised: in float64, whatever the case's dtype."""

    def prepare(self, stage: TimingStage) -> Call:
        a, rng = self.concentrations(stage, "float64"), stage.rng

        def call() -> np.ndarray:
            g = rng.standard_gamma(a)
            g /= g.sum(-1, keepdims=True)
            return g

        return call


class TorchDirichlet(_Dirichlet):
    copies_held = 4
    memory_is_traced = False

    def prepare(self, stage: TimingStage) -> Call:
        torch, _ = stage.torch()
        a = torch.from_dlpack(self.concentrations(stage, self.batch.dtype))
        # PyTorch's check of `a` would wait for the GPU, and would refuse a letter whose α is 0.
        return lambda: torch.distributions.Dirichlet(a, validate_args=False).sample()


class CuPyDirichlet(_Dirichlet):
    def prepare(self, stage: TimingStage) -> Call:
        a = self.concentrations(stage, self.batch.dtype)
        return lambda: stage.xp.random.dirichlet(a, dtype=self.batch.dtype)


class Write(Work):
    """Allocating and filling the output, which no sampler can beat."""

    copies_held = 1

    def prepare(self, stage: TimingStage) -> Call:
        return lambda: stage.xp.full((self.points, self.batch.letters), 0.5, self.batch.dtype)


@dataclass(frozen=True)
class OneThread(Work):
    """Other work, kept to one thread however many its case has."""

    work: Work

    def prepare(self, stage: TimingStage) -> Call:
        call = self.work.prepare(stage)

        def alone() -> Any:
            threads = get_threads()
            set_threads(1)
            try:
                return call()
            finally:
                set_threads(threads)

        return alone
