"""Plain random arrays that are the same, up to rounding, on the CPU and on a GPU. Use a key for one call only."""

import math

import numpy as np
from numpy.typing import DTypeLike

from wfverify.backends.layout import flatten
from wfverify.backends.place import Place
from wfverify.kernels import entries
from wfverify.kernels.primitives import Array, Key


def uniform(place: Place, key: Key, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Strictly between 0 and 1."""
    out = place.xp.empty(shape, dtype)
    place.run(entries.uniforms, out.size, (key, out.reshape(-1)), 2, out.dtype)
    return out


def normal(place: Place, key: Key, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    size = math.prod(shape)
    out = place.xp.empty(size + size % 2, dtype)
    place.run(entries.normals, out.size // 2, (key, out), 3, out.dtype)
    return out[:size].reshape(shape)


def categorical(place: Place, key: Key, weights: Array) -> Array:
    """A letter for each row of non-negative float32 or float64 weights, and −1 for a row of zeros or with a NaN."""
    weights = place.take(weights)
    out = place.xp.empty(weights.shape[:-1], np.int64)
    place.run_rows(entries.categories, out.size, weights.shape[-1], (key, weights, out), weights.dtype)
    return out


def multinomial(place: Place, key: Key, trials: Array, weights: Array) -> Array:
    """Counts for each row of non-negative weights, with up to 65,536 letters and 1e15 trials."""
    trials, weights = place.take(trials, np.float64), place.take(weights, np.float64)
    letters = weights.shape[-1]
    shape = np.broadcast_shapes(trials.shape, weights.shape[:-1])
    out = place.xp.empty((*shape, letters), np.int64)
    args = (key, *flatten(place, trials, shape), *flatten(place, weights, shape, 1), letters, out.reshape(-1))
    place.run(place.loops.draw_counts, math.prod(shape), args, 4 * letters, from_letters=False)
    return out
