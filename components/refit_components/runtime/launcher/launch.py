"""The Trainer step of a training that several workers share. It starts them, relays what they say, and waits."""

from __future__ import annotations

import contextlib
import pkgutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from refit_components.runtime import progress
from refit_components.runtime.launcher.arguments import WorkerArguments
from refit_components.runtime.launcher.worker_logs import LogReader
from refit_models.config import Config
from refit_models.errors import InputError

RUN_FN = f"{__name__}.run_fn"
WORKER_MODULE = "refit_components.runtime.launcher.worker"
_RESTARTS = 2
_POLL_SECONDS = 0.2

Watch = Callable[[], str | None]
"""Says which worker has ended and how, once one has."""


class Launcher(Config):
    """A way to start workers."""

    workers: int

    def custom_config(self, run_fn: str) -> dict[str, Any]:
        """With this, the Trainer's `RUN_FN` has the workers run `run_fn`."""
        kind = f"{type(self).__module__}:{type(self).__name__}"
        return {"launcher": {"run_fn": run_fn, "kind": kind, "settings": self.model_dump_json()}}

    @contextlib.contextmanager
    def shared(self, arguments: WorkerArguments) -> Iterator[tuple[Path, WorkerArguments]]:
        """A folder that the workers see, and arguments with paths that they see. Afterwards the outputs are home."""
        with tempfile.TemporaryDirectory(prefix="refit-workers-") as folder:
            yield Path(folder), arguments

    def running(self, folder: Path) -> contextlib.AbstractContextManager[Watch]:
        """Starts `WORKER_MODULE` on `folder` for each worker. Afterwards none is left."""
        raise NotImplementedError


def run_fn(fn_args: Any) -> None:
    custom = dict(fn_args.custom_config)
    wanted = custom.pop("launcher")
    launcher: Launcher = pkgutil.resolve_name(wanted["kind"]).model_validate_json(wanted["settings"])
    fields = {name: getattr(fn_args, name) for name in WorkerArguments.model_fields if name != "run_fn"}
    train(launcher, WorkerArguments(**fields | {"run_fn": wanted["run_fn"], "custom_config": custom}))


def train(launcher: Launcher, arguments: WorkerArguments) -> None:
    """When a worker is lost, all start again, and go on from the chief's last checkpoint."""
    with launcher.shared(arguments) as (shared, arguments):
        for attempt in range(_RESTARTS + 1):
            folder = Path(tempfile.mkdtemp(prefix="attempt-", dir=shared))
            arguments.write(folder)
            with launcher.running(folder) as watch:
                loss = _wait(watch, LogReader(folder))
            if loss is None:
                return
            if attempt < _RESTARTS:
                progress.warn(f"Training lost {loss}, so all workers started again from the last checkpoint.")
        raise RuntimeError(f"Training lost a worker {_RESTARTS + 1} times, the last time {loss}.")


def _wait(watch: Watch, logs: LogReader) -> str | None:
    """None once the chief has finished, or else the worker that was lost."""
    while True:
        loss = watch()  # first, so that the logs hold all that it said
        for record in logs.new_records():
            match vars(record).get("outcome"):
                case "finished":
                    return None
                case "refused":
                    raise InputError(record.getMessage())
                case "failed":
                    raise RuntimeError(f"A worker failed:\n{record.getMessage()}")
            progress.LOGGER.handle(record)
        if loss:
            return loss
        time.sleep(_POLL_SECONDS)
