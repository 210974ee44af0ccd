"""The names that a back end replaces when it compiles a kernel. As written here, they let a kernel run uncompiled."""

import builtins
from typing import Any, TypeAlias

import numpy as np

Real: TypeAlias = Any  # float32 or float64, as the caller asked
Double: TypeAlias = Any  # always float64
Index: TypeAlias = Any  # int64
Word: TypeAlias = Any  # 32 random bits
Key: TypeAlias = Any  # uint64
Array: TypeAlias = Any

real: Any = np.float64
WIDE = True  # real is float64
FROM_LETTERS = True  # Starts are int64 letters, not float64 rows of the simplex.
LANES = 1  # Threads that share a point: on a GPU, for long rows, up to a block.
MEMORY_BOUND = False  # As on a GPU, reading a value again costs more than working it out again.
REJECTED = -1.0  # The result of an attempt that failed.
held: Any = np.uint64  # Holds a word while it is multiplied. A CPU then multiplies four at once without shuffling.

# On the CPU, log takes only positive normal numbers, and exp gives 0 where the result would be subnormal.
abs: Any = np.absolute
min: Any = builtins.min  # Of two numbers. Unlike the built-in, it may drop a NaN.
max: Any = builtins.max
log: Any = np.log
exp: Any = np.exp
expm1: Any = np.expm1
sqrt: Any = np.sqrt
floor: Any = np.floor
log2: Any = np.log2
exp2: Any = np.exp2


def sin_quarter_turns(turns: Real) -> Real:
    """sin(turns · π/2), for |turns| ≤ 1."""
    return np.sin(real(np.pi / 2) * turns)


def quotient(top: Real, bottom: Real) -> Real:
    """Within 2 ulp. A GPU's exact division branches, which stops it from loading a row's next entries meanwhile."""
    return top / bottom


def open_fraction(bits: Key) -> Double:
    """The midpoint of one of 2⁵² equal parts of (0, 1)."""
    return (np.float64(bits) + 0.5) * 2.0**-52


def key_bits(key: Key) -> Key:
    """On a GPU a key may be in an array."""
    return key


def multiply_words(factor: Word, word: Word) -> tuple[Word, Word]:
    """The product's high word, and its low word. What is held above a word's 32 bits does not count."""
    product = factor * (word & held(0xFFFFFFFF))
    return product >> held(32), product


def from_bfloat16(bits: Any) -> Real:
    return np.uint32(np.uint32(bits) << np.uint32(16)).view(np.float32)


def read_only(array: Array, index: Index) -> Real:
    """An entry of an array that the kernel never writes, which a GPU may load ahead of earlier stores."""
    return array[np.uint64(index)]


def lane_index() -> Index:
    return 0


def sum_lanes(x: Real) -> Real:
    return x


def max_lanes(x: Real) -> Real:
    return x


def sync_lanes() -> None:
    """From here on, each thread sees what the other lanes have written."""


def worker() -> Index:
    return 0


def workers() -> Index:
    return 1
