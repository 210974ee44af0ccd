"""Each claim holds on a small case, and fails when its fault is planted."""

import pytest

from wfverify.checks import load
from wfverify.checks.context import Context
from wfverify.checks.limits.cases import Case

PI = [0.5, 0.3, 0.2]
SHORT = {"tau_min": 0.3, "tau_max": 0.8}
LINE = [[-0.6, 0.6, 0.0], [0.7, -1.0, 0.3], [0.0, 1.4, -1.4]]
CLAIMS = [
    ("elbo_by_quadrature", {"process": Case(kind="discrete", rates="absorbing", letters=8)}, "doubled loss"),
    ("elbo_by_quadrature", {"process": Case(kind="mutation", letters=8, copies=2), **SHORT}, "no prior term"),
    ("elbo_by_quadrature", {"process": Case(kind="moran", pi=PI, copies=6), **SHORT}, "no reconstruction term"),
    ("elbo_by_quadrature", {"process": Case(kind="gaussian", pi=PI), **SHORT}, "no reconstruction term"),
    ("elbo_by_quadrature", {"process": Case(kind="simplex", pi=PI), **SHORT}, "no prior term"),
    (
        "elbo_of_sequences",
        {"processes": [Case(kind="simplex"), Case(kind="moran", copies=9)], "draws": 1, "largest_stderr": 0.1},
        "doubled loss",
    ),
    ("gaussian_limit", {"rate_matrix": LINE, "copies": [1000, 10**4, 10**5], "draws": 5000}, "doubled loss"),
    ("simplex_limit", {"psi": 3.0, "pi": [0.7, 0.3], "copies": [32, 64, 128], "draws": 5000}, "doubled loss"),
    ("one_copy_is_discrete", {"psi": 3.0, "pi": PI}, "doubled loss"),
    ("blosum_embedding", {}, "eigenvectors not divided by √π"),
    ("embedding_round_trip", {"letters": 9, "dimensions": 2}, "eigenvectors not divided by √π"),
    ("evidence_is_needed", {}, "no evidence"),
    ("stopping_early", {}, "no reconstruction term"),
    (
        "reverse_steps",
        {"process": Case(kind="discrete", rates="absorbing", letters=8), "steps": [4, 16], "draws": 20_000},
        None,
    ),
    ("reverse_steps", {"process": Case(kind="simplex", pi=PI), "steps": [8, 32], "draws": 30_000}, "evidence twice"),
    ("argmax_differs", {"draws": 500}, "no change of time"),
    ("stick_breaking_differs", {"psi": 6.0, "pi": PI, "x0": [0.6, 0.3, 0.1], "tau": 0.15}, "clock off by 1%"),
    ("stderr_covers", {"processes": [Case(kind="discrete")], "seeds": 150}, "standard error halved"),
]


@pytest.mark.parametrize(("name", "parameters", "fault"), CLAIMS, ids=[claim[0] for claim in CLAIMS])
def test_the_claim_holds_and_its_fault_is_caught(name, parameters, fault):
    check = load(name)
    outcome = check(Context(seed=1), **parameters)
    assert outcome.passed, outcome.summary
    if fault:
        planted = check(Context(seed=1), **parameters, fault=fault)
        assert planted.passed, planted.summary
        assert f"planted fault ({fault}) caught" in planted.summary


def test_a_fault_that_goes_unseen_fails_its_line():
    """Over the default range the prior term is too small to miss."""
    outcome = load("elbo_by_quadrature")(Context(), process=Case(kind="discrete"), fault="no prior term")
    assert not outcome.passed
    assert "missed" in outcome.summary


def test_a_slow_second_mode_slows_the_gaussian_limit():
    """With decay rates 1.2 and 1.5, the loss's gap falls as ζ to the power 1 - 1.5/1.2."""
    case = {"rate_matrix": [[-0.8, 0.4, 0.4], [0.4, -0.95, 0.55], [0.4, 0.55, -0.95]], "copies": [10**4, 10**5, 10**6]}
    assert load("gaussian_limit")(Context(), **case, loss_rate=0.25).passed
    assert not load("gaussian_limit")(Context(), **case, loss_rate=0.5).passed


@pytest.mark.parametrize(("name", "parameters"), [CLAIMS[index][:2] for index in (2, 5, 6, 8, 12, 15, 16)])
def test_the_checks_run_on_the_gpu_back_end(name, parameters, card):
    assert load(name)(Context(seed=1, device="gpu"), **parameters).passed
