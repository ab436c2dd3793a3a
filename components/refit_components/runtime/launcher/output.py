"""What a worker tells the step: log records among the lines that it prints, and an exit code."""

from __future__ import annotations

import logging

from refit_components.runtime import log_relay, progress
from refit_models.core.errors import InputError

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
