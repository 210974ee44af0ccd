"""The trainer's loss. It stands apart from `train`, so that the default suite can check it without that extra."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wfverify.processes.protocol import Process


def batch_loss(
    process: Process, network: Callable[[Any], Any], tokens: Any, known: Any, rng: np.random.Generator
) -> tuple[Any, Any]:
    """Each row's part of the batch's loss, in nats a known letter, and each row's time. The arrays are PyTorch's."""
    tau, weight = process.draw_times(len(tokens), rng=rng)
    tokens = tokens * known
    seen = process.observe(process.noise(tokens, tau, rng=rng, dtype=np.float32), tau, dtype=np.float32)
    rates = seen.loss_rate(network(seen.features(known)), tokens)
    return weight[:, 0] * rates.where(known, 0).sum(dim=1) / known.sum(), tau
