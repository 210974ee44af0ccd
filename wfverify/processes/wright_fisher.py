"""Simplex diffusion as a member of the family: the infinite population with reproduction."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfverify.backends import rows
from wfverify.backends.libraries import library_of, tracer_of
from wfverify.backends.place import Place, locate
from wfverify.hints import Numbers, Rng, SameKind
from wfverify.kernels.evidence import EVIDENCE, LINEAGES
from wfverify.kernels.lineages import SHORTEST_TIME
from wfverify.kernels.losses import simplex_point
from wfverify.processes.observation import Observation, precision
from wfverify.processes.protocol import Process
from wfverify.processes.shared import bridge, deferred, density, inputs, reproduction
from wfverify.processes.shared.algebra import Array, divide, total
from wfverify.processes.shared.doubt import doubt
from wfverify.processes.shared.simplex import SimplexDiffusion

LEAST_SHARE = 1e-200  # μ/x has a limit at 0.


class WrightFisher(SimplexDiffusion, Process):  # type: ignore[override]
    """The Wright–Fisher diffusion, `dX = (ψ/2)(π − X) dτ + (diag X − XXᵀ)^½ dW`.

    The state is a point of the simplex, and the prior is `Dirichlet(psi * pi)`.

    Parameters
    ----------
    psi : float
        The mutation rate ψ, from 0 to 1e5.
    pi : array of shape (C,)
        The frequencies π towards which mutation pulls, for 2 to 65,536 letters.

    Examples
    --------
    >>> WrightFisher(4.0, [0.25] * 4).noise([[0, 1, 2]], 0.1, rng=0).shape
    (1, 3, 4)
    """

    continuous = True
    shortest_time = SHORTEST_TIME

    sample = deferred.at_once(SimplexDiffusion.sample)
    bridge = deferred.at_once(SimplexDiffusion.bridge)
    path = deferred.at_once(SimplexDiffusion.path)
    lineage_logpmf = deferred.at_once(SimplexDiffusion.lineage_logpmf)
    mean_lineages = deferred.without_gradient(SimplexDiffusion.mean_lineages)
    evidence_and_lineages = deferred.without_gradient(SimplexDiffusion.evidence_and_lineages)
    logpdf = deferred.without_gradient(SimplexDiffusion.logpdf)
    score = deferred.without_gradient(SimplexDiffusion.score)

    def __init__(self, psi: float, pi: ArrayLike) -> None:
        super().__init__(psi, pi)
        self.given = {"psi": inputs.parameter("psi", psi), "pi": inputs.parameter("pi", pi)}
        self.state_axes = (self.letters,)

    @property
    def rarity(self) -> float:
        return reproduction.rarity(self)

    def check_forgets(self) -> None:
        reproduction.check_forgets(self)

    @cached_property
    def time_range(self) -> tuple[float, float]:
        return reproduction.time_range(self)

    def noise(
        self,
        tokens: Numbers,
        tau: Numbers,
        size: int | tuple[int, ...] | None = None,
        *,
        rng: Rng = None,
        dtype: Any = np.float64,
        mask: Numbers | None = None,
        **options: Any,
    ) -> SameKind:
        """Draw the state a time `tau` after whole letters, which are the vertices of the simplex.

        Parameters
        ----------
        tokens : integer array of shape (...)
            Letters from 0 to C − 1.
        tau, size, rng, dtype
            As for `sample`.
        mask : boolean or 0/1 array of shape (...), optional
            Where it is False, the tokens may be any integer, and the state is drawn as for letter 0.
        **options
            `method`, `steps` and `log`, as for `sample`.

        Returns
        -------
        array of shape (..., C)

        Examples
        --------
        >>> WrightFisher(4.0, [0.25] * 4).noise([[0, 1, 2], [3, 2, 1]], [[0.1], [0.5]], rng=0).shape
        (2, 3, 4)
        """
        if (library := tracer_of(tokens, tau, rng, mask)) is not None:
            return self._noise_later(library, tokens, tau, size, rng, dtype, mask, **options)
        with locate(tokens, tau, mask) as place:
            tokens = inputs.letters(place, tokens, self.letters, mask=inputs.mask(place, mask))
            tau = inputs.times(place, tau)
            shape = inputs.common_shape(size, tokens=tokens.shape, tau=tau.shape)
            return place.give(self._noise(place, tokens, tau, rng, dtype, shape, **options))

    def log_evidence(self, x: Numbers, tau: Numbers, *, log_input: bool = False, dtype: Any = None) -> SameKind:
        """log G(τ, x_b) for each start letter b: the density from b over the stationary density.

        Parameters
        ----------
        x : array of shape (..., C)
            Points of the simplex.
        tau : float or array
        log_input : bool
            `x` holds logarithms.
        dtype : float64 or float32, optional
            By default that of `x`.

        Returns
        -------
        array of shape (..., C)
            It keeps the gradient of `x`: entry b has the derivative μ_b / x_b in x_b.

        Examples
        --------
        >>> int(WrightFisher(4.0, [0.25] * 4).log_evidence([0.1, 0.7, 0.1, 0.1], 0.1).argmax())
        1
        """
        library = library_of(x)
        evidence = self._at_points("_plain_evidence", library.detach(x), tau, log_input, dtype)
        return self._evidence_gradient(evidence, x, tau, log_input) if library.needs_gradient(x) else evidence

    def _plain_evidence(self, x: Array, tau: Array, log_input: bool, dtype: Any) -> Array:
        return super().log_evidence(x, tau, log_input=log_input, dtype=dtype)

    def _evidence_slope(self, x: Array, tau: Array, log_input: bool, dtype: Any) -> Array:
        if log_input:
            return self.mean_lineages(x, tau, log_input=True, dtype=dtype)
        with locate(x, tau) as place:
            x, tau = place.take(x), self._density_times(place, tau)
            shape = (*np.broadcast_shapes(x.shape[:-1], tau.shape), self.letters)
            x = place.xp.fmax(rows.spread(place, x, shape, np.float64), LEAST_SHARE)
            return place.give((density.evidence(place, LINEAGES, self.psi, self.alpha, x, tau)[1] / x).astype(dtype))

    def _evidence_gradient(self, evidence: Array, state: Array, tau: Array, log_input: bool = False) -> Array:
        library, dtype = library_of(state), deferred.float_name(None, evidence)
        slope = self._at_points("_evidence_slope", library.detach(state), tau, log_input, dtype)
        return library.with_slope(evidence, state, slope)

    def _at_points(self, method: str, x: Array, tau: Array, log_input: bool, dtype: Any) -> Array:
        if (library := tracer_of(x, tau)) is None:
            return getattr(self, method)(x, tau, log_input, dtype)
        shape, name = (
            deferred.together(library, deferred.shape_of(x), (*deferred.shape_of(tau), 1)),
            deferred.float_name(dtype, x),
        )
        return deferred.call(
            library, self, method, {"x": x, "tau": tau}, (shape, name), log_input=log_input, dtype=name
        )[0]

    def _noise(
        self,
        place: Place,
        tokens: Array,
        tau: Array,
        rng: Any,
        dtype: Any,
        shape: tuple[int, ...] | None = None,
        *,
        method: Any = "exact",
        steps: int | None = None,
        log: bool = False,
    ) -> Array:
        return self._draw(place, tokens, tau, tokens.shape if shape is None else shape, method, steps, rng, dtype, log)

    def _observe(self, place: Place, state: Array, tau: Array, dtype: Any) -> "SimplexObservation":
        state = inputs.points(place, state, self.letters, "state")
        return SimplexObservation(self, place, state, self._density_times(place, tau), precision(dtype, state))

    def _sample_prior(self, place: Place, shape: tuple[int, ...], tau: float, rng: Any, dtype: Any) -> Array:
        return self._dirichlet(place, place.xp.zeros((*shape, self.letters), np.int64), rng, dtype)

    def _prior_kl(self, tau: float) -> np.ndarray:
        return reproduction.prior_kl(self, tau, reproduction.simplex_grid)

    def _doubt(self, taus: np.ndarray) -> np.ndarray:
        return doubt(self.psi, self.alpha, None, taus)

    def _blank_state(self) -> np.ndarray:
        return np.eye(1, self.letters)[0]


class SimplexObservation(Observation):
    def __init__(self, process: WrightFisher, place: Place, state: Array, tau: Array, dtype: np.dtype) -> None:
        super().__init__(place, process.letters, np.broadcast_shapes(state.shape[:-1], tau.shape), state, tau, dtype)
        self.process = process
        x = rows.spread(place, state, (*self.shape, self.letters), np.promote_types(state.dtype, dtype))
        self.log_g, self.lineages = density.evidence(place, EVIDENCE + LINEAGES, process.psi, process.alpha, x, tau)

    def _log_evidence(self, dtype: np.dtype) -> Array:
        return self.log_g.astype(dtype, copy=False)

    def _loss_rate(self, logits: Array, tokens: Array) -> tuple[Array, Array]:
        place, dtype = self.place, logits.dtype
        slope, logs = rows.softmax(place, logits, self._evidence(dtype), tokens, excess=True)
        loss = place.xp.empty(tokens.shape, dtype)
        x, lineages = (rows.spread(place, array, logits.shape, dtype) for array in (self.state, self.lineages))
        rows.run(place, simplex_point, loss.size, self.letters, (tokens, x, lineages, logs, slope, loss), dtype)
        return loss, slope

    def _step_back(self, letter: Array, earlier: Array, rng: np.random.Generator) -> Array:
        return bridge.step_back(self.process, self.place, letter, self.state, self.tau, earlier, rng)

    def _push(self, state: Array, surplus: Array, earlier: Array) -> Array:
        """Follow the drift `pull − sum(pull) x` for the step. A multiple of x in the pull changes nothing."""
        place, xp = self.place, self.place.xp
        step = place.take(np.where(earlier > 0, self.tau - earlier, 0))[..., None]
        growth = divide(surplus * self.lineages, self.state.astype(np.float64))
        growth -= growth.min(axis=-1, keepdims=True)
        pull = growth * state
        strength = total(pull)[..., None]
        share = -xp.expm1(-strength * step)
        return ((1 - share) * state + share * divide(pull, strength)).astype(state.dtype)
