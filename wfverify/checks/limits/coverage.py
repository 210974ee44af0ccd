"""The standard error of `negative_elbo`, against the spread of its estimates over many seeds."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import betaincinv, ndtri, stdtr

import wfverify
from wfverify import plots
from wfverify.checks import bounds
from wfverify.checks.context import Context
from wfverify.checks.judge import judge
from wfverify.checks.limits.cases import Processes, markov_sequences, sticky_chain
from wfverify.checks.measurements import Counts
from wfverify.checks.planted import SmallStandardError
from wfverify.results import Outcome

MISS, SLACK = 0.05, 0.015
"""How often a 95% interval should miss, give or take: Student's t is not exact for skewed losses."""


def stderr_covers(
    context: Context,
    *,
    processes: Processes,
    seeds: Annotated[int, Field(ge=50)] = 300,
) -> Outcome:
    """The ELBO's confidence intervals cover the likelihood as often as they claim."""
    levels, negative_elbo = np.linspace(0.5, 0.99, 50), context.under_test(wfverify).negative_elbo
    curves, misses, draws = [plots.curve("claimed", [0.5, 1], [0.5, 1], "dashed")], [], 0
    for process in (case.process() for case in processes):
        source = sticky_chain(process.letters, stay=0.7)
        tokens, truth = markov_sequences(source, (32, 8), context.rng)
        needed = np.empty(seeds)  # The confidence level at which each interval just covers the truth.
        for seed in range(seeds):
            estimate = negative_elbo(process, source.predict, context.take(tokens), rng=context.rng, passes=49)
            needed[seed] = 2 * stdtr(estimate.freedom, abs(estimate.mean - truth) / estimate.stderr) - 1
            draws += estimate.draws
        misses.append(np.heaviside(needed - (1 - MISS), 0).sum())  # Unlike a comparison, it keeps a NaN.
        curves.append(plots.curve(str(process), levels, np.mean(needed <= levels[:, None], axis=1)))

    # The share of misses that is rejected 99 times in 100, and how small a standard error must be to miss so often.
    p_values = bounds.binomial_p_value(np.arange(seeds), seeds, 0, MISS + SLACK)
    critical = np.argmax(p_values <= context.false_alarm / len(misses))
    rejected = betaincinv(critical, seeds - critical + 1, 0.99)
    too_small = 1 - ndtri(rejected / 2) / ndtri((MISS - SLACK) / 2)
    caption = f"{seeds} estimates for each process, from only {draws // seeds // len(misses):,} noisy letters each."
    panel = plots.panel("confidence level", "share of intervals that cover", curves)
    names = [f"the 95% intervals of {curve.label} missed the likelihood" for curve in curves[1:]]
    detectable = rejected - MISS if too_small <= 0.5 else np.inf
    return judge(
        Counts(misses, seeds, MISS, name=names, tolerance=SLACK, detectable=detectable),
        significance=context.false_alarm,
        note=f"of {seeds} intervals at 95%, these shares cover: " + ", ".join(f"{1 - n / seeds:.1%}" for n in misses),
        would_catch=SmallStandardError.described(too_small),
        level_proven=False,
        draws=draws,
        figures=[plots.figure("Coverage of the ELBO's confidence intervals", caption, panel)],
    )
