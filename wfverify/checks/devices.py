"""Numba against CuPy, point by point."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import gammaincinv
from scipy.stats import binom

from wfverify.checks.case import wright_fisher
from wfverify.checks.context import Chunk, Context, Summary, to_host
from wfverify.checks.draws import Method
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Counts, Values
from wfverify.checks.parameters import (
    Draws,
    FloatName,
    InnerPoint,
    Point,
    Positive,
    PositivePsi,
    Psi,
    Several,
    Steps,
    Time,
)
from wfverify.checks.sources import Sampler
from wfverify.results import Outcome

# Rounding may flip an acceptance test or a lineage count, and so change one point. It does so about as often as
# a uniform number falls within rounding of a threshold, which these shares exceed many times over.
CLOSE = {"float64": 1e-9, "float32": 1e-3}
MOST_FLIPPED = {"float64": 1e-8, "float32": 1e-4}


def _count_differences(sampler: Sampler, chunk: Chunk) -> Summary:
    on_gpu, on_cpu = sampler(chunk), chunk.take(sampler(replace(chunk, device="cpu")))
    close = (
        abs(on_gpu - on_cpu) <= CLOSE[sampler.dtype] * (on_cpu + (sampler.method == "sde")) + sampler.precision.absolute
    )
    return {"different": to_host((~close.all(axis=1)).sum())}


def same_draws(
    context: Context,
    *,
    psi: Psi,
    pi: Point,
    x0: Point,
    tau: Time,
    points: Draws = 200_000,
    method: Method = "exact",
    steps: Steps | None = None,
    dtype: FloatName = "float64",
    log: bool = False,
    mixed: bool = False,
) -> Outcome:
    """One seed gives the same points on the GPU as on the CPU, up to rounding and a rare flipped rejection."""
    _require_gpu(context)
    sampler = Sampler(psi, pi, x0, tau, method, steps, dtype, log, mixed)
    different = int(context.total(partial(_count_differences, sampler), points, width=len(pi))["different"])
    share = min(MOST_FLIPPED[dtype] * len(pi), 0.5)
    # So few points may differ that their count is Poisson, and a far smaller share is detected than usual.
    detectable = gammaincinv(binom.isf(context.false_alarm / 2, points, share) + 1, 0.99) / points
    name, unit = f"points differed by more than {CLOSE[dtype]:g} of their size", "excess share of points that differ"
    measured = Counts(different, points, 0, share, name=name, unit=unit, detectable=detectable, underpowered_at=1)
    return judge(measured, significance=context.false_alarm, draws=points, note=f"{different:,} {name}")


def same_values(
    context: Context, *, psi: PositivePsi, pi: InnerPoint, taus: Several[Time], tolerance: Positive = 1e-10
) -> Outcome:
    """The evidence and μ are the same on the GPU as on the CPU, up to rounding."""
    _require_gpu(context)
    wf, tau = wright_fisher(psi, pi), np.array(taus)[:, None]
    x = np.random.default_rng(0).dirichlet(np.full(len(pi), 0.3), (len(taus), 256))
    measured = []
    for name in ("log_evidence", "mean_lineages"):
        on_gpu, on_cpu = to_host(getattr(wf, name)(context.take(x), context.take(tau))), getattr(wf, name)(x, tau)
        measured.append(Values(on_gpu, on_cpu, name=f"{name} on the GPU", tau=tau[..., None], tolerance=tolerance))
    return judge(*measured, significance=context.false_alarm)


def _require_gpu(context: Context) -> None:
    if context.device != "gpu":
        raise ValueError("this check compares the GPU with the CPU, and needs --device gpu")
