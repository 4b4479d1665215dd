"""Explicit SIMD for Numba: a vector of 8 floats that kernels use in ordinary arithmetic.

LLVM maps it to one AVX register or two NEON ones. Scalars in an expression are broadcast.
Comparisons give a mask, which `&`, `where` and `some` take. Loads and stores are not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes: TypeAlias = Any  # exists only in compiled code
LANES = 8
_I32 = ir.IntType(32)
_FLOATS, _INTS, _BITS = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), _I32, ir.IntType(1)))
_FLAGS = ("contract", "nsz")


class _Vector(types.Type):
    pass


_lanes, _mask = _Vector("lanes"), _Vector("lane_mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else _BITS)


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _Vector):
        return value
    first = builder.insert_element(_FLOATS(ir.Undefined), context.cast(builder, value, kind, types.float32), _I32(0))
    return builder.shuffle_vector(first, first, _INTS([0] * LANES))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_widen(context, builder, *pair) for pair in zip(args, signature.args, strict=True)))

    return lower


def _llvm(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args, **flags)


def _binary(functions: tuple[Any, ...], emit: Callable[..., Any], result: Any = _lanes) -> None:
    """Teach Python's own operators about vectors. They are lowered directly: overloads compile far slower."""

    class Template(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            known = len(args) == 2 and all(isinstance(arg, _Vector | types.Number) for arg in args)
            return result(*args) if known and any(isinstance(arg, _Vector) for arg in args) else None

    for function in functions:
        infer_global(function)(Template)
        for pair in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
            lower_builtin(function, *pair)(_lowering(emit))


_binary((operator.add, operator.iadd), lambda b, x, y: b.fadd(x, y, flags=_FLAGS))
_binary((operator.sub, operator.isub), lambda b, x, y: b.fsub(x, y, flags=_FLAGS))
_binary((operator.mul, operator.imul), lambda b, x, y: b.fmul(x, y, flags=_FLAGS))
_binary((operator.truediv,), lambda b, x, y: b.fdiv(x, y))
_binary((operator.lt,), lambda b, x, y: b.fcmp_ordered("<", x, y), _mask)
_binary((operator.gt,), lambda b, x, y: b.fcmp_ordered(">", x, y), _mask)
_binary((operator.and_,), lambda b, x, y: b.and_(x, y), _mask)


def _function(emit: Callable[..., Any], arity: int = 1, result: Any = _lanes) -> Any:
    """A new function of vectors, or of scalars, which it broadcasts."""

    def stub(*args: Any) -> Any:
        raise NotImplementedError("only for compiled code")

    typers = (lambda: result, lambda x: result, lambda x, y: result, lambda x, y, z: result)
    type_callable(stub)(lambda context: typers[arity])
    lower_builtin(stub, *[types.Any] * arity)(_lowering(emit))
    return stub


def _constant(value: float) -> Any:
    return _FLOATS([value] * LANES)


def _polynomial(builder: Any, x: Any, terms: tuple[float, ...]) -> Any:
    total = _constant(terms[0])
    for term in terms[1:]:
        total = builder.fadd(builder.fmul(total, x, flags=_FLAGS), _constant(term), flags=_FLAGS)
    return total


def _exp2(builder: Any, x: Any) -> Any:
    # Adding 1.5 * 2**23 rounds x and leaves the integer in the low bits, ready to shift into the exponent.
    shifted = builder.fadd(x, _constant(12582912.0))
    fraction = builder.fsub(x, builder.fsub(shifted, _constant(12582912.0)))
    power = _polynomial(builder, fraction, (0.00132187, 0.009671744, 0.055508935, 0.240222373, 0.693146855, 1.0))
    exponent = builder.shl(builder.bitcast(shifted, _INTS), _INTS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(power, _INTS), exponent), _FLOATS)


def _log2(builder: Any, x: Any) -> Any:
    bits = builder.bitcast(x, _INTS)
    exponent = builder.ashr(builder.sub(bits, _INTS([0x3F3504F3] * LANES)), _INTS([23] * LANES))
    rest = builder.bitcast(builder.sub(bits, builder.shl(exponent, _INTS([23] * LANES))), _FLOATS)  # 0.71 to 1.41
    ratio = builder.fdiv(builder.fsub(rest, _constant(1.0)), builder.fadd(rest, _constant(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), (0.41219858, 0.57707802, 0.96179669, 2.88539008))
    return builder.fadd(builder.sitofp(exponent, _FLOATS), builder.fmul(ratio, series))


def _total(builder: Any, x: Any) -> Any:
    return _llvm(builder, "vector.reduce.fadd.v8f32", ir.FloatType(), ir.FloatType()(-0.0), x, fastmath=("reassoc",))


spread = _function(lambda b, x: x)
ramp = _function(lambda b: _FLOATS([float(i) for i in range(LANES)]), 0)  # 0, 1, ..., 7
where = _function(lambda b, mask, x, y: b.select(mask, x, y), 3)
lesser = _function(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), 2)  # y if x is NaN
greater = _function(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), 2)  # y if x is NaN
neg = _function(lambda b, x: b.fneg(x))
magnitude = _function(lambda b, x: _llvm(b, "fabs.v8f32", _FLOATS, x))
floor = _function(lambda b, x: _llvm(b, "floor.v8f32", _FLOATS, x))
sqrt = _function(lambda b, x: _llvm(b, "sqrt.v8f32", _FLOATS, x))
exp2 = _function(_exp2)  # for -125 < x < 127, to 3e-7
log2 = _function(_log2)  # for x > 0
total = _function(_total, result=types.float32)
some = _function(lambda b, mask: _llvm(b, "vector.reduce.or.v8i1", ir.IntType(1), mask), result=types.boolean)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, index = signature.args[:2]
    pairs = zip(cgutils.unpack_tuple(builder, args[1]), index, strict=True) if kind.ndim > 1 else [(args[1], index)]
    indices = [context.cast(builder, value, integer, types.intp) for value, integer in pairs]
    first = cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, args[0]), indices
    )
    return builder.bitcast(first, _FLOATS.as_pointer())


def _holds_floats(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 8 floats that start at `array[index]`."""
    if _holds_floats(array):
        return _lanes(array, index), lambda c, b, s, a: b.load(_address(c, b, s, a), align=4, typ=_FLOATS)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(_widen(context, builder, args[2], value), _address(context, builder, signature, args), align=4)

    if _holds_floats(array):
        return types.void(array, index, value), emit


@intrinsic
def gather_bytes(_: Any, words: Any, start: Any, offsets: Any) -> Any:
    """The four bytes of the uint32 at each flat position `start + offsets`, as four vectors, lowest first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.gep(context.make_array(words)(context, builder, args[0]).data, [args[1]])
        positions, found = builder.fptosi(args[2], _INTS), _INTS(ir.Undefined)
        for lane in map(_I32, range(LANES)):
            word = builder.load(builder.gep(data, [builder.extract_element(positions, lane)]))
            found = builder.insert_element(found, word, lane)
        shifted = [builder.lshr(found, _INTS([8 * byte] * LANES)) for byte in range(4)]
        parts = [builder.sitofp(builder.and_(part, _INTS([255] * LANES)), _FLOATS) for part in shifted]
        return context.make_tuple(builder, signature.return_type, parts)

    if words.dtype == types.uint32 and words.layout == "C":
        return types.UniTuple(_lanes, 4)(words, types.intp, _lanes), emit
