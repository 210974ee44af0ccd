"""Lines of the built-in suites, run as they stand against code with one fault planted in it."""

import math

import numpy as np
import pytest

from wfverify import WrightFisher, checks
from wfverify.checks.context import FALSE_ALARM, Context
from wfverify.runner import suite
from wfverify.truth.lineages import lineage_weights

LINES = {line.name: line for line in suite.load(["full"]).lines}


def outcome_of(name, **changes):
    line = LINES[name]
    return checks.load(line.check)(Context(name, 0, FALSE_ALARM / len(LINES)), **line.arguments | changes)


@pytest.fixture
def plant(monkeypatch):
    """Replace methods by `fault(right, wf, *arguments, **options)`, where `right` is the method as it was."""

    def plant(fault, *names):
        lineage_weights.cache_clear()
        for name in names or ("sample", "noise"):
            right = getattr(WrightFisher, name)
            monkeypatch.setattr(WrightFisher, name, lambda *a, right=right, **k: fault(right, *a, **k))

    yield plant
    lineage_weights.cache_clear()


def griffiths_as_exact(right, wf, start, tau, **options):
    return right(wf, start, tau, **options | {"method": "griffiths"})


def exact_as_griffiths(right, wf, start, tau, **options):
    return right(wf, start, tau, **options | {"method": "exact"})


def time_off_by_one_percent(right, wf, start, tau, **options):
    return right(wf, start, 1.01 * tau, **options)


def one_lineage_too_many(right, wf, letter, tau, *, size, rng, **options):
    pmf = np.exp(wf.lineage_logpmf(np.arange(100), tau))
    m = rng.choice(100, size, p=pmf / pmf.sum()) + 1
    gammas = rng.standard_gamma(wf.alpha + m[:, None] * np.eye(wf.letters)[letter])
    return gammas / gammas.sum(axis=1, keepdims=True)


def pi_ignored(right, wf, *arguments, **options):
    return right(WrightFisher(wf.psi, np.full(wf.letters, 1 / wf.letters)), *arguments, **options)


def clipped(right, *arguments, **options):
    x = np.maximum(right(*arguments, **options), 1e-5)
    return x / x.sum(axis=-1, keepdims=True)


def one_stream_for_every_call(right, *arguments, **options):
    return right(*arguments, **options | {"rng": 7})


def generator_not_advanced(right, *arguments, rng, **options):
    before = rng.bit_generator.state
    x = right(*arguments, rng=rng, **options)
    rng.bit_generator.state = before
    return x


def second_half_repeats_first(right, *arguments, **options):
    x = right(*arguments, **options)
    return np.resize(x[: len(x) // 2 + 3], x.shape)


def neighbours_share_one_draw_in_twenty(right, *arguments, **options):
    x = right(*arguments, **options)
    x[1::40] = x[::40][: len(x[1::40])]
    return x


def one_time_for_the_batch(right, wf, start, tau, **options):
    return right(wf, start, np.ravel(tau)[0], **options)


def logarithm_of_the_point(right, *arguments, **options):
    return np.log(np.maximum(right(*arguments, **options | {"log": False}), 1e-308))


def never_quite_lost(right, *arguments, **options):
    return np.maximum(right(*arguments, **options), 1e-300)


def a_rare_nan(right, *arguments, **options):
    x = right(*arguments, **options)
    x[5000:5001] = np.nan
    return x


def stops_a_tenth_early(right, wf, start, tau, **options):
    return right(wf, start, 0.9 * tau, **options)


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (griffiths_as_exact, "draws/vertex"),
        (time_off_by_one_percent, "draws/vertex"),
        (time_off_by_one_percent, "draws/shortest-time"),
        (time_off_by_one_percent, "draws/two-steps"),
        (one_lineage_too_many, "draws/vertex"),
        (pi_ignored, "draws/interior"),
        (pi_ignored, "draws/stationary"),
        (pi_ignored, "density/draws"),
        (clipped, "draws/small-alpha"),
        (one_stream_for_every_call, "draws/independent-from-letters"),
        (generator_not_advanced, "draws/independent-from-letters"),
        (second_half_repeats_first, "draws/independent-from-points"),
        (neighbours_share_one_draw_in_twenty, "draws/independent-from-points"),
        (one_time_for_the_batch, "draws/own-times"),
        (logarithm_of_the_point, "draws/logarithms"),
        (never_quite_lost, "draws/loss-and-fixation"),
        (a_rare_nan, "draws/edge"),
        (exact_as_griffiths, "griffiths/law"),
        (stops_a_tenth_early, "sde/order"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_the_default_suite_catches_a_faulty_sampler(plant, fault, name, monkeypatch):
    assert name in {line.name for line in suite.load(["default"]).lines}
    plant(fault)
    monkeypatch.setattr("wfverify.checks.verdict.likely_cause", lambda *_: "")  # Slow, and tested on its own.
    assert outcome_of(name).status == "fail"


def test_a_faulty_sde_is_not_near_the_truth(plant):
    plant(stops_a_tenth_early)
    assert not outcome_of("sde/distance", taus=[0.1], steps=[4, 128], draws=50_000).passed


def test_the_triangle_has_a_verdict_and_a_picture(plant):
    right = outcome_of("triangle", draws=1_000_000, steps=16, tolerance=0.1)
    assert right.passed
    assert [row[2] for row in right.tables[0].rows][:2] == ["no", "yes"]
    assert [len(figure.panels) for figure in right.figures] == [3, 2]
    plant(lambda right, wf, start, tau, **options: right(wf, start, 1.05 * tau, **options))
    assert not outcome_of("triangle", draws=200_000, steps=16, tolerance=0.1).passed


def scaled(factor):
    return lambda right, *arguments, **options: factor * right(*arguments, **options)


def late(share):
    """The time is the last positional argument of each function of the density."""
    return lambda right, *arguments, **options: right(*arguments[:-1], arguments[-1] * (1 + share), **options)


def tilted(right, wf, x, *arguments, **options):
    return right(wf, x, *arguments, **options) + 1e-6 * np.asarray(x)[..., 0]


@pytest.mark.parametrize(
    ("fault", "methods", "name", "fewer"),
    [
        (scaled(1 + 1e-10), ["lineage_logpmf"], "lineages/values", {"taus": [0.3]}),
        (late(1e-8), ["lineage_logpmf"], "lineages/identities", {"psis": [4], "taus": [1e-4]}),
        (late(1e-9), ["log_evidence"], "evidence/digits", {"taus": [0.1]}),
        (scaled(1 + 1e-9), ["mean_lineages"], "evidence/values", {"taus": [0.04]}),
        (scaled(1 + 1e-6), ["mean_lineages"], "evidence/identities", {"taus": [0.05]}),
        (late(1e-8), ["score"], "density/values", {"taus": [2]}),
        (late(1e-6), ["logpdf"], "density/integrals", {}),
        (tilted, ["logpdf"], "density/reversible", {}),
        (late(1e-4), ["logpdf", "score"], "density/forward-equation", {}),
        (scaled(1 + 1e-5), ["score"], "density/score", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_default_suite_catches_faulty_values(plant, fault, methods, name, fewer):
    right = outcome_of(name, **fewer)
    assert right.passed
    assert right.deterministic
    assert right.smallest_fault < math.inf
    plant(fault, *methods)
    assert not outcome_of(name, **fewer).passed


def test_a_nan_value_fails(plant):
    plant(scaled(math.nan), "logpdf")
    assert not outcome_of("density/score").passed
    assert not outcome_of("density/reversible").passed


def test_the_cut_series_is_right_only_at_long_times():
    ours, double, single = outcome_of("evidence/digits", taus=[0.01, 1], xs=[0.01, 0.3]).figures[0].panels
    assert np.min(ours.values) >= 10
    assert [row[0] for row in double.values + single.values] == [0] * 4
    assert all(row[1] >= 13 for row in double.values)
    assert all(5 <= row[1] <= 9 for row in single.values)
