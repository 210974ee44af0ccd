"""The scalar kernels, one at a time, against known answers and mpmath."""

import itertools

import mpmath
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from wfverify.backends import cpu, vector_math
from wfverify.kernels import binomial, dirichlet, gamma, lineages, small_gamma, stirling, variates
from wfverify.kernels.philox import philox

DTYPES = [np.float64, np.float32]
ENDS = [np.uint32(word) for word in (0, 1, 2**31 - 1, 2**31, 2**32 - 1)]
words = st.integers(0, 2**32 - 1).map(np.uint32)


def compiled(kernel, dtype=np.float64):
    return numba.njit(cpu._binder.bind(kernel, np.dtype(dtype), True), **cpu.OPTIONS)


def test_philox_gives_random123s_known_answers():
    known = {
        (0, 0, 0, 0): (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8),
        (2**64 - 1, 2**64 - 1, 2**32 - 1, 2**32 - 1): (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD),
        (0x299F31D0A4093822, 0x85A308D3243F6A88, 0x13198A2E, 0x03707344): (
            0xD16CFE09,
            0x94FDCCEB,
            0x5001E420,
            0x24126EA1,
        ),
    }
    kernel = compiled(philox)
    for counter, output in known.items():
        assert kernel(*map(np.uint64, counter)) == output


@pytest.mark.parametrize("dtype", DTYPES)
def test_vector_math_is_within_a_few_ulp(dtype):
    @numba.njit
    def apply(x, y, turns):
        return [
            (vector_math.log(x[i]), vector_math.exp(y[i]), vector_math.sin_quarter_turns(turns[i]))
            for i in range(len(x))
        ]

    rng, info = np.random.default_rng(0), np.finfo(dtype)
    y = (rng.uniform(-1, 1, 20_000) ** 5 * (np.log(info.max) - 3)).astype(dtype)
    x, turns = np.exp(y), (rng.uniform(-1, 1, len(y)) ** 3).astype(dtype)
    x_long, y_long, turns_long = (array.astype(np.longdouble) for array in (x, y, turns))
    truth = np.c_[np.log(x_long), np.exp(y_long), np.sin(turns_long * np.arccos(np.longdouble(0)))]
    np.testing.assert_allclose(apply(x, y, turns), truth.astype(float), rtol=3 * info.eps)
    assert apply(x[:1], np.array([-np.inf], dtype), turns[:1])[0][1] == 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_smallest_and_largest_words_give_finite_values(dtype):
    kernels = (
        variates.normal,
        variates.tail_exponential,
        variates.word_exponential,
        gamma.pair_exponential,
        gamma.gamma_attempt,
    )
    normal, tail, exponential, half_square, attempt = (compiled(kernel, dtype) for kernel in kernels)
    for a, b, c in itertools.product(ENDS, repeat=3):
        assert abs(normal(a, b, c)) < 8.6
        assert 0 < tail(a, b, c) < 64
        assert 0 < exponential(a) < 64
        for shape in (1, 2e6):
            value = attempt(dtype(shape), dtype(half_square(a, b, c)), True, b, c)
            assert value == -1 or 0 < value < np.inf


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_shapes_keep_their_digits_from_the_smallest_candidate_to_the_largest(dtype):
    attempt = compiled(small_gamma.small_attempt, dtype)
    assert attempt(dtype(0.5), dtype(0), dtype(60), True) == -1
    for depth in np.geomspace(0.02, 1e4, 200).astype(dtype):
        share = attempt(dtype(0.5), depth, dtype(60), True)
        with mpmath.workdps(60):
            truth = float(-mpmath.log(mpmath.expm1(float(depth))))
        found = share if share < 0 else np.log(float(share) / dirichlet.HEADROOM)
        assert found == pytest.approx(truth, abs=1e-13 if dtype == np.float64 else 1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("alpha", [0.001, 0.13, 0.999])
def test_small_shapes_are_accepted_by_the_ratio_of_the_densities(alpha, dtype):
    trial, counter = compiled(small_gamma.small_gamma_trial, dtype), (np.uint64(1), 0, 0)
    for x in np.r_[np.geomspace(1e-9, 15, 40), alpha]:
        ratio = stats.gamma.pdf(x, alpha) / stats.betaprime.pdf(x, alpha, 1) * special.gamma(1 + alpha)
        probability, depth = ratio * np.exp(-(alpha**2) / 2), dtype(np.log1p(1 / x))
        assert probability <= 1
        # A test's word is the uniform's complement.
        under, over = (np.uint32(np.clip(1 - probability * each, 0, 1 - 2**-32) * 2**32) for each in (0.999, 1.001))
        assert trial(dtype(alpha), depth, under, False, *counter) == pytest.approx(x * dirichlet.HEADROOM, rel=1e-5)
        assert over == 0 or trial(dtype(alpha), depth, over, False, *counter) == -1


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_shapes_reach_a_tail_that_is_finer_than_a_word(dtype):
    trial, alpha, x, count = compiled(small_gamma.small_gamma_trial, dtype), 0.5, 28.0, 4000
    probability = (1 + x) ** (1 + alpha) * np.exp(-x - alpha**2 / 2) * 2**31  # Given the last word.
    accepted = sum(
        trial(dtype(alpha), dtype(np.log1p(1 / x)), ENDS[-1], False, np.uint64(1), element, 0) > 0
        for element in range(count)
    )
    assert stats.binomtest(int(accepted), count, probability).pvalue > 1e-4


@given(st.floats(1e-6, 1), st.floats(1e-3, 50), words)
def test_the_small_squeeze_accepts_only_what_the_full_test_does(alpha, depth, test):
    root = small_gamma.candidate_root(depth)
    squeezed = small_gamma.small_squeeze(alpha, depth, root, test, False)
    assert squeezed in (-1, small_gamma.small_attempt(alpha, depth, variates.word_exponential(test), False))


def test_extreme_words_give_counts_in_range():
    trial, uniform = compiled(binomial.binomial_trial), compiled(variates.uniform)
    for a, b, c, d in itertools.product(ENDS, repeat=4):
        assert 0 < uniform(a, b) < 1
        k, height = trial(20.0, 0.5, a, b, c, d)
        assert k <= 20
        assert np.finfo(float).tiny < height < np.inf


@pytest.mark.parametrize("dtype", DTYPES)
def test_exponentials_keep_relative_accuracy_in_both_tails(dtype):
    plain, tail = compiled(variates.word_exponential, dtype), compiled(variates.tail_exponential, dtype)
    for word in (0, 1000, 2**16 - 1, 2**32 - 2**16, 2**32 - 1):
        fraction = (mpmath.mpf(word >> 1) + 0.25) / 2**31
        assert tail(np.uint32(word), np.uint32(2**30), np.uint32(0)) == pytest.approx(
            -mpmath.log1p(-fraction), rel=1e-6
        )
    for word in (2**16, 2**20 + 77, 2**31, 2**32 - 2**17):
        assert plain(np.uint32(word)) == pytest.approx(-mpmath.log1p(-((word >> 1) + 0.5) / 2**31), rel=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_gamma_penalty_does_not_cancel(dtype):
    penalty = compiled(gamma.penalty, dtype)
    for d, z in itertools.product([2 / 3, 5, 300, 2e6], np.linspace(-2.4, 6, 29)):
        w = dtype(z / np.sqrt(9 * d))
        with mpmath.workdps(40):
            x = mpmath.mpf(float(w))
            truth = float(3 * d * (x - x**2 / 2 + x**3 / 3 - mpmath.log1p(x)))
        assert penalty(dtype(d), w) == pytest.approx(truth, rel=1e-10 if dtype == np.float64 else 2e-4)


@given(st.floats(1, 1e6), st.floats(0, 36), words, words)
def test_the_gamma_squeeze_accepts_only_what_the_full_test_does(shape, half_square, angle, test):
    with np.errstate(over="ignore"):
        squeezed = gamma.gamma_squeeze(shape, half_square, False, angle, test)
        assert squeezed in (-1, gamma.gamma_attempt(shape, half_square, False, angle, test))


@pytest.mark.parametrize(("n", "p"), [(20, 0.5), (21, 0.48), (100, 0.1), (10**4, 1e-3), (10**4, 0.3), (2 * 10**6, 0.5)])
def test_the_binomial_hat_covers_the_law_and_the_squeeze_lies_under_it(n, p):
    high = np.arange(2**15, 2**32, 2**20).astype(np.uint32)
    mode = binomial.binomial_mode(n, p)
    for word in high:
        k, hat = binomial.binomial_trial(n, p, word, ENDS[0], ENDS[-1], ENDS[-1])
        if k >= 0:
            ratio = binomial.log_choose_ratio(n, k, mode) + binomial.log_odds_power(p, k, mode)
            assert np.log(hat) >= ratio
            if word % 2**25 == 2**15:
                assert ratio == pytest.approx(np.subtract(*stats.binom.logpmf([k, mode], n, p)), abs=1e-14 * n + 1e-12)
            _, edge, _, b, _ = binomial.binomial_candidate(n, p, word, ENDS[0])
            assert edge < 0.07 or np.log(hat * (0.92 - 4.2 / b)) <= ratio


@given(st.floats(1e-100, 3e6), st.floats(0, 3e6))
def test_log_rising_matches_mpmath(x, count):
    with mpmath.workdps(40):
        truth = float(mpmath.loggamma(mpmath.mpf(x) + count) - mpmath.loggamma(x))
    assert stirling.log_rising(x, count) == pytest.approx(truth, rel=1e-14, abs=2e-13)


@pytest.mark.parametrize("psi", [0, 0.5, 1 - 1e-9, 1, 4, 1e5])
def test_griffiths_moments_match_their_formula(psi):
    for tau in (1e-6, 1e-3, 0.066, 0.067, 0.21, 30):
        with mpmath.workdps(120):
            beta = (mpmath.mpf(psi) - 1) * tau / 2 or mpmath.mpf(1e-30)
            eta = beta / mpmath.expm1(beta)
            mean = 2 * eta / tau
            truth = (
                float(mean),
                float(mpmath.sqrt(mean * (eta + beta) ** 2 * (1 + eta / (eta + beta) - 2 * eta) / beta**2)),
            )
        assert lineages.griffiths_moments(tau, psi) == pytest.approx(truth, rel=1e-12, abs=1e-60)
    assert np.isfinite(lineages.griffiths_moments(np.inf, psi)).all()
