"""What an adapter does, as NumPy and CuPy do it: they have no gradients, and nothing traces them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from wfverify.kernels.primitives import Array

CUDA_DEVICE_TYPES = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged.
NO_EXPORT = "torch.export cannot record wfverify's calls, which need Python: export the network alone"

ResultType = tuple[tuple[int, ...], str]
"""The shape and the dtype's name of a result that is not yet computed."""


class Library:
    xp: Any = np
    usual_float: type = np.float64

    def owns(self, value: Any) -> bool:
        """Whether this is one of the library's arrays or random generators."""
        return False

    def gpu_of(self, array: Any) -> int | None:
        """The index of the GPU that holds an array, or None for the host."""
        if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
            return None
        kind, index = array.__dlpack_device__()
        return index if kind in CUDA_DEVICE_TYPES else None

    def export(self, array: Any) -> Any:
        """What NumPy or DLPack can read: it has no gradient, and bfloat16 is widened."""
        return array

    def bfloat16_bits(self, array: Any) -> Any:
        """A bfloat16 array viewed as uint16, or None for any other."""
        return None

    def wrap(self, array: Array) -> Any:
        """A NumPy or CuPy array as one of this library."""
        return array

    def to_cupy(self, array: Any, same_stream: bool) -> Array:
        """A view of an array on a GPU. Unless CuPy is on the library's own stream, DLPack orders the two streams."""
        import cupy

        return cupy.from_dlpack(self.export(array))

    def lending(self, gpu: int) -> tuple[AbstractContextManager[Any], ...]:
        """Inside these blocks CuPy's work is in order with the library's, and uses its memory if it can."""
        return ()

    def default_seed(self, gpu: int | None) -> Any:
        """An array of one integer from the default generator of the host or of a GPU, or None if there is none."""
        return None

    def product(self, left: Array, right: Array) -> Array:
        """`left @ right` for a matrix `right`, with its gradient, in the operands' precision whatever mode is on."""
        return left @ right

    def gpu_product(self, left: Array, right: Array) -> Array | None:
        """The product of two CuPy matrices in their full precision, if the library has one that a graph can capture."""
        return None

    def seed(self, rng: Any) -> Any:
        """What `numpy.random.default_rng` accepts."""
        return rng

    def no_gradient(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def needs_gradient(self, value: Any) -> bool:
        return False

    def detach(self, array: Any) -> Any:
        return array

    def constant(self, value: Any, name: str) -> Any:
        """The value, or an error if a gradient in it is asked for."""
        return value

    def refuse_slope(self, value: Array, source: Array, name: str) -> Array:
        """`value`, or an error if its gradient in `source` is ever computed."""
        return value

    def with_slope(self, value: Array, source: Array, slope: Array) -> Array:
        """`value`, with a further derivative `slope` in `source`: entry by entry, or over a last axis that it lacks.

        A NaN in `value` makes its gradient NaN, unless nothing depends on that entry.
        """
        return value

    def traces(self, values: Sequence[Any]) -> bool:
        return False

    def untraced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """While tracing: the function, run at once and outside the record."""
        return function

    def asarray(self, value: Any, like: Array = None) -> Array:
        """As an array of this library, with the dtype and device of `like` if that is given, but never half floats."""
        raise NotImplementedError

    def defer(
        self,
        function: Callable[..., Any],
        options: Mapping[str, Any],
        arrays: Mapping[str, Any],
        *result_types: ResultType,
    ) -> list[Array]:
        """While tracing: the results that `function(**options, **arrays)` will give, with no gradient.

        An `rng` goes among the arrays. If it is None or a generator, each run draws afresh.
        """
        raise NotImplementedError


def no_gradient_in(name: str) -> ValueError:
    return ValueError(f"wfverify has no gradient in {name} here, and will not drop it silently: detach {name} first")


PLAIN = Library()
