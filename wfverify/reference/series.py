"""Sum a series whose terms cancel, raising the precision until the digits asked for hold."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mpmath import mp, mpf

# Covers the rounding that builds up along a recurrence, and a polynomial evaluated next to one of its zeros.
GUARD_BITS = 128
MOST_LINEAGES = 25_000

# mpmath's precision is one global setting.
_precision_lock = threading.RLock()


@contextmanager
def precision(bits: int) -> Iterator[None]:
    with _precision_lock, mp.workprec(bits):
        yield


def bits_of(digits: int) -> int:
    if not 1 <= digits <= 10_000:
        raise ValueError(f"digits must be from 1 to 10000, got {digits}")
    return math.ceil(digits * math.log2(10)) + 16


def likely_loss(tau: float, psi: float) -> int:
    """A first guess at the bits that cancel: about five for each lineage that is likely to be left."""
    if not 0 <= psi < math.inf:
        raise ValueError(f"psi must be finite and at least 0, got {psi}")
    if not tau > 0:
        raise ValueError(f"tau must be above 0 (at 0 the law is a point mass), got {tau}")
    lineages = 2 / tau * math.exp(-psi * tau / 4) if psi else 2 / tau
    if lineages > MOST_LINEAGES:
        raise ValueError(f"tau must be about 1e-4 or more, or the spectral series is too long to sum; got {tau}")
    return int(5 * lineages)


def decays(tau: float, psi: mpf, first: int = 0) -> Iterator[mpf]:
    """exp(−λ_k τ) for k = first, first + 1, …, where λ_k = k(k + ψ − 1)/2."""

    def decay(rate: mpf) -> mpf:
        return mp.exp(-rate * tau) if rate else mpf(1)

    value, ratio, shrink = decay(first * (psi + (first - 1)) / 2), decay(first + psi / 2), decay(mpf(1))
    while True:
        yield value
        value, ratio = value * ratio, ratio * shrink


def settled_sum(terms: Callable[[], Iterator[mpf]], bits: int, loss: int, *, lead: int = 0) -> mpf:
    """The sum of `terms()`, such that both it and `lead` plus it are right to `bits` bits.

    `terms` is called anew at each precision. Its terms must rise and then fall faster than any geometric series.
    """
    while True:
        working = -(-(bits + GUARD_BITS + loss) // 128) * 128
        with precision(working):
            total, largest, small_in_a_row = mpf(0), -math.inf, 0
            for term in terms():
                total += term
                size = mp.mag(term)
                largest = max(largest, size)
                left = min(mp.mag(total), mp.mag(total + lead)) if lead else mp.mag(total)
                # One small term may be a polynomial's zero, and not yet the tail.
                small_in_a_row = small_in_a_row + 1 if size <= max(left - bits - 32, largest - working) else 0
                if small_in_a_row == 4:
                    break
            if largest == -math.inf or largest - left <= working - bits - GUARD_BITS:
                return total
        loss = 2 * working


def log_one_plus(value: mpf) -> mpf:
    """Keeps its digits both where `value` is near 0 and where it is near −1."""
    return mp.log1p(value) if value > -0.5 else mp.log(1 + value)
