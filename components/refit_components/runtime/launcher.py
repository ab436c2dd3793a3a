"""What the Trainer step hands its workers, in a folder or a bucket that they all see.

The Trainer step of a training that several workers share. It hands its arguments to a launcher.

What a worker tells the step: log records among the lines that it prints, and an exit code.

Workers as processes of this machine.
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
from refit_components.runtime import progress as log_relay
from refit_components.runtime.storage import Store
from refit_components.runtime.user_code import UserModules
from refit_components.runtime.worker import ATTACHED
from refit_models.core.config import Config
from refit_models.core.errors import InputError

_FILE = "arguments.json"


class WorkerArguments(Config):
    """A `run_fn`, and the fields of TFX's `FnArgs` that it reads."""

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


RUN_FN = f"{__name__}.run_fn"
WORKER_MODULE = "refit_components.runtime.worker"


class Launcher(Config):
    """A way to start workers."""

    workers: int

    def custom_config(self, run_fn: str) -> dict[str, Any]:
        """With this, the Trainer's `RUN_FN` has the workers run `run_fn`."""
        kind = f"{type(self).__module__}:{type(self).__name__}"
        return {"launcher": {"run_fn": run_fn, "kind": kind, "settings": self.model_dump_json()}}

    def train(self, arguments: WorkerArguments) -> None:
        """Runs `WORKER_MODULE` for each worker, until the outputs are where `arguments` says."""
        raise NotImplementedError


def run_fn(fn_args: Any) -> None:
    custom = dict(fn_args.custom_config)
    wanted = custom.pop("launcher")
    launcher: Launcher = pkgutil.resolve_name(wanted["kind"]).model_validate_json(wanted["settings"])
    fields = {
        name: getattr(fn_args, name) for name in WorkerArguments.model_fields if name not in ("run_fn", "modules")
    }
    launcher.train(WorkerArguments(**fields | {"run_fn": wanted["run_fn"], "custom_config": custom}))


LOST = 1
"""The exit code of a worker that has lost another. It is worth starting again, as is one that a signal ended."""
REFUSED, FAILED = 2, 3
"""The exit codes after an InputError and after any other exception. Neither would go better a second time."""


def print_error(message: str) -> None:
    print(log_relay.as_line(logging.makeLogRecord({"msg": message, "levelno": logging.ERROR})), flush=True)


class WorkerOutput:
    def __init__(self) -> None:
        self._error = ""
        self.last_line = ""
        """Of those that hold no record."""

    def relay(self, line: str) -> None:
        """Shows progress and warnings as this process's own."""
        if not (record := log_relay.parse(line)):
            self.last_line = line.strip() or self.last_line
        elif record.levelno >= logging.ERROR:
            self._error = record.getMessage()
        else:
            progress.LOGGER.handle(record)

    def raise_if_final(self, code: int) -> None:
        if code == REFUSED:
            raise InputError(self._error or self.last_line)
        if code == FAILED:
            raise RuntimeError(f"A worker failed:\n{self._error or self.last_line}")


_RESTARTS = 2
# gRPC would send even these addresses through a proxy, and each worker would take all of a GPU's memory.
_ENVIRONMENT = {"no_grpc_proxy": "localhost,127.0.0.1", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


class LocalLauncher(Launcher):
    """Each worker gets its own cores, as far as they go, and starts threads for just those."""

    def train(self, arguments: WorkerArguments) -> None:
        """When a worker is lost, all start again, and go on from the chief's last checkpoint."""
        with tempfile.TemporaryDirectory(prefix="refit-workers-") as folder:
            arguments.write(folder)
            for attempt in range(_RESTARTS + 1):
                if not (loss := self._run(folder)):
                    return
                if attempt < _RESTARTS:
                    progress.warn(f"Training lost {loss}, so all workers started again from the last checkpoint.")
        raise RuntimeError(f"Training lost a worker {_RESTARTS + 1} times, the last time {loss}.")

    def _run(self, folder: str) -> str | None:
        """None once the chief has finished, or else the worker that was lost."""
        cluster = {"worker": free_addresses(self.workers)}
        cores = sorted(os.sched_getaffinity(0))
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
                if endings[ending] == 0:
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
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"localhost:{server.getsockname()[1]}" for server in servers]
