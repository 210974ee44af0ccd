"""NumPy in place of the machine code that CuPy calls: Thrust's sorts, CUB's device-wide routines, cuBLAS's products.

CuPy itself still decides which arrays and dtypes go to them.
"""

import ctypes
import functools
import importlib
import math

import cupy
import cupy_backends.cuda.libs
import numpy as np
from cupy.cuda import cub, thrust

from support.cuda_on_host import device, runtime

CUDA_TYPES = {0: np.dtype(np.float32), 1: np.dtype(np.float64), 2: np.dtype(np.float16)}
OPERATIONS = {
    cub.CUPY_CUB_SUM: np.add,
    cub.CUPY_CUB_PROD: np.multiply,
    cub.CUPY_CUB_MIN: np.minimum,
    cub.CUPY_CUB_MAX: np.maximum,
    cub.CUPY_CUB_CUMSUM: np.add,
    cub.CUPY_CUB_CUMPROD: np.multiply,
}
SEARCHES = {cub.CUPY_CUB_ARGMIN: np.argmin, cub.CUPY_CUB_ARGMAX: np.argmax}


def array_at(address, shape, dtype):
    memory = (ctypes.c_char * (math.prod(shape) * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)


def sort(dtype, values, _keys, shape, descending=False):
    assert not descending
    runtime.queue(array_at(values, shape, dtype).sort)


def argsort(dtype, order, values, _keys, shape, descending=False):
    assert not descending
    order, values = array_at(order, shape, np.int64), array_at(values, shape, dtype)
    runtime.queue(lambda: np.copyto(order, values.argsort(stable=True)))


def view(array):
    """Of a CuPy array that is contiguous in either order."""
    if array.flags.c_contiguous:
        return array_at(array.data.ptr, array.shape, array.dtype)
    assert array.flags.f_contiguous
    return view(array.T).T


def launch(name, target, compute):
    """It counts as one launch, whose threads and instructions are unknown. Like a GPU, it warns of nothing."""
    stream, result = cupy.cuda.get_current_stream().ptr, view(target)
    device.count(launches=[device.Launch(name, 0, runtime.state.device, stream)])
    runtime.queue(np.errstate(all="ignore")(lambda: np.copyto(result, compute())))
    return target


def reduce(x, operation, axes, _other_axes, out=None, keepdims=False, _segment_length=None):
    """As in NumPy, a NaN wins, and the first of equals. Sums keep the dtype of `x`."""
    if operation in SEARCHES:
        compute = functools.partial(SEARCHES[operation], view(x), keepdims=keepdims)
    else:
        compute = functools.partial(OPERATIONS[operation].reduce, view(x), axes, x.dtype, keepdims=keepdims)
    if not x.size:
        compute()  # Only a sum or a product may be of nothing.
    shape = [1 if axis in axes else length for axis, length in enumerate(x.shape) if keepdims or axis not in axes]
    order = "C" if x.flags.c_contiguous else "F"
    result = launch("cub_reduce", cupy.empty(shape, np.int64 if operation in SEARCHES else x.dtype, order), compute)
    if out is None:
        return result
    cupy.copyto(out, result, "unsafe")
    return out


def scan(x, operation):
    return launch("cub_scan", x, functools.partial(OPERATIONS[operation].accumulate, view(x), dtype=x.dtype))


def histogram(x, counts, edge_count):
    """Only as `bincount` calls it, with the edges 0, 1, 2 and so on."""
    x = cupy.ascontiguousarray(x)
    return launch("cub_histogram", counts, functools.partial(np.bincount, view(x), minlength=edge_count - 1))


def matrices(address, kind, pitch, stride, count, rows, columns, transposed):
    """cuBLAS keeps them by columns."""
    dtype = CUDA_TYPES[kind]
    steps = (stride, pitch, 1) if transposed else (stride, 1, pitch)
    first = array_at(address, (1,), dtype)
    return np.lib.stride_tricks.as_strided(first, (count, rows, columns), [step * dtype.itemsize for step in steps])


def multiply_batches(_handle, a_transposed, b_transposed, m, n, k, _alpha, *rest):
    """Each operand is an address, a type, a pitch and a stride. CuPy's products have α = 1 and β = 0."""
    a, b, c, count = rest[0:4], rest[4:8], rest[9:13], rest[13]
    left, right = matrices(*a, count, m, k, a_transposed), matrices(*b, count, k, n, b_transposed)
    product = matrices(*c, count, m, n, False)
    runtime.queue(lambda: np.copyto(product, left @ right))


def multiply(*arguments):
    multiply_batches(*arguments[:10], 0, *arguments[10:13], 0, *arguments[13:17], 0, 1)


@functools.cache
def replace():
    thrust.sort, thrust.argsort = sort, argsort
    cub.device_reduce = cub.device_segmented_reduce = reduce
    cub.device_scan, cub.device_histogram = scan, histogram
    cublas = cupy_backends.cuda.libs.cublas = importlib.import_module("cupy_backends.cuda.libs.cublas")
    cublas.create = lambda: 1
    cublas.destroy = cublas.setStream = runtime.nothing
    cublas.gemmEx, cublas.gemmStridedBatchedEx = multiply, multiply_batches
