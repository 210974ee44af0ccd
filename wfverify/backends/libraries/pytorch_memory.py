"""CuPy on PyTorch's current stream and in PyTorch's memory.

A result is then a tensor like any other: the caching allocator owns it, so `record_stream` and CUDA graphs know of it.
"""

import functools
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np
import torch

NAMES = (
    "bool",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
)
TORCH_TYPES = {np.dtype(name): getattr(torch, name) for name in NAMES}
NUMPY_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}


class _Allocated(cupy.cuda.UnownedMemory):
    storage: torch.UntypedStorage


@functools.cache
def _stream(pointer: int, _gpu: int) -> Any:
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, pointer)))


def _allocate(device: torch.device, size: int) -> Any:
    storage = torch.UntypedStorage(max(size, 1), device=device)
    memory = _Allocated(storage.data_ptr(), size, None, device.index)
    memory.storage = storage
    return cupy.cuda.MemoryPointer(memory, 0)


def lending(gpu: int) -> tuple[Any, Any]:
    device = torch.device("cuda", gpu)
    pointer = torch.cuda.current_stream(device).cuda_stream or 1  # CuPy may take 0 for a thread's own stream.
    return _stream(pointer, gpu), cupy.cuda.using_allocator(functools.partial(_allocate, device))


def to_cupy(tensor: torch.Tensor) -> cupy.ndarray:
    """By its address, which costs a fraction of DLPack. The array keeps the tensor alive."""
    if tensor.dtype not in NUMPY_TYPES:
        raise ValueError(f"a tensor of {tensor.dtype} is not supported")
    tensor = tensor.contiguous()
    memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), tensor.nbytes, tensor, tensor.get_device())
    return cupy.ndarray(tensor.shape, NUMPY_TYPES[tensor.dtype], cupy.cuda.MemoryPointer(memory, 0))


def to_tensor(array: cupy.ndarray) -> torch.Tensor:
    memory, size = array.data.mem, array.itemsize
    if not isinstance(memory, _Allocated):
        return torch.from_dlpack(array)
    tensor = torch.empty(0, dtype=TORCH_TYPES[array.dtype], device=memory.storage.device)
    offset, strides = (array.data.ptr - memory.ptr) // size, [stride // size for stride in array.strides]
    return tensor.set_(memory.storage, offset, array.shape, strides)
