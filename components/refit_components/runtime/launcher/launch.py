"""The Trainer step of a training that several workers share. It hands its arguments to a launcher."""

from __future__ import annotations

import pkgutil
from typing import Any

from refit_components.runtime.launcher.arguments import WorkerArguments
from refit_models.core.config import Config

RUN_FN = f"{__name__}.run_fn"
WORKER_MODULE = "refit_components.runtime.launcher.worker"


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
