"""Builds and runs kernels, and keeps the counts."""

import ctypes
import functools
import hashlib
import os
import subprocess
import types
from dataclasses import dataclass, field
from pathlib import Path

from support.cuda_on_host import ptx

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "wfverify-cuda-on-host")
EXECUTED = (*ptx.COUNTERS, "scattered_stores")


@dataclass(frozen=True)
class Launch:
    name: str
    threads: int
    device: int
    stream: int
    ptx: str = field(default="", repr=False)
    block_threads: int = 1
    shared_bytes: int = 0
    """Of a block, static and dynamic."""


@dataclass
class Counts:
    instructions: int = 0
    """Of PTX, less moves, summed over the threads."""
    fp64: int = 0
    loads_and_stores: int = 0
    """In global memory."""
    scattered_stores: int = 0
    """Those that a warp cannot coalesce."""
    waits: int = 0
    """Copies to the host, and other synchronisations."""
    bytes_to_host: int = 0
    uploads: int = 0
    launches: list[Launch] = field(default_factory=list)


counters = []
checking = types.SimpleNamespace(value=False)


def count(**amounts):
    for counts in counters:
        for name, amount in amounts.items():
            setattr(counts, name, getattr(counts, name) + amount)


def built(recipe, source, *flags):
    """The library of `source()`, which `recipe` determines."""
    library = CACHE / f"{hashlib.sha256(recipe.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = library.with_suffix(f".{os.getpid()}")
        command = ["gcc", "-xc", "-w", "-pipe", "-shared", "-fPIC", *flags, "-", "-o", unfinished, "-lm"]
        subprocess.run(command, input=source(), text=True, check=True)
        unfinished.rename(library)
    return library


@functools.cache
def grid():
    source = (HERE / "grid.c").read_text()
    return ctypes.PyDLL(built(source, lambda: source, "-O2"), ctypes.RTLD_GLOBAL)  # The GIL guards its globals.


@functools.cache
def translator():
    return [(HERE / name).read_text() for name in ("kernel.h", "instructions.py", "ptx.py")]


class Kernel:
    def __init__(self, module, name):
        grid()
        header, *_ = translator()
        flags = ("-O0", "-mfma", "-fwrapv", "-ffp-contract=off", "-frounding-math")
        library = built("".join([*translator(), module]), lambda: header + ptx.translate(module), *flags)
        self.name, self.ptx = name, module
        self.entry = ctypes.CDLL(library)[f"entry_{name}"]
        self.parameter_bytes = ptx.parameter_bytes(module, name)
        self.static_shared_bytes = ptx.static_shared_bytes(module)
        self.threads_meet = ptx.threads_meet(module)

    def run(self, sizes, arguments, allocations):
        """`arguments` are bytes, and `sizes` the grid's three and the block's three. False if it left the arrays."""
        library = grid()
        ctypes.c_bool.in_dll(library, "checking").value = checking.value
        if checking.value:
            ends = [end for start, memory in allocations.items() for end in (start, start + memory.size)]
            table = (ctypes.c_uint64 * len(ends))(*ends)
            ctypes.c_void_p.in_dll(library, "allocations").value = ctypes.addressof(table)
            ctypes.c_uint64.in_dll(library, "allocation_count").value = len(allocations)
        pointers = (ctypes.c_char_p * len(arguments))(*arguments)
        library.run_grid(self.entry, pointers, (ctypes.c_uint32 * 6)(*sizes), self.threads_meet)
        count(**{name: ctypes.c_uint64.in_dll(library, name).value for name in EXECUTED})
        return ctypes.c_uint64.in_dll(library, "out_of_bounds").value == 0
