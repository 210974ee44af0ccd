import json
import sys

import numpy as np
import pytest
from scipy.special import softmax
from typer.testing import CliRunner

from wfverify import Discrete, Gaussian, Moran, WrightFisher, rates
from wfverify.cli import app
from wfverify.testing import assert_evidence, assert_loss, assert_score

WF = WrightFisher(3.0, [0.2, 0.3, 0.5])
TIMES = [0.02, 0.3]


def own_loss(logits, tokens, state, tau):
    d = (np.eye(3)[tokens] - softmax(logits + WF.log_evidence(state, tau), axis=-1)) * WF.mean_lineages(state, tau)
    return ((d**2 / state).sum(-1) - d.sum(-1) ** 2) / 2


def test_evidence_and_score_may_differ_by_a_constant_in_each_row():
    assert_evidence(lambda x, tau: WF.log_evidence(x, tau) + np.log(x).sum(-1, keepdims=True), WF, tau=TIMES)
    assert_score(lambda x, x0, tau: WF.score(x, x0, tau) - 7, WF, tau=TIMES)


def test_float32_is_held_to_its_own_tolerance():
    def single(x, tau):
        return WF.log_evidence(x, tau).astype(np.float32)

    assert_evidence(single, WF, tau=TIMES)
    with pytest.raises(AssertionError, match="; expected"):
        assert_evidence(single, WF, tau=TIMES, tolerance=1e-10)


def test_wrong_evidence_and_score_are_caught_with_their_range():
    with pytest.raises(AssertionError, match=r"fails at τ = 0\.02, and passes at τ = 0\.3"):
        assert_evidence(lambda x, tau: WF.log_evidence(x, max(tau, 0.05)), WF, tau=TIMES)
    with pytest.raises(AssertionError, match="is nan"):
        assert_score(lambda x, x0, tau: np.where(x < 1e-5, np.nan, WF.score(x, x0, tau)), WF, tau=TIMES)
    with pytest.raises(AssertionError, match=r"returned shape \(48,\), not \(48, 3\)"):
        assert_evidence(lambda x, tau: x[:, 0], WF, tau=0.3)


def test_a_loss_written_from_its_formula_passes():
    assert_loss(own_loss, WF, tau=TIMES)


def test_a_loss_set_to_zero_at_small_times_is_caught():
    with pytest.raises(AssertionError, match="set to 0"):
        assert_loss(lambda *inputs: own_loss(*inputs) * (inputs[-1] > 0.05), WF, tau=TIMES)


@pytest.mark.parametrize(
    "process", [Discrete(rates.absorbing(3)), Gaussian.limit_of(rates.uniform(3)), Moran(2.0, [0.5, 0.5], copies=5)]
)
def test_a_doubled_loss_is_caught_in_other_processes(process):
    assert_loss(process.loss_rate, process, tau=TIMES)
    with pytest.raises(AssertionError, match="a factor of 2"):
        assert_loss(lambda *inputs: 2 * process.loss_rate(*inputs), process, tau=TIMES)


@pytest.mark.parametrize(("letters", "tau"), [(4, 5e-4), (30_000, None)])
def test_a_loss_that_is_always_zero_is_caught(letters, tau):
    with pytest.raises(AssertionError, match="set to 0"):
        assert_loss(lambda logits, tokens, *_: np.zeros(tokens.shape), Discrete(rates.absorbing(letters)), tau=tau)


def test_a_loss_that_takes_the_first_time_for_every_row_is_caught():
    with pytest.raises(AssertionError, match="the first row's"):
        assert_loss(lambda *inputs: own_loss(*inputs[:-1], inputs[-1][0]), WF, tau=TIMES)


def test_a_loss_that_returns_tensors_has_its_gradient_checked():
    torch = pytest.importorskip("torch")
    assert_loss(lambda logits, *others: WF.loss_rate(torch.as_tensor(logits), *others), WF, tau=TIMES)
    with pytest.raises(AssertionError, match="detached"):
        assert_loss(lambda logits, *others: WF.loss_rate(torch.as_tensor(logits).detach(), *others), WF, tau=TIMES)


def test_a_score_that_ignores_its_start_is_caught():
    with pytest.raises(AssertionError, match="x0 is ignored"):
        assert_score(lambda x, x0, tau: WF.score(x, [1, 0, 0], tau), WF, tau=TIMES)


def test_the_command_stores_a_map_and_the_gate_sees_a_lost_digit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "own_evidence.py").write_text(
        "from wfverify import WrightFisher\n"
        "old = WrightFisher(3.0, [0.2, 0.3, 0.5]).log_evidence\n"
        "def new(x, tau): return old(x, tau).round(6)\n"
    )
    for name in ("old", "new"):
        options = f"--kind evidence --psi 3 --pi .2,.3,.5 --tau .02,.3 --tolerance 2e-6 --out {name}".split()
        assert CliRunner().invoke(app, ["check", f"own_evidence.py:{name}", *options]).exit_code == 0
    overview = json.loads((tmp_path / "new/results.json").read_text())["findings"][0]
    assert (
        5.5 < min(probe["digits"] for probe in overview["outcome"]["probes"] if probe["variant"][:7] == "float64") < 7
    )
    gate = CliRunner().invoke(app, ["compare", "old", "new"])
    assert gate.exit_code == 1
    assert "LOST DIGITS" in gate.stdout
