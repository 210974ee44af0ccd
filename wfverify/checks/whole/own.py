"""Our own training steps and sampler, in the form that the default suite checks."""

from typing import Any

import numpy as np

import wfverify
from wfverify.batch_loss import batch_loss
from wfverify.processes.protocol import Process


def documented_step(network: Any, tokens: Any, *, attention_mask: Any, process: Process, rng: Any) -> Any:
    """The step of docs/processes.md."""
    mask = attention_mask > 0
    tau, weight = process.draw_times(len(tokens), rng=rng, like=tokens)
    state = process.noise(tokens, tau, rng=rng, dtype="float32", mask=mask)
    seen = process.observe(state, tau, dtype="float32", mask=mask)
    return (weight * seen.loss_rate(network(seen.features()), tokens)).sum() / mask.sum()


def trainer_loss(network: Any, tokens: Any, *, attention_mask: Any, process: Process, rng: Any) -> Any:
    return batch_loss(process, network, tokens, attention_mask > 0, rng)[0]


def generate(network: Any, rows: int, length: int, *, prompt: Any, steps: int, process: Process, rng: Any) -> Any:
    fixed = np.pad(prompt, [(0, 0), (0, length - prompt.shape[1])], constant_values=-1)
    return wfverify.generate(process, network, fixed=fixed, steps=steps, rng=rng)
