"""Ball arithmetic (a midpoint with a radius), at a precision that rises until the digits asked for hold."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from flint import arb, ctx
from mpmath import mp, mpf
from mpmath.libmp import from_man_exp

T = TypeVar("T")

MOST_DIGITS = 1000
# At τ = 1e-6, log-gamma values of 2**25 cancel.
GUARD_BITS = 40

# FLINT's precision is one global setting.
_lock = threading.RLock()
to_balls = np.frompyfunc(arb, 1, 1)


@contextmanager
def precision(bits: int) -> Iterator[None]:
    with _lock, ctx.workprec(bits):
        yield


def rounding() -> arb:
    """The relative size of one rounding. Sums and integrals are cut where what is left is smaller."""
    return arb((1, -ctx.prec))


def to_digits(compute: Callable[[], Any], digits: int, floor: float = 0) -> Any:
    """The ball or balls that `compute` returns, as mpmath numbers within 10**-digits · max(floor, |value|)."""
    if not 1 <= digits <= MOST_DIGITS:
        raise ValueError(f"digits must be from 1 to {MOST_DIGITS}, got {digits}")
    bits = math.ceil(digits * math.log2(10)) + 4
    for extra in (0, bits, 4 * bits + 1024):
        with precision(bits + GUARD_BITS + extra), np.errstate(all="ignore"):
            balls, small = np.asarray(compute(), object), arb((1, -bits)) * floor
            if all(ball.rel_accuracy_bits() >= bits or ball.rad() <= small for ball in balls.flat):
                return np.frompyfunc(_midpoint, 1, 1)(balls)
    raise ArithmeticError(f"{digits} digits are out of reach here: too many cancel")


def cached_by_precision(function: Callable[..., T], size: int) -> Callable[..., T]:
    """`function` with a cache that keeps precisions apart."""
    cached = lru_cache(size)(lambda bits, *arguments: function(*arguments))
    return lambda *arguments: cached(ctx.prec, *arguments)


def log(value: arb) -> arb:
    return arb.neg_inf() if value.is_zero() else value.log()


def _midpoint(ball: arb) -> mpf:
    if not ball.is_finite():
        return mpf(float(ball))
    return mp.make_mpf(from_man_exp(*map(int, ball.mid().man_exp())))
