"""The training code that people have: compiled, in JAX, padded, with learned parts, and on text."""

import tracemalloc
import weakref
from contextlib import nullcontext

import jax
import numpy as np
import pytest
import torch
from scipy.special import softmax
from support.cuda_on_host import counting
from support.processes import LIMITS, MATRIX, PI, POINTS, each_limit, each_process

from wfverify import Discrete, Gaussian, MutationOnly, WrightFisher, no_wait, rates
from wfverify.backends import draws, rows
from wfverify.backends.device import HOST
from wfverify.processes.shared import inputs
from wfverify.tables.lineage_draws import lineage_tables

TOKENS = np.random.default_rng(0).integers(3, size=(4, 10))
MASK = np.arange(10) < np.array([[10], [7], [1], [4]])
TAU = np.array([[0.2], [0.4], [0.9], [1.5]])


def step(process, matrix, tokens, rng, mask=None):
    tau, weight = process.draw_times(len(tokens), rng=rng, like=tokens)
    state = process.noise(tokens, tau, rng=rng, dtype=np.float32, mask=mask)
    seen = process.observe(state, tau, dtype=np.float32, mask=mask)
    return (weight * seen.loss_rate(seen.features() @ matrix, tokens)).mean()


def with_gradient(function, *arguments):
    matrix = torch.tensor(MATRIX, requires_grad=True)
    loss = function(matrix, *arguments)
    return loss.item(), torch.autograd.grad(loss, matrix)[0].numpy()


@pytest.fixture
def compiler():
    yield lambda function, backend="aot_eager": torch.compile(function, fullgraph=True, backend=backend)
    torch.compiler.reset()


@each_limit
def test_a_compiled_step_gives_the_eager_loss_and_draws_afresh(process, compiler):
    def whole(matrix, tokens, rng):
        return step(process, matrix, tokens, rng, tokens >= 0)

    compiled, tokens = compiler(whole, "inductor"), torch.tensor(np.where(MASK, TOKENS, -100))
    ours, eager = np.random.default_rng(5), np.random.default_rng(5)
    losses = []
    for _ in range(2):
        (loss, gradient), (expected, expected_gradient) = (
            with_gradient(compiled, tokens, ours),
            with_gradient(whole, tokens, eager),
        )
        assert loss == pytest.approx(expected, rel=1e-5)
        np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-4, atol=1e-6)
        losses.append(loss)
    assert losses[0] != losses[1]


@each_process
def test_the_separate_calls_compile(process, compiler):
    def calls(matrix, tokens, rng):
        tau, _ = process.draw_times(len(tokens), rng=rng)
        state = process.noise(tokens, tau, rng=rng, dtype=torch.float32)
        logits = process.log_evidence(state, tau).softmax(-1).float() @ matrix
        earlier = process.reverse_step(logits, state, tau, tau / 2, rng=rng)
        return process.loss_rate(logits, tokens, earlier, tau / 2 + 0.01).mean() + process.prior_kl(tokens).mean()

    def plain(matrix, tokens, rng):
        state = process.noise(tokens, 0.5, rng=rng)
        return process.loss_rate(
            process.log_evidence(state, 0.5).softmax(-1).float() @ matrix, tokens, state, 0.5
        ).sum()

    compiled, tokens = compiler(plain), torch.tensor(TOKENS)
    for seed, count in ((1, 4), (2, 3), (3, 2)):  # The compiler makes both the seed and the shape variables.
        assert with_gradient(compiled, tokens[:count], seed)[0] == pytest.approx(
            with_gradient(plain, tokens[:count], seed)[0]
        )
    if process.continuous:
        assert np.isfinite(with_gradient(compiler(calls), tokens, None)[0])


@pytest.mark.parametrize("make_rng", [lambda: None, torch.Generator], ids=["none", "generator"])
def test_equal_draws_in_a_compiled_step_are_not_merged(make_rng, compiler):
    process, rng = LIMITS["gaussian"], make_rng()
    compiled = compiler(lambda tokens: process.noise(tokens, 0.5, rng=rng) - process.noise(tokens, 0.5, rng=rng))
    first, second = compiled(torch.tensor(TOKENS)), compiled(torch.tensor(TOKENS))
    assert (first != 0).all()
    assert (first != second).all()


def test_a_compiled_step_follows_the_process_that_it_is_given(compiler):
    compiled, tokens = compiler(lambda process, tokens: process.noise(tokens, 0.0, rng=0)), torch.tensor(TOKENS)
    for points in (POINTS, -POINTS):
        np.testing.assert_array_equal(compiled(Gaussian(points), tokens), points[TOKENS])


def test_the_operators_keep_pytorch_s_rules():
    from wfverify.backends.libraries import pytorch_operators as operators
    from wfverify.processes.shared import deferred

    process, tensors = LIMITS["simplex"], [torch.tensor(TOKENS), torch.tensor(TAU)]
    options = {"_method": WrightFisher.noise, "_process": process, "_waits": True, "rng": 0}
    number = operators._keep(deferred.run, ("tokens", "tau"), (), **options)
    arguments = (number, tensors, [4, 10, 3], "float64:3")
    assert set(torch.library.opcheck(operators.compute, arguments).values()) == {"SUCCESS"}
    assert set(torch.library.opcheck(operators.draw, (torch.tensor(0), *arguments)).values()) == {"SUCCESS"}


@each_process
def test_a_jax_step_gives_pytorch_s_gradient(process):
    key, tokens = jax.random.key(3), np.where(MASK, TOKENS, -100)
    jitted = jax.jit(jax.value_and_grad(lambda matrix, tokens, key: step(process, matrix, tokens, key, tokens >= 0)))
    loss, gradient = jitted(MATRIX, tokens, key)
    expected, expected_gradient = with_gradient(
        lambda matrix: step(process, matrix, torch.tensor(tokens), key, torch.tensor(MASK))
    )
    assert float(loss) == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-3, atol=1e-5)
    assert jitted(MATRIX, tokens, jax.random.key(4))[0] != loss


def test_jax_arrays_give_jax_arrays():
    process, tokens = LIMITS["simplex"], jax.numpy.asarray(TOKENS)
    state = process.noise(tokens, TAU, rng=jax.random.PRNGKey(0))
    assert isinstance(state, jax.Array)
    np.testing.assert_array_equal(state, process.noise(tokens, TAU, rng=jax.random.key(0)))
    _, weight = process.draw_times(4, rng=0)
    gradient = jax.grad(lambda logits: (weight * process.loss_rate(logits, tokens, state, TAU)).sum())(state)
    assert abs(gradient).max() > 0
    fresh = jax.jit(lambda tokens: process.noise(tokens, TAU))
    assert (fresh(tokens) != fresh(tokens)).all()


@each_process
def test_a_pytorch_generator_serves_as_rng(process):
    first, second = torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)
    state = process.noise(TOKENS, TAU, rng=first)
    np.testing.assert_array_equal(process.noise(TOKENS, TAU, rng=second), state)
    assert (process.noise(TOKENS, TAU, rng=first) != state).any()


@each_process
@pytest.mark.parametrize("kind", [bool, np.int64, np.float32])
def test_padding_may_hold_anything_and_costs_nothing(process, kind):
    tokens, mask = np.where(MASK, TOKENS, -100), MASK.astype(kind)
    state = process.noise(tokens, TAU, rng=0, mask=mask)
    logits = np.random.default_rng(2).normal(size=(4, 10, 3))
    expected = process.loss_rate(logits, TOKENS * MASK, state, TAU) * MASK
    state[~MASK], logits[~MASK] = -100, np.nan
    given = torch.tensor(logits, requires_grad=True)
    loss = process.loss_rate(given, tokens, state, TAU, mask=mask)
    loss.sum().backward()
    np.testing.assert_allclose(loss.detach(), expected, rtol=1e-12)
    assert not given.grad[~MASK].any()
    assert given.grad.isfinite().all()
    np.testing.assert_allclose(process.observe(state, TAU, mask=mask).features()[~MASK], 1 / 3)


@each_process
def test_an_undefined_loss_spoils_the_gradient_only_if_it_is_used(process):
    state = process.noise(TOKENS, 50.0, rng=0)
    logits = torch.zeros(4, 10, 3)
    logits[0, 0] = -torch.inf
    loss = process.loss_rate(logits.requires_grad_(), TOKENS, state, 0.5)
    [left_out] = torch.autograd.grad(loss.where(~loss.isnan(), 0).sum(), logits, retain_graph=True)
    [used] = torch.autograd.grad(loss.sum(), logits)
    assert left_out.isfinite().all()
    assert used[0, 0].isnan().all()


def test_a_ruled_out_letter_at_an_unmasked_position_leaves_finite_gradients():
    logits = torch.tensor([[[-torch.inf, 0, 0, 0]] * 2], requires_grad=True)
    loss = Discrete(rates.absorbing(4)).loss_rate(logits, [[1, 0]], [[4, 0]], np.log(2))
    loss.where(torch.tensor([[True, False]]), 0).sum().backward()
    np.testing.assert_allclose(logits.grad[0], [[0, -2 / 3, 1 / 3, 1 / 3], [0, 0, 0, 0]], atol=1e-6)


@each_process
def test_times_that_fit_both_axes_are_refused(process):
    tokens, tau = np.zeros((8, 8), int), np.linspace(0.1, 1, 8)
    state = process.noise(tokens, tau[:, None], rng=0)
    for call in (
        lambda: process.noise(tokens, tau),
        lambda: process.log_evidence(state, tau),
        lambda: process.loss_rate(np.zeros(3), tokens, state, tau),
        lambda: process.reverse_step(np.zeros(3), state, 2.0, tau),
    ):
        with pytest.raises(ValueError, match=r"ambiguous.*(tau|earlier)\[:, None\]"):
            call()


@each_process
def test_a_gradient_in_tau_is_refused(process):
    tau, state = torch.tensor(TAU, requires_grad=True), process.noise(TOKENS, TAU, rng=0)
    for call in (lambda: process.noise(TOKENS, tau), lambda: process.log_evidence(state, tau)):
        with pytest.raises(ValueError, match="no gradient in tau"):
            call()
    with pytest.raises(ValueError, match="no gradient in tau"):
        jax.grad(lambda tau: process.loss_rate(np.zeros(3), TOKENS, state, tau).sum())(TAU)


@pytest.mark.parametrize(
    "call",
    [
        lambda given: WrightFisher(4.0, given),
        lambda given: WrightFisher(given[0], PI),
        lambda given: Discrete(given - torch.eye(3)),
        lambda given: rates.towards(given),
        lambda given: LIMITS["simplex"].mean_lineages(given, 0.5),
        lambda given: LIMITS["simplex"].score(given, PI, 0.5),
        lambda given: LIMITS["simplex"].logpdf(PI, given, 0.5),
        lambda given: LIMITS["simplex"].loss_rate(np.zeros(3), 0, given, 0.5),
    ],
)
def test_no_other_gradient_is_dropped(call):
    with pytest.raises(ValueError, match="no gradient in"):
        call(torch.tensor(PI, dtype=torch.float64, requires_grad=True)).sum().backward()


def test_the_compiler_goes_round_the_other_calls():
    process = LIMITS["simplex"]

    def density(x0):
        return 2 * process.logpdf(process.sample(x0.softmax(-1), 0.2, rng=0), x0.softmax(-1), 0.2)

    x0 = torch.tensor(POINTS.T)
    np.testing.assert_allclose(torch.compile(density, backend="aot_eager")(x0), density(x0))


def test_second_derivatives_are_refused():
    process, logits = LIMITS["masking"], torch.zeros(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(process.loss_rate(logits, 0, 3, 0.5), logits, create_graph=True)
    with pytest.raises(ValueError, match="no gradient in a derivative"):
        jax.grad(lambda y: jax.grad(lambda z: process.loss_rate(z, 0, 3, 0.5))(y)[0])(np.zeros(3))


@pytest.mark.parametrize("name", ["gaussian", "simplex"])
def test_the_evidence_has_its_gradient_in_the_state(name):
    process, scores = LIMITS[name], np.random.default_rng(3).normal(size=(4, 10, 3))
    state = process.noise(TOKENS, TAU, rng=0)

    def classifier(state, scores=torch.tensor(scores)):  # noqa: B008
        seen = process.observe(state, TAU, mask=MASK)
        return ((process.log_evidence(state, TAU) + seen.evidence + seen.features()) * scores).sum()

    given = torch.tensor(state, requires_grad=True)
    assert torch.autograd.gradcheck(classifier, given, eps=1e-7, fast_mode=True)
    [expected] = torch.autograd.grad(classifier(given), given)
    found = jax.jit(jax.grad(lambda state: classifier(state, scores)))(state.astype(np.float32))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_the_simplex_s_gradient_is_finite_on_a_face():
    process, x = LIMITS["simplex"], torch.tensor([[0.0, 0.4, 0.6], [1e-9, 0.4, 0.6]], requires_grad=True)
    process.log_evidence(x, 0.3).sum().backward()
    np.testing.assert_allclose(x.grad[0], x.grad[1], rtol=1e-5)


def learned_loss(points, matrix, tokens, mask):
    process = Gaussian(points)
    seen = process.observe(process.noise(tokens, TAU, rng=0, mask=mask), TAU, mask=mask)
    logits = seen.features() @ matrix
    terms = seen.loss_rate(logits, tokens) + seen.reconstruction(logits, tokens) + process.prior_kl(tokens * mask, 1.0)
    return terms.sum()


def test_a_learned_embedding_gets_its_true_gradient():
    points, arguments = torch.tensor(POINTS, requires_grad=True), (MATRIX.astype(float), TOKENS, MASK)
    tensors = [torch.tensor(array) for array in arguments]
    assert torch.autograd.gradcheck(lambda points: learned_loss(points, *tensors), points)
    [expected] = torch.autograd.grad(learned_loss(points, *tensors), points)
    np.testing.assert_allclose(jax.jit(jax.grad(learned_loss))(POINTS, *arguments), expected, rtol=1e-3)


def test_a_learned_embedding_is_read_afresh_at_each_step(compiler):
    points, tokens = torch.nn.Parameter(torch.tensor(POINTS, dtype=torch.float32)), torch.tensor(TOKENS)
    process, matrix = Gaussian(points), torch.tensor(MATRIX)

    def whole():
        return step(process, matrix, tokens, 0) + 1e6 * process.prior_kl(tokens).sum()

    compiled = compiler(whole)
    for _ in range(2):
        [found], [expected] = (torch.autograd.grad(loss, points) for loss in (compiled(), whole()))
        np.testing.assert_allclose(found, expected, rtol=1e-4)
        points.data *= 2
    np.testing.assert_array_equal(process.noise(TOKENS, 0.0).detach(), 4 * POINTS[TOKENS])


def test_float32_keeps_close_letters_apart():
    process, tokens = Gaussian([[0], [1e-4], [1], [5]]), np.arange(400) % 4
    state, logits = process.noise(tokens, 3e-9, rng=0), np.zeros(4)
    seen = process.observe(state, 3e-9, dtype=np.float32)
    np.testing.assert_allclose(seen.features(), softmax(process.log_evidence(state, 3e-9), axis=-1), atol=1e-6)
    for term in (seen.loss_rate, seen.reconstruction):
        np.testing.assert_allclose(term(logits.astype(np.float32), tokens), term(logits, tokens), rtol=1e-5, atol=1e-7)


def test_a_float32_softmax_over_a_text_alphabet_is_a_point():
    process, logits = WrightFisher(4.0, np.full(50_257, 1 / 50_257)), torch.zeros(50_257)
    logits[0] = 14.0
    x0 = logits.softmax(-1) * (1 + 4.5e-5)
    np.testing.assert_allclose(process.sample(x0, 0.1, rng=0).sum(), 1)
    with pytest.raises(ValueError, match=r"its sum is 1\.0[12]"):
        process.sample(x0 * 1.02, 0.1)


@each_limit
def test_an_end_of_time_that_is_out_of_range_is_quoted(process):
    with pytest.raises(ValueError, match=r"tau_max must .* got 1e\+300"):
        process.draw_times(4, tau_max=1e300)
    assert np.isfinite(process.draw_times(4, tau_max=1e30)).all()


ZIPF = 1 / np.arange(1, 262_145)


@pytest.mark.parametrize(
    "make", [rates.absorbing, rates.uniform, lambda size: rates.towards(ZIPF[:size] / ZIPF[:size].sum())]
)
def test_the_largest_alphabet_needs_three_copies_of_the_logits_at_most(make):
    process, rng = Discrete(make(262_144)), np.random.default_rng(0)
    tokens, logits = rng.integers(262_144, size=(4, 8)), rng.standard_normal((4, 8, 262_144), np.float32)
    tau, _ = process.draw_times(4, rng=rng)
    state = process.noise(tokens, tau, rng=rng)
    process.loss_rate(logits[:1], tokens[:1], state[:1], tau[:1])
    tracemalloc.start()
    seen = process.observe(state, tau, dtype=np.float32)
    features, loss = seen.features(), seen.loss_rate(torch.from_numpy(logits).requires_grad_(), tokens)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + logits.nbytes < 3.1 * logits.nbytes  # With the gradient, which PyTorch allocates.
    assert features.shape == logits.shape
    np.testing.assert_allclose(loss.detach(), seen.loss_rate(logits.astype(float), tokens), rtol=2e-5, atol=1e-7)
    assert process.prior_kl(tokens).max() <= 1e-6


def test_large_rates_are_no_matrix():
    large = np.float64(2) * rates.uniform(2000)
    assert Discrete(large).time_range[0] == pytest.approx(Discrete(rates.uniform(2000)).time_range[0] / 2)
    for call in (
        lambda: MutationOnly(large, 2),
        lambda: Gaussian.limit_of(large),
        lambda: Discrete(large).transition_matrix(1),
    ):
        with pytest.raises(ValueError, match="too large for a matrix"):
            call()
    with pytest.raises(ValueError, match="262,144"):
        rates.absorbing(262_145)


@each_process
@pytest.mark.parametrize("fault", ["token", "tau", "state"])
def test_without_waiting_bad_input_gives_nan(process, fault):
    tokens, tau, state = TOKENS.copy(), TAU.copy(), process.noise(TOKENS, TAU, rng=0)
    {"token": tokens, "tau": tau, "state": state}[fault][0, 0] = (
        np.nan if fault == "state" and process.continuous else -7
    )
    with no_wait():
        assert np.isfinite(process.loss_rate(np.zeros(3), TOKENS, process.noise(TOKENS, TAU), TAU)).all()
        assert np.isnan(process.loss_rate(np.zeros(3), tokens, state, tau)).all()
        if fault != "state":
            assert np.isnan(process.observe(process.noise(tokens, tau), TAU).features()).all()


@each_process
@pytest.mark.parametrize("fault", ["token", "tau", "state", "one token at many times"])
def test_the_gpu_finds_bad_input_as_the_cpu_does(process, fault, card):
    tokens, tau, state = TOKENS.copy(), TAU.copy(), process.noise(TOKENS, TAU, rng=0)
    {"token": tokens, "state": state}.get(fault, tau)[3, 0] = np.nan if fault == "state" and process.continuous else -7
    mask, logits = MASK, np.zeros(3)
    if fault.startswith("one"):
        tokens, state, mask = tokens[0, 0], state[0, 0], None
    calls = {
        "noise": lambda tokens, _state, tau: process.noise(tokens, tau, rng=0, mask=mask),
        "features": lambda _tokens, state, tau: process.observe(state, tau, mask=mask).features(),
        "loss": lambda tokens, state, tau: process.loss_rate(logits, tokens, state, tau, mask=mask),
    }
    calls.pop({"token": "features", "state": "noise"}.get(fault), None)
    on_card = [card.take(array) for array in (tokens, state, tau)]
    for call in calls.values():
        with pytest.raises(ValueError, match="must") as expected:
            call(tokens, state, tau)
        with pytest.raises(ValueError, match="must") as found:
            call(*on_card)
        assert str(found.value) == str(expected.value)
        with no_wait():
            for result in (call(tokens, state, tau), card.host(call(*on_card))):
                assert np.isnan(result).all() or (result == -1).all()


@each_limit
def test_bad_tokens_in_one_loss_do_not_spoil_the_next(process, card):
    with no_wait():
        seen = process.observe(card.take(process.noise(TOKENS, TAU, rng=0)), card.take(TAU))
        assert np.isnan(card.host(seen.loss_rate(np.zeros(3), card.take(TOKENS - 7)))).all()
        assert np.isfinite(card.host(seen.loss_rate(np.zeros(3), card.take(TOKENS)))).all()


@each_limit
def test_waits_for_the_gpu(process, hosted_gpu):
    tokens, logits = hosted_gpu.take(TOKENS), hosted_gpu.take(np.zeros((4, 10, 3)))
    state = process.noise(tokens, TAU, rng=0)
    for call, most in (
        (lambda: process.observe(state, TAU).loss_rate(logits, tokens), 2),
        (lambda: process.reverse_step(logits, state, TAU, TAU / 2, rng=0), 3),
    ):
        call()
        with counting() as counts:
            call()
        assert counts.waits <= most


def test_host_weights_multiply_a_loss_on_the_gpu(card):
    _, weight = LIMITS["masking"].draw_times(4, rng=0)
    loss = card.take(TAU)
    for product in (loss * weight, weight * loss):
        np.testing.assert_allclose(card.host(product), TAU * weight)


@each_process
def test_a_captured_step_draws_afresh_at_each_replay(process, card):
    tokens, mask, stream = card.take(TOKENS), card.take(MASK), card.xp.cuda.Stream(non_blocking=True)

    def loss():
        tau, weight = process.draw_times(len(tokens), like=tokens)
        seen = process.observe(process.noise(tokens, tau, mask=mask), tau, mask=mask)
        return weight * seen.loss_rate(seen.features(), tokens)

    with stream, no_wait():
        loss()
        with counting() as counts:
            stream.begin_capture()
            result = loss()
            graph = stream.end_capture()
        assert counts.uploads == 0  # A replay would read the host's buffer again, after it was reused.

        def replay():
            graph.launch(stream)
            return card.host(result)

        first, second = replay(), replay()
        tokens[0, 0] = 3
        assert np.isnan(replay()).all()
    assert np.isfinite([first, second]).all()
    assert (first != second).any()


def test_a_captured_graph_outlives_the_cache_of_tables(card):
    process, tokens, stream = WrightFisher(4.25, PI), card.take(TOKENS), card.xp.cuda.Stream(non_blocking=True)
    with stream, no_wait():
        process.noise(tokens, 0.1)
        stream.begin_capture()
        state = process.noise(tokens, 0.1)
        graph = stream.end_capture()
        table = weakref.ref(card.resident(lineage_tables(4.25).alias))
        lineage_tables.cache_clear()
        assert table() is not None
        graph.launch(stream)
        assert np.take_along_axis(card.host(state), TOKENS[..., None], -1).mean() > 0.7


@pytest.mark.parametrize("waiting", [nullcontext, no_wait])
def test_one_seed_gives_the_cpu_s_times_and_noise_that_is_independent_of_them(card, waiting):
    process, tokens = LIMITS["masking"], card.take(np.zeros((4000, 1), int))
    with waiting():
        tau, _ = process.draw_times(4000, rng=7, like=tokens)
        masked = card.host(process.noise(tokens, tau, rng=7)) == 3
    tau = card.host(tau)
    np.testing.assert_allclose(tau, process.draw_times(4000, rng=7)[0], rtol=1e-12)
    for seed in range(400):  # With one row, the time's uniform and the noise's would be the same one.
        with waiting():
            own, _ = process.draw_times(1, rng=seed, like=tokens)
            state = process.noise(tokens[:1], own, rng=seed)
        tau, masked = np.r_[tau, card.host(own)], np.r_[masked, card.host(state) == 3]
    for part in (slice(4000), slice(4000, None)):
        probability = -np.expm1(-tau[part])
        assert abs((masked[part] - probability).sum()) < 5 * np.sqrt((probability * (1 - probability)).sum())


LONG_ROWS = {
    "uniform": Discrete(rates.uniform(70)),
    "copies": MutationOnly(rates.uniform(33), 9),
    "simplex": WrightFisher(40.0, np.full(40, 1 / 40)),
    "long-simplex": WrightFisher(2100.0, np.full(2100, 1 / 2100)),
    "gaussian": Gaussian(np.random.default_rng(0).normal(size=(50, 35))),
    "masking": Discrete(rates.absorbing(2500)),
    "text": Discrete(rates.uniform(8200)),
}


@pytest.mark.parametrize("process", LONG_ROWS.values(), ids=LONG_ROWS)
def test_a_warp_or_a_block_shares_a_long_row(process, card):
    rng = np.random.default_rng(0)
    tokens, logits = rng.integers(1, process.letters, size=5), 3 * rng.normal(size=(5, process.letters))
    logits[:, 0], mask = -np.inf, np.arange(5) != 1
    state = process.noise(tokens, 1.0, rng=0)
    np.testing.assert_allclose(card.host(process.noise(card.take(tokens), 1.0, rng=0)), state, rtol=1e-9)

    def results(state):
        seen = process._observe_now(state, 1.0, None, mask)
        return *seen.loss_rate(logits, tokens, True), seen.features(None), seen.reverse_step(logits, 0.1, None, 0)

    for result, truth in zip(results(card.take(state)), results(state), strict=True):
        np.testing.assert_allclose(card.host(result), truth, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("letters", [2, 32, 33, 131, 2500])
def test_a_letter_is_drawn_by_inverting_the_cdf(card, letters):
    """Whole parts of a row are ruled out, or far below the others."""
    rng, key, count = np.random.default_rng(letters), np.uint64(3), 40
    logits = 3 * rng.normal(size=(count, letters)) + rng.choice([0, -120, 1e4], (count, 1))
    for row in logits:
        low, high = np.sort(rng.integers(letters + 1, size=2))
        row[low : min(high, low + letters - 1)] += rng.choice([-np.inf, -1e9, -800, 800])

    def inverted(key):
        levels = draws.uniform(HOST, key, (count, 1))
        return (softmax(logits, axis=1).cumsum(axis=1) <= levels).sum(axis=1)

    letter_key = inputs.seed_key(inputs.generator(0))
    for device in (HOST, card):
        assert device.host(draws.categorical(device, key, softmax(logits, axis=1))).tolist() == inverted(key).tolist()
        masks, process = device.take(np.full(count, letters)), Discrete(rates.absorbing(letters))
        assert (
            device.host(process.reverse_step(logits, masks, 1.0, 0.0, rng=0)).tolist() == inverted(letter_key).tolist()
        )
        for bad in (np.nan, np.inf):
            with pytest.raises(ValueError, match="logits hold NaN"):
                process.reverse_step(np.r_[logits[0, 1:], bad], masks[:1], 1.0, 0.0)
        with pytest.raises(ValueError, match="rule out every letter"):
            process.reverse_step(np.full(letters, -np.inf), masks[:1], 1.0, 0.0)


def test_the_gpu_reads_bfloat16(card):
    logits, tokens = torch.randn(3, 40).bfloat16(), np.arange(3)
    found = rows.softmax(card, card.take(logits.view(torch.uint16)), tokens=tokens)[0]
    np.testing.assert_allclose(card.host(found), logits.float().softmax(-1), rtol=1e-5)


def extreme_logits(dtype):
    ordinary = np.random.default_rng(0).normal(size=40)
    logits = np.array([ordinary, ordinary * 100, ordinary - 1e4, np.full(40, -np.inf), *[ordinary] * 4], dtype)
    logits[4, 1:], logits[5, 7], logits[6, 7], logits[7, 0] = -np.inf, np.nan, np.inf, -np.inf
    return logits


@pytest.mark.parametrize("matrix", [rates.uniform(40), rates.towards(np.arange(1, 41) / 820)], ids=["even", "uneven"])
def test_the_gpu_s_uniform_loss_is_the_cpu_s_on_extreme_logits(card, matrix):
    logits, tokens = extreme_logits(np.float32), np.zeros(8, int)
    for state, tau in ((tokens, 0.5), (tokens + 3, 0.5), (tokens + 3, 1e-18)):
        found, expected = (
            Discrete(matrix)._observe_now(device.take(state), tau, None, None).loss_rate(logits, tokens, True)
            for device in (card, HOST)
        )
        assert np.isnan(expected[0]).tolist() == [False, False, False, True, False, True, True, False]
        np.testing.assert_allclose(card.host(found[0]), expected[0], rtol=1e-5, atol=1e-6)
        size = np.fmax(expected[0], 1)[:, None]  # A slope is a difference of terms as large as the loss.
        np.testing.assert_allclose(card.host(found[1]) / size, expected[1] / size, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_both_softmax_loops_agree_on_extreme_logits(card, dtype):
    logits = extreme_logits(dtype)
    for tokens in (None, np.zeros(8, int)):
        found, expected = (
            rows.softmax(device, device.take(logits), None, tokens, excess=tokens is not None)
            for device in (card, HOST)
        )
        undefined = np.isnan(expected[1])
        assert undefined.tolist() == [False, False, False, True, False, True, True, False]
        np.testing.assert_allclose(card.host(found[1]), expected[1], rtol=2e-6)
        np.testing.assert_allclose(card.host(found[0])[~undefined], expected[0][~undefined], rtol=3e-5, atol=1e-37)
