"""The standard error of `negative_elbo`, against the spread of its estimates over many seeds."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import stdtr

from wfverify import negative_elbo
from wfverify.checks import bounds
from wfverify.checks.context import Context
from wfverify.checks.limits.agreement import Cases
from wfverify.checks.limits.cases import sticky_chain
from wfverify.checks.limits.faults import judged
from wfverify.results import Curve, Figure, Outcome, Plot

MISSES = (0.035, 0.065)
"""How often a 95% interval may truly miss. Student's t is not exact for skewed losses."""


def stderr_covers(
    context: Context,
    *,
    processes: Cases,
    seeds: Annotated[int, Field(ge=50)] = 300,
    fault: Literal["standard error halved"] | None = None,
) -> Outcome:
    """The standard error of the ELBO is honest: its intervals cover the likelihood as often as they claim."""
    levels = np.linspace(0.5, 0.99, 50)
    curves, misses, draws = [Curve(label="claimed", x=[0.5, 1], y=[0.5, 1], style="dashed")], [], 0
    for process in (case.build() for case in processes):
        source = sticky_chain(process.letters, stay=0.7)
        tokens = source.sample((8, 8), rng=context.rng)
        truth, needed = source.negative_log_likelihood(tokens), np.empty(seeds)
        for seed in range(seeds):
            estimate = negative_elbo(process, source.predict, context.take(tokens), rng=context.rng, passes=49)
            score = abs(estimate.mean - truth) / (estimate.stderr / (2 if fault else 1))
            needed[seed] = 2 * stdtr(estimate.freedom, score) - 1
            draws += estimate.draws
        misses.append(int(np.sum(needed > 0.95)))
        curves.append(Curve(label=str(process), x=[*levels], y=[*np.mean(needed <= levels[:, None], axis=1)]))
    alarm = context.false_alarm / len(misses)
    first_refused = np.argmax(bounds.binomial_p_value(np.arange(seeds), seeds, 0, MISSES[1]) <= alarm)
    figure = Figure(
        title="The standard error is honest",
        caption=f"{seeds} estimates for each process, from only {draws // seeds // len(misses):,} noisy letters each.",
        panels=[Plot(x_label="confidence level", y_label="share of intervals that cover", curves=curves)],
    )
    outcome = Outcome(
        passed=bool(bounds.binomial_p_value(misses, seeds, *MISSES).min() > alarm),
        summary=f"of {seeds} intervals at 95%, these shares cover: "
        + ", ".join(f"{1 - n / seeds:.1%}" for n in misses),
        would_catch=f"intervals that cover {1 - first_refused / seeds:.0%} of the time",
        draws=draws,
        figures=[figure],
    )
    return judged(outcome, fault)
