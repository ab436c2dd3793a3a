"""What Refit uses of Numba beyond its documented interface. `tests/compat/test_numba.py` checks each name."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

__all__ = ["NO_ALLOCATION_OPTIONS", "emit_element_address", "emit_prefetch", "trailing_zeros"]

NO_ALLOCATION_OPTIONS: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}
"""Options of `numba.njit` for a kernel that allocates nothing and is never passed as a function pointer.

Such a kernel can do without reference counts, which cost an atomic operation for each slice.
"""


def emit_element_address(context: Any, builder: Any, array_type: Any, array: Any, indices: list[Any]) -> Any:
    """Inside an intrinsic: the address of `array[indices]`. Indices are `intp`, and neither checked nor wrapped."""
    structure = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, structure, indices)


def emit_prefetch(builder: Any, address: Any) -> None:
    """Inside an intrinsic: starts to load the cache line at `address`. An invalid address is harmless."""
    int32 = ir.IntType(32)
    prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
    for_reading, into_every_level, as_data = int32(0), int32(3), int32(1)
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), for_reading, into_every_level, as_data])
