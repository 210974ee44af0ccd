"""log, exp and sine as polynomials, within 3 ulp, that LLVM can vectorise. A call into libm would stop it."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

Emit = Callable[[Any, Any], Any]


def _economised(taylor: list[float], low: float, high: float, terms: int) -> list[float]:
    """Nearly the best polynomial of so many terms on the interval."""
    return list(
        Polynomial(taylor).convert(kind=Chebyshev, domain=(low, high)).truncate(terms).convert(kind=Polynomial).coef
    )


def log_series(wide: bool) -> list[float]:
    """(2 atanh s − 2s)/s³, in powers of s²."""
    return _economised([2 / (2 * n + 3) for n in range(14)], 0, 0.0295, 7 if wide else 3)


def sine_series(wide: bool) -> list[float]:
    """sin(t π/2)/t, in powers of t²."""
    taylor = [(-1) ** n * (math.pi / 2) ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(14)]
    return _economised(taylor, 0, 1, 9 if wide else 5)


class _Float:
    """An LLVM float type, with its bit layout and a few operations by name."""

    def __init__(self, builder: Any, kind: Any) -> None:
        self.builder = builder
        self.kind = kind
        self.wide = kind == ir.DoubleType()
        self.info = np.finfo(np.float64 if self.wide else np.float32)
        self.integer = ir.IntType(self.info.bits)
        self.mantissa = self.integer(self.info.nmant)

    def bits(self, x: Any) -> Any:
        return self.builder.bitcast(self.kind(x) if isinstance(x, float) else x, self.integer)

    def value(self, bits: Any) -> Any:
        return self.builder.bitcast(bits, self.kind)

    def multiply_add(self, *operands: Any) -> Any:
        function = self.builder.module.declare_intrinsic(
            "llvm.fmuladd", [self.kind], ir.FunctionType(self.kind, [self.kind] * 3)
        )
        return self.builder.call(function, [self.kind(x) if isinstance(x, float) else x for x in operands])

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        """Even and odd powers apart, since two short chains finish sooner than one long one."""
        square = self.builder.fmul(x, x)
        halves = []
        for half in (coefficients[0::2], coefficients[1::2]):
            total = self.kind(float(half[-1]))
            for coefficient in half[-2::-1]:
                total = self.multiply_add(total, square, float(coefficient))
            halves.append(total)
        return self.multiply_add(halves[1], x, halves[0])


def _unary(emit: Emit) -> Any:
    def typer(_context: Any, x: Any) -> Any:
        if isinstance(x, types.Float):
            return x(x), lambda _context, builder, _signature, args: emit(_Float(builder, args[0].type), args[0])
        return None

    typer.__name__ = emit.__name__
    return intrinsic(typer)


@_unary
def log(f: _Float, x: Any) -> Any:
    """x = 2ᵏ m with m near 1, and log m = 2 atanh s for s = (m − 1)/(m + 1)."""
    b = f.builder
    shifted = b.add(f.bits(x), b.sub(f.bits(1.0), f.bits(math.sqrt(0.5))))
    biased = b.lshr(shifted, f.mantissa)
    m = f.value(b.add(b.and_(shifted, f.integer(2**f.info.nmant - 1)), f.bits(math.sqrt(0.5))))
    whole = 2.0**f.info.nmant  # AVX2 cannot convert 64-bit integers, but it can read one out of a mantissa.
    k = b.fsub(f.value(b.or_(biased, f.bits(whole))), f.kind(whole + f.info.maxexp - 1))
    s = b.fdiv(b.fsub(m, f.kind(1.0)), b.fadd(m, f.kind(1.0)))
    square = b.fmul(s, s)
    tail = f.polynomial(square, log_series(f.wide))
    return f.multiply_add(k, math.log(2), f.multiply_add(b.fmul(s, square), tail, b.fadd(s, s)))


@_unary
def exp(f: _Float, x: Any) -> Any:
    """x = k log 2 + r with |r| ≤ ½ log 2. The result must not overflow."""
    b = f.builder
    lowest = f.kind((f.info.minexp + 0.6) * math.log(2))
    underflows = b.fcmp_ordered("<", x, lowest)
    x = b.select(underflows, f.kind(0.0), x)
    rounder = 1.5 * 2.0**f.info.nmant
    rounded = f.multiply_add(x, 1 / math.log(2), rounder)
    k = b.fsub(rounded, f.kind(rounder))
    r = f.multiply_add(k, 2.1219444005469058e-4, f.multiply_add(k, -355 / 512, x))  # log 2 in two parts
    tail = f.polynomial(
        r, _economised([1 / math.factorial(n + 2) for n in range(16)], -0.35, 0.35, 10 if f.wide else 5)
    )
    near_one = b.fadd(f.multiply_add(b.fmul(r, r), tail, r), f.kind(1.0))
    return b.select(underflows, f.kind(0.0), f.value(b.add(f.bits(near_one), b.shl(f.bits(rounded), f.mantissa))))


@_unary
def sin_quarter_turns(f: _Float, turns: Any) -> Any:
    return f.builder.fmul(turns, f.polynomial(f.builder.fmul(turns, turns), sine_series(f.wide)))


def _choice(name: str, prefers: Any) -> Any:
    """Numba's own min and max are compiled anew for each pair of types."""

    def typer(typing: Any, a: Any, b: Any) -> Any:
        kind = typing.unify_pairs(types.unliteral(a), types.unliteral(b))

        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            second = context.get_function(prefers, types.boolean(kind, kind))(builder, args[::-1])
            return builder.select(second, args[1], args[0])

        return kind(kind, kind), emit

    typer.__name__ = name
    return intrinsic(typer)


lesser = _choice("lesser", operator.lt)
greater = _choice("greater", operator.gt)


@intrinsic
def open_fraction(_context: Any, bits: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        f = _Float(builder, ir.DoubleType())
        return builder.fsub(f.value(builder.or_(args[0], f.bits(1.0))), f.kind(1 - 2.0**-53))

    return types.float64(types.uint64), emit


@intrinsic
def add(_context: Any, total: Any, term: Any) -> Any:
    """`kernels.rows.add`."""
    return total(total, total), lambda _context, builder, _signature, args: builder.fadd(*args, flags=("reassoc",))


@intrinsic
def larger(_context: Any, top: Any, value: Any) -> Any:
    """`kernels.rows.larger`."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        flags = ("nnan", "nsz")  # A row with a NaN may get any maximum, and still ends as NaN.
        return builder.select(builder.fcmp_ordered(">", args[1], args[0], flags=flags), args[1], args[0], flags=flags)

    return top(top, top), emit
