"""Where in time to evaluate the loss: a density on [τ_min, τ_max] that follows the loss's size."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from wfverify.backends import draws
from wfverify.backends.place import HOST, Place, locate
from wfverify.processes.shared import inputs
from wfverify.processes.shared.algebra import Array

if TYPE_CHECKING:
    from wfverify.processes.protocol import Process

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

    @cached_property
    def _cells(self) -> np.ndarray:
        """For each cell: the mass below it, log τ at its start, and the growth of log τ with mass."""
        logs = np.log(self.edges)
        return np.stack([np.cumsum(self.masses) - self.masses, logs[:-1], np.diff(logs) / self.masses])

    def quantile(self, shares: Array, place: Place = HOST) -> tuple[Array, Array]:
        """The times below which these shares of the mass lie, and one over the density there."""
        xp, (below, logs, growth) = place.xp, place.resident(self._cells)
        cell = xp.searchsorted(below[1:], shares, side="right")
        tau = xp.clip(xp.exp(logs[cell] + growth[cell] * (shares - below[cell])), self.tau_min, self.tau_max)
        return tau, tau * growth[cell]


_fitted: WeakKeyDictionary["Process", dict[tuple[float, float], TimeLaw]] = WeakKeyDictionary()


def read_end(tau: float, name: str, shortest: float) -> float:
    value = inputs.parameter(name, tau)
    if value.ndim or not (value > 0 and shortest <= value <= LONGEST_END):
        limits = f"from {shortest:g} to {LONGEST_END:g}" if shortest else f"up to {LONGEST_END:g}"
        raise ValueError(f"{name} must be one positive number, {limits}; got {tau}")
    return float(value)


def time_law(process: "Process", tau_min: float | None = None, tau_max: float | None = None) -> TimeLaw:
    process.check_forgets()
    tau_min = process.time_range[0] if tau_min is None else read_end(tau_min, "tau_min", process.shortest_time)
    tau_max = process.time_range[1] if tau_max is None else read_end(tau_max, "tau_max", process.shortest_time)
    if tau_min >= tau_max:
        raise ValueError(f"tau_min must be below tau_max; got {tau_min:g} and {tau_max:g}")
    known = _fitted.setdefault(process, {})
    if (tau_min, tau_max) not in known:
        known[tau_min, tau_max] = _fit(process, tau_min, tau_max)
    return known[tau_min, tau_max]


def _fit(process: "Process", tau_min: float, tau_max: float) -> TimeLaw:
    """Follow the root mean square of a flat predictor's loss, which minimises that predictor's variance.

    Its mean loss is the growth of the doubt about the letter, and falls on a share of the positions that is about that
    doubt. So its root mean square goes as the growth of √doubt. A poor fit would cost variance and never bias.
    """
    cells = max(LEAST_CELLS, math.ceil(CELLS_A_DECADE * (math.log10(tau_max) - math.log10(tau_min))))
    edges = np.geomspace(tau_min, tau_max, cells + 1)
    growth = np.diff(np.sqrt(np.maximum.accumulate(np.maximum(process._conditional_entropy(edges), 0))))
    size = np.convolve(growth, [1, 2, 1], "same") + 1e-100
    return TimeLaw(edges, (1 - EVEN_SHARE) * size / size.sum() + EVEN_SHARE / cells)


def draw(law: TimeLaw, count: int, rng: Any, like: Array | None) -> tuple[Array, Array]:
    """One time in each of `count` strata, in a random order."""
    count, key = inputs.whole_number("count", count, 0, 2**31), inputs.seed_key(rng)
    with locate(like) as place:
        if place.on_card and not place.waits:
            tau, weight = law.quantile(_shares_on_gpu(place, key, count)[:, None], place)
        else:
            rng = np.random.default_rng(key)
            tau, weight = law.quantile((rng.permutation(count) + rng.random(count))[:, None] / max(count, 1))
        if like is None:
            return tau, weight.view(Weights)
        return place.give(place.take(tau)), place.give(place.take(weight))


def _shares_on_gpu(place: Place, key: Any, count: int) -> Array:
    """A replayed graph can neither copy from the host nor sort, so the strata go round in steps from a random one."""
    uniform = draws.uniform(place, key, (count + 1,))
    step = next(step for step in range(int(0.618 * count), count + 2) if math.gcd(step, count) == 1)
    strata = (step * place.xp.arange(count) + (uniform[-1] * count).astype(np.int64)) % max(count, 1)
    return (strata + uniform[:-1]) / max(count, 1)


class Weights(np.ndarray):
    """A NumPy array that can also multiply a loss held by another library, by moving to where that loss lives."""

    def __mul__(self, other: Any) -> Any:
        with locate(other) as place:
            return place.give(place.take(self.view(np.ndarray))) * other

    __rmul__ = __mul__

    def __array_finalize__(self, _source: Any) -> None:
        # CuPy reads this on the instance, and then leaves `loss * weight` to us. NumPy reads it on the class.
        self.__dict__["__array_ufunc__"] = None
