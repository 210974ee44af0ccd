"""The checks of bridges and selection pass right code, and catch planted faults."""

import numpy as np
import pytest

from wfverify import WrightFisher
from wfverify.checks import bridges, selection
from wfverify.checks.context import Context
from wfverify.processes.simplex import bridge
from wfverify.processes.simplex.selection import Selected
from wfverify.truth.bridges import bridge_law

HALF, RISING = [0.5, 0.5], [0.1, 0.2, 0.3, 0.4]
RARE = {"psi": 4, "pi": [0.3, 0.3, 0.399999, 1e-6], "chances": RISING, "draws": 20_000}
TWO = {"psi": 1.0, "pi": [0.2, 0.8], "x0": [0.3, 0.7]}
CASES = {
    "bridge": (bridges.bridge_law, {**TWO, "x1": [0.9, 0.1], "before": 0.2, "after": 0.05}),
    "far": (bridges.bridge_law, {"psi": 1, "pi": HALF, "x0": [1, 0], "x1": [0.1, 0.9], "before": 1e-6, "after": 3e-6}),
    "path": (bridges.bridge_fits_path, {"psi": 0, "pi": RISING, "x0": RISING, "before": 0.003, "after": 0.001}),
    "moran": (
        bridges.count_bridge_law,
        {"psi": 4, "pi": [0.3, 0.3, 0.4], "letter": 0, "counts": [1, 2, 3], "tau": 0.5, "earlier": 0.2},
    ),
    "letters": (bridges.generated_letters, RARE),
    "moran-letters": (bridges.generated_letters, {**RARE, "copies": 20}),
    "selected": (selection.selected_law, {**TWO, "tau": 0.3, "selection": [20, 0], "draws": 20_000}),
    "epochs": (
        selection.selected_law,
        {**TWO, "tau": 0.3, "selection": [[2, 3], [3, 0]], "epochs": [[0.1, 0.1], [0.12, 1.5]], "stops": 2},
    ),
    "three": (
        selection.selected_law,
        {"psi": 1, "pi": [0.2, 0.3, 0.5], "x0": [0.2, 0.3, 0.5], "tau": 0.1, "selection": [4, 1, 0]},
    ),
    "sde": (
        selection.selected_law,
        {**TWO, "tau": 0.03, "selection": [[20, 3], [3, 0]], "method": "sde", "steps": 50, "tolerance": 0.005},
    ),
    "wright": (selection.wright_stationary, {**TWO, "psi": 4, "tau": 6, "selection": [1, 0], "draws": 10_000}),
    "kimura": (selection.kimura_fixation, {"x0": [0.2, 0.8], "selection": [1.5, 0], "draws": 10_000}),
}


def status(name):
    check, parameters = CASES[name]
    return check(Context(name), **parameters).status


def wrap(monkeypatch, owner, name, change):
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **options: change(right, *arguments, **options))


def forward_draw(monkeypatch):
    def draw(_right, wf, x0, x1, before, _after, size=None, **options):
        return wf.sample(x0, before, size or len(x1), **options)

    wrap(monkeypatch, WrightFisher, "bridge", draw)


def legs_too_long(monkeypatch):
    """Its mean is right."""

    def draw(right, wf, x0, x1, before, after, *arguments, **options):
        return right(wf, x0, x1, 1.15 * before, 1.15 * after, *arguments, **options)

    wrap(monkeypatch, WrightFisher, "bridge", draw)


def one_surviving_lineage_more(monkeypatch):
    wrap(monkeypatch, bridge, "_leg_lineages", lambda right, wf, place, n, *rest: right(wf, place, n + 1, *rest))


def letter_forgotten(monkeypatch):
    for name in ("step_back", "step_counts_back"):
        wrap(monkeypatch, bridge, name, lambda right, wf, place, letter, *rest: right(wf, place, 0 * letter, *rest))


def selection_doubled(monkeypatch):
    def draw(right, *arguments, selection, **options):
        return right(*arguments, selection=2 * np.array(selection), **options)

    wrap(monkeypatch, WrightFisher, "sample", draw)


def bound_too_low(monkeypatch):
    monkeypatch.setattr(Selected, "phi_range", property(lambda selected: (0.0, 1e-9)))


def epochs_ignored(monkeypatch):
    wrap(monkeypatch, WrightFisher, "path", lambda right, *given, epochs, **options: right(*given, **options))


@pytest.mark.parametrize("name", CASES)
def test_right_code_passes(name):
    assert status(name) == "pass"


@pytest.mark.parametrize(
    ("fault", "names"),
    [
        (forward_draw, ["bridge", "path"]),
        (legs_too_long, ["bridge", "far", "path"]),
        (one_surviving_lineage_more, ["bridge", "moran"]),
        (letter_forgotten, ["letters", "moran-letters"]),
        (selection_doubled, ["selected", "three", "sde", "wright", "kimura"]),
        (bound_too_low, ["selected"]),
        (epochs_ignored, ["epochs"]),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, fault, names):
    fault(monkeypatch)
    assert [status(name) for name in names] == ["fail"] * len(names)


def test_the_two_truths_of_a_bridge_agree():
    ends, grid = ([0.05, 0.95], [0.9, 0.1]), np.linspace(0, 1, 201)
    by_mixture, by_images = (bridge_law(1, HALF, *ends, tau, 0.05).cdf([0], grid) for tau in (0.01, 0.01 - 1e-13))
    np.testing.assert_allclose(by_mixture, by_images, atol=1e-9)
    assert 0 < by_images[25] < by_images[40] < 1
