"""Bridges: the parts that they are made of, and what callers rely on besides the law, which the suites check."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from support.cuda_on_host import bounds_checked, counting

from wfverify import WrightFisher, get_threads, reference, set_threads
from wfverify.backends.device import HOST
from wfverify.kernels import lineage_weights
from wfverify.kernels.counts import poisson_candidate
from wfverify.processes.simplex import bridge
from wfverify.tables.lineage_weights import weight_table

WF = WrightFisher(2.0, [0.2, 0.3, 0.5])
X0, X1 = [0.6, 0.3, 0.1], [0.1, 0.1, 0.8]
TIMES = st.sampled_from([1e-6, 1e-4, 0.01, 0.3, 3.9, 4.1, 50.0, 1e9, np.inf])


@pytest.mark.parametrize(
    ("m", "tau", "psi"),
    [(2e6, 1e-6, 4), (0, 1e-4, 0.01), (700, 0.003, 0), (45, 0.3, 31), (30, 4e-4, 1e5), (1, 3.9, 0.5), (0, 90, 1e-3)],
)
def test_the_weights_match_arbitrary_precision(m, tau, psi):
    weight = lineage_weights.log_weight(float(m), tau, psi, weight_table())
    log_q = weight - (2 * m + psi - 0.5) * np.log(tau) - special.gammaln(m + 1) - special.gammaln(m + psi)
    assert abs(log_q - reference.lineage_logpmf(m, tau, psi=psi)) < 1e-11 + 3e-14 * (1 / tau + psi)


@pytest.mark.parametrize("tau", [0.01, 0.7, 3.99, 4.0, 20.0])
@pytest.mark.parametrize("psi", [1e-9, 3.0])
def test_a_bounding_line_is_above_every_weight(tau, psi):
    counts, table = np.unique(np.linspace(0, 20 / tau + 4, 40).round()), weight_table()
    weights = np.array([lineage_weights.log_weight(m, tau, psi, table) for m in counts])
    for m in np.linspace(0, counts[-1], 23):
        anchor, value, slope, _ = lineage_weights.bounding_line(m, 0.0, tau, psi, table)
        assert (weights <= value + slope * (counts - anchor) + 1e-10).all()


@pytest.mark.parametrize("mean", [10.0, 14.07, 14.87, 300.0, 1e13])
def test_the_poisson_hat_is_above_the_mass_and_leaves_the_right_law(mean):
    counts, logs = np.array([poisson_candidate(mean, choice) for choice in (np.arange(4000) + 0.5) / 4000]).T
    assert logs.max() < 0
    for edge in np.floor(mean + np.sqrt(mean) * np.array([-2, 0, 1.5])):
        share = np.average(counts <= edge, weights=np.exp(logs))
        assert abs(share - stats.poisson.cdf(edge, mean)) < 3e-4


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    psi=st.sampled_from([1e-90, 1e-6, 0.5, 30.0, 1e5]),
    rare=st.sampled_from([1e-100, 1e-6, 0.3]),
    x0=st.sampled_from([X0, [1, 0, 0], [0, 0, 1], [0, 0.5, 0.5]]),
    x1=st.sampled_from([X1, [1, 0, 0], [1e-300, 1e-30, 1]]),
    before=TIMES,
    after=TIMES,
)
def test_bridges_end_and_lie_on_the_simplex_across_the_range(psi, rare, x0, x1, before, after):
    wf = WrightFisher(psi, [rare, 0.5, 0.5 - rare])
    x = wf.bridge(x0, x1, before, after, size=20, rng=0)
    assert (x >= 0).all()
    np.testing.assert_allclose(x.sum(axis=1), 1, rtol=1e-12)
    if max(x0) == 1 and before + after < np.inf:
        letter, times = np.full(20, np.argmax(x0)), (np.array(before + after), np.array(before))
        counts = np.round(np.multiply(x1, 10**6)).astype(int)
        earlier = bridge.step_counts_back(wf.model, HOST, letter, counts, *times, np.random.default_rng(0), 10**6)
        assert (earlier >= 0).all()
        assert (earlier.sum(axis=1) == 10**6).all()


def test_an_infinite_leg_leaves_a_forward_draw():
    x = WF.bridge(X0, X1, 0.3, np.inf, size=20_000, rng=0)
    assert stats.ks_2samp(x[:, 0], WF.sample(X0, 0.3, size=20_000, rng=1)[:, 0]).pvalue > 1e-6


@pytest.mark.parametrize("x0", [X0, [0, 1, 0]])
def test_no_time_gives_the_end(x0):
    x = WF.bridge(x0, X1, [0, 0.1, 0.1], [0.1, 0, 0.1], rng=0)
    np.testing.assert_array_equal(x[:2], [x0, X1])
    assert 0 < abs(x[2] - X1).max() < 1
    np.testing.assert_allclose(np.exp(WF.bridge(x0, x0, 0, 0, log=True)), x0)


def test_a_tiny_reverse_step_moves_as_far_as_it_should():
    state, rng = np.tile(X1, (20_000, 1)), np.random.default_rng(0)
    tau = np.array(0.25)
    earlier = bridge.step_back(WF.model, HOST, np.array(0), state, tau, tau - 2.0**-40, rng)
    assert (earlier - state)[:, 2].var() == pytest.approx(0.16 * 2.0**-40, rel=0.06, abs=0)


def test_letters_that_cannot_arise_may_be_lost_but_never_return():
    wf = WrightFisher(0.0, [1 / 3] * 3)
    x = wf.bridge([0.5, 0.5, 0], [1, 0, 0], 1.0, 1.0, size=2000, rng=0)
    assert (x[:, 2] == 0).all()
    assert (x[:, 0] > 0).all()
    assert 0 < (x[:, 1] == 0).mean() < 1


def test_broadcasting_equals_spelling_it_out():
    x0, before = np.array([X0, X1])[:, None], np.array([0.01, 0.2, 5.0])
    spelled = [np.broadcast_to(x0, (4, 2, 3, 3)).copy(), np.broadcast_to(X1, (4, 2, 3, 3)).copy()]
    x = WF.bridge(x0, X1, before, 0.1, size=(4, 2, 3), rng=0)
    np.testing.assert_array_equal(x, WF.bridge(*spelled, np.tile(before, (4, 2, 1)), np.full((4, 2, 3), 0.1), rng=0))
    assert WF.bridge(X0, X1, 0.1, 0.1).shape == WF.bridge([1, 0, 0], X1, 0.1, 0.1).shape == (3,)
    assert WF.bridge(X0, X1, 0.1, 0.1, size=(0, 2)).shape == (0, 2, 3)


def test_tensors_dtypes_and_logarithms():
    x = WF.bridge(torch.tensor(X0), X1, 0.1, 0.1, size=5, rng=0, dtype=torch.float32)
    assert (x.dtype, x.shape) == (torch.float32, (5, 3))
    rare = WrightFisher(1e-4, [0.2, 0.3, 0.5])
    logs = rare.bridge([1, 0, 0], [1, 0, 0], 0.1, 0.1, size=100, rng=0, log=True)
    assert np.isfinite(logs).all()
    assert logs.min() < -1e4


def test_a_seed_gives_the_same_bits_on_any_number_of_threads():
    threads, results = get_threads(), []
    try:
        for count in (1, 3):
            set_threads(count)
            results.append(WF.bridge(X0, X1, 0.01, 0.02, size=5000, rng=0))
    finally:
        set_threads(threads)
    np.testing.assert_array_equal(*results)


def test_a_text_sized_alphabet():
    weights = 1 / np.arange(1, 50_258)
    wf = WrightFisher(4.0, weights / weights.sum())
    x1 = wf.noise([5, 40_000], 0.02, rng=0)
    x = wf.bridge(np.arange(50_257) == np.array([[5], [40_000]]), x1, 0.01, 0.01, rng=0)
    assert x.argmax(axis=1).tolist() == [5, 40_000]
    np.testing.assert_allclose(wf.bridge(x, x1, 0.005, 0.005, rng=0).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WF.bridge(X0, X1, [0.1, 0], 0), r"no path joins.*equal x0.*index \(1,\)"),
        (lambda: WrightFisher(0, WF.pi).bridge([0, 0.5, 0.5], X1, 0, 1), "no path joins.*that x0 lacks"),
        (lambda: WrightFisher(1, [0, 0.5, 0.5]).bridge([0, 1, 0], X1, 1, 1), "no path joins.*that x0 lacks"),
        (lambda: WrightFisher(0, WF.pi).bridge(X0, X1, 1, np.inf), "no path joins.*infinite"),
        (lambda: WF.bridge(X0, [0.5, 0.4, 0.4], 1, 1), "x1 must be non-negative and sum to 1"),
        (lambda: WF.bridge(X0, X1, -1, 1), "before must be 0, or from"),
        (lambda: WF.bridge(X0, X1, 1, np.nan), "after must be 0, or from"),
        (lambda: WF.bridge([X0] * 2, [X1] * 3, 1, 1), "must broadcast"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_gpu_gives_the_cpus_draws_and_reverse_steps_never_wait(card):
    tau = np.geomspace(1e-4, 9, 12)
    letter, counts = np.arange(12) % 3, np.tile([30, 0, 5], (12, 1))
    state = WF.noise(letter, tau, rng=0)

    def steps(device, letter, state, counts, tau):
        rng, earlier = np.random.default_rng(0), tau / 2
        return [
            bridge.step_back(WF.model, device, letter, state, tau, earlier, rng),
            bridge.step_counts_back(WF.model, device, letter, counts, tau, earlier, rng, 35),
        ]

    on_gpu = [card.take(array) for array in (letter, state, counts, tau)]
    with bounds_checked():
        found = [*steps(card, *on_gpu), WF.bridge(X0, on_gpu[1], tau, 0.1, rng=0)]
    expected = [*steps(HOST, letter, state, counts, tau), WF.bridge(X0, state, tau, 0.1, rng=0)]
    for theirs, ours in zip(found, expected, strict=True):
        np.testing.assert_allclose(card.host(theirs), ours, rtol=1e-9)
    with counting() as counted:
        steps(card, *on_gpu)
    assert counted.waits == 0
