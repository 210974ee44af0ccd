"""Philox keys from an array library's default generator."""

from typing import Any

import numpy as np

GOLDEN_GAMMA = 0x9E3779B97F4A7C15  # Odd, so that its multiples modulo 2**64 are all different.


class KeyStream:
    """The keys of one call: a Weyl sequence that starts at a random seed.

    On a GPU the seed is an array of one uint64, so the host never waits to read it, and a CUDA graph can redraw it.
    """

    def __init__(self, seed: Any) -> None:
        self.seed, self._drawn = seed, 0

    def next_key(self) -> Any:
        offset = self._drawn * GOLDEN_GAMMA % 2**64
        self._drawn += 1
        if isinstance(self.seed, int):
            return np.uint64((self.seed + offset) % 2**64)
        return self.seed + np.uint64(offset) if offset else self.seed
