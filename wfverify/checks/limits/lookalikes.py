"""Claim 6: two processes that resemble members of the family, and are not."""

from functools import partial
from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import ndtr

from wfverify import Discrete, Gaussian, WrightFisher, plots, rates
from wfverify.checks.bounds import student
from wfverify.checks.context import Context, to_host
from wfverify.checks.judge import judge
from wfverify.checks.limits.cases import decay_rate
from wfverify.checks.measurements import Counts, Estimates, Values
from wfverify.checks.parameters import Draws, Point, Positive, Psi
from wfverify.checks.planted import ScaledTime, WrongTimeChange
from wfverify.processes.protocol import Process
from wfverify.results import Heatmap, Outcome
from wfverify.truth.sticks import stick_density

INTERVALS = 256
SAME, DIFFERENT = 1e-9, 0.02


def argmax_differs(
    context: Context,
    *,
    letters: Annotated[int, Field(ge=2, le=64)] = 4,
    draws: Annotated[Draws, Field(ge=100, le=10**6)] = 8000,
) -> Outcome:
    """The argmax of a Gaussian diffusion has the marginals of uniform discrete diffusion, but not its paths."""
    times = np.linspace(0.05, 1.0, INTERVALS + 1)
    right, matched = _argmax_stays(times, letters), context.under_test(_time_change)(times, letters)
    paths = {
        "argmax of the Gaussian": _paths(context, Gaussian(np.eye(letters)), times, draws),
        "Discrete": _paths(context, Discrete(rates.uniform(letters)), matched, draws),
    }

    shown = slice(None, None, INTERVALS // 16)
    law = np.c_[right, np.tile((1 - right[:, None]) / (letters - 1), letters - 1)][shown]
    counts = np.array([(path[shown, :, None] == np.arange(letters)).sum(axis=1) for path in paths.values()])

    grids = [INTERVALS // stride for stride in (64, 16, 4, 1)]
    jumps = [
        np.array([(np.diff(path[:: INTERVALS // n], axis=0) != 0).sum(axis=0) for n in grids])
        for path in paths.values()
    ]
    means = [each.mean(axis=1) for each in jumps]
    growth = -decay_rate(grids, means[0])
    # Over any grid, Discrete changes no more often than it jumps, and its number of jumps is Poisson.
    most = (matched[-1] - matched[0]) * (1 - 1 / letters)
    # By the delta method, with the errors of the two finest grids added in full.
    growth_stderr = np.sum((jumps[0].std(axis=1) / means[0])[-2:]) / np.log(4) / np.sqrt(draws)
    # Any wider, and a count of changes that does not grow at all would pass.
    powered = 0.05 + student(draws - 1, context.false_alarm / 4) * growth_stderr < 0.5

    marginals, changes = [plots.curve("exact", times[shown], right[shown])], []
    for name, count, mean in zip(paths, counts, means, strict=True):
        marginals.append(plots.curve(name, times[shown], count[:, 0] / draws, "points"))
        changes.append(plots.curve(name, grids, mean))
    figure = plots.figure(
        "The argmax of a Gaussian against discrete diffusion",
        "After a change of time the marginals should match, and the argmax jump more on a finer grid.",
        plots.panel("the Gaussian's τ", "probability of the start letter", marginals),
        plots.panel("intervals in the grid", "changes seen in a path", changes, log="xy"),
    )

    def event(path: int, time: int, letter: int) -> str:
        return f"paths of {list(paths)[path]} were at letter {letter} at τ = {times[shown][time]:.3g}"

    outcome = judge(
        Counts(counts, draws, law, name=event, unit="probability", weight=2, underpowered_at=np.inf if powered else 0),
        Estimates(means[1][-1], np.sqrt(most / draws), draws - 1, 0, most, name="Discrete's mean number of changes"),
        Estimates(growth, growth_stderr, draws - 1, 0.5, name="the order of growth of the changes", tolerance=0.05),
        Values(means[0][-1], 2 * most, np.inf, name="the argmax's mean number of changes", unit=""),
        significance=context.false_alarm,
        note=(
            f"on {INTERVALS} intervals the argmax changes {means[0][-1]:.1f} times, growing as their number to the "
            f"power {growth:.2f}, and Discrete {means[1][-1]:.2f} times"
        ),
        draws=2 * draws,
        figures=[figure],
    )
    outcome.would_catch = WrongTimeChange.described(outcome.smallest_fault)
    return outcome


def _argmax_stays(times: np.ndarray, letters: int) -> np.ndarray:
    """The probability that the Gaussian's largest coordinate is its start letter's, by Gauss–Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    lead = 1 / np.sqrt(np.expm1(2 * times))
    return ndtr(nodes + lead[:, None]) ** (letters - 1) @ weights / weights.sum()


def _time_change(times: np.ndarray, letters: int) -> np.ndarray:
    """The times at which uniform discrete diffusion shows its start letter as often."""
    return -np.log((letters * _argmax_stays(times, letters) - 1) / (letters - 1))


def _paths(context: Context, process: Process, times: np.ndarray, draws: int) -> np.ndarray:
    """Letters along exact paths from letter 0, shape (times, draws). Told the letter, a reverse step is the bridge."""
    certain = context.take(np.r_[0, np.full(process.letters - 1, -np.inf)])
    states = [process.noise(context.take(np.zeros(draws, np.int64)), times[-1], rng=context.rng)]
    for tau, earlier in pairwise(times[::-1]):
        states.append(process.reverse_step(certain, states[-1], tau, earlier, rng=context.rng))
    return np.array([to_host(state.argmax(axis=-1) if state.ndim > 1 else state) for state in states[::-1]])


def stick_breaking_differs(
    context: Context,
    *,
    psi: Psi,
    pi: Annotated[Point, Field(min_length=3, max_length=3)],
    x0: Annotated[Point, Field(min_length=3, max_length=3)],
    tau: Annotated[Positive, Field(ge=0.1)],
) -> Outcome:
    """Stick-breaking diffusion is the Wright–Fisher diffusion for two letters, and not for three."""
    three, two = WrightFisher(psi, pi), WrightFisher(psi, [pi[0], 1 - pi[0]])
    alpha = psi * np.array(pi)
    nodes, weights = np.polynomial.legendre.leggauss(96)
    v, weights = (nodes + 1) / 2, weights / 2

    def first_stick(v: np.ndarray, speed: float = 1) -> np.ndarray:
        return stick_density(v, x0[0], alpha[0], psi - alpha[0], speed * tau)

    def sticks(first: np.ndarray, second: np.ndarray, speed: float = 1) -> np.ndarray:
        """The density of the point at which the two sticks have these lengths."""
        later = stick_density(second, x0[1] / (1 - x0[0]), alpha[1], alpha[2], speed * tau)
        return first_stick(first) * later / (1 - first)

    def density(process: WrightFisher, x: np.ndarray, start: list[float]) -> np.ndarray:
        return np.exp(to_host(context.under_test(process).logpdf(context.take(x), start, tau)))

    on_line = density(two, np.c_[v, 1 - v], [x0[0], 1 - x0[0]])
    line_distance = float(weights @ np.abs(on_line - first_stick(v)) / 2)
    per_time = float(weights @ np.abs(first_stick(v, 1 + 1e-6) - first_stick(v)) / 2e-6)
    x = np.stack(np.broadcast_arrays(v[:, None], np.outer(1 - v, v), np.outer(1 - v, 1 - v)), axis=-1)
    areas, ours = np.outer(weights * (1 - v), weights), density(three, x, x0)
    speeds = 2 ** (np.arange(-4, 13) / 4)
    distances = np.array([np.sum(areas * np.abs(ours - sticks(v[:, None], v, speed))) / 2 for speed in speeds])

    centres = (np.arange(48) + 0.5) / 48
    first, second = np.meshgrid(centres, centres)
    inside = first + second < 0.995
    points = np.c_[first[inside], second[inside], 1 - first[inside] - second[inside]]
    maps = np.full((2, *inside.shape), np.nan)
    maps[:, inside] = density(three, points, x0), sticks(points[:, 0], points[:, 1] / (1 - points[:, 0]))
    triangle = partial(Heatmap, x=[*centres], y=[*centres], value_label="density", triangle=True)
    triangles = [
        triangle(title=f"{name}, C = 3", values=values.tolist(), value_range=(0, np.nanmax(maps)))
        for name, values in zip(("Wright–Fisher", "stick-breaking"), maps, strict=True)
    ]
    curves = [plots.curve("Wright–Fisher", v, on_line), plots.curve("stick-breaking", v, first_stick(v), "dashed")]
    line = plots.panel("first letter's frequency", "density", curves, title="C = 2")
    found = (
        f"at C = 3 the total variation is {distances[speeds == 1][0]:.3f}, or {distances.min():.3f} with the second "
        f"stick at its best speed, {speeds[distances.argmin()]:.2g}"
    )
    caption = f"Transition densities from {x0} at τ = {tau:g}, with the same stationary law: {found}."
    outcome = judge(
        Values(line_distance, 0, name="the total variation at C = 2", tolerance=SAME, unit="total variation"),
        Values(distances, DIFFERENT, np.inf, name="the total variation at C = 3", unit=""),
        Values(np.sum(areas * ours), 1, name="the integral of the density", tolerance=1e-3, unit=""),
        significance=context.false_alarm,
        note=found,
        figures=[plots.figure("Stick-breaking against Wright–Fisher", caption, line, *triangles)],
    )
    outcome.would_catch = ScaledTime.described(outcome.smallest_fault, per_time)
    return outcome
