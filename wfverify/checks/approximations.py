"""How far Griffiths' approximation and the SDE are from the truth, and whether they near it at their own rates."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator

from wfverify import plots
from wfverify.checks import bounds
from wfverify.checks.context import Context, spread
from wfverify.checks.judge import Track, judge
from wfverify.checks.measurements import Means, Measurement, Values
from wfverify.checks.parameters import Draws, FiniteTime, Fraction, Point, Positive, PositivePsi, Psi, Several, Steps
from wfverify.checks.sources import Sampler
from wfverify.checks.statistics.measure import Sample, measure
from wfverify.report import sentences
from wfverify.results import CDF_GAP, Outcome, Probe, Status
from wfverify.truth.laws import Diffusion
from wfverify.truth.lineages import lineage_weights

EULER_ORDER = 1
DKW = "the Dvoretzky–Kiefer–Wolfowitz bound on each marginal CDF"
CDF_LABEL = "largest CDF error"


def _grid(values: list) -> list:
    if len(set(values)) < 2:
        raise ValueError("must list at least two different values")
    return sorted(set(values))


TimeGrid = Annotated[list[FiniteTime], AfterValidator(_grid)]
StepGrid = Annotated[list[Steps], AfterValidator(_grid)]


def griffiths_gaps(psi: float, pi: list[float], x0: list[float], tau: float) -> tuple[float, float]:
    """The total variation between the lineage laws, and the largest gap between the leading letter's CDFs."""
    (m, exact), (rounded_m, rounded) = (lineage_weights(psi, tau, kind, thin=False) for kind in ("exact", "griffiths"))
    variation = np.abs(np.bincount(np.concatenate([m, rounded_m]), np.concatenate([exact, -rounded]))).sum() / 2
    law, group = Diffusion(psi, pi, x0, tau), [int(np.argmax(x0))]
    t = law.edges(group, np.arange(1, 400) / 400)
    gap = law.cdf(group, t) - Diffusion(psi, pi, x0, tau, "griffiths").cdf(group, t)
    return float(variation), float(np.abs(gap).max())


def griffiths_distance(
    context: Context, *, psi: PositivePsi, pi: Point, x0: Point, taus: TimeGrid, tolerance: Positive = 0.02
) -> Outcome:
    """Griffiths' error falls as √τ in the lineage law, and as τ in the law of a draw."""
    gaps = np.array([griffiths_gaps(psi, pi, x0, tau) for tau in taus])
    orders = np.log(gaps[1] / gaps[0]) / math.log(taus[1] / taus[0])
    columns = {"lineage law, total variation": gaps[:, 0], f"leading letter, {CDF_LABEL}": gaps[:, 1]}
    panel = plots.panel("τ", "distance", [plots.curve(label, taus, gap) for label, gap in columns.items()], log="xy")
    title = "Distance of Griffiths' approximation from the truth"
    caption = "A CDF error of d shows in about 10/d² draws."
    figure = plots.figure(title, f"It is safe where the CDF error is under what you can bear. {caption}", panel)
    table = plots.table(title, caption, {"τ": taus, **columns})
    names = [f"the order in τ of the error in {where}" for where in ("the lineage law", "a draw")]
    measured = Values(orders, [0.5, 1], scale=1, name=names, unit="order", tolerance=tolerance)
    note = f"CDF errors reach {gaps[:, 1].max():.2g}"
    return judge(measured, significance=context.false_alarm, note=note, figures=[figure], tables=[table])


def _sample(context: Context, law: Diffusion, steps: int | None, draws: int) -> Sample:
    """Draws of the SDE, or with no steps of the exact sampler."""
    sampler = Sampler(law.psi, law.pi, law.x0, law.tau, "sde" if steps else "exact", steps)
    return measure(context, sampler, law, draws, sampler.precision)


def _invalid(samples: list[Sample]) -> list[Measurement]:
    """What fails the samples that hold NaN or points off the simplex."""
    return [found for sample in samples if sample.valid < sample.draws for found in sample.measurements()]


def _distances(sample: Sample, tau: float, tolerance: float, underpowered_at: float) -> Means:
    """The Kolmogorov distance of each marginal from the truth."""
    return Means(
        [np.abs(marginal.gaps).max() for marginal in sample.marginals],
        max(sample.valid, 1),
        0,
        bound=1,
        name=f"the {CDF_LABEL}",
        unit=CDF_GAP,
        method=DKW,
        tau=tau,
        tolerance=tolerance,
        underpowered_at=underpowered_at,
    )


@dataclass(frozen=True)
class _Orders(Measurement):
    """The order of weak convergence between each two numbers of steps, from confidence intervals on their errors."""

    samples: list[Sample]
    steps: list[int]

    def intervals(self, significance: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sample's CDF error, with lower and upper bounds that hold together."""
        errors = np.array([sample.distance() for sample in self.samples])
        noise = np.array([sample.distance_error(significance / len(self.samples)) for sample in self.samples])
        return errors, np.maximum(errors - noise, 0), errors + noise

    def _test(self, significance: float) -> tuple[ArrayLike, ...]:
        (errors, low, high), logs, tolerance = self.intervals(significance), np.log(self.steps), np.max(self.tolerance)
        first, second = np.array([*combinations(range(len(logs)), 2)]).T
        ratios = [low[first] / high[second], errors[first] / errors[second], high[first] / low[second]]
        least, order, most = np.log(ratios) / (logs[second] - logs[first])
        excess = np.maximum(least - EULER_ORDER, EULER_ORDER - most).clip(min=0) / tolerance

        # From the first error on, errors that fall at this order or less are sure to be rejected.
        width, spans = 2 * (high[0] - errors[0]), logs[1:] - logs[0]
        rejected = (low[0] + width) * np.exp(-spans * (EULER_ORDER - tolerance)) + width
        slowest = np.max(np.log(low[0] / rejected) / spans)
        # That power is credited to the pair whose order is known best, which is then the one reported.
        best = np.arange(len(order)) == np.argmin(most - least)
        detectable = np.where(best & (slowest > 0), EULER_ORDER - slowest, np.inf)
        return order, EULER_ORDER, excess, abs(order - EULER_ORDER), np.maximum(most - order, order - least), detectable


@spread
def sde_order(
    context: Context,
    *,
    psi: Psi,
    pi: Point,
    x0: Point,
    tau: FiniteTime,
    steps: StepGrid,
    draws: Draws = 10**6,
    tolerance: Positive = 0.15,
) -> Outcome:
    """Away from the boundary, the SDE's error falls as 1/steps."""
    law = Diffusion(psi, pi, x0, tau)
    samples = [_sample(context, law, count, draws) for count in steps]
    names = [f"the order from {fewer} to {more} steps" for fewer, more in combinations(steps, 2)]
    orders = _Orders(samples, steps, name=names, unit="order", tolerance=tolerance, method=DKW)
    errors, low, high = orders.intervals(context.false_alarm)
    curves = [
        plots.curve(f"τ = {tau:g}", steps, errors, low=low, high=high),
        plots.curve("order 1", steps, errors[0] * steps[0] / np.array(steps), "dashed"),
    ]
    caption = "The error should halve when the steps double. The band is a confidence interval."
    figure = plots.figure("Order of the SDE", caption, plots.panel("steps", CDF_LABEL, curves, log="xy"))
    measured = orders, *_invalid(samples)
    return judge(*measured, significance=context.false_alarm, draws=draws * len(steps), figures=[figure])


@spread
def sde_distance(
    context: Context,
    *,
    psi: Psi,
    pi: Point,
    x0: Point,
    taus: Several[FiniteTime],
    steps: StepGrid,
    tolerance: Fraction,
    draws: Draws = 10**5,
) -> Outcome:
    """With the most steps, the SDE's CDFs come within a stated distance of the truth at every time."""
    laws = [Diffusion(psi, pi, x0, tau) for tau in taus]
    samples = [[_sample(context, law, count, draws) for count in steps] for law in laws]
    errors = np.array([[sample.distance() for sample in row] for row in samples])
    noise = samples[0][-1].distance_error(context.false_alarm / len(taus))
    by_steps = [plots.curve(f"τ = {tau:g}", steps, errors[i]) for i, tau in enumerate(taus)]
    by_steps.append(plots.curve("bound on sampling", [steps[0], steps[-1]], noise, "dashed"))
    by_time = [plots.curve(f"{count} steps", taus, errors[:, i]) for i, count in enumerate(steps)]
    panels = plots.panel("steps", CDF_LABEL, by_steps, log="xy"), plots.panel("τ", CDF_LABEL, by_time, log="xy")
    caption = "It is safe where the error is under what you can bear. Under the dashed line, it may be noise."
    figure = plots.figure("Distance of the SDE from the truth", caption, *panels)
    # Noise that is larger than the tolerance could hide whether the tolerance is kept.
    measured = [_distances(row[-1], tau, tolerance, 3 * tolerance) for tau, row in zip(taus, samples, strict=True)]
    invalid = _invalid([sample for row in samples for sample in row])
    return judge(*measured, *invalid, significance=context.false_alarm, draws=draws * errors.size, figures=[figure])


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

    def probe(variant: str, tau: float, error: float, noise: float = 0) -> Probe:
        """An approximation's map, which has no say in the verdict."""
        status: Status = "fail" if error - noise > safe else "pass" if error + noise <= safe else "inconclusive"
        return Probe(call="sample", variant=variant, tau=tau, status=status, error=error)

    measured: list[Measurement] = []
    approximate = []
    for tau in taus:
        law = Diffusion(psi, pi, x0, tau)
        exact, sde = (_sample(context, law, count, draws) for count in (None, steps))
        measured += [_distances(exact, tau, 0, bounds.UNDERPOWERED), *_invalid([exact, sde])]
        noise = sde.distance_error(context.false_alarm / len(taus))
        approximate += [
            probe(sentences.sampler("griffiths"), tau, griffiths_gaps(psi, pi, x0, tau)[1]),
            probe(sentences.sampler("sde", steps), tau, sde.distance(), noise),
        ]
    track, note = Track("sample", "exact"), f"an approximation counts as safe where its CDF error is under {safe:g}"
    outcome = judge(*measured, significance=context.false_alarm, track=track, note=note, draws=2 * draws * len(taus))
    outcome.probes += approximate
    return outcome
