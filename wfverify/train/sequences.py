"""Sequences at one byte a letter: their split into training and held-out letters, and windows on them."""

import hashlib
import math
import re
from array import array
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from wfverify import MarkovChain, rates

Alphabet = Literal["dna", "rna", "protein"]
ALPHABETS = {"dna": "ACGT", "rna": "ACGU", "protein": rates.AMINO_ACIDS}
UNKNOWN = 255
"""The code of an unknown letter, and of padding."""
HELD_OUT = 0.1
LONG_RUN = 64
"""This many unknown letters in a row end a sequence, as the gaps of an assembly end its contigs."""

SOURCE = MarkovChain(
    [[0.55, 0.20, 0.15, 0.10], [0.15, 0.25, 0.05, 0.55], [0.10, 0.55, 0.25, 0.10], [0.15, 0.10, 0.50, 0.25]]
)
"""The built-in source, on ACGT. It is not reversible, and a model that ignores context misses by 0.22 nats a letter."""


@dataclass(frozen=True)
class Sequences:
    """Sequence i is `codes[starts[i] : starts[i] + sizes[i]]`. Selections share `codes`, and copy no letters."""

    alphabet: Alphabet
    codes: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    _tallies: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """A 64-bit hash of each sequence's letters."""
        codes, spans = self.codes.data, zip(self.starts, self.starts + self.sizes, strict=True)
        hashes = (hashlib.blake2b(codes[start:stop], digest_size=8).digest() for start, stop in spans)
        return np.fromiter((int.from_bytes(each, signed=True) for each in hashes), np.int64, len(self.sizes))

    def select(self, which: np.ndarray) -> "Sequences":
        return replace(self, starts=self.starts[which], sizes=self.sizes[which])

    def without_runs(self, run: int = LONG_RUN) -> "Sequences":
        """The pieces between runs of at least this many unknown letters, less those with no known letter."""
        unknown = bytes([UNKNOWN])
        runs, known = re.compile(unknown * run + unknown + b"*"), re.compile(b"[^" + unknown + b"]")
        codes, kept = self.codes.data, array("q")
        for first, last in zip(self.starts, self.starts + self.sizes, strict=True):
            edges = [first, *(edge for found in runs.finditer(codes, first, last) for edge in found.span()), last]
            for start, stop in zip(edges[::2], edges[1::2], strict=True):
                if known.search(codes, start, stop):
                    kept.extend((start, stop - start))
        starts, sizes = np.array(kept, np.int64).reshape(-1, 2).T
        return replace(self, starts=starts, sizes=sizes)

    def split(self) -> tuple["Sequences", "Sequences"]:
        """Training and held-out letters. Only a record of over a tenth of all letters is cut, into such tenths.

        The choice follows the letters alone, so copies of a record stay together and the file's order plays no part.
        """
        quota = math.ceil(HELD_OUT * self.sizes.sum())
        pieces = self.cut(quota)
        _, group = np.unique(pieces.fingerprints, return_inverse=True)
        letters = np.bincount(group, pieces.sizes)
        if len(letters) < 2:
            raise ValueError("the data is one sequence over and over, so no part of it can be held out")
        # A record with very many copies goes last, or it would take most of the data with it.
        order = np.argsort(letters > quota, kind="stable")[:-1]
        held = np.isin(group, order[np.cumsum(letters[order]) - letters[order] < quota])
        ranked = np.argsort(group)
        return pieces.select(ranked[~held[ranked]]), pieces.select(ranked[held[ranked]])

    def cut(self, length: int, most: int | None = None) -> "Sequences":
        """Consecutive parts of at most `length` letters: all of them, or else `most`, evenly spaced."""
        total = int(self._parts_before(length)[-1])
        count = total if most is None else min(total, most)
        which, part = self._find(length, np.arange(count) * total // max(count, 1))
        offsets = part * length
        return replace(self, starts=self.starts[which] + offsets, sizes=np.minimum(self.sizes[which] - offsets, length))

    def sample(self, shape: tuple[int, int], *, rng: np.random.Generator) -> np.ndarray:
        """Rows for one step: random windows of the long sequences, and the short ones whole."""
        count, length = shape
        which, _ = self._find(length, rng.integers(self._parts_before(length)[-1], size=count))
        sizes = np.minimum(self.sizes[which], length)
        starts = self.starts[which] + rng.integers(self.sizes[which] - sizes + 1)
        return replace(self, starts=starts, sizes=sizes).rows()

    def rows(self) -> np.ndarray:
        """One row for each sequence, padded to the longest."""
        rows = np.full((len(self.sizes), self.sizes.max(initial=0)), UNKNOWN, np.uint8)
        for row, start, size in zip(rows, self.starts.tolist(), self.sizes.tolist(), strict=True):
            row[:size] = self.codes[start : start + size]
        return rows

    def _parts_before(self, length: int) -> np.ndarray:
        """Kept for each length, so that a step's cost does not grow with the number of records."""
        if length not in self._tallies:
            self._tallies[length] = np.r_[0, np.cumsum(-(-self.sizes // length))]
        return self._tallies[length]

    def _find(self, length: int, parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each numbered part, its sequence and its number within that."""
        before = self._parts_before(length)
        which = np.searchsorted(before, parts, side="right") - 1
        return which, parts - before[which]
