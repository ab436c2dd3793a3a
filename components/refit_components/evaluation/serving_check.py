"""Asks a clean process whether a model server could serve a model."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from refit_components.evaluation import session_check
from refit_pipelines.registry.actions import UNSERVABLE


class ServingCheck:
    """One process serves all the runs of this one, since importing TensorFlow takes far longer than a check."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._owner, self._lock = os.getpid(), threading.RLock()
        atexit.register(self._stop)

    def start(self) -> subprocess.Popen[str]:
        """Returns at once. Called early, it lets the import overlap the run."""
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

    def objections(self, saved_model: str | Path, meanwhile: Callable[[], None] = lambda: None) -> list[str]:
        """A reason to reject the model, if there is one. `meanwhile` is work for this process while it waits."""
        with self._lock:
            process = self.start()
            assert process.stdin and process.stdout
            try:
                with contextlib.suppress(BrokenPipeError):
                    print(json.dumps(os.path.abspath(saved_model)), file=process.stdin)
                meanwhile()
                line = process.stdout.readline()
            except BaseException:  # its late answer would be taken for the next model's
                self._stop()
                raise
            if not line:
                # No verdict on the model: the kernel may have ended it for want of memory.
                raise RuntimeError(f"The process that tries {saved_model} ended with the status {process.wait()}.")
        problem = json.loads(line)
        return [f"{UNSERVABLE}: {problem}."] if problem else []

    def _stop(self) -> None:
        if self._process and self._owner == os.getpid():
            self._process.kill()
            self._process.wait()


SERVING_CHECK = ServingCheck()
