"""Ways to add up very many terms, each to the working precision."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count, islice

from flint import arb, ctx

from wfverify.reference.balls import precision, rounding

# Fewer terms than this are quicker to add than to integrate.
FEW_TERMS = 5000


def cancelling_sum(terms: Callable[[], Iterator[arb]], loss: int, lead: int = 0) -> arb:
    """The sum of `terms()`, such that both it and `lead` plus it keep the working precision.

    `loss` is a first guess at the bits that cancel. The terms must end by falling faster than any geometric series.
    """
    wanted, negligible = ctx.prec, rounding()
    while True:
        with precision(wanted + 32 + loss):
            total, series = arb(0), terms()
            while True:
                # One small term may be a polynomial's zero, and not yet the tail.
                batch = list(islice(series, 4))
                total += sum(batch)
                size = sum(map(arb.abs_upper, batch), arb(0)).upper()
                if size <= total.rad() or (size < abs(total) * negligible and size < abs(total + lead) * negligible):
                    break
            if min(total.rel_accuracy_bits(), (total + lead).rel_accuracy_bits()) >= wanted:
                return total
        if loss > 2**20:
            raise ArithmeticError("the spectral series cancels by over a million bits")
        loss = 2 * loss + wanted


def peak_terms(log_term: Callable[[int], arb], near: int | None = None) -> dict[int, arb]:
    """Weights on a few counts m that stand for all of exp(log_term(m)), m = 0, 1, …, which must be log-concave.

    By Poisson summation, over a peak of variance σ², k times every k-th term is the whole sum, to a relative
    exp(−σ²(1 − cos(2π/k))).
    Unless the peak is known to be `near` some m, k is a power of 2 that divides each m, so that peaks share terms.
    """
    at = cache(lambda m: log_term(m) if m >= 0 else arb.neg_inf())
    depth = ctx.prec * math.log(2)

    def height(m: int) -> float:
        return float(at(m))

    def fine(m: int, stride: int) -> bool:
        curvature = float(2 * at(m) - at(m - stride) - at(m + stride))
        return stride**2 * (1 - math.cos(2 * math.pi / stride)) > depth * curvature

    # Climb to the peak with ever shorter strides, and stop at the first that resolves it.
    if near is None:
        stride = 1
        while height(2 * stride) > height(stride):
            stride *= 2
        peak = stride
    else:
        peak, stride = near, 2 ** (near.bit_length() // 2)
    while stride > 1:
        stride //= 2
        peak = max((peak, peak - stride, peak + stride), key=height)
        if stride > 1 and fine(peak, stride):
            break

    top, weights = max(height(peak), height(0) if peak == 1 else -math.inf), {}
    for counts in (count(peak, stride), range(peak - stride, -1, -stride)):
        for m in counts:
            weights[m] = stride * at(m).exp()
            if not height(m) > top - depth:
                break
    return weights


def trapezoid(function: Callable[[float], arb], agreement: arb, negligible: arb, beside: arb | int = 0) -> arb:
    """The integral from 0 to ∞ of an even, analytic function, whose tail begins where it falls to `negligible` of it.

    The step is halved until the result moves by less than the share `agreement` of itself plus `beside`.
    """
    step, total, nodes, small_in_a_row = 0.5, function(0.0) / 2, 0, 0
    while small_in_a_row < 2:
        nodes += 1
        value = function(nodes * step)
        total += value
        small_in_a_row = 0 if abs(value) > abs(total) * negligible else small_in_a_row + 1
    while nodes < 2**16:
        between = sum(function((node + 0.5) * step) for node in range(nodes))
        if not abs(between - total) > abs(total + beside / arb(step)) * agreement:
            return (total + between) * step / 2
        step, total, nodes = step / 2, total + between, 2 * nodes
    raise ArithmeticError("the trapezoid rule does not settle")


def smooth_sum(term: Callable[[arb], arb], last: int) -> arb:
    """Σ term(n) for n = 0, …, last, where `term` varies no faster than a Poisson law does at that distance from an end.

    A partition of unity, made of error functions, parts the two ends from the middle so smoothly that the
    middle's sum equals its integral.
    """
    if last < FEW_TERMS:
        return sum((term(arb(n)) for n in range(last + 1)), arb(0))
    depth = ctx.prec * math.log(2)
    width, margin = math.sqrt(depth) / math.pi, depth / math.pi

    def middle(n: arb) -> arb:
        return ((depth - n) / width).erfc() / 2

    def integrand(logit: float) -> arb:
        n = last / (1 + arb(logit).exp())
        return middle(n) * (term(n) + term(last - n)) * n * (last - n) / last if n > depth - margin else arb(0)

    ends = sum((1 - middle(n)) * (term(n) + term(last - n)) for n in map(arb, range(int(depth + margin))))
    return ends + trapezoid(integrand, rounding() * 2**32, arb(0), ends)
