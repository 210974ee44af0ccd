"""Compilation for real cards, placement, streams and large indices."""

import contextlib
import sys
import types
from pathlib import Path

import cupy
import numpy as np
import pytest
import torch
from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda.compiler import _NVRTCProgram
from support import hosted_arrays, hosted_kernels

from wfverify import WrightFisher
from wfverify.backends import cpu, cpu_loops, draws, gpu, gpu_launch, gpu_loops
from wfverify.kernels import entries, evidence
from wfverify.tables import panels

HEADERS = "".join(
    f"#include <cupy/{name}>\n" for name in ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h")
)
INCLUDE = Path(cupy.__file__).parent / "_core/include"
FOLDERS = (*INCLUDE.glob("cupy/_cccl/*/"), INCLUDE, find_nvidia_header_directory("cudart"))
AS_CUPY_COMPILES = ("-ftz=true", "--device-as-default-execution-space", *(f"-I{folder}" for folder in FOLDERS))
WF = WrightFisher(4, [0.25] * 4)


def entry_points():
    functions = [value for module in (entries, evidence, gpu_loops) for value in vars(module).values()]
    return {
        f.__name__
        for f in functions
        if isinstance(f, types.FunctionType) and f.__code__.co_varnames[:2] == ("start", "stop")
    }


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("architecture", ["80", "90"])
def test_nvrtc_compiles_every_kernel(hosted_gpu, monkeypatch, architecture, dtype):
    key, x = np.uint64(1), hosted_gpu.take([[0.1, 0.2, 0.3, 0.4]], dtype)
    for options in ({}, {"method": "sde", "steps": 1}):
        WF.noise(hosted_gpu.take([0]), 0.1, dtype=dtype, **options)
        WF.sample(x, 0.1, dtype=dtype, **options)
    WF.log_evidence(x, 0.1)
    monkeypatch.setattr(panels, "MOST_PANELS", 0)
    WrightFisher(4.5, [0.25] * 4).log_evidence(x, 0.1)
    draws.uniform(hosted_gpu, key, (1,), dtype)
    draws.normal(hosted_gpu, key, (1,), dtype)
    draws.categorical(hosted_gpu, key, x)
    draws.multinomial(hosted_gpu, key, 3, x)
    launched = {function for function, *_ in hosted_kernels.launches}
    assert {function.name for function in launched} == entry_points()
    for function in launched:
        # One architecture gets CuPy's type for arrays over 2 GiB.
        source = function.source if architecture == "80" else function.source.replace("true, true>", "true, false>")
        options = (*function.options, *AS_CUPY_COMPILES, f"-arch=sm_{architecture}")
        binary, _ = _NVRTCProgram(HEADERS + source, method="cubin").compile(options)
        assert function.name.encode() in binary


def test_a_draw_is_one_launch_and_nothing_comes_to_the_host(hosted_gpu):
    tokens = hosted_gpu.take(np.zeros((8, 50), int))
    x = WF.noise(tokens, np.linspace(0.001, 3, 8)[:, None])
    assert [function.name for function, *_ in hosted_kernels.launches] == ["draw_points"]
    WF.evidence_and_lineages(x, hosted_gpu.take(np.linspace(0.1, 3, 8)[:, None]))
    assert hosted_arrays.state.to_host == 0


def test_a_time_on_the_card_puts_the_result_there(card):
    assert isinstance(WF.noise([0, 1], card.take([0.1, 0.2])), card.xp.ndarray)


def test_a_second_card_is_served_there(hosted_gpu):
    first = WF.noise(hosted_gpu.take([0, 1]), 0.1, rng=0)
    with hosted_gpu.xp.cuda.Device(1):
        tokens = hosted_gpu.xp.asarray([0, 1])
    second = WF.noise(tokens, 0.1, rng=0)
    assert (second.index, hosted_kernels.launches[-1][1], hosted_arrays.state.device) == (1, 1, 0)
    np.testing.assert_array_equal(first.get(), second.get())
    with pytest.raises(ValueError, match=r"different GPUs: \[0, 1\]"):
        WF.noise(tokens, hosted_gpu.take([0.1, 0.2]))


def test_tensors_run_on_pytorchs_stream(hosted_gpu, monkeypatch):
    class OnCard(torch.Tensor):
        device = torch.device("cuda", 1)

        def __dlpack__(self, **options):
            return self.as_subclass(torch.Tensor).__dlpack__(**options)

    monkeypatch.setattr(torch.cuda, "device", lambda index: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: types.SimpleNamespace(cuda_stream=700 + index))
    monkeypatch.setattr(torch, "from_dlpack", lambda array: torch.from_numpy(array.values))
    x = WF.noise(torch.tensor([0, 3]).as_subclass(OnCard), 0.1, rng=0)
    assert hosted_kernels.launches[-1][1:] == (1, 701)
    assert hosted_arrays.state.stream == 0
    torch.testing.assert_close(x, WF.noise(torch.tensor([0, 3]), 0.1, rng=0))


def test_elements_past_two_to_the_32_are_indexed_correctly(hosted_gpu, monkeypatch, tmp_path):
    """Only the last points are drawn, into a sparse file."""
    count, tail, wf = 2**32 + 512, 1024, WrightFisher(2, [0.5, 0.5])
    out = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(2, count // 2, 2))
    results = []
    monkeypatch.setattr(cpu.threads, "spread", lambda task, stop, cost: task(stop - tail if stop == count else 0, stop))
    monkeypatch.setattr(
        gpu.Card,
        "run",
        lambda self, entry, stop, args, cost, *kind: self._launch(entry, stop - tail, stop, args, *kind, 0),
    )
    monkeypatch.setattr(
        np,
        "empty",
        lambda shape, *args, make=np.empty, **options: out if shape == out.shape else make(shape, *args, **options),
    )
    for tokens in (np.array([[0], [1]]), hosted_gpu.take([[0], [1]])):
        out[1, -tail:] = 0
        wf.noise(tokens, 0.01, size=out.shape[:2], rng=0, dtype=np.float32)
        results.append(out[1, -tail:].copy())
    assert (results[0][:, 1] > 0.8).all()
    assert len(np.unique(results[0][:, 0])) > tail - 5
    np.testing.assert_allclose(*results, rtol=1e-4)


def test_a_launch_too_large_for_one_grid_is_split(hosted_gpu, monkeypatch):
    monkeypatch.setattr(gpu_launch, "MOST_BLOCKS", 2)
    tokens = np.arange(300) % 4
    np.testing.assert_allclose(WF.noise(hosted_gpu.take(tokens), 0.1, rng=0).get(), WF.noise(tokens, 0.1, rng=0))


def test_both_back_ends_take_the_same_arguments():
    for name in ("draw_points", "euler_points", "draw_counts", "read_panels"):
        codes = [getattr(loops, name).__code__ for loops in (cpu_loops, gpu_loops)]
        assert len({code.co_varnames[: code.co_argcount] for code in codes}) == 1


def test_what_is_missing_is_named(hosted_gpu, monkeypatch):
    runtime = hosted_gpu.xp.cuda.runtime
    assert gpu.describe()["card"] == "host emulation"

    def no_device():
        raise runtime.CUDARuntimeError(100)

    monkeypatch.setattr(runtime, "getDeviceCount", no_device)
    with pytest.raises(gpu.Unavailable, match="no NVIDIA card"):
        gpu.card()
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: 0)
    with pytest.raises(gpu.Unavailable, match="driver is missing"):
        gpu.card()
    monkeypatch.undo()
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(gpu.Unavailable, match="CuPy is missing"):
        gpu.card()


@pytest.mark.gpu
def test_tensors_stay_in_order_on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        tokens = torch.zeros(10**6, dtype=torch.int64, device="cuda")
        torch.cuda._sleep(10**8)
        tokens += 2
        x = WF.noise(tokens, 1e-3, dtype=torch.float32)
        assert x.is_cuda
        assert x[:, 2].min().item() > 0.9


@pytest.mark.gpu
def test_more_than_two_to_the_31_values_on_a_card():
    card = gpu.card()
    if card.xp.cuda.Device().mem_info[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of free memory on the card")
    x = WF.noise(card.take([[0], [3]]), 1e-3, size=(2, 2**28 + 1000), dtype=np.float32)
    assert float(x[0, :, 0].min()) > 0.9
    assert float(x[1, :, 3].min()) > 0.9
