"""Gives the memory of models that are no longer in use back to the system."""

import contextlib
import ctypes
import gc

import pyarrow as pa


def release_memory() -> None:
    """TensorFlow's graphs are cycles whose size Python cannot see, and glibc and Arrow keep what is freed.

    Left alone, a process would grow with each model that it loads or trains.
    """
    gc.collect()
    pa.default_memory_pool().release_unused()
    with contextlib.suppress(OSError, AttributeError):  # another C library
        ctypes.CDLL("libc.so.6").malloc_trim(0)
