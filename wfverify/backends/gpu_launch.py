"""Turn kernels into CUDA C++ with `cupyx.jit`, and launch them."""

import functools
import warnings
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from wfverify.backends import gpu_loops
from wfverify.backends.binding import Binder, Function
from wfverify.backends.gpu_primitives import PRIMITIVES

MOST_BLOCKS = 2**31 - 1
jit._n_functions_upperlimit = max(jit._n_functions_upperlimit, 400)  # Its guard against endless recursion.


def _compile(function: Function, device: bool = True) -> Any:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # It says that it is experimental.
        return jit.rawkernel(mode="numpy", device=device)(function)


_binder = Binder(PRIMITIVES, _compile)


_kernels: dict[tuple[Any, ...], Any] = {}


@functools.cache
def _arrays(kinds: tuple[type, ...]) -> list[int]:
    return [at for at, kind in enumerate(kinds) if issubclass(kind, cupy.ndarray)]


def launch(
    entry: Function,
    start: int,
    stop: int,
    args: tuple[Any, ...],
    dtype: np.dtype,
    gpu: int,
    cost: int,
    **constants: Any,
) -> None:
    """Queue the entry point on the current stream."""
    further, items, tile_bytes = gpu_loops.specialise(entry, args, dtype, constants, cost)
    constants |= further
    # CuPy compiles apart for each GPU, and for arrays over 2 GiB, which it indexes with 64 bits.
    kinds = tuple(map(type, args))
    key = (entry, dtype, gpu, kinds, *constants.items(), *[at for at in _arrays(kinds) if args[at].nbytes > 2**31])
    for first in range(start, stop, MOST_BLOCKS * items):
        end = min(stop, first + MOST_BLOCKS * items)
        call = ((-((first - end) // items),), (further["THREADS"],), (first, end, *args), tile_bytes)
        if key in _kernels:
            _kernels[key](*call)
        else:
            kernel = _compile(_binder.bind(entry, dtype, **constants), device=False)
            kernel(*call)
            # It would work out the types again at each call, in about 100 µs, so keep the function that it compiled.
            [(_kernels[key], _cooperative)] = kernel._cache.values()
