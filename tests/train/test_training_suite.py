import itertools

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from wfverify import generate
from wfverify.checks.context import Context
from wfverify.checks.planted import run_check
from wfverify.checks.training.generated import PASS_PROBABILITIES, exact_classifier, judge_words, word_law
from wfverify.checks.training.learning import learns_likelihood, limits_transfer
from wfverify.checks.training.models import trained
from wfverify.cli import app
from wfverify.runner.suite import load
from wfverify.train.loop import Training
from wfverify.train.model import LIMITS, process_of
from wfverify.train.sampling import guide
from wfverify.train.sequences import SOURCE


def test_the_short_suite_passes(tmp_path):
    result = CliRunner().invoke(app, ["run", "training-short", "--workers", "1", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    assert "Learning curves" in (tmp_path / "index.html").read_text(encoding="utf-8")


def test_an_untrained_network_fails():
    outcome = learns_likelihood(Context(), steps=1, draws=1000, tolerance=0.1)
    assert not outcome.passed
    assert 0.2 < outcome.error < 0.26
    assert not limits_transfer(Context(), steps=1, seeds=2, draws=1000, tolerance=0.1).passed


def test_a_wrong_loss_fails_however_small_the_gap():
    outcome = run_check("learns_likelihood", Context(), steps=1, draws=1000, tolerance=10, fault="doubled loss")
    assert "caught" in outcome.summary


@pytest.mark.parametrize("line", load(["training-short"]).lines, ids=lambda line: line.name)
def test_a_network_that_gives_nan_fails_every_check(line, monkeypatch):
    def spoil(training):
        for weights in training.model.network.parameters():
            weights.data.fill_(np.nan)

    trained.cache_clear()
    monkeypatch.setattr(Training, "step", spoil)
    smaller = {key: value for key, value in {"steps": 1, "draws": 1000}.items() if key in line.arguments}
    try:
        assert run_check(line.check, Context(), **line.arguments | smaller).status == "fail"
    except ValueError as error:  # The runner fails a check that raises.
        assert "nan" in str(error).lower()
    finally:
        trained.cache_clear()


def test_words_without_context_fail():
    rows = np.random.default_rng(0).choice(4, (128, 64), p=SOURCE.initial)
    laws = word_law(np.ones(4), 64), word_law(PASS_PROBABILITIES, 64)
    assert judge_words(Context(), rows, *laws, 0.005, "").status == "fail"
    assert judge_words(Context(), SOURCE.sample((2000, 64), rng=0), *laws, 0, "").passed
    assert judge_words(Context(), SOURCE.sample((8, 64), rng=0), *laws, 0, "").status == "inconclusive"


def test_words_off_by_the_smallest_fault_fail():
    rows, truth = SOURCE.sample((200, 64), rng=0), word_law(np.ones(4), 64)
    shifted = truth.copy()
    shifted[0, 0, 0] += judge_words(Context(), rows, truth, truth, 0.005, "").smallest_fault
    assert judge_words(Context(), rows, shifted, truth, 0.005, "").status == "fail"


@pytest.mark.parametrize("scale", [0, 1, 2])
@pytest.mark.parametrize("limit", LIMITS)
def test_only_the_right_strength_of_guidance_passes(limit, scale):
    steer, like = guide(exact_classifier, scale), torch.zeros(1)
    rows = generate(process_of(limit, 4), SOURCE.predict, (256, 32), steps=40, rng=0, like=like, guide=steer)
    outcome = judge_words(
        Context(), rows.numpy(), word_law(PASS_PROBABILITIES, 32), word_law(np.ones(4), 32), 0.005, ""
    )
    assert outcome.status == ("pass" if scale == 1 else "fail")


def test_the_class_law_and_classifier_agree_with_enumeration():
    rows = np.array(list(itertools.product(range(4), repeat=5)))
    chances = SOURCE.initial[rows[:, 0]] * SOURCE.transition[rows[:, :-1], rows[:, 1:]].prod(axis=1)
    passing = PASS_PROBABILITIES[rows].prod(axis=1)
    words = np.zeros((4, 4, 4))
    for start in range(3):
        np.add.at(words, tuple(rows[:, start : start + 3].T), chances * passing)
    np.testing.assert_allclose(word_law(PASS_PROBABILITIES, 5), words / words.sum())

    features = np.random.default_rng(0).dirichlet(np.ones(4), 5)
    posterior = chances * features[np.arange(5), rows].prod(axis=1)
    found = exact_classifier(torch.from_numpy(features)[None]).exp().item()
    assert found == pytest.approx(posterior @ passing / posterior.sum())


def test_strongly_guided_states_stay_inside_the_simplex():
    options = {"steps": 20, "rng": 0, "like": torch.zeros(1), "guide": guide(exact_classifier, 50)}
    _, _, states = generate(process_of("simplex", 4), torch.zeros_like, (8, 32), return_states=True, **options)
    assert len(states) == 21
    assert states.min() > 0
    assert (states.sum(-1) - 1).abs().max() < 1e-6
