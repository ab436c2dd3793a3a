"""What the Trainer step and its workers tell each other, through files in a folder that they all see."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from refit_models.config import Config


class Orders(Config):
    """A `run_fn`, and the fields of TFX's `FnArgs` that it reads."""

    run_fn: str
    train_files: list[str]
    eval_files: list[str]
    transform_graph_path: str
    base_model: str | None
    serving_model_dir: str
    model_run_dir: str
    custom_config: dict[str, Any]

    @staticmethod
    def read(folder: Path) -> Orders:
        return Orders.model_validate_json((folder / "orders.json").read_bytes())

    def write(self, folder: Path) -> None:
        (folder / "orders.json").write_bytes(self.model_dump_json().encode())


class Report(Config):
    """One line from a worker: a record of the `refit` logger, or how its training ended."""

    message: str = ""
    level: int = logging.DEBUG
    extra: dict[str, Any] = {}  # noqa: RUF012
    finished: bool = False
    refused: bool = False
    """The message is that of an InputError."""
    failed: bool = False
    """The message is a traceback."""

    def append_to(self, path: Path) -> None:
        with path.open("ab") as stream:
            stream.write(self.model_dump_json().encode() + b"\n")


class Inbox:
    """Every worker's reports, each once."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._read = folder, dict[Path, int]()

    def news(self) -> list[Report]:
        lines = []
        for path in sorted(self._folder.glob("reports-*.jsonl")):
            with path.open("rb") as stream:
                stream.seek(self._read.setdefault(path, 0))
                whole, end, _ = stream.read().rpartition(b"\n")
            self._read[path] += len(whole + end)
            lines += whole.splitlines()
        return list(map(Report.model_validate_json, lines))


def reports_file(folder: Path, worker: int) -> Path:
    return folder / f"reports-{worker}.jsonl"
