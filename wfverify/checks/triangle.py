"""The three samplers side by side on the three-letter simplex."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from wfverify import plots
from wfverify.checks.context import Context, Summary, spread, to_host
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Measurement
from wfverify.checks.parameters import Draws, FiniteTime, Fraction, Point, Psi, Steps
from wfverify.checks.sources import Sampler
from wfverify.checks.statistics.measure import measure
from wfverify.report import sentences
from wfverify.results import Figure, Heatmap, Outcome, Table
from wfverify.truth.laws import Diffusion

CELLS = 64
Triangle = Annotated[Point, Field(min_length=3, max_length=3)]


def _histogram(xp: Any, x: Any) -> Summary:
    column, row = xp.clip(x[:2] * CELLS, 0, CELLS - 1).astype(np.int64)
    return {"cells": to_host(xp.bincount(row * CELLS + column, minlength=CELLS**2)).reshape(CELLS, CELLS)}


def _panel(title: str, values: np.ndarray, label: str, **style: Any) -> Heatmap:
    centres = ((np.arange(CELLS) + 0.5) / CELLS).tolist()
    shown = np.where(np.isfinite(values), values.round(2), np.nan).tolist()
    return Heatmap(title=title, x=centres, y=centres, values=shown, value_label=label, triangle=True, **style)


@spread
def triangle(
    context: Context,
    *,
    psi: Psi,
    pi: Triangle,
    x0: Triangle,
    tau: FiniteTime,
    steps: Steps,
    tolerance: Fraction,
    draws: Draws = 3 * 10**7,
) -> Outcome:
    """On the triangle, exact draws follow the truth, Griffiths' follow their own law, and the SDE's come near."""
    truth = Diffusion(psi, pi, x0, tau)
    measured, cells, distances = [], {}, {}
    for method, count, law, allowed in (
        ("exact", None, truth, 0.0),
        ("sde", steps, truth, tolerance),
        ("griffiths", None, replace(truth, lineages="griffiths"), 0.0),
    ):
        sampler, name = Sampler(psi, pi, x0, tau, method, count), sentences.sampler(method, count)
        sample = measure(context, sampler, law, draws, sampler.precision, _histogram)
        measured += [_of_sampler(name, each) for each in sample.measurements(allowed)]
        cells[name], distances[name] = sample.summary["cells"], sample.distance(truth)
    noise = sample.distance_error(context.false_alarm)
    table = Table(
        title="Distance from the truth",
        caption=f"An error above {noise:.2g} is more than sampling can explain.",
        columns=["sampler", "largest CDF error", "differs from the truth"],
        rows=[[name, error, "yes" if error > noise else "no"] for name, error in distances.items()],
    )
    details: dict[str, Any] = {"digits": truth.digits, "figures": _figures(cells, draws), "tables": [table]}
    return judge(*measured, significance=context.false_alarm, draws=draws * len(cells), **details)


def _of_sampler(name: str, found: Measurement) -> Measurement:
    """Each sampler is a scope of its own, so the first one's error and power are those of the check."""
    return replace(found, name=lambda *index: f"{found.name_of(index)} ({name})", scope=f"({name})")


def _figures(cells: dict[str, np.ndarray], draws: int) -> list[Figure]:
    """From each sampler's histogram. The exact sampler's is first."""
    (_, exact), *approximations = cells.items()
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = {name: np.log10(counts * CELLS**2 / draws) for name, counts in cells.items()}
        scores = {f"{name} − exact": (counts - exact) / np.sqrt(counts + exact) for name, counts in approximations}
    span = tuple(np.log10(np.array([1, max(exact.max(), 1)]) * CELLS**2 / draws))
    densities = [_panel(name, values, "log₁₀ density", value_range=span) for name, values in logs.items()]
    biases = [_panel(*score, "standard errors", diverging=True, value_range=(-10, 10)) for score in scores.items()]
    caption = "Equal laws would give a speckle within ±3. Patches of one colour are the method's bias."
    return [
        plots.figure("Three samplers on the triangle", "The eye cannot tell them apart, so it is no test.", *densities),
        plots.figure("Where the approximations differ from exact draws", caption, *biases),
    ]
