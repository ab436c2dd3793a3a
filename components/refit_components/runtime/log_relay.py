"""Carries the `refit` logger's records out of another process, as lines of JSON among whatever else it prints."""

from __future__ import annotations

import contextlib
import json
import logging
from collections.abc import Callable, Iterator

from refit_components.runtime.progress import LOGGER

_PREFIX = "refit: "
_FIELDS = ("levelno", "started", "finished", "seconds", "done", "total")
_POD_PROGRESS_SECONDS = 5


def as_line(record: logging.LogRecord) -> str:
    fields = {key: value for key, value in vars(record).items() if key in _FIELDS}
    return _PREFIX + json.dumps({"msg": record.getMessage(), **fields}, default=float)


def parse(line: str) -> logging.LogRecord | None:
    """The record that a line holds, if it holds one."""
    _, found, fields = line.partition(_PREFIX + '{"msg"')
    if not found:
        return None
    return logging.makeLogRecord(json.JSONDecoder().raw_decode('{"msg"' + fields)[0])


class _Writer(logging.Handler):
    """Thins out progress, but keeps the last of it before anything else."""

    def __init__(self, write: Callable[[str], None], progress_seconds: float) -> None:
        super().__init__()
        self._write, self._progress_seconds = write, progress_seconds
        self._held: list[logging.LogRecord] = []
        self._written_at = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.DEBUG:
            self._held = [record]
            if record.created < self._written_at + self._progress_seconds:
                return
        else:
            self._held.append(record)
        for held in self._held:
            self._write(as_line(held))
        self._held, self._written_at = [], record.created


@contextlib.contextmanager
def relayed(write: Callable[[str], None], progress_seconds: float = 0) -> Iterator[None]:
    """Hands `write` a line for each record, and at most one of progress in `progress_seconds`."""
    level, propagate = LOGGER.level, LOGGER.propagate
    LOGGER.addHandler(writer := _Writer(write, progress_seconds))
    LOGGER.setLevel(logging.DEBUG)
    LOGGER.propagate = False
    try:
        yield
    finally:
        LOGGER.removeHandler(writer)
        LOGGER.setLevel(level)
        LOGGER.propagate = propagate


def printed(all_progress: bool = False) -> contextlib.AbstractContextManager[None]:
    """To standard output, which may be a pod's log. Whoever started the process draws its usual display from it."""
    return relayed(lambda line: print(line, flush=True), 0 if all_progress else _POD_PROGRESS_SECONDS)
