"""Each claim holds on a small case, and fails under its named fault and under the one that it says it would catch."""

import dataclasses
import re
from types import SimpleNamespace

import numpy as np
import pytest

from wfverify.checks.case import ProcessCase as Name
from wfverify.checks.context import Context
from wfverify.checks.limits.agreement import elbo_at_text_size, elbo_by_quadrature, elbo_of_sequences
from wfverify.checks.limits.convergence import gaussian_limit, one_copy_is_discrete, simplex_limit
from wfverify.checks.limits.coverage import stderr_covers
from wfverify.checks.limits.embeddings import blosum_embedding, embedding_round_trip
from wfverify.checks.limits.lookalikes import argmax_differs, stick_breaking_differs
from wfverify.checks.limits.reverse import long_reverse_step, reverse_steps
from wfverify.checks.limits.small_times import evidence_is_needed, stopping_early
from wfverify.checks.planted import Planted, run_check
from wfverify.runner.suite import load

PI = [0.5, 0.3, 0.2]
SHORT = {"tau_min": 0.3, "tau_max": 0.8}
LINE = [[-0.6, 0.6, 0.0], [0.7, -1.0, 0.3], [0.0, 1.4, -1.4]]
UNSCALED = "eigenvectors not divided by √π"
CLAIMS = {
    "masking": (elbo_by_quadrature, {"process": Name(kind="discrete", rates="absorbing", letters=8)}, "doubled loss"),
    "mutation": (elbo_by_quadrature, {"process": Name(kind="mutation", letters=8, copies=2), **SHORT}, "no prior term"),
    "moran": (elbo_by_quadrature, {"process": Name(kind="moran", pi=PI, copies=6), **SHORT}, "no reconstruction term"),
    "gaussian": (elbo_by_quadrature, {"process": Name(kind="gaussian", pi=PI), **SHORT}, "no reconstruction term"),
    "simplex": (elbo_by_quadrature, {"process": Name(kind="simplex", pi=PI), **SHORT}, "no prior term"),
    "sequences": (
        elbo_of_sequences,
        {"processes": [Name(kind="simplex"), Name(kind="moran", copies=9)], "draws": 1, "largest_stderr": 0.1},
        "doubled loss",
    ),
    "text": (elbo_at_text_size, {"processes": [Name(kind="discrete", rates="absorbing", letters=500)]}, None),
    "to-gaussian": (gaussian_limit, {"rate_matrix": LINE, "copies": [1000, 10**4, 10**5], "draws": 5000}, None),
    "to-simplex": (simplex_limit, {"psi": 3.0, "pi": [0.7, 0.3], "copies": [64, 128, 256], "draws": 5000}, None),
    "one-copy": (one_copy_is_discrete, {"psi": 3.0, "pi": PI}, "doubled loss"),
    "blosum": (blosum_embedding, {}, UNSCALED),
    "round-trip": (embedding_round_trip, {"letters": 9, "dimensions": 2}, UNSCALED),
    "evidence": (evidence_is_needed, {}, "no evidence"),
    "stopping": (stopping_early, {}, "no reconstruction term"),
    "steps": (
        reverse_steps,
        {"process": Name(kind="simplex", pi=PI), "steps": [4, 24], "draws": 30_000},
        "evidence twice",
    ),
    "long-simplex": (long_reverse_step, {"process": Name(kind="simplex", pi=PI), "tau": 0.5}, "evidence twice"),
    "long-moran": (long_reverse_step, {"process": Name(kind="moran", pi=PI, copies=9), "draws": 50_000}, None),
    "long-gaussian": (long_reverse_step, {"process": Name(kind="gaussian", pi=PI), "draws": 50_000}, None),
    "long-masking": (long_reverse_step, {"process": Name(kind="discrete", rates="absorbing"), "draws": 50_000}, None),
    "argmax": (argmax_differs, {"draws": 1000}, "no change of time"),
    "sticks": (stick_breaking_differs, {"psi": 6.0, "pi": PI, "x0": [0.6, 0.3, 0.1], "tau": 0.15}, "clock off by 1%"),
    "coverage": (stderr_covers, {"processes": [Name(kind="discrete")], "seeds": 150}, None),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_the_claim_holds_and_its_faults_are_caught(claim):
    check, parameters, named = CLAIMS[claim]
    outcome = check(Context(seed=1), **parameters)
    assert outcome.passed, outcome.summary
    size = float(re.search(r"\d[\d.e-]*", outcome.would_catch)[0])
    either_way = "of itself" in outcome.would_catch and "too small by" not in outcome.would_catch
    for fault in filter(None, [named, size, -size if either_way else None]):
        planted = run_check(check.__name__, Context(seed=2), fault, **parameters)
        assert planted.passed, planted.summary
        assert ") caught: " in planted.summary


@pytest.mark.parametrize("claim", ["masking", "one-copy", "blosum", "stopping", "long-masking"])
def test_a_fault_of_a_third_of_that_size_goes_unseen_and_fails_its_line(claim):
    check, parameters, _ = CLAIMS[claim]
    size = float(re.search(r"\d[\d.e-]*", check(Context(seed=1), **parameters).would_catch)[0])
    outcome = run_check(check.__name__, Context(seed=1), size / 3, **parameters)
    assert outcome.status == "fail"
    assert ") missed: " in outcome.summary


@pytest.mark.parametrize(
    ("check", "parameters"),
    [
        (elbo_of_sequences, {"processes": [Name(kind="mutation", copies=10)], "draws": 10_000}),
        (reverse_steps, {"process": Name(kind="discrete"), "steps": [32, 64], "draws": 1600}),
        (stderr_covers, {"processes": [Name(kind="discrete")], "seeds": 50}),
    ],
)
def test_too_few_draws_are_inconclusive(check, parameters):
    assert check(Context(), **parameters).status == "inconclusive"


class NotANumber(Planted):
    """Every call that a check tests gives NaN."""

    def __getattr__(self, name):
        right = getattr(self.right, name)
        if name in ("loss_rate", "logpdf", "reverse_step"):
            return lambda *arguments, **named: np.nan * right(*arguments, **named)
        return right

    def __call__(self, times, letters):
        return np.nan * times

    def limit_of(self, rate_matrix):
        return SimpleNamespace(embedding=np.nan * self.right.limit_of(rate_matrix).embedding)

    def negative_elbo(self, *arguments, **named):
        return dataclasses.replace(self.right.negative_elbo(*arguments, **named), mean=np.nan)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("claim", CLAIMS)
def test_nan_fails_every_check(claim):
    check, parameters, _ = CLAIMS[claim]
    try:
        status = check(Context(seed=1, under_test=NotANumber), **parameters).status
    except (ValueError, IndexError):  # Here the NaN reaches code that refuses it. The runner fails a check that raises.
        assert claim in ("sequences", "text", "round-trip", "steps", "long-masking", "argmax")
    else:
        assert status == "fail"


def test_nan_does_not_count_as_catching_a_planted_fault():
    assert run_check("one_copy_is_discrete", Context(), np.nan, psi=3.0, pi=PI).status == "fail"


def test_every_check_of_the_suite_is_tested_here():
    assert {line.check for line in load(["limits"]).lines} == {check.__name__ for check, *_ in CLAIMS.values()}


def test_a_gross_fault_fails_however_few_the_draws():
    outcome = run_check("elbo_of_sequences", Context(), "doubled loss", processes=[Name(kind="discrete")], draws=10_000)
    assert outcome.passed


def test_a_slow_second_mode_slows_the_gaussian_limit():
    """With decay rates 1.2 and 1.5, the loss's gap falls as ζ to the power 1 - 1.5/1.2."""
    case = {"rate_matrix": [[-0.8, 0.4, 0.4], [0.4, -0.95, 0.55], [0.4, 0.55, -0.95]], "copies": [10**4, 10**5, 10**6]}
    assert gaussian_limit(Context(), **case, loss_rate=0.25).passed
    assert gaussian_limit(Context(), **case, loss_rate=0.5).status == "fail"


@pytest.mark.parametrize("claim", ["moran", "to-gaussian", "one-copy", "long-masking", "sticks"])
def test_the_checks_run_on_the_gpu_back_end(claim, card):
    check, parameters, _ = CLAIMS[claim]
    smaller = {"draws": 2000} if "draws" in parameters else {}
    assert check(Context(seed=1, device="gpu"), **parameters | smaller).passed
