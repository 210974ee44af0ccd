"""Forward draws through epochs of constant population size, with or without selection.

A population of relative size ρ, for a time τ, is the usual one over τ/ρ, with ρψ and ρσ.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wfverify.backends import draws
from wfverify.backends.device import Device
from wfverify.kernels.lineage_weights import LEAST_TIME
from wfverify.kernels.lineages import SHORTEST_TIME
from wfverify.kernels.primitives import Array
from wfverify.processes.shared import inputs
from wfverify.processes.simplex import neutral
from wfverify.processes.simplex.neutral import Method, NeutralModel, euler_steps
from wfverify.processes.simplex.selection import MOST_WORK, STRONGEST, Selected, Selection, read_selection
from wfverify.processes.simplex.stationary import Stationary
from wfverify.tables.lineage_law import Floats

MOST_EPOCHS = 10_000
SIZE_RANGE = (1e-6, 1e6)
UNDERFLOW = 1e-280


def read_epochs(epochs: Any) -> Floats:
    """Rows of a start and a relative size, from time 0 on."""
    if epochs is None:
        return np.array([[0.0, 1.0]])
    value = inputs.host_floats("epochs", epochs)
    if value.size == 0:
        return read_epochs(None)
    if value.ndim != 2 or value.shape[1] != 2 or len(value) > MOST_EPOCHS:
        raise ValueError(f"epochs must be up to {MOST_EPOCHS:,} pairs (start, relative size), got shape {value.shape}")
    starts, sizes = value.T
    if not (good := np.isfinite(starts) & np.r_[starts[0] >= 0, starts[1:] > starts[:-1]]).all():
        raise inputs.refuse("epochs", "start at finite times that rise from 0 or later", value, good)
    if not (good := (sizes >= SIZE_RANGE[0]) & (sizes <= SIZE_RANGE[1])).all():
        raise inputs.refuse("epochs", "have relative sizes from {:g} to {:g}".format(*SIZE_RANGE), value, good)
    return value if starts[0] == 0 else np.r_[read_epochs(None), value]


@dataclass(frozen=True)
class Epoch:
    start: float
    stop: float
    process: Selected


class History:
    """A diffusion's epochs, checked, and ready to draw through at the times along the last axis of `taus`."""

    def __init__(
        self, model: NeutralModel, selection: Any, epochs: Any, taus: Floats, method: Method, steps: int | None
    ) -> None:
        last = float(taus.max(initial=0))
        self.model, self.method, self.steps = model, method, euler_steps(method, steps, last)
        values = read_selection(selection, model.letters)
        self.selection = None if values is None else Selection(values)
        if method == "griffiths" and self.selection is not None:
            raise ValueError('method="griffiths" has no selection: use "exact" or "sde"')
        self.epochs = self._scaled(read_epochs(epochs), last)
        self.taus, self.infinite, self.stationary = taus, np.isinf(taus), None
        if method == "exact" and self.selection is not None:
            if last == np.inf and model.psi > 0:
                # An infinite time forgets the path, so the path stops at the last finite one.
                self.stationary = Stationary(self.epochs[-1].process.model, self.epochs[-1].process.values)
                self.taus = np.maximum.accumulate(np.where(self.infinite, 0, taus), axis=-1)
            self._check_work(MOST_WORK / self.selection.draw_cost)

    def _scaled(self, epochs: Floats, last: float) -> list[Epoch]:
        """The epochs that start before the time `last`. The final one never stops."""
        usual, selection = self.model, self.selection or Selection(np.zeros(self.model.letters))
        starts, sizes = epochs[: max(int(np.searchsorted(epochs[:, 0], last)), 1)].T.tolist()
        processes = {1.0: Selected(usual, selection)}
        for start, size in zip(starts, sizes, strict=True):
            if size * usual.psi > inputs.LARGEST_RATE or size * selection.depth > 2 * STRONGEST:
                raise ValueError(
                    f"the epoch from {start:g} is too large: its size {size:g} must keep psi within "
                    f"{inputs.LARGEST_RATE:g}, and selection within ±{STRONGEST:g}"
                )
            if size not in processes:
                processes[size] = Selected(NeutralModel(size * usual.psi, usual.pi), selection, size)
        spans = zip(starts, [*starts[1:], np.inf], sizes, strict=True)
        return [Epoch(start, stop, processes[size]) for start, stop, size in spans]

    def _check_work(self, most: float) -> None:
        """Refuse as soon as one point could take more than `most` neutral draws."""
        if self.stationary is not None and self.stationary.acceptance * most < 1:
            raise ValueError(
                f"the stationary law under selection this strong could take over {most:.2g} neutral draws a point, "
                "which is the limit"
            )
        last, needed = float(self.taus.max(initial=0)), 0.0
        for epoch in self.epochs:
            if epoch.start < last:
                needed += epoch.process.draws((min(epoch.stop, last) - epoch.start) / epoch.process.size)
            if needed > most:
                other = ", or for infinity, which gives the stationary law" if self.model.psi > 0 else ""
                raise ValueError(
                    f"selection this strong, up to the time {min(epoch.stop, last):g}, could take {needed:.1g} neutral "
                    f"draws a point, and the limit is {most:.2g}: ask for an earlier time{other}"
                )

    def follow(
        self, device: Device, x0: Array, shape: tuple[int, ...], rng: np.random.Generator, dtype: np.dtype, log: bool
    ) -> Array:
        """The states at the times. They are carried in float64.

        Each row of times has a cursor, and moves to its next time or to the epoch's end, whichever is first. So the
        work grows as times plus epochs, even where the rows' times differ.
        """
        xp, letters, times = device.xp, self.model.letters, self.taus.shape[-1]
        out = xp.empty((*shape, times, letters), dtype)
        if out.size == 0:
            return out
        state = x0.astype(np.float64)  # Only its first move broadcasts it.
        if log:
            with np.errstate(divide="ignore"):
                state = xp.log(state)
        cursor, now = np.zeros(self.taus.shape[:-1], np.int64), np.zeros(self.taus.shape[:-1])
        for epoch in self.epochs:
            while (moving := (cursor < times) & (now < epoch.stop)).any():
                wanted = np.take_along_axis(self.taus, np.minimum(cursor, times - 1)[..., None], -1)[..., 0]
                then = np.minimum(wanted, epoch.stop)
                duration = np.subtract(then, now, out=np.zeros(now.shape), where=moving)
                duration /= epoch.process.size
                if not (idle := duration <= LEAST_TIME).all():
                    moved = self._advance(device, state, shape, duration, epoch.process, rng, log)
                    state = xp.where(device.take(idle)[..., None], state, moved) if idle.any() else moved
                now, arrived = then, moving & (then == wanted)
                _record(device, out, state, cursor, arrived)
                cursor = cursor + arrived
        if self.stationary is not None:
            rows = np.flatnonzero(np.broadcast_to(self.infinite[..., -1], shape))
            logs = self.stationary.draw_logs(len(rows), rng)
            out.reshape(-1, times, letters)[device.take(rows), -1] = device.take(logs if log else np.exp(logs), dtype)
        return out

    def _advance(
        self,
        device: Device,
        x: Array,
        shape: tuple[int, ...],
        duration: Floats,
        process: Selected,
        rng: np.random.Generator,
        log: bool,
    ) -> Array:
        """The state a `duration` later, in the epoch's own time. With `log`, both states are logarithms."""
        model, xp = process.model, device.xp
        x = xp.exp(x) if log else x
        # The usual sampler is quicker, but has a shortest time, and builds tables for each ψ.
        if self.selection is None and (
            self.method != "exact" or (process.size == 1 and ((duration == 0) | (duration >= SHORTEST_TIME)).all())
        ):
            return neutral.forward(model, device, x, duration, shape, rng, float, self.method, self.steps, log)
        x = xp.divide(x, x.sum(axis=-1, keepdims=True), out=xp.empty((*shape, model.letters)))
        process.advance(device, x, duration, self.steps, rng)
        if not log:
            return x
        with np.errstate(divide="ignore"):
            if self.method == "sde":
                return xp.log(x)
            # So near 0 a coordinate's density is a multiple of x^(α − 1), which gives back what underflow lost.
            tails = xp.log(draws.uniform(device, inputs.seed_key(rng), x.shape)) / device.resident(model.alpha)
            return xp.where(x < UNDERFLOW, np.log(UNDERFLOW) + tails, xp.log(x))


def _record(device: Device, out: Array, state: Array, cursor: Array, arrived: Array) -> None:
    """Write the rows of `state` that have arrived to `out`, each at its cursor along the axis of times."""
    if (arrived & (cursor == cursor.flat[0])).all():
        out[..., int(cursor.flat[0]), :] = state
    elif arrived.any():
        shape, letters = out.shape[:-2], out.shape[-1]
        state, chosen = device.xp.broadcast_to(state, (*shape, letters)), np.broadcast_to(arrived, shape)
        rows, columns = device.take(np.flatnonzero(chosen)), device.take(np.broadcast_to(cursor, shape)[chosen])
        out.reshape(-1, *out.shape[-2:])[rows, columns] = state.reshape(-1, letters)[rows]
