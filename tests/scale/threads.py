"""A group of threads, so that most tests of shared training need no processes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from refit_models.core.group import Group


class ThreadGroup(Group):
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self._slots, self._barrier = rank, len(slots), slots, barrier
        self.bytes_summed = self.bytes_gathered = 0

    def _all(self, array):
        self._slots[self.rank] = np.array(array)
        self._barrier.wait()
        arrays = [each.copy() for each in self._slots]
        self._barrier.wait()
        assert len({(each.dtype, each.shape[1:]) for each in arrays}) == 1 and not arrays[0].dtype.hasobject
        return arrays

    def all_reduce(self, array):
        arrays = self._all(array)
        assert arrays[0].dtype in (np.int64, np.float32, np.float64)
        self.bytes_summed += arrays[0].nbytes
        return np.asarray(np.stack(arrays).sum(0))

    def all_gather(self, array):
        arrays = self._all(array)
        self.bytes_gathered += sum(each.nbytes for each in arrays)
        return arrays


def in_group(size, work):
    """What `work(group)` returns on each of `size` workers. If one raises, the others end too."""
    slots, barrier = [None] * size, threading.Barrier(size, timeout=60)

    def run(rank):
        try:
            return work(ThreadGroup(rank, slots, barrier))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    errors = [error for future in futures if (error := future.exception())]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
    return [future.result() for future in futures]
