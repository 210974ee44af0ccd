"""Polynomials on [−1, 1] through values at Chebyshev's points."""

import functools

import numpy as np
from numpy.polynomial import chebyshev

from wfverify.tables.lineage_law import Floats

COUNT_NODES = np.round(chebyshev.chebpts1(20) * 2**20) / 2**20
"""Enough for an octave of lineage counts, and so short that counts made from them are not rounded."""


@functools.lru_cache(maxsize=256)
def _to_chebyshev(nodes: bytes) -> Floats:
    return np.linalg.inv(chebyshev.chebvander(np.frombuffer(nodes), len(nodes) // 8 - 1))


@functools.cache
def _to_powers(terms: int) -> Floats:
    return np.array([np.pad(chebyshev.cheb2poly(unit), (0, terms))[:terms] for unit in np.eye(terms)]).T


def interpolate(values: Floats, nodes: Floats | None = None) -> Floats:
    """The polynomials through values along the first axis, lowest power first.

    `nodes` says where the values really lie, if rounding has moved them off Chebyshev's points.
    """
    to_chebyshev = _to_chebyshev((chebyshev.chebpts1(len(values)) if nodes is None else nodes).tobytes())
    to_powers = _to_powers(len(values))
    # Two products: the single matrix that does both has entries so large that it would lose digits.
    middle = values[len(values) // 2]
    powers = (to_powers @ (to_chebyshev @ (values - middle).reshape(len(values), middle.size))).reshape(values.shape)
    powers[0] += middle
    return powers
