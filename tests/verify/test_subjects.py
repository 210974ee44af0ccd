"""`assert_process` and `run --subject`: right code written in other ways passes, and a verdict means what it says."""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace as Subject

import numpy as np
import pytest
from scipy.special import softmax
from typer.testing import CliRunner
from zoo.bugs import euler_gaussian, gumbel_step, step_times

from wfverify import Discrete, Gaussian, Moran, WrightFisher, rates
from wfverify.checks.arrays import same_for_all_arrays
from wfverify.checks.case import ProcessCase
from wfverify.checks.context import Context
from wfverify.cli import app
from wfverify.subjects.functions import load_function
from wfverify.testing import assert_process

MASKING = Discrete(rates.absorbing(4))
UNIFORM = Discrete(rates.uniform(4))
GAUSSIAN = Gaussian.limit_of(rates.uniform(3))
WF = WrightFisher(4.0, [0.4, 0.3, 0.2, 0.1])
MORAN = Moran(2.0, [0.5, 0.3, 0.2], 200)


def outcome_of(process, **options):
    methods = {name: options.pop(name) for name in list(options) if hasattr(process, name)}
    (finding,) = assert_process(Subject(**methods), process, **options)
    return finding.outcome


class Masked:
    """Masked diffusion as it is usually written in PyTorch."""

    def __init__(self):
        self.torch = pytest.importorskip("torch")

    def noise(self, tokens, tau, rng):
        uniform = self.torch.rand(tokens.shape, generator=self.torch.Generator().manual_seed(rng))
        return self.torch.where(uniform < 1 - (-tau).exp(), 4, tokens)

    def loss_rate(self, logits, tokens, state, tau):
        surprise = -logits.log_softmax(-1).gather(-1, tokens[..., None])[..., 0]
        return surprise * (state == 4) / tau.expm1()

    def reverse_step(self, logits, state, tau, earlier, rng):
        torch, generator = self.torch, self.torch.Generator().manual_seed(rng)
        letters = torch.multinomial(logits.flatten(0, 1).double().softmax(-1), 1, generator=generator)
        stays = torch.rand(state.shape, generator=generator) < (-earlier).expm1() / (-tau).expm1()
        return torch.where((state == 4) & ~stays, letters.reshape(state.shape), state)


def test_masked_diffusion_in_pytorch_passes_with_its_gradient_and_a_map_of_precisions():
    noise, loss, reverse = (finding.outcome for finding in assert_process(Masked(), MASKING, arrays="torch"))
    assert any("gradient" in test for test in loss.tests)
    assert {probe.variant for probe in loss.probes} >= {"float64", "float32", "float16", "bfloat16"}
    digits = {name: min(p.digits for p in loss.probes if p.variant == name) for name in ("float32", "bfloat16")}
    # The subject's log_softmax errs by a rounding of 1, and its loss divides that by τ, which goes down to 1e-4.
    assert digits["bfloat16"] < 3 < digits["float32"] < 7
    assert "float64, one τ, which it does not take" in noise.not_covered
    assert any("log_evidence" in gap for gap in noise.not_covered)
    assert any(gap.startswith("jumps with a probability under") for gap in reverse.not_covered)


def euler_simplex(logits, x, tau, earlier, rng):
    step, pull = np.asarray(tau - earlier)[..., None], softmax(logits + WF.log_evidence(x, tau), axis=-1)
    pull = pull * WF.mean_lineages(x, tau)
    kicks = np.sqrt(x * step) * np.random.default_rng(rng).standard_normal(x.shape)
    moves = step * (WF.alpha / 2 + pull) + kicks
    y = (x + moves - x * moves.sum(axis=-1, keepdims=True)).clip(min=0)
    return y / y.sum(axis=-1, keepdims=True)


def leaping_moran(logits, counts, tau, earlier, rng):
    means = MORAN.reverse_rates(logits, counts, tau) * np.asarray(tau - earlier)[..., None, None]
    moved = np.random.default_rng(rng).poisson(means)
    after = counts + moved.sum(axis=-2) - moved.sum(axis=-1)
    return np.where((after >= 0).all(axis=-1, keepdims=True), after, counts)


def leaping_letters(logits, state, tau, earlier, rng):
    """As for ordinal data, the jumps of one step add up."""
    jumps = np.random.default_rng(rng).poisson(
        UNIFORM.reverse_rates(logits, state, tau) * np.asarray(tau - earlier)[..., None]
    )
    return (state + (jumps * (np.arange(4) - state[..., None])).sum(axis=-1)).clip(0, 3)


def test_tau_leaping_that_adds_up_its_jumps_passes():
    assert (
        "of the first order" in outcome_of(UNIFORM, reverse_step=leaping_letters, dtype="float64", draws=40_000).summary
    )


@pytest.mark.parametrize(
    ("process", "step"),
    [
        (MASKING, lambda *inputs, rng: gumbel_step(2.0**-53)(None, MASKING, *inputs, rng=rng)),
        (GAUSSIAN, lambda *inputs, rng: euler_gaussian(2)(None, GAUSSIAN, *inputs, rng=rng)),
        (WF, euler_simplex),
        (MORAN, leaping_moran),
    ],
    ids=["masking", "gaussian", "simplex", "moran"],
)
def test_reverse_steps_of_the_first_order_pass(process, step):
    outcome = outcome_of(process, reverse_step=step, dtype="float64")
    assert outcome.smallest_fault < 0.2
    assert "of the first order" in outcome.summary


def test_a_step_that_promises_to_be_exact_is_held_to_the_bridge():
    euler = Subject(reverse_step=partial(euler_gaussian(2), None, GAUSSIAN), exact_steps=True)
    with pytest.raises(AssertionError, match="long steps: the mean sign"):
        assert_process(euler, GAUSSIAN, dtype="float64")
    assert "fit the exact bridge" in outcome_of(GAUSSIAN, reverse_step=GAUSSIAN.reverse_step, dtype="float64").summary


def guarded(process, allowed, **attributes):
    """The process's own methods, which raise at other times and for other batches than the contract's."""

    def guard(name, places, *arguments, **keywords):
        assert all(allowed(np.ravel(arguments[place])).all() for place in places)
        assert arguments[0].ndim >= 2
        assert name != "noise" or arguments[0].ndim == 2
        return getattr(process, name)(*arguments, **keywords)

    times = {"noise": [1], "log_evidence": [1], "loss_rate": [3], "reverse_step": [2, 3]}
    return Subject(**{name: partial(guard, name, places) for name, places in times.items()}, **attributes)


@pytest.mark.parametrize("process", [MASKING, GAUSSIAN], ids=["masking", "gaussian"])
@pytest.mark.parametrize("steps", [0, 10, 1000])
def test_a_subject_is_called_only_at_its_own_times(process, steps):
    grid = -np.log1p(-np.linspace(0, 0.999, steps + 1))
    subject = guarded(process, lambda tau: np.isin(tau, grid), times=grid)
    if not steps:
        subject = guarded(process, lambda tau: (tau >= 0.001) & (tau <= 6.9), time_range=(0.001, 6.9))
    findings = assert_process(subject, process, dtype="float64")
    assert not any("does not take" in gap for finding in findings for gap in finding.outcome.not_covered)


@pytest.mark.parametrize("letters", [4, 50_257])
def test_masking_noise_would_detect_small_errors_at_any_size(letters):
    process = Discrete(rates.absorbing(letters))
    claim = outcome_of(process, noise=process.noise, dtype="float64").would_catch
    overall, at_one_time = map(float, re.findall(r"0\.\d+", claim))
    assert (overall <= 0.005, at_one_time <= 0.02) == (True, True)


@pytest.mark.parametrize("arrays", ["torch", "jax", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_a_fault_in_our_own_code_for_one_kind_of_array_is_caught(arrays, monkeypatch):
    pytest.importorskip(arrays)
    right = Gaussian.noise

    def late(self, tokens, tau, *, rng):
        return right(self, tokens, tau if isinstance(tau, np.ndarray) else 1.2 * tau, rng=rng)

    monkeypatch.setattr(Gaussian, "noise", late)
    outcome = same_for_all_arrays(Context("arrays"), processes=[ProcessCase(kind="gaussian")], arrays=arrays)
    assert (outcome.status, "of noise of" in outcome.summary) == ("fail", True)


def test_a_fault_of_the_size_that_would_be_caught_is_caught():
    def loss(share):
        return lambda *inputs: GAUSSIAN.loss_rate(*inputs) * (1 + share)

    def noise(gap):
        def masks_more(tokens, tau, rng):
            more = np.random.default_rng([rng, 1]).random(tokens.shape) < gap * np.exp(tau) * (abs(tau - 0.1) < 0.01)
            return np.where(more, 4, MASKING.noise(tokens, tau, rng=rng))

        return masks_more

    def step(share):
        return lambda *inputs, rng: step_times(1 - share)(Gaussian.reverse_step, GAUSSIAN, *inputs, rng=rng)

    def times(share):
        return lambda count, rng: np.array(GAUSSIAN.draw_times(count, rng=rng)) * [[[1]], [[1 + share]]]

    for process, method, faulty, options in (
        (GAUSSIAN, "loss_rate", loss, {}),
        (MASKING, "noise", noise, {"tau": [0.01, 0.1, 1]}),
        (GAUSSIAN, "reverse_step", step, {}),
        (GAUSSIAN, "draw_times", times, {}),
    ):
        right = outcome_of(process, **{method: faulty(0)}, dtype="float64", **options)
        fault = float(re.search(r"([\d.]+) at one time", right.would_catch)[1]) if options else right.smallest_fault
        assert fault < 0.2
        with pytest.raises(AssertionError, match="fails at"):
            outcome_of(process, **{method: faulty(fault)}, dtype="float64", **options)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("noise", {"draws": 20}),
        ("reverse_step", {"draws": 50}),
        ("loss_rate", {"tau": 60}),
        ("draw_times", {"draws": 1}),
    ],
)
def test_a_check_that_could_see_nothing_is_no_pass(method, options):
    with pytest.raises(AssertionError, match="inconclusive"):
        outcome_of(MASKING, **{method: getattr(MASKING, method)}, **options)


def test_a_type_that_is_refused_is_named_but_a_refusal_at_some_times_fails():
    def doubles_only(state, tau):
        assert state.dtype == float
        return GAUSSIAN.log_evidence(state, tau)

    def not_too_early(state, tau):
        assert state.dtype == float or np.min(tau) > 0.1
        return GAUSSIAN.log_evidence(state, tau)

    assert "float32, which it does not take" in outcome_of(GAUSSIAN, log_evidence=doubles_only).not_covered
    for function, options in ((doubles_only, {"dtype": "float32"}), (not_too_early, {})):
        with pytest.raises(AssertionError, match="raised AssertionError at test_subjects"):
            outcome_of(GAUSSIAN, log_evidence=function, **options)


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (object(), {}, "has none of the methods"),
        (MASKING, {"arrays": "pytorch"}, "arrays must name an installed library"),
        (MASKING, {"dtype": "bfloat16"}, "dtype must be one of"),
        (MASKING, {"tau": [0.1, np.nan]}, "tau must hold"),
        (Subject(noise=print, times=[-1, 2]), {}, "times must be values of τ"),
        (Subject(noise=print, time_range=(2, 1)), {}, "time_range must be"),
        (MASKING, {"tolerance": 0}, "tolerance is a relative error"),
    ],
)
def test_bad_input_is_refused(subject, options, message):
    with pytest.raises(ValueError, match=message):
        assert_process(subject, MASKING, **options)


def test_cupy_arrays_reach_the_subject(card):
    def evidence(state, tau):
        assert isinstance(state, card.xp.ndarray)
        return GAUSSIAN.log_evidence(state, tau * (1 if np.ndim(tau) else 1.01))

    with pytest.raises(AssertionError, match=r"with float64, one τ: .* time scaled by 1\.01"):
        outcome_of(GAUSSIAN, log_evidence=evidence, arrays="cupy", dtype="float64", tau=[0.3, 1])


LAB = """
from types import SimpleNamespace
from wfverify import Gaussian

def make(process):
    if isinstance(process, Gaussian):
        return SimpleNamespace(log_evidence=process.log_evidence, loss_rate=lambda *a: {factor} * process.loss_rate(*a))

def careless(process):
    return process.psi
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name, factor in (("right", 1), ("wrong", 2)):
        Path(name).mkdir()
        Path(name, "lab.py").write_text(LAB.format(factor=factor))
    yield lambda *arguments: CliRunner().invoke(app, ["run", *arguments, "--workers", "1"])
    sys.modules.pop("lab", None)  # The manual's example has a module of that name too.


def test_one_command_and_one_baseline_track_a_subject(lab):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "right"], ["commit", "-m", "First"], ["tag", "-a", "v1", "-m", "One"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    good = lab("--subject", "right/lab.py:make", "--out", "good")
    assert good.exit_code == 0
    assert "check only wfverify's own code" in good.stderr
    results = json.loads(Path("good/results.json").read_text())
    assert [finding["name"] for finding in results["findings"]] == ["gaussian/log_evidence", "gaussian/loss_rate"]
    assert (results["subjects"][0]["commit"], results["subjects"][0]["versions"]["numpy"]) == ("v1", np.__version__)

    Path("mine.toml").write_text('subject = "wrong/lab.py:make"\ninclude = ["default"]')
    bad = lab("mine.toml", "--out", "bad")
    assert (bad.exit_code, "a factor of 2" in bad.stdout) == (1, True)
    assert CliRunner().invoke(app, ["compare", "good", "bad"]).exit_code == 1


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ('subject = "right/lab.py:careless"\ninclude = ["default"]', "should return None"),
        ('subject = "right/lab.py:make"\ninclude = ["deep"]', "no check is left"),
        ('subject = "lab"\ninclude = ["default"]', "as in lab:make"),
        (
            'subject = "right/lab.py:make"\n[[check]]\ncheck = "loss_and_fixation"\nx0 = [1, 0]\ntau = 1',
            "only wfverify",
        ),
        ('subject = "right/lab.py:make"\n[[check]]\ncheck = "process_method"\nprocess = {kind = "moran"}', "no method"),
    ],
)
def test_a_run_that_would_not_check_the_subject_is_refused(lab, suite, message):
    Path("mine.toml").write_text(suite)
    result = lab("mine.toml")
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_file_is_loaded_by_its_path_and_never_by_its_name(lab):
    right, wrong = (load_function(f"{folder}/lab.py:make") for folder in ("right", "wrong"))
    assert Path(wrong.__code__.co_filename).parent.name == "wrong" != Path(right.__code__.co_filename).parent.name
    with pytest.raises(ValueError, match="No such file"):
        load_function("missing/lab.py:make")
