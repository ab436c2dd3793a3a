"""What the server keeps of its traffic: Prometheus metrics, drift of the inputs, and a log of the requests.

The rows are counted and logged in batches, so that a request pays only for an entry in a queue.
"""

from __future__ import annotations

import collections
import datetime
import itertools
import json
import math
import os
import threading
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from refit_components.data.names import folded
from refit_components.runtime import progress
from refit_components.runtime.storage import Store, close_to_others
from refit_components.validation.comparison import ROWS_FOR_SHARES, DataComparison
from refit_models.core.errors import InputError
from refit_pipelines.serving.predictor import Answers
from refit_pipelines.serving.served_version import ServedVersion

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_SECONDS, _BYTES = 60, 32 << 20  # a file is written once its rows reach either
_OTHER_FIELDS = 64  # in a file; clients choose their names
WINDOW_ROWS = 1000
"""Drift is measured afresh after this many, so that yesterday's rows cannot hide today's."""
_MOST_WAITING = 10_000  # requests; past this, each waits until the queue is emptied


class ServerMetrics:
    """The metrics that `/metrics` shows. Those of several workers are added up through files in a shared folder."""

    def __init__(self) -> None:
        self._shown = registry = CollectorRegistry()
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(self._shown)
            registry = CollectorRegistry()
        else:
            ProcessCollector(registry=registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(f"refit_serve_{name}", about, labels, registry=registry, multiprocess_mode="mostrecent")

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"refit_serve_{name}", about, labels, registry=registry)

        self.version = gauge("version", "The version in service.")
        self.load_failures = counter("load_failures", "Attempts to follow the registry that failed.")
        self.requests = counter("requests", "Requests for predictions.", "route", "status")
        self.seconds = Histogram(
            "refit_serve_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=_LATENCY_BUCKETS
        )
        self.rows = counter("rows", "Rows that /predict answered.")
        self.gaps = counter("gaps", "Rows without a value.", "column")
        self.unseen = counter("unseen", "Categories and ids that training never saw.", "column")
        self.drift = gauge("drift", "Distance of recent rows from the training data.", "column")
        self.unlogged = counter("unlogged_rows", "Rows that the request log could not write.")

    def exposition(self) -> bytes:
        return generate_latest(self._shown)


class RequestLog:
    """Writes what `/predict` was asked and what it answered, as Parquet files in a folder or bucket.

    A file holds one version's rows, so that it has one set of columns. One thread at a time may use it.
    """

    def __init__(self, location: str, metrics: ServerMetrics) -> None:
        self._store, self._metrics = Store(location, "--log-requests"), metrics
        self._tables: list[pa.Table] = []
        self._others: dict[str, None] = {}
        self._version, self._since = 0, 0.0
        try:
            with self._store.replacing(name := f".{uuid.uuid4().hex}") as path:
                open(path, "wb").close()
            self._store.remove(name)
        except OSError as error:
            raise InputError(f"Cannot write to --log-requests {location}: {error.strerror or error}.") from None

    def add(self, version: int, rows: Sequence[Mapping[str, Any]], answers: Answers, times: np.ndarray) -> None:
        """Holds answered rows for the next file. `times` has each row's Unix time.

        Fields that the model does not read, such as an id, are kept as text.
        """
        if version != self._version:
            self.write()
        if not self._tables:
            self._version, self._since = version, time.monotonic()
        columns = dict(zip(answers.inputs.column_names, answers.inputs.columns, strict=True))
        for name in self._other_fields(rows, columns):
            columns[name] = pa.array([_as_text(row.get(name)) for row in rows], pa.string())
        columns = {name: cells.take(answers.positions) for name, cells in columns.items()}
        own = dict(zip(answers.table.column_names, answers.table.columns, strict=True)) | {
            "version": pa.array(np.full(len(answers.table), version)),
            "served_at": pa.array((times[answers.positions] * 1000).astype("M8[ms]")),
        }
        taken = set(map(folded, columns))
        columns |= {f"refit_{name}" if folded(name) in taken else name: cells for name, cells in own.items()}
        table = pa.table(columns).combine_chunks()
        if self._tables and not table.schema.equals(self._tables[0].schema):  # a client has sent a new field
            self.write(others=self._others)
            self._since = time.monotonic()
        self._tables.append(table)

    def _other_fields(self, rows: Sequence[Mapping[str, Any]], inputs: Collection[str]) -> list[str]:
        """The fields besides the model's inputs that the current file has columns for."""
        taken = set(map(folded, [*inputs, *self._others]))
        for name in dict.fromkeys(itertools.chain.from_iterable(rows)):
            if len(self._others) < _OTHER_FIELDS and name.isprintable() and folded(name) not in {*taken, ""}:
                self._others[name] = None
                taken.add(folded(name))
        return list(self._others)

    def write_if_due(self) -> None:
        if time.monotonic() - self._since > _SECONDS or sum(table.nbytes for table in self._tables) > _BYTES:
            self.write()

    def write(self, others: dict[str, None] | None = None) -> None:
        """Writes the rows that are held. `others` are the further fields that the next file starts with.

        A failure loses these rows and says so: holding on to them would end in a server without memory.
        """
        tables, self._tables, self._others = self._tables, [], others or {}
        if not tables:
            return
        now = datetime.datetime.now(datetime.timezone.utc)
        try:
            with self._store.replacing(f"{now:%Y-%m-%d-%H%M%S}-{uuid.uuid4().hex[:8]}.parquet") as path:
                pq.write_table(pa.concat_tables(tables), path)
                close_to_others(Path(path))
        except Exception as error:
            self._metrics.unlogged.inc(lost := sum(map(len, tables)))
            progress.warn(f"{lost:,} rows are missing from the request log {self._store.location()}: {error}")


def _as_text(value: Any) -> bytes | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).encode(errors="replace")


class _AnsweredRequest(NamedTuple):
    version: ServedVersion
    rows: Sequence[Mapping[str, Any]]
    answers: Answers
    time: float


class Traffic:
    """A queue of answered requests, which `flush` passes on to the metrics and the request log."""

    def __init__(self, metrics: ServerMetrics, log: RequestLog | None) -> None:
        self._metrics, self._log, self._lock = metrics, log, threading.Lock()
        self._waiting: collections.deque[_AnsweredRequest] = collections.deque()
        self._number, self._window_rows = 0, 0
        self._window: DataComparison
        self._warned: set[tuple[str, str]] = set()
        self._measured: set[str] = set()  # the columns that have had a drift

    def add(self, version: ServedVersion, rows: Sequence[Mapping[str, Any]], answers: Answers) -> None:
        self._waiting.append(_AnsweredRequest(version, rows, answers, time.time()))
        if len(self._waiting) > _MOST_WAITING or len(rows) >= WINDOW_ROWS:
            self.flush()

    def flush(self, last: bool = False) -> None:
        """Empties the queue. With `last`, the request log writes its file even if that is not due."""
        with self._lock:
            waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
            for version, group in itertools.groupby(waiting, lambda one: one.version):
                self._process(version, list(group))
            if self._log:
                self._log.write() if last else self._log.write_if_due()

    def _process(self, version: ServedVersion, requests: list[_AnsweredRequest]) -> None:
        counts = [len(one.rows) for one in requests]
        answers = Answers.joined([one.answers for one in requests])
        self._watch(version, answers.inputs)
        if self._log:
            rows = [row for one in requests for row in one.rows]
            self._log.add(version.number, rows, answers, np.repeat([one.time for one in requests], counts))

    def _watch(self, version: ServedVersion, inputs: pa.Table) -> None:
        """Counts gaps and unseen values, measures drift over a window of rows, and warns once of each finding."""
        metrics = self._metrics
        if version.number != self._number:
            self._warned.clear()
            for name in self._measured:  # a metric that several workers share cannot be removed
                metrics.drift.labels(name).set(math.nan)
        if version.number != self._number or self._window_rows >= WINDOW_ROWS:
            self._number, self._window, self._window_rows = version.number, version.monitor.emptied(), 0
        self._window_rows += len(inputs)
        metrics.rows.inc(len(inputs))
        for name, counts in self._window.observe(inputs, version.predictor.model.known_values).items():
            metrics.gaps.labels(name).inc(counts.gaps)
            metrics.unseen.labels(name).inc(counts.unseen)
            if drift := self._window.drift(name):
                metrics.drift.labels(name).set(drift.value)
                self._measured.add(name)
        for change in self._window.warnings() if self._window_rows >= ROWS_FOR_SHARES else ():
            if (change.column, change.check) not in self._warned:
                self._warned.add((change.column, change.check))
                progress.warn(f"Version {version.number}: {change.message}")
