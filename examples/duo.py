"""Duo's uniform-state loss and sampler. Put a checkout of s-sahoo/duo on PYTHONPATH; it imports lightning and hydra."""

import sys
from functools import cache
from pathlib import Path
from unittest.mock import MagicMock

import hydra

for unused in ("dataloader", "metrics", "models", "transformers", "timm", "timm.scheduler"):
    sys.modules[unused] = MagicMock(CosineLRScheduler=MagicMock)

import algo  # noqa: E402


@cache
def module(*overrides):
    with hydra.initialize_config_dir(str(Path(algo.__file__).with_name("configs")), version_base=None):
        config = hydra.compose("config", ["algo=duo_base", "training.ema=0", *overrides])
    return algo.DUO_BASE(config, tokenizer=range(8))


def loss(model, tokens):
    module().backbone = model
    return module()._loss(tokens, None, tokens * 0 + 1).loss


def sample(model, rows, length, steps):
    duo = module(f"model.length={length}")
    duo.backbone = model
    return duo.generate_samples(rows, num_steps=steps)
