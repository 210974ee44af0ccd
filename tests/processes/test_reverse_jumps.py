"""Scores, rates and steps against the exact laws of small populations, and the simplex's step against its drift."""

from itertools import permutations

import numpy as np
import pytest
from scipy.special import rel_entr, softmax

from wfverify import Moran, MutationOnly, WrightFisher, rates
from wfverify.truth.nodes import nodes_of

PI, PRIOR = [0.5, 0.3, 0.2], np.array([0.2, 0.1, 0.7])
CYCLE = [[-1, 1, 0], [0, -1, 1], [4, 0, -4]]


@pytest.mark.parametrize("process", [MutationOnly(CYCLE, 5), Moran(1.5, PI, 5)], ids=repr)
def test_the_concrete_score_is_the_ratio_of_the_marginal_law(process):
    law = nodes_of(process, 0.4)
    marginal = dict(zip(map(tuple, law.states), PRIOR @ law.probabilities, strict=True))
    scores, unit = process.concrete_score(np.log(PRIOR), law.states, 0.4), np.eye(3, dtype=int)
    for state, score in zip(law.states, scores, strict=True):
        for i, j in permutations(range(3), 2):
            assert score[i, j] == pytest.approx(marginal.get(tuple(state - unit[i] + unit[j]), 0) / marginal[*state])


@pytest.mark.parametrize("process", [MutationOnly(CYCLE, 5), Moran(1.5, PI, 5)], ids=repr)
def test_a_short_step_jumps_at_the_reverse_rates(process):
    state, draws, step = np.array([3, 0, 2]), 300_000, 0.002
    expected = process.reverse_rates(np.log(PRIOR), state, 0.4) * step * draws
    change = process.reverse_step(np.log(PRIOR), state, 0.4, np.full(draws, 0.4 - step), rng=0) - state
    unit = np.eye(3, dtype=int)
    for i, j in permutations(range(3), 2):
        count = (change == unit[j] - unit[i]).all(axis=1).sum()
        assert abs(count - expected[i, j]) <= 5 * np.sqrt(expected[i, j] + 4) + 0.04 * expected[i, j]


@pytest.mark.parametrize("copies", [3, 200, 5000, 10**6])
def test_a_moran_step_has_the_right_spread_however_many_jumps_it_spans(copies):
    """Long after the start is forgotten, the reverse process is the forward one."""
    process, step = Moran(1.0, [0.5, 0.5], copies), 0.01
    x = copies // 3 / copies
    state = np.array([copies // 3, copies - copies // 3])
    after = process.reverse_step(np.zeros(2), state, 60.0, np.full(200_000, 60 - step), rng=0)[:, 0] / copies
    assert after.mean() == pytest.approx(0.5 + (x - 0.5) * np.exp(-step / 2), abs=6e-4)
    assert after.var() == pytest.approx(step * (x * (1 - x) + 0.25 / copies), rel=0.06)


@pytest.mark.parametrize("guidance", [np.zeros(3), np.array([-2.0, 1.5, 0.5])])
def test_a_simplex_step_follows_the_guided_drift_and_stays_inside(guidance):
    process, x, tau, step, draws = WrightFisher(4.0, PI), np.array([0.5, 0.2, 0.3]), 0.3, 0.002, 400_000
    weights = softmax(np.log(PRIOR) + process.log_evidence(x, tau)) + guidance
    pull = weights * process.mean_lineages(x, tau)
    after = process.reverse_step(np.log(PRIOR), x, tau, np.full(draws, tau - step), rng=0, guidance=guidance)
    assert after.min() > 0
    np.testing.assert_allclose(after.sum(axis=1), 1)
    np.testing.assert_allclose(
        (after.mean(axis=0) - x) / step, 2 * (PI - x) + pull - pull.sum() * x, atol=0.08, rtol=0.03
    )


@pytest.mark.parametrize("tau", [0.05, 0.5, 3.0])
@pytest.mark.parametrize(
    "process", [Moran(1.5, PI, 7), WrightFisher(1.0, [0.7, 0.3]), MutationOnly(CYCLE, 4)], ids=repr
)
def test_prior_kl(process, tau):
    law = nodes_of(process, tau)
    truth = rel_entr(law.probabilities, law.prior).sum(axis=1)
    np.testing.assert_allclose(process.prior_kl(np.arange(process.letters), tau), truth, rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize(("psi", "tau"), [(1e-3, 500.0), (4.0, 0.5), (300.0, 0.03)])
def test_a_huge_population_has_the_prior_kl_of_the_simplex(psi, tau):
    truth = WrightFisher(psi, PI).prior_kl([0, 1, 2], tau)
    np.testing.assert_allclose(Moran(psi, PI, 10**6).prior_kl([0, 1, 2], tau), truth, rtol=1e-3)


@pytest.mark.parametrize("process", [Moran(4.0, PI, 5), MutationOnly(rates.uniform(3), 5)], ids=repr)
@pytest.mark.parametrize("state", [[2, 2, 2], [5, 1, -1], [3, -1, 1]])
def test_counts_must_hold_every_copy(process, state):
    with pytest.raises(ValueError, match="sum to 5"):
        process.log_evidence(state, 1.0)
