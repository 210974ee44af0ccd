"""The points at which the Gaussian puts its letters, and products with them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from wfverify.backends.device import Device
from wfverify.kernels.embeddings import matrix_product
from wfverify.processes.shared.algebra import Array

# Cells of a block: within the CPU's cache, and enough to fill a GPU.
HOST_CELLS, GPU_CELLS = 2**17, 2**26
LEAST_ROWS = 64  # With fewer, a product spends its time on reading the embedding.


class Embedding:
    """float64 points of shape (C, d), as a NumPy or a CuPy array. What follows from them is made on first use."""

    def __init__(self, points: Array) -> None:
        self.points = points

    @cached_property
    def centre(self) -> Array:
        return self.points.mean(axis=0)

    @cached_property
    def centred(self) -> Array:
        """Only differences between letters matter to the evidence, and an offset would cost it digits."""
        return self.points - self.centre

    @cached_property
    def narrow_centred(self) -> Array:
        return self.centred.astype(np.float32)

    @cached_property
    def terms(self) -> Array:
        """Shape (C, d + 2). Times (x, |x|²/2, 1), this gives −|x − point|²/2 for each centred point."""
        halves = (self.centred * self.centred).sum(axis=1, keepdims=True) / -2
        return np.concatenate([self.centred, np.full_like(halves, -1), halves], axis=1)

    @cached_property
    def squared_radius(self) -> float:
        return -2 * float(self.terms[:, -1].min())

    def closest(self) -> float:
        """The least squared distance of two letters. Those that share a point are never told apart, so do not count."""
        terms, shared = self.terms, 1e-13 * self.squared_radius
        probes = np.column_stack([self.centred, -terms[:, -1], -terms[:, -2]])
        best = -np.inf
        for first in range(0, len(probes), 128):
            for other in range(first, len(probes), 1024):
                halves = probes[first : first + 128] @ terms[other : other + 1024].T
                if halves.max() > best:
                    best = halves.max(where=halves < -shared / 2, initial=best)
        return -2 * best


def blocks(device: Device, rows: int, letters: int) -> Iterator[slice]:
    size = max((GPU_CELLS if device.is_gpu else HOST_CELLS) // letters, LEAST_ROWS)
    return (slice(first, first + size) for first in range(0, rows, size))


def product(device: Device, left: Array, right: Array) -> Array:
    """Of two matrices. CuPy refuses to call cuBLAS while a graph is captured, so under `no_wait` PyTorch calls it."""
    if not device.is_gpu or device.waits:
        return left @ right
    if (result := device.library.gpu_product(left, right)) is not None:
        return result
    if not device.capturing:
        return left @ right
    out = device.xp.empty((len(left), right.shape[1]), left.dtype)
    args = (len(right), device.take(left).reshape(-1), device.take(right).reshape(-1), out.reshape(-1))
    device.run(matrix_product, out.size, args, len(right), out.dtype)
    return out
