"""The device that cases run on: waiting for it, its memory, and its threads."""

import sys
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from wfverify import get_threads, set_threads
from wfverify.backends import gpu
from wfverify.backends.device import HOST, Device
from wfverify.checks.context import Device as DeviceName

Call = Callable[[], Any]

CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")


class Skip(Exception):
    """This machine cannot run the case."""


class TimingStage:
    """`folder` is for scratch files. With `device` "gpu" and no GPU, raises `gpu.Unavailable`."""

    def __init__(self, device: DeviceName, folder: Path) -> None:
        self.device, self.folder = device, folder
        self.backend: Device = HOST if device == "cpu" else gpu.current()
        self.xp = self.backend.xp
        self.rng = np.random.default_rng(0)

    def waiting(self, call: Call) -> Call:
        """A call that returns only when the GPU has finished it, on whichever stream."""
        if not self.backend.is_gpu:
            return call
        synchronize = self.xp.cuda.Device().synchronize

        def waited() -> Any:
            result = call()
            synchronize()
            return result

        return waited

    def torch(self) -> tuple[Any, str]:
        """PyTorch, and its name for this device."""
        try:
            import torch
        except ImportError:
            raise Skip("PyTorch is not installed") from None
        if not self.backend.is_gpu:
            return torch, "cpu"
        if not torch.cuda.is_available():
            raise Skip("this PyTorch has no CUDA")
        return torch, f"cuda:{self.xp.cuda.Device().id}"

    def release_memory(self) -> None:
        """CuPy and PyTorch each keep freed blocks, which the other cannot use."""
        if self.backend.is_gpu:
            self.xp.get_default_memory_pool().free_all_blocks()
            if "torch" in sys.modules:
                sys.modules["torch"].cuda.empty_cache()

    def free_bytes(self) -> int:
        if self.backend.is_gpu:
            return self.xp.cuda.Device().mem_info[0]
        free = psutil.virtual_memory().available
        with suppress(OSError, ValueError):  # No such file, or "max".
            free = min(free, int(CONTAINER_MEMORY.read_text()))
        return free

    def peak_bytes(self, call: Call) -> int:
        """The most that one call holds at once on this device, its result included."""
        if self.backend.is_gpu:
            pool = self.xp.cuda.MemoryPool()
            with self.xp.cuda.using_allocator(pool.malloc):
                call()
            return pool.total_bytes()
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def bandwidth(self) -> float | None:
        """Bytes a second. The clock is in kHz and the bus in bits, and the memory transfers twice a cycle."""
        if not self.backend.is_gpu:
            return None
        attributes = self.xp.cuda.Device().attributes
        return 2e3 * attributes.get("MemoryClockRate", 0) * attributes.get("GlobalMemoryBusWidth", 0) / 8 or None


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """For our kernels, and for BLAS and PyTorch if they are loaded."""
    with ExitStack() as stack:
        stack.callback(set_threads, get_threads())
        set_threads(count)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        stack.enter_context(threadpool_limits(count, "blas"))
        yield
