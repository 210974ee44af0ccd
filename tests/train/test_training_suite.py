import itertools

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from wfverify import generate
from wfverify.checks.context import Context
from wfverify.checks.training.generated import PASS_CHANCES, exact_classifier, judge_words, word_law
from wfverify.checks.training.learning import learns_likelihood, limits_transfer
from wfverify.cli import app
from wfverify.processes.wright_fisher import SimplexObservation
from wfverify.train.model import Model, Settings, process_of
from wfverify.train.sampling import guide, sample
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
    outcome = learns_likelihood(Context(), steps=1, draws=1000, tolerance=10, fault="doubled loss")
    assert "caught" in outcome.summary


def test_words_without_context_fail():
    rows = np.random.default_rng(0).choice(4, (128, 64), p=SOURCE.initial)
    truth = word_law(np.ones(4), 64)
    assert not judge_words(Context(), rows, truth, 0.005, "").passed
    assert judge_words(Context(), SOURCE.sample((2000, 64), rng=0), truth, 0, "").passed


@pytest.mark.parametrize("scale", [0, 1, 2])
def test_only_the_right_strength_of_guidance_passes(scale):
    steer, like = guide(exact_classifier, scale), torch.zeros(1)
    rows = generate(process_of("simplex", 4), SOURCE.predict, (256, 32), steps=40, rng=0, like=like, guide=steer)
    assert judge_words(Context(), rows.numpy(), word_law(PASS_CHANCES, 32), 0.005, "").passed == (scale == 1)


def test_the_class_law_and_classifier_agree_with_enumeration():
    rows = np.array(list(itertools.product(range(4), repeat=5)))
    chances = SOURCE.initial[rows[:, 0]] * SOURCE.transition[rows[:, :-1], rows[:, 1:]].prod(axis=1)
    passing = PASS_CHANCES[rows].prod(axis=1)
    words = np.zeros((4, 4, 4))
    for start in range(3):
        np.add.at(words, tuple(rows[:, start : start + 3].T), chances * passing)
    np.testing.assert_allclose(word_law(PASS_CHANCES, 5), words / words.sum())

    features = np.random.default_rng(0).dirichlet(np.ones(4), 5)
    posterior = chances * features[np.arange(5), rows].prod(axis=1)
    found = exact_classifier(torch.from_numpy(features)[None]).exp().item()
    assert found == pytest.approx(posterior @ passing / posterior.sum())


def test_strongly_guided_states_stay_inside_the_simplex(monkeypatch):
    states, step = [], SimplexObservation.reverse_step

    def recorded(*arguments, **named):
        states.append(step(*arguments, **named))
        return states[-1]

    monkeypatch.setattr(SimplexObservation, "reverse_step", recorded)
    next(sample(Model.new(Settings()), "simplex", (8, 32), steps=20, rng=0, classifier=exact_classifier, scale=50))
    assert len(states) == 20
    assert torch.stack(states).min() > 0
    assert (torch.stack(states).sum(-1) - 1).abs().max() < 1e-6
