"""What the emulation lacks: PyTorch's CUDA tensors, allocator and graphs, and JAX's arrays on a GPU."""

import numpy as np
import pytest
import torch

from wfverify import Discrete, Gaussian, WrightFisher, no_wait, rates

LETTERS = 40
POINTS = np.random.default_rng(0).normal(size=(LETTERS, 8))
MAKERS = {
    "masking": lambda: Discrete(rates.absorbing(LETTERS)),
    "uniform": lambda: Discrete(rates.uniform(LETTERS)),
    "simplex": lambda: WrightFisher(LETTERS, np.full(LETTERS, 1 / LETTERS)),
    "gaussian": lambda: Gaussian(POINTS),
    "learned": lambda: Gaussian(torch.tensor(POINTS, dtype=torch.float32, device="cuda", requires_grad=True)),
}
WF = WrightFisher(4.0, [0.25] * 4)


def batch(device):
    rng = np.random.default_rng(1)
    tokens = np.where(np.arange(30) < 25, rng.integers(LETTERS, size=(16, 30)), -100)
    logits = torch.tensor(rng.normal(size=(16, 30, LETTERS)), dtype=torch.float32, device=device)
    return torch.tensor(tokens, device=device), logits.requires_grad_()


def step(process, tokens, logits, rng=None):
    mask = tokens >= 0
    tau, weight = process.draw_times(len(tokens), rng=rng, like=tokens)
    state = process.noise(tokens, tau, rng=rng, dtype=torch.float32, mask=mask)
    seen = process.observe(state, tau, dtype=torch.float32, mask=mask)
    loss = (weight * seen.loss_rate(logits + seen.features(), tokens)).sum()
    return loss.detach(), *torch.autograd.grad(loss, [logits] + [process.learned] * (process.learned is not None))


@pytest.mark.parametrize("name", MAKERS)
def test_a_replayed_step_is_the_eager_step_of_the_same_seed(real_gpu, name):
    process, (tokens, logits), graph = MAKERS[name](), batch("cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side := torch.cuda.Stream()), no_wait():
        side.wait_stream(torch.cuda.default_stream())
        step(process, tokens, logits)
        with torch.cuda.graph(graph, stream=side):
            results = step(process, tokens, logits)
        torch.manual_seed(0)
        eager = [step(process, tokens, logits) for _ in range(2)]
        torch.manual_seed(0)
        for expected in eager:
            graph.replay()
            torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)
        assert eager[0][0] != eager[1][0]
        tokens[0, 0] = LETTERS
        graph.replay()
        assert results[0].isnan()


def test_a_replay_draws_afresh_even_with_a_seed(real_gpu):
    tokens, graph = torch.zeros(50, dtype=torch.int64, device="cuda"), torch.cuda.CUDAGraph()
    with no_wait():
        WF.noise(tokens, 0.1, rng=0)
        with torch.cuda.graph(graph):
            state = WF.noise(tokens, 0.1, rng=0)
    first, second = (graph.replay() or state.clone() for _ in range(2))
    assert (first != second).all()


@pytest.mark.parametrize("name", ["masking", "uniform", "simplex", "gaussian"])
@pytest.mark.parametrize("precision", ["highest", "high"])
def test_a_step_gives_the_cpu_s_loss_and_gradient_even_with_tf32_on(real_gpu, name, precision):
    process = MAKERS[name]()
    torch.set_float32_matmul_precision(precision)
    try:
        with no_wait():
            found = step(process, *batch("cuda"), rng=5)
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(found, step(process, *batch("cpu"), rng=5), check_device=False, rtol=1e-4, atol=2e-5)


def test_a_learned_embedding_gets_the_cpu_s_gradient(real_gpu):
    found, expected = (
        step(Gaussian(torch.tensor(POINTS, device=device, requires_grad=True)), *batch(device), rng=5)
        for device in ("cuda", "cpu")
    )
    torch.testing.assert_close(found, expected, check_device=False, rtol=1e-3, atol=1e-3)


def test_record_stream_keeps_a_result_from_being_reused(real_gpu):
    tokens, side = torch.zeros(10**6, dtype=torch.int64, device="cuda"), torch.cuda.Stream()
    WF.noise(tokens, 1e-3)
    state = WF.noise(tokens, 1e-3)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**9)
        least = state[:, 0].min()
    state.record_stream(side)
    del state
    _others = [WF.noise(tokens + 1, 1e-3) for _ in range(3)]
    side.synchronize()
    assert least.item() > 0.9


def test_a_jax_result_keeps_its_memory(real_gpu):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    tokens = jax.numpy.zeros((4, 500), int)
    for dtype in (np.float32, np.float64):
        first = WF.noise(tokens, 0.1, rng=0, dtype=dtype)
        _others = [WF.noise(tokens, 5.0, rng=seed, dtype=dtype) for seed in range(3)]
        assert first.devices() == tokens.devices()
        np.testing.assert_allclose(first, WF.noise(np.asarray(tokens), 0.1, rng=0, dtype=dtype), rtol=2e-4)
