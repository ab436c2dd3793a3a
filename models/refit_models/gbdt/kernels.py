"""How the compiled loops are built and spread over threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

T = TypeVar("T")
R = TypeVar("R")

# Kernels allocate nothing, so they can do without reference counts, which cost an atomic operation for each slice.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
kernel = numba.njit(**_OPTIONS)
inlined = numba.njit(inline="always", **_OPTIONS)
summing_kernel = numba.njit(fastmath={"reassoc"}, **_OPTIONS)

_NANOSECONDS_WORTH_A_THREAD = 150_000


@intrinsic
def prefetch(_context: Any, array: Any, index: Any) -> Any:
    """Starts loading `array[index]` of a flat array into the cache. An index out of range is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [address, int32(0), int32(3), int32(1)])  # to read, keep in all levels, as data

    return numba.void(array, numba.int64), generate


def read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """A caller's array in the one form that kernels are compiled for."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


class Workers:
    """Threads for kernels, which release the GIL. Unlike Numba's own, they compile at once and survive a fork."""

    def __init__(self, threads: int | None = None) -> None:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.threads = threads or usable or 1
        self._pool = ThreadPoolExecutor(self.threads)

    def share(self, task: Callable[[int, int], R], nanoseconds: float) -> list[R]:
        """Runs `task(part, parts)` for each part, with as many parts as work of about this length can keep busy."""
        parts = max(1, min(self.threads, int(nanoseconds / _NANOSECONDS_WORTH_A_THREAD)))
        others = [self._pool.submit(task, part, parts) for part in range(1, parts)]
        return [task(0, parts), *(other.result() for other in others)]

    def map(self, task: Callable[[T], R], items: Sequence[T], nanoseconds: float) -> list[R]:
        def run(part: int, parts: int) -> list[R]:
            return [task(item) for item in items[len(items) * part // parts : len(items) * (part + 1) // parts]]

        shares = self.share(run, min(nanoseconds, len(items) * _NANOSECONDS_WORTH_A_THREAD))
        return [result for share in shares for result in share]


def spans(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(count)`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
