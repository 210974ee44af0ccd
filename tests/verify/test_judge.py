"""The judge, and each kind of measurement: its level, its power, and what it does with NaN."""

import math

import numpy as np
import pytest
from scipy.stats import binom

from wfverify.checks import bounds
from wfverify.checks.judge import Track, judge
from wfverify.checks.measurements import Counts, Estimates, Means, Signs, Values, Violations
from wfverify.results import CDF_GAP

RIGHT = {
    Counts: {"successes": 500, "trials": 1000, "low": 0.5, "high": 0.5, "tolerance": 0},
    Signs: {"positive": 500, "untied": 1000},
    Violations: {"count": 0, "trials": 1000},
    Means: {"mean": 0.5, "n": 1000, "low": 0.5, "high": 0.5, "bound": 1, "variance": 0.1, "tolerance": 0},
    Estimates: {"mean": 0.5, "stderr": 0.01, "freedom": 50, "low": 0.5, "high": 0.5, "tolerance": 0},
    Values: {"actual": 0.5, "low": 0.5, "high": 0.5, "scale": 1, "tolerance": 1e-9},
}


def judged(*measurements, **options):
    return judge(*measurements, significance=1e-6, **options)


@pytest.mark.parametrize(("kind", "key"), [(kind, key) for kind, fields in RIGHT.items() for key in fields])
def test_one_nan_anywhere_fails(kind, key):
    right = kind(**RIGHT[kind], name="it")
    assert judged(right).passed
    broken = kind(**RIGHT[kind] | {key: np.array([RIGHT[kind][key], np.nan])}, name="it")
    assert judged(broken).status == judged(right, broken).status == judged(broken, right).status == "fail"


def test_only_equal_infinities_agree():
    def status(actual, expected):
        return judged(Values(actual, expected, name="it", tolerance=1e-9)).status

    assert status([-np.inf, 1], [-np.inf, 1]) == "pass"
    assert {status(np.inf, -np.inf), status(1, np.inf), status(np.inf, 1)} == {"fail"}


def test_values_may_have_a_range_with_one_end():
    assert judged(Values([0.2, 7], 0.1, math.inf, name="it")).passed
    assert judged(Values([0.2, 0.05], 0.1, math.inf, name=["a", "b"])).summary == "b is 0.05; expected 0.1"


@pytest.mark.parametrize("n", [1, 30, 1000, 100_000])
@pytest.mark.parametrize("p", [0, 1e-7, 1e-3, 0.3, 0.5, 1 - 1e-4, 1])
def test_the_quick_statistic_rejects_just_where_the_exact_test_does(n, p):
    count, trials, probability = np.broadcast_arrays(np.arange(n + 1), n, float(p))
    exact = 2 * np.minimum(binom.cdf(count, n, p), binom.sf(count - 1, n, p))
    for level in (0.013, 1.3e-6, 1.3e-14):
        assert ((bounds.binomial_excess(count, trials, probability, probability, level) > 1) == (exact < level)).all()


def test_the_level_is_split_by_weight_and_then_among_entries():
    def passes(entries, weight):
        unlikely = Counts([20] + [10] * (entries - 1), 20, 0.5, name="it", weight=weight, unit="")  # p = 1.9e-6
        return judge(Counts(500, 1000, 0.5, name="it"), unlikely, significance=1e-5).passed

    assert [passes(1, 1), passes(2, 1), passes(3, 1), passes(1, 0.2)] == [False, False, True, True]


@pytest.mark.parametrize("p", [0.0, 0.2, 0.45])
def test_the_smallest_fault_is_detected_99_times_in_100(p):
    fault = judged(Counts(round(2000 * p), 2000, p, name="it")).smallest_fault
    counts = np.random.default_rng(0).binomial(2000, p + fault, 300)
    assert sum(judged(Counts(count, 2000, p, name="it")).passed for count in counts) <= 3


def test_a_test_without_power_is_inconclusive():
    few, many = Counts(5, 10, 0.5, name="it"), Counts(500, 1000, 0.5, name="it")
    for measurements in ([few], [many, few], [Counts([], [], [], name="it")], [Counts(0, 0, 0.5, name="it")]):
        outcome = judged(*measurements)
        assert (outcome.status, outcome.smallest_fault, outcome.would_catch) == ("inconclusive", math.inf, "")
    assert judged(few, Violations(1, 10, name="draws are NaN")).summary == "1 of 10 draws are NaN"


def test_a_failure_says_what_was_seen_and_expected():
    outcome = judged(Counts([5500, 3004], 10_000, 0.55, name=["no", "tokens were unchanged"], cause="a clamp"))
    assert (outcome.summary, outcome.cause) == ("30% of tokens were unchanged; expected 55%", "a clamp")
    assert outcome.error == pytest.approx(0.2496)


def test_precedence_chooses_among_failures():
    law, dependence = Counts(0, 10_000, 0.5, name="it"), Signs(700, 1000, name="the correlation", precedence=1)
    assert judged(law, dependence).summary == "the correlation is 0.4; expected 0"


def test_each_time_gets_a_status_from_the_narrowest_entries_that_fail():
    def statuses(each, pooled, trials=10_000):
        labels = {"name": "it", "unit": CDF_GAP}
        outcome = judged(
            Counts(pooled, 30_000, 0.5, scope="at all times", **labels),
            Counts(each, trials, 0.5, tau=[0.1, 1, 10], scope="at one time", **labels),
            track=Track("noise"),
        )
        return [probe.status for probe in outcome.probes], outcome

    found, outcome = statuses([5000] * 3, 15_000)
    assert found == ["pass"] * 3
    assert outcome.would_catch == "a CDF error of 0.025 at all times, or 0.044 at one time"
    found, outcome = statuses([5000, 4000, 3000], 12_000)
    assert found == ["pass", "fail", "fail"]
    assert outcome.summary.startswith("fails at τ = 1 to 10, and passes at τ = 0.1. At τ = 10, 30% of it")
    assert statuses([5000] * 3, 12_000)[0] == ["fail"] * 3
    assert statuses([5000, 5000, 2], 15_000, [10_000, 10_000, 4])[0] == ["pass", "pass", "inconclusive"]
