"""The twins against the definitions: the loss by brute force over a chain's states, and closed forms."""

import math
from itertools import permutations

import numpy as np
import pytest
from mpmath import mp, mpf
from scipy.special import kl_div, softmax

from wfverify import Discrete, Gaussian, Moran, MutationOnly, WrightFisher, rates, reference
from wfverify.reference import sums
from wfverify.reference.parameters import Parameters
from wfverify.truth.nodes import nodes_of

PI = [0.5, 0.375, 0.125]
CYCLE = [[-1.0, 1.0, 0.0], [0.0, -1.0, 1.0], [4.0, 0.0, -4.0]]
LOGITS = np.array([0.3, -1.0, 0.9])
COUNTING = [
    MutationOnly(CYCLE, 3),
    MutationOnly(rates.absorbing(3), 2),
    MutationOnly(rates.towards(PI), 4),
    Moran(1.5, PI, 5),
]
SMALL = [*COUNTING, Discrete(CYCLE), Gaussian([[0.0, 1.0], [-1.0, 0.5], [2.0, 0.0]]), WrightFisher(4.0, PI)]


def close(value, truth, digits=29):
    with mp.workdps(60):
        return abs(value - truth) <= abs(truth) * mpf(10) ** -digits


@pytest.mark.parametrize("process", SMALL, ids=str)
def test_evidence_and_prior_kl_follow_from_the_law(process):
    nodes, twin = nodes_of(process, 0.4), reference.twin_of(process)
    likely = np.flatnonzero(nodes.probabilities.max(axis=0) > 1e-6)
    some = likely[:: len(likely) // 12 + 1]
    posterior = softmax(twin.log_evidence(nodes.states[some], 0.4).astype(float), axis=-1)
    assert posterior == pytest.approx(
        (nodes.probabilities / nodes.probabilities.sum(axis=0).clip(1e-300)).T[some], abs=1e-12
    )
    divergences = kl_div(nodes.probabilities, nodes.prior).sum(axis=1)
    assert twin.prior_kl([0, 1, 2], 0.4).astype(float) == pytest.approx(divergences, rel=1e-8)


@pytest.mark.parametrize("process", COUNTING, ids=str)
def test_the_jump_loss_is_the_sum_over_neighbours(process):
    nodes, twin = nodes_of(process, 0.4), reference.twin_of(process)
    chances = dict(zip(map(tuple, nodes.states), nodes.probabilities.T, strict=True))
    unit = np.eye(nodes.states.shape[1], dtype=int)
    for state in nodes.states[nodes.probabilities[1] > 0]:
        here, total = chances[tuple(state)], 0
        weights = np.exp(LOGITS) * (here > 0) / (np.exp(LOGITS) @ here)
        for new, old in permutations(range(len(state)), 2):
            if state[new]:
                before = state - unit[new] + unit[old]
                moran = isinstance(process, Moran)
                each = (before[new] + process.alpha[new]) / 2 if moran else np.asarray(process.rate_matrix)[old, new]
                there = chances[tuple(before)]
                if each:
                    total += before[old] * each * kl_div(there[1] / here[1], weights @ there)
        assert float(twin.loss_rate(LOGITS, 1, state, 0.4)) == pytest.approx(total, rel=1e-10, abs=1e-14)


@pytest.mark.parametrize("process", [Gaussian([[-1.0], [0.5]]), WrightFisher(4.0, [0.625, 0.375])], ids=str)
def test_the_exact_predictors_loss_is_the_rate_at_which_the_letter_is_forgotten(process):
    twin, logits = reference.twin_of(process, digits=16), np.log([0.3, 0.7])

    def doubt(tau):
        nodes = nodes_of(process, tau)
        return -nodes.probabilities[0] @ np.log(0.3 * nodes.probabilities[0] / (np.exp(logits) @ nodes.probabilities))

    nodes = nodes_of(process, 0.4)
    loss = nodes.probabilities[0] @ twin.loss_rate(logits, 0, nodes.states, 0.4).astype(float)
    assert loss == pytest.approx((doubt(0.40001) - doubt(0.39999)) / 2e-5, rel=1e-7)


def test_one_moran_copy_is_discrete_to_thirty_digits():
    """One goes by the lineage law, and the other by a closed form."""
    moran, discrete = reference.twin_of(Moran(2.0, PI, 1)), reference.twin_of(Discrete(rates.towards(PI)))
    for tau in (1e-6, 0.3, 20.0):
        assert close(moran.loss_rate(LOGITS, 0, [0, 1, 0], tau), discrete.loss_rate(LOGITS, 0, 1, tau))
        assert close(moran.prior_kl(2, tau), discrete.prior_kl(2, tau))


def test_closed_forms_agree_with_the_matrix_exponential(monkeypatch):
    for process in (MutationOnly(rates.towards(PI), 7), MutationOnly(rates.absorbing(3), 7)):
        with monkeypatch.context() as patch:
            patch.setattr(Parameters, "arrivals", None)
            general = reference.twin_of(process)
        closed, state = reference.twin_of(process), np.eye(process.states, dtype=int)[-1] * 7
        assert close(general.loss_rate(LOGITS, 0, state, 0.3), closed.loss_rate(LOGITS, 0, state, 0.3))
        assert close(general.prior_kl(1, 30.0), closed.prior_kl(1, 30.0))


@pytest.mark.parametrize(("psi", "tau"), [(4.0, 0.2), (1e-3, 2.0), (1e3, 0.02)])
def test_the_simplex_prior_kl_holds_its_digits(psi, tau):
    coarse, fine = (reference.twin_of(WrightFisher(psi, PI), digits).prior_kl(2, tau) for digits in (30, 40))
    assert close(coarse, fine, 30)


def test_a_large_populations_integral_equals_its_sum(monkeypatch):
    process = Moran(0.5, PI, 600)
    summed = reference.twin_of(process).prior_kl(2, 1.5)
    monkeypatch.setattr(sums, "FEW_TERMS", 0)
    assert close(reference.twin_of(process).prior_kl(2, 1.5), summed)


def test_masking_has_its_closed_form_and_its_infinity():
    twin = reference.twin_of(Discrete(rates.absorbing(1000)))
    logits = np.zeros(1000)
    with mp.workdps(60):
        assert close(twin.loss_rate(logits, 5, 1000, 0.5), mp.log(1000) / mp.expm1(0.5))
        assert close(twin.prior_kl(5, 0.5), mp.log(1000) * mp.exp(-0.5))
    assert twin.loss_rate(logits, 5, 5, 0.5) == 0
    logits[5] = -math.inf
    assert twin.loss_rate(logits, 5, 1000, 0.5) == math.inf


def test_arguments_broadcast_with_a_time_for_each_row():
    twin, tau = reference.twin_of(Discrete(CYCLE)), np.array([[0.1], [2.0]])
    losses = twin.loss_rate(LOGITS, [[0, 1, 2]], 1, tau)
    assert losses.shape == (2, 3)
    assert losses[1, 2] == twin.loss_rate(LOGITS, 2, 1, 2.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda twin: twin.loss_rate(LOGITS, 0, [0, 1, 0, 1], 1.0), "cannot come from the letter 0"),
        (lambda twin: twin.loss_rate(LOGITS, 3, [0, 0, 0, 2], 1.0), "tokens must be integers from 0 to 2"),
        (lambda twin: twin.loss_rate([0, math.nan, 0], 0, [0, 0, 0, 2], 1.0), "no NaN"),
        (lambda twin: twin.log_evidence([0, 0, 0, 1], 1.0), "sum to 2"),
        (lambda twin: twin.prior_kl(0, 0.0), "tau must be positive"),
        (lambda twin: reference.twin_of(twin), "process must be one of"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(reference.twin_of(MutationOnly(rates.absorbing(3), 2)))
