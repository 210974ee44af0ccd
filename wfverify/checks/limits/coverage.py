"""The standard error of `negative_elbo`, against the spread of its estimates over many seeds."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import betaincinv, ndtri, stdtr

from wfverify import negative_elbo
from wfverify.checks import bounds
from wfverify.checks.context import Context
from wfverify.checks.limits.cases import Processes, markov_sequences, sticky_chain
from wfverify.checks.limits.faults import Size, at_least, judged, size_of
from wfverify.results import Curve, Figure, Outcome, Plot

MISSES = (0.035, 0.065)
"""How often a 95% interval may truly miss. Student's t is not exact for skewed losses."""


def stderr_covers(
    context: Context,
    *,
    processes: Processes,
    seeds: Annotated[int, Field(ge=50)] = 300,
    fault: Literal["standard error halved"] | Size | None = None,
) -> Outcome:
    """The standard error of the ELBO is honest: its intervals cover the likelihood as often as they claim."""
    levels, shrunk = np.linspace(0.5, 0.99, 50), 0.5 if fault == "standard error halved" else 1 - size_of(fault)
    curves, misses, draws = [Curve(label="claimed", x=[0.5, 1], y=[0.5, 1], style="dashed")], [], 0
    for process in (case.process() for case in processes):
        source = sticky_chain(process.letters, stay=0.7)
        (tokens, truth), needed = markov_sequences(source, (32, 8), context.rng), np.empty(seeds)
        for seed in range(seeds):
            estimate = negative_elbo(process, source.predict, context.take(tokens), rng=context.rng, passes=49)
            score = abs(estimate.mean - truth) / (estimate.stderr * shrunk)
            needed[seed] = 2 * stdtr(estimate.freedom, score) - 1
            draws += estimate.draws
        misses.append(int(np.sum(needed > 0.95)))
        curves.append(Curve(label=str(process), x=[*levels], y=[*np.mean(needed <= levels[:, None], axis=1)]))
    alarm = context.false_alarm / len(misses)
    first_refused = np.argmax(bounds.binomial_p_value(np.arange(seeds), seeds, 0, MISSES[1]) <= alarm)
    # The share of misses that is refused 99 times in 100, and how small a standard error must be to miss so often.
    refused = betaincinv(first_refused, seeds - first_refused + 1, 0.99)
    too_small = 1 - ndtri(refused / 2) / ndtri(MISSES[0] / 2)
    covers = bool(bounds.binomial_p_value(misses, seeds, *MISSES).min() > alarm)
    figure = Figure(
        title="The standard error is honest",
        caption=f"{seeds} estimates for each process, from only {draws // seeds // len(misses):,} noisy letters each.",
        panels=[Plot(x_label="confidence level", y_label="share of intervals that cover", curves=curves)],
    )
    outcome = Outcome(
        passed=covers,
        inconclusive=covers and bool(too_small > 0.5),
        summary=f"of {seeds} intervals at 95%, these shares cover: "
        + ", ".join(f"{1 - n / seeds:.1%}" for n in misses),
        error=max(misses) / seeds,
        tolerance=MISSES[1],
        noise=float(first_refused / seeds - MISSES[1]),
        smallest_fault=float(refused),
        unit="share of intervals that miss",
        would_catch=f"a standard error too small by {at_least(too_small)} of itself",
        tests=["binomial test of each process's count of misses"],
        draws=draws,
        figures=[figure],
    )
    return judged(outcome, fault)
