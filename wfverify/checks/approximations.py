"""How far Griffiths' approximation and the SDE are from the truth, and whether they near it at their own rates."""

import math
from itertools import combinations
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from wfverify.checks import bounds
from wfverify.checks.context import Context, spread
from wfverify.checks.parameters import Draws, FiniteTime, Fraction, Point, Positive, PositivePsi, Psi, Several, Steps
from wfverify.checks.sources import Sampler
from wfverify.checks.statistics.measure import measure
from wfverify.results import CDF_GAP, Curve, Figure, Outcome, Plot, Probe, Status, Table
from wfverify.truth.laws import Diffusion
from wfverify.truth.lineages import lineage_weights

EULER_ORDER = 1
DKW = "the Dvoretzky–Kiefer–Wolfowitz bound on each marginal CDF"


def _ladder(values: list) -> list:
    if len(set(values)) < 2:
        raise ValueError("must list at least two different values")
    return sorted(set(values))


TimeLadder = Annotated[list[FiniteTime], AfterValidator(_ladder)]
StepLadder = Annotated[list[Steps], AfterValidator(_ladder)]


def griffiths_gaps(psi: float, pi: list[float], x0: list[float], tau: float) -> tuple[float, float]:
    """The total variation between the lineage laws, and the largest gap between the leading letter's CDFs."""
    (m, exact), (rounded_m, rounded) = (lineage_weights(psi, tau, kind, thin=False) for kind in ("exact", "griffiths"))
    variation = np.abs(np.bincount(np.concatenate([m, rounded_m]), np.concatenate([exact, -rounded]))).sum() / 2
    law, group = Diffusion(psi, pi, x0, tau), [int(np.argmax(x0))]
    t = law.edges(group, np.arange(1, 400) / 400)
    gap = law.cdf(group, t) - Diffusion(psi, pi, x0, tau, "griffiths").cdf(group, t)
    return float(variation), float(np.abs(gap).max())


def griffiths_distance(
    context: Context, *, psi: PositivePsi, pi: Point, x0: Point, taus: TimeLadder, tolerance: Positive = 0.02
) -> Outcome:
    """Griffiths' error falls as √τ in the lineage law, and as τ in the law of a draw."""
    gaps = np.array([griffiths_gaps(psi, pi, x0, tau) for tau in taus])
    orders = np.log(gaps[1] / gaps[0]) / math.log(taus[1] / taus[0])
    error = float(np.abs(orders - [0.5, 1]).max())
    labels = ["lineage law, total variation", "leading letter, largest CDF gap"]
    curves = [Curve(label=label, x=taus, y=gap.tolist()) for label, gap in zip(labels, gaps.T, strict=True)]
    title, caption = "Distance of Griffiths' approximation from the truth", "A CDF gap of d shows in about 10/d² draws."
    return Outcome(
        passed=error <= tolerance,
        summary=f"the orders in τ are {orders[0]:.3f} and {orders[1]:.3f}; CDF gaps reach {gaps[:, 1].max():.2g}",
        error=error,
        tolerance=tolerance,
        deterministic=True,
        smallest_fault=tolerance + error,
        unit="order",
        figures=[
            Figure(
                title=title,
                caption=f"It is safe where the CDF gap is under the error that you can bear. {caption}",
                panels=[Plot(x_label="τ", y_label="distance", log_x=True, log_y=True, curves=curves)],
            )
        ],
        tables=[
            Table(title=title, caption=caption, columns=["τ", *labels], rows=np.column_stack([taus, gaps]).tolist())
        ],
    )


def _distance(context: Context, law: Diffusion, steps: int | None, draws: int, alarm: float) -> tuple[float, float]:
    """The largest gap between CDFs of the SDE, or with no steps of the exact sampler, and its sampling error."""
    sampler = Sampler(law.psi, law.pi, law.x0, law.tau, "sde" if steps else "exact", steps)
    measurement = measure(context, sampler, law, draws, sampler.precision)
    if measurement.valid < draws:
        raise ArithmeticError(f"with method {sampler.method!r}, {measurement.outcome(alarm).summary}")
    return measurement.distance(), measurement.distance_error(alarm)


def _sde_distances(context: Context, law: Diffusion, steps: list[int], draws: int, alarm: float) -> Curve:
    """The distance for each number of steps, with bounds that all hold but for `alarm`."""
    distances, errors = zip(*(_distance(context, law, n, draws, alarm / len(steps)) for n in steps), strict=True)
    low, high = np.maximum(np.subtract(distances, errors), 0), np.add(distances, errors)
    return Curve(label=f"τ = {law.tau:g}", x=list(steps), y=list(distances), low=low.tolist(), high=high.tolist())


def _steps_plot(curves: list[Curve]) -> Plot:
    return Plot(x_label="steps", y_label="largest CDF gap", log_x=True, log_y=True, curves=curves)


def _bounds(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    return np.array(curve.low), np.array(curve.high)


@spread
def sde_order(
    context: Context,
    *,
    psi: Psi,
    pi: Point,
    x0: Point,
    tau: FiniteTime,
    steps: StepLadder,
    draws: Draws = 10**6,
    tolerance: Positive = 0.15,
) -> Outcome:
    """Away from the boundary, the SDE's error falls as 1/steps."""
    curve = _sde_distances(context, Diffusion(psi, pi, x0, tau), steps, draws, context.false_alarm)
    (low, high), logs = _bounds(curve), np.log(steps)
    first, second = np.array([*combinations(range(len(steps)), 2)]).T
    gaps, spans = np.array(curve.y), logs[second] - logs[first]
    with np.errstate(divide="ignore"):
        least, order, most = np.log([low[first] / high[second], gaps[first] / gaps[second], high[first] / low[second]])
        least, order, most = least / spans, order / spans, most / spans
        # From the first gap on, gaps that fall at this order or less are sure to be refused, whatever the sampling.
        blur = 2 * (high[0] - gaps[0])
        refused = (low[0] + blur) * np.exp((logs[0] - logs[1:]) * (EULER_ORDER - tolerance)) + blur
        slowest = float(np.max(np.log(low[0] / refused) / (logs[1:] - logs[0])))
    misses = np.maximum(least - EULER_ORDER, EULER_ORDER - most)
    holds = bool(misses.max() <= tolerance)
    shown = int(np.argmin(most - least) if holds else misses.argmax())
    summary = (
        f"from {steps[first[shown]]} to {steps[second[shown]]} steps the order is {order[shown]:.2f} "
        f"(between {least[shown]:.2f} and {most[shown]:.2f}), and should be {EULER_ORDER}"
    )
    theory = Curve(label="order 1", x=curve.x, y=[curve.y[0] * steps[0] / count for count in steps], style="dashed")
    caption = "The gap should halve when the steps double. The band is what sampling leaves unsure."
    return Outcome(
        passed=holds,
        inconclusive=holds and slowest <= 0,
        summary=summary
        if slowest > 0 or not holds
        else "too few draws to tell an error that falls from one that stays",
        error=float(abs(order[shown] - EULER_ORDER)),
        tolerance=tolerance,
        noise=float(max(most[shown] - order[shown], order[shown] - least[shown])),
        smallest_fault=EULER_ORDER - slowest if slowest > 0 else math.inf,
        unit="order",
        would_catch=f"an order of {math.floor(100 * slowest) / 100:g} or less" if slowest > 0 else "",
        tests=[DKW],
        draws=draws * len(steps),
        figures=[Figure(title="Order of the SDE", caption=caption, panels=[_steps_plot([curve, theory])])],
    )


@spread
def sde_distance(
    context: Context,
    *,
    psi: Psi,
    pi: Point,
    x0: Point,
    taus: Several[FiniteTime],
    steps: StepLadder,
    tolerance: Fraction,
    draws: Draws = 10**5,
) -> Outcome:
    """With the most steps, the SDE's CDFs come within a stated distance of the truth at every time."""
    alarm = context.false_alarm / len(taus)
    curves = [_sde_distances(context, Diffusion(psi, pi, x0, tau), steps, draws, alarm) for tau in taus]
    worst = max(curves, key=lambda curve: curve.y[-1])
    low, high = _bounds(worst)
    by_time = [Curve(label=f"{n} steps", x=taus, y=[curve.y[i] for curve in curves]) for i, n in enumerate(steps)]
    noise = high[-1] - worst.y[-1]
    by_steps = [Curve(label=curve.label, x=curve.x, y=curve.y) for curve in curves]
    by_steps.append(Curve(label="bound on sampling", x=[steps[0], steps[-1]], y=[noise] * 2, style="dashed"))
    figure = Figure(
        title="Distance of the SDE from the truth",
        caption="It is safe where the gap is under the error you can bear. Under the dashed line, sampling blurs it.",
        panels=[
            _steps_plot(by_steps),
            Plot(x_label="τ", y_label="largest CDF gap", log_x=True, log_y=True, curves=by_time),
        ],
    )
    return Outcome(
        passed=low[-1] <= tolerance,
        inconclusive=bool(low[-1] <= tolerance < noise),
        summary=f"with {steps[-1]} steps the CDF is off by {worst.y[-1]:.2g} ± {noise:.1g} at worst, at {worst.label}",
        error=worst.y[-1],
        tolerance=tolerance,
        noise=noise,
        smallest_fault=tolerance + 2 * noise,
        unit=CDF_GAP,
        tests=[DKW],
        draws=draws * len(steps) * len(taus),
        figures=[figure],
    )


@spread
def safe_times(
    context: Context,
    *,
    psi: PositivePsi,
    pi: Point,
    x0: Point,
    taus: Several[FiniteTime],
    steps: Steps = 100,
    safe: Fraction = 0.002,
    draws: Draws = 400_000,
) -> Outcome:
    """The exact sampler is safe at every time, where an approximation is safe at some."""

    def probe(variant: str, tau: float, gap: float, noise: float = 0) -> Probe:
        status: Status = "fail" if gap - noise > safe else "pass" if gap + noise <= safe else "inconclusive"
        return Probe(call="sample", variant=variant, tau=tau, status=status, error=gap)

    probes, exact, alarm = [], [], context.false_alarm / (2 * len(taus))
    for tau in taus:
        law = Diffusion(psi, pi, x0, tau)
        gap, noise = _distance(context, law, None, draws, alarm)
        exact.append((gap, noise))
        probes += [
            Probe(call="sample", variant="exact", tau=tau, status="pass" if gap <= noise else "fail", error=gap),
            probe("Griffiths", tau, griffiths_gaps(psi, pi, x0, tau)[1]),
            probe(f"SDE, {steps} steps", tau, *_distance(context, law, steps, draws, alarm)),
        ]
    gap, noise = max(exact)
    return Outcome(
        passed=gap <= noise,
        inconclusive=gap <= noise and 2 * noise >= bounds.UNDERPOWERED,
        summary=f"the exact sampler's CDFs are within {gap:.2g} of the truth. "
        f"An approximation counts as safe where its gap is under {safe:g}",
        error=gap,
        tolerance=0,
        noise=noise,
        smallest_fault=2 * noise,
        unit=CDF_GAP,
        tests=[DKW],
        draws=2 * draws * len(taus),
        probes=probes,
    )
