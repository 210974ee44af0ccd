"""Evidence and density as mixtures over the coalescent's surviving lineages. Every term is positive."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, count
from operator import mul
from typing import Any, Self

import numpy as np
from flint import arb, arb_poly, ctx

from wfverify.reference.balls import log, rounding
from wfverify.reference.lineages import Route, log_q
from wfverify.reference.sums import peak_terms


@dataclass(frozen=True)
class Mixture:
    """Sums over m of q_m(τ) (ψ)_m times something."""

    tau: float
    psi: arb
    route: Route = "auto"

    def log_weight(self, m: int) -> arb:
        """log(q_m (ψ)_m)."""
        return _log_weight(self, m, ctx.prec)

    def from_vertex(self, x: arb, a: arb) -> tuple[arb, arb]:
        """G = Σ_m q_m (ψ)_m x^m / (a)_m and its derivative in x, for a letter with α = a."""
        if x.is_zero():
            return self.log_weight(0).exp(), self.log_weight(1).exp() / a
        log_x = x.log()
        terms = peak_terms(lambda m: self.log_weight(m) + m * log_x - a.rising(m).log())
        return sum(terms.values()), sum(m * term for m, term in terms.items()) / x

    def of_count(self, n: arb | int, copies: int, a: arb) -> arb:
        """Σ_m q_m (ψ)_m (a + n)_m / ((a)_m (ψ + ζ)_m): P(a count n of ζ), over its stationary value."""
        above, below = a + n, self.psi + copies
        terms = peak_terms(lambda m: self.log_weight(m) + (above.rising(m) / (a.rising(m) * below.rising(m))).log())
        return sum(terms.values())

    def from_point(self, x: Sequence[arb], x0: Sequence[arb], alpha: Sequence[arb], slopes: bool) -> list[arb]:
        """R = Σ_m q_m (ψ)_m m! [z^m] Π_i 0F1(; α_i; x_i x0_i z), and then if asked its derivative in each x_i."""
        products = list(map(mul, x, x0))
        z, peak = self._tilt(products, alpha)
        log_z = z.log()

        def terms(series: Window, shift: int) -> dict[int, arb]:
            def log_term(m: int) -> arb:
                return self._log_ways(m + shift) + log(series[m]) - m * log_z

            return peak_terms(log_term, peak)

        factors = [Window.of_0f1(a, y * z) for a, y in zip(alpha, products, strict=True)]
        # Prefix and suffix products give each derivative with two more multiplications.
        before = list(accumulate(factors, mul, initial=ONE))
        main = terms(before[-1], 0)
        if not before[-1][max(main, key=lambda m: main[m].mid())] * 2**24 > before[-1].series(1):
            raise ArithmeticError("the density's largest term lies outside the terms that were kept")
        sums = [sum(main.values())]
        if slopes:
            after = list(accumulate(factors[:0:-1], mul, initial=ONE))[::-1]
            for i, a in enumerate(alpha):
                # The derivative of 0F1(; a; t) is 0F1(; a + 1; t) / a.
                series = before[i] * after[i] * Window.of_0f1(a + 1, products[i] * z)
                sums.append(x0[i] / a * sum(terms(series, 1).values()))
        return sums

    def _log_ways(self, m: int) -> arb:
        return self.log_weight(m) + arb(m + 1).lgamma()

    def _tilt(self, products: Sequence[arb], alpha: Sequence[arb]) -> tuple[arb, int]:
        """Exponential tilting: the z at which the product of the 0F1 peaks at the same m as the sum, and that m."""
        a, y = np.array([[*map(float, alpha)], [*map(float, products)]])

        def peak(log_z: float) -> int:
            return round(_mean_power(a, y * math.exp(log_z)).sum())

        low, high = -700.0, math.log(1 + 1e3 / self.tau / self.tau)
        while high - low > min(math.sqrt(self.tau), 1) / 4:
            middle = (low + high) / 2
            m = peak(middle)
            rising = m == 0 or self._log_ways(m) - self._log_ways(m - 1) > middle
            low, high = (middle, high) if rising else (low, middle)
        return arb(math.exp(low)), peak(low)


@lru_cache(maxsize=2**16)
def _log_weight(mixture: Mixture, m: int, bits: int) -> arb:
    return log_q(m, mixture.tau, mixture.psi, mixture.route) + mixture.psi.rising(m).log()


def _mean_power(a: Any, t: Any) -> Any:
    """Of the terms of 0F1(; a; t), roughly: its continued fraction, from an estimate eight levels down."""
    mean = t / (np.sqrt(t + (a + 7.5) ** 2 / 4) + (a + 7.5) / 2)
    for level in range(7, -1, -1):
        mean = t / (a + level + mean)
    return mean


@dataclass(frozen=True)
class Window:
    """A power series with one peak, kept from the power `first` and only where its coefficients matter."""

    first: int
    series: arb_poly

    @classmethod
    def of_0f1(cls, a: arb, t: arb) -> Self:
        peak = round(_mean_power(float(a), float(t)))
        top = t**peak / (a.rising(peak) * arb(peak).fac())

        def side(ratio: Callable[[int], arb], powers: range | count) -> list[arb]:
            terms, least = [top], top * rounding()
            for n in powers:
                terms.append(terms[-1] * ratio(n))
                if len(terms) > SPARE and not terms[-1 - SPARE] > least:
                    break
            return terms[1:]

        lower = side(lambda n: (a + (n - 1)) * n / t, range(peak, 0, -1))
        upper = side(lambda n: t / ((a + (n - 1)) * n), count(peak + 1))
        return cls(peak - len(lower), arb_poly([*lower[::-1], top, *upper]))

    def __getitem__(self, power: int) -> arb:
        return self.series[power - self.first] if power >= self.first else arb(0)

    def __mul__(self, other: "Window") -> "Window":
        terms = (self.series * other.series).coeffs()
        least = sum(terms) / len(terms) * rounding()
        kept = [n for n, term in enumerate(terms) if term > least]
        start = max(kept[0] - SPARE, 0)
        return Window(self.first + other.first + start, arb_poly(terms[start : kept[-1] + SPARE + 1]))


ONE = Window(0, arb_poly([1]))
# Terms kept past the negligible ones, since a derivative moves the peak by one.
SPARE = 2
