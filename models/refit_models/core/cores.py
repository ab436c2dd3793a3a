"""How many threads a computation should use, and a map over them."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_LIBRARY_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")


def thread_count(requested: int | None = None) -> int:
    """The number of threads to use: `requested`, or else one for each core that this process may use."""
    return requested or min(_visible_cores(), _allowed_cores())


def map_on_threads(function: Callable[[Any], Any], tasks: Sequence[Any], threads: int | None) -> list[Any]:
    """Maps a function over tasks, on threads. It gains only if the function releases the GIL, as kernels do."""
    threads = min(thread_count(threads), len(tasks))
    if threads <= 1:
        return list(map(function, tasks))
    with ThreadPoolExecutor(threads) as executor:
        return list(executor.map(function, tasks))


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _allowed_cores() -> int:
    import joblib  # which reads the container's CPU limit from its cgroup

    return int(joblib.cpu_count())


def limit_library_threads() -> None:
    """Holds TensorFlow, Arrow and BLAS to a container's CPU limit.

    They count the node's cores, and their threads would queue. Call it before TensorFlow's first operation.
    Variables that the user has set stay.
    """
    if (cores := thread_count()) == _visible_cores():
        return
    import pyarrow
    import threadpoolctl

    for variable in _LIBRARY_THREADS:
        os.environ.setdefault(variable, str(cores))
    pyarrow.set_cpu_count(cores)
    threadpoolctl.threadpool_limits(cores)  # for the libraries that are loaded already
