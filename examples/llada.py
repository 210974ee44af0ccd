"""LLaDA's sampler and likelihood. Put a checkout of ML-GSAI/LLaDA on PYTHONPATH; it imports transformers."""

from functools import partial

from generate import generate
from get_log_likelihood import get_log_likelihood


def sample(model, rows, length, prompt, steps, remasking="random"):
    free = length - prompt.shape[1]
    return generate(model, prompt, None, steps, free, free, temperature=1.0, remasking=remasking)


sample_by_confidence = partial(sample, remasking="low_confidence")


def loss(model, tokens, labels):
    prompts = (labels == -100).sum(dim=1)
    return -sum(get_log_likelihood(model, x[:n], x[n:], mc_num=16) for x, n in zip(tokens, prompts, strict=True))
