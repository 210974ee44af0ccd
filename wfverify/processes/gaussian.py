"""Gaussian diffusion on embedded letters: the infinite population without reproduction."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wfverify import rates
from wfverify.backends import draws, rows
from wfverify.backends.device import HOST, Device, RowFilter
from wfverify.backends.layout import broadcast_shapes, flatten
from wfverify.backends.libraries import Library, library_of, tracer_of
from wfverify.backends.placement import locate
from wfverify.hints import Numbers, Rng, SameKind
from wfverify.kernels.embeddings import embed_letters, evidence_terms
from wfverify.kernels.losses import embedded_point
from wfverify.processes.observation import Observation, precision
from wfverify.processes.protocol import PRIOR_GAP, Process
from wfverify.processes.shared import deferred, inputs
from wfverify.processes.shared.algebra import Array, divide, total
from wfverify.processes.shared.embedding import Embedding, blocks, product
from wfverify.processes.shared.observed import Observed

SEPARATION = 12.0
"""At τ_min the closest two letters are this many standard deviations apart: they are confused once in 1e9."""
FLOAT32_LIMIT = 1e5
"""Where the embedding's squared radius is more variances than this, float32 cannot tell close letters apart."""


class Gaussian(Process):
    """`x = exp(-τ) embedding[letter] + sqrt(1 - exp(-2τ)) Z`. The state is the point x, and the prior is N(0, I).

    Parameters
    ----------
    embedding : array of shape (C, d)
        Up to 65,536 letters. A tensor that requires a gradient, or an array that JAX is tracing, is *learned*: each
        call reads its present values, and the state, the evidence, the loss and `prior_kl` keep its gradient.
        `time_range` stays as it was first computed.

    Examples
    --------
    >>> Gaussian([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]]).noise([2], 0.0)
    array([[-1.,  0.]])
    """

    continuous = True
    observable_at_zero = False

    def __init__(self, embedding: ArrayLike) -> None:
        library = library_of(embedding)
        if getattr(embedding, "requires_grad", False) or library.needs_gradient(embedding):
            self.learned = embedding
        else:
            self._fixed, self._given = (
                Embedding(rates.read_embedding(embedding)),
                inputs.parameter("embedding", embedding),
            )
        self._set_shape(tuple(np.shape(embedding)))

    def _set_shape(self, shape: tuple[int, ...]) -> None:
        self.letters, self.dimensions = rates.embedding_shape(shape)
        self.state_axes = (self.dimensions,)

    @classmethod
    def _learning(cls, learned: Array) -> Self:
        process = cls.__new__(cls)  # The array is detached by now, so the constructor would copy it to the host.
        process.learned = learned
        process._set_shape(tuple(learned.shape))
        return process

    @classmethod
    def limit_of(cls, rate_matrix: ArrayLike) -> "Gaussian":
        """What `MutationOnly(rate_matrix, copies)` tends to as the copies grow.

        Parameters
        ----------
        rate_matrix : array of shape (C, C)
            Reversible. `rates.slow_modes` maps its times and states to the Gaussian's.

        Returns
        -------
        Gaussian

        Examples
        --------
        >>> Gaussian.limit_of(rates.uniform(4))
        Gaussian(4 letters, d=3)
        """
        return cls(rates.slow_modes(rate_matrix).embedding)

    def __repr__(self) -> str:
        return f"Gaussian({self.letters} letters, d={self.dimensions})"

    @property
    def embedding(self) -> np.ndarray:
        """Its present values, of shape (C, d)."""
        return self._present(HOST).points

    @property
    def given(self) -> dict[str, Any]:  # type: ignore[override]
        if self.learned is None:
            return {"embedding": self._given}
        return {"embedding": inputs.parameter("embedding", library_of(self.learned).detach(self.learned))}

    def check_forgets(self) -> None:
        """It always does."""

    @cached_property
    def time_range(self) -> tuple[float, float]:
        embedding = self._present(HOST)
        bound = np.sum(embedding.points**2, axis=1).max() + np.sqrt(self.dimensions)
        return float(np.log1p(embedding.closest() / SEPARATION**2) / 2), float(np.log(bound / PRIOR_GAP) / 2)

    def noise(
        self, tokens: Numbers, tau: Numbers, *, rng: Rng = None, dtype: Any = None, mask: Numbers | None = None
    ) -> SameKind:
        state, library = super().noise(tokens, tau, rng=rng, dtype=dtype, mask=mask), library_of(self.learned)
        if not library.needs_gradient(self.learned):
            return state
        signal, _ = _schedule(library.xp, library.asarray(tau, self.learned))
        return _follow(library, state, signal * _embedded(library, self.learned, tokens, mask))

    def prior_kl(self, tokens: Numbers, tau: float | None = None) -> SameKind:
        if tau is None and self.learned is not None:  # Traced code would find τ_max from the present values.
            tau = self._end_of_range(1)
        library = library_of(self.learned)
        divergence = super().prior_kl(tokens, tau)
        if not library.needs_gradient(self.learned):
            return divergence
        signal, _ = _schedule(library.xp, library.asarray(tau, self.learned))
        return _follow(
            library, divergence, ((signal * _embedded(library, self.learned, tokens, None)) ** 2).sum(-1) / 2
        )

    @deferred.traceable(lambda *_, **__: [((), "float64")], "end")
    def _end_of_range(self, end: int) -> Array:
        """`time_range[end]`. A compiler could not trace its first reading."""
        return np.array(self.time_range[int(end)])

    def _present(self, device: Device) -> Embedding:
        """A learned embedding is read afresh. On a GPU it never passes through the host."""
        if self.learned is None:
            return self._fixed
        if tracer_of(self.learned) is not None:
            raise ValueError("this embedding is being traced: take the times from a Gaussian that was made outside")
        if not device.is_gpu:
            return Embedding(rates.read_embedding(library_of(self.learned).detach(self.learned)))
        return Embedding(
            device.take(inputs.finite_rows(device, device.take(self.learned), "embedding", None), np.float64)
        )

    def _noise(self, device: Device, tokens: Array, tau: Array, rng: Any, dtype: Any) -> Array:
        key, shape = inputs.seed_key(rng), (*tokens.shape, self.dimensions)
        state = device.xp.empty(shape, dtype) if device.is_gpu else draws.normal(device, key, shape, dtype)
        points, (_, flag) = device.resident(self._present(device).points), device.row_filter(None)
        args = (key, *flatten(device, tau, tokens.shape), points, tokens, flag, state)
        device.run_rows(embed_letters, tokens.size, self.dimensions, args, dtype)
        return state

    def _read_state(self, device: Device, state: Array, mask: Array | None, tau: inputs.Times) -> Array:
        return inputs.finite_rows(device, state, "state", mask, tau)

    def _observe(self, device: Device, state: Array, tau: Array, dtype: Any) -> "GaussianObservation":
        embedding = self._present(device)
        seen = GaussianObservation(embedding, device, state, tau, precision(dtype, state))
        if device.is_gpu and self.learned is not None:
            seen.wide = True  # Asking the GPU for the embedding's radius would wait.
        else:
            # Times on a GPU are not read. Before τ_min, the letters that the state confuses lie no closer than then.
            shortest = tau.min(initial=np.inf) if isinstance(tau, np.ndarray) else self.time_range[0]
            seen.wide = bool(embedding.squared_radius > FLOAT32_LIMIT * 2 * shortest)
        return seen

    def _sample_prior(self, device: Device, shape: tuple[int, ...], tau: float, rng: Any, dtype: Any) -> Array:
        return draws.normal(device, inputs.seed_key(rng), (*shape, self.dimensions), dtype)

    def _prior_kl(self, tau: float) -> np.ndarray:
        left = np.exp(-2 * tau)
        log_variance = np.log1p(-left) if left < 0.5 else np.log(-np.expm1(-2 * tau))
        return (left * self._squared_norms() - self.dimensions * (left + log_variance)) / 2

    def _squared_norms(self) -> np.ndarray:
        with locate(self.learned) as device:
            return device.host((self._present(device).points ** 2).sum(axis=1))

    def _points_for(self, library: Library, like: Array) -> Array:
        return library.asarray(self._fixed.points if self.learned is None else self.learned, like)

    def _evidence_gradient(self, evidence: Array, state: Array, tau: Array) -> Array:
        library = library_of(evidence)
        state = library.asarray(state, state)
        points = self._points_for(library, state)
        signal, variance = _schedule(library.xp, library.asarray(tau, state))
        squares = (state * state).sum(-1)[..., None] + signal**2 * (points * points).sum(-1)
        return _follow(library, evidence, (signal * library.product(state, points.T) - squares / 2) / variance)

    def _loss_gradient(self, loss: Array, seen: Observed, logits: Array, tokens: Array) -> Array:
        library = library_of(loss)
        if not library.needs_gradient(self.learned):
            return loss
        points = self._points_for(library, loss)
        signal, variance = _schedule(library.xp, library.asarray(seen.tau, loss))
        miss = library.product(library.asarray(seen.posterior(logits), loss), points) - _embedded(
            library, points, tokens, seen.mask
        )
        direct = ((miss * signal / variance) ** 2).sum(-1)
        return _follow(library, loss, direct if seen.mask is None else direct * library.asarray(seen.mask, loss))


class GaussianObservation(Observation):
    def __init__(self, embedding: Embedding, device: Device, state: Array, tau: Array, dtype: Any) -> None:
        shape = broadcast_shapes(state.shape[:-1], tau.shape)
        super().__init__(device, len(embedding.points), shape, state, tau, dtype)
        self.embedding = embedding

    def _log_evidence(self, dtype: np.dtype) -> Array:
        """`−|x − signal · point|² / (2 variance)`, as one product. Its terms cancel, so it needs float64."""
        device, embedding, width = self.device, self.embedding, self.state.shape[-1]
        state = rows.expand(device, self.state, (*self.shape, width)).reshape(-1, width)
        times, evidence = flatten(device, self.tau, self.shape), device.xp.empty((len(state), self.letters), dtype)
        for block in blocks(device, *evidence.shape):
            terms = device.xp.empty((len(state[block]), width + 2))
            args = (block.start, *times, device.resident(embedding.centre), state[block], terms)
            device.run_rows(evidence_terms, len(terms), width, args, state.dtype)
            evidence[block] = product(device, terms, device.resident(embedding.terms).T)
        return evidence.reshape(*self.shape, self.letters)

    def _filtered_loss(self, logits: Array, tokens: Array, shown: RowFilter) -> tuple[Array, Array]:
        device, dtype, times = self.device, logits.dtype, flatten(self.device, self.tau, tokens.shape)
        slope, logs = rows.softmax(device, logits, self._evidence(dtype), tokens, excess=True, shown=shown)
        points = device.resident(self.embedding.narrow_centred if dtype == np.float32 else self.embedding.centred)
        excess, loss = slope.reshape(-1, self.letters), device.xp.empty(tokens.shape, dtype)
        for block in blocks(device, *excess.shape):
            overlaps = product(device, product(device, excess[block], points), points.T)
            known = (array.reshape(-1)[block] for array in (tokens, logs))
            args = (block.start, *times, *known, overlaps, excess[block], loss.reshape(-1)[block])
            device.run_rows(embedded_point, len(overlaps), self.letters, args, dtype)
        return loss, slope

    def _step_back(self, letter: Array, earlier: Array, rng: np.random.Generator) -> Array:
        device = self.device
        from_state, from_start, variance = self._bridge(earlier)
        mean = from_state * self.state + from_start * device.resident(self.embedding.points)[letter]
        state = mean + device.xp.sqrt(variance) * draws.normal(device, inputs.seed_key(rng), mean.shape, np.float64)
        return state.astype(precision(None, self.state), copy=False)

    def _push(self, state: Array, surplus: Array, earlier: Array) -> Array:
        """The bridge's mean is linear in its start, so the surplus moves that start."""
        device, (_, from_start, _) = self.device, self._bridge(earlier)
        signal, _ = _schedule(device.xp, device.take(self.tau))
        moved = product(device, surplus.reshape(-1, self.letters), device.resident(self.embedding.points))
        moved = moved.reshape(*surplus.shape[:-1], -1) - total(surplus)[..., None] * divide(self.state, signal)
        return (state + (device.take(earlier)[..., None] > 0) * from_start * moved).astype(state.dtype)

    def _bridge(self, earlier: Array) -> tuple[Array, ...]:
        """The weights of the present state and of the start in the earlier state's mean, and its variance."""
        signal_before, variance_before = _schedule(np, earlier)
        signal_since, variance_since = _schedule(np, self.tau - earlier)
        parts = (signal_since * variance_before, signal_before * variance_since, variance_before * variance_since)
        return tuple(self.device.take(part / _schedule(np, self.tau)[1]) for part in parts)


def _schedule(xp: Any, tau: Array) -> tuple[Array, Array]:
    """The signal and the variance. NumPy's functions pass a CuPy array on to CuPy."""
    return xp.exp(-tau[..., None]), -xp.expm1(-2 * tau[..., None])


def _follow(library: Library, value: Array, formula: Array) -> Array:
    """The value, with the gradient of a formula for it whose own digits would not do."""
    value = library.asarray(value)
    return library.with_slope(value, formula, library.xp.ones_like(value))


def _embedded(library: Library, points: Array, tokens: Array, mask: Array | None) -> Array:
    """Each token's point, and letter 0's at padding. Under `no_wait` a bad token must not index out of range."""
    tokens = library.asarray(tokens)
    tokens = tokens if mask is None else tokens * library.asarray(mask, tokens)
    return points[library.xp.clip(tokens, 0, len(points) - 1)]
