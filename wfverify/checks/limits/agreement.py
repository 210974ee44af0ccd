"""Claim 1: with the exact predictor, every process's negative ELBO is the data's negative log-likelihood."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from wfverify import MarkovChain, negative_elbo
from wfverify.checks.context import Context
from wfverify.checks.limits.cases import Forgetful, Processes, ZipfText, markov_sequences, standard_errors, sticky_chain
from wfverify.checks.limits.faults import ProcessFault, judged, loss_off_by, plant
from wfverify.checks.limits.quadrature import NEGLIGIBLE, Quadrature
from wfverify.checks.parameters import Draws, Positive
from wfverify.processes.protocol import Process
from wfverify.results import Curve, Figure, Outcome, Plot, Table
from wfverify.truth.nodes import nodes_of

TOLERANCE = 1e-6
NATS = "nats a letter"
LEAST_PASSES = 8
MOST_CHAIN_LETTERS = 1024


def elbo_by_quadrature(
    context: Context,
    *,
    process: Forgetful,
    tau_min: Positive | None = None,
    tau_max: Positive | None = None,
    fault: ProcessFault | None = None,
) -> Outcome:
    """With the exact predictor, the negative ELBO of one letter is its negative log-probability."""
    (built,) = _built([process], MOST_CHAIN_LETTERS)
    chances = np.arange(1, built.letters + 1) / math.comb(built.letters + 1, 2)
    source = MarkovChain(np.tile(chances, (built.letters, 1)))
    start, end = tau_min or built.time_range[0], tau_max or 1.5 * built.time_range[1]
    (found,), (reconstruction,) = Quadrature(context, built, source.predict, fault=fault).negative_elbos([start], end)
    truth, against = -np.log(chances), "−log q"
    if tau_max is not None:
        # Cut short, the model starts from the prior in place of the noised data, and the bound pays for just that.
        law = nodes_of(built, end)
        kept = law.chances.max(axis=0) > NEGLIGIBLE
        truth = truth + law.chances[:, kept] @ np.log(chances @ law.chances[:, kept] / law.prior[kept])
        against += " plus the prior's mismatch"
    error = float(np.abs(found - truth).max())
    prior = built.prior_kl(np.arange(built.letters), end)
    integral = found - reconstruction - prior
    table = Table(
        title=f"{built}: one letter, τ from {start:.3g} to {end:.3g}",
        caption=f"The three terms add up to {against}, for a letter of probability q.",
        columns=["letter", "at τ_min", "integral", "at τ_max", "negative ELBO", "truth"],
        rows=[
            [letter, *map(float, row)]
            for letter, row in enumerate(np.c_[reconstruction, integral, prior, found, truth][:4])
        ],
    )
    outcome = Outcome(
        passed=error <= TOLERANCE,
        summary=f"{built}: within {error:.1e} nats of {against}, for every letter",
        error=error,
        tolerance=TOLERANCE,
        deterministic=True,
        smallest_fault=TOLERANCE + error,
        unit=NATS,
        would_catch=loss_off_by((TOLERANCE + error) / integral.max()),
        tables=[table] if tau_max else [],
    )
    return judged(outcome, fault)


def elbo_of_sequences(
    context: Context,
    *,
    processes: Processes,
    draws: Draws = 2_000_000,
    largest_stderr: Positive = 0.003,
    fault: ProcessFault | None = None,
) -> Outcome:
    """With the forward–backward predictor, the negative ELBO of Markov sequences is their negative log-likelihood."""
    built = _built(processes, MOST_CHAIN_LETTERS)
    source = sticky_chain(built[0].letters, stay=0.7)
    data = markov_sequences(source, (256, 64), context.rng)
    return _agreement(context, built, source.predict, *data, draws, largest_stderr, fault)


def elbo_at_text_size(
    context: Context,
    *,
    processes: Processes,
    draws: Draws = 8192,
    largest_stderr: Positive = 0.3,
    fault: ProcessFault | None = None,
) -> Outcome:
    """With an alphabet as large as a language model's, the negative ELBO is still the negative log-likelihood."""
    built = _built(processes)
    source = ZipfText(built[0].letters, stay=0.3)
    data = source.sequences((128, 4), context.rng)
    return _agreement(context, built, source.predict, *data, draws, largest_stderr, fault)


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
    fault: ProcessFault | None,
) -> Outcome:
    passes = max(math.ceil(draws / tokens.size), LEAST_PASSES)
    estimates = [
        negative_elbo(plant(process, fault), predictor, context.take(tokens), rng=context.rng, passes=passes)
        for process in built
    ]
    means, stderrs = np.array([(estimate.mean, estimate.stderr) for estimate in estimates]).T
    allowed = stderrs * [standard_errors(context.false_alarm / len(built), each.freedom) for each in estimates]
    worst = int(np.argmax(np.abs(means - truth) / allowed))
    agree, blurred = bool((np.abs(means - truth) <= allowed).all()), bool(stderrs.max() > largest_stderr)
    # Half as much again leaves room for the estimate's own error. A loss that is scaled scales that error too.
    share = float(np.max(1.5 * allowed / [estimate.diffusion for estimate in estimates]))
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
        panels=[Plot(x_label="process", y_label=NATS, curves=[likelihood, *curves])],
    )
    outcome = Outcome(
        passed=agree,
        inconclusive=agree and blurred,
        summary=(
            f"likelihood {truth:.4f} nats a letter; {built[worst]} gives {means[worst]:.4f} ± {stderrs[worst]:.4f}"
            + (f", the furthest of {len(built)}" if len(built) > 1 else "")
            + (f"; too few draws for a standard error of {largest_stderr:g}" if blurred else "")
        ),
        error=float(abs(means[worst] - truth)),
        tolerance=0,
        noise=float(allowed[worst]),
        smallest_fault=float(1.5 * allowed.max()),
        unit=NATS,
        would_catch=loss_off_by(share / (1 - share) if share < 1 else math.inf),
        tests=["Student's t test of each process's mean over independent passes"],
        draws=sum(estimate.draws for estimate in estimates),
        figures=[figure],
    )
    return judged(outcome, fault)
