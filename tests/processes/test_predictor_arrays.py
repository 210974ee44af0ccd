"""The ELBO and generation on each kind of array, and on an alphabet of words."""

import tracemalloc

import jax
import numpy as np
import pytest
import torch

from wfverify import Discrete, Gaussian, MarkovChain, WrightFisher, elbo, generate, generation, negative_elbo, rates
from wfverify.predictor import Predictor

SOURCE = MarkovChain([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]])
TOKENS = SOURCE.sample((32, 4), rng=0)
MASK = np.arange(4) < 2 + np.arange(32)[:, None] % 3
PROMPT = np.arange(4) < np.arange(32)[:, None] % 2
WORDS = 50_257
LIMITS = {
    "discrete": lambda letters: Discrete(rates.absorbing(letters)),
    "gaussian": lambda letters: Gaussian(np.random.default_rng(0).standard_normal((letters, 16))),
    "simplex": lambda letters: WrightFisher(letters, np.full(letters, 1 / letters)),
}


def assert_same_as_numpy(process, convert, floats):
    kind = type(convert(TOKENS))

    def network(features, state, tau, mask, label):
        assert {type(each) for each in (features, state, tau, mask, label)} == {kind}
        assert str(features.dtype).endswith(floats)
        return SOURCE.predict(features)

    predictor = Predictor(network, takes=("features", "state", "tau", "mask"))
    given = {"mask": convert(MASK.astype(int)), "extras": {"label": convert(np.arange(32))}, "rng": 0, "batch": 20}
    plain = {"mask": MASK, "rng": 0, "batch": 20}
    found = negative_elbo(process, predictor, convert(TOKENS), given=convert(PROMPT), passes=8, **given)
    expected = negative_elbo(process, SOURCE.predict, TOKENS, given=PROMPT, passes=8, **plain)
    assert found.mean == pytest.approx(expected.mean, rel=1e-5)

    fixed = np.where(np.arange(4) == 1, TOKENS, -1)
    tokens, _, states = generate(process, predictor, fixed=convert(fixed), steps=2, return_states=True, **given)
    assert type(tokens) is type(states) is kind
    assert tokens.tolist() == generate(process, SOURCE.predict, fixed=fixed, steps=2, **plain).tolist()


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("convert", [torch.tensor, jax.numpy.asarray], ids=["torch", "jax"])
def test_each_library_gets_its_own_arrays_and_the_same_results(limit, convert):
    assert_same_as_numpy(LIMITS[limit](3), convert, "float32")


@pytest.mark.parametrize("matrix", [rates.absorbing(3), rates.uniform(3)], ids=["masking", "uniform"])
def test_so_does_cupy(card, matrix):
    assert_same_as_numpy(Discrete(matrix), card.xp.asarray, "float64")


def test_cupy_takes_a_mask_id_and_repeated_rows(card):
    def results(xp):
        table = xp.asarray(np.random.default_rng(0).standard_normal((4, 4)), np.float32)
        predictor = Predictor(lambda state, bias: table[state] + bias, ("state",), mask_id=3, repeat_rows=True)
        process, tokens = Discrete(rates.absorbing(4)), xp.asarray(TOKENS[:2])
        options = {"extras": {"bias": table[:2, None]}, "rng": 0}
        found = negative_elbo(process, predictor, tokens, passes=2, **options)
        drawn = generate(process, predictor, (2, 4), like=tokens, guide=lambda evidence: 0 * (evidence > 0), **options)
        return [*found.per_sequence, *drawn.ravel().tolist()]

    assert results(card.xp) == pytest.approx(results(np), rel=1e-5)


@pytest.mark.parametrize("rng", [lambda: torch.Generator().manual_seed(1), lambda: jax.random.key(1)])
def test_a_librarys_generator_is_a_seed(rng):
    process = LIMITS["discrete"](3)
    assert np.array_equal(*(SOURCE.sample((8, 8), rng=rng()) for _ in range(2)))
    assert np.array_equal(*(generate(process, SOURCE.predict, (8, 8), rng=rng(), steps=2) for _ in range(2)))


@pytest.mark.parametrize("limit", LIMITS)
def test_words_are_scored_and_generated_a_batch_at_a_time(limit, monkeypatch):
    """Four words of them all occur. Memory must follow the batch of two positions, not the 64 or 512 in all."""
    process, words = LIMITS[limit](WORDS), np.array([0, 7, 30_000, WORDS - 1])
    logits = np.full(WORDS, -60.0)
    logits[words] = 0
    for module in (elbo, generation):
        monkeypatch.setattr(module, "BATCH_NUMBERS", 2 * WORDS)

    def predictor(features):
        return np.broadcast_to(logits, features.shape)

    def run(rows):
        found = negative_elbo(process, predictor, np.resize(words, (rows, 2)), rng=0, passes=8)
        return found, generate(process, predictor, (rows, 2), steps=2, rng=0)

    generate(process, predictor, (1, 2), steps=2)  # Tables are built once.
    tracemalloc.start()
    found, tokens = run(32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(found.mean - np.log(4)) < 4.5 * found.stderr
    assert set(tokens.ravel()) == set(words)
    scratch = 4 * 8  # Rows that a thread holds for the simplex's draws, however small the batch.
    assert peak < (30 * 2 + scratch) * WORDS * 8
