"""The emulated GPU computes what NumPy does, counts what it runs, and refuses what a GPU would."""

import cupy
import numpy as np
import pytest
from support.cuda_on_host import bounds_checked, counting

from wfverify.backends import gpu

COPY = cupy.RawKernel(
    'extern "C" __global__ void copy(double* x, double* y, int step) { y[threadIdx.x * step] = 3 * x[threadIdx.x]; }',
    "copy",
)


def test_cupy_gives_what_numpy_does(card):
    x = np.random.default_rng(0).normal(size=(7, 90))
    for call in (
        lambda a: np.log1p(np.exp(a)).sum(1),
        lambda a: a.cumsum(1).argsort(1),
        lambda a: (a @ a.T).astype(np.float32),
    ):
        np.testing.assert_allclose(call(card.take(x)).get(), call(x), rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "routine"),
    [
        (lambda xp, a: a.sum(), "cub_reduce"),
        (lambda xp, a: a.max(1, keepdims=True), "cub_reduce"),
        (lambda xp, a: a.T.min(0), "cub_reduce"),
        (lambda xp, a: a[1].argmax(), "cub_reduce"),
        (lambda xp, a: a.T.argmin(keepdims=True), "cub_reduce"),
        (lambda xp, a: a[2] @ a[2], "cub_reduce"),
        (lambda xp, a: a.cumsum(), "cub_scan"),
        (lambda xp, a: xp.bincount(a[1].astype(int), minlength=9), "cub_histogram"),
        (lambda xp, a: (a < 9).all(), "cupy_cub_all_pass1"),
        (lambda xp, a: (a < 9)[1:].all(), "cupy_cub_all_pass1"),
    ],
)
def test_cupy_uses_cub_as_it_does_by_default(card, call, routine):
    """With ties and a NaN. On a real GPU this compares NumPy, which stands in for some of CUB, with CUB itself."""
    x = np.random.default_rng(0).integers(5, size=(3, 40)).repeat(2, axis=1).astype(np.float32)
    x[0, 77] = np.nan
    with counting() as counts:
        result = call(cupy, card.take(x))
    np.testing.assert_array_equal(result.get(), call(np, x), strict=True)
    if gpu.describe()["card"] == "host emulation":
        assert routine in [launch.name for launch in counts.launches]


def test_parts_of_a_warp_meet_apart(card):
    source = """extern "C" __global__ void swap(int* x) {
        int lane = threadIdx.x;
        for (int turn = 0; turn < lane / 8; turn++) x[lane] = __shfl_xor_sync(0xFFu << (lane & 24), x[lane], 1);
        __syncthreads();
    }"""
    x, lanes = card.take(np.arange(32), np.int32), np.arange(32)
    cupy.RawKernel(source, "swap")((1,), (32,), (x,))
    np.testing.assert_array_equal(x.get(), lanes ^ (lanes // 8 % 2))


@pytest.mark.parametrize(("barrier", "right"), [("__syncthreads()", True), ("__syncwarp()", False)])
def test_a_missing_barrier_between_warps_shows(hosted_gpu, barrier, right):
    source = f"""extern "C" __global__ void turn(int* x, int* y) {{
        x[threadIdx.x] = 1;
        {barrier};
        y[threadIdx.x] = x[63 - threadIdx.x];
    }}"""
    x, y = cupy.zeros((2, 64), np.int32)
    cupy.RawKernel(source, "turn")((1,), (64,), (x, y))
    assert y.get().all() == right


def test_work_and_waits_are_counted(hosted_gpu):
    x, y = cupy.ones(32), cupy.ones(64)
    for step, scattered in ((1, 0), (2, 31)):
        with counting() as counts:
            COPY((1,), (32,), (x, y, np.int32(step)))
            assert float(y[0]) == 3
        assert (counts.fp64, counts.loads_and_stores, counts.scattered_stores) == (32, 64, scattered)
        assert (counts.waits, counts.bytes_to_host, [launch.name for launch in counts.launches]) == (1, 8, ["copy"])


def test_a_write_outside_the_arrays_is_caught(hosted_gpu):
    with bounds_checked():
        x = cupy.ones(32)
        COPY((1,), (32,), (x, x, np.int32(1)))
        with pytest.raises(Exception, match="ILLEGAL_ADDRESS"):
            COPY((1,), (32,), (x, x, np.int32(2)))


def test_a_graph_runs_only_when_replayed(card):
    x = cupy.ones(32)
    COPY((1,), (32,), (x, x, np.int32(1)))
    x.sum()
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        COPY((1,), (32,), (x, x, np.int32(1)))
        total = x.sum()
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        assert (float(x[0]), float(total)) == (27, 27 * 32)
