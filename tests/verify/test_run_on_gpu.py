import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.cuda_on_host import counting
from typer.testing import CliRunner

from wfverify import WrightFisher, checks
from wfverify.backends import gpu
from wfverify.backends.placement import locate
from wfverify.checks.context import Context
from wfverify.checks.devices import same_draws
from wfverify.cli import app
from wfverify.runner import suite

VERTEX = {"psi": 4, "pi": [0.1, 0.2, 0.3, 0.4], "x0": [1, 0, 0, 0], "tau": 0.1}
LINES = {line.name: line for line in suite.load(["full"]).lines}


@pytest.mark.parametrize(
    ("name", "fewer"),
    [
        *((f"draws/{name}", {"draws": 3000}) for name in ("vertex", "own-times", "logarithms", "two-steps")),
        *(
            (f"draws/{name}", {"draws": 3000})
            for name in ("stationary", "loss-and-fixation", "independent-from-points")
        ),
        ("density/draws", {"draws": 3000}),
        ("triangle", {"draws": 3000, "steps": 30}),
        ("lineages/values", {"taus": [0.3]}),
        ("evidence/values", {"taus": [0.7]}),
        ("evidence/identities", {"taus": [0.05]}),
        ("density/values", {"taus": [2]}),
        ("density/integrals", {"pi": [0.3, 0.7], "x0": [0.6, 0.4]}),
        ("density/reversible", {"taus": [2]}),
        ("density/forward-equation", {"taus": [2]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_checks_hold_on_the_card(card, name, fewer):
    line = LINES[name]
    outcome = checks.load(line.check)(Context(name, device="gpu"), **line.arguments | fewer)
    assert outcome.passed, outcome.summary


def test_draws_are_reduced_on_the_card(hosted_gpu):
    def copied(check, draws):
        with counting() as counts:
            assert checks.load(check)(Context(device="gpu"), **VERTEX, draws=draws).passed
        return counts.bytes_to_host

    for check in ("draw_law", "independence"):
        assert 0 < copied(check, 40_000) <= copied(check, 4000)


def test_a_run_names_the_card_and_adds_the_comparison(card, tmp_path):
    only = ["--only", "draws/vertex", "--only", "devices/points-float64", "--only", "devices/evidence"]
    only += ["--only", "lineages/values"]
    result = CliRunner().invoke(app, ["run", "--device", "gpu", "--draws", "3000", "--out", str(tmp_path), *only])
    assert result.exit_code == 0, result.output
    results = json.loads(Path(tmp_path, "results.json").read_text())
    assert (results["device"], len(results["findings"])) == ("gpu", 4)
    on_host = [finding["name"] for finding in results["findings"] if "CPU alone" in finding["outcome"]["summary"]]
    assert on_host == ["lineages/values"]
    assert results["machine"]["card"] == gpu.describe()["card"]
    assert "cupy" in results["machine"]["versions"]


def test_a_card_that_draws_otherwise_is_caught(card, monkeypatch):
    right = WrightFisher.noise

    def late_on_the_card(wf, tokens, tau, **options):
        return right(wf, tokens, tau * (1 + 1e-3 * locate(tokens).is_gpu), **options)

    assert same_draws(Context(device="gpu"), **VERTEX, points=5000).passed
    monkeypatch.setattr(WrightFisher, "noise", late_on_the_card)
    assert not same_draws(Context(device="gpu"), **VERTEX, points=5000).passed


@pytest.mark.parametrize(
    ("setup", "missing"),
    [("sys.modules['cupy'] = None", "CuPy"), ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "driver|GPU")],
)
def test_with_something_missing_nothing_runs(tmp_path, setup, missing):
    pytest.importorskip("cupy")
    program = f"import os, sys; {setup}; from wfverify.cli import app; app()"
    command = [sys.executable, "-c", program, "run", "--device", "gpu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert any(word in result.stderr for word in missing.split("|"))
    assert not list(tmp_path.iterdir())
