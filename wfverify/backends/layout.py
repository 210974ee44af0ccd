"""Broadcasting without copies: a kernel finds element e of a flat array at `e // repeat % count`."""

import math

from wfverify.backends.device import Device
from wfverify.kernels.primitives import Array


def flatten(device: Device, array: Array, shape: tuple[int, ...], trailing: int = 0) -> tuple[Array, int]:
    """The flat array and its `repeat`, for leading axes broadcast to `shape`. The last `trailing` axes stay whole."""
    array = device.take(array)
    leading = array.shape[: array.ndim - trailing]
    if leading == shape or not leading:
        return array.reshape(-1), 1
    leading = (1,) * (len(shape) - len(leading)) + leading
    varying = [axis for axis, length in enumerate(leading) if length != 1] or [len(shape)]
    span = slice(varying[0], varying[-1] + 1)
    if leading[span] != shape[span]:
        expanded = leading[: span.start] + shape[span] + leading[span.stop :] + array.shape[array.ndim - trailing :]
        array = device.take(device.xp.broadcast_to(array, expanded))
    return array.reshape(-1), math.prod(shape[span.stop :])
