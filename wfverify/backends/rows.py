"""Array operations along rows of letters."""

from typing import Any

import numpy as np

from wfverify.backends.binding import DOUBLE, Function
from wfverify.backends.device import Device, RowFilter
from wfverify.kernels.primitives import Array
from wfverify.kernels.rows import softmax_in_cache, softmax_online, softmax_rows

SINGLE = np.dtype(np.float32)
CELLS_TOGETHER = 2048  # They stay in the CPU's first cache from pass to pass.
LONG_ROW = 128  # It fills the CPU's vectors alone, so one of weight 0 can be skipped.


def expand(device: Device, array: Any, shape: tuple[int, ...], dtype: Any = None) -> Array:
    """A contiguous array of this shape, copied only if it must be."""
    array = device.take(array, dtype)
    return array if array.shape == shape else device.take(device.xp.broadcast_to(array, shape))


def float_type(logits: Array) -> np.dtype:
    """The precision in which logits are worked on. NumPy has no bfloat16, so uint16 stands for it."""
    return SINGLE if logits.itemsize <= 4 else DOUBLE


def widened(logits: Array) -> Array:
    """bfloat16 as float32, and any other array as it is."""
    return (logits.astype(np.uint32) << 16).view(np.float32) if logits.dtype == np.uint16 else logits


def softmax(
    device: Device,
    logits: Array,
    evidence: Array | None = None,
    tokens: Array | None = None,
    *,
    excess: bool = False,
    weights: Array | None = None,
    shown: RowFilter | None = None,
    entry: Function = softmax_rows,
    further: tuple[Array, ...] = (),
) -> tuple[Array, Array]:
    """`softmax(logits + evidence)`, and its logarithm at the tokens. Both are NaN in a row that has no softmax.

    With `excess`, 1 is taken off at the tokens with no loss of digits, which gives the slope of the cross-entropy.
    `weights` then multiply the rows, and the second result is the weighted cross-entropy. The slope is 0 wherever the
    logarithm is 0 or NaN. A row that is hidden, or has weight 0, is not read: it gets an even law, and the logarithm 0.
    Another `entry` goes on from the softmax, with `further` arguments.
    """
    xp, dtype, shape, letters = device.xp, float_type(logits), logits.shape[:-1], logits.shape[-1]
    out, logs = xp.empty(logits.shape, dtype), xp.empty(shape, dtype)
    optional = [
        device.absent(kind) if array is None else expand(device, array, full, kind)
        for array, full, kind in ((evidence, logits.shape, dtype), (tokens, shape, np.int64), (weights, shape, dtype))
    ]
    together = 1 if device.is_gpu or letters >= LONG_ROW else CELLS_TOGETHER // letters
    constants = {
        "softmax_item": softmax_online if device.is_gpu else softmax_in_cache,
        "HAS_EVIDENCE": evidence is not None,
        "BFLOAT16": logits.itemsize == 2,
    }
    args = (together, logits, *optional, *(shown or device.no_filter()), excess, out, logs, *further)
    device.run_rows(entry, -(-logs.size // together), letters, args, dtype, together, **constants)
    return out, logs
