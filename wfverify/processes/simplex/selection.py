"""Selection: reading it, the bounds that `kernels.selection` needs, and its draws."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wfverify.backends import cpu_selection
from wfverify.backends.device import Device
from wfverify.backends.layout import flatten
from wfverify.backends.threads import LONGEST_ITEM
from wfverify.kernels import selection as kernels
from wfverify.kernels.lineage_weights import LONGEST_TIME
from wfverify.kernels.primitives import Array
from wfverify.processes.shared import inputs
from wfverify.processes.simplex.neutral import NeutralModel, euler_passes
from wfverify.tables.lineage_draws import LineageTables, lineage_tables
from wfverify.tables.lineage_law import Floats
from wfverify.tables.lineage_weights import weight_table

STRONGEST = 1e4
MOST_DIPLOID_LETTERS = 1024
MOST_WORK = 2e9
"""For one point at worst, in the units of `Device.run`: about half a minute."""
FEWEST_DRAWS_A_PASS = 100
FIXED_BY = 50.0
"""Without mutation a haploid population is fixed by this time, but for a probability of about e^{−50}."""
NO_TABLES = LineageTables(0.0, np.zeros(1, np.uint64), np.zeros(1))


@dataclass(frozen=True, eq=False)
class Selection:
    """σ or S, less a constant so that its largest entry is 0. So the potential A is at most 0.

    Its summaries cost up to C³, so they are worked out once and scaled for each epoch.
    """

    values: Floats

    @cached_property
    def depth(self) -> float:
        """How far below 0 the entries go."""
        return -float(self.values.min())

    @cached_property
    def gradient_range(self) -> float:
        """R, the widest that the gradient's entries can lie apart."""
        return self.depth if self.values.ndim == 1 else float(np.ptp(self.values, axis=0).max())

    @cached_property
    def convexity(self) -> float:
        """A bound on dᵀSd, for a move d that shifts no set of letters by more than 1."""
        centred = self.values - self.values.mean(axis=0)
        centred -= centred.mean(axis=1, keepdims=True)
        return 2 * min(max(np.linalg.eigvalsh(centred)[-1], 0), np.ptp(centred))

    @property
    def draw_cost(self) -> int:
        """Of one neutral draw with its gradient, in the units of `Device.run`. For a matrix it grows as C²."""
        return 20 * len(self.values) + (self.values.size // 4 if self.values.ndim == 2 else 0)


def read_selection(selection: Any, letters: int) -> Floats | None:
    """Validate σ or S, and subtract its largest entry. Returns None where it has no effect."""
    if selection is None:
        return None
    value = inputs.host_floats("selection", selection)
    if value.shape not in ((letters,), (letters, letters)):
        raise ValueError(f"selection must have shape ({letters},) or ({letters}, {letters}), got {value.shape}")
    if not (good := np.abs(value) <= STRONGEST).all():
        raise inputs.refuse("selection", f"be from {-STRONGEST:g} to {STRONGEST:g}", value, good)
    if value.ndim == 2:
        if letters > MOST_DIPLOID_LETTERS:
            raise ValueError(f"selection can be a matrix for at most {MOST_DIPLOID_LETTERS:,} letters, got {letters:,}")
        if not (good := np.abs(value - value.T) <= 1e-6 * np.abs(value).max()).all():
            raise inputs.refuse("selection", "be symmetric, since a genotype's two letters have no order", value, good)
        value = (value + value.T) / 2
    value = value - value.max()
    return value if value.any() else None


@dataclass(frozen=True, eq=False)
class Selected:
    """The diffusion of one epoch, whose relative size multiplies the selection. `model` is already scaled."""

    model: NeutralModel
    selection: Selection
    size: float = 1.0

    @property
    def values(self) -> Floats:
        return self.size * self.selection.values

    @property
    def gradient_range(self) -> float:
        return self.size * self.selection.gradient_range

    @property
    def phi_range(self) -> tuple[float, float]:
        """2φ is the variance of s, plus α·s, plus for diploids the gain of homozygotes over the mean.

        The last two are linear or quadratic in x, and so a mean of the terms here.
        """
        values, psi, width = self.values, self.model.psi, self.gradient_range
        inflow = values @ self.model.alpha
        if values.ndim == 1:  # With the mean of σ at −t, the variance is at most t (R − t).
            t = min((psi + width) / 2, width)
            return float(inflow) / 2, float(inflow + t * (psi + width - t)) / 2
        own = inflow + values.diagonal()
        terms = np.add.outer(own, own) / 2 - (psi + 1) * values
        return min(float(terms.min()), 0.0) / 2, (float(terms.max()) + width**2 / 4) / 2

    @cached_property
    def bounds(self) -> tuple[float, float, float, float]:
        """Those of `kernels.propose_gaps`. A step's attempts grow with (c − least φ)/c, which is kept within 3."""
        least, most = self.phi_range
        ceiling = max(most, -least / 2, 1e-300)
        return ceiling, ceiling - least, self.gradient_range, self._bent_step

    @property
    def _bent_step(self) -> float:
        """The longest step in which (y − x)ᵀS(y − x)/2 stays under `kernels.BEND`.

        In a time g, no set of letters moves by more than its drift and √(g (46 + C log 2)/2).
        """
        if self.selection.values.ndim == 1 or (convexity := self.size * self.selection.convexity) == 0:
            return math.inf
        move, drift = math.sqrt(2 * kernels.BEND / convexity), self.model.psi / 2 + self.gradient_range / 4
        noise = 23 + self.model.letters * math.log(2) / 2
        return (2 * move / (math.sqrt(noise) + math.sqrt(noise + 4 * drift * move))) ** 2

    @property
    def _longest_run(self) -> float:
        """The time after which a point needs no more work, since without mutation it is fixed."""
        if self.model.psi > 0:
            return LONGEST_TIME
        # Dominance can hold off fixation, but by no more than the range of the weight e^{2A}.
        diploid = self.selection.values.ndim == 2
        return FIXED_BY * math.exp(min(self.size * self.selection.depth, 100) if diploid else 0)

    def draws(self, duration: float) -> float:
        """Neutral draws for one point, at worst."""
        duration = min(duration, self._longest_run)
        psi, (_, mark_rate, width, bent_step) = self.model.psi, self.bounds
        steps = 1 / min(bent_step, kernels.tilted_step(width**2 / 4 + psi * width, width, width, psi)[1])
        long = math.exp(min(self.size * self.selection.depth / self.selection.values.ndim, 100))
        return 2 * min(long * (1 + duration * mark_rate), 1 + duration * (steps + mark_rate))

    def advance(
        self, device: Device, state: Array, duration: Array, steps: int | None, rng: np.random.Generator
    ) -> None:
        """Move float64 points on, in place: exactly, or by so many Euler–Maruyama steps.

        A long time is covered in several passes, between which Ctrl-C is heard.
        """
        model, shape = self.model, state.shape[:-1]
        field = (device.resident(model.alpha), device.take(self.values.ravel()))
        count, cost = math.prod(shape), 100 + self.selection.draw_cost
        out, work_shape = state.reshape(-1), (kernels.X + 3 * model.letters + 1, count)
        args: tuple[Any, ...]
        if steps is not None:
            for taken in euler_passes(steps, cost // 4):
                times = flatten(device, duration * (taken / steps), shape)
                args = (inputs.seed_key(rng), model.psi, *field, *times, taken, out, device.xp.empty(work_shape))
                device.run(
                    kernels.selected_euler_points, count, args, cost // 4 * taken, COLUMNS=1 if device.is_gpu else 64
                )
            return
        neutral = (model.mode(), model.psi, device.resident(model.shapes[state.dtype]))
        bounds = device.take(np.array(self.bounds))
        entry = kernels.selected_points if device.is_gpu else cpu_selection.selected_points
        arrays = (out, device.xp.empty(work_shape), device.xp.empty(2 * state.size)) if device.is_gpu else (out,)
        # The usual sampler's tables make a draw several times quicker, but must be built for each ψ.
        usual = lineage_tables(model.psi) if self.size == 1 else NO_TABLES
        tables = (usual.switch_time, *map(device.resident, (usual.alias, usual.quantile, weight_table())))
        longest = min(float(duration.max()), self._longest_run)
        passes = math.ceil(self.draws(longest) / max(LONGEST_ITEM / cost, FEWEST_DRAWS_A_PASS))
        for number in range(passes):
            left = np.maximum(duration - number * longest / passes, 0)
            span = left if number == passes - 1 else np.minimum(left, longest / passes)
            args = (inputs.seed_key(rng), *neutral, *field, bounds, *flatten(device, span, shape), *tables, *arrays)
            device.run(entry, count, args, int(self.draws(longest / passes) * cost), LISTED=True, OWN_TIMES=True)
