"""Teaching Numba a SIMD vector type. `compute/lanes.py` builds on this the functions that kernels call.

Numba compiles a function in two passes, and anything new has to be explained to both.

1. *Typing* gives every variable a Numba type. Here that is `VectorType`, and each operation needs a rule that says what
   it returns for given argument types.
2. *Lowering* translates each operation to LLVM's intermediate representation (IR), which LLVM then optimises and turns
   into machine code. LLVM has vectors of any width, such as `<8 x float>`, and splits those that overflow a register.

Lowering is written with llvmlite, and runs at compile time. A `builder` appends instructions to the function that is
being compiled: `builder.fadd(x, y)` adds nothing up, but emits an addition and returns an `ir.Value` that stands for
its result. Calling an LLVM type makes a constant, as in `INT32(0)`. The `context` is Numba's side of lowering, which
knows how to convert numbers and how arrays are laid out. A function that emits instructions is called an emitter here.

Numba's `@intrinsic` does both passes in one function. It is called with the types of the arguments. It returns their
signature, written `result_type(*argument_types)`, together with an emitter, or None if it does not take such types.
"""

import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

Emitter: TypeAlias = Callable[..., ir.Value]
Intrinsic: TypeAlias = tuple[Signature, Emitter] | None  # what an `@intrinsic` returns
Values: TypeAlias = Sequence[ir.Value]

LANES = 8  # floats in a vector, unless a kernel chooses otherwise: one AVX2 register
_CPU_FEATURES = get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Floats in this CPU's widest register. It is for kernels whose result does not depend on the width, beyond rounding.
WIDE = 16 if "+avx512f" in _CPU_FEATURES else LANES

INT32 = ir.IntType(32)
FLOAT_BYTES = 4  # also the only alignment that loads and stores assume
FAST_MATH = ("contract", "nsz")  # LLVM may fuse a multiplication with an addition, and ignore the sign of zero


class VectorType(types.Type):
    """Numba's type for `width` float32 values or, for a mask, `width` booleans."""

    def __init__(self, width: int, is_mask: bool = False) -> None:
        super().__init__(name=f"mask{width}" if is_mask else f"lanes{width}")
        self.width = width
        self.is_mask = is_mask


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba which LLVM type holds a `VectorType`."""

    def __init__(self, manager: DataModelManager, numba_type: VectorType) -> None:
        element = ir.IntType(1) if numba_type.is_mask else ir.FloatType()
        super().__init__(manager, numba_type, ir.VectorType(element, numba_type.width))


def float_vector(width: int) -> ir.VectorType:
    """The LLVM type `<width x float>`."""
    return ir.VectorType(ir.FloatType(), width)


def is_float_array(array_type: types.Array) -> bool:
    """Whether vectors can be loaded from such an array: it is float32, and its rows are contiguous."""
    return array_type.dtype == types.float32 and array_type.layout == "C"


def vector_pointer(
    context: BaseContext, builder: ir.IRBuilder, numba_types: Sequence[types.Type], args: Values, width: int
) -> ir.Value:
    """Emit a pointer to the `width` floats that start at `array[index]`.

    `args` are the array and the index, and `numba_types` their types. The index is a tuple unless the array is flat.
    """
    array_type, index_type = numba_types
    array, index = args
    if array_type.ndim > 1:
        typed_indices = list(zip(cgutils.unpack_tuple(builder, index), index_type, strict=True))
    else:
        typed_indices = [(index, index_type)]
    indices = [context.cast(builder, value, integer_type, types.intp) for value, integer_type in typed_indices]
    array_fields = context.make_array(array_type)(context, builder, array)  # its data pointer, shape and strides
    first_float = cgutils.get_item_pointer(context, builder, array_type, array_fields, indices)
    return builder.bitcast(first_float, float_vector(width).as_pointer())


def pick_lanes(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """Emit a vector of the listed `lanes`, which are numbered through `first` and then on through `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(list(lanes)))


def _width_among(numba_types: Iterable[types.Type], default: int = LANES) -> int:
    """The width of the first vector among the types."""
    for numba_type in numba_types:
        if isinstance(numba_type, VectorType):
            return numba_type.width
    return default


def _as_vector(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, numba_type: types.Type, width: int
) -> ir.Value:
    """A vector as it is, or a number converted to float32 and copied to every lane."""
    if isinstance(numba_type, VectorType):
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    in_lane_zero = builder.insert_element(float_vector(width)(ir.Undefined), number, INT32(0))
    return pick_lanes(builder, in_lane_zero, in_lane_zero, [0] * width)


def _lowering(emit: Emitter) -> Emitter:
    """Adapt `emit(builder, *vectors)` to the arguments that Numba lowers with, and broadcast any numbers."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        width = _width_among([*signature.args, signature.return_type])
        typed_args = zip(args, signature.args, strict=True)
        vectors = [_as_vector(context, builder, value, numba_type, width) for value, numba_type in typed_args]
        return emit(builder, *vectors)

    return lower


def vector_function(result_type: types.Type | None = None, default_width: int = LANES) -> Callable[[Emitter], Any]:
    """A decorator that turns an emitter `f(builder, x, y)` into a function `f(x, y)` that kernels can call.

    The function takes up to three vectors or numbers. It returns a `result_type` if one is given. Otherwise it returns
    a vector as wide as its arguments, or of `default_width` if all of them are numbers.
    """

    def result_for(*argument_types: types.Type) -> types.Type:
        return result_type or VectorType(_width_among(argument_types, default_width))

    # Numba counts the parameters of a typing rule, so each number of arguments needs a rule of its own.
    typing_rules = {
        0: lambda: result_for(),
        1: lambda x: result_for(x),
        2: lambda x, y: result_for(x, y),
        3: lambda x, y, z: result_for(x, y, z),
    }

    def decorate(emit: Emitter) -> Callable[..., None]:
        def placeholder(*args: object) -> None:
            raise NotImplementedError(f"{emit.__name__} exists only in compiled code")

        argument_count = len(inspect.signature(emit).parameters) - 1  # without the builder
        # Both of these are Numba's decorators, applied by hand: one registers the typing, the other the lowering.
        type_callable(placeholder)(lambda context: typing_rules[argument_count])
        lower_builtin(placeholder, *[types.Any] * argument_count)(_lowering(emit))
        return placeholder

    return decorate


def _define_operator(functions: Iterable[Callable[..., object]], emit: Emitter, gives_mask: bool = False) -> None:
    """Make Python's operator `functions` work on vectors, and between a vector and a number.

    They are typed and lowered directly, since Numba's simpler `@overload` compiles far more slowly.
    """

    class TypingRule(AbstractTemplate):
        def generic(self, operand_types: Sequence[types.Type], keywords: object) -> Signature | None:
            has_vector = any(isinstance(operand, VectorType) for operand in operand_types)
            are_numeric = all(isinstance(operand, VectorType | types.Number) for operand in operand_types)
            if not (has_vector and are_numeric):
                return None
            result_type = VectorType(_width_among(operand_types), gives_mask)
            return result_type(*operand_types)

    # The first is for a unary operator, and the others are for a binary one.
    operand_lists = [VectorType], [VectorType, VectorType], [VectorType, types.Number], [types.Number, VectorType]
    for function in functions:
        infer_global(function)(TypingRule)
        for operands in operand_lists:
            lower_builtin(function, *operands)(_lowering(emit))


_define_operator([operator.add, operator.iadd], lambda builder, x, y: builder.fadd(x, y, flags=FAST_MATH))
_define_operator([operator.sub, operator.isub], lambda builder, x, y: builder.fsub(x, y, flags=FAST_MATH))
_define_operator([operator.mul, operator.imul], lambda builder, x, y: builder.fmul(x, y, flags=FAST_MATH))
_define_operator([operator.truediv], lambda builder, x, y: builder.fdiv(x, y))
_define_operator([operator.neg], lambda builder, x: builder.fneg(x))
# An ordered comparison is false if either side is NaN.
_define_operator([operator.lt], lambda builder, x, y: builder.fcmp_ordered("<", x, y), gives_mask=True)
_define_operator([operator.gt], lambda builder, x, y: builder.fcmp_ordered(">", x, y), gives_mask=True)
_define_operator([operator.and_], lambda builder, x, y: builder.and_(x, y), gives_mask=True)
