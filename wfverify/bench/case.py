"""A case: work to time, what it is timed beside, and what the project promises of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numba import config

from wfverify.bench.baselines import CuPyDirichlet, Floor
from wfverify.bench.stage import Call, Skip, TimingStage
from wfverify.bench.timings import Accuracy, Target
from wfverify.bench.work import Work
from wfverify.checks.context import FALSE_ALARM, Device

CORES: int = config.NUMBA_DEFAULT_NUM_THREADS
MOST_CASES = 1000


@dataclass(frozen=True)
class TimedCase:
    name: str
    work: Work
    baselines: Mapping[str, Work] = field(default_factory=dict)
    """The first is the yardstick, by which two commits are compared."""
    targets: tuple[Target, ...] = ()
    threads: int = 1
    quick: bool = True

    @property
    def parameters(self) -> dict[str, Any]:
        values = {item.name: getattr(self.work, item.name) for item in fields(self.work) if item.repr}
        values |= vars(values.pop("batch")) | (vars(values.pop("law")) if "law" in values else {})
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    def prepare(self, stage: TimingStage, *, with_baselines: bool = False) -> Call:
        """The call to time, which waits for the device. Raises `Skip` if the case does not fit this machine."""
        if self.threads > CORES:
            raise Skip(f"needs {self.threads} cores, and this machine has {CORES}")
        stage.release_memory()
        needed = sum(work.bytes_needed for work in (self.work, *(self.baselines.values() if with_baselines else ())))
        if needed > (free := stage.free_bytes()):
            raise Skip(f"needs about {needed / 1e9:.3g} GB of memory, and {free / 1e9:.3g} GB are free")
        return stage.waiting(self.work.prepare(stage))

    def check(self, stage: TimingStage) -> Accuracy | None:
        """Seeded afresh, so that the error does not depend on which cases ran before."""
        stage.rng = np.random.default_rng(0)
        if (outcome := self.work.check(stage, FALSE_ALARM / MOST_CASES)) is None:
            return None
        summary = f"{outcome.summary}. Likely cause: {outcome.cause}" if outcome.cause else outcome.summary
        found = outcome.model_dump(include={"passed", "error", "draws"})
        return Accuracy(**found, summary=summary, sampling_error=outcome.noise or 0.0)


def yardstick(device: Device) -> tuple[str, type[Floor | CuPyDirichlet]]:
    """The baseline that is always installed."""
    return ("floor", Floor) if device == "cpu" else ("CuPy", CuPyDirichlet)
