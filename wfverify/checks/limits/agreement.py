"""Claim 1: with the exact predictor, every process's negative ELBO is the data's negative log-likelihood."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from wfverify import MarkovChain, negative_elbo
from wfverify.checks.context import Context
from wfverify.checks.limits.cases import Case, standard_errors, sticky_chain
from wfverify.checks.limits.faults import ProcessFault, judged, plant
from wfverify.checks.limits.laws import law_of
from wfverify.checks.limits.quadrature import NEGLIGIBLE, Quadrature
from wfverify.checks.parameters import Draws, Positive
from wfverify.results import Curve, Figure, Outcome, Plot, Table

Cases = Annotated[list[Case], Field(min_length=1)]
TOLERANCE = 1e-6
SEQUENCES, LENGTH = 256, 64


def elbo_by_quadrature(
    context: Context,
    *,
    process: Case,
    tau_min: Positive | None = None,
    tau_max: Positive | None = None,
    fault: ProcessFault | None = None,
) -> Outcome:
    """With the exact predictor, the negative ELBO of one letter is its negative log-probability."""
    built = process.build()
    chances = np.arange(1, built.letters + 1) / math.comb(built.letters + 1, 2)
    source = MarkovChain(np.tile(chances, (built.letters, 1)))
    start, end = tau_min or built.time_range[0], tau_max or 1.5 * built.time_range[1]
    (found,), (reconstruction,) = Quadrature(context, built, source.predict, fault=fault).negative_elbos([start], end)
    truth, against = -np.log(chances), "−log q"
    if tau_max is not None:
        # Cut short, the model starts from the prior in place of the noised data, and the bound pays for just that.
        law = law_of(built, end)
        kept = law.chances.max(axis=0) > NEGLIGIBLE
        truth = truth + law.chances[:, kept] @ np.log(chances @ law.chances[:, kept] / law.prior[kept])
        against += " plus the prior's mismatch"
    error = float(np.abs(found - truth).max())
    prior = built.prior_kl(np.arange(built.letters), end)
    table = Table(
        title=f"{built}: one letter, τ from {start:.3g} to {end:.3g}",
        caption=f"The three terms add up to {against}, for a letter of probability q.",
        columns=["letter", "at τ_min", "integral", "at τ_max", "negative ELBO", "truth"],
        rows=[
            [letter, *map(float, row)]
            for letter, row in enumerate(np.c_[reconstruction, found - reconstruction - prior, prior, found, truth][:4])
        ],
    )
    outcome = Outcome(
        passed=error <= TOLERANCE,
        summary=f"{built}: within {error:.1e} nats of {against}, for every letter",
        error=error,
        tolerance=TOLERANCE,
        deterministic=True,
        would_catch="a loss off by 2 parts in a million",
        tables=[table] if tau_max else [],
    )
    return judged(outcome, fault)


def elbo_of_sequences(
    context: Context,
    *,
    processes: Cases,
    draws: Draws = 2_000_000,
    largest_stderr: Positive = 0.003,
    fault: ProcessFault | None = None,
) -> Outcome:
    """With the forward–backward predictor, the negative ELBO of Markov sequences is their negative log-likelihood."""
    built = [case.build() for case in processes]
    if len({process.letters for process in built}) > 1:
        raise ValueError("processes must all have the same number of letters, since they score the same sequences")
    source = sticky_chain(built[0].letters, stay=0.7)
    tokens = source.sample((SEQUENCES, LENGTH), rng=context.rng)
    truth, passes = source.negative_log_likelihood(tokens), max(math.ceil(draws / tokens.size), 8)
    estimates = [
        negative_elbo(plant(process, fault), source.predict, context.take(tokens), rng=context.rng, passes=passes)
        for process in built
    ]
    means, stderrs = np.array([(estimate.mean, estimate.stderr) for estimate in estimates]).T
    allowed = stderrs * [standard_errors(context.false_alarm / len(built), each.freedom) for each in estimates]
    worst = int(np.argmax(np.abs(means - truth) / allowed))
    positions = [float(index + 1) for index in range(len(built))]
    curves = [
        Curve(
            label=f"{x:.0f}: {process}",
            x=[x],
            y=[mean],
            low=[mean - 2 * error],
            high=[mean + 2 * error],
            style="points",
        )
        for x, process, mean, error in zip(positions, built, means, stderrs, strict=True)
    ]
    likelihood = Curve(label="negative log-likelihood", x=[0.5, len(built) + 0.5], y=[truth, truth], style="dashed")
    figure = Figure(
        title="The ELBOs agree",
        caption="Each process scores the same sequences with the exact predictor. Bars are two standard errors.",
        panels=[Plot(x_label="process", y_label="nats a letter", curves=[likelihood, *curves])],
    )
    outcome = Outcome(
        passed=bool((np.abs(means - truth) <= allowed).all() and stderrs.max() <= largest_stderr),
        summary=(
            f"likelihood {truth:.4f} nats a letter; {built[worst]} gives {means[worst]:.4f} ± {stderrs[worst]:.4f}"
            + (f", the furthest of {len(built)}" if len(built) > 1 else "")
            + (f"; a standard error is over {largest_stderr:g}" if stderrs.max() > largest_stderr else "")
        ),
        error=float(abs(means[worst] - truth)),
        tolerance=float(allowed[worst]),
        would_catch=f"a bias of {1.5 * allowed.max():.3f} nats a letter",
        draws=sum(estimate.draws for estimate in estimates),
        figures=[figure],
    )
    return judged(outcome, fault)
