"""A SIMD vector of float32 as a Numba value, with `+`, `-` and `*` among vectors and with a number on the left.

The solver's loops are too short for the auto-vectorizer, which also will not keep sums in registers across them.
LLVM lowers this type to whatever the processor has: AVX-512, AVX2 or NEON. No index is checked or wrapped around.

Each `@intrinsic` is called from kernels without its first argument. It returns its signature, and a function that
emits its LLVM instructions.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from refit_models.core.compat.numba import emit_element_address, emit_prefetch

SIMD_WIDTH = 16  # float32s in a cache line
PREFETCH_DISTANCE = 12  # entries between a prefetch and its use
_INT32 = ir.IntType(32)


class SimdVectorType(types.Type):
    """The Numba type of `length` float32s, a multiple of `SIMD_WIDTH`."""

    def __init__(self, length: int) -> None:
        super().__init__(f"SimdVector({length})")
        self.length = length


def _llvm_type(vector_type: SimdVectorType) -> Any:
    return ir.VectorType(ir.FloatType(), vector_type.length)


@register_model(SimdVectorType)
def _data_model(manager: Any, vector_type: SimdVectorType) -> Any:
    return models.PrimitiveModel(manager, vector_type, _llvm_type(vector_type))


def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """Returns float32 zeros of [rows, width], in which each row starts on a cache line.

    `width` is `columns` padded to whole cache lines, so the kernels need no loop for a remainder.
    """
    width = math.ceil(columns / SIMD_WIDTH) * SIMD_WIDTH
    buffer = np.zeros(rows * width + SIMD_WIDTH, np.float32)
    misalignment = (buffer.ctypes.data // buffer.itemsize) % SIMD_WIDTH
    start = (SIMD_WIDTH - misalignment) % SIMD_WIDTH
    return buffer[start : start + rows * width].reshape(rows, width)


def cache_line_starts(matrix: np.ndarray) -> tuple[int, ...]:
    """Returns the column at which each cache line of a row begins.

    A tuple's length is part of its Numba type, so from this the compiler learns the width.
    """
    return tuple(range(0, matrix.shape[1], SIMD_WIDTH))


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emits the address of `matrix[row, column]`, the first three arguments.

    A tuple in place of the column means the row's start.
    """
    indices = []
    for value, value_type in zip(arguments[1:3], signature.args[1:3], strict=True):
        if isinstance(value_type, types.Integer):
            indices.append(context.cast(builder, value, value_type, types.intp))
        else:
            indices.append(context.get_constant(types.intp, 0))
    return emit_element_address(context, builder, signature.args[0], arguments[0], indices)


def _emit_take(builder: Any, vector: Any, indices: list[int]) -> Any:
    """The vector of `vector[i] for i in indices`."""
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(indices)), indices))


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector_type: SimdVectorType) -> Any:
    """A number repeated to fill a vector. A vector stays as it is."""
    if isinstance(value_type, SimdVectorType):
        return value
    number = context.cast(builder, value, value_type, types.float32)
    first_only = builder.insert_element(_llvm_type(vector_type)(ir.Undefined), number, _INT32(0))
    return _emit_take(builder, first_only, [0] * vector_type.length)


@intrinsic
def load(_: Any, matrix: Any, row: Any, where: Any) -> Any:
    """`matrix[row, where : where + SIMD_WIDTH]`; or the whole row, if `where` is `cache_line_starts(matrix)`."""
    vector_type = SimdVectorType(SIMD_WIDTH if isinstance(where, types.Integer) else SIMD_WIDTH * len(where))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _llvm_type(vector_type).as_pointer()), align=4)

    return vector_type(matrix, row, where), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """`matrix[row, column : column + len(vector)] = vector`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _emit_address(context, builder, signature, arguments)
        builder.store(arguments[3], builder.bitcast(address, _llvm_type(vector).as_pointer()), align=4)

    return types.void(matrix, row, column, vector), generate


@intrinsic
def load_scalar(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column]`, without the test for a negative index, which costs more than the multiply-add it feeds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments))

    return types.float32(matrix, row, column), generate


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Starts to fetch the cache line of `matrix[row, column]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, _emit_address(context, builder, signature, arguments))

    return types.void(matrix, row, column), generate


@intrinsic
def zero_vector(_: Any) -> Any:
    """`SIMD_WIDTH` zeros."""
    vector_type = SimdVectorType(SIMD_WIDTH)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(_llvm_type(vector_type), None)  # LLVM's zeroinitializer

    return vector_type(), generate


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """The sum of a vector's elements: its cache lines are added up, and then the halves of what is left."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, *other_lines = [
            _emit_take(builder, arguments[0], list(range(start, start + SIMD_WIDTH)))
            for start in range(0, vector.length, SIMD_WIDTH)
        ]
        for line in other_lines:
            sums = builder.fadd(sums, line, flags=["contract"])
        while sums.type.count > 1:
            half = sums.type.count // 2
            lower = _emit_take(builder, sums, list(range(half)))
            upper = _emit_take(builder, sums, list(range(half, 2 * half)))
            sums = builder.fadd(lower, upper)
        return builder.extract_element(sums, _INT32(0))

    return types.float32(vector), generate


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    """Defines an arithmetic operator on vectors, as one LLVM instruction.

    The right operand is a vector. The left one is a vector of the same length, or a number.
    """

    @type_callable(operation)
    def make_typer(_: Any) -> Any:
        def result_type(left: Any, right: Any) -> Any:
            if isinstance(right, SimdVectorType) and (left == right or left in types.number_domain):
                return right
            return None

        return result_type

    @lower_builtin(operation, SimdVectorType, SimdVectorType)
    @lower_builtin(operation, types.Number, SimdVectorType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left = _emit_broadcast(context, builder, arguments[0], *signature.args)
        return getattr(builder, instruction)(left, arguments[1], flags=["contract"])  # lets a * b + c fuse


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
