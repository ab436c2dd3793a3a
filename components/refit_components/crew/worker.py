"""One worker: `python -m refit_components.crew.worker FOLDER`, with `TF_CONFIG` set."""

from __future__ import annotations

import json
import logging
import os
import pkgutil
import sys
import threading
import traceback
from pathlib import Path

import numpy as np

from refit_components.crew.orders import Orders, Report, reports_file
from refit_components.crew.pulse import wait_for_silence
from refit_components.progress import LOGGER
from refit_models.errors import InputError

ATTACHED = "--attached"
"""After FOLDER: end when standard input does, which is when the process that started the worker is gone."""
PULSED = "--pulsed"
"""After FOLDER: end when the pulse in it stops."""


class _Relay(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        extra = {key: value for key, value in vars(record).items() if key in ("done", "total")}
        Report(message=record.getMessage(), level=record.levelno, extra=extra).append_to(self._path)


def work(folder: Path) -> int:
    """The exit code. The loss of another worker is no failure of this one's, so it goes unreported."""
    import tensorflow as tf

    from refit_models.group.mirrored import this_group

    reports = reports_file(folder, json.loads(os.environ["TF_CONFIG"])["task"]["index"])
    try:
        group, orders = this_group(), Orders.read(folder)
        if group.is_chief:
            LOGGER.setLevel(logging.DEBUG)
            LOGGER.addHandler(_Relay(reports))
        pkgutil.resolve_name(orders.run_fn)(orders)
        if group.is_chief:
            Report(finished=True).append_to(reports)
        group.sum(np.zeros(1))  # TensorFlow ends the chief if another worker leaves while it exports
        return 0
    except InputError as error:
        Report(message=str(error), refused=True).append_to(reports)
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
        traceback.print_exc()
    except Exception:
        Report(message=traceback.format_exc(), failed=True).append_to(reports)
    return 1


def _end_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _end_with_pulse(folder: Path) -> None:
    wait_for_silence(folder)
    print("The step that started this worker is gone.", file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    if ATTACHED in sys.argv:
        threading.Thread(target=_end_with_input, daemon=True).start()
    if PULSED in sys.argv:
        threading.Thread(target=_end_with_pulse, args=[Path(sys.argv[1])], daemon=True).start()
    os._exit(work(Path(sys.argv[1])))  # TensorFlow's own shutdown waits for workers that may be gone
