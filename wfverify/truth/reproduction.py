"""Simplex diffusion and the Moran model, as sums of positive terms over the m surviving lineages of the coalescent."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaln, softmax, xlogy

from wfverify import reference
from wfverify.truth.lineages import lineage_logs, lineage_weights, log_pmf
from wfverify.truth.processes import JumpLaw, Jumps, Loss, ProcessLaw

_TERMS_AT_ONCE = 2**17
_EXTREME_SHARES = (1e-6, 0.999, 1e-3, 0.5, 0.03, 0.9, 1e-4, 0.2, 0.99, 0.7)


@lru_cache(maxsize=256)
def _longer_logs(psi: float, tau: float, doublings: int) -> np.ndarray:
    """Where ψ is large, the largest terms of a series lie far out in the tail of the lineage law."""
    if not doublings:
        return lineage_logs(psi, tau)
    known = _longer_logs(psi, tau, doublings - 1)
    return np.concatenate([known, log_pmf(np.arange(len(known), 2 * len(known)), psi, tau)])


@dataclass(frozen=True, eq=False)
class _Reproducing(ProcessLaw):
    psi: float
    pi: np.ndarray

    @property
    def alpha(self) -> np.ndarray:
        return self.psi * self.pi

    @property
    def letters(self) -> int:
        return len(self.pi)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.letters,)

    @property
    def relaxation_rate(self) -> float:
        return self.psi / 2 + 1

    def _frequencies(self, rng: np.random.Generator, tokens: np.ndarray, tau: float) -> np.ndarray:
        """Draws m from the coalescent, then the frequencies from Dirichlet(α + m at the start letter)."""
        counts, probabilities = lineage_weights(self.psi, tau, thin=False)
        shapes = np.tile(self.alpha, (len(tokens), 1))
        shapes[np.arange(len(tokens)), tokens] += rng.choice(counts, len(tokens), p=probabilities)
        # In logarithms, since a gamma variable of a small shape underflows.
        with np.errstate(divide="ignore"):
            logs = np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
        return softmax(logs, axis=1)

    def _series(
        self, values: np.ndarray, tau: float, step: Callable[..., np.ndarray], *means: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """log Σ_m q_m (ψ)_m/(α)_m Π_{k<m} step(value, α, k), then the mean of each of `means` under those terms."""
        # A complex number pairs each value with its α, so that equal pairs are summed once.
        cells, which = np.unique(values + 1j * self.alpha, return_inverse=True)
        parts = min(1 + cells.size * len(lineage_logs(self.psi, tau)) // _TERMS_AT_ONCE, cells.size)
        results, doublings = [], 0
        for part in np.array_split(cells[:, None], parts):
            value, alpha = part.real, part.imag
            while True:  # Double the number of terms until the last is negligible.
                logs = np.tile(_longer_logs(self.psi, tau, doublings), (len(part), 1))
                m = np.arange(logs.shape[1])
                with np.errstate(divide="ignore"):
                    logs[:, 1:] += np.log(step(value, alpha, m[:-1]) * (self.psi + m[:-1]) / (alpha + m[:-1])).cumsum(1)
                top = logs.max(axis=1, keepdims=True)
                if not (logs[:, -1:] > top - 40).any():
                    break
                doublings += 1
            terms = np.exp((logs - top).clip(min=-700))
            total = terms.sum(axis=1)
            averages = [(terms * mean(value, alpha, m)).sum(axis=1) / total for mean in means]
            results.append([top[:, 0] + np.log(total), *averages])
        return np.concatenate(results, axis=1)[:, which.reshape(values.shape)]


@dataclass(frozen=True, eq=False)
class SimplexLaw(_Reproducing):
    continuous = True

    def draw(self, rng: np.random.Generator, tokens: np.ndarray, tau: float) -> np.ndarray:
        return self._frequencies(rng, tokens, tau)

    def extreme_states(self, rng: np.random.Generator, tokens: np.ndarray, tau: float) -> np.ndarray:
        own, start = np.resize(_EXTREME_SHARES, len(tokens))[:, None], self.one_hot(tokens)
        others = rng.exponential(size=start.shape) * (1 - start)
        return own * start + (1 - own) * others / others.sum(axis=1, keepdims=True)

    def valid(self, states: np.ndarray) -> np.ndarray:
        return (states >= 0).all(axis=1) & (abs(states.sum(axis=1) - 1) < 1e-4)

    def evidence_and_lineages(self, states: np.ndarray, tau: float) -> np.ndarray:
        """log G and μ = x G′/G for each start letter: shape (2, n, C)."""
        return _simplex_series(self.psi, self.pi.tobytes(), np.asarray(states, float).tobytes(), tau)

    def log_evidence(self, states: np.ndarray, tau: float) -> np.ndarray:
        return self.evidence_and_lineages(states, tau)[0]

    def log_stationary(self, states: np.ndarray) -> np.ndarray:
        return xlogy(self.alpha - 1, states).sum(axis=1) + gammaln(self.psi) - gammaln(self.alpha).sum()

    def logpdf(self, states: np.ndarray, starts: np.ndarray, tau: float) -> np.ndarray:
        """`starts` are points. Those that are not vertices go to the reference, which takes far longer."""
        own = np.take_along_axis(self.log_evidence(states, tau), starts.argmax(axis=1)[:, None], axis=1)[:, 0]
        return self._with_interior("logpdf", self.log_stationary(states) + own, states, starts, tau)

    def score(self, states: np.ndarray, starts: np.ndarray, tau: float) -> np.ndarray:
        values = (self.alpha - 1 + starts * self.evidence_and_lineages(states, tau)[1]) / states
        return self._with_interior("score", values, states, starts, tau)

    def _with_interior(
        self, name: str, values: np.ndarray, states: np.ndarray, starts: np.ndarray, tau: float
    ) -> np.ndarray:
        for i in np.flatnonzero(starts.max(axis=1) < 1):
            values[i] = _from_interior(name, tuple(states[i]), tuple(starts[i]), tau, self.psi, tuple(self.pi))
        return values

    def loss(self, tokens: np.ndarray, states: np.ndarray, tau: float) -> Loss:
        evidence, lineages = self.evidence_and_lineages(states, tau)

        def loss(logits: np.ndarray) -> np.ndarray:
            residual = (self.one_hot(tokens) - softmax(logits + evidence, axis=1)) * lineages
            return (np.sum(residual**2 / states, axis=1) - residual.sum(axis=1) ** 2) / 2

        return loss

    def drift_and_variance(
        self, posterior: np.ndarray, states: np.ndarray, tau: float, axes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        weights = posterior * self.evidence_and_lineages(states, tau)[1]
        drift = (self.alpha - self.psi * states) / 2 + weights - weights.sum(axis=1, keepdims=True) * states
        return drift @ axes, states @ axes**2 - (states @ axes) ** 2


@lru_cache(maxsize=64)
def _simplex_series(psi: float, pi: bytes, states: bytes, tau: float) -> np.ndarray:
    """A check asks for the same states several times."""
    law = SimplexLaw(psi, np.frombuffer(pi))
    points = np.frombuffer(states).reshape(-1, law.letters)
    series = law._series(points, tau, lambda x, alpha, k: x, lambda x, alpha, m: m)
    series.flags.writeable = False
    return series


@lru_cache(maxsize=1024)
def _from_interior(
    name: str, x: tuple[float, ...], x0: tuple[float, ...], tau: float, psi: float, pi: tuple[float, ...]
) -> np.ndarray:
    return np.array(getattr(reference, name)(x, x0, tau, psi=psi, pi=pi, digits=14), float)


@dataclass(frozen=True, eq=False)
class MoranLaw(_Reproducing, JumpLaw):
    copies: int

    def draw(self, rng: np.random.Generator, tokens: np.ndarray, tau: float) -> np.ndarray:
        return rng.multinomial(self.copies, self._frequencies(rng, tokens, tau))

    def _step(self, n: np.ndarray, alpha: np.ndarray, k: np.ndarray) -> np.ndarray:
        """The ratio of successive terms of a Dirichlet-multinomial's likelihood, at k lineages."""
        return (alpha + n + k) / (self.psi + self.copies + k)

    def log_evidence(self, states: np.ndarray, tau: float) -> np.ndarray:
        return self._series(states, tau, self._step)[0]

    def jumps(self, states: np.ndarray, tau: float) -> Jumps:
        # The share of a letter's likelihood that it loses with one copy fewer, and gains with one more.
        _, lost, gained = self._series(
            states,
            tau,
            self._step,
            lambda n, alpha, m: m / (alpha + np.maximum(n - 1, 0) + m),
            lambda n, alpha, m: m / (alpha + n),
        )

        def jumps(posterior: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for current, copies in self.occupied(states):
                factor = 1 - np.take_along_axis(posterior * lost, current[:, None], axis=1) + posterior * gained
                yield current, copies[:, None] * (self.alpha + states) / 2 * factor * (1 - self.one_hot(current))

        return jumps
