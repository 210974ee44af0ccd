"""Faults that hide between the cases of a sweep, or only in the batches that training makes."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from wfverify import WrightFisher
from wfverify.checks.context import Context
from wfverify.checks.scan import LETTER_RATIO, POINT_RATIO
from wfverify.checks.statistics.measure import OFF_SIMPLEX
from wfverify.checks.subject import Request, judge_method
from wfverify.checks.sweep import time_grid
from wfverify.testing import assert_sampler
from wfverify.truth.lineages import lineage_weights

WF = WrightFisher(4.0, [0.1, 0.2, 0.3, 0.4])
TIMES = (0.01, 3.0)


def right(tokens, tau, seed):
    return WF.noise(tokens, tau, rng=seed)


def judged(draw, wf=WF, context=None, *, starts="letters", times=TIMES, tau=None, draws=2**16, dtype="float64"):
    def method(start, tau, rng):
        return draw(start, tau, rng)

    name, ratio = ("noise", LETTER_RATIO) if starts == "letters" else ("sample", POINT_RATIO)
    request = Request(dtype=dtype, tau=tau or time_grid(*times, ratio, 0), draws=draws)
    return judge_method(context or Context(), SimpleNamespace(**{name: method}), wf, name, request)


def normalised(x):
    return x / x.sum(axis=-1, keepdims=True)


def with_lineages(change=lambda m: m, shared=False):
    def draw(tokens, tau, seed):
        rng, laws = np.random.default_rng(seed), [lineage_weights(WF.psi, t, thin=False) for t in tau[:, 0].tolist()]
        m = np.array([rng.choice(counts, 1 if shared else tokens.shape[1], p=chances) for counts, chances in laws])
        return normalised(rng.standard_gamma(WF.alpha + change(m)[..., None] * np.eye(4)[tokens]))

    return draw


def in_bfloat16(x):
    return (x.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)


@pytest.mark.parametrize(
    ("psi", "pi", "dtype"),
    [
        (4, WF.pi, "float64"),
        (0.02, WF.pi, "float32"),
        (0, [0.5, 0.5], "float64"),
        (1, [0.97, 0.02, 0.01, 0], "float64"),
        (300, normalised(1 / np.arange(1, 301)), "float32"),
    ],
)
@pytest.mark.parametrize("starts", ["letters", "points"])
def test_right_batches_pass(psi, pi, dtype, starts):
    wf = WrightFisher(psi, pi)
    call = wf.noise if starts == "letters" else wf.sample
    options = {"starts": starts, "dtype": dtype, "times": (0.05, 2), "draws": 20_000}
    assert judged(lambda start, tau, seed: call(start, tau, rng=seed, dtype=dtype), wf, **options).passed


def test_right_batches_seldom_fail_even_a_loose_alarm(one_form_of_call):
    contexts = [Context(str(number), false_alarm=0.2) for number in range(30)]
    assert sum(not judged(right, context=context, draws=4096).passed for context in contexts) <= 6


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda s, t, seed: right(s, 1.5 * t, seed), r"time scaled by 1\.(5|49|51)$"),
        (lambda s, t, seed: right(s, t[0, 0], seed), "one τ for the whole batch"),
        (lambda s, t, seed: right(s, np.maximum(t, 0.2), seed), r"τ clamped to at least 0\.2$"),
        (lambda s, t, seed: right(s, t, 0), "random numbers shared between calls"),
        (
            lambda s, t, seed: np.stack([right(*row, seed) for row in zip(s, t, strict=True)]),
            "random numbers shared between rows$",
        ),
        (lambda s, t, seed: right(s, t, seed).clip(1e-4), "clipping at about 1e-04"),
        (lambda s, t, seed: normalised(right(s, t, seed).clip(1e-4)), "clipping at about 1e-04"),
        (lambda s, t, seed: in_bfloat16(right(s, t, seed)), "values rounded to bfloat16"),
        (lambda s, t, seed: WrightFisher(4, [0.25] * 4).noise(s, t, rng=seed), "π taken as uniform$"),
        (with_lineages(lambda m: np.minimum(m, 20)), "a series cut at about 20 lineages$"),
        (with_lineages(lambda m: m + 1), "one lineage too many$"),
        (with_lineages(shared=True), ".* such as one lineage count for a whole sequence"),
        (lambda s, t, seed: right(s[:, ::-1], t, seed), "$"),
        (lambda s, t, seed: normalised(right(s, t, seed) ** 1.1), "$"),
    ],
)
def test_a_faulty_batch_fails_with_its_own_cause_or_none(draw, cause):
    outcome = judged(draw, draws=2**17)
    assert outcome.status == "fail"
    assert re.match(cause, outcome.cause), outcome.cause


def test_a_sampler_that_takes_one_start_for_each_row_fails():
    outcome = judged(lambda x0, tau, seed: WF.sample(x0[:, :1] + 0 * x0, tau, rng=seed), starts="points", draws=8000)
    assert outcome.status == "fail"


def test_mass_that_goes_to_the_wrong_letters_fails_though_the_start_keeps_its_law():
    wf = WrightFisher(4.0, [0.05, 0.05, 0.1, 0.8])

    def draw(tokens, tau, seed):
        x = wf.noise(tokens, tau, rng=seed)
        return np.where(tokens[..., None] == 3, x[..., [0, 2, 1, 3]], x)

    assert "only from letter 3" in judged(draw, wf).summary


@pytest.mark.parametrize(("scope", "wrong"), [("at all times", TIMES), ("at one time", (0.01, 0.01))])
def test_the_error_that_a_pass_would_catch_is_caught(scope, wrong):
    size = float(re.search(rf"([\d.]+) {scope}", judged(right).would_catch)[1])

    def draw(tokens, tau, seed):
        """A share of the draws stays at the start, which moves each CDF by at most that share."""
        stays = np.random.default_rng([seed, 1]).random(tokens.shape) < size * ((wrong[0] <= tau) & (tau <= wrong[1]))
        return np.where(stays[..., None], np.eye(4)[tokens], right(tokens, tau, seed))

    assert judged(draw).status == "fail"


def test_a_nan_fails_though_only_short_rows_have_it():
    outcome = judged(lambda s, t, seed: right(s, t, seed) * (np.nan if s.shape[1] == 4 else 1))
    assert (outcome.status, outcome.unit) == ("fail", OFF_SIMPLEX)


def test_too_few_draws_are_inconclusive():
    assert judged(right, draws=32).status == "inconclusive"


def test_the_largest_alphabet_names_the_letters_left_out_and_catches_a_wrapped_index():
    wf = WrightFisher(4.0, np.full(2**16, 2.0**-16))
    options = {"tau": [0.05], "draws": 128}
    outcome = judged(lambda s, t, seed: wf.noise(s, t, rng=seed), wf, **options)
    assert outcome.passed
    assert "of the 65,536 letters as starts" in "; ".join(outcome.not_covered)
    assert judged(lambda s, t, seed: wf.noise(s % 2**15, t, rng=seed), wf, **options).status == "fail"


@pytest.mark.parametrize("seed", range(3))
def test_the_grid_leaves_no_wide_gap(seed):
    times = time_grid(1e-3, 10, LETTER_RATIO, seed)
    assert (times[0], times[-1]) == (1e-3, 10)
    assert (times[1:] / times[:-1]).max() < 1.17


def test_a_function_that_is_wrong_only_between_the_usual_times_fails():
    def draw(x0, tau, size, seed):
        return WF.sample(x0, 1.5 * tau if 0.25 < tau < 0.9 else tau, size, rng=seed)

    expected = r"fails at τ = 0\.2[5-9]\d* to 0\.[78]\d*, and passes.*Likely cause: time scaled by 1\.[45]"
    with pytest.raises(AssertionError, match=expected):
        assert_sampler(draw, WF, x0=[1, 0, 0, 0], draws=20_000)


def test_a_function_that_is_wrong_for_one_letter_of_31_fails():
    wf = WrightFisher(31, np.full(31, 1 / 31))

    def draw(x0, tau, size, seed):
        return wf.sample(x0, 2 * tau if x0[17] == 1 else tau, size, rng=seed)

    with pytest.raises(AssertionError, match=r"only from letter 17.*Likely cause: time scaled by 2"):
        assert_sampler(draw, wf, starts="letters", tau=[0.02, 0.1], draws=10_000)


def test_a_function_that_is_wrong_only_near_the_boundary_fails():
    def draw(x0, tau, size, seed):
        return WF.sample(normalised(np.where(x0 < 0.05, 0, x0)), tau, size, rng=seed)

    with pytest.raises(AssertionError, match=r"sweep: the sampler fails at τ = 0\.02"):
        assert_sampler(draw, WF, tau=0.02, draws=5000)


def test_letters_that_share_a_law_are_still_told_from_a_wrong_one():
    pi = normalised(np.linspace(1, 3, 40))
    wf = WrightFisher(10, pi)
    assert judged(lambda s, t, seed: wf.noise(s, t, rng=seed), wf, tau=[0.1]).passed
    assert not judged(lambda s, t, seed: wf.noise(s, 1.03 * t, rng=seed), wf, tau=[0.1]).passed
