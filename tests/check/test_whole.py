"""A whole loss and a whole sampler: right variants pass, and each kind of bug fails with its cause."""

import random
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support.masked_code import make_loss, make_sampler
from typer.testing import CliRunner

from wfverify import Discrete, Gaussian, rates, testing
from wfverify.checks.context import Context
from wfverify.checks.measurements import PositiveMeans
from wfverify.checks.repeating import Repeat
from wfverify.checks.whole.source import Source
from wfverify.checks.whole.stand_in import Setup
from wfverify.checks.whole.verdicts import check_generation, check_training
from wfverify.cli import app
from wfverify.results import Results

TEXT, SMALL = Discrete(rates.absorbing(50_257)), Discrete(rates.absorbing(12))
UNIFORM, EMBEDDING = Discrete(rates.uniform(4)), np.random.default_rng(0).standard_normal((4, 3))


def quickly(loss, process=SMALL, **options):
    findings = check_training(Setup(loss, process, **options), Repeat(None), Context(), resolution=0.12)
    return {finding.name: finding.outcome for finding in findings}


def briefly(generate, process=SMALL, steps=None, effort=0.1, **options):
    setup = Setup(generate, process, length=16, **options)
    return check_generation(setup, Repeat(None), Context(), steps, effort)[0].outcome


@pytest.mark.parametrize(
    ("quirks", "form"),
    [
        (["cosine", "antithetic", "by row"], "then over the rows"),
        (["count", "unreduced"], "summed"),
        (["ten steps"], "the scored tokens"),
        (["one time"], "the scored tokens"),
        (["no gradient"], "the scored tokens"),
    ],
)
def test_right_losses_pass_and_their_form_is_named(quirks, form):
    found = quickly(make_loss(12, *quirks))
    assert all(outcome.passed for outcome in found.values())
    assert form in found["weights"].summary
    assert found["weights"].level_proven == ("no gradient" not in quirks)


@pytest.mark.parametrize(
    ("quirks", "verdict", "cause"),
    [
        (["clean"], "inputs", "clean data"),
        (["no attention mask"], "inputs", "attention mask"),
        (["noised prompt"], "inputs", "labels"),
        (["one mask"], "inputs", "share their random numbers"),
        (["shifted"], "targets", "one position off"),
        (["shifted", "no gradient"], "targets", "one position off"),
        (["smoothed"], "targets", "label smoothing"),
        (["all scored"], "targets", "visible tokens"),
        (["ignores 0"], "targets", "token 0"),
        (["cosine", "1/chance"], "weights", "schedule"),
        (["over masks"], "weights", "number of masks"),
        (["over masks", "no gradient"], "weights", "normaliser"),
    ],
)
def test_wrong_losses_fail_with_their_cause(quirks, verdict, cause):
    found = quickly(make_loss(12, *quirks))[verdict]
    assert found.status == "fail"
    assert cause in found.cause


def test_a_loss_three_percent_low_fails_at_the_size_of_text():
    with pytest.raises(AssertionError, match=r"weights: .* 0\.9[67]\d* times the ELBO"):
        testing.assert_training(make_loss(50_257, "3% low", "no mask logit"), TEXT)


def test_a_schedule_checks_the_time_that_the_model_is_told():
    def inputs(*quirks):
        setup = Setup(make_loss(12, *quirks), SMALL, schedule=lambda t: -np.log1p(-t))
        return check_training(setup, Repeat(None), Context(), elbo=False)[0].outcome

    assert inputs().passed
    assert "another time" in inputs("reversed time").cause


def test_a_right_sampler_passes_and_parallel_decoding_has_a_cost():
    found = briefly(make_sampler(103), TEXT, mask_id=103)
    costs = found.figures[0].panels[0].curves[0].y
    assert found.passed and found.level_proven
    assert costs[0] > 0.15 and abs(costs[-1]) < 0.03


@pytest.mark.parametrize(
    ("quirk", "process", "cause"),
    [
        ("top-50", TEXT, "k = 50"),
        ("bfloat16", TEXT, "bfloat16"),
        ("confidence", SMALL, "order that depends on the drawn token"),
        ("greedy end", SMALL, "last step"),
        ("penalty", SMALL, "repeating"),
        ("stops early", SMALL, "masks left"),
        ("shifted", SMALL, "one position off"),
        ("redraws", SMALL, "prompt is not kept"),
        ("shared noise", SMALL, "shared"),
    ],
)
def test_wrong_samplers_fail_with_their_cause(quirk, process, cause):
    found = briefly(make_sampler(process.letters, quirk), process, steps=[4], effort=0.3)
    assert found.status == "fail"
    assert cause in found.cause


def test_a_temperature_near_one_fails_at_the_defaults():
    with pytest.raises(AssertionError, match=r"a temperature of 0\.9[456]"):
        testing.assert_generation(make_sampler(12, temperature=0.95), SMALL)


@pytest.mark.parametrize("temperature", [1, 0.7])
def test_a_sampler_that_remasks_is_judged_by_its_finished_sequences(temperature):
    found = briefly(make_sampler(12, "remasks", temperature=temperature), steps=[64])
    assert found.passed == (temperature == 1)
    assert "steps may explain" in found.summary and not found.level_proven


@pytest.mark.parametrize(
    ("bug", "verdict"), [(None, None), ("noise", "inputs"), ("target", "targets"), ("weight", "weights")]
)
def test_a_gaussian_loss(bug, verdict):
    embedding = torch.tensor(EMBEDDING).float()

    def loss(model, tokens):
        log_tau = torch.empty(len(tokens), 1, 1).uniform_(np.log(1e-3), np.log(6))
        tau = log_tau.exp()
        signal, variance = (-tau).exp(), -(-2 * tau).expm1()
        scale = variance if bug == "noise" else variance.sqrt()
        state = signal * embedding[tokens] + scale * torch.randn(*tokens.shape, 3)
        error = model(state, tau.flatten()).softmax(-1) @ embedding - embedding[tokens.roll(int(bug == "target"), 1)]
        return (np.log(6e3) * tau * signal**2 / variance ** (1 if bug == "weight" else 2) * error**2).sum(-1).mean()

    found = quickly(loss, Gaussian(EMBEDDING))
    assert next((name for name, outcome in found.items() if not outcome.passed), None) == verdict


@pytest.mark.parametrize("shift", [0, 1])
def test_a_sampler_of_uniform_noise_in_jax(shift):
    @partial(jax.jit, static_argnums=(0, 1, 2), static_argnames="steps")
    def generate(model, rows, length, steps, key):
        def step(x, given):
            t, key = given
            draw, jump = jax.random.split(key)
            clean = jax.random.categorical(draw, jnp.roll(model(x, t), shift, axis=1))
            return jnp.where(jax.random.uniform(jump, x.shape) < 1 / steps / (1 - t) + 1e-4, clean, x), None

        start, key = jax.random.split(key)
        times = jnp.arange(steps) / steps, jax.random.split(key, steps)
        return jax.lax.scan(step, jax.random.randint(start, (rows, length), 0, 4), times)[0]

    found = briefly(generate, UNIFORM, steps=[32], effort=0.03, arrays="jax", schedule=lambda t: -np.log(t))
    assert found.status == ("fail" if shift else "pass")


@pytest.mark.parametrize("power", [1, 0.5])
def test_a_masked_loss_in_jax(power):
    def loss(model, tokens, key):
        first, second = jax.random.split(key)
        t = jax.random.uniform(first, (len(tokens), 1), minval=1e-3)
        masked = jax.random.uniform(second, tokens.shape) < t
        logs = jax.nn.log_softmax(model(jnp.where(masked, 12, tokens), t))
        return -(jnp.take_along_axis(logs, tokens[..., None], -1)[..., 0] * masked / t**power).mean()

    found = quickly(loss, arrays="jax")["weights"]
    assert found.status == ("pass" if power == 1 else "fail") and found.level_proven


def test_global_generators_are_seeded_and_restored():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before, first = states(), briefly(make_sampler(12), steps=[2])
    assert states() == before
    torch.rand(1)
    assert briefly(make_sampler(12), steps=[2]) == first


def test_code_that_raises_or_ignores_the_model_fails():
    assert "ZeroDivisionError at test_whole.py" in quickly(lambda model, tokens: 1 / 0)["inputs"].summary
    assert "no gradient" in quickly(make_loss(12, "detached"))["inputs"].summary
    assert "never called the model" in briefly(lambda model, rows, length: torch.zeros(rows, length).long()).summary


@pytest.mark.parametrize("options", [{"mask_id": 13}, {"length": 2}, {"arrays": "cupy"}, {"returns": "score"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        testing.assert_training(make_loss(12), SMALL, **options)


def test_the_source_agrees_with_dense_sums():
    rng = np.random.default_rng(0)
    source = Source(np.delete(np.arange(30), 7), 30)
    tokens = source.sample(20_000, 3, rng)
    laws = source.given_earlier(tokens)
    dense = np.exp(source.logits(laws))
    assert np.allclose(np.bincount(tokens[:, 2]) / len(tokens), dense[:, 2].mean(axis=0), atol=0.01)
    own = source.probability(laws, tokens) * 1.00001
    assert np.allclose(source.likelier(laws, own)[1], (dense * (dense > own[..., None])).sum(axis=-1), atol=1e-5)


def test_the_bound_on_heavy_tailed_means_keeps_its_level_and_has_power():
    t = np.random.default_rng(0).random((1000, 400, 16))
    values = ((np.random.default_rng(1).random(t.shape) < t) / t).mean(axis=2)

    def failures(factor):
        means = (PositiveMeans(factor * column[:, None], 1, 1, cap=8, name="", tolerance=0.005) for column in values.T)
        return np.mean([each.tested(0.05).failed for each in means])

    assert failures(1) <= 0.05 and failures(0.8) > 0.99 and failures(1.2) > 0.99


def test_the_command_stores_results_that_compare_and_report_take(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "whole.py").write_text(
        "from support.masked_code import *\n"
        "loss, shifted, generate = make_loss(3), make_loss(3, 'shifted'), make_sampler(3)\n"
    )
    shared = ["--process", 'kind="discrete", rates="absorbing", letters=12', "--mask-id", "3"]
    for arguments, code in (
        (["check", "whole.py:shifted", "--kind", "training", *shared, "--out", "wrong"], 1),
        (["check", "whole.py:loss", "--kind", "training", *shared, "--no-elbo", "--out", "loss"], 0),
        (["check", "whole.py:generate", "--kind", "generation", *shared, "--steps", "2,4", "--out", "drawn"], 0),
        (["compare", "drawn", "drawn"], 0),
    ):
        assert CliRunner().invoke(app, arguments).exit_code == code
    CliRunner().invoke(app, ["report", "drawn", "--out", "paper"], catch_exceptions=False)
    assert any((tmp_path / "paper").iterdir())
    [_, targets] = Results.model_validate_json((tmp_path / "loss/results.json").read_text()).findings
    assert "--mask-id 3 --no-elbo --out" in targets.command


@pytest.mark.parametrize("carry_over", [False, True])
def test_a_sampler_may_redraw_visible_tokens_only_if_its_network_copies_them(carry_over):
    def generate(model, rows, length, steps):
        x = torch.full((rows, length), 12)
        for left in range(steps, 0, -1):
            drawn = torch.multinomial(model(x).softmax(-1).flatten(0, 1), 1).view(x.shape)
            x = torch.where(torch.rand(x.shape) < 1 / left, drawn, x)
        return x

    outcome = briefly(generate, carry_over=carry_over)
    assert outcome.passed if carry_over else "carry_over=True" in outcome.cause
