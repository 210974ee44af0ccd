"""The device on which a call runs. Results stay there, in the kind of array that the caller gave."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wfverify.backends import cpu, cpu_loops, libraries
from wfverify.backends.binding import DOUBLE, Function
from wfverify.backends.keys import KeyStream
from wfverify.backends.libraries import PLAIN, Library, owner_of
from wfverify.kernels import validation
from wfverify.kernels.primitives import Array

RowFilter = tuple[Array, Array]


class _Mode(threading.local):
    """Thread-local, as PyTorch's own modes are, since `torch.compile` cannot trace a context variable."""

    waits = True


mode = _Mode()


@contextmanager
def waiting(waits: bool) -> Iterator[None]:
    """Inside this block, calls read values back to validate them, or do not."""
    before, mode.waits = mode.waits, waits
    try:
        yield
    finally:
        mode.waits = before


def no_wait() -> AbstractContextManager[None]:
    """Inside this block a training step never waits for the GPU, so it can be captured in a CUDA graph.

    Values are then not read back to be checked. If any is bad, the call's whole result is NaN (-1 where it is
    integers), and so is all that follows from it. A replay of a captured step draws afresh.

    Examples
    --------
    >>> import wfverify
    >>> with wfverify.no_wait():
    ...     wfverify.WrightFisher(2.0, [0.5, 0.5]).noise([7], 0.1)
    array([[nan, nan]])
    """
    return waiting(False)


@functools.cache
def _empty(dtype: Any) -> NDArray[Any]:
    return np.empty(0, dtype)


class Device:
    """The host, for one call. `gpu.Gpu` is the same on a GPU. Use it in a `with` block."""

    xp: Any = np
    loops: Any = cpu_loops
    is_gpu = False
    index: int | None = None
    """Of the GPU."""

    def __init__(self, library: Library = PLAIN) -> None:
        self.library = library
        self.waits = mode.waits
        self.unread: Array | None = None
        """A flag for bad input that the host will not read. If it is set, every result is NaN."""
        self._inherited = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        return None

    @property
    def capturing(self) -> bool:
        """Whether the work is being recorded in a CUDA graph."""
        return False

    @property
    def usual_float(self) -> type:
        return self.library.usual_float

    def no_gradient(self) -> ExitStack:
        """For every library that is loaded: a predictor may use another than its arguments'."""
        stack = ExitStack()
        for library in libraries.loaded():
            stack.enter_context(library.no_gradient())
        return stack

    def take(self, value: Any, dtype: DTypeLike | None = None) -> Array:
        """A contiguous array of `xp`. It may share the caller's memory, so never write to it."""
        return np.asarray(owner_of(value).export(value), dtype, order="C")

    def take_nearby(self, value: Any, dtype: DTypeLike | None = None) -> Array:
        """As `take`, but what is on the host stays there, where checking it needs no wait for a GPU."""
        return self.take(value, dtype)

    def give(self, array: Array, mask: Array | None = None) -> Any:
        """A result, as the caller's kind of array. The rows where the mask is False are zeroed in place."""
        flag = self.unread if self.is_gpu or (self.unread is not None and self.unread[0]) else None
        if mask is not None or flag is not None:
            array = self.take(array)
            self.fill_rows(array, mask, 0.0, flag)
        return self.library.wrap(array)

    def host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def seeded(self, rng: Any, otherwise: Library = PLAIN) -> Any:
        """The caller's `rng`. With none, keys from the library's default generator for this device, if it has one.

        `otherwise` is the library to ask if the call's own arrays are NumPy's or CuPy's.
        """
        library = otherwise if self.library is PLAIN else self.library
        if rng is None and (seed := library.default_seed(self.index)) is not None:
            rng = KeyStream(seed)
        if isinstance(rng, KeyStream) and owner_of(rng.seed) is not PLAIN:
            return KeyStream(self.take(rng.seed).view(np.uint64) if self.is_gpu else int(rng.seed))
        return rng

    def flag(self) -> Array:
        """For a kernel of `kernels.validation` to set. Pass it to `raise_if` afterwards."""
        if self.waits:
            return np.zeros(1, np.int32)
        if self.unread is None or self._inherited:
            self.unread = self.xp.zeros(1, np.int32) if self.unread is None else self._copy(self.unread)
            self._inherited = False
        return self.unread

    def _copy(self, flag: Array) -> Array:
        return flag.copy()

    def inherit(self, flag: Array) -> None:
        """Start from an earlier call's unread flag, which this call will not change."""
        self.unread, self._inherited = flag, True

    def raise_if(self, flag: Array, explain: Callable[[], Any], now: bool = False) -> None:
        """If the flag is set, call `explain`, which raises the error if its own input was the bad one.

        A GPU puts that off to the end of the call, unless `now` says that no harmless copy was made.
        """
        if self.waits and flag[0]:
            explain()

    def holds(self, good: Array) -> bool:
        """Whether all of `good` is true. Under `no_wait` it is taken to be, and flags the results if it is not."""
        if not isinstance(good, np.ndarray | np.bool_):  # CuPy's `all` compiles for seconds at each new size.
            flag = self.xp.zeros(1, np.int32) if self.waits else self.flag()
            self.run(validation.validate_all, good.size, (self.take(good).ravel(), flag), 1)
            return not (self.waits and flag.get()[0])
        if not (verdict := bool(good.all())) and not self.waits:
            self.flag().fill(1)
        return verdict or not self.waits

    def replace_invalid(self, good: Array, values: Array, harmless: Any) -> Array:
        """After `holds`: values that a kernel can safely be given."""
        return values if self.waits else np.where(good, values, harmless)

    def fill_rows(self, array: Array, mask: Array | None, hidden: float, flag: Array | None = None) -> None:
        """Write `hidden` in the rows where the mask is False. If the flag is set, write NaN or −1 everywhere."""
        rows = array.size // max((array.shape or (1,))[-1], 1) if mask is None else mask.size
        if array.size:
            invalid = np.nan if array.dtype.kind == "f" else -1.0
            args = (self.optional(mask, np.bool_), hidden, self.optional(flag, np.int32), invalid, array)
            self.run_rows(validation.fill_rows, rows, array.size // rows, args, array.dtype)

    def row_filter(self, mask: Array | None) -> RowFilter:
        """The mask and the unread flag, for a call's last kernel to do the work of `fill_rows` in place of `give`."""
        flag, self.unread = self.unread, None
        return self.optional(mask, np.bool_), self.optional(flag, np.int32)

    def no_filter(self) -> RowFilter:
        return self.absent(np.bool_), self.absent(np.int32)

    def absent(self, dtype: Any) -> Array:
        """An empty array, which tells a kernel that an argument is left out."""
        return self.resident(_empty(dtype))

    def optional(self, array: Array | None, dtype: Any) -> Array:
        return self.absent(dtype) if array is None else array

    def resident(self, table: NDArray[Any]) -> Array:
        """A table that never changes, kept here for as long as it lives on the host."""
        return table

    def run(
        self,
        entry: Function,
        count: int,
        args: tuple[Any, ...],
        cost: int,
        dtype: np.dtype = DOUBLE,
        from_letters: bool = True,
        **constants: Any,
    ) -> None:
        """Run an entry point over `count` items. `dtype` and the constants must determine the types of `args`."""
        cpu.run(entry, count, args, cost, dtype, from_letters, **constants)

    def lanes(self, letters: int) -> int:
        """How many threads share a row of this length."""
        return 1

    def run_rows(
        self,
        entry: Function,
        rows: int,
        letters: int,
        args: tuple[Any, ...],
        dtype: Any,
        cost: int = 1,
        **constants: Any,
    ) -> None:
        """Call `entry(start, stop, letters, *args)` with `lanes(letters)` threads a row. Arrays are passed flat."""
        kind, lanes = self.xp.ndarray, self.lanes(letters)
        flat = [value.ravel() if isinstance(value, kind) and value.ndim != 1 else value for value in args]
        self.run(
            entry, rows * lanes, (letters, *flat), letters * cost // lanes, np.dtype(dtype), LANES=lanes, **constants
        )


HOST = Device()
