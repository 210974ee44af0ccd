"""A trained network's sequences have the source's words, and under guidance those of the chosen class."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from wfverify import plots
from wfverify.checks.context import Context
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Estimates
from wfverify.checks.parameters import Positive, Steps
from wfverify.checks.training.models import DEFAULT_STEPS, TrainingSteps, trained
from wfverify.results import Outcome
from wfverify.train.model import Limit, Settings
from wfverify.train.sampling import sample
from wfverify.train.sequences import ALPHABETS, SOURCE

Count = Annotated[int, Field(ge=32, le=10**6)]
Length = Annotated[int, Field(ge=32, le=10**4)]
WORD = 3
PASS_PROBABILITIES = np.array([0.4, 1.0, 0.9, 0.3])
"""The two classes: a sequence of the source is in the first if each letter passes a test, with this probability."""


def generated_words(
    context: Context,
    *,
    process: Limit,
    steps: TrainingSteps = DEFAULT_STEPS,
    count: Count = 128,
    length: Length = 500,
    reverse_steps: Steps = 100,
    tolerance: Positive = 0.002,
) -> Outcome:
    """Generated sequences have the source's frequencies of single letters, pairs and triples."""
    model = trained(Settings(steps=steps, seed=context.seed), context.device).model
    rows = np.concatenate(list(sample(model, process, (count, length), steps=reverse_steps, rng=context.rng)))
    truth, without_context = word_law(np.ones(SOURCE.letters), length), np.einsum("a,b,c", *[SOURCE.initial] * WORD)
    return judge_words(context, rows, truth, without_context, tolerance, f"{process} generation")


def guided_words(
    context: Context,
    *,
    process: Limit = "simplex",
    steps: TrainingSteps = DEFAULT_STEPS,
    count: Count = 64,
    length: Length = 500,
    reverse_steps: Steps = 100,
    tolerance: Positive = 0.002,
    scale: float = 1.0,
) -> Outcome:
    """Steered by the exact classifier of a two-class source, generation has the class's conditional law."""
    model = trained(Settings(steps=steps, seed=context.seed), context.device).model
    options: dict = {"steps": reverse_steps, "rng": context.rng, "classifier": exact_classifier, "scale": scale}
    rows = np.concatenate(list(sample(model, process, (count, length), **options)))
    truth, unguided = word_law(PASS_PROBABILITIES, length), word_law(np.ones(SOURCE.letters), length)
    return judge_words(context, rows, truth, unguided, tolerance, f"guided {process} generation")


def exact_classifier(features: torch.Tensor) -> torch.Tensor:
    """log p(first class | evidence): the evidence's likelihood with every letter passing, over that without."""
    like = partial(torch.tensor, dtype=features.dtype, device=features.device)
    local = torch.stack([features * like(PASS_PROBABILITIES), features]).unbind(dim=2)
    message, transition, totals = like(SOURCE.initial), like(SOURCE.transition), []
    for each in local:
        message = message * each
        totals.append(message.sum(dim=-1, keepdim=True))
        message = (message / totals[-1]) @ transition
    passing, either = torch.cat(totals, dim=-1).log().sum(dim=-1)
    return passing - either


def word_law(probabilities: np.ndarray, length: int) -> np.ndarray:
    """The expected share of each triple in the source's sequences, given that all their letters pass."""
    step = SOURCE.transition * probabilities
    before, after = [SOURCE.initial * probabilities], [np.ones(len(probabilities))]
    for _ in range(length - WORD):
        before.append(before[-1] @ step / before[-1].sum())
        after.append(step @ after[-1] / after[-1].sum())
    words = np.einsum("pa,ab,bc,pc->pabc", before, step, step, after[::-1])
    return (words / words.sum(axis=(1, 2, 3), keepdims=True)).mean(axis=0)


def judge_words(
    context: Context, rows: np.ndarray, truth: np.ndarray, rival: np.ndarray, tolerance: float, what: str
) -> Outcome:
    """Sequences are independent, so Student's t tests each word. `tolerance` is for the network and the steps.

    Rows that could not tell the triples of `truth` from those of `rival` are inconclusive.
    """
    letters = len(truth)
    words = np.ravel_multi_index(np.lib.stride_tricks.sliding_window_view(rows, WORD, axis=1).T, truth.shape).T
    shares = np.array([np.bincount(row, minlength=truth.size) for row in words]) / words.shape[1]
    shares, expected = _with_prefixes(shares, letters), _with_prefixes(truth.reshape(1, -1), letters)[0]
    found = shares.mean(axis=0)
    # A rare word may happen to be missing, so its error is no less than that of independent words.
    stderr = np.sqrt(np.maximum(shares.var(axis=0, ddof=1) / len(rows), expected * (1 - expected) / words.size))
    names = ["".join(word) for size in range(1, WORD + 1) for word in product(ALPHABETS["dna"], repeat=size)]
    points = plots.curve("words", expected, found, "points", low=found - 2 * stderr, high=found + 2 * stderr)
    ends = [expected.min(), expected.max()]
    panel = plots.panel("true frequency", "generated", [plots.curve("equal", ends, ends, "dashed"), points], log="xy")
    caption = "Each point is a word of one to three letters. Bars are two standard errors."
    names = [f"the frequency of {word}" for word in names]
    test = Estimates(found, stderr, len(rows) - 1, expected, name=names, tolerance=tolerance)
    apart = abs(_with_prefixes(rival.reshape(1, -1), letters)[0] - expected)
    powered = (apart > test.tested(context.false_alarm).detectable).any()
    return judge(
        replace(test, unit="in a word's frequency", underpowered_at=np.inf if powered else 0),
        significance=context.false_alarm,
        note=f"{what} has triples within {abs(found - expected)[-truth.size :].max():.4f} of their frequencies",
        draws=rows.size,
        figures=[plots.figure(f"Words of {what}", caption, panel)],
    )


def _with_prefixes(triples: np.ndarray, letters: int) -> np.ndarray:
    """Each row's shares of first letters, of first pairs and of whole triples, side by side."""
    return np.hstack([triples.reshape(len(triples), letters**size, -1).sum(axis=2) for size in range(1, WORD + 1)])
