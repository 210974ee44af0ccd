"""Selection: reading it, the bounds that `kernels.selection` needs, and its draws."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wfverify.backends.device import Device
from wfverify.backends.layout import flatten
from wfverify.backends.placement import locate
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
"""For one point at worst, in the units of `Device.run`: about ten seconds."""
FEWEST_DRAWS_A_PASS = 100
FIXED_BY = 50.0
"""Without mutation a haploid population is fixed by this time, but for a probability of about e^{−50}."""
LONGEST_TILTED_STEP = 0.05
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
        return float(np.ptp(self.values, axis=0).max())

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
    device = locate(selection)
    value = device.host(inputs.numbers(device, "selection", selection)).astype(np.float64)
    if value.shape not in ((letters,), (letters, letters)):
        raise ValueError(f"selection must have shape ({letters},) or ({letters}, {letters}), got {value.shape}")
    if not (good := np.abs(value) <= STRONGEST).all():
        raise inputs.refuse("selection", f"be from {-STRONGEST:g} to {STRONGEST:g}", value, good)
    if value.ndim == 2 and letters > MOST_DIPLOID_LETTERS:
        raise ValueError(f"selection can be a matrix for at most {MOST_DIPLOID_LETTERS:,} letters, got {letters:,}")
    if not (good := np.abs(value - value.T) <= 1e-6 * np.abs(value).max()).all():
        raise inputs.refuse("selection", "be symmetric, since a genotype's two letters have no order", value, good)
    value = (value + value.T) / 2
    return value - value.max() if np.ptp(value) else None


def _fewest_lineages(gap: Floats) -> Floats:
    """A bound on ψ + M, nine standard deviations below its mean. Times the gap, it rises as the gap shrinks."""
    return 2 / gap - 9 * np.sqrt(2 / (3 * gap))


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

    @cached_property
    def _term_bounds(self) -> tuple[float, float, float]:
        """The most that α·s can be, then the least and most of that plus, for diploids, the homozygotes' gain.

        Each is linear or quadratic in x, and so a mean of the terms here.
        """
        values = self.values
        inflow = values @ self.model.alpha
        if values.ndim == 2:
            inflow = np.add.outer(inflow, inflow) / 2
        terms = mutation = inflow - self.model.psi * values
        if values.ndim == 2:
            terms = mutation + np.add.outer(values.diagonal(), values.diagonal()) / 2 - values
        return float(mutation.max()), float(terms.min()), float(terms.max())

    @property
    def phi_range(self) -> tuple[float, float]:
        """2φ is α·s, plus the variance of s, plus for diploids the gain of homozygotes over the mean."""
        _, least, most = self._term_bounds
        return min(least, 0.0) / 2, (most + self.gradient_range**2 / 4) / 2

    @property
    def kill_rate(self) -> float:
        return max(self.phi_range[1] - self.phi_range[0], 1e-300)

    @property
    def plain_step(self) -> float:
        """The one that minimises e^{−least φ · step} (1/step + kill rate), but short enough to notice a fixation."""
        loss = -self.phi_range[0]
        return 1 / max(loss / 2 + math.sqrt(loss * (loss / 4 + self.kill_rate)), self.kill_rate / 30, 1 / LONGEST_TIME)

    def _weight_rates(self, steps: Floats) -> Floats:
        """For tilted steps of these lengths, a bound on the log weight for each unit of time.

        Over a gap g, the tilt adds at most (variance of s + α·s + ψR²/(ψ + M))/(ψ + M − R). Diploids add
        (y − x)ᵀS(y − x)/2, where no set of letters moves by more than its drift and √(g (46 + C log 2)/2).
        """
        psi, width = self.model.psi, self.gradient_range
        lineages = _fewest_lineages(steps)
        most = width**2 / 4 + max(self._term_bounds[0], 0) + psi * width**2 / lineages
        rates = most / (lineages - width) / steps
        if self.selection.values.ndim == 1:
            return rates
        speed = math.sqrt(23 + self.model.letters * math.log(2) / 2) + (psi / 2 + width / 4) * np.sqrt(steps)
        return rates + self.size * self.selection.convexity / 2 * speed**2

    @cached_property
    def tilted(self) -> tuple[float, float, float]:
        """The cheapest tilted step: its length, its weight rate, and its draws for each unit of time."""
        steps = LONGEST_TILTED_STEP * 0.85 ** np.arange(130)
        steps = steps[_fewest_lineages(steps) > 2 * self.gradient_range]
        rates = self._weight_rates(steps)
        log_costs = (rates - self.phi_range[0]) * steps + np.log(1 / steps + self.kill_rate)
        best = log_costs.argmin()
        return float(steps[best]), float(rates[best]), math.exp(log_costs[best])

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
        depth = self.size * self.selection.depth / self.selection.values.ndim
        plain = math.exp(min(depth + 1, 100)) * (1 + duration * (1 / self.plain_step + self.kill_rate))
        return min(plain, 3 + duration * self.tilted[2])

    def advance(
        self, device: Device, state: Array, duration: Array, steps: int | None, rng: np.random.Generator
    ) -> None:
        """Move float64 points on, in place: exactly, or by so many Euler–Maruyama steps.

        A long time is covered in several passes, between which Ctrl-C is heard.
        """
        model, shape = self.model, state.shape[:-1]
        field = (device.resident(model.alpha), device.take(self.values.ravel()))
        outputs = (device.xp.empty(kernels.WORK_ROWS * state.size), state.reshape(-1))
        count, cost = math.prod(shape), 100 + self.selection.draw_cost
        args: tuple[Any, ...]
        if steps is not None:
            for taken in euler_passes(steps, cost // 4):
                times = flatten(device, duration * (taken / steps), shape)
                args = (inputs.seed_key(rng), model.psi, *field, *times, taken, *outputs)
                device.run(kernels.selected_euler_points, count, args, cost // 4 * taken)
            return
        neutral = (model.mode(), model.psi, device.resident(model.shapes[state.dtype]))
        tilted_step, weight_rate, _ = self.tilted
        bounds = (self.phi_range[0], self.kill_rate, weight_rate, self.plain_step, tilted_step)
        # The usual sampler's tables halve the time of a draw, but must be built for each ψ.
        usual = lineage_tables(model.psi) if self.size == 1 else NO_TABLES
        tables = (usual.switch_time, *map(device.resident, (usual.alias, usual.quantile, weight_table())))
        longest = min(float(duration.max()), self._longest_run)
        passes = math.ceil(self.draws(longest) / max(LONGEST_ITEM / cost, FEWEST_DRAWS_A_PASS))
        for number in range(passes):
            left = np.maximum(duration - number * longest / passes, 0)
            span = left if number == passes - 1 else np.minimum(left, longest / passes)
            args = (inputs.seed_key(rng), *neutral, *field, *flatten(device, span, shape), *bounds, *tables, *outputs)
            device.run(kernels.selected_points, count, args, int(self.draws(longest / passes) * cost))
