"""Figures of stored timings: the three methods across τ, error against cost, and speed against size."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from wfverify import plots
from wfverify.bench import estimates
from wfverify.bench.estimates import Interval
from wfverify.bench.timings import Timing, Timings
from wfverify.report import sentences
from wfverify.report.speed import Runs
from wfverify.results import Curve, Figure, Plot


def speed_figures(runs: Runs) -> list[Figure]:
    """Those that the runs have cases for."""
    sizes = [curve for label, run in runs.items() if len((curve := _size_curve(label, run)).x) > 1]
    panel, errors = partial(plots.panel, log="xy"), sorted(_errors(runs).items())
    figures = [
        plots.figure(
            "Speed against size",
            "Exact draws over four letters. Small calls pay mostly for the call itself.",
            panel("points a call", "draws a second", sizes),
        ),
        plots.figure(
            "Exact draws against the SDE",
            "Sequences of length 500 over four letters. The SDE's cost is set by its steps.",
            *(panel("τ", "seconds a sequence", _across_times(run), title=label) for label, run in runs.items()),
        ),
        plots.figure(
            "Error against cost",
            "Lower left is better. Each bar is a confidence interval: "
            "one that runs off the bottom means that no error was seen.",
            *(panel("ns a draw", "largest CDF error", curves, title=f"τ = {tau:g}") for tau, curves in errors),
        ),
    ]
    for figure in figures:
        figure.panels = [panel for panel in figure.panels if isinstance(panel, Plot) and panel.curves]
    return [figure for figure in figures if figure.panels]


def _curve(label: str, x: list[float], y: list[Interval], **more: Any) -> Curve:
    return Curve(label=label, x=x, y=[v.value for v in y], low=[v.low for v in y], high=[v.high for v in y], **more)


def _group(run: Timings, *prefixes: str) -> list[Timing]:
    return [case for name, case in run.cases.items() if name.startswith(prefixes) and case.counts]


def _methods(run: Timings) -> Iterator[tuple[str, float, Timing]]:
    """The label, τ and timing of each case that compares the three methods."""
    for case in _group(run, "methods/"):
        method, steps, tau = (case.parameters.get(name) for name in ("method", "steps", "tau"))
        if isinstance(tau, int | float):
            yield sentences.sampler(method, steps), tau, case


def _across_times(run: Timings) -> list[Curve]:
    costs: dict[str, dict[float, Interval]] = defaultdict(dict)
    for method, tau, case in _methods(run):
        costs[method][tau] = Interval(500, 500, 500).over(estimates.rate(case))
    return [_curve(method, list(cost), list(cost.values())) for method, cost in costs.items()]


def _errors(runs: Runs) -> dict[float, list[Curve]]:
    curves: dict[float, list[Curve]] = defaultdict(list)
    for label, run in runs.items():
        found = defaultdict(list)
        for method, tau, case in _methods(run):
            if (accuracy := case.accuracy) and (gap := accuracy.error) is not None:
                error = Interval(gap, max(gap - accuracy.sampling_error, 0), gap + accuracy.sampling_error)
                found[tau].append((1e9 / estimates.rate(case).value, error, method))
        for tau, points in found.items():
            cost, errors, methods = map(list, zip(*points, strict=True))
            names = None if curves[tau] else methods  # Each machine has the same errors, so one set of names will do.
            curves[tau].append(_curve(label if len(runs) > 1 else "", cost, errors, style="points", point_labels=names))
    return curves


def _size_curve(label: str, run: Timings) -> Curve:
    cases = _group(run, "size/exact/", "large/C4/float64")
    return _curve(label, [case.times.points for case in cases if case.times], list(map(estimates.rate, cases)))
