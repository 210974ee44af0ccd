"""The calls of CUDA's runtime and driver that CuPy makes. Device memory is the host's, and work is done at once.

Every argument arrives as 64 bits. A call returns an error's code, or nothing.
"""

import atexit
import ctypes
import itertools
import math
import mmap
import os
import sys
import traceback
import types
from ctypes import c_int, c_uint64
from typing import NamedTuple

from support.cuda_on_host import device

VERSION = 12090
HOST_MEMORY, DEVICE_MEMORY = 1, 2
TO_DEVICE, TO_HOST = 1, 2
INVALID_VALUE, ILLEGAL_ADDRESS, NOT_WHILE_CAPTURING, UNKNOWN = 1, 700, 900, 999
ERRORS = {INVALID_VALUE: b"CUDA_ERROR_INVALID_VALUE", ILLEGAL_ADDRESS: b"CUDA_ERROR_ILLEGAL_ADDRESS"}
ERRORS |= {NOT_WHILE_CAPTURING: b"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", UNKNOWN: b"CUDA_ERROR_UNKNOWN"}
MOST_THREADS, MOST_SHARED_BYTES = 1024, 48 * 1024
ATTRIBUTES = {
    1: MOST_THREADS,
    5: 2**31 - 1,  # The grid's three sizes.
    6: 65535,
    7: 65535,
    8: MOST_SHARED_BYTES,
    10: 32,  # Threads in a warp.
    16: 128,  # Multiprocessors.
    36: 1_000_000,  # The memory's clock in kHz, and its width in bits.
    37: 4096,
    39: 1536,  # Threads on a multiprocessor.
    75: 8,  # Compute capability.
    76: 9,
}


class Allocation(NamedTuple):
    size: int
    device: int
    kind: int
    pages: mmap.mmap


state = types.SimpleNamespace(plugged_in=False, device=0, capture=None, waited=False)
allocations = {}
objects = {}
handles = itertools.count(1000)


def put(address, number, kind=c_int):
    kind.from_address(address).value = number


def put_handle(address, thing=None):
    handle = next(handles)
    if thing is not None:
        objects[handle] = thing
    put(address, handle, c_uint64)


def put_text(address, text):
    ctypes.memmove(address, text.encode() + b"\0", len(text) + 1)


def allocate(result, size, kind):
    pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    ctypes.memset(start, 0xFF, min(size, 1 << 24))  # What was never written reads as NaN.
    allocations[start] = Allocation(size, state.device, kind, pages)
    put(result, start, c_uint64)


def free(start):
    allocations.pop(start, None)


def describe_pointer(result, address):
    found = (memory for start, memory in allocations.items() if start <= address < start + memory.size)
    memory = next(found, Allocation(0, -2, 0, None))
    (c_int * 2).from_address(result)[:] = memory.kind, memory.device
    (c_uint64 * 2).from_address(result + 8)[:] = address, 0


def queue(work):
    state.waited = False
    return work() if state.capture is None else state.capture.append(work)


def wait(*_):
    """CuPy synchronises after a copy to the host, and the two are one wait."""
    if state.capture is not None:
        return NOT_WHILE_CAPTURING
    device.count(waits=not state.waited)
    state.waited = False


def copy(target, source, size, direction, _stream=0):
    def work():
        ctypes.memmove(target, source, size)

    if c_int(direction).value != TO_HOST:
        device.count(uploads=c_int(direction).value == TO_DEVICE)
        return queue(work)
    if state.capture is not None:
        return NOT_WHILE_CAPTURING
    work()
    device.count(waits=1, bytes_to_host=size)
    state.waited = True


def fill(target, byte, size, _stream=0):
    def work():
        ctypes.memset(target, byte & 0xFF, size)

    return queue(work)


def launch(function, *arguments):
    *sizes, shared_bytes = (argument & 0xFFFFFFFF for argument in arguments[:7])
    kernel, stream = objects[function], arguments[7]
    block_threads, shared_bytes = math.prod(sizes[3:]), shared_bytes + kernel.static_shared_bytes
    fits = sizes[0] < 2**31 and max(sizes[1:3]) <= 65535 and block_threads <= MOST_THREADS
    if not (fits and min(sizes) > 0 and shared_bytes <= MOST_SHARED_BYTES):
        return INVALID_VALUE
    addresses = (c_uint64 * len(kernel.parameter_bytes)).from_address(arguments[8])
    values = list(map(ctypes.string_at, addresses, kernel.parameter_bytes))
    record = device.Launch(kernel.name, math.prod(sizes), state.device, stream, kernel.ptx, block_threads, shared_bytes)
    device.count(launches=[record])
    return queue(lambda: None if kernel.run(sizes, values, allocations) else ILLEGAL_ADDRESS)


def begin_capture(_stream, _mode):
    state.capture = []


def end_capture(_stream, graph):
    put_handle(graph, state.capture)
    state.capture = None


def replay(graph, _stream):
    return max((work() or 0 for work in objects[graph]), default=0)


def set_device(index):
    state.device = c_int(index).value


def describe_device(result, _index):
    ctypes.memset(result, 0, 700)
    put_text(result, "host emulation")
    put(result + 308, 32)  # Threads in a warp.


def describe_memory(free_bytes, all_bytes):
    put(free_bytes, 2**30, c_uint64)
    put(all_bytes, 2**31, c_uint64)


def nothing(*_):
    return None


CALLS = {
    "cudaDriverGetVersion": lambda result: put(result, VERSION if state.plugged_in else 0),
    "cudaRuntimeGetVersion": lambda result: put(result, VERSION),
    "cudaGetDeviceCount": lambda result: put(result, 2),
    "cudaSetDevice": set_device,
    "cudaGetDeviceProperties": describe_device,
    "cudaDeviceGetAttribute": lambda result, name, _index: put(result, ATTRIBUTES.get(c_int(name).value, 0)),
    "cudaDeviceGetPCIBusId": lambda result, _length, index: put_text(result, f"0000:0{c_int(index).value}:00.0"),
    "cudaMemGetInfo": describe_memory,
    "cudaMalloc": lambda result, size: allocate(result, size, DEVICE_MEMORY),
    "cudaHostAlloc": lambda result, size, _flags: allocate(result, size, HOST_MEMORY),
    "cudaPointerGetAttributes": describe_pointer,
    "cudaStreamBeginCapture": begin_capture,
    "cudaStreamEndCapture": end_capture,
    "cudaStreamIsCapturing": lambda _stream, result: put(result, state.capture is not None),
    "cudaGraphLaunch": replay,
    "cuCtxGetCurrent": lambda result: put(result, 1, c_uint64),
    "cuModuleLoadData": lambda result, image: put_handle(result, ctypes.string_at(image).decode()),
    "cuModuleGetFunction": lambda result, module, name: put_handle(
        result, device.Kernel(objects[module], ctypes.string_at(name).decode())
    ),
    "cuFuncGetAttribute": lambda result, name, _function: put(result, MOST_THREADS if c_int(name).value == 0 else 0),
    "cuLaunchKernel": launch,
    "cublasGetVersion": lambda _handle, result: put(result, 120901),
}
for answer, names in {
    lambda result: put(result, state.device): "cudaGetDevice cuCtxGetDevice",
    lambda code, result: put(result, ERRORS[c_int(code).value], ctypes.c_char_p): "cuGetErrorName cuGetErrorString",
    free: "cudaFree cudaFreeHost",
    copy: "cudaMemcpy cudaMemcpyAsync",
    fill: "cudaMemset cudaMemsetAsync",
    wait: "cudaDeviceSynchronize cudaStreamSynchronize cudaEventSynchronize",
    lambda result, graph, *_: put_handle(result, objects[graph]): "cudaGraphInstantiate cudaGraphInstantiateWithFlags",
    lambda result, *_: put_handle(result): "cudaEventCreate cudaEventCreateWithFlags cudaStreamCreate "
    "cudaStreamCreateWithFlags cudaStreamCreateWithPriority",
    nothing: "cudaEventRecord cudaEventRecordWithFlags cudaEventQuery cudaEventDestroy cudaStreamDestroy "
    "cudaStreamWaitEvent cudaGetLastError cudaGraphDestroy cudaGraphExecDestroy cudaGraphUpload cuModuleUnload",
}.items():
    CALLS |= dict.fromkeys(names.split(), answer)


def answer_calls():
    """CuPy finds these functions in the capsules that Cython modules export, so the capsules are replaced."""
    from cuda.bindings import cydriver, cyruntime
    from nvmath.bindings import cycublas

    for exported in (cyruntime.__pyx_capi__, cydriver.__pyx_capi__, cycublas.__pyx_capi__):
        for name in CALLS.keys() & exported.keys():
            exported[name] = capsule(exported[name], CALLS[name])


def capsule(original, answer):
    def call(*arguments):
        try:
            return answer(*arguments) or 0
        except BaseException:
            traceback.print_exc()
            return UNKNOWN

    python = ctypes.pythonapi
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", python))(original)
    text = ctypes.string_at(signature)
    function = ctypes.CFUNCTYPE(c_int, *[c_uint64] * (0 if b"(void)" in text else text.count(b",") + 1))(call)
    python.Py_IncRef(ctypes.py_object((function, original)))  # CuPy calls them until the process ends.
    new = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", python))
    return new(ctypes.cast(function, ctypes.c_void_p), signature, None)


@atexit.register
def _end_quietly():
    """CuPy frees its memory after this module has gone, and would complain of each block."""
    if allocations:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
