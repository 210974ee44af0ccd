"""The checks on the SDE say what they could see, and no more."""

import re

from wfverify.checks import approximations
from wfverify.checks.context import Context
from wfverify.checks.sources import Sampler

ORDER = {"psi": 40.0, "pi": [0.2, 0.3, 0.5], "x0": [0.6, 0.3, 0.1], "tau": 0.05, "steps": [2, 16]}
VERTEX = {"psi": 4.0, "pi": [0.5, 0.5], "x0": [1.0, 0.0]}


def plant_order(monkeypatch, order):
    """Exact draws that are late, by a share that falls at this order."""

    def sampler(psi, pi, x0, tau, method, steps):
        return Sampler(psi, pi, x0, tau * (1 + 0.1 * (2 / steps) ** order))

    monkeypatch.setattr(approximations, "Sampler", sampler)


def test_the_sde_has_order_one():
    assert approximations.sde_order(Context(), **ORDER, draws=100_000).passed


def test_the_order_that_it_would_catch_is_caught(monkeypatch):
    plant_order(monkeypatch, 1)
    outcome = approximations.sde_order(Context(), **ORDER, draws=500_000)
    assert outcome.passed, outcome.summary
    plant_order(monkeypatch, float(re.search(r"\d[\d.]*", outcome.would_catch)[0]))
    assert approximations.sde_order(Context(seed=1), **ORDER, draws=500_000).status == "fail"


def test_a_sampler_that_never_converges_does_not_pass_on_few_draws(monkeypatch):
    plant_order(monkeypatch, 0)
    assert approximations.sde_order(Context(), **ORDER, draws=1000).status == "inconclusive"


def test_a_distance_under_the_sampling_error_is_inconclusive():
    def status(steps, draws):
        return approximations.sde_distance(
            Context(), **VERTEX, taus=[1], steps=steps, tolerance=0.02, draws=draws
        ).status

    assert [status([1, 200], 500), status([1, 200], 40_000), status([1, 2], 40_000)] == ["inconclusive", "pass", "fail"]


def test_approximations_are_safe_at_some_times_only(monkeypatch):
    outcome = approximations.safe_times(Context(), **VERTEX, taus=[0.01, 1], steps=2)
    assert outcome.passed, outcome.summary
    by_time = sorted(outcome.probes, key=lambda probe: probe.tau)
    assert [probe.status for probe in by_time] == ["pass", "pass", "fail", "pass", "fail", "fail"]

    def griffiths(psi, pi, x0, tau, method, steps):
        return Sampler(psi, pi, x0, tau, "griffiths")

    monkeypatch.setattr(approximations, "Sampler", griffiths)
    assert approximations.safe_times(Context(), **VERTEX, taus=[1]).status == "fail"


def test_griffiths_has_its_orders_and_a_late_clock_has_not(monkeypatch):
    assert approximations.griffiths_distance(Context(), **VERTEX, taus=[1e-4, 1e-3]).passed
    right = approximations.lineage_weights

    def late(psi, tau, kind, thin):
        return right(psi, tau * 1.001 if kind == "griffiths" else tau, kind, thin=thin)

    monkeypatch.setattr(approximations, "lineage_weights", late)
    assert approximations.griffiths_distance(Context(), **VERTEX, taus=[1e-4, 1e-3]).status == "fail"
