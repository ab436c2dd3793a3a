"""Asks a clean process whether a model server could serve a model."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from refit_components.evaluation import session_check


class ServingCheck:
    """A process that runs `session_check`. All runs share one, as importing TensorFlow takes longer than a check."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._owner, self._lock = os.getpid(), threading.RLock()
        atexit.register(self._stop)

    def start(self) -> subprocess.Popen[str]:
        """Starts the process if need be, and returns at once. Called early, it lets the import overlap the run."""
        with self._lock:
            if self._process is None or self._owner != os.getpid() or self._process.poll() is not None:
                environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"}
                environment.pop("TF_USE_LEGACY_KERAS", None)  # tf.Transform sets it
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
                command = [sys.executable, session_check.__file__]
                self._process = subprocess.Popen(command, env=environment, text=True, bufsize=1, **pipes)  # type: ignore[call-overload]
                self._owner = os.getpid()
            assert self._process
            return self._process

    def fault_of(self, saved_model: str | Path) -> Future[str | None]:
        """Returns at once. The result is why a model server could not serve the model, or None."""
        pool = ThreadPoolExecutor(1)
        future = pool.submit(self._ask, os.path.abspath(saved_model))
        pool.shutdown(wait=False)
        return future

    def _ask(self, saved_model: str) -> str | None:
        with self._lock:
            process = self.start()
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps(saved_model), file=process.stdin)
            if not (line := process.stdout.readline()):
                # No verdict on the model: the kernel may have ended it for want of memory.
                raise RuntimeError(f"The process that tries {saved_model} ended with the status {process.wait()}.")
        fault: str | None = json.loads(line)
        return fault

    def _stop(self) -> None:
        if self._process and self._owner == os.getpid():
            self._process.kill()
            self._process.wait()


SERVING_CHECK = ServingCheck()
