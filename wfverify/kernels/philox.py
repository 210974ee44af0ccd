"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a function of a key and a counter."""

from numpy import uint32, uint64

from wfverify.kernels.primitives import Index, Key, Word, held, key_bits, multiply_words

HALF = uint64(32)

# A substream is a stage plus a letter, so that no two uses share bits.
LINEAGE_NORMAL = 0
LINEAGE_ALIAS = 1
DEATHS = 2
SPLIT = 1 << 20
GAMMA = 2 << 20
EXPONENTIAL = 3 << 20
EULER = 4 << 20
PLAIN = 5 << 20
SMALL_GAMMA = 6 << 20
ANGLE = 7 << 20
TAIL = 8 << 20
TIMES = 15 << 20


def philox(key: Key, element: Index, substream: Index, attempt: Index) -> tuple[Word, Word, Word, Word]:
    a = held(uint32(element))
    b = held(uint64(element) >> HALF)
    c = held(substream)
    d = held(attempt)
    first_key = held(uint32(key_bits(key)))
    second_key = held(key_bits(key) >> HALF)
    for _ in range(10):
        left_high, left_low = multiply_words(held(0xD2511F53), a)
        right_high, right_low = multiply_words(held(0xCD9E8D57), c)
        a = right_high ^ b ^ first_key
        c = left_high ^ d ^ second_key
        b = right_low
        d = left_low
        first_key += held(0x9E3779B9)
        second_key += held(0xBB67AE85)
    return uint32(a), uint32(b), uint32(c), uint32(d)
