"""How steps speak to the user: through the `refit` logger, which the command line draws as a live display.

Carries the `refit` logger's records out of another process, as lines of JSON among whatever else it prints.
"""

from __future__ import annotations

import contextlib
import contextvars
import json
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

LOGGER = logging.getLogger("refit")
_WITHHELD: contextvars.ContextVar[list[str]] = contextvars.ContextVar("withheld")


def warn(message: str) -> None:
    """Shows a warning, and keeps it in the version's record."""
    if (withheld := _WITHHELD.get(None)) is None:
        LOGGER.warning(message)
    else:
        withheld.append(message)


def advance(done: float, total: float | None, detail: str = "") -> None:
    """Moves the current step's bar."""
    LOGGER.debug(detail, extra={"done": done, "total": total})


@dataclass
class StepLog:
    name: str
    seconds: float = 0
    warnings: list[str] = field(default_factory=list)


class _Collector(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._messages:
            self._messages.append(record.getMessage())


@contextlib.contextmanager
def collected() -> Iterator[list[str]]:
    """The warnings given meanwhile, each once."""
    messages: list[str] = []
    LOGGER.addHandler(collector := _Collector(messages))
    try:
        yield messages
    finally:
        LOGGER.removeHandler(collector)


@contextlib.contextmanager
def withheld() -> Iterator[list[str]]:
    """This thread's warnings, which are not given: a worker hands them to its step."""
    messages: list[str] = []
    token = _WITHHELD.set(messages)
    try:
        yield messages
    finally:
        _WITHHELD.reset(token)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """No warning is given meanwhile."""

    def is_no_warning(record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING

    LOGGER.addFilter(is_no_warning)
    try:
        yield
    finally:
        LOGGER.removeFilter(is_no_warning)


@contextlib.contextmanager
def step(name: str) -> Iterator[StepLog]:
    """Announces a step, times it and collects its warnings."""
    start = time.perf_counter()
    LOGGER.info("%s started", name, extra={"started": name})
    with collected() as warnings:
        yield (log := StepLog(name, warnings=warnings))
    log.seconds = time.perf_counter() - start
    LOGGER.info("%s took %.1f s", name, log.seconds, extra={"finished": name, "seconds": log.seconds})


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
