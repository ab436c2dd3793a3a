"""Workers as processes of this machine."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np

from refit_components.runtime import progress
from refit_components.runtime.launcher.arguments import WorkerArguments
from refit_components.runtime.launcher.launch import WORKER_MODULE, Launcher
from refit_components.runtime.launcher.output import WorkerOutput
from refit_components.runtime.launcher.worker import ATTACHED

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
