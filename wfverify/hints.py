"""Annotations for the public calls. They name no array library, since only NumPy is sure to be installed."""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike


class AnyArray(Protocol):
    """A NumPy, CuPy or JAX array, or a PyTorch tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __dlpack_device__(self) -> Any: ...


class SameKind(Any):
    """An array of the same library as the arguments, and on their device."""

    shape: tuple[int, ...]
    ndim: int


class TorchGenerator(Protocol):
    def initial_seed(self) -> int: ...


Numbers: TypeAlias = ArrayLike | AnyArray
"""An array of any library, a nested list, or one number."""
Rng: TypeAlias = int | np.random.Generator | TorchGenerator | AnyArray | None
"""A seed, a NumPy or PyTorch generator, a JAX key, or None.

With None, tensors draw from PyTorch's default generator for their device, and other arrays from fresh entropy.
"""
