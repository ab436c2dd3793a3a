"""What the Trainer step hands its workers, in a folder or a bucket that they all see."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import Field

from refit_components.runtime.storage import Store
from refit_components.runtime.user_code import UserModules
from refit_models.core.config import Config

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
