"""With no `rng`, tensors follow PyTorch's rules for randomness. Its other modes work, or are refused by name."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from support.processes import LIMITS, MATRIX, PI, POINTS, each_limit, each_process
from torch.utils.checkpoint import checkpoint

from wfverify import Discrete, Gaussian, generate, negative_elbo, no_wait, rates

TOKENS = np.random.default_rng(0).integers(3, size=(8, 30))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def tokens(request):
    if request.param == "cuda":
        request.getfixturevalue("real_gpu")
    yield torch.tensor(TOKENS, device=request.param)
    torch.compiler.reset()


def step(process, matrix, tokens, like=True):
    tau, weight = process.draw_times(len(tokens), like=tokens if like else None)
    seen = process.observe(process.noise(tokens, tau, dtype=torch.float32), tau, dtype=torch.float32)
    return (seen.loss_rate(seen.features() @ matrix, tokens) * weight).mean()


def seeded_gradient(function, tokens):
    matrix = torch.tensor(MATRIX, device=tokens.device, requires_grad=True)
    torch.manual_seed(3)
    loss = function(matrix)
    loss.backward()
    return loss.item(), matrix.grad.cpu()


@each_process
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("like", [True, False])
def test_a_checkpointed_step_has_the_plain_step_s_gradient(process, tokens, reentrant, like):
    plain = seeded_gradient(lambda matrix: step(process, matrix, tokens, like), tokens)
    saved = seeded_gradient(lambda m: checkpoint(step, process, m, tokens, like, use_reentrant=reentrant), tokens)
    torch.testing.assert_close(saved, plain)


@each_limit
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_checkpoint_gives_the_gradient_of_the_loss_that_it_returns(process, tokens, backend):
    def whole(matrix):
        return checkpoint(lambda matrix: step(process, matrix, tokens), matrix, use_reentrant=False)

    compiled = torch.compile(whole, fullgraph=True, backend=backend)
    loss, gradient = seeded_gradient(compiled, tokens)
    along = (gradient / gradient.norm()).to(tokens.device)
    up, down = (
        seeded_gradient(lambda m, s=sign: compiled((m + s * along).detach().requires_grad_()) + 0 * m.sum(), tokens)[0]
        for sign in (0.01, -0.01)
    )
    assert (up - down) / 0.02 == pytest.approx(gradient.norm().item(), rel=2e-3)
    assert compiled(along.requires_grad_()).item() != compiled(along).item()
    if backend == "aot_eager":  # Inductor has a generator of its own, which is seeded from the default one.
        assert loss == pytest.approx(seeded_gradient(whole, tokens)[0], rel=1e-5)


WF = LIMITS["simplex"]
DRAWS = {
    "times": lambda t: WF.draw_times(9, like=t)[0],
    "prior": lambda t: WF.sample_prior(9, like=t),
    "sample": lambda t: WF.sample(torch.eye(3).to(t.device) / 2 + 1 / 6, 0.1),
    "selected": lambda t: WF.sample(torch.eye(3).to(t.device), 0.1, selection=[1, 0, 0]),
    "path": lambda t: WF.path(torch.eye(3).to(t.device), [0.1, 0.2]),
    "bridge": lambda t: WF.bridge(torch.eye(3).to(t.device), PI, 0.1, 0.1),
    "reverse": lambda t: WF.reverse_step(PI, WF.noise(t, 0.2, rng=0), 0.2, 0.1),
    "unmask": lambda t: LIMITS["masking"].reverse_step(PI, 0 * t + 3, 0.2, 0.1),
    "generate": lambda t: generate(LIMITS["masking"], torch.zeros_like, (2, 20), steps=3, like=t),
    "elbo": lambda t: torch.tensor(negative_elbo(LIMITS["masking"], lambda x: x.cumsum(-1), t, passes=2).mean),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_manual_seed_repeats_every_draw_and_uses_the_tensors_device(draw, tokens):
    torch.manual_seed(1)
    host_state = torch.get_rng_state()
    first, second = draw(tokens), draw(tokens)
    assert torch.equal(torch.get_rng_state(), host_state) == tokens.is_cuda
    torch.manual_seed(1)
    assert torch.equal(draw(tokens), first)
    assert not torch.equal(first, second)


def test_numpy_arrays_leave_pytorch_s_generator_alone():
    torch.manual_seed(1)
    before, first = torch.get_rng_state(), WF.noise(TOKENS, 0.1)
    assert torch.equal(torch.get_rng_state(), before)
    assert (WF.noise(TOKENS, 0.1) != first).all()


def draw_in_worker(_batch=None):
    return float(WF.noise(torch.tensor(0), WF.draw_times(1)[0].item())[0])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loader_s_workers_differ_and_repeat():
    def epoch():
        torch.manual_seed(1)
        return list(torch.utils.data.DataLoader(range(2), num_workers=2, collate_fn=draw_in_worker))

    draw_in_worker()
    first = epoch()
    assert first == epoch()
    assert first[0] != first[1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_unseeded_forks_draw_different_times():
    context, _ = multiprocessing.get_context("fork"), WF.draw_times(1)
    queue = context.SimpleQueue()
    for _ in range(2):
        child = context.Process(target=lambda: queue.put(WF.draw_times(1)[0].item()))
        child.start()
        child.join()
    assert queue.get() != queue.get()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("tau", [0.01, 0.5])
def test_autocast_leaves_a_learned_embedding_s_gradient_alone(tokens, tau, compiled):
    points = torch.nn.Parameter(torch.tensor(POINTS + 3, dtype=torch.float32, device=tokens.device))
    process, logits = Gaussian(points), torch.randn(*tokens.shape, 3, generator=torch.Generator().manual_seed(0))
    logits = logits.to(tokens.device)

    def loss():
        seen = process.observe(process.noise(tokens, tau, rng=0, dtype=torch.float32), tau)
        return (seen.loss_rate(logits + seen.features(), tokens) + seen.reconstruction(logits, tokens)).sum()

    [expected] = torch.autograd.grad(loss(), points)
    with torch.autocast(tokens.device.type, torch.bfloat16):
        found = torch.compile(loss, fullgraph=True, backend="aot_eager")() if compiled else loss()
    torch.testing.assert_close(torch.autograd.grad(found, points)[0], expected, rtol=1e-5, atol=1e-6)


@each_process
@pytest.mark.parametrize("fixed", [None, [[-1, 2, -1], [-1, -1, -1]]])
def test_generate_without_waiting_gives_minus_one_for_nan_logits(process, fixed):
    def drawn(*logits):
        """Each row is its own batch."""
        options = {"steps": 2, "batch": 1, "fixed": fixed, "extras": {"logit": logits}, "rng": 0}
        return generate(process, lambda features, logit: np.full(features.shape, logit), (2, 3), **options)

    with no_wait():
        assert (drawn(np.nan, 0.0) == -1).all()
        assert (drawn(0.0, 0.0) >= 0).all()


def test_a_score_is_never_made_of_replaced_tokens():
    with no_wait(), pytest.raises(ValueError, match="tokens must be letters"):
        negative_elbo(LIMITS["masking"], np.zeros_like, TOKENS + 1)


@each_limit
def test_no_wait_works_inside_a_full_graph(process, tokens):
    def whole(matrix, tokens):
        with no_wait():
            return step(process, matrix, tokens)

    compiled, matrix = torch.compile(whole, fullgraph=True, backend="aot_eager"), torch.eye(3, device=tokens.device)
    assert compiled(matrix, tokens).isfinite()
    assert compiled(matrix, tokens + 1).isnan()
    with pytest.raises(ValueError, match="tokens must be letters"):
        step(process, matrix, tokens + 1)


def test_function_transforms_and_export_are_refused_by_name(tokens):
    matrix = torch.eye(3, device=tokens.device)
    with pytest.raises(RuntimeError, match=r"torch\.func"):
        torch.func.grad(lambda matrix: step(WF, matrix, tokens))(matrix)
    with pytest.raises(RuntimeError, match=r"torch\.func"):
        torch.vmap(lambda row: WF.noise(row, 0.1, rng=0))(tokens)

    class Noising(torch.nn.Module):
        def forward(self, tokens):
            return WF.noise(tokens, 0.1, rng=0)

    for strict in (False, True):
        with pytest.raises(Exception, match=r"torch\.export cannot record"):
            torch.export.export(Noising(), (tokens,), strict=strict)


SHARDED = """
import jax, numpy as np
from wfverify import WrightFisher
wf, tokens = WrightFisher(4.0, [0.5, 0.3, 0.2]), np.arange(12).reshape(4, 3) % 3
rows = jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.sharding.PartitionSpec("rows"))

def step(tokens, logits):
    tau, weight = wf.draw_times(4, rng=0, like=tokens)
    return (weight * wf.loss_rate(logits, tokens, wf.noise(tokens, tau, rng=1), tau)).sum()

whole = jax.numpy.asarray(tokens), jax.numpy.ones((4, 3, 3))
assert len(jax.devices()) == 2
for call in (step, jax.value_and_grad(step, 1), jax.jit(jax.value_and_grad(step, 1))):
    found, expected = call(*jax.device_put(whole, rows)), call(*whole)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), found, expected)
"""


def test_a_sharded_jax_array_gives_the_whole_array_s_result():
    settings = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    subprocess.run([sys.executable, "-c", SHARDED], env=os.environ | settings, check=True)


@pytest.mark.parametrize("matrix", [rates.absorbing, rates.uniform])
@pytest.mark.parametrize("letters", [5, 3000])
def test_bfloat16_logits_give_what_their_float32_copy_gives(tokens, matrix, letters):
    process, tokens = Discrete(matrix(letters)), tokens[:2]
    seen = process.observe(process.noise(tokens, 0.7, rng=0), 0.7, dtype=torch.float32)
    narrow = (3 * torch.randn(*tokens.shape, letters, device=tokens.device)).bfloat16()

    def results(logits):
        loss = seen.loss_rate(logits.requires_grad_(), tokens) + seen.reconstruction(logits, tokens)
        [gradient] = torch.autograd.grad(seen.loss_rate(logits, tokens).sum(), logits)
        return loss, gradient.bfloat16(), seen.posterior(logits), seen.reverse_step(logits, 0.2, rng=0)

    torch.testing.assert_close(results(narrow), results(narrow.detach().float()), rtol=0, atol=0)
