"""Paths, selection and epochs: their truths, their bounds, and what callers rely on besides the law."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import stats
from support.cuda_on_host import bounds_checked

from wfverify import WrightFisher
from wfverify.backends import threads
from wfverify.kernels import selection as kernels
from wfverify.processes.simplex import neutral
from wfverify.processes.simplex import selection as selection_module
from wfverify.processes.simplex.history import History
from wfverify.processes.simplex.selection import Selected, Selection, read_selection
from wfverify.truth.bridges import fixation_probability, wright_law
from wfverify.truth.laws import Diffusion
from wfverify.truth.selection import selected_cdf, selected_moments

WF = WrightFisher(2.0, [0.2, 0.3, 0.5])
X0 = [0.6, 0.3, 0.1]
SIGMA = [4.0, 0.0, -2.0]
MATRIX = [[3.0, 8.0, -1.0], [8.0, 0.0, 2.0], [-1.0, 2.0, 5.0]]
GRID = np.linspace(0, 1, 21)


@pytest.mark.parametrize("psi", [0.0, 0.1, 30.0])
def test_without_selection_the_true_cdf_is_the_neutral_one(psi):
    found = selected_cdf(GRID, [0.3, 0.7], 0.2, psi=psi, pi=[0.2, 0.8])
    np.testing.assert_allclose(found, Diffusion(psi, [0.2, 0.8], [0.3, 0.7], 0.2).cdf([0], GRID), atol=1e-9)


@pytest.mark.parametrize("selection", [[3.0, 0.0], [[0.0, 4.0], [4.0, 1.0]]])
def test_the_truths_agree_with_wright_and_kimura_and_each_other(selection):
    process = {"psi": 3.0, "pi": [0.4, 0.6], "selection": selection}
    wright = wright_law(3.0, [0.4, 0.6], np.array(selection)).cdf([0], GRID)
    np.testing.assert_allclose(selected_cdf(GRID, [0.3, 0.7], 30.0, **process), wright, atol=1e-8)
    lost = selected_cdf(0.5, [0.3, 0.7], 200.0, psi=0.0, pi=[0.5, 0.5], selection=selection)
    assert 1 - lost == pytest.approx(fixation_probability(0.3, np.array(selection)), abs=1e-8)

    process["epochs"] = [(0.05, 0.3), (0.1, 1.5)]
    nodes, weights = np.polynomial.legendre.leggauss(200)
    mean = weights @ (1 - selected_cdf((nodes + 1) / 2, [0.3, 0.7], 0.2, **process)) / 2
    assert selected_moments([(1, 0)], [0.3, 0.7], 0.2, **process)[0] == pytest.approx(mean, abs=1e-8)


@pytest.mark.parametrize("psi", [0.0, 2.0, 200.0])
@pytest.mark.parametrize("strength", [0.1, 1, 30])
@pytest.mark.parametrize("selection", [SIGMA, MATRIX])
def test_no_attempt_has_a_probability_above_one(selection, strength, psi):
    """All over the simplex, from the fewest lineages that a step allows for to the usual number."""
    rng, count, wf = np.random.default_rng(0), 300, WrightFisher(psi, WF.pi)
    selected = Selected(wf.model, Selection(read_selection(np.multiply(selection, strength), 3)))
    w = np.zeros((kernels.X + 9, count))
    x, s, weights = np.split(w[kernels.X :], 3)
    x[:] = np.r_[np.eye(3), rng.dirichlet([0.3] * 3, count - 3)].T
    w[kernels.LEFT], w[kernels.GAP] = 10 ** rng.uniform(-4, 1, count), rng.random(count)
    args = (selected.values.ravel(), wf.alpha, psi, selected.bounds, w, 0, count)
    kernels.propose_gaps(*args)
    low, high = selected.phi_range
    assert w[kernels.POTENTIAL].max() <= 0
    assert low - 1e-9 <= w[kernels.PHI].min() < w[kernels.PHI].max() <= high + 1e-9
    assert np.ptp(s, axis=0).max() <= selected.gradient_range + 1e-9
    fewest = np.array([kernels.fewest_lineages(gap, psi) - psi for gap in w[kernels.GAP]])
    w[kernels.M] = np.ceil(np.where(rng.random(count) < 0.5, fewest, 2 / w[kernels.GAP])).clip(psi == 0)
    kernels.tilt_weights(wf.alpha, psi, w, 0, count)
    counts = rng.multinomial(w[kernels.M].astype(int), (weights / weights.sum(axis=0)).T)
    x[:] = rng.standard_gamma(wf.alpha + counts).T
    kernels.weigh_draws(*args)
    assert 0.5 < -w[kernels.TEST].min() <= 1 + 1e-9


@pytest.mark.parametrize("psi", [0.0, 0.1, 4.0, 100.0])
@pytest.mark.parametrize("floor", [4, 20, 200, 5000])
def test_lineages_fall_under_their_bound_with_the_stated_chance(psi, floor):
    floor, step = kernels.tilted_step(0.0, psi + floor, 0.0, psi)
    assert kernels.fewest_lineages(step, psi) == pytest.approx(floor)
    counts = np.arange(np.ceil(floor - psi))[-300:]
    assert 0 < np.exp(WrightFisher(psi, WF.pi).lineage_logpmf(counts, step)).sum() < 1e-18


def test_draws_do_not_depend_on_how_points_are_shared_among_threads(monkeypatch):
    def draw(cuts):
        def in_parts(task, count, _cost):
            for start, stop in pairwise(np.unique(np.clip(cuts, 0, count)).tolist()):
                task(start, stop)

        monkeypatch.setattr(threads, "parallel_for", in_parts)
        return WF.sample(X0, np.linspace(0, 0.2, 600), selection=np.multiply(SIGMA, 3), rng=0)

    np.testing.assert_array_equal(draw([0, 10**9]), draw([0, 1, 12, 300, 10**9]))


def test_the_work_grows_as_the_square_of_selection_and_with_time():
    settings = [(100, 1), (200, 1), (200, 3)]
    works = [Selected(WF.model, Selection(np.array([0.0, -sigma, 0]))).draws(tau) for sigma, tau in settings]
    assert works[1] / works[0] < 4.1
    assert works[2] / works[1] == pytest.approx(3, rel=0.01)
    assert works[1] < 200**2


def test_a_path_is_one_trajectory():
    x = WF.path(X0, [0, 0.1, 0.1, 0.1 + 1e-9, 0.3], size=20_000, rng=0)
    np.testing.assert_array_equal(x[:, 0], np.broadcast_to(X0, (20_000, 3)))
    np.testing.assert_array_equal(x[:, 1], x[:, 2])
    noise = (x[:, 3, 0] - x[:, 2, 0]) / np.sqrt(1e-9 * x[:, 2, 0] * (1 - x[:, 2, 0]))
    assert stats.kstest(noise, "norm").pvalue > 1e-6
    assert np.polyfit(x[:, 1, 0], x[:, 4, 0], 1)[0] == pytest.approx(np.exp(-0.2), abs=0.04)


def test_shapes_tensors_and_untouched_inputs():
    x0 = np.array([X0, X0[::-1]])
    assert WF.path(x0, [[0.1, 0.2, np.inf]] * 2, size=(5, 2)).shape == (5, 2, 3, 3)
    assert WF.path(X0, []).shape == (0, 3)
    assert WF.sample(X0, 0.1, size=0, selection=SIGMA).shape == (0, 3)
    x = WF.sample(x0, [[0], [0.1]], selection=torch.tensor(SIGMA), epochs=[(0.05, 2)], rng=0)
    np.testing.assert_array_equal(x0, [X0, X0[::-1]])
    np.testing.assert_array_equal(x[0], x0)
    assert (x[1] != x0).all()
    assert WF.path(torch.tensor(X0), [0.1], selection=MATRIX, dtype=torch.float32).dtype == torch.float32


def test_equal_forms_of_selection_give_equal_laws():
    vector = WF.sample(X0, 0.1, size=10_000, selection=np.add(SIGMA, 1000), rng=0)
    matrix = WF.sample(X0, 0.1, size=10_000, selection=np.add.outer(SIGMA, SIGMA), rng=1)
    assert stats.ks_2samp(vector[:, 0], matrix[:, 0]).pvalue > 1e-6
    np.testing.assert_array_equal(WF.path(X0, [0.1], selection=[7, 7, 7], rng=0), WF.path(X0, [0.1], rng=0))


def test_without_mutation_an_infinite_time_ends_in_fixation():
    x = WrightFisher(0.0, [0.5, 0.5]).sample([0.2, 0.8], np.inf, size=3000, selection=[2, 0], rng=0)
    assert set(np.unique(x)) == {0, 1}
    assert stats.binomtest(int(x[:, 0].sum()), 3000, fixation_probability(0.2, np.array([2, 0]))).pvalue > 1e-6


def test_without_mutation_diploids_end_in_fixation_too():
    dominance = np.array([[2.0, 3.0], [3.0, 0.0]])
    x = WrightFisher(0.0, [0.5, 0.5]).sample([0.2, 0.8], np.inf, size=3000, selection=dominance, rng=0)
    assert set(np.unique(x)) == {0, 1}
    assert stats.binomtest(int(x[:, 0].sum()), 3000, fixation_probability(0.2, dominance)).pvalue > 1e-6


@pytest.mark.parametrize("psi", [0.5, 6.0])
@pytest.mark.parametrize("selection", [[1, 0], [-60, 0], [[0, 40], [40, 10]], [[20, 0], [0, 18]]])
def test_with_mutation_an_infinite_time_gives_wrights_law(psi, selection):
    x = WrightFisher(psi / 2, [0.4, 0.6]).sample(
        [1, 0], np.inf, size=20_000, selection=np.divide(selection, 2), epochs=[(1e9, 2.0)], rng=0
    )
    law = wright_law(psi, [0.4, 0.6], np.array(selection, float))
    levels = np.linspace(0.02, 0.98, 25)
    assert np.abs(law.cdf([0], np.quantile(x[:, 0], levels)) - levels).max() < np.sqrt(np.log(2e6) / 40_000)


@pytest.mark.parametrize("selection", [SIGMA, MATRIX])
def test_the_stationary_law_of_three_letters_is_a_weighted_dirichlet(selection):
    x = WF.path(X0, [[0, 0.1], [0.1, np.inf]], size=(10_000, 2), selection=selection, rng=0)
    assert (stats.ks_2samp(x[:, 0, 1], x[:, 1, 0]).pvalue > 1e-6).all()
    rng = np.random.default_rng(1)
    neutral = rng.dirichlet(WF.alpha, 400_000)
    logs = 2 * neutral @ selection if np.ndim(selection) == 1 else (neutral @ selection * neutral).sum(axis=-1)
    true = neutral[np.log(rng.random(len(logs))) < logs - logs.max()]
    assert (stats.ks_2samp(x[:, 1, 1], true).pvalue > 1e-6).all()


def test_the_stationary_law_lacks_a_letter_that_mutation_never_makes():
    logs = WrightFisher(1e-3, [0.5, 0.5, 0]).sample(X0, np.inf, size=4000, selection=[1, 0, 1e4], log=True, rng=0)
    assert (logs[:, 2] == -np.inf).all()
    assert np.isfinite(logs[:, :2]).all()
    assert stats.binomtest(int((logs[:, 0] > logs[:, 1]).sum()), 4000, 1 / (1 + np.exp(-2))).pvalue > 1e-6


def test_a_matrix_is_charged_for_all_its_entries():
    wide = WrightFisher(1.0, np.full(1024, 1 / 1024))
    with pytest.raises(ValueError, match="neutral draws a point, and the limit is"):
        wide.sample(wide.pi, 45.0, selection=-50 * np.eye(1024))


@pytest.mark.parametrize(
    "call",
    [
        lambda: WF.sample(X0, 100.0, selection=[200, 0, 0]),
        lambda: WF.sample(X0, 1.0, selection=SIGMA, method="sde", steps=10**8),
        lambda: WF.noise(0, 1.0, method="sde", steps=10**8),
        lambda: WF.logpdf(np.broadcast_to(X0, (10**6, 3)), X0, 0.1),
    ],
)
def test_no_item_of_a_long_call_is_too_costly_to_interrupt(call, monkeypatch):
    WF.logpdf(X0, WF.sample(X0, 0.1), 0.1)  # The tables are built by kernels too.
    costs = []
    monkeypatch.setattr(
        threads, "parallel_for", lambda task, count, cost: costs.append(cost) if cost > 1e4 else task(0, count)
    )
    call()
    assert sum(costs) > threads.LONGEST_TASK >= max(costs)


@pytest.mark.parametrize("options", [{}, {"selection": SIGMA}])
@pytest.mark.parametrize("method", [{}, {"method": "sde", "steps": 200}])
def test_a_time_covered_in_several_passes_gives_the_same_law(options, method, monkeypatch):
    def draw(seed):
        return WF.sample(X0, [0.05, 0.5], size=(5000, 2), epochs=[], log=True, rng=seed, **options, **method)[..., 0]

    whole = draw(0)
    monkeypatch.setattr(neutral, "LONGEST_ITEM", 300)
    monkeypatch.setattr(selection_module, "LONGEST_ITEM", 300)
    monkeypatch.setattr(selection_module, "FEWEST_DRAWS_A_PASS", 2)
    assert (stats.ks_2samp(np.exp(whole), np.exp(draw(1))).pvalue > 1e-6).all()


@pytest.mark.parametrize("spans", [[1.0], [0.1, 1.0]])
def test_a_path_takes_a_step_for_each_time_and_epoch(spans, monkeypatch):
    steps = []

    def record(_self, _device, x, _shape, duration, process, *_):
        steps.append(duration * process.size)
        return x

    monkeypatch.setattr(History, "_advance", record)
    epochs = np.c_[np.linspace(0, 1, 300, endpoint=False), np.linspace(1, 2, 300)]
    WF.path(X0, np.outer(spans, np.linspace(0, 1, 300)), epochs=epochs)
    assert len(steps) <= 300 * len(spans) + 300
    np.testing.assert_allclose(np.sum(steps, axis=0), spans)


def test_logarithms_follow_the_law_where_draws_underflow():
    wf = WrightFisher(2e-3, [0.5, 0.5, 0])
    logs = wf.sample([1, 0, 0], 0.1, size=5000, selection=[1, 0, 0], log=True, rng=0)
    assert (logs[:, 2] == -np.inf).all()
    assert stats.kstest(-1e-3 * (logs[logs[:, 1] < -50, 1] + 50), "expon").pvalue > 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selection": [1, 2]}, r"selection must have shape \(3,\) or \(3, 3\)"),
        ({"selection": [1, np.nan, 0]}, "selection must be from"),
        ({"selection": np.triu(MATRIX)}, "selection must be symmetric"),
        ({"selection": SIGMA, "tau": 1e9}, "neutral draws a point, and the limit is .* or for infinity"),
        ({"selection": [1e4, 0, 0]}, "neutral draws a point, and the limit is"),
        ({"selection": SIGMA, "method": "griffiths"}, "has no selection"),
        ({"selection": SIGMA, "method": "sde"}, "steps, which"),
        ({"selection": SIGMA, "steps": 3}, "steps is only for"),
        ({"epochs": [0.1, 2]}, "pairs"),
        ({"epochs": [(0.2, 1), (0.1, 2)]}, "finite times that rise"),
        ({"epochs": [(0.2, 0)]}, "relative sizes from"),
        ({"epochs": [(0.2, 1e5)]}, "epoch from 0.2 is too large"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        WF.sample(X0, **{"tau": 1.0, **options})


@pytest.mark.parametrize(("taus", "message"), [(0.1, "list times"), ([0.2, 0.1], "rise"), ([np.inf] * 2, "infinity")])
def test_bad_times_are_named(taus, message):
    with pytest.raises(ValueError, match=f"taus must .*{message}"):
        WF.path(X0, taus)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "sde", "steps": 5},
        {"taus": [[0, 0.04], [0.01, np.inf]] * 3},
        {"selection": SIGMA, "taus": [0.01, 0.0100005, 0.5], "epochs": None, "size": 300},
    ],
)
def test_the_gpu_gives_the_cpus_draws(card, options):
    options = {"taus": [0.02, 0.05], **options}
    options = {"size": 6, "selection": MATRIX, "epochs": [(0.03, 0.5)], "log": True, "rng": 0, **options}
    with bounds_checked():
        found = WF.path(card.take(np.array(X0)), **options)
    np.testing.assert_allclose(card.host(found), WF.path(X0, **options), rtol=1e-9)
