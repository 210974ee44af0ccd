"""Plain random arrays that are the same, up to rounding, on the CPU and on a GPU. Use a key for one call only."""

import math

import numpy as np
from numpy.typing import DTypeLike

from wfverify.backends.device import Device
from wfverify.backends.layout import broadcast_shapes, flatten
from wfverify.kernels import entries
from wfverify.kernels.primitives import Array, Key


def uniform(device: Device, key: Key, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Strictly between 0 and 1."""
    out = device.xp.empty(shape, dtype)
    device.run(entries.uniforms, out.size, (key, out.reshape(-1)), 2, out.dtype)
    return out


def normal(device: Device, key: Key, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    size = math.prod(shape)
    out = device.xp.empty(size + size % 2, dtype)
    device.run(entries.normals, out.size // 2, (key, out), 3, out.dtype)
    return out[:size].reshape(shape)


def categorical(device: Device, key: Key, weights: Array) -> Array:
    """A letter for each row of non-negative float32 or float64 weights, and −1 for a row of zeros or with a NaN."""
    weights = device.take(weights)
    out = device.xp.empty(weights.shape[:-1], np.int64)
    device.run_rows(entries.categories, out.size, weights.shape[-1], (key, weights, out), weights.dtype)
    return out


def multinomial(device: Device, key: Key, trials: Array, weights: Array) -> Array:
    """Counts for each row of non-negative weights, with up to 65,536 letters and 1e15 trials."""
    trials, weights = device.take(trials, np.float64), device.take(weights, np.float64)
    letters = weights.shape[-1]
    shape = broadcast_shapes(trials.shape, weights.shape[:-1])
    out = device.xp.empty((*shape, letters), np.int64)
    args = (key, *flatten(device, trials, shape), *flatten(device, weights, shape, 1), letters, out.reshape(-1))
    device.run(device.loops.draw_counts, math.prod(shape), args, 4 * letters, from_letters=False)
    return out
