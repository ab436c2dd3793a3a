"""Workers as processes of this machine."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from refit_components.runtime.launcher.launch import WORKER_MODULE, Launcher, Watch
from refit_components.runtime.launcher.worker import ATTACHED

# gRPC would send even these addresses through a proxy, and each worker would take all of a GPU's memory.
_ENVIRONMENT = {"no_grpc_proxy": "localhost,127.0.0.1", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


class LocalLauncher(Launcher):
    """Each worker gets its own cores, as far as they go, and starts threads for just those."""

    @contextlib.contextmanager
    def running(self, folder: Path) -> Iterator[Watch]:
        cluster = {"worker": free_addresses(self.workers)}
        cores = sorted(os.sched_getaffinity(0))
        processes: list[subprocess.Popen[bytes]] = []

        def watch() -> str | None:
            for index, process in enumerate(processes):
                if (code := process.poll()) is not None:
                    output = (folder / f"{index}.log").read_text(errors="replace").splitlines()
                    said = output[-1:] if code > 0 else []  # one that a signal ended had no last word
                    return f"worker {index} ({': '.join([f'exit status {code}', *said])})"
            return None

        with contextlib.ExitStack() as stack:
            for index, own in enumerate(np.array_split(np.resize(cores, max(len(cores), self.workers)), self.workers)):
                config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
                command = [sys.executable, "-m", WORKER_MODULE, str(folder), ATTACHED]
                log = stack.enter_context((folder / f"{index}.log").open("wb"))
                environment = _ENVIRONMENT | dict(os.environ) | {"TF_CONFIG": config}
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log, env=environment)
                stack.callback(stack.enter_context(process).kill)
                os.sched_setaffinity(process.pid, own.tolist())
                processes.append(process)
            yield watch


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"localhost:{server.getsockname()[1]}" for server in servers]
