"""Training by several workers: what the Trainer step hands them, what starts them, and how it hears from them.

The Trainer calls this module's `run_fn`, which gives the kind's own `run_fn` to a `Launcher`. That writes the
`WorkerArguments` to a folder, and starts the program `worker` on it once for each worker. A worker answers only
through what it prints and its exit code, so the same one serves as a local process and as a pod.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import pkgutil
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from refit_components.runtime import progress
from refit_components.runtime.storage import Store
from refit_components.runtime.user_code import UserModules
from refit_models.core.config import Config
from refit_models.core.errors import InputError

RUN_FN = f"{__name__}.run_fn"
WORKER_MODULE = "refit_components.runtime.worker"
ATTACHED = "--attached"
"""A worker's option: end when standard input does, which is when the process that started the worker is gone."""
LOST = 1
"""The exit code of a worker that has lost another. It is worth starting again, as is one that a signal ended."""
REFUSED, FAILED = 2, 3
"""The exit codes after an InputError and after any other exception. Neither would go better a second time."""
_FILE = "arguments.json"
_RESTARTS = 2
# gRPC would send even these addresses through a proxy, and each worker would take all of a GPU's memory.
_ENVIRONMENT = {"no_grpc_proxy": "localhost,127.0.0.1", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


class WorkerArguments(Config):
    """What each worker is given: a `run_fn`, the fields of TFX's `FnArgs` that it reads, and the user's modules."""

    run_fn: str
    train_files: list[str]
    eval_files: list[str]
    transform_graph_path: str
    base_model: str | None
    serving_model_dir: str
    model_run_dir: str
    custom_config: dict[str, Any]
    modules: UserModules = Field(default_factory=UserModules.installed)

    @staticmethod
    def read(folder: str) -> WorkerArguments:
        return WorkerArguments.model_validate_json(Store(folder).read(_FILE))

    def write(self, folder: str) -> None:
        with Store(folder).replacing(_FILE) as path:
            Path(path).write_bytes(self.model_dump_json().encode())


class Launcher(Config):
    """A way to start the workers of a training. A subclass's fields are its settings, and travel as JSON."""

    workers: int

    def custom_config(self, run_fn: str) -> dict[str, Any]:
        """The keys to add to the Trainer's `custom_config`, so that `RUN_FN` has the workers run `run_fn`."""
        kind = f"{type(self).__module__}:{type(self).__name__}"
        return {"launcher": {"run_fn": run_fn, "kind": kind, "settings": self.model_dump_json()}}

    def train(self, arguments: WorkerArguments) -> None:
        """Runs `WORKER_MODULE` for each worker, until the outputs are where `arguments` says."""
        raise NotImplementedError


def run_fn(fn_args: Any) -> None:
    """The Trainer's function when several workers train. It rebuilds the launcher, and waits for it."""
    custom = dict(fn_args.custom_config)
    wanted = custom.pop("launcher")
    launcher: Launcher = pkgutil.resolve_name(wanted["kind"]).model_validate_json(wanted["settings"])
    fields = {
        name: getattr(fn_args, name) for name in WorkerArguments.model_fields if name not in ("run_fn", "modules")
    }
    launcher.train(WorkerArguments(**fields | {"run_fn": wanted["run_fn"], "custom_config": custom}))


class WorkerOutput:
    """Reads what one worker prints."""

    def __init__(self) -> None:
        self._error = ""
        self.last_line = ""
        """The last line that held no record. After a crash, it is all that the worker said of the cause."""

    def relay(self, line: str) -> None:
        """Shows the line's progress or warning as this process's own, and keeps an error for later."""
        if not (record := progress.from_line(line)):
            self.last_line = line.strip() or self.last_line
        elif record.levelno >= logging.ERROR:
            self._error = record.getMessage()
        else:
            progress.LOGGER.handle(record)

    def raise_if_final(self, code: int) -> None:
        """Raises the worker's error, if its exit code says that another try would end alike."""
        if code == REFUSED:
            raise InputError(self._error or self.last_line)
        if code == FAILED:
            raise RuntimeError(f"A worker failed:\n{self._error or self.last_line}")


class LocalLauncher(Launcher):
    """Starts the workers as processes of this machine, each on its own cores as far as those go."""

    def train(self, arguments: WorkerArguments) -> None:
        """Runs the workers. When one is lost, all start again, and go on from the chief's last checkpoint."""
        with tempfile.TemporaryDirectory(prefix="refit-workers-") as folder:
            arguments.write(folder)
            for attempt in range(_RESTARTS + 1):
                if not (loss := self._run(folder)):
                    return
                if attempt < _RESTARTS:
                    progress.warn(f"Training lost {loss}, so all workers started again from the last checkpoint.")
        raise RuntimeError(f"Training lost a worker {_RESTARTS + 1} times, the last time {loss}.")

    def _run(self, folder: str) -> str | None:
        """Starts all the workers once.

        Returns None when the chief has finished, or else which worker was lost, and how.
        """
        cluster = {"worker": free_addresses(self.workers)}
        cores = sorted(os.sched_getaffinity(0))
        # With more workers than cores, `resize` repeats the cores, so that each worker has one.
        shares = np.array_split(np.resize(cores, max(len(cores), self.workers)), self.workers)
        # The workers are killed first, which ends the threads that read them.
        with contextlib.ExitStack() as pipes, ThreadPoolExecutor(self.workers) as pool, contextlib.ExitStack() as alive:
            endings = {}
            for index, own in enumerate(shares):
                process = pipes.enter_context(_start(folder, cluster, index))
                alive.callback(process.kill)
                os.sched_setaffinity(process.pid, own.tolist())
                endings[pool.submit(_follow, process)] = index
            for ending in as_completed(endings):
                if loss := ending.result():
                    return f"worker {endings[ending]} ({loss})"
                if endings[ending] == 0:  # the chief has written the model, and the others no longer matter
                    break
        return None


def _start(folder: str, cluster: dict[str, list[str]], index: int) -> subprocess.Popen[str]:
    config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
    return subprocess.Popen(
        [sys.executable, "-m", WORKER_MODULE, folder, ATTACHED],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=_ENVIRONMENT | dict(os.environ) | {"TF_CONFIG": config},
        text=True,
        errors="replace",
    )


def _follow(process: subprocess.Popen[str]) -> str | None:
    """Relays what the worker says. Then says how it ended, unless it ended well."""
    output = WorkerOutput()
    for line in process.stdout or ():
        output.relay(line)
    output.raise_if_final(code := process.wait())
    if code > 0:
        return f"exit status {code}: {output.last_line}"
    return f"exit status {code}" if code else None  # one that a signal ended had no last word


def free_addresses(count: int) -> list[str]:
    """Addresses on this machine whose ports were free a moment ago. All are open at once, so no two are the same."""
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"localhost:{server.getsockname()[1]}" for server in servers]
