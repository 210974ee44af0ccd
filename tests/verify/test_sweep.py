"""The sweep's batches, and the tests of independence that every route to a sampler shares."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom

from wfverify import Discrete, Gaussian, WrightFisher, rates
from wfverify.checks.context import Context
from wfverify.checks.files import check_paths
from wfverify.checks.functions import check_sampler
from wfverify.checks.judge import judge
from wfverify.checks.repeating import Repeat
from wfverify.checks.statistics.independence import MIRRORED, SHORT_ROWS, count_signs, measurements
from wfverify.checks.subject import Request, judge_method
from wfverify.checks.sweep import NUMBERS_A_CALL, Sweep
from wfverify.results import RANK_CORRELATION
from wfverify.truth.laws import Diffusion

WF = WrightFisher(4.0, [0.1, 0.2, 0.3, 0.4])


def numbered(time, length, done):
    return done + np.arange(len(time) * length).reshape(-1, length)


@pytest.mark.parametrize(
    ("times", "draws", "width"), [(1, 1, 1), (19, 50, 1), (19, 400_000, 4), (60, 2**16, 2**9), (60, 1024, 2**16)]
)
def test_a_sweep_makes_its_draws_in_calls_of_bounded_size_and_spreads_them_over_its_times(times, draws, width):
    sweep = Sweep(times, numbered, draws, width)
    batches = list(sweep.batches(np.random.default_rng(0)))
    assert draws <= sweep.total == 2 * sum(batch.start.size for batch in batches)
    assert max(batch.start.size for batch in batches) * width <= 1.5 * NUMBERS_A_CALL
    if draws >= 16 * times:
        rows = np.bincount(np.concatenate([batch.time for batch in batches]), minlength=times)
        assert rows.min() >= max(rows.max() - 3, 1)
    for batch in (batch for batch in batches if batch.relations is MIRRORED):
        assert np.array_equal(*np.split(batch.start, 2, axis=1))
        assert np.array_equal(*np.split(batch.time, 2))


def judged(change, significance=1e-6, seed=0):
    """Of two calls of long rows and two of short ones, whose values are standard normal before `change`."""
    rng, counts = np.random.default_rng(seed), {}
    for shape, relations in (((2, 1, 64, 256), MIRRORED), ((2, 1, 4000, 4), SHORT_ROWS)):
        counts |= count_signs(change(rng.standard_normal(shape), rng), relations)
    return judge(*measurements([counts], 1), significance=significance)


def within_level(outcomes, level):
    """Sign tests use nearly all of their level, so the count of failures is held to its own binomial law."""
    return sum(outcome.status == "fail" for outcome in outcomes) <= binom.isf(0.01, len(outcomes), level)


def shared(*axes):
    """Adds a random number that is the same along these axes of (call, feature, row, position)."""
    return lambda x, rng: x + rng.standard_normal([1 if axis in axes else n for axis, n in enumerate(x.shape)])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (shared(0), "shared between calls"),
        (shared(2), "shared between rows"),
        (shared(3), "shared between the positions of a row"),
        (lambda x, _: x + np.roll(x, 16, axis=3), "draws 16 apart"),
        (lambda x, _: x - x.mean(axis=3, keepdims=True), "a set number of changes"),
        (lambda x, _: x + 0.3 * (np.arange(x.shape[3]) == 2), "position 2"),
        (lambda x, _: x + 0.3 * (np.arange(x.shape[3]) >= 128), "in the first half of a row than in the second"),
    ],
)
def test_each_kind_of_relation_finds_its_own_fault(change, words):
    outcome = judged(change)
    assert outcome.status == "fail"
    assert words in f"{outcome.summary} {outcome.cause}"


@pytest.mark.parametrize("change", [lambda x, _: x, lambda x, _: np.floor(x) * (x > 1)], ids=["continuous", "tied"])
def test_independent_values_seldom_fail_even_a_loose_level(change):
    assert within_level([judged(change, 0.2, seed) for seed in range(300)], 0.2)


@pytest.mark.parametrize("method", ["noise", "reverse_step"])
@pytest.mark.parametrize("process", [Discrete(rates.absorbing(3)), Gaussian.limit_of(rates.uniform(3))], ids=str)
def test_right_methods_seldom_fail_even_a_loose_level(process, method, one_form_of_call):
    request = Request(dtype="float64", tau=[0.1, 0.3, 1], draws=8000)
    outcomes = [judge_method(Context(method, seed, 0.2), process, process, method, request) for seed in range(40)]
    assert within_level(outcomes, 0.2)


def test_a_file_a_function_and_a_subject_are_all_seen_to_repeat_a_neighbour(tmp_path):
    def echoing(x):
        x[..., 1::8, :] = x[..., ::8, :][..., : x[..., 1::8, :].shape[-2], :]
        return x

    def function(x0, tau, size, seed):
        return echoing(WF.sample(x0, tau, size, rng=seed))

    law, depth = Diffusion(WF.psi, WF.pi.tolist(), [1.0, 0, 0, 0], 5.0), {"draws": 40_000, "tolerance": 0}
    np.save(tmp_path / "draws.npy", function(law.x0, law.tau, 40_000, 0))
    subject = SimpleNamespace(noise=lambda tokens, tau, rng: echoing(WF.noise(tokens, tau, rng=rng)))
    outcomes = [
        check_paths(tmp_path / "draws.npy", [law], Repeat(None), **depth)[0].outcome,
        check_sampler(function, [law], Repeat(None), seed=0, **depth | {"draws": 160_000})[0].outcome,
        # With so few draws there are no short rows, which would see it first.
        judge_method(Context(), subject, WF, "noise", Request(tau=5.0, draws=7000)),
    ]
    for outcome in outcomes:
        assert (outcome.status, outcome.unit) == ("fail", RANK_CORRELATION)
        assert "draws 1 apart" in outcome.summary
