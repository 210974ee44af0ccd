"""Run the CUDA C++ that `cupyx.jit` generates on the host, in place of a launch."""

import ctypes
import functools
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from cupyx.jit import _compile, _cuda_typerules, _cuda_types

from .hosted_arrays import HostedArray, state, unwrap

HEADER = Path(__file__).with_name("cuda_on_host.h").read_text()
SHARED_BYTES = 48 * 1024
DRIVER = """
extern "C" int launch(unsigned blocks, unsigned threads, size_t shared, void** data, long long* lengths) {{
    out_of_bounds = 0;
    gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {{
        met_barrier = false;
        for (bool first : {{true, false}}) {{
            before_barrier = first;
            if (first) std::fill(std::begin(_tile), std::end(_tile), NAN);
            if (first || met_barrier)
                for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {name}({args});
        }}
        for (size_t i = shared / sizeof(_tile[0]); i < std::size(_tile); i++) out_of_bounds |= !isnan(_tile[i]);
    }}
    return out_of_bounds;
}}
"""

launches = []


def argument_type(value, small=True):
    """As `_JitRawKernel.__call__` infers it. CuPy indexes a large array with 64 bits."""
    if isinstance(value, HostedArray):
        assert value.ndim == 1
        assert value.values.flags.c_contiguous
        return _cuda_types.CArray(value.dtype, 1, True, small and value.nbytes < 2**31)
    if not np.isscalar(value):
        raise TypeError(f"{type(value)} is not supported for RawKernel")
    return _cuda_typerules.get_ctype_from_scalar("numpy", value)


def transpile(kernel, kinds):
    return _compile.transpile(kernel._func, ['extern "C"', "__global__"], kernel._mode, kinds, _cuda_types.void)


@functools.cache
def build(kernel, kinds):
    generated = transpile(kernel, kinds)
    code = re.sub(r"#include .*", "", generated.code)
    tile = re.search(r"extern +__shared__ (\w+) (\w+)\[\];", code)
    code = (
        f"static {tile[1]} _tile[{SHARED_BYTES} / sizeof({tile[1]})];\n{code}"
        if tile
        else f"static float _tile[1];\n{code}"
    )
    code = code.replace(tile[0], f"auto {tile[2]} = _tile;") if tile else code
    args = ", ".join(
        f"{kind}{{({kind.child_type}*)data[{i}], lengths[{i}]}}"
        if hasattr(kind, "child_type")
        else f"*({kind}*)data[{i}]"
        for i, kind in enumerate(kinds)
    )
    source = HEADER + code + DRIVER.format(name=generated.func_name, args=args)
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, hashlib.sha256(source.encode()).hexdigest() + ".so")
        command = ["g++", "-x", "c++", "-std=c++17", "-O1", "-shared", "-fPIC", "-o", library, "-"]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.PyDLL(library)  # It keeps the GIL, since the thread's indices are globals.


def launch(kernel, grid, block, args, shared_mem=0):
    assert 0 < grid[0] < 2**31
    assert shared_mem <= SHARED_BYTES
    kinds = tuple(map(argument_type, args))
    launches.append((kernel, args, state.device, state.stream))
    values = [np.asarray(unwrap(value), kind.dtype) for value, kind in zip(args, kinds, strict=True)]
    data = (ctypes.c_void_p * len(args))(*(value.ctypes.data for value in values))
    lengths = (ctypes.c_longlong * len(args))(*(value.size for value in values))
    if build(kernel, kinds).launch(grid[0], block[0], ctypes.c_size_t(shared_mem), data, lengths):
        raise IndexError(f"{kernel.__name__} went outside an array")
