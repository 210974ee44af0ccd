"""Compilation for real cards, placement, streams and large indices."""

import mmap
import sys
import types
from functools import partial
from pathlib import Path

import cupy
import numpy as np
import pytest
import torch
from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda.compiler import _NVRTCProgram
from cupyx.jit import _interface
from support.cuda_on_host import bounds_checked, counting
from support.processes import each_limit

from wfverify import WrightFisher, no_wait
from wfverify.backends import cpu, cpu_loops, draws, gpu, gpu_launch, gpu_loops
from wfverify.backends.device import HOST
from wfverify.backends.libraries import pytorch_memory

HEADERS = "".join(
    f"#include <cupy/{name}>\n" for name in ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h")
)
INCLUDE = Path(cupy.__file__).parent / "_core/include"
FOLDERS = (*INCLUDE.glob("cupy/_cccl/*/"), INCLUDE, find_nvidia_header_directory("cudart"))
AS_CUPY_COMPILES = ("-ftz=true", "--device-as-default-execution-space", *(f"-I{folder}" for folder in FOLDERS))
NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE.
WF = WrightFisher(4, [0.25] * 4)


@pytest.mark.parametrize(("architecture", "dtype"), [("80", np.float64), ("90", np.float32)])
def test_nvrtc_makes_machine_code_of_the_draws(card, monkeypatch, architecture, dtype):
    sources, compile_with_cache = [], _interface.core.compile_with_cache
    recorder = types.SimpleNamespace(
        compile_with_cache=lambda **call: sources.append(call) or compile_with_cache(**call)
    )
    monkeypatch.setattr(_interface, "core", recorder)
    monkeypatch.setattr(gpu_launch, "_kernels", {})
    WF.noise(card.take([0]), 0.1, dtype=dtype)
    WF.sample(card.take([0.1, 0.2, 0.3, 0.4]), 0.1, dtype=dtype)
    assert len(sources) >= 2
    for call in sources:
        # One architecture gets CuPy's type for arrays over 2 GiB.
        source = call["source"] if architecture == "80" else call["source"].replace("true, true>", "true, false>")
        options = (*call["options"], *AS_CUPY_COMPILES, f"-arch=sm_{architecture}")
        binary, _ = _NVRTCProgram(HEADERS + source, method="cubin").compile(options)
        assert binary.startswith(b"\x7fELF")


def test_a_time_on_the_card_puts_the_result_there(card):
    assert isinstance(WF.noise([0, 1], card.take([0.1, 0.2])), card.xp.ndarray)


def test_a_second_card_is_served_there(hosted_gpu):
    first = WF.noise(hosted_gpu.take([0, 1]), 0.1, rng=0)
    with hosted_gpu.xp.cuda.Device(1):
        tokens = hosted_gpu.xp.asarray([0, 1])
    with counting() as counts:
        second = WF.noise(tokens, 0.1, rng=0)
    assert (second.device.id, counts.launches[-1].device, cupy.cuda.get_device_id()) == (1, 1, 0)
    np.testing.assert_array_equal(first.get(), second.get())
    with pytest.raises(ValueError, match=r"different GPUs: \[0, 1\]"):
        WF.noise(tokens, hosted_gpu.take([0.1, 0.2]))


@pytest.mark.parametrize(("stream", "expected"), [(701, 701), (0, 1)], ids=["side stream", "default stream"])
def test_tensors_get_pytorchs_stream_and_memory(hosted_gpu, monkeypatch, stream, expected):
    """PyTorch's CUDA side is played by host tensors. 1 is the legacy stream, whichever CuPy takes 0 to mean."""

    class OnGpu(torch.Tensor):
        is_cuda = True

        def get_device(self):
            return 1

    storage = torch.UntypedStorage
    monkeypatch.setattr(pytorch_memory, "torch", types.SimpleNamespace(**vars(torch)))
    pytorch_memory.torch.UntypedStorage = lambda size, device: storage(size * (device.index == 1))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=stream))
    with counting() as counts:
        x = WF.noise(torch.tensor([0, 3]).as_subclass(OnGpu), 0.1, rng=0, dtype=np.float64)
    assert {(launch.device, launch.stream) for launch in counts.launches} == {(1, expected)}
    assert cupy.cuda.get_current_stream().ptr == 0
    torch.testing.assert_close(x, WF.noise(torch.tensor([0, 3]), 0.1, rng=0, dtype=np.float64))


@each_limit
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_step_in_pytorchs_memory_gives_the_cpu_s_gradient(hosted_gpu, monkeypatch, process, dtype):
    """Every host tensor claims to be on the GPU."""
    tokens = torch.tensor([[0, 1, 2, 2], [1, 0, -100, -100]] * 4)
    logits = torch.randn(8, 4, 3, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()

    def step():
        tau, weight = process.draw_times(8, rng=0, like=tokens)
        state = process.noise(tokens, tau, rng=1, dtype=torch.float32, mask=tokens >= 0)
        seen = process.observe(state, tau, dtype=torch.float32, mask=tokens >= 0)
        loss = weight * seen.loss_rate(logits, tokens)
        return seen.features(), loss, torch.autograd.grad(loss.sum(), logits)[0]

    expected, storage = step(), torch.UntypedStorage
    with monkeypatch.context() as patch, no_wait(), counting() as counts:
        patch.setattr(torch.Tensor, "is_cuda", True, raising=False)
        patch.setattr(torch.Tensor, "get_device", lambda _tensor: 0)
        patch.setattr(pytorch_memory, "torch", types.SimpleNamespace(**vars(torch)))
        pytorch_memory.torch.UntypedStorage = lambda size, device: storage(size * (device.index == 0))
        pytorch_memory.torch.from_dlpack = lambda table: torch.from_numpy(table.get())
        patch.setattr(torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=701))
        found = step()
    assert {launch.stream for launch in counts.launches} == {701}
    torch.testing.assert_close(found, expected, rtol=1e-4 if dtype == torch.float32 else 2**-7, atol=1e-5)


def test_elements_past_two_to_the_32_are_indexed_correctly(hosted_gpu, monkeypatch):
    """Only the last points are drawn, and the memory of the others is never touched."""
    shape, tail, wf = (2, 2**31 + 256), 1024, WrightFisher(2, [0.5, 0.5])
    pages = mmap.mmap(-1, 2 * shape[1] * 2 * 4, mmap.MAP_PRIVATE | NO_RESERVE)
    out = np.frombuffer(pages, np.float32).reshape(*shape, 2)
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(out.ctypes.data, out.nbytes, out, 0), 0)
    spread, launch = cpu.threads.parallel_for, gpu_launch.launch
    monkeypatch.setattr(
        cpu.threads, "parallel_for", lambda task, n, cost: task(n - tail, n) if n > 2**32 else spread(task, n, cost)
    )
    monkeypatch.setattr(
        gpu_launch, "launch", lambda entry, _, n, *args, **more: launch(entry, max(n - tail, 0), n, *args, **more)
    )
    results = []
    for xp, huge in ((np, out), (cupy, cupy.ndarray(out.shape, out.dtype, memory))):
        monkeypatch.setattr(xp, "empty", partial(empty_or, huge, xp.empty))
        out[1, -tail:] = 0
        wf.noise(xp.array([[0], [1]]), 0.01, size=shape, rng=0, dtype=np.float32)
        results.append(out[1, -tail:].copy())
    assert (results[0][:, 1] > 0.8).all()
    assert len(np.unique(results[0][:, 0])) > tail - 5
    np.testing.assert_allclose(*results, rtol=1e-4)


def empty_or(huge, empty, shape, *args, **options):
    return huge if shape == huge.shape else empty(shape, *args, **options)


@pytest.mark.parametrize("letters", [4, 131, 5000])
def test_draws_stay_inside_their_arrays(hosted_gpu, letters):
    wf = WrightFisher(letters, np.full(letters, 1 / letters))
    with bounds_checked():
        x = wf.noise(
            hosted_gpu.take(np.full((3, 67 if letters < 1000 else 1), letters - 1)),
            [[0], [1e-6], [np.inf]],
            dtype=np.float32,
        )
    np.testing.assert_allclose(x.get().sum(-1), 1, rtol=1e-5)


@pytest.mark.parametrize(("dtype", "least"), [(np.dtype(np.float32), 0.375), (np.dtype(np.float64), 0.25)])
@pytest.mark.parametrize("entry", [gpu_loops.draw_points, gpu_loops.euler_points])
def test_no_alphabet_has_a_tile_that_starves_a_multiprocessor(entry, dtype, least):
    """By shared memory alone, of which an A100 has 164 KiB for 2,048 threads. A block takes about 2 KiB more."""
    for letters in range(2, 2**16 + 1):
        args = (0, 0, 1.0, range(2 * letters + 1), [0], 1, [0.1], 1)
        constants, _, tile_bytes = gpu_loops.specialise(entry, args, dtype, {"from_letters": True}, 1)
        occupancy = 164 * 1024 // (tile_bytes + 2048) * constants["THREADS"] / 2048
        assert occupancy >= least, letters
        assert constants["THREADS"] * 255 <= 2**16  # It launches with any number of registers.


def test_a_launch_too_large_for_one_grid_is_split(hosted_gpu, monkeypatch):
    monkeypatch.setattr(gpu_launch, "MOST_BLOCKS", 2)
    tokens = np.arange(300) % 4
    np.testing.assert_allclose(WF.noise(hosted_gpu.take(tokens), 0.1, rng=0).get(), WF.noise(tokens, 0.1, rng=0))


def test_both_back_ends_take_the_same_arguments():
    for name in ("draw_points", "euler_points", "draw_counts"):
        codes = [getattr(loops, name).__code__ for loops in (cpu_loops, gpu_loops)]
        assert len({code.co_varnames[: code.co_argcount] for code in codes}) == 1


def test_what_is_missing_is_named(hosted_gpu, monkeypatch):
    runtime = hosted_gpu.xp.cuda.runtime
    assert gpu.describe()["card"] == "host emulation"

    def no_device():
        raise runtime.CUDARuntimeError(100)

    monkeypatch.setattr(runtime, "getDeviceCount", no_device)
    with pytest.raises(gpu.Unavailable, match="no NVIDIA GPU"):
        gpu.current()
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: 0)
    with pytest.raises(gpu.Unavailable, match="driver is missing"):
        gpu.current()
    monkeypatch.undo()
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(gpu.Unavailable, match="CuPy is missing"):
        gpu.current()


def test_tensors_stay_in_order_on_a_side_stream(real_gpu):
    with torch.cuda.stream(torch.cuda.Stream()):
        tokens = torch.zeros(10**6, dtype=torch.int64, device="cuda")
        torch.cuda._sleep(10**8)
        tokens += 2
        x = WF.noise(tokens, 1e-3, dtype=torch.float32)
        assert x.is_cuda
        assert x[:, 2].min().item() > 0.9


def test_more_than_two_to_the_31_values_on_a_card(real_gpu):
    card = real_gpu
    if card.xp.cuda.Device().mem_info[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of free memory on the card")
    x = WF.noise(card.take([[0], [3]]), 1e-3, size=(2, 2**28 + 1000), dtype=np.float32)
    assert float(x[0, :, 0].min()) > 0.9
    assert float(x[1, :, 3].min()) > 0.9


def test_a_replayed_graph_draws_afresh(card):
    def draw():
        return draws.uniform(gpu.current(), np.uint64(5), (50,))

    with cupy.cuda.Stream(non_blocking=True) as stream, no_wait():
        np.testing.assert_array_equal(draw().get(), draws.uniform(HOST, np.uint64(5), (50,)))
        stream.begin_capture()
        x = draw()
        graph = stream.end_capture()
        replays = [graph.launch() or x.get() for _ in range(3)]
    assert len(np.unique(replays)) == 3 * x.size


def test_a_long_call_is_launched_in_parts_that_ctrl_c_can_come_between(hosted_gpu, monkeypatch):
    monkeypatch.setattr(gpu, "FULL_GRID", 128)
    monkeypatch.setattr(gpu, "LONGEST_LAUNCH", 1)
    tokens = np.arange(300) % 4
    with counting() as counts:
        x = WF.noise(hosted_gpu.take(tokens), 0.1, rng=0)
    assert counts.waits >= 3
    np.testing.assert_allclose(x.get(), WF.noise(tokens, 0.1, rng=0))
