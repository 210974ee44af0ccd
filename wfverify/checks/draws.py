"""Our samplers' draws against the truth."""

import math
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from wfverify.checks.context import Chunk, Context, Summary, spread, to_host
from wfverify.checks.diagnosis.symptoms import why_off_simplex
from wfverify.checks.judge import judge, marked
from wfverify.checks.measurements import Counts, Violations
from wfverify.checks.parameters import Draws, FloatName, Fraction, InnerPoint, Point, PositivePsi, Psi, Steps, Time
from wfverify.checks.sources import Continued, Sampler, Source, Stationary
from wfverify.checks.statistics.independence import of_source
from wfverify.checks.statistics.marginals import widened
from wfverify.checks.statistics.measure import OFF_SIMPLEX
from wfverify.checks.verdict import judge_law
from wfverify.processes.simplex.neutral import Method
from wfverify.report import sentences
from wfverify.results import Outcome
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Diffusion
from wfverify.truth.samples import WholeLaw


def _verdict(
    context: Context, source: Source, law: WholeLaw, draws: int, precision: Precision, **options: Any
) -> Outcome:
    outcome = judge_law(context, law, source, draws, precision, **options).explained(context)
    if outcome.unit == OFF_SIMPLEX:
        points = to_host(source(Chunk(0, min(draws, max(2**17 // law.letters, 16)), 0, context.device)))
        outcome.cause = why_off_simplex(points.astype(np.float64), precision)
    return outcome


@spread
def draw_law(
    context: Context,
    *,
    psi: Psi,
    pi: Point,
    x0: Point,
    tau: Time,
    draws: Draws = 10**6,
    method: Method = "exact",
    steps: Steps | None = None,
    dtype: FloatName = "float64",
    log: bool = False,
    mixed: bool = False,
    tolerance: Fraction = 0.0,
    plot: bool = False,
) -> Outcome:
    """Draws have the true marginal laws, tails included, and the true mixed moments."""
    sampler = Sampler(psi, pi, x0, tau, method, steps, dtype, log, mixed)
    outcome = _verdict(context, sampler, sampler.truth(), draws, sampler.precision, tolerance=tolerance, plot=plot)
    if tau == math.inf or tolerance:
        return outcome
    return marked(outcome, call="sample", variant=sentences.sampler(method, steps), tau=tau)


@spread
def griffiths_law(
    context: Context, *, psi: Psi, pi: Point, x0: Point, tau: Time, draws: Draws = 10**6, dtype: FloatName = "float64"
) -> Outcome:
    """Griffiths draws follow their own theory: the mixture over a rounded normal number of lineages."""
    sampler = Sampler(psi, pi, x0, tau, "griffiths", dtype=dtype)
    return _verdict(context, sampler, Diffusion(psi, pi, x0, tau, "griffiths"), draws, sampler.precision)


@spread
def two_steps(
    context: Context, *, psi: Psi, pi: Point, x0: Point, first: Time, second: Time, draws: Draws = 10**6
) -> Outcome:
    """Two steps give the law of one step over their joint time.

    That is the Chapman–Kolmogorov equation.
    """
    source = Continued(Sampler(psi, pi, x0, first), psi, pi, second)
    return _verdict(context, source, Diffusion(psi, pi, x0, first + second), draws, Precision.of(float))


@spread
def stationarity(context: Context, *, psi: PositivePsi, pi: Point, tau: Time, draws: Draws = 10**6) -> Outcome:
    """Points that start from Dirichlet(α) keep that law."""
    source = Continued(Stationary([psi * share for share in pi]), psi, pi, tau)
    return _verdict(context, source, Diffusion(psi, pi, pi, math.inf), draws, Precision.of(float))


@spread
def independence(
    context: Context,
    *,
    psi: Psi,
    pi: Point,
    x0: Point,
    tau: Time,
    draws: Draws = 10**6,
    method: Method = "exact",
    steps: Steps | None = None,
    dtype: FloatName = "float64",
) -> Outcome:
    """Draws are independent within a call and between calls, and no run of them comes twice."""
    measured = of_source(context, _OneGenerator(psi, pi, x0, tau, method, steps, dtype), len(pi), draws)
    return judge(*measured, significance=context.false_alarm, draws=draws)


class _OneGenerator(Sampler):
    """A chunk's second call goes on with the generator of its first, as the calls of a training loop do."""

    def generator(self, chunk: Chunk) -> np.random.Generator:
        rng = np.random.default_rng(chunk.seed & ~1)
        if chunk.seed & 1:
            self.draw(Chunk(0, 1, 0, chunk.device), rng)
        return rng


def _counts(law: Diffusion, events: list[str], counts: np.ndarray, probabilities: np.ndarray, draws: int) -> Counts:
    return Counts(counts, draws, widened(probabilities, -1, law), widened(probabilities, 1, law), name=events)


def count_ends(sampler: Sampler, chunk: Chunk) -> Summary:
    """How often each letter was lost, and then how often each was fixed."""
    x = sampler(chunk)
    lost = x == 0
    fixed = ~lost & (lost.sum(axis=1, keepdims=True) == x.shape[1] - 1)
    return {"counts": np.concatenate([to_host(lost.sum(axis=0)), to_host(fixed.sum(axis=0))])}


@spread
def loss_and_fixation(
    context: Context,
    *,
    x0: Annotated[Point, Field(max_length=64)],
    tau: Time,
    draws: Draws = 10**6,
    dtype: FloatName = "float64",
) -> Outcome:
    """Without mutation, each letter is lost, and fixed, exactly and with the true probability."""
    letters = range(len(x0))
    law = Diffusion(0, x0, x0, tau)
    vanishing = [[i] for i in letters] + [[j for j in letters if j != i] for i in letters]
    probabilities = np.concatenate([law.cdf(group, np.zeros(1)) for group in vanishing])
    counts = context.total(partial(count_ends, Sampler(0, x0, x0, tau, dtype=dtype)), draws, width=len(x0))["counts"]
    events = [f"draws {fate} letter {i}" for fate in ("had lost", "had fixed") for i in letters]
    measured = _counts(law, events, counts, probabilities, draws)
    return judge(measured, significance=context.false_alarm, draws=draws, digits=law.digits)


def _count_logs(sampler: Sampler, edges: np.ndarray, chunk: Chunk) -> Summary:
    logs = sampler.draw(chunk, sampler.generator(chunk))
    counts = [to_host((logs <= chunk.take(edge)).sum(axis=0)) for edge in edges]
    return {"counts": np.concatenate(counts), "finite": to_host(((logs > -math.inf) & (logs < math.inf)).sum())}


@spread
def log_tails(
    context: Context,
    *,
    psi: PositivePsi,
    pi: Annotated[InnerPoint, Field(max_length=64)],
    x0: Point,
    tau: Time,
    draws: Draws = 10**6,
    dtype: FloatName = "float64",
) -> Outcome:
    """Logarithms of draws stay finite and follow the true law where the draws themselves underflow."""
    law, alpha, near_zero = Diffusion(psi, pi, x0, tau), psi * np.array(pi), 1e-100
    # This near 0 the CDF is proportional to t^α.
    depths = np.array([0, 0.1, 0.3, 0.6, 1, 2, 4, 8])[:, None]
    edges = math.log(near_zero) - depths / alpha
    probabilities = np.exp(-depths) * np.concatenate([law.cdf([i], np.array([near_zero])) for i in range(len(pi))])
    summary = context.total(
        partial(_count_logs, Sampler(psi, pi, x0, tau, dtype=dtype, log=True), edges), draws, width=len(pi)
    )
    events = [f"draws had log x[{i}] ≤ {edge:.4g}" for row in edges for i, edge in enumerate(row)]
    measured = _counts(law, events, summary["counts"], probabilities.ravel(), draws)
    broken = Violations(draws * len(pi) - summary["finite"], draws * len(pi), name="logarithms are not finite")
    return judge(measured, broken, significance=context.false_alarm, draws=draws, digits=law.digits)
