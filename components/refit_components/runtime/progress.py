"""Progress and warnings, which steps give through the `refit` logger and the command line draws as a live display.

A record's level says what it is: DEBUG moves a bar, INFO starts or ends a step, WARNING is kept in the version's
record, and ERROR is a process's last word. A pod or a training worker prints its records as lines of JSON among
whatever else it prints (`printed`), and the process that started it reads them back (`from_line`).
"""

from __future__ import annotations

import contextlib
import contextvars
import json
import logging
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

LOGGER = logging.getLogger("refit")
_WITHHELD: contextvars.ContextVar[list[str]] = contextvars.ContextVar("withheld")
_PREFIX = "refit: "
_FIELDS = ("levelno", "started", "finished", "seconds", "done", "total")
_POD_PROGRESS_SECONDS = 5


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
    """How long a step took, and the warnings that it gave."""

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
    """Yields a list that gains each distinct warning given meanwhile. The warnings are still shown."""
    messages: list[str] = []
    LOGGER.addHandler(collector := _Collector(messages))
    try:
        yield messages
    finally:
        LOGGER.removeHandler(collector)


@contextlib.contextmanager
def withheld() -> Iterator[list[str]]:
    """Yields a list that takes this thread's warnings in the logger's place, for a Beam worker to hand to its step."""
    messages: list[str] = []
    token = _WITHHELD.set(messages)
    try:
        yield messages
    finally:
        _WITHHELD.reset(token)


@contextlib.contextmanager
def muted(messages: Collection[str] | None = None) -> Iterator[None]:
    """Meanwhile these warnings are not given; by default, none is."""

    def passes(record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING or (messages is not None and record.getMessage() not in messages)

    LOGGER.addFilter(passes)
    try:
        yield
    finally:
        LOGGER.removeFilter(passes)


@contextlib.contextmanager
def step(name: str) -> Iterator[StepLog]:
    """Announces a step, times it and collects its warnings."""
    start = time.perf_counter()
    LOGGER.info("%s started", name, extra={"started": name})
    with collected() as warnings:
        yield (log := StepLog(name, warnings=warnings))
    log.seconds = time.perf_counter() - start
    LOGGER.info("%s took %.1f s", name, log.seconds, extra={"finished": name, "seconds": log.seconds})


def as_line(record: logging.LogRecord) -> str:
    """A record as one line of text, which `from_line` reads."""
    fields = {key: value for key, value in vars(record).items() if key in _FIELDS}
    return _PREFIX + json.dumps({"msg": record.getMessage(), **fields}, default=float)


def from_line(line: str) -> logging.LogRecord | None:
    """The record that a line of another process's output holds, if it holds one."""
    # kfp.local indents what a step prints, and a library may print on the same line, so the record can be anywhere.
    _, found, fields = line.partition(_PREFIX + '{"msg"')
    if not found:
        return None
    return logging.makeLogRecord(json.JSONDecoder().raw_decode('{"msg"' + fields)[0])


class _Printer(logging.Handler):
    """Prints each record as a line, but at most one of progress in `progress_seconds`."""

    def __init__(self, progress_seconds: float) -> None:
        super().__init__()
        self._progress_seconds = progress_seconds
        self._held: list[logging.LogRecord] = []
        self._printed_at = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        # The newest progress is held back and not dropped, so that a bar is up to date before any other message.
        if record.levelno == logging.DEBUG:
            self._held = [record]
            if record.created < self._printed_at + self._progress_seconds:
                return
        else:
            self._held.append(record)
        for held in self._held:
            print(as_line(held), flush=True)
        self._held, self._printed_at = [], record.created


@contextlib.contextmanager
def printed(all_progress: bool = False) -> Iterator[None]:
    """Prints the records to standard output meanwhile, for whoever started this process to draw its display from.

    That may be a pod's log, so progress is thinned out unless `all_progress` is set.
    """
    level, propagate = LOGGER.level, LOGGER.propagate
    LOGGER.addHandler(printer := _Printer(0 if all_progress else _POD_PROGRESS_SECONDS))
    LOGGER.setLevel(logging.DEBUG)
    LOGGER.propagate = False
    try:
        yield
    finally:
        LOGGER.removeHandler(printer)
        LOGGER.setLevel(level)
        LOGGER.propagate = propagate
