"""A sampler's tokens beside the laws that they should have had, and the likely cause when they do not."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from wfverify.checks.statistics.categorical import event_ranks
from wfverify.checks.whole.source import Source
from wfverify.checks.whole.stand_in import concatenated

_DIAGNOSED, _WINDOW = 40_000, 32


@dataclass(frozen=True)
class Draws:
    """Arrays open with the axes (rows, positions after the prompt)."""

    tokens: np.ndarray
    step: np.ndarray
    """The call of the model after which each was drawn."""
    laws: np.ndarray
    """Of its class."""
    beside: np.ndarray
    """The laws that the same call gave for the previous and the next position."""
    log_ratio: np.ndarray
    """Of its probability when it was drawn, to that under the source given the tokens before it."""

    @classmethod
    def followed(cls, source: Source, laws: np.ndarray, masks: np.ndarray, rows: np.ndarray) -> "Draws":
        """From each call's `laws`, the `masks` after the prompt at each call and at the end, and the finished rows."""
        start, step = rows.shape[1] - masks.shape[2], masks.sum(axis=0) - 1
        row, position = np.indices(step.shape)
        own, *beside = (laws[step, row, (position + start + shift) % rows.shape[1]] for shift in (0, -1, 1))
        tokens = rows[:, start:]
        ratio = source.probability(own, tokens) / source.probability(source.given_earlier(rows)[:, start:], tokens)
        return cls(tokens, step, own, np.stack(beside, axis=2), np.log(ratio))

    @classmethod
    def finished(cls, source: Source, rows: np.ndarray, start: int) -> "Draws":
        """As if they had been drawn from left to right."""
        laws, tokens = source.given_earlier(rows)[:, start:], rows[:, start:]
        return cls(tokens, np.indices(tokens.shape)[1], laws, np.stack([laws, laws], axis=2), np.zeros(tokens.shape))

    def ranks_by_repetition(self, source: Source, rng: np.random.Generator) -> np.ndarray:
        """Of the first positions, with the letters that were already drawn among them first."""
        tokens, step, laws = (each[:, :_WINDOW] for each in (self.tokens, self.step, self.laws))
        same, earlier = tokens[:, :, None] == tokens[:, None], step[:, :, None] > step[:, None]
        order = step * _WINDOW + np.arange(tokens.shape[1])
        first = ~(same & (order[:, :, None] > order[:, None])).any(axis=2)  # Each letter counts once.
        chance = (laws @ source.shares[tokens].transpose(0, 2, 1) * (earlier & first[:, None])).sum(axis=2)
        return event_ranks((same & earlier).any(axis=2), chance, rng)

    @property
    def cost(self) -> float:
        """A bound on the KL divergence from the source, in nats a token."""
        return float(self.log_ratio.mean())


def fit_temperature(source: Source, laws: np.ndarray, tokens: np.ndarray) -> tuple[float, float]:
    """The temperature of greatest likelihood, and the log-likelihood that it gains over 1."""
    stride = len(tokens) // _DIAGNOSED + 1
    laws, tokens = laws[::stride], tokens[::stride]
    total = np.log(source.probability(laws, tokens)).sum()

    def loss(log_temperature: float) -> float:
        power = np.exp(-log_temperature)
        with np.errstate(divide="ignore"):
            within = logsumexp(power * np.log(source.shares), axis=0)
        return logsumexp(power * np.log(laws) + within, axis=1).sum() - power * total

    best = minimize_scalar(loss, bounds=(-4, 4), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x)), loss(0) - best.fun


def likely_cause(runs: list[tuple[Source, Draws]], followed: bool, rng: np.random.Generator) -> str:
    """The runs over the whole vocabulary come last."""
    source, wide = _pooled(runs, runs[-1][0])
    narrow, many = _pooled(runs, runs[0][0])
    temperature, gain = fit_temperature(narrow, many.laws.reshape(many.tokens.size, -1), many.tokens.ravel())
    if not followed:
        return f"its tokens are as sharp as at a temperature of {temperature:.2f}" if gain > 15 else ""

    own = np.log(narrow.probability(many.laws, many.tokens)).mean()
    for side, name in enumerate(("previous", "next")):
        if np.log(narrow.probability(many.beside[:, :, side], many.tokens)).mean() > own + 0.02:
            return f"logits one position off: each token is drawn from the {name} position's law"

    # Choosing among drawn tokens cannot bias a row's last step, where none is left to choose. A temperature does.
    last = many.step == many.step.max(axis=1, keepdims=True)
    if (~last).any():
        rows = ~last.all(axis=1, keepdims=True)
        (early, early_gain), (late, late_gain) = (
            fit_temperature(narrow, many.laws[part & rows], many.tokens[part & rows]) for part in (~last, last)
        )
        if early_gain > 15 and abs(np.log(early)) > 3 * abs(np.log(late)) + 0.03:
            cause = "an order that depends on the drawn token, such as low-confidence remasking"
            return f"{cause}. It amounts to a temperature of {early:.2f}"
        if late_gain > 15 and abs(np.log(late)) > 3 * abs(np.log(early)) + 0.03:
            return "the last step takes the likeliest token, or has another law than the rest"

    tempered = f"a temperature of {temperature:.2f}, or a change to the logits that acts like one"
    places, _ = source.likelier(wide.laws, source.probability(wide.laws, wide.tokens) * (1 + 1e-12))
    ranks = source.ranks_by_probability(wide.laws, wide.tokens, rng).ravel()
    if not places.any():
        return "greedy decoding: it always takes the likeliest token"
    if (1 - ranks.max()) * ranks.size > 20:  # So many draws should have been rarer than any that was.
        counts = np.bincount(places.ravel())
        if len(counts) < len(source.letters) and counts[-1] >= max(3, 0.3 * counts[-5:].mean()):  # A sharp edge.
            return f"top-k sampling, with k = {len(counts)}"
        if abs(np.sort(ranks) / ranks.max() - np.linspace(0, 1, ranks.size)).max() < 0.01 + 2 / ranks.size**0.5:
            return f"the rarest tokens are cut off, as by top-p sampling with p = {ranks.max():.2f}"
    elif gain > 15:
        return tempered
    if len(source.letters) > 200:
        return "rare tokens have the wrong probability, as with Gumbel noise in bfloat16 or another low precision"
    return tempered if gain > 15 else ""


def _pooled(runs: list[tuple[Source, Draws]], source: Source) -> tuple[Source, Draws]:
    return source, concatenated([draws for own, draws in runs if own is source])
