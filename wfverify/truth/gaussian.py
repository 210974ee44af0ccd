"""Gaussian diffusion on embedded letters: an Ornstein–Uhlenbeck process, dX = −X dτ + √2 dW."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from wfverify.truth.processes import BLOCKS, Loss, ProcessLaw


@dataclass(frozen=True, eq=False)
class GaussianLaw(ProcessLaw):
    embedding: np.ndarray
    continuous = True

    @property
    def letters(self) -> int:
        return len(self.embedding)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.embedding.shape[1:]

    @property
    def relaxation_rate(self) -> float:
        return 2.0

    def schedule(self, tau: float) -> tuple[float, float]:
        """What is left of the embedding, and the variance of the noise."""
        return math.exp(-tau), -math.expm1(-2 * tau)

    def draw(self, rng: np.random.Generator, tokens: np.ndarray, tau: float) -> np.ndarray:
        signal, variance = self.schedule(tau)
        return signal * self.embedding[tokens] + math.sqrt(variance) * rng.standard_normal((len(tokens), *self.shape))

    def valid(self, states: np.ndarray) -> np.ndarray:
        return np.isfinite(states).all(axis=1)

    def features(self, tokens: np.ndarray, states: np.ndarray, tau: float) -> dict[str, np.ndarray]:
        start = self.embedding[tokens]
        moved, noise = states - start, states - self.schedule(tau)[0] * start
        axes = np.unique(np.linspace(0, self.shape[0] - 1, BLOCKS).astype(int))
        return {
            "the squared distance from the start": np.einsum("ni,ni->n", moved, moved),
            "the noise along the start": np.einsum("ni,ni->n", noise, start),
            "the squared length of the noise": np.einsum("ni,ni->n", noise, noise),
            "the sum of the noise": np.einsum("ni->n", noise),
            **{f"the noise in state[{axis}]": noise[:, axis] for axis in axes},
        }

    def log_evidence(self, states: np.ndarray, tau: float) -> np.ndarray:
        signal, variance = self.schedule(tau)
        return -cdist(states, signal * self.embedding, "sqeuclidean") / (2 * variance)

    def loss(self, tokens: np.ndarray, states: np.ndarray, tau: float) -> Loss:
        (signal, variance), evidence = self.schedule(tau), self.log_evidence(states, tau)

        def loss(logits: np.ndarray) -> np.ndarray:
            residual = (self.one_hot(tokens) - softmax(logits + evidence, axis=1)) @ self.embedding
            return (signal / variance) ** 2 * np.sum(residual**2, axis=1)

        return loss

    def drift_and_variance(
        self, posterior: np.ndarray, states: np.ndarray, tau: float, axes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        signal, variance = self.schedule(tau)
        # The reverse drift adds twice the score, which Tweedie's formula gives from the posterior mean.
        mean = (states + 2 * (signal * posterior @ self.embedding - states) / variance) @ axes
        return mean, np.broadcast_to(2 * np.sum(axes**2, axis=0), mean.shape)
