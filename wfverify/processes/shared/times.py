"""Where in time to evaluate the loss: a density on [τ_min, τ_max] that follows the loss's size."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wfverify.backends import libraries
from wfverify.backends.device import HOST, Device
from wfverify.backends.keys import KeyStream
from wfverify.backends.placement import locate
from wfverify.kernels.times import time_quantiles
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array

LEAST_CELLS, CELLS_A_DECADE = 48, 6
LONGEST_END = 1e30
# Losses at small τ are rare and of order 1/τ. A share of the density that is even in log τ keeps them bounded.
EVEN_SHARE = 0.2


@dataclass(frozen=True)
class TimeLaw:
    """A density that is constant in log τ between neighbouring edges."""

    edges: np.ndarray
    masses: np.ndarray

    @property
    def tau_min(self) -> float:
        return float(self.edges[0])

    @property
    def tau_max(self) -> float:
        return float(self.edges[-1])

    @functools.cached_property
    def _cells(self) -> tuple[np.ndarray, ...]:
        """For each cell: the mass below it, log τ at its start, and the growth of log τ with mass."""
        logs = np.log(self.edges)
        return np.r_[0, np.cumsum(self.masses[:-1])], logs[:-1], np.diff(logs) / self.masses

    def quantile(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The times below which these shares of the mass lie, and one over the density there."""
        return self._invert(HOST, np.shape(levels), np.uint64(0), np.ravel(levels).astype(np.float64))

    def draw(self, count: int, rng: Any, like: Array | None) -> tuple[Array, Array]:
        """One time in each of `count` strata, with its importance weight."""
        count = inputs.whole_number("count", count, 0, 2**31)
        if like is None and rng is None and (seed := libraries.default_seed()) is not None:
            rng = KeyStream(seed)
        with locate(like) as device:
            key = inputs.seed_key(device.seeded(rng))
            tau, weight = self._invert(device, (count, 1), key, device.absent(np.float64))
            return (tau, weight.view(Weights)) if like is None else (device.give(tau), device.give(weight))

    def _invert(self, device: Device, shape: tuple[int, ...], key: Any, levels: Array) -> tuple[Array, Array]:
        tau, weight, count = device.xp.empty(shape), device.xp.empty(shape), math.prod(shape)
        # Near the golden ratio, so that any run of neighbouring rows also covers the range evenly.
        stride = next(stride for stride in range(int(0.618 * count), count + 2) if math.gcd(stride, count) == 1)
        law = (*map(device.resident, self._cells), self.tau_min, self.tau_max)
        device.run(time_quantiles, count, (key, stride, levels, *law, tau.ravel(), weight.ravel()), 8)
        return tau, weight


def read_end(tau: float, name: str, shortest: float) -> float:
    value = inputs.parameter(name, tau)
    if value.ndim or not (value > 0 and shortest <= value <= LONGEST_END):
        limits = f"from {shortest:g} to {LONGEST_END:g}" if shortest else f"up to {LONGEST_END:g}"
        raise ValueError(f"{name} must be one positive number, {limits}; got {tau}")
    return float(value)


def fit(conditional_entropy: Callable[[np.ndarray], np.ndarray], tau_min: float, tau_max: float) -> TimeLaw:
    """Importance sampling in proportion to the root mean square of a flat predictor's loss, which is best for it.

    Its mean loss is the growth of the letter's conditional entropy H, and falls on a share of the positions that is
    about H. So its root mean square goes as the growth of √H. A poor fit would cost variance and never bias.
    """
    cells = max(LEAST_CELLS, math.ceil(CELLS_A_DECADE * (math.log10(tau_max) - math.log10(tau_min))))
    edges = np.geomspace(tau_min, tau_max, cells + 1)
    growth = np.diff(np.sqrt(np.maximum.accumulate(np.maximum(conditional_entropy(edges), 0))))
    size = np.convolve(growth, [1, 2, 1], "same") + 1e-100
    return TimeLaw(edges, (1 - EVEN_SHARE) * size / size.sum() + EVEN_SHARE / cells)


class Weights(np.ndarray):
    """A NumPy array that can also multiply a loss held by another library, by moving to where that loss lives."""

    def __mul__(self, other: Any) -> Any:
        with locate(other) as device:
            return device.give(device.take(self.view(np.ndarray))) * other

    __rmul__ = __mul__

    def __array_finalize__(self, _source: Any) -> None:
        # CuPy reads this on the instance, and then leaves `loss * weight` to us. NumPy reads it on the class.
        self.__dict__["__array_ufunc__"] = None
