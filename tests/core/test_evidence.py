"""The evidence, density and score against certified values, mpmath and each other."""

import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from wfverify import Moran, WrightFisher, no_wait, reference
from wfverify.backends.device import HOST
from wfverify.processes.simplex import density
from wfverify.tables import panels, weights

WF = WrightFisher(4, [0.1, 0.25, 0.65])
X = [0.2, 0.3, 0.5]
ZIPF = 1 / np.arange(1, 601) / np.sum(1 / np.arange(1, 601))


def close(truth, tolerance=1e-12):
    return pytest.approx(np.asarray(truth, float), rel=tolerance, abs=tolerance)


def allowed(log_g, mean):
    """The goal, and two units in the last place of x, each of which moves log G by up to 2⁻⁵² μ."""
    return 1e-13 * np.maximum(1, np.abs(log_g)) + 2.0**-51 * mean


def test_certified_values():
    with (Path(__file__).parents[1] / "data/evidence.csv").open() as file:
        for row in csv.DictReader(file):
            psi, alpha, tau, x, log_g, mean = map(float, row.values())
            ours = WrightFisher(psi, [alpha / psi, 1 - alpha / psi]).evidence_and_lineages([x, 1 - x], tau)
            assert abs(ours[0][0] - log_g) <= allowed(log_g, mean)
            assert ours[1][0] == pytest.approx(mean, rel=1e-13, abs=1e-250)


@settings(max_examples=25)
@given(st.floats(-1.4, 1.7), st.floats(0.005, 0.8), st.floats(-2.2, 1.6), st.floats(-3, 1.45))
def test_other_points_match_mpmath(log_psi, share, log_tau, depth):
    psi, pi, tau, small = 10**log_psi, [share, 1 - share], 10**log_tau, 10 ** -(10**depth)
    x, wf = [small, 1 - small], WrightFisher(psi, pi)
    assert wf.log_evidence(x, tau) == close(reference.log_evidence(x, tau, psi=psi, pi=pi, digits=15))
    assert wf.mean_lineages(x, tau) == close(reference.mean_lineages(x, tau, psi=psi, pi=pi, digits=15))


def test_the_shortest_time_meets_the_goal():
    small = np.array([1e-13, 5e-9, 1e-3, 0.7, 1 - 2e-5])
    x, model = np.c_[small, 1 - small], {"psi": 4, "pi": [0.25, 0.75], "digits": 17}
    log_g, mean = (f(x, 1e-6, **model).astype(float) for f in (reference.log_evidence, reference.mean_lineages))
    ours = WrightFisher(4, model["pi"]).evidence_and_lineages(x, 1e-6)
    assert (np.abs(ours[0] - log_g) <= allowed(log_g, mean)).all()
    np.testing.assert_allclose(ours[1], mean, rtol=1e-13)


@pytest.mark.parametrize(("psi", "pi"), [(4, WF.pi), (0.04, WF.pi), (100, WF.pi), (4, ZIPF), (1, [1e-30, 1])])
def test_float32_costs_a_few_roundings_of_its_inputs(psi, pi):
    wf, rng = WrightFisher(psi, pi), np.random.default_rng(0)
    tau = np.geomspace(0.2, 60, 12)[:, None] / psi
    x = rng.dirichlet(np.full(len(pi), 0.3), (12, 2000 // len(pi))).astype(np.float32)
    exact, later = (np.array(wf.evidence_and_lineages(x, t, dtype=np.float64)) for t in (tau, tau * (1 + 1e-7)))
    rounding = 2.0**-24 * (np.abs(later - exact) * 1e7 + exact[1] + [np.maximum(np.abs(exact[0]), 1), exact[1]])
    assert (np.abs(wf.evidence_and_lineages(x, tau) - exact) <= 4 * rounding + 1e-37).all()


@pytest.mark.parametrize("psi", [4, 600])
def test_letters_in_bands_get_what_they_would_alone(psi):
    wf, rng = WrightFisher(psi, ZIPF), np.random.default_rng(0)
    tau = np.array([2, 12])[:, None] / psi
    x = wf.noise(np.array([0, 1, 7, 40, 599] * 8), tau, rng=rng)
    assert panels.panel_store(wf.psi, wf.alpha.tobytes(), 0, x.dtype).banded
    log_g, mean = wf.evidence_and_lineages(x, tau)
    for letter in (0, 1, 7, 40, 599):
        own = np.stack([x[..., letter], 1 - x[..., letter]], axis=-1)
        alone = np.array(WrightFisher(psi, [ZIPF[letter], 1 - ZIPF[letter]]).evidence_and_lineages(own, tau))[..., 0]
        assert (np.abs(log_g[..., letter] - alone[0]) <= 2 * allowed(*alone)).all()
        np.testing.assert_allclose(mean[..., letter], alone[1], rtol=2e-13, atol=1e-290)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("pi", [WF.pi, ZIPF])
def test_a_value_does_not_depend_on_the_batch_around_it(pi, dtype):
    wf, tau = WrightFisher(4, pi), np.array([0.5, 3, 0.5])[:, None]
    x = wf.noise(np.zeros((3, 401), int), tau, rng=0, dtype=dtype)
    by_row = np.array(wf.evidence_and_lineages(x, tau))
    assert np.array_equal(wf.evidence_and_lineages(x, tau * np.ones(401)), by_row)
    assert np.array_equal(wf.evidence_and_lineages(x.swapaxes(0, 1), tau.T), by_row.swapaxes(1, 2))
    assert np.array_equal(wf.log_evidence(x[1, 7], 3.0), by_row[0, 1, 7])
    assert np.array_equal(wf.mean_lineages(x[1, 7], 3.0), by_row[1, 1, 7])


@pytest.mark.parametrize("psi", [0.04, 4, 300])
@pytest.mark.parametrize("x0", [[0.6, 0.3, 0.1], [0, 0.5, 0.5], [0, 1, 0]])
def test_density_and_score_match_mpmath(psi, x0):
    wf = WrightFisher(psi, WF.pi)
    for x, tau in [(X, 0.05), ([1e-9, 0.9, 0.1 - 1e-9], 0.3), (X, 4)]:
        assert wf.logpdf(x, x0, tau) == close(reference.logpdf(x, x0, tau, psi=psi, pi=WF.pi, digits=15))
        assert wf.score(x, x0, tau) == close(reference.score(x, x0, tau, psi=psi, pi=WF.pi, digits=15))


@pytest.mark.parametrize("tau", [1e-6, 1e-3, 1, np.inf])
@pytest.mark.parametrize("psi", [1e-20, 4, 1e5])
def test_the_interior_route_meets_the_vertex_route(psi, tau):
    wf = WrightFisher(psi, WF.pi)
    x = np.r_[[X, [1 - 2e-7, 1e-7, 1e-7]], wf.noise([0] * 5, tau, rng=0).clip(1e-60)]
    tolerance = 1e-11 + 2e-15 * (2 / tau + psi)  # Rounding x alone moves the log density by 1e-16 (μ + ψ).
    for function in (wf.logpdf, wf.score):
        assert function(x, [1, 1e-150, 0], tau) == close(function(x, [1, 0, 0], tau), tolerance)


def test_many_letters_by_both_routes(monkeypatch):
    rng = np.random.default_rng(0)
    wf = WrightFisher(30, rng.dirichlet([2] * 300))
    x, tau = rng.dirichlet([1] * 300, 4), np.array([0.02, 0.02, 0.025, 0.021])
    monkeypatch.setattr(weights, "BATCH", 700)
    from_vertex = stats.dirichlet.logpdf(x.T, wf.alpha) + wf.log_evidence(x, tau)[:, 0]
    assert wf.logpdf(x, np.r_[1, [1e-150] * 299], tau) == close(from_vertex)


def test_many_rare_letters_each_keep_a_lineage():
    """Far more lineages survive here than could from a vertex. The truth multiplies the letters' series out."""
    wf, tau, m = WrightFisher(0.002, np.full(150, 1 / 150)), 0.1, np.arange(200)
    x = np.random.default_rng(0).dirichlet(np.full(150, 5))
    sums = np.ones(1)
    for rate, alpha in zip(x * x, wf.alpha, strict=True):
        sums = np.convolve(sums, np.cumprod(np.r_[1, rate / ((alpha + m[:20]) * (m[:20] + 1))]))[: len(m)]
    with np.errstate(divide="ignore"):
        terms = wf.lineage_logpmf(m, tau) + special.gammaln(wf.psi + m) + special.gammaln(m + 1) + np.log(sums)
    assert terms.argmax() > 85
    truth = special.logsumexp(terms) - special.gammaln(wf.psi) + stats.dirichlet.logpdf(x, wf.alpha)
    assert wf.logpdf(x, x, tau) == close(truth)


def test_values_do_not_depend_on_which_tables_were_built_before():
    panels.panel_store.cache_clear()
    alone = WF.log_evidence(X, 0.3)
    panels.panel_store.cache_clear()
    assert WF.log_evidence(X, [0.05, 0.3, 2])[1].tobytes() == alone.tobytes()


def test_the_evidence_fades_to_nothing():
    tau = np.array([15, 30, 300, np.inf])
    log_g, mean = WF.evidence_and_lineages(X, tau)
    fading = 5 * np.exp(-2 * tau)[:, None]
    assert mean == pytest.approx(fading * X / WF.pi, rel=1e-9, abs=0)
    assert log_g == pytest.approx(fading * (X / WF.pi - 1), abs=1e-13)
    assert not log_g[-1].any()


def test_logarithms_score_draws_that_underflow():
    wf = WrightFisher(4e-4, [0.25] * 4)
    logs = wf.noise(np.zeros(50, int), 0.1, rng=0, log=True)
    assert (np.exp(logs) == 0).any()
    evidence = wf.log_evidence(logs, 0.1, log_input=True)
    np.testing.assert_allclose(evidence[logs < -800], wf.lineage_logpmf(0, 0.1), rtol=1e-12)
    stationary = special.gammaln(wf.psi) - special.gammaln(wf.alpha).sum() + logs @ (wf.alpha - 1)
    assert wf.logpdf(logs, [1, 0, 0, 0], 0.1, log_input=True) == close(stationary + evidence[:, 0])
    assert np.isfinite(wf.logpdf(logs, [0.25] * 4, 0.1, log_input=True)).all()
    with pytest.raises(ValueError, match=r"x must be above 0 where alpha < 1.*log_input=True"):
        wf.logpdf(np.exp(logs), [1, 0, 0, 0], 0.1)


@pytest.mark.parametrize("x0", [[1, 0], [0.4, 0.6]])
def test_the_score_has_its_limit_on_the_boundary(x0):
    wf = WrightFisher(2, [0.5, 0.5])
    assert wf.score([0, 1], x0, 0.5) == close(wf.score([1e-15, 1 - 1e-15], x0, 0.5))


def test_shapes_and_dtypes():
    x = np.float32([X] * 5)
    assert WF.log_evidence(x, np.ones((2, 1))).shape == (2, 5, 3)
    assert WF.logpdf(x, np.eye(3)[:, None], 1).shape == (3, 5)
    assert WF.score(X, [[X]] * 2, np.ones(4)).shape == (2, 4, 3)
    for x0 in ([1, 0, 0], X):
        assert WF.logpdf(np.empty((0, 3)), x0, 1).shape == (0,)
        assert WF.score(X, x0, np.ones(0)).shape == (0, 3)
    assert (
        WF.mean_lineages(x, 1).dtype == WF.score(x, X, 1).dtype == WF.log_evidence(X, 1, dtype="f4").dtype == np.float32
    )
    assert WF.log_evidence(x, 1, dtype=np.float64) == close(WF.log_evidence(x.astype(float), 1), 1e-15)


def test_a_missing_density_is_explained():
    with pytest.raises(ValueError, match="tau must be positive, since at 0 the state is its start"):
        WF.logpdf(X, X, [1, 0])
    with pytest.raises(ValueError, match=r"no density when letter 2 has alpha = psi \* pi = 0"):
        WrightFisher(1, [0.5, 0.5, 0]).log_evidence(X, 1)
    with pytest.raises(ValueError, match="x must be logarithms"):
        WF.log_evidence(X, 1, log_input=True)


@pytest.mark.parametrize("tau", [1e-4, 0.1, 3, 100])
def test_the_evidence_of_one_copy_is_the_discrete_kernel(tau):
    kept = np.exp(-2 * tau)
    truth = np.log([(1 - kept + kept / WF.pi), np.full(3, -np.expm1(-2 * tau))])
    assert density.count_evidence(HOST, 4, WF.alpha, np.array([[1] * 3, [0] * 3]), 1, np.array(tau))[0] == close(
        truth, 1e-11
    )


@pytest.mark.parametrize(("psi", "pi", "copies"), [(4, WF.pi, 1000), (30, ZIPF, 20), (1, [1e-30, 1], 5)])
def test_the_evidence_of_counts_and_its_changes_match_the_series(psi, pi, copies):
    wf, tau, m = WrightFisher(psi, pi), np.array(0.08), np.arange(150)[:, None, None]
    counts = np.array([0, 1, 2, copies - 1, copies])[:, None]

    def log_rising(a):
        return np.cumsum(np.log(np.where(m > 0, a + (m - 1), 1)), axis=0)

    weights = wf.lineage_logpmf(m, tau) + log_rising(psi) - log_rising(wf.alpha) - log_rising(psi + copies)
    fewer, same, more = (
        special.logsumexp(weights + log_rising(wf.alpha + np.clip(counts + step, 0, copies)), axis=0)
        for step in (-1, 0, 1)
    )
    arguments = (HOST, wf.psi, wf.alpha, counts, copies, tau)
    log_evidence, gained = density.count_evidence(*arguments)
    assert log_evidence == close(same)
    assert gained == close(np.expm1(more - same), 1e-11)
    assert density.count_loss(*arguments) == close(-np.expm1(fewer - same), 1e-11)


@pytest.mark.parametrize("process", [WrightFisher(1e5, ZIPF), Moran(4, WF.pi, 20_000)], ids=["bands", "counts"])
def test_the_prior_kl_matches_mpmath(process):
    tokens, tau = np.array([1, process.letters - 2]), 16 / process.psi
    truth = reference.twin_of(process, digits=15).prior_kl(tokens, tau).astype(float)
    np.testing.assert_allclose(process.prior_kl(tokens, tau), truth, rtol=1e-10)


def test_a_time_of_zero_gives_nan_when_nothing_may_wait():
    with no_wait():
        assert np.isnan(WF.log_evidence(X, [1, 0])).all()


def test_the_gpu_reads_bands_with_a_time_for_each_point(card):
    wf, tau = WrightFisher(4, ZIPF), np.array([0.5, 3])
    x = wf.noise([0, 599], tau, rng=0)
    for ours, theirs in zip(wf.evidence_and_lineages(x, tau), wf.evidence_and_lineages(card.take(x), tau), strict=True):
        assert card.host(theirs) == close(ours, 1e-13)


def test_the_gpu_scores_interior_starts_and_subnormal_coordinates(card):
    wf, tau = WrightFisher(2, WF.pi), np.array([0.01, 0.3, 100])[:, None]
    x = np.float32([X, [1e-40, 0.5, 0.5]])
    for function in (wf.logpdf, wf.score):
        found = function(card.take(x), [0.3, 0.3, 0.4], tau, dtype=np.float64)
        assert card.host(found) == close(function(x, [0.3, 0.3, 0.4], tau, dtype=np.float64))
