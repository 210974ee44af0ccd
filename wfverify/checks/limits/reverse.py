"""Claim 5: a reverse step is exact for independent positions, and of order 1 for sequences."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy.linalg import expm

from wfverify import generate
from wfverify.checks.case import ProcessCase
from wfverify.checks.context import Context, to_host
from wfverify.checks.limits.cases import Forgetful, StepCounts, standard_errors, sticky_chain
from wfverify.checks.limits.faults import Size, at_least, judged, plant, size_of
from wfverify.checks.parameters import Draws, Positive
from wfverify.results import Curve, Figure, Outcome, Plot
from wfverify.truth.nodes import nodes_of

Fault = Literal["evidence twice"] | Size
LENGTH = 16
ORDER_TOLERANCE = 0.25
"""For higher-order terms, which bend the error's slope at step counts small enough to measure it by draws."""


def reverse_steps(
    context: Context,
    *,
    process: Forgetful,
    steps: StepCounts,
    draws: Annotated[Draws, Field(ge=100 * LENGTH)] = 100_000,
    fault: Fault | None = None,
) -> Outcome:
    """Generated sequences approach the source, with an error that falls at the declared order or faster."""
    built, sequences = process.process(), draws // LENGTH
    letters, source = built.letters, sticky_chain(built.letters, stay=0.9)
    truth = (source.initial[:, None] * source.transition).ravel()
    distances, errors = [], []
    for count in steps:
        shape, planted = (sequences, LENGTH), plant(built, fault if isinstance(fault, str) else None)
        tokens = to_host(generate(planted, source.predict, shape, steps=count, rng=context.rng, like=context.take(0)))
        tokens = np.where(context.rng.random(shape) < size_of(fault), context.rng.integers(letters, size=shape), tokens)
        pairs = tokens[:, :-1] * letters + tokens[:, 1:]
        # Steps treat positions as independent, which breaks runs. So the error shows as too few equal neighbours.
        repeats = np.mean(tokens[:, :-1] == tokens[:, 1:], axis=1)
        distances.append(truth[:: letters + 1].sum() - repeats.mean())
        errors.append(repeats.std(ddof=1) / np.sqrt(sequences))
    width = standard_errors(context.false_alarm / (len(steps) + truth.size), sequences - 1)
    found, margin = np.array(distances), width * np.array(errors)

    span = np.log(steps[-1] / steps[0])
    order = np.log(abs(found[0] / found[-1])) / span
    order_error = np.hypot(*(np.array(errors) / found)[[0, -1]]) / span
    fall = np.exp(-span * (built.reverse_order - ORDER_TOLERANCE))
    allowed = (abs(found[0]) + margin[0]) * fall + margin[-1]

    # Letters drawn at random break runs at every number of steps, and so widen the margins and what is allowed.
    random = np.geomspace(1e-4, 1, 200)[:, None]
    equal = truth[:: letters + 1].sum() - found
    more = (1 - (1 - random) ** 2) * (equal - 1 / letters)
    wider = margin * np.sqrt(1 + 2 * more / (1 - equal))
    seen = (found + more - 1.5 * wider)[:, -1] > (np.abs(found) + more + 1.5 * wider)[:, 0] * fall

    # Nothing else may be wrong: at the finest step, no pair of letters is further off than the runs may be.
    shares = np.stack([np.mean(pairs == pair, axis=1) for pair in range(truth.size)])
    slack = width * np.sqrt(np.maximum(shares.var(axis=1, ddof=1), truth / LENGTH) / sequences)
    whole = bool((np.abs(shares.mean(axis=1) - truth) <= allowed + slack).all())

    holds, visible = bool(abs(found[-1]) <= allowed and whole), bool(allowed < abs(found[0]) and seen.any())

    sizes = np.array(steps, dtype=float)
    curves = [
        Curve(
            label="measured, ± 2 standard errors",
            x=[*sizes],
            y=[*np.abs(found)],
            low=[*np.maximum(np.abs(found) - 2 * np.array(errors), np.abs(found) / 10)],
            high=[*(np.abs(found) + 2 * np.array(errors))],
            style="points",
        ),
        Curve(
            label=f"order {built.reverse_order}",
            x=[*sizes],
            y=[*(abs(found[0]) * (sizes[0] / sizes) ** built.reverse_order)],
            style="dashed",
        ),
    ]
    plot = Plot(x_label="steps", y_label="shortfall of equal neighbours", log_x=True, log_y=True, curves=curves)
    outcome = Outcome(
        passed=holds,
        inconclusive=holds and not visible,
        summary=(
            f"{built}: the error goes from {found[0]:.4f} at {steps[0]} steps to {found[-1]:.4f} at {steps[-1]}: "
            f"order {order:.2f} ± {order_error:.2f}, declared {built.reverse_order}"
            + ("" if whole else "; some pair of letters has the wrong frequency")
            + ("" if visible else "; too few draws to see it fall")
        ),
        error=float(abs(found[-1])),
        tolerance=float(allowed - margin[-1]),
        noise=float(margin[-1]),
        smallest_fault=float(found[-1] + more[seen.argmax(), -1]) if seen.any() else math.inf,
        unit="share of equal neighbours",
        would_catch=f"a share {at_least(random[seen.argmax(), 0])} of letters drawn at random" if seen.any() else "",
        draws=sequences * LENGTH * len(steps),
        figures=[
            Figure(
                title=f"Reverse steps of {built}",
                caption="Sequences generated with the exact predictor approach the Markov source as steps are added.",
                panels=[plot],
            )
        ],
    )
    return judged(outcome, fault)


def long_reverse_step(
    context: Context,
    *,
    process: Forgetful,
    tau: Positive = 1.0,
    earlier: Positive = 0.2,
    draws: Annotated[Draws, Field(ge=1000, le=10**7)] = 200_000,
    fault: Fault | None = None,
) -> Outcome:
    """For independent positions, one reverse step of any length gives the true joint law of its two ends."""
    if earlier >= tau:
        raise ValueError(f"earlier must be below tau; got {earlier:g} and {tau:g}")
    built = process.process()
    chances = np.arange(1, built.letters + 1) / math.comb(built.letters + 1, 2)
    nodes = nodes_of(built, earlier)
    state = built.noise(context.take(context.rng.choice(built.letters, draws, p=chances)), tau, rng=context.rng)
    seen = plant(built, fault if isinstance(fault, str) else None).observe(state, tau)
    before = _vectors(built, to_host(seen.reverse_step(context.take(np.log(chances)), earlier, rng=context.rng)))
    now = _vectors(built, to_host(state))
    before = np.where(context.rng.random((draws, 1)) < size_of(fault), now, before)

    # Given the earlier state the later one has a mean that is linear in it, so the law at `earlier` gives the truth.
    points = _vectors(built, nodes.states)
    truth = chances @ nodes.chances @ _joint_features(points, points @ _decay(process, built, tau - earlier))
    features = _joint_features(before, now)
    gaps, spreads = features.mean(axis=0) - truth, features.std(axis=0, ddof=1) / math.sqrt(draws)
    allowed = standard_errors(context.false_alarm / len(truth), draws - 1) * spreads + 1e-9
    worst = int(np.argmax(np.abs(gaps) / allowed))
    holds = bool((np.abs(gaps) <= allowed).all())
    share = 1 / np.max(np.abs(_joint_features(now, now).mean(axis=0) - truth) / (1.6 * allowed))
    outcome = Outcome(
        passed=holds,
        inconclusive=holds and bool(share >= 1),
        summary=(
            f"{built}, from τ = {tau:g} to {earlier:g}: of {len(truth)} joint moments the furthest from the truth is "
            f"off by {abs(gaps[worst]):.2g} ± {spreads[worst]:.1g}"
        ),
        error=float(abs(gaps[worst])),
        tolerance=0,
        noise=float(allowed[worst]),
        smallest_fault=float(1.6 * allowed.max()),
        unit="gap in a moment",
        would_catch=f"a share {at_least(share)} of positions that do not move" if share < 1 else "nothing",
        tests=["Student's t test of each joint moment"],
        draws=draws,
    )
    return judged(outcome, fault)


def _vectors(process: Any, states: np.ndarray) -> np.ndarray:
    """Frequencies, or the Gaussian's points."""
    return np.eye(process.states)[states] if states.ndim == 1 else states / getattr(process, "copies", 1)


def _decay(name: ProcessCase, process: Any, duration: float) -> np.ndarray:
    """The matrix that takes such a vector to its mean a while later."""
    if name.kind == "gaussian":
        return math.exp(-duration) * np.eye(process.dimensions)
    if name.kind in ("moran", "simplex"):
        return expm(duration * process.psi / 2 * (process.pi - np.eye(process.letters)))
    return expm(duration * np.asarray(process.rate_matrix))


def _joint_features(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Waves in the first and last coordinate of the earlier state, alone and times those of the later one."""
    phases = (before[:, [0, -1], None] * [1, 3]).reshape(len(before), -1)
    waves = np.c_[np.cos(phases), np.sin(phases)]
    return np.c_[waves, waves * now[:, :1], waves * now[:, -1:]]
