"""Sequences from a trained model, with or without a classifier to steer them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from wfverify import generate
from wfverify.train.model import Model, process_of

Classifier = Callable[[torch.Tensor], torch.Tensor]
"""From `softmax(evidence)`, shape (sequences, length, C), to each sequence's log-probability of the wanted class."""

LETTERS_AT_ONCE = {"cpu": 2**14, "cuda": 2**20}


def guide(classifier: Classifier, scale: float = 1.0) -> Callable[[torch.Tensor], torch.Tensor]:
    """For classifier guidance, turn a classifier into what `wfverify.generate` takes as `guide`.

    Parameters
    ----------
    classifier : callable
        Differentiable, from `softmax(evidence)`, shape (sequences, length, C), to each sequence's log-probability.
    scale : float
        Multiplies its pull. With the exact classifier, 1 gives the conditional law.

    Returns
    -------
    A function from the evidence to the classifier's gradient in it.

    Examples
    --------
    >>> guide(lambda features: features[:, 0, 1].log())(torch.zeros(1, 1, 2))
    tensor([[[-0.5000,  0.5000]]])
    """

    def gradient(evidence: torch.Tensor) -> torch.Tensor:
        evidence = evidence.detach().requires_grad_()
        with torch.enable_grad():
            try:
                scores = classifier(evidence.softmax(-1))
            except Exception as error:
                shape = tuple(evidence.shape)
                raise ValueError(f"the classifier raised {error!r} on features of shape {shape}") from error
            if not (torch.is_tensor(scores) and scores.requires_grad and scores.shape == evidence.shape[:1]):
                raise ValueError(
                    f"the classifier must return a differentiable tensor of shape ({len(evidence)},), one "
                    f"log-probability a sequence; got {scores!r:.80}"
                )
            return scale * torch.autograd.grad(scores.sum(), evidence)[0]

    return gradient


def sample(
    model: Model,
    limit: str,
    shape: tuple[int, int],
    *,
    steps: int = 200,
    rng: Any = None,
    classifier: Classifier | None = None,
    scale: float = 1.0,
) -> Iterator[np.ndarray]:
    """Draw sequences from a trained model.

    Parameters
    ----------
    model : Model
    limit : "discrete", "gaussian" or "simplex"
    shape : (sequences, length)
    steps : int
    rng : Generator, seed or None
    classifier, scale
        As for `guide`.

    Yields
    ------
    NumPy tokens, a batch of rows at a time.

    Examples
    --------
    >>> from wfverify.train.model import Settings
    >>> next(sample(Model.new(Settings()), "discrete", (2, 5), steps=3, rng=0)).shape
    (2, 5)
    """
    model.settings.check_fits(1, shape[1])
    (count, length), rng = shape, np.random.default_rng(rng)
    process, batch = process_of(limit, model.letters), max(LETTERS_AT_ONCE[model.device.type] // length, 1)
    options: dict[str, Any] = {"steps": steps, "rng": rng, "like": model.network.out.bias.detach()}
    options["guide"] = None if classifier is None else guide(classifier, scale)
    for first in range(0, count, batch):
        yield generate(process, model.network, (min(batch, count - first), length), **options).cpu().numpy()
