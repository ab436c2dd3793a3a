"""The terminal during a command: it hides the libraries' logs, and draws the steps of a run in their place."""

from __future__ import annotations

import contextlib
import faulthandler
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.segment import Segment
from rich.text import Text

from refit_components.runtime.progress import LOGGER
from refit_models.core.cores import limit_library_threads

_TITLES = {
    "backtest": "Backtest",
    "start": "Start TFX",
    "plan": "Plan",
    "events": "Join the events",
    "screen": "Read the data",
    "ingest": "Split the rows",
    "statistics": "Statistics",
    "schema": "Schema",
    "checks": "Check the data",
    "slots": "Slots",
    "train": "Train",
    "evaluate": "Evaluate",
    "final-fit": "Final fit",
    "commit": "Commit",
}
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"}


@dataclass(frozen=True)
class Terminal:
    """The streams that still reach the user while `terminal` is open."""

    stdout: IO[str]
    """The real one, for results."""
    results: Console
    messages: Console


class _EscapingConsole(Console):
    """A console that makes all text `printable`, and lets only Rich's own control codes through."""

    def render(self, renderable: Any, options: Any = None) -> Iterator[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else Segment(printable(segment.text), segment.style)


def plain_console(stream: IO[str]) -> Console:
    """A console that never reads users' text as markup, and wraps no lines for a file or pipe."""
    width = None if stream.isatty() else 200
    return _EscapingConsole(file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True, width=width)


@contextlib.contextmanager
def terminal(verbose: bool = False) -> Iterator[Terminal]:
    """Shows a run's progress, and unless `verbose` discards all else that the process prints.

    TensorFlow writes to the file descriptors from C++, so it is those that are turned away.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0" if verbose else "3")
    limit_library_threads()
    with contextlib.ExitStack() as stack:
        sink = stack.enter_context(open(os.dup(2), "wb") if verbose else tempfile.TemporaryFile())  # noqa: SIM115
        stdout, stderr = (stack.enter_context(_diverted(number, sink.fileno())) for number in (1, 2))
        if not faulthandler.is_enabled():  # or a crash in native code would leave no word
            faulthandler.enable(stderr)
            stack.callback(faulthandler.disable)
        screen = Terminal(stdout, plain_console(stdout), plain_console(stderr))
        display = _Display(screen.messages)
        stack.callback(display.close)
        stack.callback(LOGGER.removeHandler, display)
        stack.callback(setattr, LOGGER, "propagate", LOGGER.propagate)
        stack.callback(LOGGER.setLevel, LOGGER.level)
        LOGGER.addHandler(display)
        LOGGER.setLevel(logging.DEBUG)
        LOGGER.propagate = False
        yield screen


@contextlib.contextmanager
def _diverted(descriptor: int, sink: int) -> Iterator[IO[str]]:
    """Points a descriptor at `sink`, and yields a stream to where it led before.

    In a notebook Python's own stream is not on that descriptor, so that stream is redirected too.
    """
    current, own = (sys.stdout, sys.__stdout__) if descriptor == 1 else (sys.stderr, sys.__stderr__)
    redirect = contextlib.redirect_stdout if descriptor == 1 else contextlib.redirect_stderr
    assert own
    current.flush()
    with open(os.dup(descriptor), "w", encoding="utf-8", errors="replace") as original, redirect(own):
        os.dup2(sink, descriptor)
        try:
            yield original
        finally:
            own.flush()
            os.dup2(original.fileno(), descriptor)


class _Display(logging.Handler):
    """A live bar for the running step, and a line for each finished one and each warning."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console, self._detail, self._warning = console, "", ""
        self._bar: Progress | None = None
        self._in_a_night = False

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        if "night" in (fields.get("started"), fields.get("finished")):
            self._in_a_night = "started" in fields
        elif self._in_a_night:  # a backtest has one bar, and lists what its nights said at the end
            return
        elif "started" in fields:
            self._start(_TITLES[fields["started"]])
        elif "finished" in fields:
            self._stop()
            line = f" {_TITLES[fields['finished']]:<15}{fields['seconds']:6.1f} s  "
            self._console.print(Text.assemble(("✓", "green"), line, (self._detail, "dim")))
        elif "done" in fields:
            self._detail = record.getMessage()
            if self._bar:
                self._bar.update(
                    self._bar.task_ids[0], completed=fields["done"], total=fields["total"], detail=self._detail
                )
        elif record.levelno >= logging.WARNING and record.getMessage() != self._warning:
            self._warning = record.getMessage()
            self._console.print(Text.assemble(("Warning: ", "yellow"), record.getMessage()))

    def _start(self, title: str) -> None:
        self._stop()
        self._detail = ""
        if self._console.is_terminal:
            detail = TextColumn("{task.fields[detail]}", style="dim", markup=False)
            columns = (SpinnerColumn(), TextColumn(f"{title:<15}"), BarColumn(24), TimeElapsedColumn(), detail)
            self._bar = Progress(
                *columns,
                console=self._console,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
                refresh_per_second=5,
            )
            self._bar.add_task(title, total=None, detail="")
            self._bar.start()

    def _stop(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def close(self) -> None:
        self._stop()
        super().close()


def printable(text: str) -> str:
    """Escapes the control characters in users' text, which a terminal would take for commands."""
    return text.translate(_CONTROLS)
