"""How steps speak to the user: through the `refit` logger, which the command line draws as a live display."""

from __future__ import annotations

import contextlib
import contextvars
import logging
import time
from collections.abc import Iterator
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
