"""Writes what `/predict` was asked and what it answered, as Parquet."""

from __future__ import annotations

import datetime
import itertools
import json
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from refit_components.data.names import folded
from refit_components.runtime import progress
from refit_components.runtime.storage import Store
from refit_models.core.errors import InputError
from refit_pipelines.predict.predictor import Answers
from refit_pipelines.serving.metrics import ServerMetrics

_SECONDS, _BYTES = 60, 32 << 20  # a file is written once its rows reach either
_OTHER_FIELDS = 64  # in a file; clients choose their names


class RequestLog:
    """A file holds one version's rows, so that it has one set of columns. One thread at a time may use it."""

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
        """`times` has each row's Unix time. Fields that the model does not read, such as an id, are kept as text."""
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
        """A failure loses these rows and says so: holding on to them would end in a server without memory."""
        tables, self._tables, self._others = self._tables, [], others or {}
        if not tables:
            return
        now = datetime.datetime.now(datetime.timezone.utc)
        try:
            with self._store.replacing(f"{now:%Y-%m-%d-%H%M%S}-{uuid.uuid4().hex[:8]}.parquet") as path:
                pq.write_table(pa.concat_tables(tables), path)
        except Exception as error:
            self._metrics.unlogged.inc(lost := sum(map(len, tables)))
            progress.warn(f"{lost:,} rows are missing from the request log {self._store.location()}: {error}")


def _as_text(value: Any) -> bytes | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).encode(errors="replace")
