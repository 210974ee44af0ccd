"""The short cuts of the draws, against SciPy's laws and against the general route."""

import numpy as np
import pytest
from scipy import special, stats

from wfverify import WrightFisher
from wfverify.backends import draws
from wfverify.backends.device import HOST
from wfverify.processes.simplex import neutral

DTYPES = [np.float64, np.float32]


def log_beta_cdf(log_x, a, b):
    return np.where(
        log_x < -100, np.exp(a * log_x - np.log(a) - special.betaln(a, b)), special.betainc(a, b, np.exp(log_x))
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_shapes_give_the_stationary_law(dtype):
    wf = WrightFisher(2, [0.475, 0.25, 0.1, 0.05, 0.05, 0.04, 0.03, 0.0049, 0.0001, 0])
    assert wf.model.routes[True] == {"SMALL": True}
    logs = wf.noise(np.zeros(300_000, int), np.inf, rng=0, dtype=dtype, log=True)
    for a, column in zip(wf.alpha[:-1], logs.T.astype(float), strict=False):
        assert stats.kstest(column, log_beta_cdf, (a, 2 - a)).pvalue > 1e-4
    assert (logs[:, -1] == -np.inf).all()
    plain = wf.noise(np.zeros(300_000, int), np.inf, rng=0, dtype=dtype)
    info = np.finfo(dtype)
    np.testing.assert_allclose(plain, np.exp(logs.astype(float)), rtol=1e3 * info.eps, atol=info.tiny)


def test_small_shapes_decay_from_their_letter():
    wf, tau = WrightFisher(2, np.full(20, 0.05)), np.array([[1e-4], [0.1], [2.0]])
    x = wf.noise(np.full(50_000, 3), tau, rng=0, dtype=np.float32).astype(float)
    expected = 0.05 + (np.eye(20)[3] - 0.05) * np.exp(-tau)
    assert (abs(x.mean(1) - expected) < 4.5 * x.std(1) / np.sqrt(50_000)).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tau", [1e-5, 0.05, 1.0])
def test_unit_shapes_from_a_point_match_the_multinomial_route(tau, dtype):
    x0 = np.array([0, 0.6, 0.0999, 0.0001, 0.3])
    short, general = (WrightFisher(psi, [0.2] * 5) for psi in (5, 5 + 1e-9))
    ours, theirs = short.sample(x0, tau, 100_000, rng=1, dtype=dtype), general.sample(x0, tau, 100_000, rng=2)
    directions = np.r_[np.eye(5), np.random.default_rng(0).normal(size=(3, 5))]
    for direction in directions:
        assert stats.ks_2samp(ours @ direction, theirs @ direction).pvalue > 1e-4


def test_given_counts_are_added_to_alpha():
    wf, counts = WrightFisher(2, [0.1, 0.2, 0.7]), np.array([0, 5, 0])
    x = neutral.dirichlet(wf.model, HOST, np.tile(counts, (50_000, 1)), 0, np.dtype(float))
    for a, column in zip(wf.alpha + counts, x.T, strict=True):
        assert stats.kstest(column, "beta", (a, 7 - a)).pvalue > 1e-4


def test_normals_that_share_their_bits_are_independent():
    z = draws.normal(HOST, np.uint64(0), (200_001,), np.float32).astype(float)
    assert stats.kstest(z, "norm").pvalue > 1e-4
    assert stats.kstest(z[:100_000] ** 2 + z[100_001:] ** 2, "chi2", (2,)).pvalue > 1e-4


def test_the_last_bit_of_a_tied_weight_changes_no_count():
    weights = np.full((2, 1, 4), 0.25)
    weights[1, 0, 2] = np.nextafter(0.25, 1)
    first, second = (draws.multinomial(HOST, np.uint64(0), np.full(500, 40), row) for row in weights)
    np.testing.assert_array_equal(first, second)
