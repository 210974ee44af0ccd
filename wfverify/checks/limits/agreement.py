"""Claim 1: with the exact predictor, every process's negative ELBO is the data's negative log-likelihood."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from wfverify import MarkovChain, negative_elbo, plots
from wfverify.checks.bounds import student
from wfverify.checks.context import Context
from wfverify.checks.judge import judge
from wfverify.checks.limits.cases import (
    NATS,
    Ergodic,
    Processes,
    ZipfText,
    markov_sequences,
    sticky_chain,
    uneven_letters,
)
from wfverify.checks.limits.quadrature import NEGLIGIBLE, Quadrature
from wfverify.checks.measurements import Estimates, Values
from wfverify.checks.parameters import Draws, Positive
from wfverify.checks.planted import ScaledLoss
from wfverify.processes.protocol import Process
from wfverify.results import Outcome
from wfverify.truth.nodes import nodes_of

TOLERANCE = 1e-6
LEAST_PASSES = 8
MOST_CHAIN_LETTERS = 1024


def elbo_by_quadrature(
    context: Context,
    *,
    process: Ergodic,
    tau_min: Positive | None = None,
    tau_max: Positive | None = None,
) -> Outcome:
    """With the exact predictor, the negative ELBO of one letter is its negative log-probability."""
    (built,) = _built([process], MOST_CHAIN_LETTERS)
    probabilities = uneven_letters(built.letters)
    source = MarkovChain(np.tile(probabilities, (built.letters, 1)))
    start, end = tau_min or built.time_range[0], tau_max or 1.5 * built.time_range[1]
    (found,), (reconstruction,) = Quadrature(context, built, source.predict).negative_elbos([start], end)
    truth, against = -np.log(probabilities), "−log q"
    if tau_max is not None:
        # Cut short, the model starts from the prior in place of the noised data, and the bound pays for just that.
        law = nodes_of(built, end)
        kept = law.probabilities.max(axis=0) > NEGLIGIBLE
        truth = truth + law.probabilities[:, kept] @ np.log(
            probabilities @ law.probabilities[:, kept] / law.prior[kept]
        )
        against += " plus the prior's mismatch"
    prior = built.prior_kl(np.arange(built.letters), end)
    integral = found - reconstruction - prior
    terms = {"at τ_min": reconstruction, "integral": integral, "at τ_max": prior}
    columns = {"letter": np.arange(built.letters), **terms, "negative ELBO": found, "truth": truth}
    title = f"{built}: one letter, τ from {start:.3g} to {end:.3g}"
    caption = f"The three terms should add up to {against}, for a letter of probability q."
    table = plots.table(title, caption, {name: values[:4] for name, values in columns.items()})
    outcome = judge(
        Values(found, truth, name="the negative ELBO of letter {}".format, tolerance=TOLERANCE, scale=1, unit=NATS),
        significance=context.false_alarm,
        note=f"{built} was compared with {against}",
        tables=[table] if tau_max else [],
    )
    outcome.would_catch = ScaledLoss.described(outcome.smallest_fault, integral.max())
    return outcome


def elbo_of_sequences(
    context: Context,
    *,
    processes: Processes,
    draws: Draws = 2_000_000,
    largest_stderr: Positive = 0.003,
) -> Outcome:
    """With the forward–backward predictor, the negative ELBO of Markov sequences is their negative log-likelihood."""
    built = _built(processes, MOST_CHAIN_LETTERS)
    source = sticky_chain(built[0].letters, stay=0.7)
    data = markov_sequences(source, (256, 64), context.rng)
    return _agreement(context, built, source.predict, *data, draws, largest_stderr)


def elbo_at_text_size(
    context: Context,
    *,
    processes: Processes,
    draws: Draws = 8192,
    largest_stderr: Positive = 0.3,
) -> Outcome:
    """With an alphabet as large as a language model's, the negative ELBO is still the negative log-likelihood."""
    built = _built(processes)
    source = ZipfText(built[0].letters, stay=0.3)
    data = source.sequences((128, 4), context.rng)
    return _agreement(context, built, source.predict, *data, draws, largest_stderr)


def _built(names: Processes, most_letters: float = math.inf) -> list[Process]:
    built = [name.process() for name in names]
    if len({process.letters for process in built}) > 1:
        raise ValueError("processes must all have the same number of letters, since they score the same sequences")
    if built[0].letters > most_letters:
        raise ValueError(f"this check takes up to {most_letters} letters; use elbo_at_text_size for {built[0].letters}")
    return built


def _agreement(
    context: Context,
    built: list[Process],
    predictor: Callable[[Any], Any],
    tokens: np.ndarray,
    truth: float,
    draws: int,
    largest_stderr: float,
) -> Outcome:
    passes = max(math.ceil(draws / tokens.size), LEAST_PASSES)
    estimates = [
        negative_elbo(context.under_test(process), predictor, context.take(tokens), rng=context.rng, passes=passes)
        for process in built
    ]
    # Half as much again as the critical distance leaves room for the estimate's own error.
    detectable = [1.5 * student(each.freedom, context.false_alarm / len(built)) * each.stderr for each in estimates]
    tests = [
        Estimates(
            each.mean,
            each.stderr,
            each.freedom,
            truth,
            name=f"the negative ELBO of {process}",
            unit=NATS,
            detectable=size if each.stderr <= largest_stderr else math.inf,
        )
        for process, each, size in zip(built, estimates, detectable, strict=True)
    ]
    curves = [plots.curve("negative log-likelihood", [0.5, len(built) + 0.5], truth, "dashed")]
    for x, (process, each) in enumerate(zip(built, estimates, strict=True), 1):
        low, high = each.mean - 2 * each.stderr, each.mean + 2 * each.stderr
        curves.append(plots.curve(f"{x}: {process}", [x], each.mean, "points", low=[low], high=[high]))
    caption = "Each process scores the same sequences with the exact predictor. Bars are two standard errors."
    stderr = np.max([each.stderr for each in estimates])
    share = np.max(np.divide(detectable, [each.diffusion for each in estimates]))
    return judge(
        *tests,
        significance=context.false_alarm,
        note=f"the likelihood is {truth:.4f} nats a letter, and standard errors reach {stderr:.2g}",
        # A loss that is scaled up has its standard error scaled up too.
        would_catch=ScaledLoss.described(share, 1 - share),
        draws=sum(each.draws for each in estimates),
        figures=[plots.figure("Negative ELBOs against the likelihood", caption, plots.panel("process", NATS, curves))],
    )
