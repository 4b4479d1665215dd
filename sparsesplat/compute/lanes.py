"""Explicit SIMD for Numba: vectors of 4, 8 or 16 float32 values, which kernels use in ordinary arithmetic.

Each value of a vector is a lane, and an operation acts on all lanes at once. Vectors take `+`, `-`, `*` and `/`, and a
number in such an expression is broadcast to every lane. `<` and `>` give a mask with a boolean for each lane, and masks
combine with `&`. This loop sets the negative values of an array to zero:

    for start in range(0, len(values), LANES):
        x = load(values, start)
        store(values, start, where(x > 0, x, 0))

A vector has LANES (8) lanes, unless it comes from `vectors_of`. WIDE is 16 on a CPU with AVX-512, and otherwise 8.
Loads and stores are not bounds-checked, so arrays must be padded to whole vectors.

The functions here run while a kernel is compiled, and emit LLVM instructions through their `builder`. Kernels call them
without that first argument. `compute/vector_type.py` explains the mechanism.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from sparsesplat.compute.jit import kernel
from sparsesplat.compute.vector_type import (
    FAST_MATH,
    FLOAT_BYTES,
    INT32,
    Intrinsic,
    Values,
    VectorType,
    float_vector,
    is_float_array,
    vector_function,
    vector_pointer,
)
from sparsesplat.compute.vector_type import LANES as LANES
from sparsesplat.compute.vector_type import WIDE as WIDE

Lanes: TypeAlias = Any  # a vector or a mask, in annotations. The real type exists only in compiled code

CACHE_LINE_BYTES = 64
CACHE_LINE_FLOATS = CACHE_LINE_BYTES // FLOAT_BYTES

_MANTISSA_BITS = 23  # of a float32; its exponent lies above them
_ROUNDING_OFFSET = 1.5 * 2**_MANTISSA_BITS  # floats of this size are whole numbers, so adding it rounds
_SQRT_HALF_BITS = 0x3F3504F3  # the float32 nearest to sqrt(1/2), read as an integer
# Polynomials, with the highest power first.
_EXP2_COEFFICIENTS = (0.009582853, 0.055906425, 0.240240986, 0.693124193, 1.0)  # 2**x for x from -1/2 to 1/2
_LOG2_COEFFICIENTS = (0.41219858, 0.57707802, 0.96179669, 2.88539008)  # 2 / (n ln 2) for n = 7, 5, 3, 1


class VectorMakers(NamedTuple):
    """The functions that have no vector argument to take their width from."""

    broadcast: Callable[..., Lanes]  # broadcast(x) has the number x in every lane
    lane_indices: Callable[[], Lanes]  # lane_indices() is 0, 1, 2 and so on
    load: Callable[..., Lanes]  # load(array, index) is the run of floats from array[index]; index may be a tuple


def vectors_of(width: int) -> VectorMakers:
    """The functions that make vectors of `width` lanes."""

    @vector_function(default_width=width)
    def broadcast(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        return x  # the decorator has broadcast it already

    @vector_function(default_width=width)
    def lane_indices(builder: ir.IRBuilder) -> ir.Value:
        return float_vector(width)([float(lane) for lane in range(width)])

    @intrinsic
    def load(_: Context, array_type: types.Array, index_type: types.Type) -> Intrinsic:
        def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
            pointer = vector_pointer(context, builder, signature.args, args, width)
            return builder.load(pointer, align=FLOAT_BYTES, typ=float_vector(width))

        if not is_float_array(array_type):
            return None
        return VectorType(width)(array_type, index_type), emit

    return VectorMakers(broadcast, lane_indices, load)


broadcast, lane_indices, load = vectors_of(LANES)


@intrinsic
def store(_: Context, array_type: types.Array, index_type: types.Type, vector_type: types.Type) -> Intrinsic:
    """`store(array, index, vector)` writes the vector's lanes to the run of floats that starts at `array[index]`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        array, index, vector = args
        pointer = vector_pointer(context, builder, (array_type, index_type), (array, index), vector_type.width)
        builder.store(vector, pointer, align=FLOAT_BYTES)

    if not (is_float_array(array_type) and isinstance(vector_type, VectorType)):
        return None
    return types.void(array_type, index_type, vector_type), emit


@intrinsic
def gather_bytes(_: Context, words_type: types.Array, start_type: types.Type, offsets_type: types.Type) -> Intrinsic:
    """`gather_bytes(words, start, offsets)` reads, for each lane, the uint32 at the flat position `start + offset`.

    `offsets` is a vector of LANES whole numbers. Returns four vectors of values from 0 to 255: the words' lowest bytes,
    then their second bytes, and so on.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        words, start, offsets = args
        integer_vector = ir.VectorType(INT32, LANES)
        data = context.make_array(words_type)(context, builder, words).data
        first_word = builder.gep(data, [start])  # gep is LLVM's pointer arithmetic
        integer_offsets = builder.fptosi(offsets, integer_vector)

        gathered = integer_vector(ir.Undefined)
        for lane in range(LANES):
            offset = builder.extract_element(integer_offsets, INT32(lane))
            word = builder.load(builder.gep(first_word, [offset]))
            gathered = builder.insert_element(gathered, word, INT32(lane))

        byte_vectors = []
        for shift in (0, 8, 16, 24):
            shifted = builder.lshr(gathered, _constant_like(gathered, shift))
            byte = builder.and_(shifted, _constant_like(gathered, 0xFF))
            byte_vectors.append(builder.sitofp(byte, float_vector(LANES)))
        return context.make_tuple(builder, signature.return_type, byte_vectors)

    if words_type.dtype != types.uint32 or words_type.layout != "C":
        return None
    result_type = types.UniTuple(VectorType(LANES), 4)
    return result_type(words_type, types.intp, VectorType(LANES)), emit


@kernel
def aligned_empty(rows: int, columns: int) -> np.ndarray:
    """An uninitialised float32 array (rows, columns) that starts on a cache line. Both Python and kernels can call it.

    A vector that straddles two cache lines is several times slower to store.
    """
    size = rows * columns
    padded = np.empty(size + CACHE_LINE_FLOATS, np.float32)
    bytes_to_next_line = -np.int64(padded.ctypes.data) % CACHE_LINE_BYTES
    start = bytes_to_next_line // FLOAT_BYTES
    return padded[start : start + size].reshape(rows, columns)


@vector_function()
def where(builder: ir.IRBuilder, mask: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    """`x` in the lanes where `mask` is true, and `y` in the others."""
    return builder.select(mask, x, y)


@vector_function()
def minimum(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    """The minimum in each lane. It is `y` if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


@vector_function()
def maximum(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    """The maximum in each lane. It is `y` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@vector_function()
def absolute(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The absolute value of each lane."""
    return _call_llvm(builder, f"llvm.fabs.v{x.type.count}f32", x.type, [x])


@vector_function()
def floor(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return _call_llvm(builder, f"llvm.floor.v{x.type.count}f32", x.type, [x])


@vector_function()
def sqrt(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return _call_llvm(builder, f"llvm.sqrt.v{x.type.count}f32", x.type, [x])


@vector_function()
def exp2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """2**x for -125 < x < 127, with a relative error of about 3e-6.

    x is split into the nearest integer and a remainder. A polynomial gives 2**remainder, and the integer is added to
    that float's exponent.
    """
    offset = _constant_like(x, _ROUNDING_OFFSET)
    offset_integer = builder.fadd(x, offset)  # its lowest bits now hold the nearest integer
    remainder = builder.fsub(x, builder.fsub(offset_integer, offset))
    power_bits = _as_integers(builder, _polynomial(builder, remainder, _EXP2_COEFFICIENTS))
    exponent_bits = builder.shl(_as_integers(builder, offset_integer), _constant_like(power_bits, _MANTISSA_BITS))
    return builder.bitcast(builder.add(power_bits, exponent_bits), x.type)


@vector_function()
def log2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The logarithm to base 2, for x > 0.

    x is split into 2**exponent times a mantissa m between sqrt(1/2) and sqrt(2). With r = (m - 1) / (m + 1), the series
    ln(m) = 2 (r + r³/3 + r⁵/5 + ...) then converges in a few terms.
    """
    x_bits = _as_integers(builder, x)
    shift = _constant_like(x_bits, _MANTISSA_BITS)
    exponent = builder.ashr(builder.sub(x_bits, _constant_like(x_bits, _SQRT_HALF_BITS)), shift)
    mantissa = builder.bitcast(builder.sub(x_bits, builder.shl(exponent, shift)), x.type)
    one = _constant_like(x, 1.0)
    ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
    series = _polynomial(builder, builder.fmul(ratio, ratio), _LOG2_COEFFICIENTS)
    return builder.fadd(builder.sitofp(exponent, x.type), builder.fmul(ratio, series))


@vector_function(result_type=types.float32)
def sum_lanes(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The sum of the lanes, added in whichever order is fastest."""
    initial = ir.FloatType()(-0.0)
    name = f"llvm.vector.reduce.fadd.v{x.type.count}f32"
    return _call_llvm(builder, name, ir.FloatType(), [initial, x], fast_math=("reassoc",))


@vector_function(result_type=types.boolean)
def any_lane(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    """Whether any lane of the mask is true."""
    return _call_llvm(builder, f"llvm.vector.reduce.or.v{mask.type.count}i1", ir.IntType(1), [mask])


@vector_function(result_type=types.uint64)
def mask_bits(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    """The mask as an integer, whose bit n is lane n."""
    packed = builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.zext(packed, ir.IntType(64))


def _call_llvm(
    builder: ir.IRBuilder, name: str, result_type: ir.Type, args: Values, fast_math: Sequence[str] = ()
) -> ir.Value:
    """Emit a call to one of LLVM's built-in functions. Their names end in the operand's type: v8f32 is 8 floats."""
    function_type = ir.FunctionType(result_type, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, args, fastmath=fast_math)


def _constant_like(vector: ir.Value, number: float) -> ir.Value:
    """A constant of the vector's type, with `number` in every lane."""
    return vector.type([number] * vector.type.count)


def _as_integers(builder: ir.IRBuilder, floats: ir.Value) -> ir.Value:
    """The same bits, read as a vector of int32."""
    return builder.bitcast(floats, ir.VectorType(INT32, floats.type.count))


def _polynomial(builder: ir.IRBuilder, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    """Emit a polynomial in `x` by Horner's rule. The highest power's coefficient comes first."""
    value = _constant_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        product = builder.fmul(value, x, flags=FAST_MATH)
        value = builder.fadd(product, _constant_like(x, coefficient), flags=FAST_MATH)
    return value
