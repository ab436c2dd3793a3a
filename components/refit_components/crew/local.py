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

from refit_components.crew.launching import WORKER_MODULE, Crew, Watch
from refit_components.crew.worker import ATTACHED


class LocalCrew(Crew):
    """Each worker gets its own cores, as far as they go, and starts threads for just those."""

    @contextlib.contextmanager
    def running(self, folder: Path) -> Iterator[Watch]:
        cluster = {"worker": free_addresses(self.workers)}
        cores = sorted(os.sched_getaffinity(0))
        processes: list[subprocess.Popen[bytes]] = []

        def watch() -> str | None:
            codes = ((index, process.poll()) for index, process in enumerate(processes))
            return next((f"worker {index} (exit status {code})" for index, code in codes if code is not None), None)

        with contextlib.ExitStack() as stack:
            for index, own in enumerate(np.array_split(np.resize(cores, max(len(cores), self.workers)), self.workers)):
                config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
                command = [sys.executable, "-m", WORKER_MODULE, str(folder), ATTACHED]
                process = subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | {"TF_CONFIG": config})
                stack.callback(stack.enter_context(process).kill)
                os.sched_setaffinity(process.pid, own.tolist())
                processes.append(process)
            yield watch


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"localhost:{server.getsockname()[1]}" for server in servers]
