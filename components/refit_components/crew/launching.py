"""The Trainer step of a training that several workers share. It starts them, relays what they say, and waits."""

from __future__ import annotations

import contextlib
import pkgutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from refit_components import progress
from refit_components.crew.orders import Inbox, Orders
from refit_models.config import Config
from refit_models.errors import InputError

RUN_FN = f"{__name__}.run_fn"
WORKER_MODULE = "refit_components.crew.worker"
_RESTARTS = 2
_POLL_SECONDS = 0.2

Watch = Callable[[], str | None]
"""Says which worker has ended and how, once one has."""


class Crew(Config):
    """A way to start workers."""

    workers: int

    def custom_config(self, run_fn: str) -> dict[str, Any]:
        """With this, the Trainer's `RUN_FN` has the workers run `run_fn`."""
        kind = f"{type(self).__module__}:{type(self).__name__}"
        return {"crew": {"run_fn": run_fn, "kind": kind, "settings": self.model_dump_json()}}

    @contextlib.contextmanager
    def shared(self, orders: Orders) -> Iterator[tuple[Path, Orders]]:
        """A folder that the workers see, and the orders with paths that they see. Afterwards the outputs are home."""
        with tempfile.TemporaryDirectory(prefix="refit-crew-") as folder:
            yield Path(folder), orders

    def running(self, folder: Path) -> contextlib.AbstractContextManager[Watch]:
        """Starts `WORKER_MODULE` on `folder` for each worker. Afterwards none is left."""
        raise NotImplementedError


def run_fn(fn_args: Any) -> None:
    custom = dict(fn_args.custom_config)
    wanted = custom.pop("crew")
    crew: Crew = pkgutil.resolve_name(wanted["kind"]).model_validate_json(wanted["settings"])
    fields = {name: getattr(fn_args, name) for name in Orders.model_fields if name != "run_fn"}
    train(crew, Orders(**fields | {"run_fn": wanted["run_fn"], "custom_config": custom}))


def train(crew: Crew, orders: Orders) -> None:
    """When a worker is lost, all start again, and go on from the chief's last checkpoint."""
    with crew.shared(orders) as (shared, orders):
        for attempt in range(_RESTARTS + 1):
            folder = Path(tempfile.mkdtemp(prefix="attempt-", dir=shared))
            orders.write(folder)
            with crew.running(folder) as watch:
                loss = _wait(watch, Inbox(folder))
            if loss is None:
                return
            if attempt < _RESTARTS:
                progress.warn(f"Training lost {loss}, so all workers started again from the last checkpoint.")
        raise RuntimeError(f"Training lost a worker {_RESTARTS + 1} times, the last time {loss}.")


def _wait(watch: Watch, inbox: Inbox) -> str | None:
    """None once the chief has finished, or else the worker that was lost."""
    while True:
        loss = watch()  # first, so that the reports hold all that it said
        for report in inbox.news():
            if report.finished:
                return None
            if report.refused:
                raise InputError(report.message)
            if report.failed:
                raise RuntimeError(f"A worker failed:\n{report.message}")
            progress.LOGGER.log(report.level, report.message, extra=report.extra)
        if loss:
            return loss
        time.sleep(_POLL_SECONDS)
