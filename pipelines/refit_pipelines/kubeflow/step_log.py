"""A step's progress as JSON lines in its pod's log, from which a local run draws its usual display."""

from __future__ import annotations

import contextlib
import json
import logging
from collections.abc import Iterator

from refit_components.progress import LOGGER

_PREFIX = "refit: "
_FIELDS = ("levelno", "started", "finished", "seconds", "done", "total")
_PROGRESS_SECONDS = 5


class _Printer(logging.Handler):
    """Thins out progress, but keeps the last of it before anything else."""

    def __init__(self) -> None:
        super().__init__()
        self._held: list[logging.LogRecord] = []
        self._printed = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.DEBUG:
            self._held = [record]
            if record.created < self._printed + _PROGRESS_SECONDS:
                return
        else:
            self._held.append(record)
        for held in self._held:
            fields = {key: value for key, value in vars(held).items() if key in _FIELDS}
            print(_PREFIX + json.dumps({"msg": held.getMessage(), **fields}, default=float), flush=True)
        self._held, self._printed = [], record.created


@contextlib.contextmanager
def printed() -> Iterator[None]:
    level, propagate = LOGGER.level, LOGGER.propagate
    LOGGER.addHandler(printer := _Printer())
    LOGGER.setLevel(logging.DEBUG)
    LOGGER.propagate = False
    try:
        yield
    finally:
        LOGGER.removeHandler(printer)
        LOGGER.setLevel(level)
        LOGGER.propagate = propagate


def parse(line: str) -> logging.LogRecord | None:
    """The record that a line of a step's output holds, if it holds one."""
    _, found, fields = line.partition(_PREFIX + '{"msg"')
    if not found:
        return None
    return logging.makeLogRecord(json.JSONDecoder().raw_decode('{"msg"' + fields)[0])
