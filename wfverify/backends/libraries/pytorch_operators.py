"""The custom operators through which `torch.compile` calls us.

An operator takes only tensors and plain constants. So the function and its other arguments are kept here while the
call is traced, and the operator finds them by number.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from wfverify.backends.keys import KeyStream
from wfverify.backends.libraries.plain import NO_EXPORT, ResultType

CONSTANTS = (str, float, int, tuple, list, type(None))

_calls: list[tuple[Callable[..., Any], tuple[str, ...]]] = []
_turn = torch.zeros((), dtype=torch.int64)
"""Each draw from the caller's generator writes to this, so the compiler neither merges nor reorders draws."""


def _run(number: int, tensors: list[torch.Tensor], sizes: list[int], kinds: str) -> list[torch.Tensor]:
    function, names = _calls[number]
    arguments: dict[str, Any] = {name: tensor.detach() for name, tensor in zip(names, tensors, strict=True)}
    if "default_seed" in arguments:
        arguments["rng"] = KeyStream(arguments.pop("default_seed"))
    results = function(**arguments)
    return [torch.as_tensor(result).contiguous() for result in results]


def _describe(number: int, tensors: list[torch.Tensor], sizes: list[int], kinds: str) -> list[torch.Tensor]:
    """`kinds` has a `dtype:axes` for each result, and `sizes` the lengths of all those axes."""
    device = next((tensor.device for tensor in tensors if tensor.is_cuda), "cpu")
    results = []
    for kind in kinds.split():
        dtype, axes = kind.split(":")
        results.append(torch.empty(sizes[: int(axes)], dtype=getattr(torch, dtype), device=device))
        sizes = sizes[int(axes) :]
    return results


# Outside `no_wait` a call waits for the GPU, which a CUDA graph forbids.
TAGS = (torch.Tag.cudagraph_unsafe,)


@torch.library.custom_op("wfverify::compute", mutates_args=(), tags=TAGS)
def compute(number: int, tensors: list[torch.Tensor], sizes: list[int], kinds: str) -> list[torch.Tensor]:
    return _run(number, tensors, sizes, kinds)


@torch.library.custom_op("wfverify::draw", mutates_args=("turn",), tags=TAGS)
def draw(
    turn: torch.Tensor, number: int, tensors: list[torch.Tensor], sizes: list[int], kinds: str
) -> tuple[torch.Tensor, torch.Tensor]:
    turn += 1
    return _pair(_run(number, tensors, sizes, kinds))


def _pair(results: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """An operator that writes to an argument may not return a list."""
    return results[0], results[1] if len(results) > 1 else torch.empty(0)


compute.register_fake(_describe)
draw.register_fake(lambda turn, *arguments: _pair(_describe(*arguments)))


@torch.compiler.assume_constant_result
def _keep(
    function: Callable[..., Any], names: tuple[str, ...], objects: tuple[tuple[str, int], ...], **options: Any
) -> int:
    """`objects` has the name and the `id` of each option that is no plain constant. The tracer keeps them alive."""
    if torch.compiler.is_exporting():  # This function runs as plain Python while the call is traced.
        raise RuntimeError(NO_EXPORT)
    options |= {name: ctypes.cast(address, ctypes.py_object).value for name, address in objects}
    _calls.append((partial(function, **options), names))
    return len(_calls) - 1


def defer(
    function: Callable[..., Any],
    options: Mapping[str, Any],
    arrays: Mapping[str, Any],
    result_types: Sequence[ResultType],
) -> list[torch.Tensor]:
    kept, tensors = dict(options), {}
    for name, value in arrays.items():
        if isinstance(value, torch.Tensor):
            tensors[name] = value.detach()
        elif isinstance(value, float):
            tensors[name] = torch.scalar_tensor(value, dtype=torch.float64)
        elif isinstance(value, (int, list, np.ndarray)):
            tensors[name] = torch.as_tensor(value)
        else:
            kept[name] = value
    if "rng" in kept and kept["rng"] is None:
        # The seed is drawn inside the graph, so the compiler treats it as it treats `torch.rand`.
        devices = [tensor.device for name, tensor in tensors.items() if tensor.is_cuda and name != "learned"]
        tensors["default_seed"] = torch.randint(2**63 - 1, (1,), device=devices[0] if devices else "cpu")
        del kept["rng"]
    # PyTorch 2.11 hands `_keep` no objects, but only their ids. Asking for one also makes the compiler check that later
    # calls bring the same object.
    plain = {name: value for name, value in kept.items() if callable(value) or isinstance(value, CONSTANTS)}
    objects = tuple([(name, id(value)) for name, value in kept.items() if name not in plain])
    number = _keep(function, tuple(tensors), objects, **plain)
    sizes = [size for shape, _ in result_types for size in shape]
    kinds = " ".join([f"{dtype}:{len(shape)}" for shape, dtype in result_types])
    if "rng" in kept:
        return list(draw(_turn, number, list(tensors.values()), sizes, kinds))[: len(result_types)]
    return compute(number, list(tensors.values()), sizes, kinds)
