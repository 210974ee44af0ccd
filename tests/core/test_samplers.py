"""What callers rely on besides the law, which the suites check: shapes, seeds, edges and errors."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from wfverify import WrightFisher, get_threads, set_threads
from wfverify.backends import draws
from wfverify.backends.device import HOST

WF = WrightFisher(4.0, [0.25] * 4)
X0 = [0.7, 0.1, 0.1, 0.1]
METHODS = [{}, {"method": "griffiths"}, {"method": "sde", "steps": 3}]
DTYPES = [np.float64, np.float32]


def shares_are(counts, expected):
    return stats.chisquare(counts, np.multiply(expected, np.sum(counts))).pvalue > 1e-6


@pytest.mark.parametrize("dtype", DTYPES)
def test_when_every_gamma_underflows_each_vertex_gets_its_share(dtype):
    wf = WrightFisher(4e-4, [0.25] * 4)
    x = wf.noise(0, 1e5, size=200_000, rng=0, dtype=dtype)
    np.testing.assert_allclose(x.sum(1), 1, rtol=1e-6)
    assert shares_are(np.bincount(x.argmax(1)), [0.25] * 4)
    logs = wf.noise(0, 1e5, size=200_000, rng=0, dtype=dtype, log=True)
    assert np.isfinite(logs).all()
    assert logs.min() < -1e5
    np.testing.assert_allclose(np.exp(logs), x, atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("psi", [1e-45, 1e-300])
def test_a_vanishing_rate_still_reaches_the_stationary_law(psi, dtype):
    x = WrightFisher(psi, [0.2, 0.8]).noise(0, np.inf, size=20_000, rng=0, dtype=dtype)
    assert set(np.unique(x)) == {0, 1}
    assert shares_are(x.sum(0, dtype=float), [0.2, 0.8])


@pytest.mark.parametrize("options", METHODS)
def test_letters_that_cannot_arise_are_exact_zeros(options):
    wf = WrightFisher(0.175, [0.514, 0.486, 0, 0, 0])
    tau = np.geomspace(1e-6, 1e3, 50)[:, None]
    assert (wf.noise(np.zeros(100, int), tau, **options)[..., 2:] == 0).all()
    assert (wf.sample([0.5, 0.5, 0, 0, 0], tau, log=True, **options)[..., 2:] == -np.inf).all()


def test_float32_puts_no_false_mass_at_the_centre_or_at_midpoints():
    x = WrightFisher(0.03, [1 / 3] * 3).noise(0, 2000, size=10**6, rng=0, dtype=np.float32)
    for spot in (1 / 3, 1 / 2):
        chance = np.diff(stats.beta.cdf([spot - 0.01, spot + 0.01], 0.01, 0.02))[0]
        assert stats.binomtest(int((abs(x[:, 0] - spot) < 0.01).sum()), len(x), chance).pvalue > 1e-6
        assert not (x == np.float32(spot)).any()


@pytest.mark.parametrize("steps", [1, 10])
def test_the_sde_ends_at_tau(steps):
    """Far from the boundary, the scheme's mean is known exactly."""
    wf, tau = WrightFisher(1e4, [0.5, 0.5]), 1e-4
    x = wf.sample([0.3, 0.7], tau, size=400_000, method="sde", steps=steps, rng=0)[:, 0]
    assert x.mean() == pytest.approx(0.5 - 0.2 * (1 - wf.psi * tau / (2 * steps)) ** steps, abs=5 * x.std() / 632)


@pytest.mark.parametrize("options", METHODS)
def test_shapes_views_and_untouched_inputs(options):
    assert WF.sample(np.empty((0, 4)), 0.1, **options).shape == (0, 4)
    assert WF.noise([], 0.1, **options).shape == (0, 4)
    assert WF.noise(2, 0.1, **options).shape == (4,)
    assert WF.sample(np.full((64, 1, 4), 0.25), np.ones(3), **options).shape == (64, 3, 4)
    assert WF.sample(X0, [0.1, 0.2], size=(5, 2), **options).shape == (5, 2, 4)
    points = np.random.default_rng(0).dirichlet([1] * 4, (5, 6))
    view = np.asfortranarray(points).transpose(1, 0, 2)
    view.flags.writeable = False
    np.testing.assert_array_equal(WF.sample(view, 0.1, rng=1, **options), WF.sample(view.copy(), 0.1, rng=1, **options))
    before = points.copy()
    WF.sample(points, 0.1, **options)
    np.testing.assert_array_equal(points, before)


@given(st.lists(st.tuples(st.integers(1, 19), st.booleans(), st.booleans()), max_size=3), st.sampled_from(METHODS))
def test_broadcasting_equals_spelling_it_out(axes, options):
    rng, shape = np.random.default_rng(0), tuple(length for length, _, _ in axes)
    x0 = rng.dirichlet([1] * 4, [length if varies else 1 for length, varies, _ in axes])
    tau = rng.choice([0, 1e-4, 0.01, 0.3], [length if varies else 1 for length, _, varies in axes])
    for draw, start, trailing in ((WF.sample, x0, (4,)), (WF.noise, x0.argmax(-1), ())):
        whole = draw(np.broadcast_to(start, shape + trailing), np.broadcast_to(tau, shape), rng=0, **options)
        np.testing.assert_array_equal(draw(start, tau, size=shape, rng=0, **options), whole)


@pytest.mark.parametrize("options", METHODS)
def test_time_zero_returns_the_start(options):
    assert WF.sample(X0, [0, 0.1], **options)[0].tolist() == X0
    assert WF.noise(1, 0, log=True, **options).tolist() == [-np.inf, 0, -np.inf, -np.inf]
    assert WF.sample([1, 1e-320, 0, 0], 0, log=True, **options)[1] == pytest.approx(np.log(1e-320))


@settings(max_examples=40)
@given(
    st.sampled_from([0, 5e-324, 1e-30, 0.3, 1, 7, 1e5]),
    st.lists(st.sampled_from([0, 1e-300, 1e-9, 0.3, 1]), min_size=1, max_size=40),
    st.sampled_from(DTYPES),
    st.sampled_from(["exact", "griffiths"]),
)
def test_draws_lie_on_the_simplex_across_the_range(psi, weights, dtype, method):
    pi = np.r_[weights, 1] / (sum(weights) + 1)
    wf, tau = WrightFisher(psi, pi), np.array([1e-6, 1e-4, 0.0155, 0.016, 1, 1e9, 1e300, np.inf])[:, None]
    for draw, start in ((wf.sample, pi[::-1]), (wf.noise, 0)):
        x, logs = (draw(start, tau, (8, 33), method=method, dtype=dtype, rng=0, log=log) for log in (False, True))
        assert x.dtype == logs.dtype == dtype
        assert ((x >= 0) & (x <= 1) & (logs <= 0)).all()
        np.testing.assert_allclose(x.sum(-1), 1, rtol=10 * np.finfo(dtype).eps)
        np.testing.assert_allclose(np.exp(logs), x, rtol=300 * np.finfo(dtype).eps, atol=1e-30)


@pytest.mark.parametrize("psi", [4, 65_536])
def test_the_most_letters(psi):
    wf = WrightFisher(psi, np.full(65_536, 2.0**-16))
    x = wf.noise(np.full(20, 65_535), 1e-6, rng=0)
    assert x[:, -1].mean() == pytest.approx(np.exp(-psi * 1e-6 / 2), abs=1e-3)
    np.testing.assert_allclose(wf.sample(x, 1e-5, rng=0, dtype=np.float32).sum(-1, dtype=float), 1, rtol=1e-6)


@pytest.mark.parametrize("n", [5, 25, 60, 900, 1500, 40_000, 10**12])
def test_multinomial_counts_are_binomial(n):
    weights = np.array([0.3, 0.5, 0, 0.2])
    counts = draws.multinomial(HOST, np.uint64(n), np.full(300_000, n), weights)
    assert (counts.sum(1) == n).all()
    assert not counts[:, 2].any()
    for letter in (0, 1, 3):
        law = stats.binom(n, weights[letter])
        edges = np.unique(law.ppf(stats.norm.cdf(np.linspace(-3.7, 3.7, 40))).clip(max=n - 1))
        assert shares_are(np.bincount(np.searchsorted(edges, counts[:, letter])), np.diff(np.r_[0, law.cdf(edges), 1]))


@pytest.fixture
def _restore_threads():
    before = get_threads()
    yield
    set_threads(before)


@pytest.mark.usefixtures("_restore_threads")
@pytest.mark.parametrize("options", METHODS)
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(options):
    rng = np.random.default_rng(0)
    x0, tau = rng.dirichlet([1] * 4, 100_001), 10 ** rng.uniform(-4, 1, 100_001)
    results = []
    for threads in (1, 2, 7):
        set_threads(threads)
        x = WF.sample(x0, tau, rng=5, **options)
        results.append(
            np.c_[x, WF.noise(x0.argmax(1), 0.01, rng=5, **options), WF.log_evidence(x, tau + 0.1)].tobytes()
        )
    assert len(set(results)) == 1


def batch(wf, seed):
    return wf.noise(np.zeros(100_000, int), 0.1, rng=seed).tobytes()


@pytest.mark.usefixtures("_restore_threads")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", ["thread", "fork", "spawn"])
def test_workers_agree_when_seeded_and_differ_when_not(start):
    set_threads(2)
    expected = batch(WF, 1)  # The pool now exists, and must not hang a forked child.
    with ThreadPoolExecutor(4) if start == "thread" else multiprocessing.get_context(start).Pool(2) as pool:
        jobs = [(WF, 1)] * 4 + [(WF, None)] * 4
        results = (
            list(pool.map(batch, *zip(*jobs, strict=True)))
            if start == "thread"
            else pool.starmap_async(batch, jobs, 1).get(300)
        )
    assert set(results[:4]) == {expected}
    assert len(set(results[3:])) == 5


def test_rng_is_as_in_scipy_and_a_process_pickles():
    rng = np.random.default_rng(3)
    first = WF.sample(X0, 0.1, rng=rng)
    assert (first != WF.sample(X0, 0.1, rng=rng)).all()
    for seed in (3, np.random.SeedSequence(3), np.random.PCG64(3)):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(WF)).sample(X0, 0.1, rng=seed), first)


def test_tensors_in_give_tensors_out():
    tokens = torch.tensor([[0, 3]], dtype=torch.uint8)
    x = WF.noise(tokens, torch.tensor([[0.1]]), rng=0, dtype=torch.float32)
    np.testing.assert_array_equal(x.numpy(), WF.noise([[0, 3]], np.float32(0.1), rng=0, dtype=np.float32))
    assert WF.log_evidence(x, 0.1).dtype == torch.float32
    assert WF.sample(x.bfloat16(), 0.1).shape == (1, 2, 4)
    assert WF.logpdf(x[0, 0], X0, 0.1).shape == ()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WF.sample(X0, -0.5), r"tau must be 0, or from 1e-06 to infinity, got -0\.5$"),
        (lambda: WF.sample(X0, [1, np.nan]), r"tau .* got nan at index \(1,\)"),
        (lambda: WF.sample(X0, 1e-7), "tau .* got 1e-07"),
        (lambda: WF.sample(X0, "soon"), "tau must be real numbers, got 'soon'"),
        (
            lambda: WF.sample([0.5, 0.6, 0, 0], 1),
            r"x0 must be non-negative and sum to 1, got \[0\.5, 0\.6, 0\.0, 0\.0\]",
        ),
        (lambda: WF.sample([X0, [1.5, -0.5, 0, 0]], 1), r"x0 .* -0\.5.* at index \(1,\)"),
        (lambda: WF.sample([np.nan, 1, 0, 0], 1), "x0 .*nan"),
        (lambda: WF.sample([0.5, 0.5], 1), r"x0 must have 4 letters on its last axis, got shape \(2,\)"),
        (lambda: WF.noise([0, 4], 1), r"tokens must be letters from 0 to 3, got 4 at index \(1,\)"),
        (lambda: WF.noise(-1, 1), "tokens .* got -1"),
        (lambda: WF.noise([0.5], 1), "tokens must be integers, got dtype float64"),
        (lambda: WF.noise([0, 1], [1, 2, 3]), r"tokens \(2,\) and tau \(3,\) must broadcast"),
        (lambda: WF.noise([0, 1], 1, size=3), r"must broadcast to size \(3,\)"),
        (lambda: WF.noise([0, 1], 1, size=()), r"must broadcast to size \(\)"),
        (lambda: WF.noise(0, 1, size=1e3), "size must be an integer"),
        (lambda: WF.noise(0, 1, method="euler"), "method .* got 'euler'"),
        (lambda: WF.noise(0, 1, method="sde"), "steps.* got None"),
        (lambda: WF.noise(0, 1, steps=5), 'steps is only for method="sde"'),
        (lambda: WF.noise(0, np.inf, method="sde", steps=5), "tau must be at most .* got inf"),
        (lambda: WF.noise(0, 1, dtype=np.float16), "dtype must be float64 or float32"),
        (lambda: WF.noise(0, 1, rng="seed"), "rng must be"),
        (lambda: WrightFisher(-1, [0.5, 0.5]), "psi .* got -1"),
        (lambda: WrightFisher(1e6, [0.5, 0.5]), "psi must be one number from 0 to 100000"),
        (lambda: WrightFisher(1, [1]), "pi must list from 2 to 65,536"),
        (lambda: WrightFisher(1, np.full(65_537, 1 / 65_537)), "pi must list from 2 to 65,536"),
        (lambda: WrightFisher(1, [1, 1]), "pi must sum to 1, got a sum of 2"),
        (lambda: WrightFisher(1, [1.5, -0.5]), "pi must be non-negative, got -0.5"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_importing_loads_nothing_heavy():
    heavy = {"cupy", "torch", "matplotlib", "dask", "distributed", "pydantic", "scipy.stats"}
    code = f"import sys, wfverify; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
