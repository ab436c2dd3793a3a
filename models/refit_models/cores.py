"""How many threads a computation should use."""

import os


def thread_count(requested: int | None = None) -> int:
    """`requested`, or by default one thread for each core that this process may run on."""
    if requested:
        return requested
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
