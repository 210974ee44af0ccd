from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import chi2

from wfverify import Discrete, Gaussian, MarkovChain, Moran, MutationOnly, WrightFisher, generate, negative_elbo, rates
from wfverify.predictor import Predictor

PI = np.array([0.5, 0.3, 0.2])
SOURCE = MarkovChain([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]])
UNIFORM, MASKING = Discrete(rates.uniform(3)), Discrete(rates.absorbing(3))
LIMITS = [UNIFORM, MASKING, Gaussian.limit_of(rates.uniform(3)), WrightFisher(4.0, PI)]
PROCESSES = [*LIMITS, Moran(4.0, PI, 5), MutationOnly(rates.uniform(3), 5)]
CLASS_GIVEN_LETTER = np.array([0.05, 0.3, 0.9])


def source_law(length):
    """Of every sequence, with an axis for each position."""
    rows = np.array(list(product(range(3), repeat=length)))
    chances = SOURCE.initial[rows[:, 0]] * SOURCE.transition[rows[:, :-1], rows[:, 1:]].prod(axis=1)
    return chances.reshape((3,) * length)


def follows(rows, law):
    """By Pearson's test, with a false alarm once in 1e5."""
    expected = len(rows) * law.ravel() / law.sum()
    counts = np.bincount(np.ravel_multi_index(rows.T, law.shape), minlength=law.size)
    return np.sum((counts - expected) ** 2 / expected) < chi2.isf(1e-5, law.size - 1)


def independent(features, **_extras):
    return np.log(PI) + 0 * features


def exact_guide(evidence):
    return softmax(evidence + np.log(PI * CLASS_GIVEN_LETTER), axis=-1) - softmax(evidence + np.log(PI), axis=-1)


@pytest.mark.parametrize("process", PROCESSES, ids=repr)
def test_one_free_letter_has_its_conditional_law_in_any_number_of_steps(process):
    tokens = generate(process, SOURCE.predict, fixed=np.tile([2, -1, 1], (20_000, 1)), steps=3, rng=0)
    assert (tokens[:, [0, 2]] == [2, 1]).all()
    assert follows(tokens[:, [1]], source_law(3)[2, :, 1])


@pytest.mark.parametrize("process", LIMITS, ids=repr)
def test_inpainting_has_the_joint_conditional_law(process):
    tokens = generate(process, SOURCE.predict, fixed=np.tile([-1, -100, 2], (2000, 1)), steps=60, rng=0)
    assert follows(tokens[:, :2], source_law(3)[:, :, 2])
    assert not follows(tokens[:, :2], source_law(2))


@pytest.mark.parametrize("process", LIMITS, ids=repr)
def test_a_predictor_of_the_state_inpaints_only_if_it_can_tell_what_is_fixed(process):
    def network(state, tau):
        return SOURCE.predict(process.observe(state, tau).features())

    options = {"fixed": np.tile([2, -1, 1], (10_000, 1)), "steps": 2, "rng": 0}
    if process is not MASKING:
        with pytest.raises(ValueError, match="tau_by_position"):
            generate(process, Predictor(network, ("state", "tau")), **options)
    tokens = generate(
        process, Predictor(network, ("state", "tau" if process is MASKING else "tau_by_position")), **options
    )
    assert follows(tokens[:, [1]], source_law(3)[2, :, 1])


@pytest.mark.parametrize(("steps", "exact"), [(4, True), (3, False)])
def test_masking_is_exact_with_a_step_for_each_unknown_letter(steps, exact):
    """Rows with four and with two unknown letters share each call."""
    calls, fixed = [], np.tile([[-1, -1, -1, -1], [-1, 1, -1, 2]], (30_000, 1))

    def predictor(features):
        calls.append(len(features))
        return SOURCE.predict(features)

    tokens = generate(MASKING, predictor, fixed=fixed, steps=steps, rng=0)
    assert follows(tokens[::2], source_law(4)) == exact
    assert follows(tokens[1::2, ::2], source_law(4)[:, 1, :, 2])
    assert len(calls) <= 4


def test_a_source_that_repeats_one_letter_is_generated():
    tokens = generate(MASKING, MarkovChain(np.eye(3), PI).predict, (2000, 30), rng=0)
    assert (tokens == tokens[:, :1]).all()
    assert follows(tokens[:, :1], PI)


@pytest.mark.parametrize("options", [{"tau_max": 0.6}, {"times": [0.6, 0.25, 0.1]}])
def test_masks_open_at_their_true_times_or_on_the_callers_grid(options):
    """The network's letter is 1 with a chance of the masked share, and else 0. So it records the time of the call."""
    process, calls = Discrete(2 * rates.absorbing(3)), []

    def network(state, tau):
        calls.append(tau)
        share = np.broadcast_to(-np.expm1(-2 * tau), state.shape)
        return np.stack([1 - share, share, 0 * share], axis=-1)

    predictor, start = Predictor(network, ("state", "tau"), "posterior"), np.tile([3, 2, 3], (40_000, 1))
    tokens = generate(process, predictor, start=start, rng=0, **options)
    shares = -np.expm1(-2 * np.array([0.6, 0.25, 0.1, 0]))
    chance = shares[0] / 2 if "tau_max" in options else -np.diff(shares) @ shares[:-1] / shares[0]
    assert follows(tokens[:, ::2], np.outer(*[[1 - chance, chance]] * 2))
    assert (tokens[:, 1] == 2).all()
    assert len(calls) == 2
    assert "tau_max" in options or np.unique(calls).tolist() == [0.1, 0.25, 0.6]


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
@pytest.mark.parametrize("process", [UNIFORM, MASKING], ids=repr)
def test_nothing_may_be_generated(process, shape):
    assert generate(process, np.zeros_like, shape, steps=2).shape == shape


def test_rows_have_their_own_lengths_labels_and_batches():
    lengths, calls = np.array([3, 1, 4, 2, 4]), []
    mask, labels = np.arange(4) < lengths[:, None], np.arange(5) % 3

    def predictor(features, mask, label):
        calls.append(label.tolist())
        assert (features[~mask] == 1 / 3).all()
        return np.where(mask[..., None], 50.0 * (label[:, None, None] == np.arange(3)), np.nan)

    options = {"mask": mask, "fixed": np.where(mask, -1, 99), "extras": {"label": labels}, "batch": 2, "steps": 1}
    tokens = generate(LIMITS[3], Predictor(predictor, ("features", "mask")), rng=0, **options)
    assert tokens.tolist() == np.where(mask, labels[:, None], -1).tolist()
    assert calls == [[0, 1], [0, 1], [2, 0], [2, 0], [1], [1]]


@pytest.mark.parametrize("process", PROCESSES, ids=repr)
def test_from_a_given_state_letters_have_their_posterior(process):
    one = process.noise(np.array([[2]]), 0.7, rng=1) if process is not MASKING else np.array([[3]])
    tokens = generate(process, independent, start=np.repeat(one, 20_000, axis=0), tau_max=0.7, steps=3, rng=0)
    assert follows(tokens, PI * np.exp(process.log_evidence(one, 0.7)[0, 0]))


def test_states_come_back_on_the_callers_grid():
    grid, fixed = [30.0, 1.0, 0.2, 0.0], np.tile([-1, 1], (20_000, 1))
    options = {"fixed": fixed, "times": grid, "batch": 7000, "return_states": True}
    tokens, times, states = generate(MASKING, independent, rng=0, **options)
    assert times.tolist() == grid
    assert (states[..., 0] == 3).mean(axis=1) == pytest.approx(-np.expm1(-times), abs=0.015)
    assert ((states == 3) | (states == tokens)).all()
    assert (states[..., 1] == 1).all()


@pytest.mark.parametrize("process", PROCESSES, ids=repr)
@pytest.mark.parametrize("scale", [1.0, 0.9])
def test_exact_guidance_generates_the_conditional_law(process, scale):
    options = {"steps": 4, "rng": 0, "guide": lambda evidence: scale * exact_guide(evidence)}
    tokens = generate(process, independent, (30_000, 1), **options)
    assert follows(tokens, PI * CLASS_GIVEN_LETTER) == (scale == 1)


def test_the_last_draw_is_guided_too_and_a_guide_may_take_extras():
    guide = Predictor(lambda evidence, wanted: wanted[:, None, None] * exact_guide(evidence), ("evidence",))
    wanted = np.arange(40_000) % 2
    tokens = generate(MASKING, independent, (40_000, 1), times=[20.0], guide=guide, extras={"wanted": wanted}, rng=0)
    assert follows(tokens[wanted == 1], PI * CLASS_GIVEN_LETTER)
    assert follows(tokens[wanted == 0], PI)


def test_a_learned_embedding_gives_what_its_values_do():
    def guide(evidence):
        return torch.autograd.grad(evidence.requires_grad_().softmax(-1)[..., 0].sum(), evidence)[0]

    def results(embedding):
        process, predictor = (
            Gaussian(embedding),
            Predictor(lambda features, _: features, ("features", "state"), "posterior"),
        )
        given = {"fixed": torch.tensor([[1, -1, -1, 0]]), "mask": [[1, 1, 1, 0]], "times": [5, 1, 0], "guide": guide}
        tokens, _, states = generate(process, predictor, rng=0, return_states=True, **given)
        return states.tolist(), negative_elbo(process, predictor, tokens[:, :3], rng=0, passes=2)

    assert results(torch.eye(3, requires_grad=True)) == results(np.eye(3))


def test_close_letters_are_generated_right_from_float32():
    tokens = generate(
        Gaussian([[0], [5], [5 + 1e-5]]), torch.zeros_like, (20_000, 1), steps=8, like=torch.ones(1), rng=0
    )
    assert follows(tokens.numpy(), np.ones(3))


def test_steps_may_be_shorter_than_the_simplexs_shortest_time():
    assert generate(WrightFisher(1e5, PI), SOURCE.predict, (2, 3), steps=100, rng=0).shape == (2, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": None}, "needs a shape"),
        ({"shape": 5}, r"one shape \(sequences, length\)"),
        ({"fixed": [[0, 1]]}, r"shape \(1, 3\) and fixed \(1, 2\)"),
        ({"fixed": [[0, 1, 3]]}, "fixed must be letters from 0 to 2"),
        ({"fixed": [[0, np.nan, 1]]}, "fixed must be integers"),
        ({"start": [[0, 1, 2]]}, "needs the time"),
        ({"times": [0.1, 1.0]}, "times must fall"),
        ({"times": [1.0, 0.1], "steps": 3}, "times replaces"),
        ({"extras": {"label": [0, 1]}}, "a row for each of 1"),
        ({"guide": lambda evidence: evidence[0]}, "the guide must return"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        generate(UNIFORM, SOURCE.predict, **{"shape": (1, 3), **options})
