"""The eigenfunctions of the diffusion: Jacobi polynomials on [0, 1], and their products on the simplex."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count

from mpmath import mp, mpf


@lru_cache(maxsize=2**13)
def _recurrence(n: int, a: mpf, b: mpf, bits: int) -> tuple[mpf, mpf]:
    """c and d of p_(n+1) = (x − c) p_n − d p_(n−1). `bits` keeps the cache's precisions apart."""
    s = a + b
    if n == 0:
        return a / s, mpf(1)
    t = s + (2 * n - 2)
    c = 0.5 + (a - b) * (s - 2) / (2 * t * (t + 2))
    if n == 1:
        return c, a * b / (s * s * (s + 1))
    return c, n * (a + (n - 1)) * (b + (n - 1)) * (s + (n - 2)) / (t * t * (t + 1) * (t - 1))


def beta_kernel(x: mpf, y: mpf, a: mpf, b: mpf, *, slope: bool = False) -> Iterator[mpf]:
    """p_n(x) p_n(y) / E[p_n²] for n = 0, 1, …, with p_n orthogonal under Beta(a, b); or its derivative in x."""
    at_x, before_x, at_y, before_y, derivative, derivative_before = map(mpf, (1, 0, 1, 0, 0, 0))
    norm = mpf(1)
    for n in count():
        c, d = _recurrence(n, a, b, mp.prec)
        norm *= d
        yield (derivative if slope else at_x) * at_y / norm
        if slope:
            derivative, derivative_before = at_x + (x - c) * derivative - d * derivative_before, derivative
        at_x, before_x = (x - c) * at_x - d * before_x, at_x
        at_y, before_y = (y - c) * at_y - d * before_y, at_y


def dirichlet_kernel(x: Sequence[mpf], y: Sequence[mpf], alpha: Sequence[mpf]) -> Iterator[mpf]:
    """The sum of p(x) p(y) over the polynomials of degree n = 0, 1, … that are orthonormal under Dirichlet(alpha).

    Each is one of degree j in the later letters, times a Jacobi polynomial of degree n − j in the first letter.
    """
    a, b = alpha[0], mp.fsum(alpha[1:])
    rest_x, rest_y = mp.fsum(x[1:]), mp.fsum(y[1:])
    first_x, first_y = x[0] / (x[0] + rest_x), y[0] / (y[0] + rest_y)
    if len(alpha) == 2 or not rest_x * rest_y:
        yield from beta_kernel(first_x, first_y, a, b)
        return
    shrink = rest_x / (x[0] + rest_x) * rest_y / (y[0] + rest_y)
    scale, weights, kernels = mpf(1), [], []
    for j, later in enumerate(dirichlet_kernel(x[1:], y[1:], alpha[1:])):
        weights.append(scale * later)
        kernels.append(beta_kernel(first_x, first_y, a, b + 2 * j))
        yield mp.fdot(weights, map(next, kernels))
        scale *= shrink * (a + b + 2 * j) * (a + b + (2 * j + 1)) / ((b + 2 * j) * (b + (2 * j + 1)))
