"""A GPU as a device: its arrays, its stream, and what it is. CuPy loads only when one is asked for."""

import functools
import shutil
import subprocess
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wfverify.backends.binding import DOUBLE, Function
from wfverify.backends.device import HOST, Device
from wfverify.backends.libraries import PLAIN, Library, owner_of
from wfverify.kernels.primitives import Array, Key

LANES_BY_LENGTH = ((8192, 512), (2048, 128), (32, 32), (0, 1))
"""From rows of this length on, so many threads share one."""
FULL_GRID = 2**18  # Threads that fill a large GPU.
LONGEST_LAUNCH = 10**11  # In the units of `Device.run`: a few tenths of a second.

_resident: dict[tuple[int, int], Array] = {}
_captured: dict[int, NDArray[Any]] = {}
"""Tables that a CUDA graph reads. Nothing tells us when a graph is destroyed, so they are never freed."""
_REPLAYS = np.zeros(1, np.uint64)  # Each GPU counts in its own copy.


class Unavailable(ValueError):
    """CuPy, the driver or the GPU is missing."""


def load_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise Unavailable(f"CuPy is missing: install wfverify with its extra cuda12 or cuda13 ({error})") from None
    return cupy


@functools.cache
def _modules() -> tuple[Any, Any, Any]:
    cupy = load_cupy()
    from wfverify.backends import gpu_launch, gpu_loops

    return cupy, gpu_loops, gpu_launch


@functools.cache
def _key_maker() -> Any:
    code = "key = captured ? seed + atomicAdd((unsigned long long*)&replays[0], 1ULL) + 1 : seed"
    arguments = "uint64 seed, bool captured, raw uint64 replays"
    return load_cupy().ElementwiseKernel(arguments, "uint64 key", code, "make_key")


@functools.cache
def _keys_among(entry: Function) -> list[int]:
    """Which of an entry point's arguments are keys, counted from after `start` and `stop`."""
    names = entry.__code__.co_varnames[2 : entry.__code__.co_argcount]
    return [at for at, name in enumerate(names) if name.endswith("key")]


class Gpu(Device):
    """Inside its `with` block the GPU is current, and so are the stream and the memory of the caller's library.

    Work is therefore queued in order with the caller's own, and memory is reused only on the stream that had it. All
    of a call's validation shares one flag, which the host reads once, before anything leaves the call.
    """

    is_gpu = True
    index: int
    launches = 0
    """In this process, on any GPU."""

    def __init__(self, index: int, library: Library = PLAIN) -> None:
        super().__init__(library)
        self.xp, self.loops, self._launcher = _modules()
        self.index = index
        self._flag: Array | None = None
        self._explanations: list[Callable[[], Any]] = []
        self._entered: list[tuple[Any, ...]] = []

    def __enter__(self) -> Self:
        contexts = (self.xp.cuda.Device(self.index), *self.library.lending(self.index))
        for context in contexts:
            context.__enter__()
        self._entered.append(contexts)
        return self

    def __exit__(self, kind: object = None, *_error: object) -> None:
        try:
            if kind is None:
                self._read_flag()
        finally:
            for context in reversed(self._entered.pop()):
                context.__exit__(None, None, None)

    @property
    def capturing(self) -> bool:
        return not self.waits and self.xp.cuda.get_current_stream().is_capturing()

    def take(self, value: Any, dtype: DTypeLike | None = None) -> Array:
        array = self.take_nearby(value, dtype)
        if not isinstance(array, np.ndarray):
            return array
        if array.size == 1:  # The number travels as a kernel's argument, which a graph records.
            return self.xp.full(array.shape, array.item(), array.dtype)
        if self.capturing:
            raise ValueError("a CUDA graph cannot copy from the host: put every array of the step on the GPU")
        return self.xp.asarray(array)

    def take_nearby(self, value: Any, dtype: DTypeLike | None = None) -> Array:
        if not isinstance(value, self.xp.ndarray):
            library = owner_of(value)
            if library.gpu_of(value) is None:
                return HOST.take(value, dtype)
            value = library.to_cupy(value, library is self.library)
        if value.flags.c_contiguous and (dtype is None or value.dtype == dtype) and value.data.device_id == self.index:
            return value
        return self.xp.asarray(value, dtype, order="C")

    def give(self, array: Array, mask: Array | None = None) -> Any:
        result = super().give(array, mask)
        self._read_flag()
        return result

    def host(self, array: Array) -> NDArray[Any]:
        self._read_flag()
        return self.xp.asnumpy(array)

    def flag(self) -> Array:
        if not self.waits:
            return super().flag()
        if self._flag is None:
            self._flag = self.xp.zeros(1, np.int32)
        return self._flag

    def _copy(self, flag: Array) -> Array:
        copy = self.xp.empty(1, np.int32)
        copy.data.copy_from_device_async(flag.data, flag.nbytes)  # `copy` would launch a kernel.
        return copy

    def raise_if(self, flag: Array, explain: Callable[[], Any], now: bool = False) -> None:
        if self.waits:
            self._explanations.append(explain)
            if now:
                self._read_flag()

    def holds(self, good: Array) -> bool:
        if (verdict := super().holds(good)) is False:
            self._read_flag()  # An earlier argument's error comes first, as on the host.
        return verdict

    def _read_flag(self) -> None:
        flag, explanations, self._flag, self._explanations = self._flag, self._explanations, None, []
        if flag is not None and flag.get()[0]:
            for explain in explanations:
                explain()

    def resident(self, table: Array) -> Array:
        if not isinstance(table, np.ndarray):
            return table
        key = (id(table), self.index)
        if key not in _resident:
            if self.capturing and table.size:
                raise ValueError(
                    "a CUDA graph cannot copy tables: run the step once under no_wait just before capturing"
                )
            # Any stream may read it, so the copy is waited for, and it stays out of the pool, whose frees do not wait.
            with self.xp.cuda.using_allocator(None):
                _resident[key] = self.xp.asarray(table, blocking=True) if table.size else self.xp.empty(0, table.dtype)
            weakref.finalize(table, _resident.pop, key, None)
        if table.size and self.capturing:
            _captured[id(table)] = table
        return _resident[key]

    def lanes(self, letters: int) -> int:
        return next(lanes for least, lanes in LANES_BY_LENGTH if letters >= least)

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
        for at in () if self.waits else _keys_among(entry):
            args = (*args[:at], self._for_replays(args[at]), *args[at + 1 :])
        # A wait for a kernel does not hear Ctrl-C, so long work is launched in parts, each waited for.
        part = max(LONGEST_LAUNCH // max(cost, 1) // FULL_GRID, 1) * FULL_GRID if self.waits else max(count, 1)
        for start in range(0, count, part):
            if start:
                self.xp.cuda.get_current_stream().synchronize()
            Gpu.launches += 1
            stop = min(start + part, count)
            self._launcher.launch(
                entry, start, stop, args, dtype, self.index, cost, from_letters=from_letters, **constants
            )

    def _for_replays(self, key: Key) -> Array:
        """A key from the host goes into an array, to which each replay of a graph adds a different count.

        Outside a capture the same kernels run, so that a warm-up compiles them: loading one would spoil a capture.
        """
        if isinstance(key, self.xp.ndarray):
            return key
        return _key_maker()(key, self.capturing, self.resident(_REPLAYS), size=1)


def current() -> Gpu:
    """CuPy's current GPU. Raises `Unavailable`, naming what is missing."""
    runtime = load_cupy().cuda.runtime
    if runtime.driverGetVersion() == 0:
        raise Unavailable("the NVIDIA driver is missing: CuPy is installed, but finds no driver")
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        missing = "GPU" if "NoDevice" in str(error) else "driver that suits this CuPy"
        raise Unavailable(f"no NVIDIA {missing} was found ({error})") from None
    return Gpu(runtime.getDevice())


def describe() -> dict[str, Any]:
    """The current GPU, its driver and power limit, and the versions of the libraries that drive it."""
    device = current()
    cuda = device.xp.cuda

    def dotted(version: int) -> str:
        return f"{version // 1000}.{version % 1000 // 10}"

    release, watts = _ask_driver(cuda.Device(device.index).pci_bus_id)
    return {
        "card": cuda.runtime.getDeviceProperties(device.index)["name"].decode(),
        "driver": f"{release} (CUDA {dotted(cuda.runtime.driverGetVersion())})",
        "power_limit_watts": watts,
        "versions": {"cupy": device.xp.__version__, "cuda_runtime": dotted(cuda.runtime.runtimeGetVersion())},
    }


def _ask_driver(bus: str) -> tuple[str, float | None]:
    """The release and the power limit, which only nvidia-smi knows. Containers may lack it, and laptops the limit."""
    if shutil.which("nvidia-smi") is None:
        return "unknown release", None
    query = ["nvidia-smi", f"--id={bus}", "--query-gpu=driver_version,power.limit", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if answer.returncode:
        return "unknown release", None
    release, limit = answer.stdout.strip().split(", ")
    return release, float(limit) if limit[0].isdigit() else None
