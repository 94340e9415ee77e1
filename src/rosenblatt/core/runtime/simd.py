"""A Numba type for a vector of eight float64 lanes, and other processor instructions that Numba does not expose.

LLVM maps the lanes onto the vector registers that the processor has. Its auto-vectoriser leaves up to 31 columns of a
row to a scalar remainder loop, which is most of a short row. A masked load needs no such loop.

An `offset` counts elements from the start of a contiguous array, whatever its shape. No bounds are checked.

An `@intrinsic` function runs at compile time. It receives the typing context, which callers omit, and the Numba types
of the arguments. It returns a signature and a `generate_code` function, which receives the arguments as LLVM values
and emits the instructions. Its docstring describes the effect of the call in compiled code.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, register_model

from rosenblatt.core.runtime.jit import CompiledFunction
from rosenblatt.core.runtime.numba_internals import get_data_pointer

type Vector = Any
"""`SIMD_WIDTH` float64 lanes. Such a value exists only in compiled code."""
type _Values = Sequence[ir.Value]
type _Intrinsic = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, _Values], ir.Value | None]]

SIMD_WIDTH = 8
"""The number of lanes in a vector."""

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_LLVM_VECTOR_TYPE = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)

_FLOAT32_EXPONENT_BIAS = 127
_FLOAT32_MANTISSA_BITS = 23

# The arguments of `llvm.prefetch`.
_PREFETCH_FOR_READ = 0
_PREFETCH_MAX_LOCALITY = 3
_PREFETCH_DATA_CACHE = 1


class LanesType(types.Type):
    """The Numba type of a `Vector`."""

    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):
    """The data model that represents `LanesType` as an LLVM vector."""

    def __init__(self, manager: Any, numba_type: LanesType) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR_TYPE)


lanes_type = LanesType()


def _emit_call(builder: ir.IRBuilder, name: str, return_type: ir.Type, arguments: _Values) -> ir.Value:
    """Emit a call of the LLVM intrinsic `name`, and declare it if the module has not yet done so."""
    function = builder.module.globals.get(name)
    if function is None:
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = ir.Function(builder.module, function_type, name)
    return builder.call(function, arguments)


def _emit_address(
    context: BaseContext,
    builder: ir.IRBuilder,
    array_type: types.Array,
    array: ir.Value,
    offset: ir.Value,
    pointee_type: ir.Type,
) -> ir.Value:
    """Emit the address of the element at `offset`, as a pointer to `pointee_type`."""
    data_pointer = get_data_pointer(context, builder, array_type, array)
    return builder.bitcast(builder.gep(data_pointer, [offset]), pointee_type.as_pointer())


def _emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, lane_indices: Sequence[int]) -> ir.Value:
    """Emit a vector of the lanes of `vector` at `lane_indices`."""
    mask = ir.Constant(ir.VectorType(_INT32, len(lane_indices)), list(lane_indices))
    return builder.shuffle_vector(vector, vector, mask)


def _emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """Emit a vector with `scalar` in every lane, by inserting it into lane 0 and repeating that lane."""
    zeros = ir.Constant(ir.VectorType(scalar.type, SIMD_WIDTH), None)
    vector = builder.insert_element(zeros, scalar, _INT32(0))
    return _emit_shuffle(builder, vector, [0] * SIMD_WIDTH)


def _emit_float64_conversion(builder: ir.IRBuilder, vector: ir.Value, dtype: types.Number) -> ir.Value:
    """Emit the conversion of a vector of `dtype` lanes to float64 lanes."""
    if dtype == types.float64:
        return vector
    if not isinstance(dtype, types.Integer):
        return builder.fpext(vector, _LLVM_VECTOR_TYPE)
    if dtype.signed:
        return builder.sitofp(vector, _LLVM_VECTOR_TYPE)
    return builder.uitofp(vector, _LLVM_VECTOR_TYPE)


def _emit_masked_load(
    context: BaseContext,
    builder: ir.IRBuilder,
    array_type: types.Array,
    array: ir.Value,
    offset: ir.Value,
    count: ir.Value,
) -> ir.Value:
    """Emit a load of the first `count` lanes from `offset`, in the array's dtype. The other lanes are zero."""
    dtype = array_type.dtype
    vector_type = ir.VectorType(context.get_data_type(dtype), SIMD_WIDTH)
    address = _emit_address(context, builder, array_type, array, offset, vector_type)
    counts = _emit_broadcast(builder, count)
    lane_indices = ir.Constant(counts.type, list(range(SIMD_WIDTH)))
    mask = builder.icmp_signed("<", lane_indices, counts)
    type_letter = "i" if isinstance(dtype, types.Integer) else "f"
    name = f"llvm.masked.load.v{SIMD_WIDTH}{type_letter}{dtype.bitwidth}.p0"
    alignment = _INT32(1)
    zeros = ir.Constant(vector_type, None)
    return _emit_call(builder, name, vector_type, [address, alignment, mask, zeros])


@intrinsic
def broadcast_scalar(typing_context: Context, value: types.Type) -> _Intrinsic:
    """Return a vector with `value` in every lane."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        return _emit_broadcast(builder, arguments[0])

    return lanes_type(types.float64), generate_code


@intrinsic
def load_vector(typing_context: Context, array: types.Array, offset: types.Integer) -> _Intrinsic:
    """Return `SIMD_WIDTH` elements of a numeric array, starting at `offset`, converted to float64."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        array_value, offset_value = arguments
        vector_type = ir.VectorType(context.get_data_type(array.dtype), SIMD_WIDTH)
        address = _emit_address(context, builder, array, array_value, offset_value, vector_type)
        vector = builder.load(address, align=1, typ=vector_type)
        return _emit_float64_conversion(builder, vector, array.dtype)

    return lanes_type(array, types.intp), generate_code


@intrinsic
def load_masked_vector(
    typing_context: Context, array: types.Array, offset: types.Integer, count: types.Integer
) -> _Intrinsic:
    """Return up to `count` elements, starting at `offset`, padded with zeros. The memory after them is not read."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        vector = _emit_masked_load(context, builder, array, *arguments)
        return _emit_float64_conversion(builder, vector, array.dtype)

    return lanes_type(array, types.intp, types.intp), generate_code


@intrinsic
def gather_vector(
    typing_context: Context, array: types.Array, indices: types.Array, offset: types.Integer, count: types.Integer
) -> _Intrinsic:
    """Return `array[indices[offset + lane]]` in the first `count` lanes, and `array[0]` in the others.

    `array` must be float64.
    """

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        index_vector = _emit_masked_load(context, builder, indices, *arguments[1:])
        data_pointer = get_data_pointer(context, builder, array, arguments[0])
        result = ir.Constant(_LLVM_VECTOR_TYPE, None)
        for lane in map(_INT32, range(SIMD_WIDTH)):
            index = builder.zext(builder.extract_element(index_vector, lane), _INT64)
            element = builder.load(builder.gep(data_pointer, [index]))
            result = builder.insert_element(result, element, lane)
        return result

    return lanes_type(array, indices, types.intp, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Context, array: types.Array, offset: types.Integer, vector: LanesType) -> _Intrinsic:
    """Write `vector` to `SIMD_WIDTH` elements of a float64 array, starting at `offset`."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values) -> None:
        array_value, offset_value, vector_value = arguments
        address = _emit_address(context, builder, array, array_value, offset_value, _LLVM_VECTOR_TYPE)
        builder.store(vector_value, address, align=1)

    return types.none(array, types.intp, lanes_type), generate_code


def _define_multiply_add(fast_math_flags: tuple[str, ...]) -> CompiledFunction:
    @intrinsic
    def multiply_add(typing_context: Context, left: LanesType, right: LanesType, addend: LanesType) -> _Intrinsic:
        def generate_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
        ) -> ir.Value:
            left_value, right_value, addend_value = arguments
            product = builder.fmul(left_value, right_value, flags=fast_math_flags)
            return builder.fadd(product, addend_value, flags=fast_math_flags)

        return lanes_type(lanes_type, lanes_type, lanes_type), generate_code

    return multiply_add


fused_multiply_add = _define_multiply_add(("contract",))
"""Return left·right + addend in each lane, with one instruction and one rounding if the processor supports that."""
unfused_multiply_add = _define_multiply_add(())
"""Return left·right + addend in each lane, rounded twice, exactly as scalar code computes it."""


@intrinsic
def add_vectors(typing_context: Context, left: LanesType, right: LanesType) -> _Intrinsic:
    """Return `left + right` in each lane."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        return builder.fadd(*arguments)

    return lanes_type(lanes_type, lanes_type), generate_code


@intrinsic
def select_greater_equal(
    typing_context: Context, left: LanesType, right: LanesType, if_true: LanesType, if_false: LanesType
) -> _Intrinsic:
    """Return `if_true` in each lane where `left >= right`, and `if_false` in the others. NaN compares as false."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        left_value, right_value, true_value, false_value = arguments
        mask = builder.fcmp_ordered(">=", left_value, right_value)
        return builder.select(mask, true_value, false_value)

    return lanes_type(lanes_type, lanes_type, lanes_type, lanes_type), generate_code


@intrinsic
def select_maximum(typing_context: Context, left: LanesType, right: LanesType) -> _Intrinsic:
    """Return the greater of `left` and `right` in each lane, or `right` where either is NaN."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        left_value, right_value = arguments
        mask = builder.fcmp_ordered(">", left_value, right_value)
        return builder.select(mask, left_value, right_value)

    return lanes_type(lanes_type, lanes_type), generate_code


@intrinsic
def sum_lanes(typing_context: Context, vector: LanesType) -> _Intrinsic:
    """Return the sum of the lanes, by adding the upper half to the lower half until one lane remains."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        partial_sums = arguments[0]
        for half_width in (4, 2, 1):
            lower_half = _emit_shuffle(builder, partial_sums, range(half_width))
            upper_half = _emit_shuffle(builder, partial_sums, range(half_width, 2 * half_width))
            partial_sums = builder.fadd(lower_half, upper_half)
        return builder.extract_element(partial_sums, _INT32(0))

    return types.float64(lanes_type), generate_code


@intrinsic
def prefetch(typing_context: Context, array: types.Array, offset: types.Integer) -> _Intrinsic:
    """Start loading the cache line of the element at `offset`, without waiting. An out-of-range offset is harmless."""

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values) -> None:
        array_value, offset_value = arguments
        address = _emit_address(context, builder, array, array_value, offset_value, ir.IntType(8))
        hints = [_INT32(_PREFETCH_FOR_READ), _INT32(_PREFETCH_MAX_LOCALITY), _INT32(_PREFETCH_DATA_CACHE)]
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *hints])

    return types.none(array, types.intp), generate_code


@intrinsic
def multiply_high(typing_context: Context, left: types.Integer, right: types.Integer) -> _Intrinsic:
    """Return the upper 64 bits of the 128-bit product of two uint64 values."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        int128 = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, int128) for argument in arguments))
        return builder.trunc(builder.lshr(product, int128(64)), _INT64)

    return types.uint64(types.uint64, types.uint64), generate_code


@intrinsic
def count_set_bits(typing_context: Context, value: types.Integer) -> _Intrinsic:
    """Return the number of 1 bits in a uint64."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        return builder.ctpop(arguments[0])

    return types.uint64(types.uint64), generate_code


@intrinsic
def count_leading_zeros(typing_context: Context, value: types.Integer) -> _Intrinsic:
    """Return the number of leading 0 bits in a uint64, which is 64 for zero."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        is_zero_undefined = ir.IntType(1)(0)
        return builder.ctlz(arguments[0], is_zero_undefined)

    return types.uint64(types.uint64), generate_code


@intrinsic
def compute_power_of_two(typing_context: Context, exponent: types.Float) -> _Intrinsic:
    """Return 2**exponent as a float32, by writing the exponent bits. `exponent` is an integer in [-126, 127]."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Values
    ) -> ir.Value:
        biased_exponent = builder.add(builder.fptosi(arguments[0], _INT32), _INT32(_FLOAT32_EXPONENT_BIAS))
        bits = builder.shl(biased_exponent, _INT32(_FLOAT32_MANTISSA_BITS))
        return builder.bitcast(bits, ir.FloatType())

    return types.float32(types.float32), generate_code
