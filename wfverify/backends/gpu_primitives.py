"""The primitives of `kernels.primitives` on a GPU."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupyx import jit
from cupyx.jit._cuda_types import Scalar, Tuple
from cupyx.jit._internal_types import BuiltinFunc, Data
from numpy import int64, uint32

from wfverify.backends.vector_math import log_series, sine_series
from wfverify.kernels.primitives import LANES, Index, Real, Word

THREADS = 64
WARP = 32
WHOLE_WARP = 0xFFFFFFFF


class InCuda(BuiltinFunc):
    """A function written in CUDA C++. Its arguments are converted to a common type, which its results have too."""

    def __init__(self, name: str, source: str = "", results: int = 1) -> None:
        self.__name__, self._source, self._results = name, source, results

    def call(self, environment: Any, *args: Any) -> Data:
        values = [Data.init(value, environment) for value in args]
        kind = Scalar(np.result_type(*(value.ctype.dtype for value in values)))
        environment.generated.add_code(self._source)
        code = f"{self.__name__}({', '.join(f'({kind})({value.code})' for value in values)})"
        return Data(code, kind if self._results == 1 else Tuple([kind] * self._results))


class KeyBits(BuiltinFunc):
    """A key is a number or, so that a replayed graph can change it, an array of one."""

    def call(self, _environment: Any, key: Data) -> Data:
        return Data(f"{key.code}[0]", key.ctype.child_type) if hasattr(key.ctype, "child_type") else key


class ReadOnly(BuiltinFunc):
    def call(self, environment: Any, array: Data, index: Any) -> Data:
        return Data(f"__ldg(&{array.code}[{Data.init(index, environment).code}])", array.ctype.child_type)


class FromBfloat16(BuiltinFunc):
    def call(self, _environment: Any, bits: Data) -> Data:
        return Data(f"__uint_as_float((unsigned)({bits.code}) << 16)", Scalar(np.float32))


class ShuffleXor(BuiltinFunc):
    """`jit.shfl_xor_sync` takes only a constant mask."""

    def call(self, _environment: Any, mask: Data, value: Data, distance: Data) -> Data:
        return Data(f"__shfl_xor_sync({mask.code}, {value.code}, {distance.code})", value.ctype)


def _polynomial(x: str, coefficients: list[float]) -> str:
    return functools.reduce(
        lambda rest, c: f"(T){float(c)!r} + {x} * ({rest})", coefficients[-2::-1], f"(T){coefficients[-1]}"
    )


def _for_both_floats(template: Callable[[bool], str]) -> str:
    return "\n".join(re.sub(r"\bT\b", "double" if wide else "float", template(wide)) for wide in (False, True))


def _log_source(wide: bool) -> str:
    """As `vector_math.log`, on the 32 bits that hold the exponent."""
    root_half, places = ("0x3FE6A09E", 20) if wide else ("0x3F3504F3", 23)
    return f"""__device__ T positive_log(T x) {{
        int top = {"__double2hiint(x)" if wide else "__float_as_int(x)"};
        int octaves = (top - {root_half}) & -(1 << {places});
        T m = {"__hiloint2double(top - octaves, __double2loint(x))" if wide else "__int_as_float(top - octaves)"};
        T s = {"(m - 1) / (m + 1)" if wide else "__fdividef(m - 1, m + 1)"}, square = s * s;
        return octaves * (T){math.log(2) / 2**places} + s * (2 + square * ({_polynomial("square", log_series(wide))}));
    }}"""


def _sine_source(wide: bool) -> str:
    return f"__device__ T sin_quarter_turns(T t) {{ return t * ({_polynomial('(t * t)', sine_series(wide))}); }}"


MULTIPLY_WORDS = """__device__ STD::pair<unsigned, unsigned> multiply_words(unsigned factor, unsigned word) {
    unsigned high, low;
    asm("{.reg .u64 product; mul.wide.u32 product, %2, %3; mov.b64 {%1, %0}, product;}"
        : "=r"(high), "=r"(low) : "r"(factor), "r"(word));
    return STD::make_pair(high, low);
}"""

QUOTIENT = """__device__ double quotient(double top, double bottom) { return top / bottom; }
__device__ float quotient(float top, float bottom) {
    float result;
    asm("div.full.ftz.f32 %0, %1, %2;" : "=f"(result) : "f"(top), "f"(bottom));
    return result;
}"""

POSITIVE_LOG = InCuda("positive_log", _for_both_floats(_log_source))
"""Half the instructions of CUDA's, for positive normal numbers only."""

SHUFFLE_XOR = ShuffleXor()
WARPS_RESULT = InCuda(
    "warps_result",
    """template <typename T> __device__ T warps_result(T own) {
    __shared__ T results[32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) results[threadIdx.x / 32] = own;
    __syncthreads();
    return results[threadIdx.x & (blockDim.x / 32 - 1)];
}""",
)
"""Each warp of a block offers a value, and lane i of every warp gets that of warp i."""


def lane_index() -> Index:
    return int64(jit.threadIdx.x) & (LANES - 1)


def lane_mask() -> Word:
    """The lanes of this warp that share the item. Those of other items may be in another branch, or have left."""
    if LANES < WARP:
        return uint32((1 << LANES) - 1) << (jit.threadIdx.x & uint32(WARP - LANES))
    else:
        return uint32(WHOLE_WARP)


def sum_lanes(x: Real) -> Real:
    """By a butterfly of shuffles within each warp, and then by another over the warps' results."""
    for step in range(5):
        if 1 << step < LANES:
            x += SHUFFLE_XOR(lane_mask(), x, 1 << step)
    if LANES > WARP:
        x = WARPS_RESULT(x)
        for step in range(5):
            if WARP << step < LANES:
                x += SHUFFLE_XOR(lane_mask(), x, 1 << step)
    return x


def max_lanes(x: Real) -> Real:
    for step in range(5):
        if 1 << step < LANES:
            x = max(x, SHUFFLE_XOR(lane_mask(), x, 1 << step))
    if LANES > WARP:
        x = WARPS_RESULT(x)
        for step in range(5):
            x = max(x, SHUFFLE_XOR(lane_mask(), x, 1 << step))
    return x


def sync_lanes() -> None:
    if LANES > WARP:
        jit.syncthreads()
    elif LANES > 1:
        jit.syncwarp(mask=lane_mask())


def worker() -> Index:
    return int64(jit.blockIdx.x) * THREADS + int64(jit.threadIdx.x)


def workers() -> Index:
    return int64(jit.gridDim.x) * THREADS


PRIMITIVES = {
    **{name: getattr(cupy, name) for name in ("exp", "exp2", "expm1", "floor", "log", "log2", "sqrt")},
    "MEMORY_BOUND": True,
    "abs": cupy.absolute,
    "min": InCuda("min"),
    "max": InCuda("max"),
    "sin_quarter_turns": InCuda("sin_quarter_turns", _for_both_floats(_sine_source)),
    "quotient": InCuda("quotient", QUOTIENT),
    "held": np.uint32,
    "multiply_words": InCuda("multiply_words", MULTIPLY_WORDS, results=2),
    "key_bits": KeyBits(),
    "read_only": ReadOnly(),
    "from_bfloat16": FromBfloat16(),
    **{function.__name__: function for function in (lane_index, sum_lanes, max_lanes, sync_lanes, worker, workers)},
}
