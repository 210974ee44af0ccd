"""Claim 2: finite populations tend to the Gaussian and to the simplex, and a population of one is `Discrete`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from wfverify import Discrete, Gaussian, Moran, MutationOnly, WrightFisher, plots, rates, reference
from wfverify.checks.context import Context, to_host
from wfverify.checks.judge import judge
from wfverify.checks.limits.cases import Copies, decay_rate, imperfect
from wfverify.checks.limits.quadrature import Quadrature
from wfverify.checks.measurements import Means, Values
from wfverify.checks.parameters import Draws, Point, Positive, Psi
from wfverify.checks.planted import ScaledLoss
from wfverify.processes.protocol import Process
from wfverify.results import Outcome
from wfverify.truth.chain import Forces, count_pmf
from wfverify.truth.gaussian import GaussianLaw
from wfverify.truth.mutation import LetterLaw, ParentIndependent
from wfverify.truth.nodes import nodes_of
from wfverify.truth.processes import ProcessLaw
from wfverify.truth.reproduction import SimplexLaw

FREQUENCIES = np.array([1.0, 2.0, 3.0])
"""Laws are compared by their characteristic functions at these frequencies, which a lattice does not disturb."""
RATE_TOLERANCE = 0.1
SAME = 1e-8


@dataclass(frozen=True)
class Snapshot:
    """A process at one time, with the map from its states to one coordinate of the limit's."""

    process: Process
    tau: float
    coordinate: Callable[[np.ndarray], np.ndarray]
    speed: float = 1.0
    """The derivative of its time in the limit's, which converts its loss rate."""

    def characteristic(self) -> np.ndarray:
        """The exact characteristic function of the coordinate, from each start letter."""
        law = nodes_of(self.process, self.tau)
        return law.probabilities @ _fourier(self.coordinate(law.states))

    def empirical_characteristic(self, context: Context, draws: int) -> np.ndarray:
        tokens = context.take(np.arange(self.process.letters).repeat(draws).reshape(-1, draws))
        return _fourier(self.coordinate(to_host(self.process.noise(tokens, self.tau, rng=context.rng)))).mean(axis=1)

    def loss(self, context: Context) -> np.ndarray:
        return self.speed * Quadrature(context, self.process, imperfect).expected("loss_rate", self.tau)

    def true_loss(self, law: ProcessLaw) -> np.ndarray:
        nodes = nodes_of(self.process, self.tau)
        logits = imperfect(softmax(law.log_evidence(nodes.states, self.tau), axis=1))
        losses = [law.loss(np.full(len(logits), b), nodes.states, self.tau)(logits) for b in range(law.letters)]
        return np.sum(nodes.probabilities * losses, axis=1)


def gaussian_limit(
    context: Context,
    *,
    rate_matrix: list[list[float]],
    copies: Copies,
    tau: Positive = 0.5,
    law_rate: Positive = 0.5,
    loss_rate: Positive = 0.5,
    draws: Draws = 50_000,
) -> Outcome:
    """As the population grows, the law and the loss of MutationOnly tend to the Gaussian's, at the stated rates."""
    modes = rates.slow_modes(rate_matrix)
    snapshots = [
        Snapshot(
            MutationOnly(rate_matrix, size),
            float(modes.time(tau, size)),
            lambda counts: modes.rescale(counts, tau)[..., 0],
            float(modes.speed(tau, size)),
        )
        for size in copies
    ]
    limit, law = Snapshot(Gaussian(modes.embedding), tau, lambda x: x[..., 0]), GaussianLaw(modes.embedding)
    spectrum = f"the next mode decays {modes.next_rate / modes.rate:.3g} times as fast as the slowest"
    title = f"MutationOnly against the Gaussian ({spectrum if modes.next_rate < math.inf else 'all modes decay alike'})"
    declared = {"law": law_rate, "loss": loss_rate}
    return _approach(context, title, snapshots, limit, law, copies, declared, {}, draws)


def simplex_limit(
    context: Context,
    *,
    psi: Psi,
    pi: Point,
    copies: Copies,
    tau: Positive = 0.5,
    draws: Draws = 50_000,
) -> Outcome:
    """As the population ζ grows, Moran and the generation-by-generation chain tend to the simplex, as 1/ζ."""
    snapshots = [
        Snapshot(Moran(psi, pi, size), tau, lambda counts: counts[..., 0] / counts.sum(axis=-1)) for size in copies
    ]
    limit = Snapshot(WrightFisher(psi, pi), tau, lambda x: x[..., 0])
    truth = limit.characteristic()
    chain = {"law by generations": [np.abs(_generations(psi, pi, size, tau) - truth).max() for size in copies]}
    declared = {"law": 1.0, "loss": 1.0, "law by generations": 1.0}
    law = SimplexLaw(psi, np.array(pi))
    return _approach(context, "Moran against the simplex", snapshots, limit, law, copies, declared, chain, draws)


def one_copy_is_discrete(context: Context, *, psi: Psi, pi: Point) -> Outcome:
    """With a population of one, MutationOnly and Moran are Discrete."""
    rate_matrix, letters = psi / 2 * rates.towards(pi), len(pi)
    tau = np.geomspace(1e-3, 20 / psi, 12)[:, None]
    tokens, states = np.indices((letters, letters)).reshape(2, -1)
    logits = context.rng.normal(size=(len(tau), letters**2, letters))

    def describe(process: Any, state: np.ndarray) -> list[np.ndarray]:
        given, guess = context.take(state), context.take(logits)
        leaving = to_host(process.reverse_rates(guess, given, tau))
        return [
            softmax(to_host(process.log_evidence(given, tau)), axis=-1),
            to_host(context.under_test(process).loss_rate(guess, tokens, given, tau)),
            leaving.sum(axis=-2) if state.ndim > 1 else leaving,
            process.prior_kl(tokens, 1 / psi),
        ]

    discrete, counts = Discrete(rate_matrix), np.eye(letters, dtype=np.int64)[states]
    twin, law = reference.twin_of(discrete), LetterLaw(ParentIndependent(psi / 2 * np.array(pi)), letters, 1)
    evidence = twin.log_evidence(states, tau).astype(float)
    posteriors = softmax(logits + evidence, axis=-1)
    truths = [
        softmax(evidence, axis=-1),
        twin.loss_rate(logits, tokens, states, tau).astype(float),
        np.array([next(law.jumps(states, time)(each))[1] for time, each in zip(tau[:, 0], posteriors, strict=True)]),
        twin.prior_kl(tokens, 1 / psi).astype(float),
    ]
    cases = [(discrete, states), (MutationOnly(rate_matrix, 1), counts), (Moran(psi, pi, 1), counts)]
    quantities = "the posterior", "the loss rate", "a reverse rate", "the prior KL"
    values = [
        Values(found, truth, name=f"{quantity} of {process}", tolerance=SAME)
        for process, state in cases
        for quantity, found, truth in zip(quantities, describe(process, state), truths, strict=True)
    ]
    note = "the evidence, loss, reverse rates and prior KL were tested at every state and letter"
    outcome = judge(*values, significance=context.false_alarm, note=note, deterministic=False)
    outcome.would_catch = ScaledLoss.described(outcome.smallest_fault, min(truths[1].max(), 1))
    return outcome


def _approach(
    context: Context,
    title: str,
    snapshots: list[Snapshot],
    limit: Snapshot,
    law: ProcessLaw,
    copies: list[int],
    declared: dict[str, float],
    other_gaps: dict[str, list[float]],
    draws: int,
) -> Outcome:
    """Tests the orders at which the gaps from the limit fall, between the two largest populations."""
    exact = np.array([snapshot.characteristic() for snapshot in snapshots])
    ratios = np.array([snapshot.loss(context) for snapshot in snapshots]) / limit.true_loss(law)
    gaps = {
        "law": [*np.abs(exact - limit.characteristic()).max(axis=(1, 2))],
        "loss": [*np.abs(ratios - 1).max(axis=1)],
        **other_gaps,
    }
    found = {name: decay_rate(copies, values) for name, values in gaps.items()}
    # The gaps are those of exact laws; this ties the samplers to the same laws.
    drawn = [snapshot.empirical_characteristic(context, draws) for snapshot in snapshots]

    # The largest share, of either sign, by which the loss could be off and its gaps still fall at the declared rate.
    shares = np.geomspace(1e-9, 100, 10_000)
    scaled = np.abs(ratios[..., None, None] * (1 + np.outer(shares, [1, -1]).clip(min=-1)) - 1).max(axis=1)
    falls = np.log(scaled[-2] / scaled[-1]) / np.log(copies[-1] / copies[-2])
    unseen = shares[(np.abs(falls - declared["loss"]) <= RATE_TOLERANCE).any(axis=1)].max(initial=0)

    panels = []
    for name, values in gaps.items():
        theory = values[-1] * (copies[-1] / np.array(copies)) ** declared[name]
        curves = [
            plots.curve(f"measured: rate {found[name]:.2f}", copies, values, "points"),
            plots.curve(f"ζ^−{declared[name]:g}", copies, theory, "dashed"),
        ]
        label = "relative gap in the mean loss" if name == "loss" else "gap in the characteristic function"
        panels.append(plots.panel("population ζ", label, curves, log="xy", title=name))
    caption = "Gaps from the limit, for the worst start letter and a fixed imperfect predictor, by exact sums."
    names = [f"the order of convergence of the {name}" for name in gaps]
    orders = [found[name] for name in gaps], [declared[name] for name in gaps]
    return judge(
        Values(*orders, name=names, tolerance=RATE_TOLERANCE, scale=1, unit="power of ζ"),
        # The smaller populations set no order, but a NaN there must fail too.
        Values([*gaps.values()], 0, math.inf, name=[f"a gap in the {name}" for name in gaps], unit=""),
        Means(drawn, draws, exact, bound=2, name=[f"the characteristic function at ζ = {size}" for size in copies]),
        significance=context.false_alarm,
        note="gaps fall at the orders " + ", ".join(f"{order:.2f} ({name})" for name, order in found.items()),
        would_catch=ScaledLoss.described(1.01 * unseen if unseen < shares[-1] else math.inf),
        draws=draws * len(snapshots) * limit.process.letters,
        figures=[plots.figure(title, caption, *panels)],
    )


def _fourier(values: np.ndarray) -> np.ndarray:
    phases = values[..., None] * FREQUENCIES
    return np.concatenate([np.cos(phases), np.sin(phases)], axis=-1)


def _generations(psi: float, pi: list[float], copies: int, tau: float) -> np.ndarray:
    """The characteristic function of the first letter's frequency in the Wright–Fisher chain, from each letter."""
    forces = Forces(min(psi / (2 * copies), 1), (pi[0], 1 - pi[0]))
    first, other = (count_pmf(start, forces, ((max(round(copies * tau), 1), copies),)) for start in (1, 0))
    return np.array([first] + [other] * (len(pi) - 1)) @ _fourier(np.arange(copies + 1) / copies)
