"""One worker: `python -m refit_components.runtime.launcher.worker FOLDER`, with `TF_CONFIG` set."""

from __future__ import annotations

import contextlib
import json
import os
import pkgutil
import sys
import threading
import traceback
from pathlib import Path

import numpy as np

from refit_components.runtime import log_relay
from refit_components.runtime.launcher.arguments import WorkerArguments
from refit_components.runtime.launcher.heartbeat import wait_for_silence
from refit_components.runtime.launcher.worker_logs import WorkerLog
from refit_models.errors import InputError

ATTACHED = "--attached"
"""After FOLDER: end when standard input does, which is when the process that started the worker is gone."""
WATCH_HEARTBEAT = "--watch-heartbeat"
"""After FOLDER: end when the heartbeat in it stops."""


def work(folder: Path) -> int:
    """The exit code. The loss of another worker is no failure of this one's, so it goes unreported."""
    import tensorflow as tf

    from refit_models.distributed.mirrored import this_group

    log = WorkerLog(folder, json.loads(os.environ["TF_CONFIG"])["task"]["index"])
    try:
        group, arguments = this_group(), WorkerArguments.read(folder)
        with log_relay.relayed(log.append) if group.is_chief else contextlib.nullcontext():
            pkgutil.resolve_name(arguments.run_fn)(arguments)
        if group.is_chief:
            log.end("finished")
        group.all_reduce(np.zeros(1))  # TensorFlow ends the chief if another worker leaves while it exports
        return 0
    except InputError as error:
        log.end("refused", str(error))
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
        traceback.print_exc()
    except Exception:
        log.end("failed", traceback.format_exc())
    return 1


def _end_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _end_with_heartbeat(folder: Path) -> None:
    wait_for_silence(folder)
    print("The step that started this worker is gone.", file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    if ATTACHED in sys.argv:
        threading.Thread(target=_end_with_input, daemon=True).start()
    if WATCH_HEARTBEAT in sys.argv:
        threading.Thread(target=_end_with_heartbeat, args=[Path(sys.argv[1])], daemon=True).start()
    os._exit(work(Path(sys.argv[1])))  # TensorFlow's own shutdown waits for workers that may be gone
