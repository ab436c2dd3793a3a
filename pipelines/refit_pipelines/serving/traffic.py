"""Counts and logs the answered rows in batches, so that a request pays only for an entry in a queue."""

from __future__ import annotations

import collections
import itertools
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from refit_components.runtime import progress
from refit_components.validation.monitor import ROWS_FOR_SHARES, InputMonitor
from refit_pipelines.predict.predictor import Answers
from refit_pipelines.serving.champion import ServedVersion
from refit_pipelines.serving.metrics import ServerMetrics
from refit_pipelines.serving.request_log import RequestLog

WINDOW_ROWS = 1000
"""Drift is measured afresh after this many, so that yesterday's rows cannot hide today's."""
_MOST_WAITING = 10_000  # requests; past this, each waits until the queue is emptied


class _Answered(NamedTuple):
    version: ServedVersion
    rows: Sequence[Mapping[str, Any]]
    answers: Answers
    time: float


class Traffic:
    def __init__(self, metrics: ServerMetrics, log: RequestLog | None) -> None:
        self._metrics, self._log, self._lock = metrics, log, threading.Lock()
        self._waiting: collections.deque[_Answered] = collections.deque()
        self._number, self._window_rows = 0, 0
        self._window: InputMonitor
        self._warned: set[tuple[str, str]] = set()

    def add(self, version: ServedVersion, rows: Sequence[Mapping[str, Any]], answers: Answers) -> None:
        self._waiting.append(_Answered(version, rows, answers, time.time()))
        if len(self._waiting) > _MOST_WAITING or len(rows) >= WINDOW_ROWS:
            self.digest()

    def digest(self, last: bool = False) -> None:
        with self._lock:
            waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
            for version, group in itertools.groupby(waiting, lambda one: one.version):
                self._digest(version, list(group))
            if self._log:
                self._log.write() if last else self._log.write_if_due()

    def _digest(self, version: ServedVersion, requests: list[_Answered]) -> None:
        counts = [len(one.rows) for one in requests]
        inputs = pa.concat_tables([one.answers.inputs for one in requests])
        self._watch(version, inputs)
        if self._log:
            starts = itertools.accumulate(counts, initial=0)
            positions = np.concatenate([one.answers.positions + at for one, at in zip(requests, starts, strict=False)])
            answers = Answers(inputs, pa.concat_tables([one.answers.table for one in requests]), positions)
            rows = [row for one in requests for row in one.rows]
            self._log.add(version.number, rows, answers, np.repeat([one.time for one in requests], counts))

    def _watch(self, version: ServedVersion, inputs: pa.Table) -> None:
        metrics = self._metrics
        if version.number != self._number:
            self._warned.clear()
            metrics.drift.clear()
        if version.number != self._number or self._window_rows >= WINDOW_ROWS:
            self._number, self._window, self._window_rows = version.number, version.monitor.emptied(), 0
        self._window_rows += len(inputs)
        metrics.rows.inc(len(inputs))
        for name, counts in self._window.observe(inputs, version.predictor.model.known_values).items():
            metrics.gaps.labels(name).inc(counts.gaps)
            metrics.unseen.labels(name).inc(counts.unseen)
        for name, distance in self._window.drift().items():
            metrics.drift.labels(name).set(distance)
        for name, check, sentence in self._window.findings() if self._window_rows >= ROWS_FOR_SHARES else ():
            if (name, check) not in self._warned:
                self._warned.add((name, check))
                progress.warn(f"Version {version.number}: {sentence}")
