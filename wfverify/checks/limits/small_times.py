"""Claim 4: what happens to the ELBO as τ_min falls, with and without the evidence in the posterior."""

from dataclasses import replace
from functools import partial

import numpy as np

from wfverify import Discrete, Gaussian, plots, rates
from wfverify.checks.context import Context
from wfverify.checks.judge import judge
from wfverify.checks.limits.cases import NATS, decay_rate, imperfect, sticky_chain
from wfverify.checks.limits.quadrature import Quadrature
from wfverify.checks.measurements import Values
from wfverify.checks.parameters import Fraction
from wfverify.checks.planted import ScaledLoss, SmoothedPosterior
from wfverify.results import Outcome

TAU_MINS = [float(tau) for tau in np.geomspace(1, 1e-8, 17)]
SMOOTHING = 0.003
CONVERGED = 1e-6
AS_THEORY = 1e-8


def evidence_is_needed(context: Context) -> Outcome:
    """Without the evidence in the posterior, the ELBO diverges as τ_min falls. With it, the ELBO converges."""
    gaussian, discrete = Gaussian([[-1.2], [0.1], [1.0]]), Discrete(rates.uniform(3))
    panels, drifts, growth = [], [], []
    # The second curve always has the fault that this check would detect, at a size that is plain to see.
    smoothed = replace(context, under_test=partial(SmoothedPosterior, size=SMOOTHING))
    for process in (gaussian, discrete):
        added, alone = (
            Quadrature(each, process, imperfect).negative_elbos(TAU_MINS, process.time_range[1])[0].mean(axis=1)
            for each in (context, smoothed)
        )
        drifts.append(added[-1] - added[-2])
        growth.append(np.diff(alone))
        curves = [
            plots.curve("evidence added to a poor predictor", TAU_MINS, added),
            plots.curve(f"no evidence, posterior right but for {SMOOTHING:.1%}", TAU_MINS, alone),
        ]
        log = "xy" if process is gaussian else "x"
        panels.append(plots.panel("τ_min", "negative ELBO", curves, log=log, title=str(process)))
    # The growth over each factor in τ_min: it rises as 1/τ_min for the Gaussian, and is constant for Discrete.
    powers = [decay_rate(TAU_MINS, each) for each in growth]
    caption = "Bounded logits always leave a wrong letter some weight, which the loss magnifies at small τ."

    def of_each(quantity: str) -> list[str]:
        return [f"{quantity}, for {process}," for process in (gaussian, discrete)]

    outcome = judge(
        Values(drifts, 0, name=of_each("the bound's change in the last half decade"), tolerance=CONVERGED, unit=NATS),
        Values(powers, [1, 0], name=of_each("the order of growth with no evidence"), tolerance=0.01, unit=""),
        Values([each[-1] for each in growth], 1e3 * CONVERGED, np.inf, name=of_each("the last growth"), unit=""),
        significance=context.false_alarm,
        note=(
            f"with no evidence, the bound grows as τ_min^−{powers[0]:.2f} (Gaussian) "
            f"and by {2 * growth[1][-1]:.4f} nats a decade (Discrete)"
        ),
        figures=[plots.figure("The negative ELBO as τ_min falls", caption, *panels)],
    )
    # Discrete's growth is in proportion to the smoothing, to within a tenth at this size.
    outcome.would_catch = SmoothedPosterior.described(1.1 * (CONVERGED + abs(drifts[1])), growth[1][-1] / SMOOTHING)
    return outcome


def stopping_early(context: Context, *, stay: Fraction = 0.9) -> Outcome:
    """Stopping Discrete early costs likelihood, and dropping the term at τ_min hides the cost and breaks the bound."""
    source, process = sticky_chain(4, stay), Discrete(rates.uniform(4))
    tau_mins = TAU_MINS[:11]
    quadrature = Quadrature(context, process, source.predict, length=2)
    first, second = quadrature.sequences.T
    probabilities = source.initial[first] * source.transition[first, second]
    entropy = -probabilities @ np.log(probabilities) / 2
    bounds, reconstruction = (
        each @ probabilities for each in quadrature.negative_elbos(tau_mins, 2 * process.time_range[1])
    )

    # The last step draws the two letters apart, so it should cost their mutual information given the noisy pair.
    truth = []
    for tau in tau_mins:
        noise = np.exp(-tau) * np.eye(4) - np.expm1(-tau) / 4
        joint = np.einsum("ab,ax,by->xyab", probabilities.reshape(4, 4), noise, noise)
        apart = joint.sum(2, keepdims=True) * joint.sum(3, keepdims=True) / joint.sum((2, 3), keepdims=True)
        truth.append(np.sum(joint * np.log(joint / apart)) / 2)
    cost = bounds - entropy
    shown = cost > 1e-12
    curves = [
        plots.curve("above the likelihood, with the term", np.array(tau_mins)[shown], cost[shown]),
        plots.curve("below the likelihood, without it", tau_mins, np.abs(reconstruction - cost)),
    ]
    caption = "Pairs of correlated letters under uniform rates, with the exact predictor."
    names = [f"the cost of stopping at τ_min = {tau:.2g}" for tau in tau_mins]
    outcome = judge(
        Values(cost, truth, name=names, tolerance=AS_THEORY, scale=1, unit=NATS),
        significance=context.false_alarm,
        note=(
            f"τ_min = 0.1 costs {cost[2]:.1e} nats a letter and 1e-4 costs {cost[8]:.1e}; "
            f"with no term at τ_min = 0.1 the figure is {reconstruction[2] - cost[2]:.2f} too low"
        ),
        figures=[plots.figure("The cost of stopping early", caption, plots.panel("τ_min", NATS, curves, log="xy"))],
    )
    outcome.would_catch = ScaledLoss.described(outcome.smallest_fault, (bounds - reconstruction).max())
    return outcome
