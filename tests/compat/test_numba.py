"""Each failure here names a private part of Numba that `refit_models.core.compat.numba` must follow."""

import importlib

import numba
import numpy as np
import pytest
from numba.extending import intrinsic


@pytest.fixture(scope="module")
def compat():
    try:
        return importlib.import_module("refit_models.core.compat.numba")
    except ImportError as error:
        pytest.fail(f"Numba {numba.__version__} has moved a private name: {error}")


def compiled(function, signature, what, **options):
    try:
        return numba.njit(signature, **options)(function)
    except Exception as error:
        pytest.fail(f"Numba {numba.__version__} no longer supports {what}: {error}")


def test_kernels_compile_without_reference_counts_and_c_wrapper(compat):
    def second(array):
        return array[1:][0]

    kernel = compiled(second, "int64(int64[:])", "`_nrt` or `no_cfunc_wrapper`", **compat.NO_ALLOCATION_OPTIONS)
    assert kernel(np.array([3, 4])) == 4
    code = kernel.inspect_llvm(kernel.signatures[0])
    assert "@NRT_adapt_ndarray_from_python" not in code, "`_nrt=False` no longer turns reference counting off"
    assert "@cfunc." not in code, "`no_cfunc_wrapper` no longer saves compiling a C wrapper"


def test_trailing_zeros_finds_the_lowest_set_bit(compat):
    trailing_zeros = compat.trailing_zeros
    kernel = compiled(lambda bits: trailing_zeros(bits), "uint64(uint64)", "`cpython.unsafe.numbers.trailing_zeros`")
    assert [kernel(bits) for bits in (1, 0b101000, 1 << 63)] == [0, 3, 63], "`trailing_zeros` has changed its meaning"


def test_an_intrinsic_can_address_and_prefetch_an_element(compat):
    @intrinsic
    def prefetch_and_load(_, matrix, row, column):
        def generate(context, builder, signature, arguments):
            address = compat.emit_element_address(context, builder, matrix, arguments[0], list(arguments[1:]))
            compat.emit_prefetch(builder, address)
            return builder.load(address)

        return matrix.dtype(matrix, row, column), generate

    def element(matrix, row, column):
        return prefetch_and_load(matrix, row, column)

    kernel = compiled(element, "float64(float64[:, ::1], intp, intp)", "`core.cgutils` or `context.make_array`")
    assert kernel(np.arange(6.0).reshape(2, 3), 1, 2) == 5, "`cgutils.get_item_pointer` has changed its meaning"
    assert "llvm.prefetch" in kernel.inspect_llvm(kernel.signatures[0]), "the prefetch instruction is gone"
