"""A model's negative ELBO in each limit, on letters that it was not trained on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from wfverify import compare_predictors
from wfverify.elbo import FREEDOM, STRATA, Estimate
from wfverify.train import baselines
from wfverify.train.model import LIMITS, Model, process_of
from wfverify.train.sequences import SOURCE, UNKNOWN, Sequences

LETTERS_AT_ONCE = {"cpu": 2**13, "cuda": 2**20}
"""Letters in one call of the network: within the CPU's cache, and enough to fill a GPU."""


@dataclass(frozen=True)
class Evaluation:
    """In nats a letter. A limit's negative ELBO is `reference + gaps[limit].mean`, with that gap's standard error.

    The reference is a model whose negative ELBO is known to equal its negative log-likelihood. It is a control variate:
    scoring the two on the same noisy states removes most of the Monte Carlo error.
    """

    reference: float
    gaps: dict[str, Estimate]
    baselines: dict[str, float]
    letters: int
    blanks: int
    """Unknown letters and padding, which carry no evidence and no loss."""


def held_out(model: Model, data: Sequences) -> Sequences:
    """Of the training file, its held-out part. Of another file, the records that the training file did not have."""
    if (data.alphabet == "protein") != (model.settings.alphabet == "protein"):
        raise ValueError(f"the model is of {model.settings.alphabet}, and the data is {data.alphabet}")
    trained = np.asarray(model.arrays.get("records", []), np.int64)
    if np.array_equal(np.sort(data.fingerprints), trained):
        return (data.without_runs(int(model.arrays["run"])) if "run" in model.arrays else data).split()[1]
    if (seen := np.isin(data.fingerprints, trained)).all():
        raise ValueError("every record was in the training file: give that whole file, to score its held-out part")
    return data.select(~seen).without_runs()


def evaluate(model: Model, data: Sequences | None = None, *, draws: int = 10**6, rng: Any = None) -> Evaluation:
    """Score `held_out(model, data)`, or fresh sequences of the built-in source, with about `draws` noisy letters."""
    rng, length = np.random.default_rng(rng), model.settings.length
    if data is None:
        if "records" in model.arrays:
            raise ValueError("this model was trained on a file: give that file, or another, with --data")
        rows = SOURCE.sample((max(draws // 2 // length, 32), length), rng=rng)
    else:
        part = held_out(model, data)
        rows = part.cut(length, most=max(draws // 2 // min(length, part.sizes.max(initial=1)), 32)).rows()
    known = rows != UNKNOWN
    if not (letters := int(known.sum())):
        raise ValueError("the held-out part holds no known letter")

    if data is None:
        order_0 = SOURCE.initial
        predictor: Callable[..., Any] = SOURCE.predict
        scores = {"exact likelihood": SOURCE.negative_log_likelihood(rows)}
        scores["order-0 Markov"] = float(-np.log(order_0)[rows].mean())
    else:
        order_0, order_2 = _baselines(model)
        counts, logits = baselines.triples(rows, model.letters), torch.tensor(np.log(order_0), device=model.device)
        laws = {"order-0 Markov": order_0, "order-2 Markov": order_2}
        scores = {name: float(-np.sum(counts * np.log(law)) / letters) for name, law in laws.items()}

        def predictor(features: torch.Tensor) -> torch.Tensor:
            return logits.float().expand_as(features)

    # Copies of a few sequences fill the network's calls. There must be passes enough for the degrees of freedom.
    wanted, batch = draws / rows.shape[1], max(LETTERS_AT_ONCE[model.device.type] // rows.shape[1], 1)
    copies = math.ceil(max(STRATA, min(batch, wanted / FREEDOM)) / len(rows))
    tokens, mask = (torch.from_numpy(array).to(model.device).tile(copies, 1) for array in (rows, known))
    passes = max(round(wanted / len(tokens)), 1 + math.ceil(FREEDOM / (len(tokens) // STRATA)))
    options: dict[str, Any] = {"mask": mask, "rng": rng, "passes": passes, "batch": batch}
    gaps: dict[str, Estimate] = {
        limit: compare_predictors(process_of(limit, model.letters), model.network, predictor, tokens, **options).gap
        for limit in LIMITS
    }
    return Evaluation(next(iter(scores.values())), gaps, scores, letters, rows.size - letters)


def _baselines(model: Model) -> tuple[np.ndarray, np.ndarray]:
    if "triples" in model.arrays:
        return baselines.fit(model.arrays["triples"].numpy())
    return baselines.fit(baselines.triples(SOURCE.sample((1024, 256), rng=0), SOURCE.letters))
