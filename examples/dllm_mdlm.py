"""The masked trainer and sampler of ZHZisZZ/dllm. Put a checkout on PYTHONPATH; it imports transformers and peft."""

import sys
from functools import partial
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest.mock import MagicMock

for unused in ("dllm.data", "dllm.pipelines", "dllm.core.eval", "datasets"):
    sys.modules[unused] = MagicMock(__spec__=ModuleSpec(unused, None))

from dllm.core.samplers import MDLMSampler  # noqa: E402
from dllm.core.schedulers import CosineAlphaScheduler, LinearAlphaScheduler  # noqa: E402
from dllm.core.trainers import MDLMTrainer  # noqa: E402

tokenizer = SimpleNamespace(mask_token_id=103, bos_token_id=0, eos_token_id=0, padding_side="right")


def loss(model, tokens, attention_mask, labels, scheduler=LinearAlphaScheduler, norm="token"):
    trainer = object.__new__(MDLMTrainer)  # Its constructor sets up a whole run.
    vars(trainer).update(scheduler=scheduler(), time_epsilon=1e-3, loss_weight_type="scheduler", loss_norm_type=norm)
    vars(trainer).update(right_shift_logits=False, processing_class=tokenizer, meter=SimpleNamespace(update=dict))
    return trainer.compute_loss(model, {"input_ids": tokens, "labels": labels, "attention_mask": attention_mask})


def sample(model, rows, length, prompt, steps, remasking="random"):
    free = length - prompt.shape[1]
    settings = {"steps": steps, "max_new_tokens": free, "block_size": free, "temperature": 1.0, "remasking": remasking}
    return MDLMSampler(model, tokenizer).sample(list(prompt), **settings)


cosine_loss = partial(loss, scheduler=CosineAlphaScheduler, norm="sequence")
sample_by_confidence = partial(sample, remasking="low_confidence")
