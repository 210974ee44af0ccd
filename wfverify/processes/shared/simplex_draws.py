"""Neutral draws of the simplex diffusion, for arguments that have passed the door."""

import functools
import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from wfverify.backends.layout import flatten
from wfverify.backends.place import Place
from wfverify.backends.threads import LONGEST_ITEM
from wfverify.kernels import points
from wfverify.kernels.primitives import Array
from wfverify.processes.shared import inputs
from wfverify.processes.shared.simplex_density import SimplexDensity
from wfverify.tables.lineage_draws import lineage_tables

Method = Literal["exact", "griffiths", "sde"]

MOST_STEPS = 10**9
LONGEST_SDE_TIME = 1e9
FEW_TIMES, FEW_POINTS = 256, 16
SMALL_MEAN_ALPHA = 0.2  # Above it `kernels.small_gamma` rejects so often that the general route is quicker.


def euler_passes(steps: int, cost: int) -> Iterator[int]:
    """Split steps of this cost into runs short enough that Ctrl-C is heard between them."""
    most = max(LONGEST_ITEM // cost, 1)
    return (min(most, steps - done) for done in range(0, steps, most))


def euler_steps(method: str, steps: Any, last: float) -> int | None:
    """Validate a method with its `steps`, for times up to `last`."""
    if method not in ("exact", "griffiths", "sde"):
        raise ValueError(f'method must be "exact", "griffiths" or "sde", got {method!r}')
    if method == "sde":
        if not last <= LONGEST_SDE_TIME:
            raise ValueError(f'tau must be at most {LONGEST_SDE_TIME:g} for method="sde", got {last}')
        return inputs.whole_number('steps, which method="sde" needs,', steps, 1, MOST_STEPS)
    if steps is not None:
        raise ValueError(f'steps is only for method="sde", got steps={steps!r} with method={method!r}')
    return None


class SimplexDraws(SimplexDensity):
    @functools.cached_property
    def _shapes(self) -> dict[np.dtype, NDArray[Any]]:
        """Every α, every reach and the reaches' unit, as `kernels.dirichlet` describes them, in each dtype."""
        largest = float(self.alpha.max())
        with np.errstate(divide="ignore", over="ignore"):
            reach = (self.pi.max() / self.pi) / max(largest, 1)
        reach[self.alpha >= 1] = 0
        absent = (self.pi == 0) | (self.psi == 0)
        shapes = {}
        for dtype in inputs.FLOAT_TYPES:
            huge = float(np.finfo(dtype).max) / 64  # An exponential is under 64, so its product stays finite.
            unit = 1 / min(max(largest, 1 / huge), 1)
            shapes[dtype] = np.r_[self.alpha, np.where(absent, np.inf, np.minimum(reach, huge)), unit].astype(dtype)
        return shapes

    @functools.cached_property
    def _routes(self) -> dict[bool, dict[str, bool]]:
        """The constants of `kernels.points`, from points and from letters."""
        if (abs(self.alpha - 1) < 1e-15).all():  # The rounding of ψπ: 49 × (1/49) is not 1.
            return {False: {"UNIT": True}, True: {"UNIT": True}}
        small = 1 <= self.psi <= SMALL_MEAN_ALPHA * self.letters and self.alpha.max() < 1
        return {False: {}, True: {"SMALL": True} if small else {}}

    def _draw(
        self,
        place: Place,
        starts: Array,
        tau: Array,
        shape: tuple[int, ...],
        method: Method,
        steps: int | None,
        rng: Any,
        dtype: Any,
        log: bool,
    ) -> Any:
        dtype = inputs.float_type(dtype)
        steps = euler_steps(method, steps, float(tau.max()) if method == "sde" and tau.size else 0.0)
        if steps is not None and steps * (self.letters + 2) > LONGEST_ITEM:
            rng, steps_left = np.random.default_rng(inputs.seed_key(rng)), steps
            for taken in euler_passes(steps, self.letters + 2):
                steps_left -= taken
                span, logs = tau * (taken / steps), log and not steps_left
                state = self._draw(place, starts, span, shape, method, taken, rng, dtype, logs)
                starts = state.astype(np.float64)
            return state
        from_letters = starts.dtype.kind == "i"
        mode = self._mode(log)
        times, time_repeat = flatten(place, tau, shape)
        route: dict[str, bool] = {}
        method_args: tuple[Any, ...]
        if steps is not None:
            entry, method_args = place.loops.euler_points, (steps,)
        else:
            tables = lineage_tables(self.psi)
            entry, route = place.loops.draw_points, self._routes[from_letters]
            if method == "griffiths":
                route = route | {"GRIFFITHS": True}
            elif len(times) > FEW_TIMES and time_repeat < FEW_POINTS:
                route = route | {"OWN_TIMES": True}
            method_args = (tables.switch_time, place.resident(tables.alias), place.resident(tables.quantile))
        key = inputs.seed_key(rng)
        out = place.xp.empty((*shape, self.letters), dtype)
        args = (
            key,
            mode,
            self.psi,
            place.resident(self._shapes[dtype]),
            *flatten(place, starts, shape, trailing=0 if from_letters else 1),
            times,
            time_repeat,
            *method_args,
            out.reshape(-1),
        )
        place.run(entry, math.prod(shape), args, (self.letters + 2) * (steps or 1), dtype, from_letters, **route)
        return out

    def _mode(self, log: bool = False) -> int:
        return (points.LOGS if log else 0) | (points.BOOSTED if self._boosted else 0)

    def _dirichlet(self, place: Place, counts: Array, rng: Any, dtype: np.dtype, log: bool = False) -> Array:
        """Dirichlet(α + counts), for int64 counts of shape (..., C)."""
        out = place.xp.empty(counts.shape, dtype)
        mode = self._mode(log)
        shapes = place.resident(self._shapes[dtype])  # It also stands for the times and tables, which are not read.
        starts = place.take(counts).reshape(-1)
        args = (
            inputs.seed_key(rng),
            mode,
            self.psi,
            shapes,
            starts,
            1,
            shapes,
            1,
            0.0,
            shapes,
            shapes,
            out.reshape(-1),
        )
        place.run(place.loops.draw_points, out.size // self.letters, args, self.letters, dtype, False, COUNTED=True)
        return out
