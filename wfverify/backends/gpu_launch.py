"""Turn kernels into CUDA C++ with `cupyx.jit`, and launch them."""

import functools
import warnings
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from . import gpu_loops
from .binding import Binder, Function

PRIMITIVES = {
    **{name: getattr(cupy, name) for name in ("exp", "exp2", "expm1", "floor", "log", "log2", "sin", "sqrt")},
    "abs": cupy.absolute,
    "worker": gpu_loops.worker,
    "workers": gpu_loops.workers,
}
MOST_BLOCKS = 2**31 - 1


def _compile(function: Function, device: bool = True) -> Any:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # It says that it is experimental.
        return jit.rawkernel(mode="numpy", device=device)(function)


_binder = Binder(PRIMITIVES, _compile)


@functools.cache
def kernel(entry: Function, dtype: np.dtype, from_letters: bool) -> Any:
    return _compile(_binder.bind(entry, dtype, from_letters), device=False)


def launch(entry: Function, start: int, stop: int, args: tuple[Any, ...], dtype: np.dtype, from_letters: bool) -> None:
    """Queue the entry point on the current stream, with a thread for each item."""
    tile_bytes = 0
    if entry in gpu_loops.TILED:
        tile_bytes = gpu_loops.THREADS * gpu_loops.tile_pitch(args[-1].size // stop) * dtype.itemsize
    for first in range(start, stop, MOST_BLOCKS * gpu_loops.THREADS):
        end = min(stop, first + MOST_BLOCKS * gpu_loops.THREADS)
        blocks = -((first - end) // gpu_loops.THREADS)
        kernel(entry, dtype, from_letters)((blocks,), (gpu_loops.THREADS,), (first, end, *args), tile_bytes)
