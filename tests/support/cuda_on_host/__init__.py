"""Unmodified CuPy with no GPU: CUDA's calls are answered here, and the PTX that NVRTC makes runs on the host.

It counts what a GPU would execute. It shows nothing of timing or asynchrony, and few races. Its approximate
instructions are exact. NumPy stands in for Thrust, cuBLAS and CUB's precompiled routines; CUB's block reductions run
as PTX. It needs gcc on x86-64 Linux, and CuPy 14.3 or later.
"""

import contextlib
import os

from support.cuda_on_host import device, runtime
from support.cuda_on_host.device import Counts, Launch

__all__ = ["Counts", "Launch", "bounds_checked", "counting", "install", "plugged_in"]


def install():
    """Call this before CuPy is imported. CuPy then finds no driver, except inside `plugged_in`."""
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_CACHE_DIR=str(device.CACHE / "cupy"))
    os.environ["CUPY_NVRTC_USE_PCH"] = "1"  # Halves the time to compile a small kernel.
    runtime.answer_calls()


@contextlib.contextmanager
def plugged_in():
    """Two GPUs are there."""
    from support.cuda_on_host import libraries

    libraries.replace()
    before, runtime.state.plugged_in = runtime.state.plugged_in, True
    try:
        yield
    finally:
        runtime.state.plugged_in = before


@contextlib.contextmanager
def counting():
    """Gives `Counts`, which grow while the block runs."""
    counts = Counts()
    device.counters.append(counts)
    try:
        yield counts
    finally:
        device.counters.pop()


@contextlib.contextmanager
def bounds_checked():
    """A launch fails if its kernel reads or writes outside the arrays, which must be made inside the block."""
    import cupy

    device.checking.value = True
    try:
        with cupy.cuda.using_allocator(None):
            yield
    finally:
        device.checking.value = False
