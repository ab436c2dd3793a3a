"""SIGTERM, by which systemd, Kubernetes and `timeout` stop a run."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

_STATUS = 128 + signal.SIGTERM
_MESSAGE = "It was stopped by SIGTERM. The next run goes on from what it had finished."


@contextlib.contextmanager
def on_termination(tell: Callable[[str], None]) -> Iterator[None]:
    """Calls `tell`, and then lets the signal end the process. A program's own handler stays in charge.

    The handler raises nothing: Beam wraps exceptions and thread pools hold them up, and SIGKILL follows in seconds.
    """
    owner = os.getpid()

    def handle(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `timeout` sends it to the process and again to its group
        try:
            if os.getpid() == owner:  # a forked child inherits the handler
                tell(_MESSAGE)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
            os._exit(_STATUS)  # a container's process 1 survives the default action

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, handle))
        try:
            yield
        except SystemExit as stop:
            if stop.code == _STATUS:  # from another handler, such as the one that removes a training's workers
                tell(_MESSAGE)
            raise
