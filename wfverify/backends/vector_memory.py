"""Vector loads and stores that LLVM does not find unaided, such as those of cells that each read their own panel."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import _empty_nd_impl

from wfverify.kernels.primitives import REJECTED

LANE = ir.IntType(32)
INDEX = ir.IntType(64)


class _Vectors:
    """Emits the few operations that the intrinsics share."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.builder = builder
        self.args = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, args, strict=True)
        ]

    def address(self, first: Any, *offsets: Any) -> Any:
        for offset in offsets:
            first = self.builder.gep(first, [INDEX(offset) if isinstance(offset, int) else offset])
        return first

    def load(self, address: Any, width: int) -> Any:
        kind = ir.VectorType(address.type.pointee, width)
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()), align=4)

    def store(self, vector: Any, address: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(address, vector.type.as_pointer()), align=4)

    def shuffle(self, a: Any, b: Any, chosen: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(LANE, len(chosen)), chosen))

    def splat(self, scalar: Any, width: int) -> Any:
        single = self.builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, LANE(0))
        return self.shuffle(single, single, [0] * width)

    def horner(self, powers: list[Any], position: Any) -> Any:
        value = powers[-1]
        for power in powers[-2::-1]:
            value = self.builder.fadd(self.builder.fmul(value, position, flags=["contract"]), power, flags=["contract"])
        return value

    def transpose(self, a: Any, b: Any, c: Any, d: Any) -> list[Any]:
        """Within each group of four lanes."""
        width = a.type.count

        def mix(left: Any, right: Any, *order: int) -> Any:
            return self.shuffle(
                left, right, [low + k % 4 + k // 4 * width for low in range(0, width, 4) for k in order]
            )

        if isinstance(a.type.element, ir.DoubleType):  # Fewer of these shuffles cross the halves of a register.
            pairs = [(mix(a, c, k, k + 1, k + 4, k + 5), mix(b, d, k, k + 1, k + 4, k + 5)) for k in (0, 2)]
            return [mix(*pair, k, k + 4, k + 2, k + 6) for pair in pairs for k in (0, 1)]
        pairs = [(mix(a, b, k, k + 4, k + 1, k + 5), mix(c, d, k, k + 4, k + 1, k + 5)) for k in (0, 2)]
        return [mix(*pair, k, k + 1, k + 4, k + 5) for pair in pairs for k in (0, 2)]


@intrinsic
def transpose_tile(_context: Any, cells: Any, letter: Any, point: Any, factors: Any, out: Any, multiplying: Any) -> Any:
    """`out[p * letters + k] = cells[k, p] * factors[p]` for four letters and four points, which LLVM leaves scalar.

    Unless `multiplying` is set, it divides by the factors.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        v = _Vectors(context, builder, signature, args)
        cells, letter, point, factors, out, multiplying = v.args
        shape = context.make_array(signature.args[0])(context, builder, args[0]).shape
        letters, columns = cgutils.unpack_tuple(builder, shape)
        factor = v.load(v.address(factors, point), 4)
        rows = [v.load(v.address(cells, builder.mul(letter, columns), *[columns] * k, point), 4) for k in range(4)]
        rows = [builder.select(multiplying, builder.fmul(row, factor), builder.fdiv(row, factor)) for row in rows]
        for k, row in enumerate(v.transpose(*rows)):
            v.store(row, v.address(out, builder.mul(point, letters), *[letters] * k, letter))

    return types.void(cells, types.intp, types.intp, factors, out, types.boolean), emit


@intrinsic
def scratch(_context: Any, rows: Any, columns: Any, dtype: Any) -> Any:
    """`np.empty((rows, columns), dtype)`, which Numba takes a tenth of a second to compile for each dtype."""
    kind = types.Array(dtype.instance_type, 2, "C")

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _empty_nd_impl(context, builder, kind, args[:2])._getvalue()

    return kind(types.intp, types.intp, dtype), emit


@intrinsic
def prefetch(_context: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of `array[index]`, to be written. An index out of range does no harm."""

    def emit(*call: Any) -> None:
        v = _Vectors(*call)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, LANE, LANE, LANE])
        function = cgutils.get_or_insert_function(v.builder.module, kind, "llvm.prefetch.p0")
        v.builder.call(function, [v.builder.bitcast(v.address(*v.args), cgutils.voidptr_t), LANE(1), LANE(3), LANE(1)])

    return types.void(array, types.intp), emit


@intrinsic
def rejected_bits(_context: Any, values: Any, index: Any) -> Any:
    """Bit k says whether `values[index + k]` is REJECTED, for eight values."""

    def emit(*call: Any) -> Any:
        v = _Vectors(*call)
        eight = v.load(v.address(*v.args), 8)
        rejected = v.builder.fcmp_ordered("==", eight, eight.type([REJECTED] * 8))
        return v.builder.zext(v.builder.bitcast(rejected, ir.IntType(8)), INDEX)

    return types.uint64(values, types.intp), emit


@intrinsic
def lowest_bit(_context: Any, bits: Any) -> Any:
    return types.int64(bits), lambda _context, builder, _signature, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic(prefer_literal=True)
def sum_layers(
    _context: Any, table: Any, at: Any, layer: Any, count: Any, position: Any, width: Any, out: Any, to: Any
) -> Any:
    """`out[to + k] = Σ table[at + p·layer + k] · positionᵖ` for p and k under the constants `count` and `width`."""

    def emit(*call: Any) -> None:
        v = _Vectors(*call)
        table, at, layer, _, position, _, out, to = v.args
        for low in range(0, width.literal_value, 8):
            lanes = min(8, width.literal_value - low)
            layers = [v.builder.mul(layer, INDEX(power)) for power in range(count.literal_value)]
            powers = [v.load(v.address(table, at, low, each), lanes) for each in layers]
            v.store(v.horner(powers, v.splat(position, lanes)), v.address(out, to, low))

    return types.void(table, types.intp, types.intp, count, table.dtype, width, out, types.intp), emit


@intrinsic(prefer_literal=True)
def read_four(
    _context: Any,
    table: Any,
    places: Any,
    nodes: Any,
    degree: Any,
    third: Any,
    in_band: Any,
    in_space: Any,
    cell: Any,
    out: Any,
    plane: Any,
) -> Any:
    """Evaluate the bands at `table[places[cell + k]]` for four cells, and write function f to `out[f·plane + cell]`.

    The constants are `BAND`, `TERMS`, and whether to take the third function or the first two.
    """
    band, terms = nodes.literal_value, degree.literal_value
    first, functions = (2, 1) if third.literal_value else (0, 2)
    block, width = (3 if band else 2) * terms, 4 * functions

    def emit(*call: Any) -> None:
        v = _Vectors(*call)
        table, places, _, _, _, in_band, in_space, cell, out, plane = v.args
        positions = v.load(v.address(in_space, cell), 4)
        squares = v.builder.fmul(positions, positions)
        fourths = v.builder.fmul(squares, squares)
        cubics = []
        for k in range(4):
            start = v.address(table, v.builder.sext(v.builder.load(v.address(places, cell, k)), INDEX), first * terms)
            position = v.splat(v.builder.load(v.address(in_band, cell, k)), width)
            groups = [
                v.horner(
                    [v.load(v.address(start, low + node * block), width) for node in range(max(band, 1))], position
                )
                for low in range(0, functions * terms, width)
            ]
            cubics.append(v.horner(groups, v.shuffle(fourths, fourths, [k] * width)))
        values = v.horner(v.transpose(*cubics), v.shuffle(positions, positions, [0, 1, 2, 3] * functions))
        for function in range(functions):
            target = v.address(out, cell, v.builder.mul(plane, INDEX(first + function)))
            v.store(v.shuffle(values, values, [4 * function + k for k in range(4)]), target)

    return types.void(table, places, nodes, degree, third, in_band, in_space, types.intp, out, types.intp), emit


@intrinsic
def split_octave(_context: Any, x: Any, lowest: Any) -> Any:
    """`kernels.panels.split_octave`, from the bits of x."""
    mantissa, bias = (52, 1023) if x == types.float64 else (23, 127)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = ir.IntType(x.bitwidth)
        field = builder.and_(builder.lshr(builder.bitcast(args[0], whole), whole(mantissa)), whole(2 * bias + 1))
        octave = builder.sub(LANE(bias - 1), builder.trunc(field, LANE))
        octave = builder.select(builder.icmp_signed("<", octave, LANE(0)), LANE(0), octave)
        octave = builder.select(builder.icmp_signed(">", octave, args[1]), args[1], octave)
        scale = builder.shl(builder.zext(builder.add(octave, LANE(bias)), whole), whole(mantissa))
        scaled = builder.fmul(args[0], builder.bitcast(scale, args[0].type))
        return context.make_tuple(builder, signature.return_type, [octave, scaled])

    return types.Tuple([types.int32, x])(x, types.int32), emit
