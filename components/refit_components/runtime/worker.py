"""The program of one training worker: `python -m refit_components.runtime.worker FOLDER`, with `TF_CONFIG` set."""

from __future__ import annotations

import contextlib
import logging
import os
import pkgutil
import sys
import threading
import traceback

import numpy as np

from refit_components.runtime import progress
from refit_components.runtime.launcher import ATTACHED, FAILED, LOST, REFUSED, WorkerArguments
from refit_components.runtime.user_code import explained
from refit_models.core.cores import limit_library_threads
from refit_models.core.errors import InputError


def work(folder: str) -> int:
    """Joins the other workers, runs the `run_fn` of the arguments in the folder, and returns the exit code."""
    limit_library_threads()
    import tensorflow as tf

    from refit_models.core.mirrored_group import this_group

    errors = tf.errors
    try:
        group, arguments = this_group(), WorkerArguments.read(folder)
        arguments.modules.install()
        with progress.printed(ATTACHED in sys.argv) if group.is_chief else contextlib.nullcontext():
            pkgutil.resolve_name(arguments.run_fn)(arguments)
        group.all_reduce(np.zeros(1))  # TensorFlow ends the chief if another worker leaves while it exports
        return 0
    except InputError as error:
        _print_error(str(error))
        return REFUSED
    except (errors.UnavailableError, errors.AbortedError, errors.CancelledError, errors.DeadlineExceededError):
        traceback.print_exc()
        return LOST
    except Exception as error:
        users = explained(error)
        _print_error(str(users or traceback.format_exc()))
        return REFUSED if users else FAILED


def _print_error(message: str) -> None:
    # Not through the logger, whose records only the chief prints.
    print(progress.as_line(logging.makeLogRecord({"msg": message, "levelno": logging.ERROR})), flush=True)


def _end_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(LOST)


if __name__ == "__main__":
    if ATTACHED in sys.argv:
        threading.Thread(target=_end_with_input, daemon=True).start()
    os._exit(work(sys.argv[1]))  # TensorFlow's own shutdown waits for workers that may be gone
