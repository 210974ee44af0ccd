"""Array operations along the letter axis, the same for NumPy and CuPy."""

from typing import Any, TypeAlias

import numpy as np

from wfverify.backends.device import Device
from wfverify.backends.layout import broadcast_shapes

Array: TypeAlias = Any
"""A NumPy, CuPy or JAX array, or a PyTorch tensor."""


def total(array: Array) -> Array:
    """NumPy's own sum pays for each row, which is slow when rows are short."""
    return np.einsum("...i->...", array) if isinstance(array, np.ndarray) else array.sum(axis=-1)


def divide(top: Array, bottom: Array) -> Array:
    """`top / bottom` for a non-negative bottom, and 0 where that is 0."""
    return top / np.where(bottom > 0, bottom, np.inf)


def cells(device: Device, shape: tuple[int, ...], index: Array) -> Array:
    """Where `array[..., index]` lies, position by position, in a flattened array of this shape."""
    return device.xp.arange(0, np.prod(shape), shape[-1]).reshape(shape[:-1]) + index


def pick(device: Device, array: Array, index: Array) -> Array:
    """`array[..., index]`, position by position."""
    return array.take(cells(device, array.shape, index))


def one_hot(
    device: Device, index: Array, width: int, own: Any = 1.0, others: Any = 0.0, dtype: Any = np.float64
) -> Array:
    """Rows that hold `own` at the index and `others` elsewhere. Both broadcast against the index."""
    rows = device.xp.empty((*broadcast_shapes(index.shape, np.shape(own)), width), dtype)
    rows[...] = others[..., None].astype(dtype) if np.ndim(others) else others
    rows.reshape(-1)[cells(device, rows.shape, index)] = own
    return rows
