"""Neutral draws of the simplex diffusion, by the coalescent mixture or by Euler–Maruyama."""

import functools
import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wfverify.backends.device import Device
from wfverify.backends.layout import flatten
from wfverify.backends.threads import LONGEST_ITEM
from wfverify.kernels import points
from wfverify.kernels.primitives import Array
from wfverify.processes.shared import inputs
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


class NeutralModel:
    """A validated ψ and π, with the constants that the kernels need of them."""

    def __init__(self, psi: float, pi: ArrayLike) -> None:
        self.psi, self.pi = inputs.rate(psi), inputs.frequencies(pi)
        self.letters, alpha = len(self.pi), self.psi * self.pi
        # ψ · (1/ψ) can miss 1 by a rounding, and α = 1 has a quicker draw.
        self.alpha = np.where(np.abs(alpha - 1) < 1e-15, 1.0, alpha)
        self.alpha.flags.writeable = False
        self.least_alpha = float(self.alpha.min())

    @functools.cached_property
    def shapes(self) -> dict[np.dtype, NDArray[Any]]:
        """In each dtype, of length 2C + 1: α, then 1/α divided by `scale`, then `scale`.

        The scaling keeps E/α finite for a tiny α, where E is exponential. See `kernels.dirichlet`.
        """
        largest = float(self.alpha.max())
        with np.errstate(divide="ignore", over="ignore"):
            inverse = (self.pi.max() / self.pi) / max(largest, 1)
        inverse[self.alpha >= 1] = 0
        absent = (self.pi == 0) | (self.psi == 0)
        shapes = {}
        for dtype in inputs.FLOAT_TYPES:
            huge = float(np.finfo(dtype).max) / 64  # An exponential is under 64, so its product stays finite.
            scale = 1 / min(max(largest, 1 / huge), 1)
            shapes[dtype] = np.r_[self.alpha, np.where(absent, np.inf, np.minimum(inverse, huge)), scale].astype(dtype)
        return shapes

    @functools.cached_property
    def routes(self) -> dict[bool, dict[str, bool]]:
        """The constants of `kernels.points`, from points and from letters."""
        if (self.alpha == 1).all():
            return {False: {"UNIT": True}, True: {"UNIT": True}}
        small = 1 <= self.psi <= SMALL_MEAN_ALPHA * self.letters and self.alpha.max() < 1
        return {False: {}, True: {"SMALL": True} if small else {}}

    def mode(self, log: bool = False) -> int:
        """The bits of the kernels' argument `mode`."""
        return (points.LOGS if log else 0) | (points.BOOSTED if self.least_alpha < 1 else 0)


def forward(
    model: NeutralModel,
    device: Device,
    starts: Array,
    tau: Array,
    shape: tuple[int, ...],
    rng: Any,
    dtype: Any = np.float64,
    method: Method = "exact",
    steps: int | None = None,
    log: bool = False,
) -> Array:
    """The state a time `tau` after `starts`, which are int64 letters or float64 points."""
    dtype = inputs.float_type(dtype)
    steps = euler_steps(method, steps, float(tau.max()) if method == "sde" and tau.size else 0.0)
    if steps is not None and steps * (model.letters + 2) > LONGEST_ITEM:
        rng, steps_left = inputs.generator(rng), steps
        for taken in euler_passes(steps, model.letters + 2):
            steps_left -= taken
            span, logs = tau * (taken / steps), log and not steps_left
            state = forward(model, device, starts, span, shape, rng, dtype, method, taken, logs)
            starts = state.astype(np.float64)
        return state
    from_letters = starts.dtype.kind == "i"
    mode = model.mode(log)
    times, time_repeat = flatten(device, tau, shape)
    route: dict[str, bool] = {}
    method_args: tuple[Any, ...]
    if steps is not None:
        entry, method_args = device.loops.euler_points, (steps,)
    else:
        tables = lineage_tables(model.psi)
        entry, route = device.loops.draw_points, model.routes[from_letters]
        if method == "griffiths":
            route = route | {"GRIFFITHS": True}
        elif len(times) > FEW_TIMES and time_repeat < FEW_POINTS:
            route = route | {"OWN_TIMES": True}
        method_args = (tables.switch_time, device.resident(tables.alias), device.resident(tables.quantile))
    key = inputs.seed_key(rng)
    out = device.xp.empty((*shape, model.letters), dtype)
    args = (
        key,
        mode,
        model.psi,
        device.resident(model.shapes[dtype]),
        *flatten(device, starts, shape, trailing=0 if from_letters else 1),
        times,
        time_repeat,
        *method_args,
        out.reshape(-1),
    )
    device.run(entry, math.prod(shape), args, (model.letters + 2) * (steps or 1), dtype, from_letters, **route)
    return out


def dirichlet(
    model: NeutralModel, device: Device, counts: Array, rng: Any, dtype: np.dtype, log: bool = False
) -> Array:
    """Dirichlet(α + counts), for int64 counts of shape (..., C)."""
    out = device.xp.empty(counts.shape, dtype)
    mode = model.mode(log)
    shapes = device.resident(model.shapes[dtype])  # It also stands for the times and tables, which are not read.
    starts = device.take(counts).reshape(-1)
    args = (
        inputs.seed_key(rng),
        mode,
        model.psi,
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
    device.run(device.loops.draw_points, out.size // model.letters, args, model.letters, dtype, False, COUNTED=True)
    return out
