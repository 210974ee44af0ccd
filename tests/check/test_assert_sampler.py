import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wfverify import WrightFisher, testing
from wfverify.testing import assert_sampler

UNIFORM = [0.25] * 4
VERTEX = [1, 0, 0, 0]
WF = WrightFisher(4.0, UNIFORM)
RARE = WrightFisher(0.04, UNIFORM)


def sampler(wf, time=1, then=lambda points: points, **options):
    return lambda x0, tau, size, seed: then(wf.sample(x0, time * tau, size, rng=seed, **options))


def right(x0, tau, size, seed):
    return WF.sample(x0, tau, size, rng=seed)


def clipped(points):
    points = np.maximum(points, 1e-5)
    return points / points.sum(axis=1, keepdims=True)


def from_a_pool(x0, tau, size, seed):
    return np.random.default_rng(seed).choice(right(x0, tau, 200_000, 0), size)


def euler(x0, tau, size, seed):
    rng, x, step = np.random.default_rng(seed), np.full(size, x0[0]), tau / 100
    for _ in range(100):
        x = np.clip(x + (0.5 - x) * step + np.sqrt(x * (1 - x) * step) * rng.standard_normal(size), 1e-5, 1 - 1e-5)
    return x


def simulator(copies, mutation, pi, extra=0):
    def draw(x0, generations, size, seed):
        rng, counts = np.random.default_rng(seed), np.tile(x0 * copies, (size, 1))
        for _ in range(generations + extra):
            counts = rng.multinomial(copies, (1 - mutation) * counts / copies + mutation * np.array(pi))
        return counts

    return draw


def test_a_right_sampler_passes_a_sweep():
    sweep, *cases = assert_sampler(right, WF, tau=[0.05, 3], draws=20_000)
    assert len(cases) == 12
    assert "all 12 cases pass" in sweep.outcome.summary


@pytest.mark.parametrize(
    "draw",
    [
        sampler(RARE, dtype=np.float32),
        sampler(RARE, dtype=np.float32, then=lambda points: points.astype(float)),
        sampler(RARE, dtype=np.float32, then=lambda points: points.round(6)),
        sampler(RARE, dtype=np.float32, then=lambda points: points.astype(str).astype(float)),
        sampler(RARE, then=lambda points: points.astype(np.float16)),
        sampler(RARE, then=lambda points: points.round(4).tolist()),
    ],
)
def test_rounding_is_no_fault_even_where_most_values_are_tiny(draw):
    assert_sampler(draw, RARE, x0=VERTEX, tau=1, draws=50_000)


def test_a_second_letter_computed_as_one_minus_the_first():
    wf = WrightFisher(0.1, [0.5, 0.5])
    assert_sampler(sampler(wf, then=lambda x: np.stack([x[:, 0], 1 - x[:, 0]], 1)), wf, x0=[1, 0], tau=1, draws=50_000)


def test_tensors_that_need_gradients():
    torch = pytest.importorskip("torch")
    assert_sampler(sampler(WF, then=lambda x: torch.tensor(x, requires_grad=True)), WF, x0=VERTEX, tau=1, draws=5000)


def test_device_arrays(hosted_gpu):
    assert_sampler(sampler(WF, then=hosted_gpu.take), WF, x0=VERTEX, tau=1, draws=5000)


@pytest.mark.parametrize(
    ("draw", "wf", "cause"),
    [
        (sampler(WF, time=2), WF, "time scaled by 2$"),
        (sampler(WF, time=1.3), WF, r"time scaled by 1\.(3|29)"),
        (sampler(WrightFisher(2, UNIFORM)), WF, "ψ scaled by 0.5, to 2"),
        (sampler(WrightFisher(6, UNIFORM)), WF, r"ψ scaled by 1\.\d*, to (6|5\.9)"),
        (sampler(WrightFisher(2, UNIFORM), time=2), WF, "noise of twice the variance"),
        (sampler(WF), WrightFisher(4, [0.1, 0.2, 0.3, 0.4]), "π taken as uniform"),
        (sampler(RARE, then=clipped), RARE, "clipping at about 1e-05"),
        (sampler(WF, method="sde", steps=50), WF, "clipping at 0"),
        (sampler(RARE, then=lambda points: np.where(points < 1e-30, 0, points)), RARE, "underflow"),
        (sampler(WF, log=True), WF, "logarithms"),
        (lambda x0, tau, size, seed: right(x0, tau, size, 0), WF, "repeated draws"),
        (from_a_pool, WF, "repeated draws, as from a pool"),
    ],
)
def test_a_planted_fault_is_named(draw, wf, cause):
    with pytest.raises(AssertionError, match=f"Likely cause: {cause}"):
        assert_sampler(draw, wf, x0=VERTEX, tau=0.3, draws=60_000)


def test_a_fault_that_fits_no_known_cause_is_given_none():
    with pytest.raises(AssertionError) as failure:
        assert_sampler(sampler(WF, then=lambda x: 0.9 * x + 0.025), WF, x0=VERTEX, tau=1, draws=50_000)
    assert "Likely cause" not in str(failure.value)


def test_coarse_values_are_not_excused_as_rounding():
    wf = WrightFisher(2, [0.5, 0.5])
    with pytest.raises(AssertionError):
        assert_sampler(sampler(wf, then=lambda points: points.round(1)), wf, x0=[1, 0], tau=1, draws=20_000)


def test_the_range_that_fails_and_a_tolerance_that_allows_it():
    def switching(x0, tau, size, seed):
        return WF.sample(x0, tau, size, rng=seed, method="griffiths" if tau < 0.1 else "exact")

    options = {"x0": VERTEX, "tau": [0.09, 0.099, 0.1, 1]}
    expected = "fails at τ = 0.09 to 0.099, and passes at τ = 0.1 to 1.*Griffiths' approximation"
    with pytest.raises(AssertionError, match=expected):
        assert_sampler(switching, WF, **options)
    assert_sampler(switching, WF, **options, tolerance=0.006)
    with pytest.raises(AssertionError):
        assert_sampler(sampler(WF, time=1.1), WF, x0=VERTEX, tau=1, draws=100_000, tolerance=0.006)


def test_a_hundred_clipped_euler_steps_are_rejected():
    with pytest.raises(AssertionError, match="clipping at about 1e-05"):
        assert_sampler(euler, WrightFisher(2, [0.5, 0.5]), x0=[0.5, 0.5], tau=1, draws=200_000)


def test_few_draws_are_inconclusive():
    with pytest.raises(AssertionError, match="even a large error could hide in so few draws"):
        assert_sampler(right, WF, x0=VERTEX, tau=1, draws=20)


def test_a_pass_names_a_time_error_that_it_would_catch_and_that_error_is_caught():
    (finding,) = assert_sampler(right, WF, x0=VERTEX, tau=0.2, draws=20_000)
    assert "τ off by 10%" in finding.outcome.would_catch
    with pytest.raises(AssertionError):
        assert_sampler(sampler(WF, time=1.1), WF, x0=VERTEX, tau=0.2, draws=20_000)


def test_a_pass_says_when_rounding_hides_the_time_but_not_when_the_law_has_forgotten_it():
    (rounded,) = assert_sampler(sampler(WF, then=lambda x: x.round(3)), WF, x0=VERTEX, tau=1e-4, draws=5000)
    assert any("time scale" in gap for gap in rounded.outcome.not_covered)
    assert assert_sampler(right, WF, x0=VERTEX, tau=10, draws=5000)[0].outcome.not_covered == []


def test_a_fault_at_one_time_is_reported_with_its_input_and_the_sweep_goes_on():
    def fragile(x0, tau, size, seed):
        if tau < 0.1:
            raise OverflowError("too many lineages")
        x0[:] = VERTEX  # Its own copy.
        return right(x0, tau, size, seed)[:, : 3 if tau > 5 else 4]

    with pytest.raises(AssertionError) as failure:
        assert_sampler(fragile, WF, x0=VERTEX, tau=[0.01, 1, 10], draws=2000)
    for words in ("passes at τ = 1", "fragile(x0=[1.0, 0.0, 0.0, 0.0], tau=0.01", "too many lineages", ", 3), not"):
        assert words in str(failure.value)


@pytest.mark.parametrize(
    ("mutation", "extra", "cause"),
    [(0.02, 0, None), (0.02, 1, "one generation too many"), (0.03, 0, "probability of 0.03")],
)
def test_finite_populations(mutation, extra, cause):
    wf = WrightFisher(0.8, [0.2, 0.3, 0.5])
    draw = simulator(20, mutation, wf.pi, extra)
    if cause is None:
        assert_sampler(draw, wf, copies=20, generations=[1, 5], draws=20_000)
        return
    with pytest.raises(AssertionError, match=cause):
        assert_sampler(draw, wf, copies=20, generations=5, x0=[10, 5, 5], draws=50_000)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(testing.wright_fishers(), testing.times(low=1e-3), st.data())
def test_right_draws_pass_wherever_the_strategies_lead(wf, tau, data):
    assert_sampler(sampler(wf), wf, x0=data.draw(testing.simplex_points(wf.letters)), tau=tau, draws=2000)


def test_a_cause_that_few_draws_or_one_time_cannot_single_out_is_not_named_alone():
    def two_times(x0, tau, size, seed):
        return WF.sample(x0, tau * (1 + np.arange(size) % 2), rng=seed)

    with pytest.raises(AssertionError, match="time scaled by 1"):
        assert_sampler(sampler(WF, time=1.1), WF, x0=VERTEX, tau=0.2, draws=4000)
    with pytest.raises(AssertionError) as failure:
        assert_sampler(two_times, WF, x0=VERTEX, tau=0.2, draws=20_000)
    assert "selection" not in str(failure.value)
