"""The protocol that every process follows, and all that can be written once for them."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from wfverify.backends import rows
from wfverify.backends.device import HOST, Device
from wfverify.backends.libraries import Library, library_of
from wfverify.backends.libraries.plain import ResultType
from wfverify.backends.placement import locate
from wfverify.hints import AnyArray, Numbers, Rng, SameKind
from wfverify.processes.observation import Observation, read_mask
from wfverify.processes.shared import deferred, inputs, times
from wfverify.processes.shared.algebra import Array, pick
from wfverify.processes.shared.observed import Observed

PRIOR_GAP = 1e-6
"""The default τ_max leaves about this much KL to the prior, in nats a letter."""


def noise_type(
    process: "Process", library: Library, tokens: Array, tau: Array, size: Any = None, dtype: Any = None, **_: Any
) -> list[ResultType]:
    """This and the next three tell traced code the shape and dtype of a call's results."""
    shape = deferred.together(library, deferred.shape_of(tokens), deferred.shape_of(tau))
    return _prior_type(process, library, shape if size is None else size, dtype)


def _prior_type(process: "Process", _library: Library, shape: Any, dtype: Any = None, **_: Any) -> list[ResultType]:
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    return [((*shape, *process.state_axes), deferred.float_name(dtype) if process.continuous else "int64")]


def _times_type(_process: "Process", _library: Library, count: int, **_: Any) -> list[ResultType]:
    return [((count, 1), "float64"), ((count, 1), "float64")]


def _divergence_type(_process: "Process", _library: Library, tokens: Array, **_: Any) -> list[ResultType]:
    return [(deferred.shape_of(tokens), "float64")]


class Process(ABC):
    """A way to add noise to letters.

    `tau` broadcasts against the leading axes, written (...). Results are of the inputs' kind, and on their device.
    `rng` is a seed, a NumPy or PyTorch generator, a JAX key, or None. With None, tensors draw from PyTorch's
    default generator for their device, as `torch.rand` does, and other arrays from fresh entropy.
    """

    letters: int
    """C, the size of the alphabet."""
    given: dict[str, Any]
    """The constructor's arguments, copied to the host but not changed. The verifier's truths read only these."""
    state_axes: tuple[int, ...] = ()
    """The shape of the state at one position."""
    continuous = False
    """The state is floats, and not integers."""
    learned: Array = None
    """The argument from which the process was made, if a gradient in it may be wanted."""
    shortest_time = 0.0
    """Apart from 0."""
    observable_at_zero = True
    """Whether the state at τ = 0 has evidence. A density has none."""
    masking_rate = 0.0
    """Under masking, the rate at which a letter becomes the state numbered C. It is 0 for any other process."""
    reverse_order = 1
    """The error of generated sequences falls as the step to this power."""

    @property
    @abstractmethod
    def time_range(self) -> tuple[float, float]:
        """τ_min, where the state still tells the letters apart, and τ_max, where it has forgotten them."""

    @property
    def rarity(self) -> float:
        """At any time, much of the loss may come from one noisy letter in this many."""
        return 1.0

    @abstractmethod
    def check_forgets(self) -> None:
        """Raise a ValueError that says why, if the state never becomes independent of its start."""

    @abstractmethod
    def _noise(self, device: Device, tokens: Array, tau: Array, rng: Any, dtype: Any) -> Array:
        """`tokens` has the whole leading shape. `tau` may have stayed on the host."""

    @abstractmethod
    def _observe(self, device: Device, state: Array, tau: Array, dtype: Any) -> Observation:
        """`state` is as `_read_state` returns it. `dtype` is the caller's choice, or None."""

    @abstractmethod
    def _sample_prior(self, device: Device, shape: tuple[int, ...], tau: float, rng: Any, dtype: Any) -> Array: ...

    @abstractmethod
    def _prior_kl(self, tau: float) -> np.ndarray:
        """For each start letter."""

    @deferred.traceable(noise_type, "tokens", "tau", "mask", "rng", "learned")
    def noise(
        self, tokens: Numbers, tau: Numbers, *, rng: Rng = None, dtype: Any = None, mask: Numbers | None = None
    ) -> SameKind:
        """Draw the state at time `tau`.

        Parameters
        ----------
        tokens : integer array of shape (...)
            The letters to start from.
        tau : float or array
            For a time in each row of tokens of shape (sequences, length), its shape is (sequences, 1).
        rng : seed, generator or key, optional
        dtype : float64 or float32, optional
            Of a state that is floats; by default float64.
        mask : boolean or 0/1 array of shape (...), optional
            Where it is False, the tokens may be any integer, and the state is drawn as for letter 0.

        Returns
        -------
        array of shape (...) + `state_axes`

        Examples
        --------
        >>> from wfverify import Discrete, rates
        >>> Discrete(rates.absorbing(4)).noise([[0, 1, 2], [0, 1, 2]], [[0.0], [50.0]], rng=0)
        array([[0, 1, 2],
               [4, 4, 4]])
        """
        with locate(tokens, tau, mask) as device:
            tokens, tau = self._read_start(device, tokens, tau, mask)
            tokens = rows.expand(device, tokens, inputs.common_shape(tokens=tokens.shape, tau=tau.shape))
            rng = device.seeded(rng, library_of(self.learned))
            return device.give(self._noise(device, tokens, tau, rng, inputs.float_type(dtype)))

    def observe(self, state: Numbers, tau: Numbers, *, dtype: Any = None, mask: Numbers | None = None) -> Observed:
        """The state with its evidence, computed once for the features, the loss and the reverse step.

        Parameters
        ----------
        state : array of shape (...) + `state_axes`
        tau : float or array
        dtype : float64 or float32, optional
            Of the evidence and features; by default float32 for a float32 state, and else float64.
        mask : boolean or 0/1 array of shape (...), optional
            Where it is False, the state and the tokens may hold anything, and the evidence and the loss are 0.

        Returns
        -------
        Observed

        Examples
        --------
        >>> from wfverify import Discrete, rates
        >>> Discrete(rates.absorbing(2)).observe([0, 2], 0.5).features()
        array([[1. , 0. ],
               [0.5, 0.5]])
        """
        return Observed(self, state, tau, dtype, mask)

    def log_evidence(self, state: Numbers, tau: Numbers, *, dtype: Any = None) -> SameKind:
        """`log p(state | letter)` for each letter, up to a constant at each position.

        Parameters
        ----------
        state, tau, dtype
            As for `observe`.

        Returns
        -------
        array of shape (..., C)
            It is -inf for a letter that is ruled out. It keeps the gradient of the state, and of a learned embedding.

        Examples
        --------
        >>> from wfverify import Gaussian
        >>> int(Gaussian([[-1.0], [1.0]]).log_evidence([0.8], 0.1).argmax())
        1
        """
        return self.observe(state, tau, dtype=dtype).evidence

    def loss_rate(
        self, logits: Numbers, tokens: Numbers, state: Numbers, tau: Numbers, *, mask: Numbers | None = None
    ) -> SameKind:
        """The ELBO's loss at each position, per unit of τ.

        Parameters
        ----------
        logits : array of shape (..., C)
            A predictor's output. The posterior is `softmax(logits + evidence)`, and the evidence is added here.
        tokens : integer array of shape (...)
            The letters that were noised.
        state, tau, mask
            As for `observe`.

        Returns
        -------
        array of shape (...)
            float64 for float64 logits, and else float32. It keeps the gradient of the logits.

        Examples
        --------
        >>> import numpy as np
        >>> from wfverify import Discrete, rates
        >>> Discrete(rates.absorbing(2)).loss_rate([0.0, 0.0], [1, 1], [1, 2], np.log(2)).round(3)
        array([0.   , 0.693])
        """
        return self.observe(state, tau, mask=mask).loss_rate(logits, tokens)

    def reverse_step(
        self,
        logits: Numbers,
        state: Numbers,
        tau: Numbers,
        earlier: Numbers,
        *,
        rng: Rng = None,
        guidance: Numbers | None = None,
    ) -> SameKind:
        """Draw a letter from the posterior, and then the state at an earlier time from the exact bridge to it.

        Parameters
        ----------
        logits : array of shape (..., C)
        state, tau
            As for `observe`.
        earlier : float or array
            From 0 to `tau`.
        rng : seed, generator or key, optional
        guidance : array of shape (..., C), optional
            The gradient, in the evidence, of a classifier's log-probability. It is added to the posterior.

        Returns
        -------
        array of the state's shape

        Examples
        --------
        >>> from wfverify import Discrete, rates
        >>> Discrete(rates.absorbing(2)).reverse_step([-50.0, 0.0], [0, 2], 1.0, 0.0, rng=0)
        array([0, 1])
        """
        return self.observe(state, tau).reverse_step(logits, earlier, rng=rng, guidance=guidance)

    @deferred.traceable(_times_type, "count", "rng", "like")
    def draw_times(
        self,
        count: int,
        *,
        rng: Rng = None,
        tau_min: float | None = None,
        tau_max: float | None = None,
        like: AnyArray | None = None,
    ) -> tuple[SameKind, SameKind]:
        """Times and weights such that the mean of `weight * loss_rate` estimates the loss's integral over τ.

        Parameters
        ----------
        count : int
            One for each sequence of a batch. The times are stratified, and crowd where the loss is.
        rng : seed, generator or key, optional
        tau_min, tau_max : float, optional
            By default `time_range`.
        like : array, optional
            Gives the results its kind and device. Without it they are NumPy arrays, and the weights move to a loss
            when they multiply it. They then follow PyTorch's default generator too, if PyTorch is loaded.

        Returns
        -------
        tau, weight : float64 arrays of shape (count, 1)

        Examples
        --------
        >>> from wfverify import Discrete, rates
        >>> tau, weight = Discrete(rates.uniform(4)).draw_times(8, rng=0)
        >>> tau.shape
        (8, 1)
        """
        return self._time_law(tau_min, tau_max).draw(count, rng, like)

    @deferred.traceable(_prior_type, "rng", "like", "learned")
    def sample_prior(
        self,
        shape: int | tuple[int, ...],
        tau: float | None = None,
        *,
        rng: Rng = None,
        dtype: Any = None,
        like: AnyArray | None = None,
    ) -> SameKind:
        """Draw the states from which generation starts.

        Parameters
        ----------
        shape : int or tuple of int
            The leading shape.
        tau : float, optional
            By default τ_max.
        rng, dtype
            As for `noise`.
        like : array, optional
            Gives the result its kind and device.

        Returns
        -------
        array of shape `shape` + `state_axes`

        Examples
        --------
        >>> from wfverify import Gaussian
        >>> Gaussian([[-1.0], [1.0]]).sample_prior((2, 5), rng=0).shape
        (2, 5, 1)
        """
        shape = inputs.common_shape(shape)
        with locate(like) as device:
            rng = device.seeded(rng)
            return device.give(self._sample_prior(device, shape, self._prior_time(tau), rng, inputs.float_type(dtype)))

    @deferred.traceable(_divergence_type, "tokens", "tau", "learned")
    def prior_kl(self, tokens: Numbers, tau: float | None = None) -> SameKind:
        """The KL divergence from the state's law to the prior: the ELBO's term at τ_max.

        Parameters
        ----------
        tokens : integer array of shape (...)
        tau : float, optional
            By default τ_max.

        Returns
        -------
        float64 array of shape (...)

        Examples
        --------
        >>> from wfverify import Discrete, rates
        >>> bool(Discrete(rates.uniform(4)).prior_kl(0) < 1e-6)
        True
        """
        with locate(tokens) as device:
            tokens = inputs.letters(device, tokens, self.letters)
            return device.give(device.xp.asarray(device.take(self._prior_kl(self._prior_time(tau)))[tokens]))

    def _conditional_entropy(self, taus: np.ndarray) -> np.ndarray:
        """Roughly the entropy of an evenly drawn letter given its state, at each time. It only places the times."""
        tokens = np.random.default_rng(0).integers(self.letters, size=np.clip(2**15 // self.letters, 16, 1024))
        entropies = []
        for tau in map(np.asarray, taus):
            state = self._noise(HOST, tokens, tau, 0, np.dtype(np.float64))  # One seed, so that the curve is smooth.
            evidence = self._observe(HOST, state, tau, None)._log_evidence(np.dtype(np.float64))
            entropies.append(np.mean(logsumexp(evidence, axis=-1) - pick(HOST, evidence, tokens)))
        return np.array(entropies)

    def _blank_state(self) -> np.ndarray:
        """Any valid state of one position."""
        return np.zeros(self.state_axes, np.int8)

    def _evidence_gradient(self, evidence: Array, state: Array, tau: Array) -> Array:
        """The evidence, with its gradient in the state and in `learned`. All are the caller's arrays."""
        return library_of(state).refuse_slope(evidence, state, "state")

    def _loss_gradient(self, loss: Array, seen: Observed, logits: Array, tokens: Array) -> Array:
        """As that, for a loss that has only the part of its gradient that comes through the posterior."""
        return library_of(seen.state).refuse_slope(loss, seen.state, "state")

    @classmethod
    def _learning(cls, learned: Array) -> Self:
        """The process that reads the present values of this array, for traced code."""
        return cls(learned)  # type: ignore[call-arg]

    @cached_property
    def _time_laws(self) -> dict[tuple[float | None, float | None], times.TimeLaw]:
        return {}

    def _time_law(self, tau_min: float | None = None, tau_max: float | None = None) -> times.TimeLaw:
        """The density from which `draw_times` draws. Each range is fitted once."""
        ends = tuple(
            None if end is None else times.read_end(end, name, self.shortest_time)
            for name, end in (("tau_min", tau_min), ("tau_max", tau_max))
        )
        if (law := self._time_laws.get(key := (ends[0], ends[1]))) is None:
            self.check_forgets()
            first, last = ends[0] or self.time_range[0], ends[1] or self.time_range[1]
            if first >= last:
                raise ValueError(f"tau_min must be below tau_max; got {first:g} and {last:g}")
            law = self._time_laws[key] = times.fit(self._conditional_entropy, first, last)
        return law

    def _prior_time(self, tau: float | None) -> float:
        self.check_forgets()
        return self.time_range[1] if tau is None else times.read_end(tau, "tau", self.shortest_time)

    def _read_start(self, device: Device, tokens: Array, tau: Array, mask: Array | None) -> tuple[Array, Array]:
        """The arguments of `noise`, validated."""
        mask, tau = inputs.mask(device, mask), inputs.Times(device, tau, shortest=self.shortest_time)
        return inputs.letters(device, tokens, self.letters, mask=mask, tau=tau), tau.validated()

    def _read_state(self, device: Device, state: Array, mask: Array | None, tau: inputs.Times) -> Array:
        """The state, with a valid one wherever the mask is False. A process may check the values here too."""
        if mask is None:
            return state
        shown = mask.reshape(mask.shape + (1,) * len(self.state_axes))
        return device.xp.where(shown, state, device.resident(self._blank).astype(state.dtype, copy=False))

    @cached_property
    def _blank(self) -> np.ndarray:
        return self._blank_state()

    def _observe_now(
        self, state: Array, tau: Array, dtype: Any, mask: Array | None, logits: Array = None
    ) -> Observation:
        """Validate the arguments of `observe`, on the device that holds any of them or the logits."""
        with locate(state, tau, mask, logits) as device:
            state = device.take(inputs.numbers(device, "state", state))
            positions = state.ndim - len(self.state_axes)
            if state.shape[positions:] != self.state_axes or positions < 0:
                raise ValueError(f"state must have shape (..., {self.state_axes[0]}); got {state.shape}")
            tau = inputs.Times(device, tau, shortest=self.shortest_time, zero=self.observable_at_zero)
            shape = inputs.common_shape(state=state.shape[:positions], tau=tau.shape)
            if mask is not None:
                mask, state = read_mask(device, mask, shape), rows.expand(device, state, shape + self.state_axes)
            seen = self._observe(device, self._read_state(device, state, mask, tau), tau.validated(), dtype)
            seen.mask = mask
            return seen
