"""Training times and their weights: the mean of weight · f(τ) must be the integral of f over the range of times.

That is importance sampling, and f is tried as the indicator of each cell of a grid.
"""

from functools import partial

import numpy as np

from wfverify.checks import bounds
from wfverify.checks.calls.setting import Setting
from wfverify.checks.judge import failure, judge
from wfverify.checks.measurements import Means, Tests
from wfverify.checks.sweep import time_grid
from wfverify.results import RELATIVE_ERROR, Outcome
from wfverify.subjects.arrays import to_host
from wfverify.subjects.functions import FunctionError, result_of

DRAWS = 500_000
COUNT = 250
_ROUNDING = 1e-5


def judge_times(setting: Setting) -> Outcome:
    count = setting.form.rows if setting.form else COUNT
    calls = [_draw(setting, count) for _ in range(max((setting.draws or DRAWS) // count, 2))]
    if all((np.sort(calls[0][0]) == np.sort(other[0])).all() for other in calls):
        summary = "different seeds give the same times, so the times between them are never trained on"
        return failure(summary, "the seed is ignored")
    tau, weight = np.concatenate(calls, axis=1)
    if not (good := (tau > 0) & (weight >= 0) & np.isfinite(tau + weight)).all():
        raise FunctionError(f"it returned the time {tau[~good][0]:g} with the weight {weight[~good][0]:g}")

    edges = time_grid(*setting.span, 2.5)
    widths, order = np.diff(edges), np.argsort(tau)
    places = np.searchsorted(tau[order], edges)
    # A draw adds at most its weight over the cell's width, which then bounds the variance too, as the mean is 1.
    # The weights in and beside a cell stand for all that are possible.
    ends = zip((places[:-1] - 1).clip(min=0), places[1:] + 1, strict=True)
    bound = np.array([weight[order[first:last]].max() for first, last in ends]) / widths
    # The few draws of a small count may miss the large weights, so the bounds of the usual count hold for them too.
    bound = np.maximum(bound, setting.made.setdefault("bounds of the weights", bound))
    # A fault that is to be detected may double the weights.
    significance = setting.context.false_alarm
    detectable = bounds.bernstein(len(tau), bound, bound, significance / (2 * len(widths))) + _ROUNDING
    detectable += bounds.bernstein(len(tau), 2 * bound, 2 * bound, bounds.MISS)
    near_one = partial(Means, n=len(tau), low=1 - _ROUNDING, high=1 + _ROUNDING)
    shares = near_one(
        np.histogram(tau, edges, weights=weight)[0] / (len(tau) * widths),
        variance=bound,
        bound=bound,
        name=lambda i: f"the weight of the times from {edges[i]:.3g} to {edges[i + 1]:.3g}, over their true weight,",
        unit=RELATIVE_ERROR,
        detectable=detectable,
        underpowered_at=1,
        tau=np.sqrt(edges[:-1] * edges[1:]),
        method=f"the weighted share of the times in each of {len(widths)} cells, by Bernstein's inequality",
        cause=partial(_likely_cause, tau, weight, edges),
    )
    # Scaled by its cell's bound, no draw adds more than 1, so all cells together show a far smaller common factor.
    total = (1 / bound).sum()
    mean, name = (shares.mean / bound).sum() / total, "the weight of all times, over their true weight,"
    pooled = near_one(mean, variance=1 / total, bound=max(1 / total, 1), name=name, precedence=-1)
    outside = np.mean(weight * ((tau < edges[0] * 0.999) | (tau > edges[-1] * 1.001)))
    gaps = [f"its times outside {edges[0]:.3g} to {edges[-1]:.3g}, which weigh {outside:.2g}"] if outside else []
    track = setting.track._replace(times=())
    return judge(shares, pooled, significance=significance, track=track, draws=len(tau), not_covered=gaps)


def _draw(setting: Setting, count: int) -> np.ndarray:
    function, arguments = setting.caller.function, {"count": count, "rng": setting.seed()}

    def both() -> np.ndarray:
        tau, weight = map(to_host, function(count, rng=arguments["rng"]))
        shapes.extend([tau.shape, weight.shape])
        return np.concatenate([tau.ravel(), weight.ravel()])

    shapes: list[tuple[int, ...]] = []
    drawn = result_of(both, function, arguments, (2 * count,))
    if shapes not in ([(count, 1)] * 2, [(count,)] * 2):
        raise FunctionError(f"it returned times of shape {shapes[0]} and weights of shape {shapes[1]}, not {count, 1}")
    return drawn.reshape(2, count).astype(float)


def _likely_cause(tau: np.ndarray, weight: np.ndarray, edges: np.ndarray, tests: Tests) -> str:
    shares, noise = tests.observed, tests.noise + _ROUNDING
    if np.ptp(weight) == 0 and np.ptp(shares) > 4 * noise.max():
        return "equal weights for times that are not uniform"
    inside = (edges[:-1] >= tau.min() / 1.01) & (edges[1:] <= tau.max() * 1.01)
    factor = np.median(shares[inside]) if inside.any() else 0
    if not factor or (abs(shares / factor - 1) > noise / factor**0.5)[inside].any():
        return ""
    if inside.all():
        return f"weights scaled by {factor:.3g}"
    return f"times only from {tau.min():.3g} to {tau.max():.3g}; if that is meant, give the subject a `time_range`"
