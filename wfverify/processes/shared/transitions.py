"""The transition matrices P = exp(τL) for an array of times, with small entries right to their last digits."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wfverify.backends import draws
from wfverify.backends.device import Device
from wfverify.backends.layout import flatten
from wfverify.kernels.redraws import redraw_letters
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array, divide, one_hot, total
from wfverify.processes.shared.rate_matrix import RateMatrix

# A Poisson series of this many terms is exact in float64 for up to MOST_JUMPS expected jumps.
TERMS, MOST_JUMPS = 24, 2.0
MOST_ENTRIES = 2**28
SMALLEST_ENTRY = 1e-280
"""Smaller probabilities count as 0, so that ratios of probabilities stay finite."""


class Frequencies:
    """The law π of a redrawn state, in the forms that kernels read."""

    def __init__(self, arrivals: np.ndarray) -> None:
        sums = np.cumsum(arrivals)
        self.pi, self.cdf = arrivals / arrivals.sum(), sums / sums[-1]
        self.narrow_pi = self.pi.astype(np.float32)
        self.uneven = bool(np.ptp(arrivals) > 0)
        self.first_state = int(np.argmax(arrivals > 0))


@dataclass(frozen=True)
class Redraws:
    """P = keep·I + moved·1πᵀ, never formed: a state is kept, or drawn afresh from π."""

    device: Device
    speed: float
    """The rate of redraws."""
    tau: Array
    tables: "Frequencies"

    @cached_property
    def keep(self) -> Array:
        return self.device.xp.asarray(self.device.xp.exp(-self.speed * self.device.take(self.tau)))

    @cached_property
    def moved(self) -> Array:
        return self.device.xp.asarray(-self.device.xp.expm1(-self.speed * self.device.take(self.tau)))

    @cached_property
    def pi(self) -> Array:
        return self.device.resident(self.tables.pi)

    def timing(self, shape: tuple[int, ...]) -> tuple[float, Array, int]:
        """The arguments with which `kernels.times.decay` finds `keep` and `moved` for positions of this shape."""
        return self.speed, *flatten(self.device, self.tau, shape)

    def rows(self, start: Array) -> Array:
        return one_hot(self.device, start, len(self.pi), self.keep) + self.moved[..., None] * self.pi

    def columns(self, end: Array) -> Array:
        arrived = self.moved * self.pi[end]
        return one_hot(self.device, end, len(self.pi), self.keep + arrived, arrived)

    def push(self, weights: Array) -> Array:
        """`weights @ P`, for weights on the letters."""
        pushed = (total(weights) * self.moved)[..., None] * self.pi
        pushed[..., : weights.shape[-1]] += self.keep[..., None] * weights
        return pushed

    def pull(self, values: Array) -> Array:
        """`P @ values`."""
        return self.keep[..., None] * values + (self.moved * total(values * self.pi))[..., None]

    def draw(self, rng: np.random.Generator, start: Array) -> Array:
        device, out = self.device, self.device.xp.empty(start.shape, np.int64)
        law = (*self.timing(start.shape), device.resident(self.tables.cdf), self.tables.first_state)
        device.run(redraw_letters, out.size, (inputs.seed_key(rng), *law, start.ravel(), out.ravel()), 4)
        return out

    def bridge(self, since: "Redraws", rng: np.random.Generator, start: Array, end: Array) -> Array:
        """The state between this leg and the next. It is the start, the end or a fresh draw, by which legs redrew."""
        xp, arrival = self.device.xp, self.pi[end]
        fresh = self.moved * since.moved * arrival
        not_start = fresh + self.moved * since.keep * arrival
        every = not_start + self.keep * (since.keep * (start == end) + since.moved * arrival)
        uniform = draws.uniform(self.device, inputs.seed_key(rng), every.shape) * every
        # Given that it is under `fresh`, the ratio is uniform again, and can choose the new state.
        new = xp.searchsorted(self.device.resident(self.tables.cdf), xp.asarray(divide(uniform, fresh)), side="right")
        return xp.where(uniform < fresh, new, xp.where(uniform < not_start, end, start))


@dataclass(frozen=True)
class Matrices:
    """One whole matrix for each time, with shape `tau.shape + (S, S)`."""

    device: Device
    matrices: Array

    @cached_property
    def _first_rows(self) -> Array:
        *times, states, _ = self.matrices.shape
        return states * self.device.xp.arange(math.prod(times)).reshape(times)

    @cached_property
    def _transposed(self) -> Array:
        return self.matrices.swapaxes(-1, -2).reshape(-1, self.matrices.shape[-1])

    def rows(self, start: Array) -> Array:
        return self.matrices.reshape(-1, self.matrices.shape[-1]).take(self._first_rows + start, axis=0)

    def columns(self, end: Array) -> Array:
        return self._transposed.take(self._first_rows + end, axis=0)

    def push(self, weights: Array) -> Array:
        return _times_each(weights, self.matrices[..., : weights.shape[-1], :])

    def pull(self, values: Array) -> Array:
        return _times_each(values, self.matrices.swapaxes(-1, -2))

    def draw(self, rng: np.random.Generator, start: Array) -> Array:
        return draws.categorical(self.device, inputs.seed_key(rng), self.rows(start))

    def bridge(self, since: "Matrices", rng: np.random.Generator, start: Array, end: Array) -> Array:
        return draws.categorical(self.device, inputs.seed_key(rng), self.rows(start) * since.columns(end))


def _times_each(vectors: Array, matrices: Array) -> Array:
    times = matrices.shape[:-2]
    if times[-1:] == (1,):  # One product serves a whole row of positions.
        return vectors @ matrices[..., 0, :, :]
    return (vectors[..., None, :] @ matrices)[..., 0, :] if times else vectors @ matrices


Transitions = Redraws | Matrices


class Exponential:
    """exp(τL) by uniformisation and squaring. Every term is positive, and L need not have a basis of eigenvectors."""

    def __init__(self, rates: RateMatrix) -> None:
        self.rates = rates
        self._powers: np.ndarray | None = None
        self._least_squarings = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Exponential, (self.rates,)

    def at(self, device: Device, tau: Array) -> Any:
        """`Redraws` or `Matrices`. `tau` may be on the host."""
        if self.rates.arrivals is None:
            if device.is_gpu and not device.waits:
                raise ValueError("under no_wait, a GPU takes only the rates uniform, towards and absorbing")
            stack = self._stack(device, tau.reshape(-1))
            return Matrices(device, stack.reshape(tau.shape + stack.shape[1:]))
        speed, frequencies = self._redrawn
        return Redraws(device, speed, tau, frequencies)

    @cached_property
    def _redrawn(self) -> tuple[float, Frequencies]:
        arrivals: Any = self.rates.arrivals
        return math.fsum(arrivals), Frequencies(arrivals)

    def _jump_powers(self) -> np.ndarray:
        if self._powers is None:
            states = self.rates.states
            jump = np.eye(states) + self.rates.matrix / (self.rates.fastest or 1)
            powers = np.empty((TERMS, states, states))
            powers[0] = np.eye(states)
            for power in range(1, TERMS):
                np.matmul(powers[power - 1], jump, out=powers[power])
            # States that are many jumps apart need the series cut into pieces, each of which makes few of the jumps.
            near = (powers[:4] > 0).any(axis=0)
            self._least_squarings = 7 if (powers[4][~near] > 0).any() else 0
            self._powers = powers.reshape(TERMS, -1)
        return self._powers

    def _stack(self, device: Device, tau: Array) -> Array:
        xp, states = device.xp, self.rates.states
        if tau.size * states**2 > MOST_ENTRIES:
            raise ValueError(
                f"this rate matrix takes at most {MOST_ENTRIES // states**2} times in one call; tau has {tau.size}. "
                "Give one time a sequence, or fewer sequences"
            )
        powers = device.resident(self._jump_powers())
        jumps = np.minimum(tau, 2.0**64 / (self.rates.fastest or 1)) * self.rates.fastest
        squarings = np.ceil(np.log2(np.maximum(jumps / MOST_JUMPS, 2.0**self._least_squarings)))
        factors = device.take(jumps / 2**squarings)[:, None] / xp.maximum(xp.arange(TERMS), 1)
        factors[:, 0] = 1
        stack = _tidy((xp.cumprod(factors, axis=1) @ powers).reshape(-1, states, states))
        for done in range(int(squarings.max()) if tau.size else 0):
            chosen = device.take(np.flatnonzero(squarings > done))
            part = stack[chosen]
            stack[chosen] = _tidy(part @ part)
        return stack


def _tidy(stack: Array) -> Array:
    """Make rows sum to 1, so that squaring does not compound their rounding."""
    stack /= stack.sum(axis=-1, keepdims=True)
    stack *= stack >= SMALLEST_ENTRY
    return stack
