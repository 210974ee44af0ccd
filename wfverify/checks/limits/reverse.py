"""Claim 5: a reverse step is exact for independent positions, and of order 1 for sequences."""

import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy.linalg import expm

import wfverify
from wfverify import plots
from wfverify.checks.bounds import student
from wfverify.checks.context import Context, to_host
from wfverify.checks.judge import judge
from wfverify.checks.limits.cases import Ergodic, StepCounts, sticky_chain, uneven_letters
from wfverify.checks.measurements import Estimates
from wfverify.checks.parameters import Draws, Positive
from wfverify.checks.planted import RandomLetters, StuckPositions
from wfverify.reference.parameters import Parameters
from wfverify.results import Outcome
from wfverify.truth.nodes import nodes_of

LENGTH = 16
ORDER_TOLERANCE = 0.25
"""For higher-order terms, which change the error's slope at step counts small enough to measure it by draws."""


def reverse_steps(
    context: Context,
    *,
    process: Ergodic,
    steps: StepCounts,
    draws: Annotated[Draws, Field(ge=100 * LENGTH)] = 100_000,
) -> Outcome:
    """Generated sequences approach the source, with an error that falls at the declared order or faster."""
    built, sequences = process.process(), draws // LENGTH
    letters, source = built.letters, sticky_chain(built.letters, stay=0.9)
    truth = (source.initial[:, None] * source.transition).ravel()
    distances, errors, generate = [], [], context.under_test(wfverify).generate
    for count in steps:
        options: dict[str, Any] = {"steps": count, "rng": context.rng, "like": context.take(0)}
        tokens = to_host(generate(context.under_test(built), source.predict, (sequences, LENGTH), **options))
        pairs = tokens[:, :-1] * letters + tokens[:, 1:]
        # Steps treat positions as independent, which breaks runs. So the error shows as too few equal neighbours.
        repeats = np.mean(tokens[:, :-1] == tokens[:, 1:], axis=1)
        distances.append(truth[:: letters + 1].sum() - repeats.mean())
        errors.append(repeats.std(ddof=1) / np.sqrt(sequences))
    level = context.false_alarm / (len(steps) + truth.size)
    found, margin = np.array(distances), student(sequences - 1, level) * np.array(errors)

    span = np.log(steps[-1] / steps[0])
    order = np.log(abs(found[0] / found[-1])) / span
    order_error = np.hypot(*(np.array(errors) / found)[[0, -1]]) / span
    fall = np.exp(-span * (built.reverse_order - ORDER_TOLERANCE))
    # The most that the true error can be at the finest step, if it falls at the declared order from the coarsest.
    tolerance = (abs(found[0]) + margin[0]) * fall
    allowed = tolerance + margin[-1]

    # Letters drawn at random break runs at every number of steps, and so widen the margins and what is allowed.
    random = np.geomspace(1e-4, 1, 200)[:, None]
    equal = truth[:: letters + 1].sum() - found
    more = (1 - (1 - random) ** 2) * (equal - 1 / letters)
    wider = margin * np.sqrt(1 + 2 * more / (1 - equal))
    seen = (found + more - 1.5 * wider)[:, -1] > (np.abs(found) + more + 1.5 * wider)[:, 0] * fall

    # Nothing else may be wrong: at the finest step, no pair of letters is further off than the runs may be.
    shares = np.stack([np.mean(pairs == pair, axis=1) for pair in range(truth.size)])
    stderrs = np.sqrt(np.maximum(shares.var(axis=1, ddof=1), truth / LENGTH) / sequences)
    powered = allowed < abs(found[0]) and seen.any()

    size, bar = np.abs(found), 2 * np.array(errors)
    low, theory = np.maximum(size - bar, size / 10), size[0] * (steps[0] / np.array(steps)) ** built.reverse_order
    curves = [
        plots.curve("measured, ± 2 standard errors", steps, size, "points", low=low, high=size + bar),
        plots.curve(f"order {built.reverse_order}", steps, theory, "dashed"),
    ]
    panel = plots.panel("steps", "shortfall of equal neighbours", curves, log="xy")
    caption = "Sequences generated with the exact predictor should approach the source with more steps."
    shortfall = Estimates(
        found[-1],
        errors[-1],
        sequences - 1,
        0,
        name=f"the shortfall of equal neighbours at {steps[-1]} steps",
        unit="share of equal neighbours",
        tolerance=tolerance,
        detectable=found[-1] + more[seen.argmax(), -1] if powered else math.inf,
    )
    names = [f"the frequency of the pair {divmod(pair, letters)}" for pair in range(truth.size)]
    return judge(
        shortfall,
        Estimates(shares.mean(axis=1), stderrs, sequences - 1, truth, name=names, tolerance=allowed, weight=truth.size),
        significance=level * (1 + truth.size),  # The rest went into `margin`.
        note=(
            f"{built}: the error goes from {found[0]:.4f} at {steps[0]} steps to {found[-1]:.4f} at {steps[-1]}: "
            f"order {order:.2f} ± {order_error:.2f}, declared {built.reverse_order}"
        ),
        would_catch=RandomLetters.described(random[seen.argmax(), 0] if powered else math.inf),
        draws=sequences * LENGTH * len(steps),
        figures=[plots.figure(f"Reverse steps of {built}", caption, panel)],
    )


def long_reverse_step(
    context: Context,
    *,
    process: Ergodic,
    tau: Positive = 1.0,
    earlier: Positive = 0.2,
    draws: Annotated[Draws, Field(ge=1000, le=10**7)] = 200_000,
) -> Outcome:
    """For independent positions, one reverse step of any length gives the true joint law of its two ends."""
    if earlier >= tau:
        raise ValueError(f"earlier must be below tau; got {earlier:g} and {tau:g}")
    built = process.process()
    probabilities = uneven_letters(built.letters)
    nodes = nodes_of(built, earlier)
    state = built.noise(context.take(context.rng.choice(built.letters, draws, p=probabilities)), tau, rng=context.rng)
    seen, given = context.under_test(built).observe(state, tau), Parameters.of(built)
    before = _vectors(given, to_host(seen.reverse_step(context.take(np.log(probabilities)), earlier, rng=context.rng)))
    now = _vectors(given, to_host(state))

    # Given the earlier state the later one has a mean that is linear in it, so the law at `earlier` gives the truth.
    points = _vectors(given, nodes.states)
    truth = probabilities @ nodes.probabilities @ _joint_features(points, points @ _mean_map(given, tau - earlier))
    features = _joint_features(before, now)
    stderrs = features.std(axis=0, ddof=1) / math.sqrt(draws)
    name = f"joint moment {{}} of {built} at τ = {earlier:g} and {tau:g}".format
    moments = Estimates(features.mean(axis=0), stderrs, draws - 1, truth, name=name, tolerance=1e-9)
    # Positions that do not move shift the moments in proportion to their share, and widen the standard errors a little.
    detectable = 1.6 * (moments.tested(context.false_alarm).noise + 1e-9)
    share = 1 / np.max(np.abs(_joint_features(now, now).mean(axis=0) - truth) / detectable)
    return judge(
        replace(moments, unit="gap in a moment", underpowered_at=math.inf if share < 1 else 0),
        significance=context.false_alarm,
        would_catch=StuckPositions.described(share if share < 1 else math.inf),
        draws=draws,
    )


def _vectors(given: Parameters, states: np.ndarray) -> np.ndarray:
    """Frequencies, or the Gaussian's points."""
    return np.eye(given.states)[states] if states.ndim == 1 else states / given.copies


def _mean_map(given: Parameters, duration: float) -> np.ndarray:
    """The matrix that takes such a vector to its mean a while later."""
    if given.kind == "Gaussian":
        return math.exp(-duration) * np.eye(given.embedding.shape[1])
    if given.kind in ("Moran", "WrightFisher"):
        return expm(duration * given.psi / 2 * (given.pi - np.eye(given.letters)))
    return expm(duration * given.rate_matrix)


def _joint_features(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Fourier features of the earlier state's first and last coordinates, alone and times those of the later one."""
    phases = (before[:, [0, -1], None] * [1, 3]).reshape(len(before), -1)
    waves = np.c_[np.cos(phases), np.sin(phases)]
    return np.c_[waves, waves * now[:, :1], waves * now[:, -1:]]
