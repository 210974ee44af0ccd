"""The parameters, sources and predictors that these checks share."""

import math
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from wfverify import MarkovChain
from wfverify.backends.placement import locate
from wfverify.checks.case import ProcessCase
from wfverify.checks.parameters import Steps

NATS = "nats a letter"


def _ergodic(case: ProcessCase) -> ProcessCase:
    case.process().check_forgets()
    return case


def _rising(sizes: list[int]) -> list[int]:
    if sizes != sorted(set(sizes)):
        raise ValueError("must rise")
    return sizes


Ergodic = Annotated[ProcessCase, AfterValidator(_ergodic)]
Processes = Annotated[list[Ergodic], Field(min_length=1)]
StepCounts = Annotated[list[Steps], Field(min_length=2), AfterValidator(_rising)]
Copies = Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=3), AfterValidator(_rising)]


def sticky_chain(letters: int, stay: float) -> MarkovChain:
    """A letter repeats with probability `stay`, or else is drawn from uneven frequencies that favour the next one."""
    fresh = np.linspace(1, 3, letters) * (1 + 2 * np.roll(np.eye(letters), 1, axis=1))
    return MarkovChain(stay * np.eye(letters) + (1 - stay) * fresh / fresh.sum(axis=1, keepdims=True))


def markov_sequences(source: MarkovChain, shape: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Tokens, and their negative log-likelihood in nats a letter."""
    tokens = source.sample(shape, rng=rng)
    probabilities = np.c_[source.initial[tokens[:, 0]], source.transition[tokens[:, :-1], tokens[:, 1:]]]
    return tokens, float(-np.log(probabilities).mean())


def zipf(letters: int) -> np.ndarray:
    weights = 1 / np.arange(1, letters + 1)
    return weights / weights.sum()


class ZipfText:
    """A Markov chain of any size. With probability `stay` a letter repeats, and else it is drawn by Zipf's law."""

    def __init__(self, letters: int, stay: float) -> None:
        self.frequencies, self.stay = zipf(letters), stay

    def sequences(self, shape: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Tokens, and their negative log-likelihood in nats a letter."""
        tokens = rng.choice(len(self.frequencies), shape, p=self.frequencies)
        for before, now in pairwise(tokens.T):
            np.copyto(now, before, where=rng.random(len(now)) < self.stay)
        probabilities = self.frequencies[tokens]
        probabilities[:, 1:] = (1 - self.stay) * probabilities[:, 1:] + np.where(np.diff(tokens) == 0, self.stay, 0)
        return tokens, float(-np.log(probabilities).mean())

    def predict(self, features: Any) -> Any:
        """The exact predictor, by the forward–backward algorithm. The chain is reversible, so both passes are alike."""
        with locate(features) as device:
            frequencies, positions = device.take(self.frequencies), range(features.shape[1])
            odds = device.xp.ones(features.shape)
            for order in (positions, positions[::-1]):
                message = frequencies
                for before, now in pairwise(order):
                    belief = message * features[:, before]
                    message = belief * (self.stay / belief.sum(axis=1, keepdims=True)) + (1 - self.stay) * frequencies
                    odds[:, now] *= message / frequencies
            return device.xp.log(odds * frequencies)


def imperfect(features: Any) -> Any:
    """A fixed predictor that is wrong in two ways: its prior is not the data's, and it overrates its own evidence."""
    with locate(features) as device:
        return 0.5 * features + device.take(np.linspace(-0.6, 0.6, features.shape[-1]))


def uneven_letters(letters: int) -> np.ndarray:
    """Probabilities in proportion to 1, 2, 3, …"""
    return np.arange(1, letters + 1) / math.comb(letters + 1, 2)


def decay_rate(sizes: Any, gaps: Any) -> float:
    """The order of convergence: the power at which the gap falls between the last two sizes."""
    return float(np.log(abs(gaps[-2] / gaps[-1])) / np.log(sizes[-1] / sizes[-2]))
