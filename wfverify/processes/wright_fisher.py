"""Simplex diffusion as a member of the family: the infinite population with reproduction."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wfverify.backends import rows
from wfverify.backends.device import Device, RowFilter
from wfverify.backends.layout import broadcast_shapes
from wfverify.backends.libraries import Library, library_of
from wfverify.backends.libraries.plain import ResultType
from wfverify.backends.placement import locate
from wfverify.hints import Numbers, Rng, SameKind
from wfverify.kernels.evidence import EVIDENCE, LINEAGES, LOG_INPUT
from wfverify.kernels.lineages import SHORTEST_TIME
from wfverify.kernels.losses import simplex_point
from wfverify.processes.observation import Observation, precision
from wfverify.processes.protocol import Process, noise_type
from wfverify.processes.shared import deferred, inputs
from wfverify.processes.shared.algebra import Array, divide, total
from wfverify.processes.simplex import bridge, density, neutral, prior
from wfverify.processes.simplex.entropy import conditional_entropy
from wfverify.processes.simplex.history import History
from wfverify.processes.simplex.neutral import Method, NeutralModel
from wfverify.tables.lineage_ranges import log_pmf_in_bulk

MOST_LINEAGES = 1e9


def _evidence_type(_process: Process, library: Library, x: Array, tau: Array, dtype: Any, **_: Any) -> list[ResultType]:
    shape = deferred.together(library, deferred.shape_of(x), (*deferred.shape_of(tau), 1))
    return [(shape, deferred.float_name(dtype, x))]


class WrightFisher(Process):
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
    observable_at_zero = False
    shortest_time = SHORTEST_TIME

    def __init__(self, psi: float, pi: ArrayLike) -> None:
        self.model = NeutralModel(psi, pi)
        self.given = {"psi": inputs.parameter("psi", psi), "pi": inputs.parameter("pi", pi)}
        self.letters, self.state_axes = self.model.letters, (self.model.letters,)

    @property
    def psi(self) -> float:
        """The mutation rate ψ."""
        return self.model.psi

    @property
    def pi(self) -> NDArray[np.float64]:
        """The stationary frequencies π."""
        return self.model.pi

    @property
    def alpha(self) -> NDArray[np.float64]:
        """ψπ, the parameters of the stationary Dirichlet law."""
        return self.model.alpha

    def __repr__(self) -> str:
        return f"{type(self).__name__}(psi={self.psi}, pi={np.array2string(self.pi, threshold=8, separator=', ')})"

    @property
    def rarity(self) -> float:
        return prior.rarity(self.model)

    def check_forgets(self) -> None:
        prior.check_forgets(self.model)

    @cached_property
    def time_range(self) -> tuple[float, float]:
        return prior.time_range(self.model)

    @deferred.traceable(noise_type, "tokens", "tau", "mask", "rng")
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
        with locate(tokens, tau, mask) as device:
            tokens, tau = self._read_start(device, tokens, tau, mask)
            shape = inputs.common_shape(size, tokens=tokens.shape, tau=tau.shape)
            return device.give(
                neutral.forward(self.model, device, tokens, tau, shape, device.seeded(rng), dtype, **options)
            )

    @deferred.at_once
    def sample(
        self,
        x0: Numbers,
        tau: Numbers,
        size: int | tuple[int, ...] | None = None,
        *,
        selection: Numbers | None = None,
        epochs: Numbers | None = None,
        method: Method = "exact",
        steps: int | None = None,
        rng: Rng = None,
        dtype: Any = np.float64,
        log: bool = False,
    ) -> SameKind:
        """Draw the state a time `tau` after points of the simplex.

        Parameters
        ----------
        x0 : array of shape (..., C)
            The starting frequencies.
        tau : number or array
            0, or from 1e-6 to infinity. It broadcasts against the leading axes of `x0`.
        size : int or tuple, optional
            The result's leading shape.
        selection : array of shape (C,) or (C, C), optional
            A vector σ adds the drift `x_i (σ_i − σ·x)`. For diploids, a symmetric matrix S puts `S x` in place of σ.
        epochs : pairs (start, relative size), optional
            The population's size from each start on. Before the first it is 1.
        method : {"exact", "griffiths", "sde"}
            "griffiths" puts a normal in place of the lineage count, and has no selection. "sde" is Euler–Maruyama.
        steps : int, optional
            For "sde": the number of equal steps, in each epoch.
        rng : Generator or seed, optional
        dtype : {float64, float32}
        log : bool
            Return logarithms, which stay finite where a coordinate underflows.

        Returns
        -------
        array of shape (..., C)
            Of the inputs' kind, and on their device.

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> wf = WrightFisher(0.0, [0.5, 0.5])
        >>> x = wf.sample([0.1, 0.9], 20.0, size=4000, selection=[5, 0], rng=0)
        >>> print(f"{x[:, 0].mean():.1f}")  # how often the fitter letter takes over
        0.6
        """
        with locate(x0, tau) as device:
            x0, tokens = inputs.classified_points(device, x0, self.letters, "x0")
            tau = inputs.times(device, tau)
            shape = inputs.common_shape(size, x0=x0.shape[:-1], tau=tau.shape)
            if selection is None and epochs is None:
                starts, rng = device.take(x0, np.float64) if tokens is None else tokens, device.seeded(rng)
                return device.give(
                    neutral.forward(self.model, device, starts, tau, shape, rng, dtype, method, steps, log)
                )
            taus, dtype = device.host(tau)[..., None], inputs.float_type(dtype)
            history = History(self.model, selection, epochs, taus, method, steps)
            return device.give(
                history.follow(device, x0, shape, inputs.host_generator(device, rng), dtype, log)[..., 0, :]
            )

    @deferred.at_once
    def path(
        self,
        x0: Numbers,
        taus: Numbers,
        size: int | tuple[int, ...] | None = None,
        *,
        selection: Numbers | None = None,
        epochs: Numbers | None = None,
        method: Method = "exact",
        steps: int | None = None,
        rng: Rng = None,
        dtype: Any = np.float64,
        log: bool = False,
    ) -> SameKind:
        """Draw one trajectory from each start, seen at the times `taus`.

        Parameters
        ----------
        x0 : array of shape (..., C)
            The frequencies at time 0.
        taus : array of shape (T,) or (..., T)
            Times that never fall along the last axis. Other axes broadcast against the leading axes of `x0`.
        size, selection, epochs, method, steps, rng, dtype, log
            As for `sample`. "sde" takes `steps` steps from each time, or start of an epoch, to the next.

        Returns
        -------
        array of shape (..., T, C)

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> wf = WrightFisher(1.0, [0.5, 0.5])
        >>> wf.path([0.3, 0.7], [0.1, 0.2, 0.4], size=5, epochs=[(0.15, 0.1), (0.25, 1.0)], rng=0).shape
        (5, 3, 2)
        """
        with locate(x0, taus) as device:
            x0 = inputs.points(device, x0, self.letters, "x0")
            taus, dtype = device.host(inputs.times(device, taus, "taus")), inputs.float_type(dtype)
            if taus.ndim == 0:
                raise ValueError(f"taus must list times along its last axis, got the one number {taus}")
            rising = np.ones(taus.shape, bool)
            rising[..., 1:] = (taus[..., 1:] >= taus[..., :-1]) & (taus[..., :-1] < np.inf)
            if not rising.all():
                raise inputs.refuse("taus", "rise along the last axis, with nothing after infinity", taus, rising)
            shape = inputs.common_shape(size, x0=x0.shape[:-1], taus=taus.shape[:-1])
            history = History(self.model, selection, epochs, taus, method, steps)
            return device.give(history.follow(device, x0, shape, inputs.host_generator(device, rng), dtype, log))

    @deferred.at_once
    def bridge(
        self,
        x0: Numbers,
        x1: Numbers,
        before: Numbers,
        after: Numbers,
        size: int | tuple[int, ...] | None = None,
        *,
        rng: Rng = None,
        dtype: Any = np.float64,
        log: bool = False,
    ) -> SameKind:
        """Draw, exactly, the state a time `before` after `x0`, given that it is at `x1` a time `after` later.

        Parameters
        ----------
        x0, x1 : arrays of shape (..., C)
            The ends. If no path joins them, a ValueError says why.
        before, after : numbers or arrays
            Each is 0, or from 1e-6 to infinity. They broadcast against the ends' leading axes.
        size, rng, dtype, log
            As for `sample`.

        Returns
        -------
        array of shape (..., C)

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> wf = WrightFisher(1.0, [0.5, 0.5])
        >>> wf.bridge([0.1, 0.9], [0.9, 0.1], 1e-6, 1e-6, rng=0).round(2)
        array([0.5, 0.5])
        """
        with locate(x0, x1, before, after) as device:
            x0, tokens = inputs.classified_points(device, x0, self.letters, "x0")
            x1 = inputs.points(device, x1, self.letters, "x1")
            before, after = inputs.times(device, before, "before"), inputs.times(device, after, "after")
            shape = inputs.common_shape(
                size, x0=x0.shape[:-1], x1=x1.shape[:-1], before=before.shape, after=after.shape
            )
            dtype = inputs.float_type(dtype)
            bridge.check_joined(self.model, device, x0, x1, before, after)
            starts = device.take(x0, np.float64) if tokens is None else tokens
            rng = inputs.generator(device.seeded(rng))
            state = bridge.between(self.model, device, starts, x1, before, after, shape, rng, dtype, bool(log))
            return device.give(state)

    @deferred.at_once
    def lineage_logpmf(self, m: Numbers, tau: Numbers) -> SameKind:
        """log q_m(τ), the log probability that m lineages survive a time τ. It is computed on the host.

        Parameters
        ----------
        m : int or array
            Counts up to 1e9.
        tau : float or array
            Times, 0 or from 1e-6 to infinity, which broadcast against `m`.

        Returns
        -------
        array of float64

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> process = WrightFisher(4.0, [0.5, 0.5])
        >>> process.lineage_logpmf([0, 1, 2], 1.0).round(3)
        array([-0.882, -0.783, -2.129])
        """
        with locate(m, tau) as device:
            m = inputs.host_floats("m", m)
            if not (good := m <= MOST_LINEAGES).all():
                raise inputs.refuse("m", f"be a count up to {MOST_LINEAGES:g}", m, good)
            tau = device.host(inputs.times(device, tau))
            result = np.full(inputs.common_shape(m=m.shape, tau=tau.shape), -np.inf)
            m, tau = np.broadcast_arrays(m, tau)
            ordinary = (m >= 0) & (m == np.floor(m)) & (tau > 0) & (tau < np.inf)
            result[ordinary] = log_pmf_in_bulk(m[ordinary], tau[ordinary], self.psi)
            result[(tau == np.inf) & (m == (self.psi == 0))] = 0
            return device.give(device.take(result))[()]

    def log_evidence(self, x: Numbers, tau: Numbers, *, log_input: bool = False, dtype: Any = None) -> SameKind:
        """log G(τ, x_b) for each start letter b: the density from b over the stationary density.

        Parameters
        ----------
        x : array of shape (..., C)
            Points of the simplex.
        tau : float or array
            Times from 1e-6 to infinity, which broadcast against the leading axes.
        log_input : bool
            Whether `x` holds logarithms, as drawn with `log=True`.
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
        evidence = self._plain_evidence(library.detach(x), tau, log_input, dtype)
        return self._evidence_gradient(evidence, x, tau, log_input) if library.needs_gradient(x) else evidence

    @deferred.without_gradient
    def mean_lineages(self, x: Numbers, tau: Numbers, *, log_input: bool = False, dtype: Any = None) -> SameKind:
        """μ_b = x_b G′/G for each start letter b: the mean number of surviving lineages, given x.

        Parameters
        ----------
        x, tau, log_input, dtype
            As for `log_evidence`.

        Returns
        -------
        array, shape (..., C)

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> process = WrightFisher(4.0, [0.5, 0.5])
        >>> process.mean_lineages([0.9, 0.1], 0.1).round(2)
        array([18.32,  7.47])
        """
        return self._evidence(LINEAGES, x, tau, log_input, dtype)[1]

    @deferred.without_gradient
    def evidence_and_lineages(
        self, x: Numbers, tau: Numbers, *, log_input: bool = False, dtype: Any = None
    ) -> tuple[SameKind, SameKind]:
        """`log_evidence` and `mean_lineages` in one pass, with no gradient.

        Parameters
        ----------
        x, tau, log_input, dtype
            As for `log_evidence`.

        Returns
        -------
        log_evidence, mean_lineages : arrays, shape (..., C)

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> process = WrightFisher(4.0, [0.5, 0.5])
        >>> log_g, mean = process.evidence_and_lineages([0.9, 0.1], 0.1)
        >>> log_g.round(2)
        array([  2.33, -24.78])
        """
        return self._evidence(EVIDENCE + LINEAGES, x, tau, log_input, dtype)

    @deferred.without_gradient
    def logpdf(self, x: Numbers, x0: Numbers, tau: Numbers, *, log_input: bool = False, dtype: Any = None) -> SameKind:
        """The log density at x, a time τ after x0, in the first C − 1 coordinates.

        Parameters
        ----------
        x, tau, log_input, dtype
            As for `log_evidence`.
        x0 : array, shape (..., C)
            Starts, at vertices or anywhere else on the simplex.

        Returns
        -------
        array, shape (...)

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> process = WrightFisher(4.0, [0.5, 0.5])
        >>> float(process.logpdf([0.6, 0.4], [0.7, 0.3], 0.1).round(3))
        0.895
        """
        return self._density(x, x0, tau, log_input, dtype, gradient=False)

    @deferred.without_gradient
    def score(self, x: Numbers, x0: Numbers, tau: Numbers, *, log_input: bool = False, dtype: Any = None) -> SameKind:
        """The gradient of `logpdf` in x, as (α − 1 + E[L | x, x0])/x, where L counts the lineages of each letter.

        Only differences between its entries are derivatives along the simplex; no constant vector is taken out.

        Parameters
        ----------
        x, tau, log_input, dtype
            As for `log_evidence`.
        x0 : array, shape (..., C)
            Starts, at vertices or anywhere else on the simplex.

        Returns
        -------
        array, shape (..., C)

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> process = WrightFisher(4.0, [0.5, 0.5])
        >>> process.score([0.6, 0.4], [0.7, 0.3], 0.1).round(2)
        array([22.06, 18.01])
        """
        return self._density(x, x0, tau, log_input, dtype, gradient=True)

    def _density_times(self, device: Device, tau: Any) -> Array:
        density.require_density(self.model)
        return inputs.times(device, tau, zero=False)

    def _evidence(self, mode: int, x: Any, tau: Any, logs: bool, dtype: Any) -> tuple[Any, Any]:
        with locate(x, tau) as device:
            tau = self._density_times(device, tau)
            x = inputs.points(device, x, self.letters, "x", logs)
            dtype = x.dtype if dtype is None else inputs.float_type(dtype)
            shape = (*inputs.common_shape(x=x.shape[:-1], tau=tau.shape), self.letters)
            x = rows.expand(device, x, shape, np.promote_types(x.dtype, dtype))
            log_g, mean = density.evidence(device, mode | LOG_INPUT if logs else mode, self.psi, self.alpha, x, tau)
            return device.give(log_g.astype(dtype, copy=False)), device.give(mean.astype(dtype, copy=False))

    def _density(self, x: Any, x0: Any, tau: Any, logs: bool, dtype: Any, gradient: bool) -> Any:
        with locate(x, x0, tau) as device:
            x = inputs.points(device, x, self.letters, "x", logs)
            x0, tokens = inputs.classified_points(device, x0, self.letters, "x0")
            tau = self._density_times(device, tau)
            dtype = x.dtype if dtype is None else inputs.float_type(dtype)
            shape = (*inputs.common_shape(x=x.shape[:-1], x0=x0.shape[:-1], tau=tau.shape), self.letters)
            x, starts = rows.expand(device, x, shape), x0 if tokens is None else tokens
            result = density.log_density(self.model, device, x, starts, tau, logs, gradient)
            with np.errstate(over="ignore"):
                return device.give(device.take(result, dtype))[()]

    @deferred.traceable(_evidence_type, "x", "tau")
    def _plain_evidence(self, x: Array, tau: Array, log_input: bool, dtype: Any) -> Array:
        return self._evidence(EVIDENCE, x, tau, log_input, dtype)[0]

    @deferred.traceable(_evidence_type, "x", "tau")
    def _evidence_slope(self, x: Array, tau: Array, log_input: bool, dtype: Any) -> Array:
        if log_input:
            return self.mean_lineages(x, tau, log_input=True, dtype=dtype)
        with locate(x, tau) as device:
            x, tau = device.take(x), self._density_times(device, tau)
            shape = (*broadcast_shapes(x.shape[:-1], tau.shape), self.letters)
            x = device.xp.fmax(rows.expand(device, x, shape, np.float64), density.LEAST_SHARE)
            return device.give((density.evidence(device, LINEAGES, self.psi, self.alpha, x, tau)[1] / x).astype(dtype))

    def _evidence_gradient(self, evidence: Array, state: Array, tau: Array, log_input: bool = False) -> Array:
        library, dtype = library_of(state), deferred.float_name(None, evidence)
        slope = self._evidence_slope(library.detach(state), tau, log_input, dtype)
        return library.with_slope(evidence, state, slope)

    def _noise(self, device: Device, tokens: Array, tau: Array, rng: Any, dtype: Any) -> Array:
        return neutral.forward(self.model, device, tokens, tau, tokens.shape, rng, dtype)

    def _read_state(self, device: Device, state: Array, mask: Array | None, tau: inputs.Times) -> Array:
        return inputs.points(device, state, self.letters, "state", mask=mask, tau=tau)

    def _observe(self, device: Device, state: Array, tau: Array, dtype: Any) -> "SimplexObservation":
        density.require_density(self.model)
        return SimplexObservation(self, device, state, tau, precision(dtype, state))

    def _sample_prior(self, device: Device, shape: tuple[int, ...], tau: float, rng: Any, dtype: Any) -> Array:
        return neutral.dirichlet(self.model, device, device.xp.zeros((*shape, self.letters), np.int64), rng, dtype)

    def _prior_kl(self, tau: float) -> np.ndarray:
        return prior.prior_kl(self.model, tau, prior.simplex_grid)

    def _conditional_entropy(self, taus: np.ndarray) -> np.ndarray:
        return conditional_entropy(self.psi, self.alpha, None, taus)

    def _blank_state(self) -> np.ndarray:
        return np.eye(1, self.letters)[0]


class SimplexObservation(Observation):
    def __init__(self, process: WrightFisher, device: Device, state: Array, tau: Array, dtype: np.dtype) -> None:
        super().__init__(device, process.letters, broadcast_shapes(state.shape[:-1], tau.shape), state, tau, dtype)
        self.process = process
        x = rows.expand(device, state, (*self.shape, self.letters), np.promote_types(state.dtype, dtype))
        self.log_g, self.lineages = density.evidence(device, EVIDENCE + LINEAGES, process.psi, process.alpha, x, tau)

    def _log_evidence(self, dtype: np.dtype) -> Array:
        return self.log_g.astype(dtype, copy=False)

    def _filtered_loss(self, logits: Array, tokens: Array, shown: RowFilter) -> tuple[Array, Array]:
        device, dtype = self.device, logits.dtype
        loss, evidence = device.xp.empty(tokens.shape, dtype), self._evidence(dtype)
        known = [rows.expand(device, array, logits.shape, dtype) for array in (self.state, self.lineages)]
        slope, _ = rows.softmax(
            device, logits, evidence, tokens, excess=True, shown=shown, entry=simplex_point, further=(*known, loss)
        )
        return loss, slope

    def _step_back(self, letter: Array, earlier: Array, rng: np.random.Generator) -> Array:
        return bridge.step_back(self.process.model, self.device, letter, self.state, self.tau, earlier, rng)

    def _push(self, state: Array, surplus: Array, earlier: Array) -> Array:
        """Follow the drift `pull − sum(pull) x` for the step. A multiple of x in the pull changes nothing."""
        device, xp = self.device, self.device.xp
        step = device.take(np.where(earlier > 0, self.tau - earlier, 0))[..., None]
        growth = divide(surplus * self.lineages, self.state.astype(np.float64))
        growth -= growth.min(axis=-1, keepdims=True)
        pull = growth * state
        strength = total(pull)[..., None]
        share = -xp.expm1(-strength * step)
        return ((1 - share) * state + share * divide(pull, strength)).astype(state.dtype)
