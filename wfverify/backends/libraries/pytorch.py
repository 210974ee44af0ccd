"""The adapter for PyTorch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import numpy as np
import torch

from wfverify.backends.libraries.plain import NO_EXPORT, Library, ResultType, no_gradient_in
from wfverify.kernels.primitives import Array


class _WithSlope(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: torch.Tensor, source: torch.Tensor, slope: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(value.isnan(), slope)
        context.over_last_axis, context.source_type = slope.ndim > value.ndim, source.dtype
        return value.clone()  # The caller may change it in place.

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        if torch.is_grad_enabled():  # The slope's own gradient is not known.
            raise RuntimeError("wfverify gives first derivatives only, so it cannot take create_graph=True")
        undefined, slope = context.saved_tensors
        factor = upstream.masked_fill(undefined.logical_and(upstream), torch.nan)
        factor = factor[..., None] if context.over_last_axis else factor
        if slope.is_cuda and context.source_type.itemsize == 2 and not torch.compiler.is_compiling():
            # Rounded as it is written, which saves a float32 copy of the gradient.
            return upstream, torch.mul(slope, factor, out=torch.empty_like(slope, dtype=context.source_type)), None
        return upstream, slope * factor, None


class _NoSlope(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, source: torch.Tensor, name: str) -> torch.Tensor:
        context.source_name = name
        return source.new_zeros(())

    @staticmethod
    def backward(context: Any, _upstream: torch.Tensor) -> NoReturn:
        raise no_gradient_in(context.source_name)


class _Product(torch.autograd.Function):
    """Autocast is off in both passes, since `torch.compile` traces the backward one under it too."""

    @staticmethod
    def forward(context: Any, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(left, right)
        with torch.autocast(left.device.type, enabled=False):
            return left @ right

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        left, right = context.saved_tensors
        with torch.autocast(left.device.type, enabled=False):
            in_left = upstream @ right.T if context.needs_input_grad[0] else None
            if not context.needs_input_grad[1]:
                return in_left, None
            return in_left, left.reshape(-1, right.shape[0]).T @ upstream.reshape(-1, right.shape[1])


@functools.cache
def _memory() -> Any:
    """It loads CuPy, which only a GPU needs."""
    from wfverify.backends.libraries import pytorch_memory

    return pytorch_memory


def _exact_type(value: Any) -> torch.dtype | None:
    return torch.float64 if isinstance(value, float) else None


class PyTorch(Library):
    xp = torch
    usual_float = np.float32

    def owns(self, value: Any) -> bool:
        return isinstance(value, (torch.Tensor, torch.Generator))

    def gpu_of(self, array: Any) -> int | None:
        if array.is_cuda:
            return array.get_device()
        if not array.is_cpu:
            raise ValueError(f"a tensor is on {array.device}, but wfverify runs only on the CPU and on CUDA devices")
        return None

    def export(self, array: Any) -> Any:
        array = array.detach() if array.requires_grad else array
        if torch.func.debug_unwrap(array, recurse=False) is not array:
            raise RuntimeError(
                "wfverify does not run under the transforms of torch.func, such as grad and vmap: pass the whole "
                "batch, and use backward or torch.autograd.grad"
            )
        array = array.float() if array.dtype == torch.bfloat16 else array
        return array if array.is_cuda else array.numpy()

    def bfloat16_bits(self, array: Any) -> torch.Tensor | None:
        return array.detach().view(torch.uint16) if array.dtype == torch.bfloat16 else None

    def wrap(self, array: Array) -> torch.Tensor:
        if isinstance(array, np.ndarray | np.generic):
            return torch.from_numpy(np.asarray(array))
        return _memory().to_tensor(array)

    def to_cupy(self, array: Any, same_stream: bool) -> Array:
        return _memory().to_cupy(self.export(array)) if same_stream else super().to_cupy(array, same_stream)

    def lending(self, gpu: int) -> tuple[AbstractContextManager[Any], ...]:
        return _memory().lending(gpu)

    def default_seed(self, gpu: int | None) -> torch.Tensor:
        return torch.randint(2**63 - 1, (1,), device="cpu" if gpu is None else gpu)

    def product(self, left: Array, right: Array) -> Array:
        return _Product.apply(left, right)

    def gpu_product(self, left: Array, right: Array) -> Array:
        first, second = _memory().to_tensor(left), _memory().to_tensor(right)
        # TF32 would keep three digits. PyTorch 2.8 has no sure way to ask whether it is on.
        exact = getattr(torch.backends.cuda.matmul, "fp32_precision", "tf32") in ("none", "ieee")
        with torch.autocast("cuda", enabled=False):
            return _memory().to_cupy(first @ second if exact else (first.double() @ second.double()).to(first.dtype))

    def seed(self, rng: Any) -> Any:
        if not isinstance(rng, torch.Generator):
            return int(rng)
        return int(torch.randint(2**63 - 1, (), generator=rng, device=rng.device))

    def no_gradient(self) -> AbstractContextManager[Any]:
        return torch.no_grad()

    def needs_gradient(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled()

    def detach(self, array: Any) -> Any:
        return array.detach() if isinstance(array, torch.Tensor) else array

    def constant(self, value: Any, name: str) -> Any:
        if self.needs_gradient(value):
            raise no_gradient_in(name)
        return value

    def refuse_slope(self, value: Array, source: Array, name: str) -> Array:
        return value + _NoSlope.apply(source, name) if self.needs_gradient(source) else value

    def with_slope(self, value: Array, source: Array, slope: Array) -> Array:
        return _WithSlope.apply(value, source, slope.detach())

    def traces(self, values: Sequence[Any]) -> bool:
        # In traced code, older PyTorch always claims to be exporting. So there the operators ask for themselves.
        if torch.compiler.is_dynamo_compiling():
            return True
        if torch.compiler.is_exporting():
            raise RuntimeError(NO_EXPORT)
        return False

    def untraced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compiler.disable(function)

    def asarray(self, value: Any, like: Array = None) -> Array:
        tensor = value if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=_exact_type(value))
        if like is None:
            return tensor
        return tensor.to(like.device, torch.float32 if like.dtype in (torch.float16, torch.bfloat16) else like.dtype)

    def defer(
        self,
        function: Callable[..., Any],
        options: Mapping[str, Any],
        arrays: Mapping[str, Any],
        *result_types: ResultType,
    ) -> list[Array]:
        from wfverify.backends.libraries import pytorch_operators

        return pytorch_operators.defer(function, options, arrays, result_types)


PYTORCH = PyTorch()
