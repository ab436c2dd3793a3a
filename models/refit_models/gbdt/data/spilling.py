"""Arrays in memory up to a budget, and on disk beyond it."""

import math
import mmap
import os
import tempfile

import numpy as np

_ALIGNMENT = 64  # bytes; a cache line
_SEGMENT = 2**26  # bytes; many arrays share a file, because each mapping holds a file descriptor


class SpillingAllocator:
    """Files go to the temporary folder (`TMPDIR`) and have no name, so nothing outlasts the process."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._free = np.zeros(0, np.uint8)

    def zeros(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size <= self._budget:
            self._budget -= size
            return np.full(shape, 0, dtype)  # unlike np.zeros, it asks for huge pages, which speed up random access
        if size > len(self._free):
            self._free = _map_file(max(size, _SEGMENT))
        array = self._free[:size]
        self._free = self._free[math.ceil(size / _ALIGNMENT) * _ALIGNMENT :]
        return array.view(dtype).reshape(shape)


def _map_file(size: int) -> np.ndarray:
    with tempfile.TemporaryFile(prefix="refit-") as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error here, not a signal in a kernel
            os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
