"""MDLM's loss and sampler. Put a checkout of kuleshov-group/mdlm on PYTHONPATH; it imports lightning and hydra."""

import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import hydra

for unused in ("dataloader", "models", "transformers", "timm", "timm.scheduler"):
    sys.modules[unused] = MagicMock(CosineLRScheduler=MagicMock)

import diffusion  # noqa: E402


@cache
def module(*overrides, letters=50257):
    with hydra.initialize_config_dir(str(Path(diffusion.__file__).with_name("configs")), version_base=None):
        config = hydra.compose("config", ["training.ema=0", *overrides])
    return diffusion.Diffusion(config, SimpleNamespace(vocab_size=letters))


def loss(model, tokens, overrides=()):
    mdlm = module(*overrides)
    mdlm.backbone = model
    return mdlm._loss(tokens, tokens * 0 + 1).loss


def padded_loss(model, tokens, attention_mask):
    module().backbone = model
    return module()._loss(tokens, attention_mask).loss


def sample(model, rows, length, steps):
    mdlm = module(f"loader.eval_batch_size={rows}", f"model.length={length}", letters=1000)
    mdlm.backbone = model
    return mdlm._sample(steps)


loss_in_100_steps = partial(loss, overrides=["T=100"])
