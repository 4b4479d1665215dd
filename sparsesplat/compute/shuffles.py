"""Functions for kernels that move values between the lanes of SIMD vectors.

Each is a Numba intrinsic: it is given its arguments' types, and returns a signature and a function that emits LLVM
instructions. It returns None for types that it does not take. `compute/vector_type.py` explains this.
A lane is one float of a vector, and WIDE is the number of lanes in a register, 8 or 16.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from sparsesplat.compute.vector_type import (
    FAST_MATH,
    FLOAT_BYTES,
    WIDE,
    Intrinsic,
    Values,
    VectorType,
    float_vector,
    is_float_array,
    pick_lanes,
    vector_pointer,
)

_LOG2_WIDE = WIDE.bit_length() - 1


@intrinsic
def fold_to_register(_: Context, vector_type: VectorType) -> Intrinsic:
    """`fold_to_register(vector)` turns 16 lanes into WIDE lanes with the same sum, by adding its halves if need be.

    A running sum of such vectors takes one register and not two.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        (vector,) = args
        if WIDE == 16:
            return vector
        lower_half = pick_lanes(builder, vector, vector, range(8))
        upper_half = pick_lanes(builder, vector, vector, range(8, 16))
        return builder.fadd(lower_half, upper_half, flags=FAST_MATH)

    return VectorType(WIDE)(vector_type), emit


@intrinsic
def repeat_to_16(_: Context, vector_type: VectorType) -> Intrinsic:
    """`repeat_to_16(vector)` turns WIDE lanes into 16, by giving them twice if need be."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        (vector,) = args
        return pick_lanes(builder, vector, vector, range(16))  # lanes are numbered through both operands

    return VectorType(16)(vector_type), emit


@intrinsic
def store_sums(_: Context, array_type: types.Array, index_type: types.Type, vectors_type: types.UniTuple) -> Intrinsic:
    """`store_sums(array, index, vectors)` sums the lanes of each vector, and stores the sums from `array[index]` on.

    `vectors` is a tuple of up to 16 vectors of WIDE lanes. Summing them together is far faster than one by one.
    """
    count = len(vectors_type)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        array, index, vectors = args
        partial_sums = cgutils.unpack_tuple(builder, vectors)
        # Each round adds neighbouring lanes, which halves the number of lanes that each sum still occupies.
        for _ in range(_LOG2_WIDE):
            evens, odds = _deinterleave(builder, partial_sums)
            partial_sums = [builder.fadd(even, odd) for even, odd in zip(evens, odds, strict=True)]
        sums = pick_lanes(builder, partial_sums[0], partial_sums[-1], range(count))  # one or two vectors are left
        pointer = vector_pointer(context, builder, (array_type, index_type), (array, index), count)
        builder.store(sums, pointer, align=FLOAT_BYTES)

    if not is_float_array(array_type):
        return None
    return types.void(array_type, index_type, vectors_type), emit


@intrinsic
def copy_transposed(
    _: Context, source_type: types.Array, from_type: types.Type, target_type: types.Array, to_type: types.Type
) -> Intrinsic:
    """`copy_transposed(source, from_corner, target, to_corner)` copies a square of WIDE x WIDE floats, transposed.

    Both arrays are matrices, and each corner is the (row, column) at which the square starts.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        source, from_corner, target, to_corner = args
        source_rows = _row_pointers(context, builder, (source_type, from_type), source, from_corner)
        square = [builder.load(pointer, align=FLOAT_BYTES, typ=float_vector(WIDE)) for pointer in source_rows]
        # Each round rotates the bits of an element's flat position by one, until the row's and column's have swapped.
        for _ in range(_LOG2_WIDE):
            evens, odds = _deinterleave(builder, square)
            square = evens + odds
        target_rows = _row_pointers(context, builder, (target_type, to_type), target, to_corner)
        for row, pointer in zip(square, target_rows, strict=True):
            builder.store(row, pointer, align=FLOAT_BYTES)

    if not (is_float_array(source_type) and is_float_array(target_type)):
        return None
    return types.void(source_type, from_type, target_type, to_type), emit


def _deinterleave(builder: ir.IRBuilder, vectors: Values) -> tuple[list[ir.Value], list[ir.Value]]:
    """Lay the vectors end to end, and return the even lanes and the odd lanes, each as half as many vectors.

    If their number is odd, the last vector is used twice.
    """
    if len(vectors) % 2:
        vectors = [*vectors, vectors[-1]]
    pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
    evens = [pick_lanes(builder, first, second, range(0, 2 * WIDE, 2)) for first, second in pairs]
    odds = [pick_lanes(builder, first, second, range(1, 2 * WIDE, 2)) for first, second in pairs]
    return evens, odds


def _row_pointers(
    context: BaseContext,
    builder: ir.IRBuilder,
    numba_types: tuple[types.Array, types.Type],
    matrix: ir.Value,
    corner: ir.Value,
) -> list[ir.Value]:
    """Pointers to the WIDE rows of the square that starts at `matrix[corner]`. `numba_types` are those two's types."""
    matrix_type, _ = numba_types
    first_row = vector_pointer(context, builder, numba_types, (matrix, corner), WIDE)
    strides = context.make_array(matrix_type)(context, builder, matrix).strides
    row_bytes = builder.extract_value(strides, 0)
    return [cgutils.pointer_add(builder, first_row, builder.mul(row_bytes, row_bytes.type(row))) for row in range(WIDE)]
