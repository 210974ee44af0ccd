"""The CuPy back end against Numba, through the public calls."""

import numpy as np
import pytest

from wfverify import WrightFisher
from wfverify.backends import draws
from wfverify.backends.device import HOST
from wfverify.processes.simplex import neutral

PROCESSES = {
    "unit": WrightFisher(5, [0.2] * 5),
    "large": WrightFisher(30, [0.1, 0.2, 0.3, 0.4]),
    "small": WrightFisher(1, [0.3, 0.01, 0, 0.49, 0.2]),
    "rare mutation": WrightFisher(0.3, [0.5, 0.01, 0, 0.49]),
    "long unit": WrightFisher(131, np.full(131, 1 / 131)),
    "long mixed": WrightFisher(30, np.arange(71) / 2485 * 0.5 + np.eye(71)[3] * 0.5),
    "small, a block's work": WrightFisher(2, np.full(1101, 1 / 1101)),
}
TIMES = np.array([0, 1e-6, 1e-4, 0.01, 0.02, 0.3, 5, 1e4])[:, None]
CLOSE = {np.float64: 1e-9, np.float32: 2e-4}


def differing_points(ours, theirs, dtype):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    tiny = np.finfo(dtype).tiny * 1e3
    return int(
        (~np.isclose(ours, theirs, rtol=CLOSE[dtype], atol=np.where(theirs < 0, CLOSE[dtype], tiny))).any(-1).sum()
    )


def start_of(call, wf, length):
    rng = np.random.default_rng(0)
    return rng.integers(wf.letters, size=length) if call == "noise" else rng.dirichlet(wf.pi + 0.3, length)


# Each line is a compilation, so the routes and options are crossed sparingly.
@pytest.mark.parametrize(
    ("name", "call", "dtype", "options"),
    [
        ("unit", "noise", np.float64, {}),
        ("unit", "sample", np.float32, {"log": True}),
        ("large", "noise", np.float32, {"method": "griffiths"}),
        ("small", "noise", np.float32, {"log": True}),
        ("rare mutation", "noise", np.float64, {"log": True}),
        ("rare mutation", "sample", np.float32, {}),
        ("long unit", "noise", np.float32, {}),
        ("long unit", "sample", np.float64, {}),
        ("long mixed", "sample", np.float64, {}),
        ("small, a block's work", "noise", np.float64, {}),
        ("small, a block's work", "sample", np.float64, {}),  # With no tile.
    ],
)
def test_one_seed_gives_the_same_draws(card, name, call, dtype, options):
    wf = PROCESSES[name]
    draw, start = getattr(wf, call), start_of(call, wf, 3001 // wf.letters + 2)
    # A time for each element is another compilation.
    for tau in (TIMES, np.resize(TIMES, len(start)))[: 1 + (name == "unit")]:
        on_card = draw(card.take(start), tau, dtype=dtype, rng=1, **options)
        assert isinstance(on_card, card.xp.ndarray)
        # In float32 a rejection, or the floor of a lineage count, flips now and then.
        flips = differing_points(card.host(on_card), draw(start, tau, dtype=dtype, rng=1, **options), dtype)
        assert flips <= 3 * (dtype == np.float32)


def test_given_counts_give_the_same_draws(card):
    wf = PROCESSES["long mixed"]
    counts = np.random.default_rng(0).poisson(0.02, (41, wf.letters))
    ours, theirs = (neutral.dirichlet(wf.model, device, counts, 1, np.dtype(float)) for device in (card, HOST))
    assert differing_points(ours.get(), theirs, np.float64) == 0


def test_another_seed_is_seen_to_differ(card):
    wf, tokens = PROCESSES["unit"], np.zeros(100, int)
    assert (
        differing_points(card.host(wf.noise(card.take(tokens), 0.1, rng=1)), wf.noise(tokens, 0.1, rng=2), np.float64)
        == 100
    )


def test_refined_tails_agree(card):
    wf, tokens = PROCESSES["unit"], np.zeros(200_000, int)
    expected = wf.noise(tokens, np.inf, rng=3)
    assert (expected < 1e-6).sum() > 1
    assert differing_points(card.host(wf.noise(card.take(tokens), np.inf, rng=3)), expected, np.float64) == 0


@pytest.mark.parametrize(
    ("name", "call", "dtype", "log"), [("small", "noise", np.float32, False), ("long unit", "sample", np.float64, True)]
)
def test_the_sde_takes_the_same_steps(card, name, call, dtype, log):
    draw, start = getattr(PROCESSES[name], call), start_of(call, PROCESSES[name], 70)
    options = {"method": "sde", "steps": 3, "dtype": dtype, "log": log, "rng": 1}
    ours, theirs = card.host(draw(card.take(start), TIMES[:4], **options)), draw(start, TIMES[:4], **options)
    np.testing.assert_allclose(*((np.exp(ours), np.exp(theirs)) if log else (ours, theirs)), atol=CLOSE[dtype])


@pytest.mark.parametrize("dtype", CLOSE)
def test_the_evidence_agrees(card, dtype):
    wf = WrightFisher(3, [0.01, 0.29, 0.7])
    tau = np.array([0.01, 0.3, 5, np.inf])[:, None]
    logs = wf.noise(np.zeros(50, int), tau, rng=0, log=True, dtype=dtype)
    for x, log_input in ((logs, True), (np.exp(logs), False)):
        on_card = wf.evidence_and_lineages(card.take(x), tau, log_input=log_input)
        for ours, theirs in zip(on_card, wf.evidence_and_lineages(x, tau, log_input=log_input), strict=True):
            assert ours.dtype == dtype
            np.testing.assert_allclose(card.host(ours), theirs, rtol=1e4 * np.finfo(dtype).eps, atol=1e-11)


@pytest.mark.parametrize("x0", [[0, 1, 0], [0.2, 0.3, 0.5]])
def test_density_score_and_lineage_law_come_back_on_the_card(card, x0):
    wf = WrightFisher(3, [1 / 3] * 3)
    x = wf.sample(x0, 0.2, size=9, rng=0)
    for function in (wf.logpdf, wf.score):
        np.testing.assert_allclose(function(card.take(x), x0, 0.2).get(), function(x, x0, 0.2), rtol=1e-10)
    np.testing.assert_array_equal(wf.lineage_logpmf(card.take([1, 9]), 0.2).get(), wf.lineage_logpmf([1, 9], 0.2))


def test_plain_draws_agree(card):
    key, weights = np.uint64(2**63 + 5), np.random.default_rng(0).dirichlet([0.5] * 4, 500)
    trials = np.array([0, 3, 80, 5000, 10**6])[:, None]
    calls = [
        lambda device: draws.multinomial(device, key, trials, weights),
    ]
    for dtype in CLOSE:
        calls += [
            lambda device, dtype=dtype: draws.uniform(device, key, (3, 70), dtype),
            lambda device, dtype=dtype: draws.normal(device, key, (3, 70), dtype),
            lambda device, dtype=dtype: draws.categorical(device, key, weights.astype(dtype)),
        ]
    for call in calls:
        expected = call(HOST)
        tolerance = 1e-5 if expected.dtype == np.float32 else 1e-12
        np.testing.assert_allclose(call(card).get(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("call", "start", "tau"),
    [
        ("noise", [0, 1, 5], 0.1),
        ("noise", [0, -1], 0.1),
        ("noise", [0.0, 1.0], 0.1),
        ("noise", [0, 1], [0.1, np.nan]),
        ("noise", [0, 1], [0.1, 0.1, 0.1]),
        ("sample", [[0.2] * 5, [0.3] * 5], 0.1),
        ("sample", [0.5, 0.5], 0.1),
        ("log_evidence", [0.2] * 5, [1.0, 0.0]),
    ],
)
def test_bad_input_gets_the_same_error(card, call, start, tau):
    function = getattr(PROCESSES["unit"], call)
    with pytest.raises(ValueError, match="must") as on_host:
        function(start, tau)
    with pytest.raises(ValueError, match="must") as on_card:
        function(card.take(start), card.take(tau))
    assert str(on_card.value) == str(on_host.value)


def test_empty_and_transposed_inputs(card):
    wf = PROCESSES["unit"]
    assert wf.sample(card.xp.empty((0, 5)), 0.1).shape == (0, 5)
    tokens = np.arange(12).reshape(3, 4) % 5
    np.testing.assert_allclose(wf.noise(card.take(tokens).T, 0.1, rng=0).get(), wf.noise(tokens.T, 0.1, rng=0))
