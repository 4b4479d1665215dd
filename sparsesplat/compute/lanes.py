"""Explicit SIMD for Numba: vectors of 4, 8 or 16 floats that kernels use in ordinary arithmetic.

LLVM splits those that are wider than a register. Scalars in an expression are broadcast.
Comparisons give a mask, which `&`, `where`, `some` and `bits` take. Loads and stores are not bounds-checked.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from sparsesplat.compute.jit import kernel

Lanes: TypeAlias = Any  # exists only in compiled code
LANES = 8
_FEATURES = get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
# For kernels whose result does not depend on the width.
WIDE = 16 if "+avx512f" in _FEATURES else LANES
_I32 = ir.IntType(32)
_FLAGS = ("contract", "nsz")


class _Vector(types.Type):
    def __init__(self, width: int, is_mask: bool = False) -> None:
        super().__init__(f"{'mask' if is_mask else 'lanes'}{width}")
        self.width, self.is_mask = width, is_mask


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.IntType(1) if kind.is_mask else ir.FloatType(), kind.width))


def _floats(width: int) -> Any:
    return ir.VectorType(ir.FloatType(), width)


def _width(kinds: Any, usual: int = LANES) -> int:
    return next((kind.width for kind in kinds if isinstance(kind, _Vector)), usual)


def _widen(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, _Vector):
        return value
    first = builder.insert_element(
        _floats(width)(ir.Undefined), context.cast(builder, value, kind, types.float32), _I32(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, width)([0] * width))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = _width([*signature.args, signature.return_type])
        return emit(
            builder, *(_widen(context, builder, *pair, width) for pair in zip(args, signature.args, strict=True))
        )

    return lower


def _llvm(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args, **flags)


def _binary(functions: tuple[Any, ...], emit: Callable[..., Any], is_mask: bool = False) -> None:
    """Teach Python's own operators about vectors. They are lowered directly: overloads compile far slower."""

    class Template(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            known = len(args) == 2 and all(isinstance(arg, _Vector | types.Number) for arg in args)
            return (
                _Vector(_width(args), is_mask)(*args)
                if known and any(isinstance(arg, _Vector) for arg in args)
                else None
            )

    for function in functions:
        infer_global(function)(Template)
        for pair in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
            lower_builtin(function, *pair)(_lowering(emit))


_binary((operator.add, operator.iadd), lambda b, x, y: b.fadd(x, y, flags=_FLAGS))
_binary((operator.sub, operator.isub), lambda b, x, y: b.fsub(x, y, flags=_FLAGS))
_binary((operator.mul, operator.imul), lambda b, x, y: b.fmul(x, y, flags=_FLAGS))
_binary((operator.truediv,), lambda b, x, y: b.fdiv(x, y))
_binary((operator.lt,), lambda b, x, y: b.fcmp_ordered("<", x, y), is_mask=True)
_binary((operator.gt,), lambda b, x, y: b.fcmp_ordered(">", x, y), is_mask=True)
_binary((operator.and_,), lambda b, x, y: b.and_(x, y), is_mask=True)


def _function(emit: Callable[..., Any], arity: int = 1, result: Any = None, usual: int = LANES) -> Any:
    """A new function of vectors, or of scalars, which it broadcasts to the `usual` width."""

    def stub(*args: Any) -> Any:
        raise NotImplementedError("only for compiled code")

    def typed(*kinds: Any) -> Any:
        return result or _Vector(_width(kinds, usual))

    typers = (lambda: typed(), lambda x: typed(x), lambda x, y: typed(x, y), lambda x, y, z: typed(x, y, z))
    type_callable(stub)(lambda context: typers[arity])
    lower_builtin(stub, *[types.Any] * arity)(_lowering(emit))
    return stub


def _like(x: Any, value: float) -> Any:
    return x.type([value] * x.type.count)


def _bits(builder: Any, x: Any) -> Any:
    return builder.bitcast(x, ir.VectorType(_I32, x.type.count))


def _polynomial(builder: Any, x: Any, terms: tuple[float, ...]) -> Any:
    total = _like(x, terms[0])
    for term in terms[1:]:
        total = builder.fadd(builder.fmul(total, x, flags=_FLAGS), _like(x, term), flags=_FLAGS)
    return total


def _exp2(builder: Any, x: Any) -> Any:
    # Adding 1.5 * 2**23 rounds x and leaves the integer in the low bits, ready to shift into the exponent.
    shifted = builder.fadd(x, _like(x, 12582912.0))
    fraction = builder.fsub(x, builder.fsub(shifted, _like(x, 12582912.0)))
    power = _bits(builder, _polynomial(builder, fraction, (0.009582853, 0.055906425, 0.240240986, 0.693124193, 1.0)))
    return builder.bitcast(builder.add(power, builder.shl(_bits(builder, shifted), _like(power, 23))), x.type)


def _log2(builder: Any, x: Any) -> Any:
    bits = _bits(builder, x)
    exponent = builder.ashr(builder.sub(bits, _like(bits, 0x3F3504F3)), _like(bits, 23))
    rest = builder.bitcast(builder.sub(bits, builder.shl(exponent, _like(bits, 23))), x.type)  # 0.71 to 1.41
    ratio = builder.fdiv(builder.fsub(rest, _like(x, 1.0)), builder.fadd(rest, _like(x, 1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), (0.41219858, 0.57707802, 0.96179669, 2.88539008))
    return builder.fadd(builder.sitofp(exponent, x.type), builder.fmul(ratio, series))


def _total(builder: Any, x: Any) -> Any:
    name = f"vector.reduce.fadd.v{x.type.count}f32"
    return _llvm(builder, name, ir.FloatType(), ir.FloatType()(-0.0), x, fastmath=("reassoc",))


def _elementwise(name: str) -> Any:
    return _function(lambda b, x: _llvm(b, f"{name}.v{x.type.count}f32", x.type, x))


where = _function(lambda b, mask, x, y: b.select(mask, x, y), 3)
lesser = _function(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), 2)  # y if x is NaN
greater = _function(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), 2)  # y if x is NaN
neg = _function(lambda b, x: b.fneg(x))
magnitude, floor, sqrt = map(_elementwise, ("fabs", "floor", "sqrt"))
exp2 = _function(_exp2)  # for -125 < x < 127, to 3e-6
log2 = _function(_log2)  # for x > 0
total = _function(_total, result=types.float32)
some = _function(lambda b, x: _llvm(b, f"vector.reduce.or.v{x.type.count}i1", ir.IntType(1), x), result=types.boolean)
bits = _function(lambda b, x: b.zext(b.bitcast(x, ir.IntType(x.type.count)), ir.IntType(64)), result=types.uint64)


def _address(context: Any, builder: Any, signature: Any, args: Any, width: int) -> Any:
    kind, index = signature.args[:2]
    pairs = zip(cgutils.unpack_tuple(builder, args[1]), index, strict=True) if kind.ndim > 1 else [(args[1], index)]
    indices = [context.cast(builder, value, integer, types.intp) for value, integer in pairs]
    first = cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, args[0]), indices
    )
    return builder.bitcast(first, _floats(width).as_pointer())


def _holds_floats(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


def vectors_of(width: int) -> tuple[Any, Any, Any]:
    """The functions that make vectors: `spread(x)`, `ramp()` for 0, 1, 2 and so on, and `load(array, index)`."""

    def load(_: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(_address(context, builder, signature, args, width), align=4, typ=_floats(width))

        if _holds_floats(array):
            return _Vector(width)(array, index), emit

    ramp = _function(lambda b: _floats(width)([float(i) for i in range(width)]), 0, usual=width)
    return _function(lambda b, x: x, usual=width), ramp, intrinsic(load)


spread, ramp, load = vectors_of(LANES)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, value.width), align=4)

    if _holds_floats(array) and isinstance(value, _Vector):
        return types.void(array, index, value), emit


@kernel
def empty(rows: int, columns: int) -> np.ndarray:
    """Floats from the start of a cache line. A vector that straddles two is several times slower to store."""
    floats = np.empty(rows * columns + 16, np.float32)
    skipped = -np.int64(floats.ctypes.data) % 64 // 4
    return floats[skipped : skipped + rows * columns].reshape(rows, columns)


def _pick(builder: Any, a: Any, b: Any, lanes: range) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(lanes))(list(lanes)))


@intrinsic
def folded(_: Any, vector: Any) -> Any:
    """A vector of 16 with the same total in WIDE lanes, so that a running sum takes one register."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [_pick(builder, args[0], args[0], range(lane, lane + WIDE)) for lane in range(0, 16, WIDE)]
        return reduce(partial(builder.fadd, flags=_FLAGS), parts)

    return _Vector(WIDE)(vector), emit


@intrinsic
def repeated(_: Any, vector: Any) -> Any:
    """A vector of WIDE, as often as fills one of 16."""
    return _Vector(16)(vector), lambda context, builder, signature, args: _pick(builder, args[0], args[0], range(16))


def _unzip(builder: Any, vectors: list[Any]) -> list[list[Any]]:
    """The even lanes of each two vectors, and the odd ones."""
    pairs = list(zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False))
    return [[_pick(builder, a, b, range(odd, 2 * a.type.count, 2)) for a, b in pairs] for odd in (0, 1)]


@intrinsic
def store_totals(_: Any, array: Any, index: Any, vectors: Any) -> Any:
    """Store the sums of up to 16 vectors side by side, far faster than one `total` each."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        sums = cgutils.unpack_tuple(builder, args[2])
        for _ in range(vectors.dtype.width.bit_length() - 1):
            sums = list(map(builder.fadd, *_unzip(builder, sums)))
        joined = _pick(builder, sums[0], sums[-1], range(len(vectors)))
        builder.store(joined, _address(context, builder, signature, args, len(vectors)), align=4)

    if _holds_floats(array):
        return types.void(array, index, vectors), emit


@intrinsic
def transpose(_: Any, source: Any, corner: Any, target: Any, to: Any) -> Any:
    """Copy a square of WIDE rows and columns between two matrices, turning its rows into columns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def rows(kinds: Any, array: Any, index: Any) -> list[Any]:
            first = _address(context, builder, types.void(*kinds), (array, index), WIDE)
            pitch = builder.extract_value(context.make_array(kinds[0])(context, builder, array).strides, 0)
            return [cgutils.pointer_add(builder, first, builder.mul(pitch, pitch.type(n))) for n in range(WIDE)]

        square = [builder.load(row, align=4, typ=_floats(WIDE)) for row in rows(signature.args[:2], *args[:2])]
        for _ in range(WIDE.bit_length() - 1):
            evens, odds = _unzip(builder, square)
            square = evens + odds
        for value, row in zip(square, rows(signature.args[2:], *args[2:]), strict=True):
            builder.store(value, row, align=4)

    if _holds_floats(source) and _holds_floats(target):
        return types.void(source, corner, target, to), emit


@intrinsic
def gather_bytes(_: Any, words: Any, start: Any, offsets: Any) -> Any:
    """The four bytes of the uint32 at each flat position `start + offsets`, as four vectors, lowest first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ints = ir.VectorType(_I32, LANES)
        data = builder.gep(context.make_array(words)(context, builder, args[0]).data, [args[1]])
        positions, found = builder.fptosi(args[2], ints), ints(ir.Undefined)
        for lane in map(_I32, range(LANES)):
            word = builder.load(builder.gep(data, [builder.extract_element(positions, lane)]))
            found = builder.insert_element(found, word, lane)
        shifted = [builder.lshr(found, ints([8 * byte] * LANES)) for byte in range(4)]
        parts = [builder.sitofp(builder.and_(part, ints([255] * LANES)), _floats(LANES)) for part in shifted]
        return context.make_tuple(builder, signature.return_type, parts)

    if words.dtype == types.uint32 and words.layout == "C":
        return types.UniTuple(_Vector(LANES), 4)(words, types.intp, _Vector(LANES)), emit
