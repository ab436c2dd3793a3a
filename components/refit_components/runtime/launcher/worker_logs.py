"""Each worker's log, in a folder that the Trainer step sees too. Its last record says how the training ended."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Literal

from refit_components.runtime import log_relay

Outcome = Literal["finished", "refused", "failed"]
"""With `refused` the message is that of an InputError, and with `failed` a traceback."""


class WorkerLog:
    def __init__(self, folder: Path, worker: int) -> None:
        self.path = folder / f"worker-{worker}.jsonl"

    def append(self, line: str) -> None:
        with self.path.open("a") as stream:
            stream.write(line + "\n")

    def end(self, outcome: Outcome, message: str = "") -> None:
        self.append(log_relay.as_line(logging.makeLogRecord({"msg": message, "outcome": outcome})))


class LogReader:
    """Every worker's records, each once."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._offsets = folder, dict[Path, int]()

    def new_records(self) -> list[logging.LogRecord]:
        lines = []
        for path in sorted(self._folder.glob("worker-*.jsonl")):
            with path.open("rb") as stream:
                stream.seek(self._offsets.setdefault(path, 0))
                whole_lines, line_end, _ = stream.read().rpartition(b"\n")
            self._offsets[path] += len(whole_lines + line_end)
            lines += whole_lines.decode().splitlines()
        return [record for line in lines if (record := log_relay.parse(line))]
