"""The library's ELBO terms for every short sequence, averaged over the noise by quadrature."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from wfverify.checks.context import Context, to_host
from wfverify.processes.protocol import Process
from wfverify.truth.nodes import nodes_of

NEGLIGIBLE = 1e-15
NODES = 8
"""Gauss–Legendre nodes for each factor e in time."""


@dataclass(frozen=True)
class Quadrature:
    """Every result has one value for each row of `sequences`, in nats a letter."""

    context: Context
    process: Process
    predictor: Callable[[Any], Any]
    length: int = 1

    @property
    def sequences(self) -> np.ndarray:
        return np.array([*product(range(self.process.letters), repeat=self.length)])

    def expected(self, term: str, tau: float) -> np.ndarray:
        """The mean of an observed state's `loss_rate` or `reconstruction`."""
        law, sequences = nodes_of(self.process, tau), self.sequences
        paths = np.indices((len(law.states),) * self.length).reshape(self.length, -1).T
        probabilities = law.probabilities[sequences[:, None], paths].prod(axis=-1)
        sequence, path = np.nonzero(probabilities > NEGLIGIBLE)
        seen = self.context.under_test(self.process).observe(self.context.take(law.states[paths[path]]), tau)
        values = getattr(seen, term)(self.predictor(seen.features()), self.context.take(sequences[sequence]))
        return np.bincount(sequence, probabilities[sequence, path] * to_host(values).mean(axis=1), len(sequences))

    def integral(self, start: float, end: float) -> np.ndarray:
        """Of the mean loss rate over τ, by composite Gauss–Legendre quadrature in log τ."""
        nodes, weights = np.polynomial.legendre.leggauss(NODES)
        edges = np.linspace(np.log(start), np.log(end), int(np.log(end / start)) + 2)
        total = np.zeros(len(self.sequences))
        for low, high in pairwise(edges):
            for tau, weight in zip(np.exp(low + (high - low) * (nodes + 1) / 2), weights, strict=True):
                total += weight * (high - low) / 2 * tau * self.expected("loss_rate", float(tau))
        return total

    def negative_elbos(self, tau_mins: list[float], tau_max: float) -> tuple[np.ndarray, np.ndarray]:
        """For each τ_min, in falling order: the whole bound, and its reconstruction term."""
        prior = self.context.under_test(self.process).prior_kl(self.sequences, tau_max).mean(axis=1)
        integrals = np.cumsum([self.integral(start, end) for end, start in pairwise([tau_max, *tau_mins])], axis=0)
        reconstruction = np.array([self.expected("reconstruction", tau) for tau in tau_mins])
        return reconstruction + integrals + prior, reconstruction
