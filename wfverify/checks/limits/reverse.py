"""Claim 5: reverse steps with the exact predictor return the data's law, at the order that the process declares."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from wfverify import generate
from wfverify.checks.context import Context, to_host
from wfverify.checks.limits.cases import Case, standard_errors, sticky_chain
from wfverify.checks.limits.faults import judged, plant
from wfverify.checks.parameters import Draws, Steps
from wfverify.results import Curve, Figure, Outcome, Plot

LENGTH = 16
ORDER_TOLERANCE = 0.25
"""For higher-order terms, which bend the error's slope at step counts small enough to measure it by draws."""


def reverse_steps(
    context: Context,
    *,
    process: Case,
    steps: Annotated[list[Steps], Field(min_length=2)],
    draws: Annotated[Draws, Field(ge=100 * LENGTH)] = 100_000,
    fault: Literal["evidence twice"] | None = None,
) -> Outcome:
    """Generated sequences approach the source, with an error that falls at the declared order or faster."""
    built, sequences, steps = process.build(), draws // LENGTH, sorted(steps)
    letters, source = built.letters, sticky_chain(built.letters, stay=0.9)
    truth = (source.initial[:, None] * source.transition).ravel()
    distances, errors = [], []
    for count in steps:
        tokens = to_host(
            generate(
                plant(built, fault),
                source.predict,
                (sequences, LENGTH),
                steps=count,
                rng=context.rng,
                like=context.take(0),
            )
        )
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
    allowed = (abs(found[0]) + margin[0]) * np.exp(-span * (built.reverse_order - ORDER_TOLERANCE)) + margin[-1]

    # Nothing else may be wrong: at the finest step, no pair of letters is further off than the runs may be.
    shares = np.stack([np.mean(pairs == pair, axis=1) for pair in range(truth.size)])
    slack = width * np.sqrt(np.maximum(shares.var(axis=1, ddof=1), truth / LENGTH) / sequences)
    whole = bool((np.abs(shares.mean(axis=1) - truth) <= allowed + slack).all())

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
        passed=bool(abs(found[-1]) <= allowed < abs(found[0]) and whole),
        summary=(
            f"{built}: the error goes from {found[0]:.4f} at {steps[0]} steps to {found[-1]:.4f} at {steps[-1]}: "
            f"order {order:.2f} ± {order_error:.2f}, declared {built.reverse_order}"
            + ("" if whole else "; some pair of letters has the wrong frequency")
            + ("" if allowed < abs(found[0]) else "; too few draws to see it fall")
        ),
        error=float(abs(found[-1])),
        tolerance=float(allowed),
        would_catch=f"a share of equal neighbours that stays off by {allowed + margin[-1] / 2:.3f}",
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
