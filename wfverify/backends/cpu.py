"""Compile kernels with Numba, keep them in its disk cache, and run them on threads."""

import functools
import math
import operator
import sys
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache

from wfverify.backends import threads, vector_math
from wfverify.backends.binding import DOUBLE, Binder, Function, file_digest

PRIMITIVES = {
    "log": vector_math.log,
    "exp": vector_math.exp,
    "sin_quarter_turns": vector_math.sin_quarter_turns,
    "open_fraction": vector_math.open_fraction,
    "min": vector_math.lesser,
    "max": vector_math.greater,
    "add": vector_math.add,
    "larger": vector_math.larger,
    "quotient": operator.truediv,
    "abs": abs,
    "expm1": math.expm1,
    "sqrt": math.sqrt,
}
# Fused multiply-adds, but no other fast-math: kernels rely on infinities and on the order of their roundings.
OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}

_entries: dict[tuple[Any, ...], Any] = {}


def _compile_callee(function: Function) -> Any:
    # Scalar kernels are inlined so that the loops over them vectorise. Without its runtime, Numba counts no references.
    scalar = function.__module__.startswith("wfverify.kernels")
    return numba.njit(function, forceinline=scalar, _nrt=False, no_cpython_wrapper=True, **OPTIONS)


_binder = Binder(PRIMITIVES, _compile_callee)


class _DiskCache(FunctionCache):
    """Numba's cache, in which a damaged file or a full disk costs a compilation and stops nothing."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Reading a damaged file can raise nearly anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


class _Notice(event.Listener):
    """Tells someone at a terminal why a first call is slow."""

    def on_start(self, _event: Any) -> None:
        _say_compiling()

    def on_end(self, _event: Any) -> None:
        pass


@functools.cache
def _say_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("wfverify is compiling. That takes a few seconds for each new kind of call, once.", file=sys.stderr)


def _compile_entry(bound: Function, args: tuple[Any, ...]) -> Any:
    bound.__qualname__ += file_digest(__file__)  # This file holds the compiler's options.
    signature = [numba.int64, numba.int64]
    for name, value in zip(bound.__code__.co_varnames[2:], args, strict=False):
        kind = numba.typeof(value)
        signature.append(kind.copy(readonly=not name.startswith("out")) if isinstance(value, np.ndarray) else kind)
    compiled = numba.njit(bound, nogil=True, **OPTIONS)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        compiled._cache = _DiskCache(bound)
    with event.install_listener("numba:compile", _Notice()):
        compiled.compile(tuple(signature))
    compiled.disable_compile()
    return compiled


def run(
    entry: Function,
    count: int,
    args: tuple[Any, ...],
    cost: int,
    dtype: np.dtype = DOUBLE,
    from_letters: bool = True,
    **constants: Any,
) -> None:
    """Run an entry point over `count` items. `dtype` and the constants must determine the types of `args`."""
    key = (entry, dtype, from_letters, *constants.items())
    if (compiled := _entries.get(key)) is None:
        if numba.config.DISABLE_JIT:
            raise RuntimeError("wfverify's kernels run only when compiled: unset NUMBA_DISABLE_JIT")
        compiled = _entries[key] = _compile_entry(_binder.bind(entry, dtype, from_letters, **constants), args)
    threads.parallel_for(lambda start, stop: compiled(start, stop, *args), count, cost)
