import math
import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.special import betainc

from wfverify import reference
from wfverify.checks import bounds
from wfverify.checks.approximations import griffiths_gaps
from wfverify.checks.context import Context
from wfverify.checks.judge import judge
from wfverify.checks.measurements import Counts
from wfverify.checks.sources import Sampler, Stationary
from wfverify.checks.statistics.independence import of_source
from wfverify.checks.statistics.marginals import Marginal, cdf_counts
from wfverify.checks.statistics.measure import Sample, measure
from wfverify.subjects.rounding import Precision
from wfverify.truth.laws import Diffusion
from wfverify.truth.lineages import lineage_weights

UNIFORM, VERTEX = [0.25] * 4, [1.0, 0, 0, 0]
ALPHA = [0.4, 0.6, 1.0]
DIRICHLET = Diffusion(2.0, [0.2, 0.3, 0.5], [1.0, 0, 0], math.inf)
DOUBLE = Precision.of(float)


def rows_of(array):
    return lambda chunk: array[chunk.start : chunk.start + chunk.size]


def judge_independence(context, source, letters, draws):
    return judge(*of_source(context, source, letters, draws), significance=context.false_alarm)


def verdict(array, law=DIRICHLET, precision=DOUBLE, tolerance=0.0):
    return measure(Context(), rows_of(array), law, len(array), precision).outcome(1e-6, tolerance)


@pytest.mark.parametrize(("n", "chance"), [(1, 0.5), (40, 0.02), (1000, 0.3), (10**6, 1e-6)])
@pytest.mark.parametrize("alarm", [1e-2, 1e-9])
def test_binomial_false_alarms_are_within_their_bound(n, chance, alarm):
    counts = np.arange(min(n, 1000) + 1)
    rejected = bounds.binomial_p_value(counts, n, chance, chance) < alarm
    assert stats.binom.pmf(counts, n, chance)[rejected].sum() <= alarm


@pytest.mark.parametrize(("n", "low", "high"), [(1, 0.5, 0.5), (40, 0.02, 0.3), (999, 0.3, 0.3), (7, 0, 0), (7, 1, 1)])
def test_binomial_p_values_are_twice_the_smaller_tail(n, low, high):
    counts = np.arange(n + 1)
    tails = np.minimum(stats.binom.sf(counts - 1, n, high), stats.binom.cdf(counts, n, low))
    found = bounds.binomial_p_value(counts, n, low, high)
    np.testing.assert_allclose(found, np.minimum(2 * tails, 1), rtol=1e-10, atol=1e-250)


def test_what_would_be_detected_is_detected():
    n, level, counts = 2000, 1e-9, np.arange(2001)
    rejected = bounds.binomial_p_value(counts, n, 0.5, 0.5) < level
    fault = judge(Counts(1000, n, 0.5, name="it"), significance=level).smallest_fault
    assert stats.binom.pmf(counts, n, 0.5 + fault)[rejected].sum() >= 0.99


def test_the_errors_that_a_pass_names_are_caught():
    rng, draws = np.random.default_rng(0), 20_000
    x = rng.dirichlet(ALPHA, draws)
    outcome = verdict(x)
    # Moving a share of the draws to a vertex moves each CDF by at most that share.
    assert not verdict(np.where(rng.random((draws, 1)) < outcome.smallest_fault, [0, 0, 1.0], x)).passed

    correlation = judge_independence(Context(), rows_of(x), 3, draws).smallest_fault
    # Half of all neighbours may be copies. They are so in both calls with the square of this probability.
    x[1::2] = np.where(rng.random((draws // 2, 1)) < math.sqrt(2 * correlation), x[::2], x[1::2])
    assert judge_independence(Context(), rows_of(x), 3, draws).status == "fail"


def test_a_pass_under_a_tolerance_records_the_gap_as_measured():
    x = np.random.default_rng(0).dirichlet(ALPHA, 200_000)
    x[::30] = [0, 0, 1]
    outcome = verdict(x, tolerance=0.05)
    assert (outcome.passed, outcome.tolerance, outcome.unit) == (True, 0.05, "CDF gap")
    assert outcome.error == pytest.approx(1 / 30, abs=outcome.noise)


def test_the_ends_of_a_narrow_interval_are_told_apart():
    edges, counts = np.array([0.5, 0.5000001]), np.array([100, 900])
    _, between = cdf_counts([Marginal([1], edges, counts, 1000, np.full(2, 0.5), np.full(2, 0.5))], 0, 0)
    assert judge(between, significance=1e-6).summary == "80% of draws had 0.5 < x[1] ≤ 0.5000001; expected 0%"


def test_mean_bounds_cover_a_skewed_law():
    n, chance, alarm = 500, 0.01, 1e-4
    means, weights = np.arange(n + 1) / n, stats.binom.pmf(np.arange(n + 1), n, chance)
    for limit in (
        bounds.hoeffding(n, 1, alarm),
        bounds.bernstein(n, chance * (1 - chance), 1, alarm),
    ):
        assert weights[np.abs(means - chance) > limit].sum() <= alarm


def test_right_draws_seldom_fail_even_a_loose_alarm():
    summariser, alarm = measure(Context(), Stationary(ALPHA), DIRICHLET, 1, DOUBLE).summariser, 0.2
    failed = dependent = 0
    for seed in range(60):
        summary = Context(seed=seed).total(summariser, 2000, width=3)
        failed += not Sample(DIRICHLET, summariser, 2000, summary).outcome(alarm).passed
        dependent += not judge_independence(Context("", seed, alarm), Stationary(ALPHA), 3, 2000).passed
    assert max(failed, dependent) <= 60 * alarm


@pytest.mark.parametrize(("psi", "tau", "start"), [(4, 0.2, 0.3), (0.1, 0.004, 0.9), (4, 3e-4, 0.5), (3000, 2e-4, 0.4)])
def test_the_marginal_law_is_the_plain_mixture(psi, tau, start):
    law = Diffusion(psi, [0.3, 0.7], [start, 1 - start], tau)
    (mean,), (variance,) = reference.central_moments([(2,)], [start], tau, psi=psi, pi=[0.3])
    t = np.clip(mean + math.sqrt(variance) * np.array([-30, -4, 0.5, 3, 30]), 1e-9, 1 - 1e-9)
    expected = 0
    for m, q in zip(*lineage_weights(psi, tau, thin=tau < 1e-3), strict=True):
        weights = stats.binom.pmf(np.arange(m + 1), m, start)
        counts = np.flatnonzero(weights > 1e-17)
        expected += q * betainc(0.3 * psi + counts, 0.7 * psi + m - counts, t[:, None]) @ weights[counts]
    assert law.cdf([0], t) == pytest.approx(expected, abs=1e-12 + law.rounding, rel=0)


@pytest.mark.parametrize(("tau", "variation", "gap"), [(0.1, 0.0316, 5.43e-3), (0.01, 0.0099, 5.58e-4)])
def test_griffiths_distances(tau, variation, gap):
    found = griffiths_gaps(4, UNIFORM, VERTEX, tau)
    assert (round(found[0], 4), float(f"{found[1]:.3g}")) == (variation, gap)


def test_griffiths_is_rejected_from_half_a_million_draws_and_named_by_its_fit():
    sampler = Sampler(4, UNIFORM, VERTEX, 0.099, "griffiths")
    law = partial(Diffusion, 4, UNIFORM, VERTEX, 0.099)
    for seed in range(5):
        measurement = measure(Context(seed=seed), sampler, law(), 500_000, DOUBLE)
        assert not measurement.outcome(5e-7).passed
        assert measurement.outcome(5e-7, tolerance=0.006).passed
        assert measurement.distance(law("griffiths")) < measurement.distance()


def test_stored_precision_is_allowed_for():
    law = Diffusion(0.1, [0.5, 0.5], [1.0, 0], math.inf)
    gammas = np.random.default_rng(0).standard_gamma(0.05, (100_000, 2))
    x = gammas / gammas.sum(axis=1, keepdims=True)
    assert verdict(x.astype(np.float32), law, Precision.of(np.float32)).passed
    assert verdict(x.round(6), law, Precision(0, 5e-7)).passed
    assert not verdict(x.round(6), law).passed


def test_right_marginals_with_a_wrong_joint_law_fail():
    law = Diffusion(4.0, UNIFORM, VERTEX, math.inf)
    x = np.random.default_rng(0).dirichlet(np.ones(4), 100_000)
    assert verdict(x, law).passed
    # Each letter takes each rank equally often, so keeps its law, but letters 0 and 3 are large or small together.
    ranked, patterns = np.sort(x, axis=1), np.array([[0, 2, 3, 1], [1, 3, 2, 0], [2, 0, 1, 3], [3, 1, 0, 2]])
    paired = np.take_along_axis(ranked, patterns[np.arange(len(x)) % 4], axis=1)
    measurement = measure(Context(), rows_of(paired), law, len(x), DOUBLE)
    assert judge(*cdf_counts(measurement.marginals[:4], 0, 0), significance=1e-6).passed
    assert "the central moment of" in judge(*measurement.measurements()[2:], significance=1e-6).summary


def test_bad_rows_are_named():
    x = np.random.default_rng(0).dirichlet(ALPHA, 100_000)
    x[4], x[60_000], x[99_999] = np.nan, [0.5, 0.6, -0.1], [0.5, 0.5, 0.1]
    assert "3 of 100,000 draws are NaN or off the simplex: rows 5, 60001, 100000" in verdict(x).summary


def test_a_stream_that_comes_again_much_later_is_found():
    x = np.random.default_rng(0).dirichlet(ALPHA, 300_003)
    assert judge_independence(Context(), rows_of(x), 3, len(x)).passed
    assert judge_independence(Context(), rows_of(x.round(1)), 3, len(x)).passed
    x[200_002:] = x[:100_001]
    assert "repeated draws" in judge_independence(Context(), rows_of(x), 3, len(x)).cause


@pytest.mark.parametrize("lag", [1, 3, 64, 4096])
@pytest.mark.parametrize("draws", [2 * 24576, 2 * 32768, 70_006])
def test_draws_that_lean_on_an_earlier_one_are_found_at_that_lag(lag, draws):
    x, fresh = np.random.default_rng(0).dirichlet(ALPHA, (2, draws))
    x[lag:] = (fresh[lag:] + fresh[:-lag]) / 2
    outcome = judge_independence(Context(), rows_of(x), 3, draws)
    assert not outcome.passed
    assert f"draws {lag} apart" in outcome.summary


@pytest.mark.parametrize("draws", [1, 2, 5, 33])
def test_a_handful_of_draws_is_inconclusive(draws):
    x = np.random.default_rng(0).dirichlet(ALPHA, draws)
    for outcome in (verdict(x), judge_independence(Context(), rows_of(x), 3, draws)):
        assert outcome.status == "inconclusive"


def test_thousands_of_letters():
    pi = np.arange(1, 3001) / np.arange(1, 3001).sum()
    sampler = Sampler(50, pi.tolist(), np.eye(1, 3000)[0].tolist(), 0.05)
    law = Diffusion(sampler.psi, sampler.pi, sampler.x0, sampler.tau)
    assert measure(Context(), sampler, law, 2000, sampler.precision).outcome(1e-6).passed


def test_memory_does_not_grow_with_the_draws():
    sampler, law = Sampler(4, UNIFORM, VERTEX, 0.1), Diffusion(4, UNIFORM, VERTEX, 0.1)

    def peak(draws):
        tracemalloc.start()
        measure(Context(), sampler, law, draws, DOUBLE)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    measure(Context(), sampler, law, 10, DOUBLE)
    assert peak(3_000_000) < 1.2 * peak(300_000)
