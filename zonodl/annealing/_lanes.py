"""Vector instructions that compare one point with a block of codevectors.

A codebook is often too short for the compiler's own loop vectoriser, so the width is spelled out. LLVM
maps it to whatever the processor has. All arrays are C-ordered float64, indexed as if flat.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
MAX_LANES = 1 << 16  # that best_lane can number
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(64)


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


def _lanes_at(builder: Any, array: Any, start: Any) -> Any:
    return builder.bitcast(builder.gep(array.data, [start]), _VECTOR.as_pointer())


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _unpack(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else context.cast(builder, value, kind, types.int64 if isinstance(kind, types.Integer) else kind)
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _row_of(builder: Any, array: Any, row: Any) -> Any:
    return builder.gep(array.data, [builder.mul(row, builder.extract_value(array.shape, 1))])


def _score_block(
    builder: Any, table: Any, block: Any, dim: Any, feature: Callable[[Any], Any], *, squared: bool
) -> Any:
    """Emit the block's last line plus the sum, over features x, of (entry - x)^2 or of entry * x."""
    base = builder.mul(block, builder.add(dim, _INDEX(1)))

    def load(line: Any) -> Any:
        start = builder.mul(builder.add(base, line), _INDEX(LANES))
        return builder.load(_lanes_at(builder, table, start), align=8)

    def add_term(total: Any, j: Any) -> None:
        left, right = load(j), _broadcast(builder, feature(j))
        if squared:
            left = right = builder.fsub(left, right)
        term = builder.fmul(left, right, flags=["contract"])
        builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)

    # With one sum, each feature would wait for the one before.
    even, odd = (cgutils.alloca_once_value(builder, start) for start in (load(dim), _VECTOR(None)))
    last = builder.sub(dim, _INDEX(1))
    with cgutils.for_range_slice(builder, _INDEX(0), last, _INDEX(2)) as (j, _):
        add_term(even, j)
        add_term(odd, builder.add(j, _INDEX(1)))
    with builder.if_then(builder.trunc(dim, ir.IntType(1))):
        add_term(even, last)
    return builder.fadd(builder.load(even), builder.load(odd))


def _lower(builder: Any, least: Any, lanes: Any) -> None:
    """Emit ``least = min(least, lanes)``, lane by lane."""
    old = builder.load(least)
    builder.store(builder.select(builder.fcmp_ordered("<", lanes, old), lanes, old), least)


def _least_lane(builder: Any, lanes: Any) -> Any:
    kind = ir.FunctionType(ir.DoubleType(), [_VECTOR])
    reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fmin.v{LANES}f64")
    return builder.call(reduce, [lanes], fastmath=["nnan", "nsz"])


def _scorer(*, squared: bool) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table, block, points, row, out = _unpack(context, builder, signature, arguments)
        point, dim = _row_of(builder, points, row), builder.extract_value(points.shape, 1)
        scores = _score_block(
            builder, table, block, dim, lambda j: builder.load(builder.gep(point, [j])), squared=squared
        )
        builder.store(scores, _lanes_at(builder, out, builder.mul(block, _INDEX(LANES))), align=8)

    def score(_: Any, table: Any, block: Any, points: Any, row: Any, out: Any) -> Any:
        return types.void(table, block, points, row, out), generate

    return _intrinsic(score)


# Both take (table, block, points, row, out), where table has shape (blocks, dim + 1, LANES), and fill that
# block of out.
block_squares = _scorer(squared=True)
block_products = _scorer(squared=False)


@_intrinsic
def best_lane(
    _: Any, table: Any, start: Any, count: Any, points: Any, row: Any, origins: Any, origin: Any
) -> Any:
    """Return the lane, over ``count`` blocks from ``start``, whose finite product score is least.

    The point is ``points[row] - origins[origin]``. Each lane's number replaces the last bits of its score,
    so that the minimum carries its own position and nothing leaves the registers.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, start, count, points, row, origins, origin = _unpack(context, builder, signature, arguments)
        point, shift = _row_of(builder, points, row), _row_of(builder, origins, origin)
        dim, integers = builder.extract_value(points.shape, 1), ir.VectorType(_INDEX, LANES)

        def feature(j: Any) -> Any:
            return builder.fsub(builder.load(builder.gep(point, [j])), builder.load(builder.gep(shift, [j])))

        least = cgutils.alloca_once_value(builder, _VECTOR([float("inf")] * LANES))
        numbers = cgutils.alloca_once_value(builder, integers(list(range(LANES))))
        with cgutils.for_range(builder, count) as loop:
            scores = _score_block(builder, table, builder.add(start, loop.index), dim, feature, squared=False)
            bits = builder.and_(builder.bitcast(scores, integers), integers([-MAX_LANES] * LANES))
            _lower(builder, least, builder.bitcast(builder.or_(bits, builder.load(numbers)), _VECTOR))
            builder.store(builder.add(builder.load(numbers), integers([LANES] * LANES)), numbers)
        winner = builder.bitcast(_least_lane(builder, builder.load(least)), _INDEX)
        return builder.and_(winner, _INDEX(MAX_LANES - 1))

    return types.int64(table, start, count, points, row, origins, origin), generate


@_intrinsic
def minimum(_: Any, values: Any, blocks: Any) -> Any:
    """Return the least entry of the first blocks. NaN counts as infinity."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, count = _unpack(context, builder, signature, arguments)
        least = cgutils.alloca_once_value(builder, _VECTOR([float("inf")] * LANES))
        with cgutils.for_range(builder, count) as loop:
            start = builder.mul(loop.index, _INDEX(LANES))
            _lower(builder, least, builder.load(_lanes_at(builder, array, start), align=8))
        return _least_lane(builder, builder.load(least))

    return types.float64(values, blocks), generate


@_intrinsic
def block_at_most(_: Any, values: Any, block: Any, bound: Any) -> Any:
    """Return an integer whose bit i says whether entry i of the block is at most ``bound``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, index, limit = _unpack(context, builder, signature, arguments)
        lanes = builder.load(_lanes_at(builder, array, builder.mul(index, _INDEX(LANES))), align=8)
        below = builder.fcmp_ordered("<=", lanes, _broadcast(builder, limit))
        return builder.zext(builder.bitcast(below, ir.IntType(LANES)), _INDEX)

    return types.int64(values, block, bound), generate


@_intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate
