"""Broadcasting without copies: a kernel finds element e of a flat array at `e // repeat % count`."""

import functools
import math

import numpy as np

from wfverify.backends.device import Device
from wfverify.kernels.primitives import Array

broadcast_shapes = functools.lru_cache(maxsize=256)(np.broadcast_shapes)  # NumPy makes an array of each shape.


def flatten(device: Device, array: Array, shape: tuple[int, ...], trailing: int = 0) -> tuple[Array, int]:
    """The flat array and its `repeat`, for leading axes broadcast to `shape`. The last `trailing` axes stay whole."""
    array = device.take(array)
    expanded, repeat = _plan(array.shape[: array.ndim - trailing], shape)
    if expanded:
        array = device.take(device.xp.broadcast_to(array, expanded + array.shape[array.ndim - trailing :]))
    return array.ravel(), repeat


@functools.lru_cache(maxsize=256)
def _plan(leading: tuple[int, ...], shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """The leading shape of a copy, if one is needed, and `repeat`."""
    if leading == shape or not leading:
        return (), 1
    leading = (1,) * (len(shape) - len(leading)) + leading
    varying = [axis for axis, length in enumerate(leading) if length != 1] or [len(shape)]
    span = slice(varying[0], varying[-1] + 1)
    expanded = leading[: span.start] + shape[span] + leading[span.stop :]
    return () if expanded == leading else expanded, math.prod(shape[span.stop :])
