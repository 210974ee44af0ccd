"""Networks trained on the built-in source."""

import copy
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import Field

from wfverify.checks.context import Device
from wfverify.train.loop import Training
from wfverify.train.model import Model, Settings, choose_device

TrainingSteps = Annotated[int, Field(ge=1, le=10**7)]
DEFAULT_STEPS = Settings().steps
CURVE_POINTS = 8


@dataclass(frozen=True)
class Trained:
    model: Model
    seconds: float
    snapshots: list[Model]
    """The model as it was along the way."""


@lru_cache(maxsize=1)
def trained(settings: Settings, device: Device) -> Trained:
    """Checks that run in one process share their model."""
    training, snapshots, start = Training(settings, device=choose_device(device)), [], time.perf_counter()
    marks = set(np.geomspace(max(settings.steps / 200, 1), settings.steps, CURVE_POINTS).round().astype(int))
    for _ in range(settings.steps):
        training.step()
        if training.model.step in marks:
            snapshots.append(Model(settings, copy.deepcopy(training.model.network), training.model.step))
    return Trained(training.model, time.perf_counter() - start, snapshots)
