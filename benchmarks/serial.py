"""Times a call, and tells how much of it more cores would not shorten."""

import time
from collections.abc import Callable


def timed(function: Callable[[], object], threads: int) -> tuple[float, float]:
    """The seconds, and Amdahl's serial share s of the work, from seconds = work · (s + (1 − s) / threads).

    The work is the processor time, so any wait of one thread for another counts as serial, and a thread that spins
    hides it. Refit's threads sleep.
    """
    start, work_before = time.perf_counter(), time.process_time()
    function()
    seconds, work = time.perf_counter() - start, time.process_time() - work_before
    return seconds, (threads * seconds / work - 1) / max(threads - 1, 1)
