"""Mixed moments from the generator alone, with no use of the coalescent: they solve a triangular system of ODEs."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice, product
from operator import mul

from flint import arb

from wfverify.reference.balls import precision
from wfverify.reference.spectral import decays

# The terms cancel by far less than this, less the 1074 bits that float64 reaches below 1.
BITS = 1536


def central_moments(
    powers: Iterable[Sequence[int]], x0: Sequence[float], tau: float, *, psi: float, pi: Sequence[float]
) -> tuple[list[float], list[float]]:
    """The mean of X, and E Π (X_i − mean_i)^k_i for each k in `powers`, rounded to float64.

    Parameters
    ----------
    powers : shape (moments, n)
    x0, pi : shape (n,)
        The start and the stationary frequencies of some letters, or their sums over some disjoint groups of letters.
    tau, psi : float

    Returns
    -------
    mean : list of n floats
    moments : list of floats

    Examples
    --------
    >>> central_moments([(2,)], [1.0], math.inf, psi=4.0, pi=[0.25])
    ([0.25], [0.0375])
    """

    @cache
    def rate(degree: int) -> arb:
        return degree * (arb(psi) + (degree - 1)) / 2

    @cache
    def expansion(k: tuple[int, ...]) -> list[arb]:
        """c with E[X^k] = Σ_j c_j exp(−λ_j τ). It solves d/dτ E[X^k] = Σ_i inflow_i E[X^(k − e_i)] − λ_|k| E[X^k]."""
        degree = sum(k)
        c = [arb(0)] * degree
        for i, power in enumerate(k):
            inflow = power * (arb(psi) * float(pi[i]) + (power - 1)) / 2
            if not inflow.is_zero():
                lower = expansion((*k[:i], power - 1, *k[i + 1 :]))
                c = [c[j] + inflow * lower[j] / (rate(degree) - rate(j)) for j in range(degree)]
        return [*c, math.prod(arb(float(x)) ** power for x, power in zip(x0, k, strict=True)) - sum(c)]

    @cache
    def raw(k: tuple[int, ...]) -> arb:
        return sum(map(mul, expansion(k), decay))

    @cache
    def binomial_terms(i: int, n: int) -> list[arb]:
        """The coefficients of (X_i − mean_i)^n, from the constant up."""
        return [math.comb(n, j) * (-mean[i]) ** (n - j) for j in range(n + 1)]

    def central(k: Sequence[int]) -> arb:
        coefficients = map(math.prod, product(*(binomial_terms(i, n) for i, n in enumerate(k))))
        return sum(map(mul, coefficients, map(raw, product(*(range(n + 1) for n in k)))))

    powers, psi, tau = [[int(n) for n in k] for k in powers], float(psi), float(tau)
    with precision(BITS):
        decay = list(islice(decays(tau, arb(psi)), max(map(sum, powers), default=0) + 2))
        mean = [raw(tuple(int(i == j) for j in range(len(x0)))) for i in range(len(x0))]
        return [float(value) for value in mean], [float(central(k)) for k in powers]
