"""Several float32s as one Numba value that lives in registers, with `+`, `-` and `*` among them and with numbers.

The solver's loops are too short for the auto-vectorizer, which also will not keep sums in registers across them.
LLVM lowers this type to whatever the processor has: AVX-512, AVX2 or NEON. No index is checked or wrapped around.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16  # a cache line
_INT = ir.IntType(32)


class Lanes(types.Type):
    """The Numba type."""

    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes({count})")
        self.count = count


def _vector(lanes: Lanes) -> Any:
    return ir.VectorType(ir.FloatType(), lanes.count)


register_model(Lanes)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, _vector(lanes)))


def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """A float32 matrix whose rows are padded to whole cache lines."""
    width = -(-columns // LANES) * LANES
    buffer = np.zeros(rows * width + LANES, np.float32)
    start = -(buffer.ctypes.data // buffer.itemsize) % LANES
    return buffer[start : start + rows * width].reshape(rows, width)


def lines_of(matrix: np.ndarray) -> tuple[int, ...]:
    """Where each cache line of a row begins. A tuple's length is part of its type, so the compiler learns the width."""
    return tuple(range(0, matrix.shape[1], LANES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of `matrix[row, column]`, given as the first three arguments; of the row's start if the third is `lines_of`."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    indices = [
        context.cast(builder, value, type_, types.intp) if isinstance(type_, types.Integer) else cgutils.intp_t(0)
        for value, type_ in zip(arguments[1:3], signature.args[1:3], strict=True)
    ]
    return cgutils.get_item_pointer(context, builder, signature.args[0], matrix, indices)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(order)), order))


def _spread(context: Any, builder: Any, value: Any, type_: Any, lanes: Lanes) -> Any:
    if isinstance(type_, Lanes):
        return value
    number = context.cast(builder, value, type_, types.float32)
    return _shuffle(builder, builder.insert_element(_vector(lanes)(ir.Undefined), number, _INT(0)), [0] * lanes.count)


@intrinsic
def load(_: Any, matrix: Any, row: Any, where: Any) -> Any:
    """`matrix[row, where : where + LANES]`; or the whole row, if `where` is `lines_of(matrix)`."""
    lanes = Lanes(LANES if isinstance(where, types.Integer) else LANES * len(where))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _vector(lanes).as_pointer()), align=4)

    return lanes(matrix, row, where), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Writes the lanes from `matrix[row, column]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[3], builder.bitcast(address, _vector(lanes).as_pointer()), align=4)

    return types.void(matrix, row, column, lanes), generate


@intrinsic
def cell(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column]`, without the test for a negative index, which costs more than the multiply-add it feeds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments))

    return types.float32(matrix, row, column), generate


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Starts to fetch the cache line of `matrix[row, column]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        prototype = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])  # to read, into every level, as data

    return types.void(matrix, row, column), generate


@intrinsic
def zeros(_: Any) -> Any:
    """`LANES` zeros."""
    return Lanes(LANES)(), lambda *_: _vector(Lanes(LANES))(None)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, *others = (
            _shuffle(builder, arguments[0], [*range(j, j + LANES)]) for j in range(0, lanes.count, LANES)
        )
        for other in others:
            vector = builder.fadd(vector, other, flags=["contract"])
        while half := vector.type.count // 2:
            order = list(range(2 * half))
            vector = builder.fadd(_shuffle(builder, vector, order[:half]), _shuffle(builder, vector, order[half:]))
        return builder.extract_element(vector, _INT(0))

    return types.float32(lanes), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """The right operand is lanes; the left one is as many lanes, or a number."""

    @type_callable(operation)
    def result_type(_: Any) -> Any:
        return lambda left, right: right if isinstance(right, Lanes) and left in {right, *types.number_domain} else None

    @lower_builtin(operation, Lanes, Lanes)
    @lower_builtin(operation, types.Number, Lanes)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left = _spread(context, builder, arguments[0], *signature.args)
        return getattr(builder, instruction)(left, arguments[1], flags=["contract"])  # lets a * b + c fuse


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
