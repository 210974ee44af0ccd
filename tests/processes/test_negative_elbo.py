from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.special import log_softmax
from scipy.stats import binom, t

from wfverify import (
    Discrete,
    Gaussian,
    MarkovChain,
    Moran,
    MutationOnly,
    WrightFisher,
    compare_predictors,
    elbo_noise,
    generate,
    negative_elbo,
    rates,
)
from wfverify.predictor import Predictor

PI = [0.5, 0.3, 0.2]
SOURCE = MarkovChain([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]])
TOKENS = SOURCE.sample((40, 12), rng=0)
UNIFORM = Discrete(rates.uniform(3))
MASKING = Discrete(rates.absorbing(3))
LIMITS = [UNIFORM, MASKING, Gaussian.limit_of(rates.uniform(3)), WrightFisher(4.0, PI)]
EXACT = Predictor(SOURCE.predict, repeat_rows=True)


@pytest.mark.parametrize("process", LIMITS, ids=repr)
def test_the_standard_errors_cover_the_truth_as_often_as_they_say(process):
    """Rows differ in length and in their prompt."""
    tokens, seeds = TOKENS[:16], 150
    mask, given = np.arange(12) < 7 + np.arange(16)[:, None] % 6, np.arange(12) < 1 + np.arange(16)[:, None] % 3
    letters = (mask & ~given).sum(axis=1)
    joint, prompt = (
        np.array(
            [
                SOURCE.negative_log_likelihood([row], [seen]) * seen.sum()
                for row, seen in zip(tokens, known, strict=True)
            ]
        )
        for known in (mask, given)
    )
    truths = np.r_[np.sum(joint - prompt) / letters.sum(), (joint - prompt) / letters]
    found = [
        negative_elbo(process, EXACT, tokens, mask=mask, given=given, rng=seed, passes=50) for seed in range(seeds)
    ]
    errors = np.array([[each.mean, *each.per_sequence] for each in found]) - truths
    stderrs = np.array([[each.stderr, *each.per_sequence_stderr] for each in found])
    misses = abs(errors) > stderrs * t.ppf(0.975, [[each.freedom, *each.per_sequence_freedom] for each in found])
    assert (abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / seeds**0.5).all()
    for part in (np.s_[:, :1], np.s_[:, 1:]):
        assert misses[part].sum() <= binom.ppf(0.9999, misses[part].size, 0.05)
        assert 0.8 < np.sqrt(np.mean(errors[part] ** 2) / np.mean(stderrs[part] ** 2)) < 1.25
    assert np.average(found[0].per_sequence, weights=letters) == pytest.approx(found[0].mean)


def test_masking_has_under_half_the_variance_of_one_row_for_each_number_of_masks():
    tokens, seeds, rng = SOURCE.sample((1, 64), rng=1), 200, np.random.default_rng(0)
    masked = (rng.random((seeds, 64, 64)).argsort(axis=-1) <= np.arange(64)[:, None]).reshape(-1, 64)
    logits = SOURCE.predict(np.where(masked[..., None], 1 / 3, np.eye(3)[tokens]))
    usual = np.mean(-log_softmax(logits, axis=-1)[:, np.arange(64), tokens[0]], axis=1, where=masked)
    ours = [negative_elbo(MASKING, EXACT, tokens, passes=64, rng=seed) for seed in range(seeds)]
    assert ours[0].draws == 64 * 64
    assert np.var([each.mean for each in ours]) < 0.5 * usual.reshape(seeds, 64).mean(axis=1).var()


def test_the_baseline_lowers_the_variance_of_uniform_noise_too(monkeypatch):
    def variance():
        return sum(negative_elbo(UNIFORM, EXACT, TOKENS, passes=64, rng=seed).stderr ** 2 for seed in range(8))

    ours = variance()
    monkeypatch.setattr(elbo_noise, "MOST_TOKENS", 0)
    assert ours < 0.7 * variance()


@pytest.mark.parametrize(("tau_min", "tau_max"), [(1e-3, 8.0), (0.1, 0.3)])
def test_each_term_of_masking_against_a_sum_over_all_states(tau_min, tau_max):
    """The network depends on the time and on the other positions, and is no source's exact predictor."""
    tokens, speed = np.array([0, 2, 1]), 2.5

    def network(state, tau):
        return np.sin((state + 2 * np.roll(state, 1, axis=1))[..., None] + np.arange(3)) * (1 + 9 * tau[..., None])

    def loss(tau):
        masked, share = np.array(list(product([False, True], repeat=3))), -np.expm1(-speed * tau)
        logs = log_softmax(network(np.where(masked, 3, tokens), np.full((8, 1), tau)), axis=-1)
        return np.where(masked, share, 1 - share).prod(axis=1) @ (-logs[:, range(3), tokens] * masked).mean(axis=1)

    truth = loss(tau_min), quad(lambda tau: speed * loss(tau) / np.expm1(speed * tau), tau_min, tau_max)[0]
    process, predictor = Discrete(speed * rates.absorbing(3)), Predictor(network, ("state", "tau"), repeat_rows=True)
    options = {"tau_min": tau_min, "tau_max": tau_max, "passes": 8000}
    found = [negative_elbo(process, predictor, [tokens], rng=seed, **options) for seed in range(20)]
    terms = np.array([(each.reconstruction, each.diffusion) for each in found])
    assert (abs(terms.mean(axis=0) - truth) < 4.5 * terms.std(axis=0) / 20**0.5).all()
    assert terms.std(axis=0).max() < 0.05


@pytest.mark.parametrize(
    "process",
    [
        WrightFisher(0.01, PI),
        WrightFisher(2000.0, PI),
        Moran(4.0, PI, 10**6),
        MutationOnly(rates.uniform(3), 10**9),
        Discrete(1e7 * rates.towards([0.998, 0.001, 0.001])),
        Gaussian(1e3 + np.array([[0.0], [0.01], [5.0]])),
    ],
    ids=repr,
)
def test_extreme_processes_choose_ranges_that_give_the_likelihood(process):
    estimate = negative_elbo(process, SOURCE.predict, TOKENS, rng=0)
    assert estimate.stderr < 0.05
    assert abs(estimate.mean - SOURCE.negative_log_likelihood(TOKENS)) < 4.5 * estimate.stderr


@pytest.mark.parametrize("process", [WrightFisher(4.0, [1 - 2e-8, 1e-8, 1e-8]), Moran(1e-7, PI, 50)], ids=repr)
def test_losses_too_rare_to_meet_are_refused_and_not_reported_as_zero(process):
    with pytest.raises(ValueError, match=r"needs passes=\d+ or more"):
        negative_elbo(process, SOURCE.predict, TOKENS)


def test_a_short_range_keeps_both_end_terms():
    estimate = negative_elbo(UNIFORM, lambda features: 0 * features, TOKENS, rng=0, tau_min=0.3, tau_max=0.8)
    assert min(estimate.reconstruction, estimate.diffusion, estimate.prior) > 0.1
    assert abs(estimate.mean - np.log(3)) < 4.5 * estimate.stderr < 0.06


def test_masked_positions_carry_no_evidence_and_no_loss():
    mask = np.random.default_rng(0).random(TOKENS.shape) < 0.5
    padded = np.where(mask, TOKENS, 255).astype(np.uint8)
    estimate = negative_elbo(WrightFisher(4.0, PI), SOURCE.predict, padded, mask=mask, rng=0, batch=7, passes=100)
    assert abs(estimate.mean - SOURCE.negative_log_likelihood(padded, mask)) < 4.5 * estimate.stderr < 0.1


def test_shared_noise_measures_a_small_gap_precisely():
    result = compare_predictors(UNIFORM, lambda features: 0.9 * SOURCE.predict(features), SOURCE.predict, TOKENS, rng=0)
    assert result.gap.mean == pytest.approx(result.first.mean - result.second.mean)
    assert result.gap.stderr < result.first.stderr / 8
    assert result.second == negative_elbo(UNIFORM, SOURCE.predict, TOKENS, rng=0)


def test_a_torch_network_is_a_predictor():
    network, tokens = torch.nn.Linear(3, 3), torch.tensor(TOKENS)
    torch.nn.init.zeros_(network.weight), torch.nn.init.zeros_(network.bias)
    estimate = negative_elbo(Gaussian(np.eye(3)), network, tokens, rng=0)
    assert abs(estimate.mean - np.log(3)) < 4.5 * estimate.stderr
    assert generate(UNIFORM, network, (2, 5), steps=3, like=tokens).shape == (2, 5)


@pytest.mark.parametrize(
    "process",
    [
        WrightFisher(0.0, PI),
        WrightFisher(4.0, [0.5, 0.5, 0.0]),
        Moran(0.0, PI, 5),
        Discrete([[-1, 1, 0], [1, -1, 0], [0, 0, 0]]),
        MutationOnly(np.zeros((3, 3)), 5),
    ],
    ids=repr,
)
def test_a_process_that_never_forgets_is_refused(process):
    with pytest.raises(ValueError, match="never forgets its start"):
        negative_elbo(process, SOURCE.predict, TOKENS, tau_min=0.1, tau_max=1.0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokens": TOKENS[0]}, r"shape \(sequences, length\)"),
        ({"tokens": TOKENS[:0]}, "no letter"),
        ({"tokens": TOKENS + 1}, "tokens must be letters"),
        ({"mask": TOKENS}, "mask must be"),
        ({"given": TOKENS}, "given must be"),
        ({"given": TOKENS[0] > 0}, r"given must have the shape \(40, 12\)"),
        ({"given": TOKENS > 0, "mask": TOKENS > 0}, "no letter"),
        ({"predictor": Predictor(np.zeros_like, ("state",), mask_id=1)}, "mask_id needs the masking process"),
        ({"extras": {"label": np.zeros(39)}}, r"extras\['label'\] must have a row for each of 40"),
        ({"predictor": Predictor(SOURCE.predict, returns="posterior")}, 'say returns="posterior_logits"'),
        ({"passes": 1}, "passes must be"),
        ({"predictor": lambda features: features[..., :2]}, "predictor must return"),
        ({"predictor": lambda features: features * np.nan}, "NaN"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        negative_elbo(UNIFORM, **{"predictor": SOURCE.predict, "tokens": TOKENS, **changes})


def test_forward_backward_against_enumeration():
    source = MarkovChain(SOURCE.transition, initial=[0.1, 0.1, 0.8])
    features = np.random.default_rng(0).dirichlet(np.ones(3), size=(1, 4))
    truth = np.zeros((4, 3))
    for letters in map(np.array, product(range(3), repeat=4)):
        chance = source.initial[letters[0]] * source.transition[letters[:-1], letters[1:]].prod()
        assert source.negative_log_likelihood(letters[None]) == pytest.approx(-np.log(chance) / 4)
        evidence = features[0, np.arange(4), letters]
        truth[np.arange(4), letters] += chance * evidence.prod() / evidence
    found = np.exp(source.predict(features)[0])
    np.testing.assert_allclose(found / found.sum(axis=1, keepdims=True), truth / truth.sum(axis=1, keepdims=True))


def oracle(tokens):
    return np.where(tokens[..., None] == np.arange(3), 0.0, -50.0)


@pytest.mark.parametrize("process", LIMITS, ids=repr)
@pytest.mark.parametrize("batch", [4, 100, None])
def test_a_predictor_may_close_over_its_rows(process, batch):
    found = compare_predictors(process, lambda _: oracle(TOKENS[:4]), np.zeros_like, TOKENS[:4], batch=batch, passes=9)
    assert found.first.mean == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(("sequences", "batch"), [(40, 7), (5, 2), (5, 5), (1, 8)])
def test_rows_come_in_order_with_their_extras_and_mask(sequences, batch):
    tokens, calls = TOKENS[:sequences], []
    lengths = 1 + np.arange(sequences) % 12

    def predictor(mask, *, row, name):
        calls.append(row.tolist())
        assert name == [f"row {number}" for number in row]
        assert mask.sum(axis=1).tolist() == lengths[row].tolist()
        return np.where(mask[..., None], oracle(tokens[row]), np.nan)

    extras = {"row": np.arange(sequences), "name": [f"row {number}" for number in range(sequences)]}
    options = {"mask": np.arange(12) < lengths[:, None], "extras": extras, "batch": batch, "passes": 2}
    assert negative_elbo(UNIFORM, Predictor(predictor, takes=("mask",)), tokens, **options).mean < 1e-5
    one_copy = [list(range(sequences))[first : first + batch] for first in range(0, sequences, batch)]
    assert calls == one_copy * 2 * -(-32 // sequences)


@pytest.mark.parametrize("process", [UNIFORM, MASKING], ids=repr)
@pytest.mark.parametrize(
    ("sequences", "batch", "sizes"), [(1, 24, [24, 24, 16]), (3, 31, [30, 30, 6]), (40, 64, [40] * 2)]
)
def test_rows_that_may_be_repeated_fill_the_batch(process, sequences, batch, sizes):
    tokens, calls = TOKENS[:sequences], []

    def network(state, *, row, name):
        calls.append(len(state))
        assert name == [str(number) for number in row.tolist()]
        return oracle(tokens[row.numpy()])

    extras = {"row": torch.arange(sequences), "name": [str(number) for number in range(sequences)]}
    pair = Predictor(network, ("state",), repeat_rows=True), lambda _, **_extras: oracle(tokens)
    found = compare_predictors(process, *pair, tokens, extras=extras, batch=batch, passes=2)
    assert calls == sizes
    assert found.first.mean == found.second.mean < 1e-5


@pytest.mark.parametrize("process", [*LIMITS, Moran(4.0, PI, 5), MutationOnly(rates.uniform(3), 5)], ids=repr)
def test_a_predictor_of_the_state_sees_a_prompt_clean(process):
    def network(state, tau):
        assert np.array_equal(state[:, :3], np.resize(process.noise(TOKENS[:, :3], 0.0), state[:, :3].shape))
        features = process.observe(state[:, 3:], tau).features()
        return SOURCE.predict(np.concatenate([np.eye(3)[TOKENS[:, :3]], features], axis=1))

    given = np.tile(np.arange(5) < 3, (40, 1))
    found = negative_elbo(process, Predictor(network, ("state", "tau")), TOKENS[:, :5], given=given, rng=0, passes=400)
    truth = -np.log(SOURCE.transition[TOKENS[:, 2:4], TOKENS[:, 3:5]]).mean()
    assert abs(found.mean - truth) < 4.5 * found.stderr < 0.1


@pytest.mark.parametrize("process", [UNIFORM, MASKING], ids=repr)
def test_padding_shows_the_callers_token_if_that_is_a_state(process):
    def network(state):
        assert (state[:, 1] == 2).all()
        assert ((state >= 0) & (state < process.states)).all()
        return np.zeros((*state.shape, 3))

    predictor, mask = Predictor(network, ("state",)), [[1, 0, 0, 0]]
    assert negative_elbo(process, predictor, [[1, 2, -100, 99]], mask=mask, passes=2).draws == 64
    assert (generate(process, predictor, fixed=[[-1, 2, -100, 99]], mask=mask, steps=2)[0, 1:] == -1).all()


def test_a_row_with_nothing_to_score_or_too_few_rare_losses_claims_nothing():
    mask = np.arange(12) < np.array([0, 1, 12])[:, None]
    found = negative_elbo(WrightFisher(0.3, PI), EXACT, TOKENS[:3], mask=mask, passes=600, rng=0)
    assert np.isnan(found.per_sequence).tolist() == [True, False, False]
    assert np.isfinite(found.per_sequence_stderr).tolist() == [False, False, True]


@pytest.mark.parametrize("process", LIMITS, ids=repr)
@pytest.mark.parametrize(("length", "passes"), [(2, 2), (2, 16), (3, 12), (1, 200), (8, 4), (8, 26), (50, 4), (100, 2)])
def test_a_rows_interval_covers_or_is_infinite_however_few_its_letters_and_passes(process, length, passes):
    tokens = SOURCE.sample((400, length), rng=0)
    truths = -np.log(np.c_[SOURCE.initial[tokens[:, 0]], SOURCE.transition[tokens[:, :-1], tokens[:, 1:]]]).mean(axis=1)
    found = negative_elbo(process, SOURCE.predict, tokens, passes=passes, rng=0)
    misses = abs(found.per_sequence - truths) > t.ppf(0.975, found.per_sequence_freedom) * found.per_sequence_stderr
    assert misses.sum() <= binom.ppf(0.9999, 400, 0.05)
    assert np.isfinite(found.per_sequence_stderr).all() or length * passes < 200 * process.rarity or passes == 2


def test_an_impossible_letter_spoils_only_its_own_row():
    logits = np.tile([0, 0, -np.inf], (2, 2, 1))
    found = negative_elbo(MASKING, lambda _: logits, [[0, 1], [0, 2]], passes=2, rng=0)
    assert found.per_sequence == pytest.approx([np.log(2), np.inf], abs=1e-5)
    assert found.mean == np.inf


@pytest.mark.parametrize("returns", ["logits", "posterior_logits", "posterior"])
@pytest.mark.parametrize(("letters", "mask_id"), [(4, 0), (4, 2), (3, 3)])
def test_a_networks_own_mask_id_is_shown_but_neither_scored_nor_generated(letters, mask_id, returns):
    """The source's letters are the other three ids. The mask's own logit is the largest."""
    ids = torch.tensor([each for each in range(4) if each != mask_id])

    def network(state):
        features = torch.where((state == mask_id)[..., None], 1 / 3, (state[..., None] == ids).double())
        assert state.max() < 4
        logits = torch.full((*state.shape, 4), 1.0 if letters == 4 else -30.0, dtype=torch.float64)
        logits[..., ids] = SOURCE.predict(features).log_softmax(-1)
        return SimpleNamespace(logits=logits.softmax(-1) if returns == "posterior" else logits)

    process, predictor = Discrete(rates.absorbing(letters)), Predictor(network, ("state",), returns, mask_id=mask_id)
    found = negative_elbo(process, predictor, ids[TOKENS], rng=0, passes=20)
    assert abs(found.mean - SOURCE.negative_log_likelihood(TOKENS)) < 4.5 * found.stderr < 0.05
    # So short a range leaves many letters to the prior.
    assert generate(process, predictor, (50, 4), like=ids, tau_max=0.5, rng=0).unique().tolist() == ids.tolist()
    with pytest.raises(ValueError, match=r"tokens hold mask_id|must be letters"):
        negative_elbo(process, predictor, torch.tensor([[mask_id]]))
    with pytest.raises(ValueError, match=r"fixed holds mask_id|must be letters"):
        generate(process, predictor, fixed=torch.tensor([[mask_id, -1]]))
    with pytest.raises(ValueError, match="mask_id must be an integer from 0 to"):
        generate(process, Predictor(network, ("state",), mask_id=5), (1, 1))


@pytest.mark.parametrize("embedding", [[[0], [1e-4], [1], [5]], [[1e3], [1e3 + 1e-4], [1e3 + 1], [1e3 + 5]]])
def test_close_letters_are_scored_right_from_float32(embedding):
    def flat(features):
        assert features.dtype == torch.float32
        return torch.zeros_like(features)

    found = negative_elbo(Gaussian(embedding), flat, torch.arange(512).reshape(64, 8) % 4, rng=0, passes=400)
    assert abs(found.mean - np.log(4)) < 4.5 * found.stderr < 0.1


@pytest.mark.parametrize("process", [*LIMITS, Gaussian([[0], [1e-3], [5]]), Moran(4.0, PI, 5)], ids=repr)
@pytest.mark.parametrize("returns", ["posterior", "posterior_logits"])
def test_a_predictor_of_the_state_and_time_may_return_the_posterior(process, returns):
    def network(state, tau):
        seen = process.observe(state, tau)
        logits = SOURCE.predict(seen.features())
        return seen.posterior(logits) if returns == "posterior" else logits + seen.evidence

    usual = Predictor(network, takes=("state", "tau"), returns=returns)
    assert compare_predictors(process, usual, SOURCE.predict, TOKENS, rng=0, passes=8).gap.mean == pytest.approx(
        0, abs=1e-7
    )


def test_a_masked_network_has_its_usual_loss():
    """With no context and no time, that loss is the cross-entropy at a masked position. Other outputs play no part."""
    table = torch.randn(4, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    network = Predictor(lambda x_t, t: table[x_t].bfloat16(), takes=("state", "tau"), returns="posterior_logits")
    found = negative_elbo(Discrete(rates.absorbing(3)), network, torch.tensor(TOKENS), rng=0)
    truth = -table[3, :3].bfloat16().double().log_softmax(-1)[TOKENS].mean().item()
    assert abs(found.mean - truth) < 4.5 * found.stderr < 0.1


def test_a_predictor_may_write_to_its_input_and_reuse_its_output():
    kept = np.empty((4, 12, 3))

    def careless(features, state):
        kept[:] = SOURCE.predict(features)
        features[:], state[:] = 0, 0
        return kept

    found = compare_predictors(
        UNIFORM, Predictor(careless, ("features", "state")), SOURCE.predict, TOKENS[:4], passes=3
    )
    assert found.gap.mean == 0


@pytest.mark.parametrize("options", [{"takes": "state"}, {"takes": ("time",)}, {"takes": ()}, {"returns": "score"}])
def test_a_predictor_names_what_it_can_take_and_return(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        Predictor(np.zeros_like, **options)


def test_a_mask_id_needs_the_state():
    with pytest.raises(ValueError, match='takes must name "state"'):
        Predictor(np.zeros_like, mask_id=1)
