"""Entry points whose loop is the same on both back ends."""

from numpy import uint64

from wfverify.kernels.philox import PLAIN, philox
from wfverify.kernels.primitives import LANES, WIDE, Array, Index, Key, Real, real, worker, workers
from wfverify.kernels.rows import draw_letter
from wfverify.kernels.variates import normal_pair, uniform


def uniforms(start: Index, stop: Index, key: Key, out: Array) -> None:
    for element in range(start + worker(), stop, workers()):
        high, low, _third, _fourth = philox(key, element, PLAIN, 0)
        if WIDE:
            out[uint64(element)] = uniform(high, low)
        else:
            out[uint64(element)] = min(real(uniform(high, low)), real(1 - 2.0**-24))


def normals(start: Index, stop: Index, key: Key, out: Array) -> None:
    """An item is two values, half the array apart, so that both are written in order. The length is even."""
    half = len(out) >> 1
    for item in range(start + worker(), stop, workers()):
        high, low, angle, _fourth = philox(key, item, PLAIN, 0)
        out[uint64(item)], out[uint64(item + half)] = normal_pair(high, low, angle)


def normal_at(key: Key, cell: Index, cells: Index) -> Real:
    """One value of `normals`, for a length that is rounded up to be even."""
    half = (cells + 1) >> 1
    high, low, angle, _fourth = philox(key, cell if cell < half else cell - half, PLAIN, 0)
    first, second = normal_pair(high, low, angle)
    return first if cell < half else second


def categories(start: Index, stop: Index, letters: Index, key: Key, weights: Array, out: Array) -> None:
    for item in range(start + worker(), stop, workers()):
        row = item // LANES
        high, low, _third, _fourth = philox(key, row, PLAIN, 0)
        letter = draw_letter(weights, row * letters, item % LANES, letters, False, uniform(high, low))
        if item % LANES == 0:
            out[row] = letter
