"""Answers rows that a program holds. The Python model, the server and the MLflow export share it."""

from __future__ import annotations

import itertools
import os
import pkgutil
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from refit_components.compat import runtime_has_started
from refit_components.data.config import DataConfig, FileFormat
from refit_components.data.files import DataFile, file_stamp
from refit_components.data.spec import Column
from refit_components.kind import ModelConfig, kind_named
from refit_components.predict.in_memory import InMemoryRequest, RowReader
from refit_components.predict.request import InputRows
from refit_components.runtime import progress
from refit_components.runtime.storage import is_url
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_pipelines.serving.stored_version import absent_rule_files, settings_of, with_query, without_files

if TYPE_CHECKING:
    from refit_components.events.live import LiveLogs

Rows: TypeAlias = pd.DataFrame | Sequence[Mapping[str, object]]
_POSITION = "refit_position"
_REMOTE_SECONDS = 1.0  # between two looks at a file in a bucket
_forked_too_late = False


def _note_fork() -> None:
    global _forked_too_late
    _forked_too_late = runtime_has_started()


os.register_at_fork(after_in_child=_note_fork)


def refuse_after_fork() -> None:
    """Raises in a process that was forked after TensorFlow had started its threads."""
    if _forked_too_late:
        raise RuntimeError(
            "This process was forked after TensorFlow had started, and TensorFlow would hang in it. Make the first "
            "prediction after the fork, or start workers with multiprocessing's method `spawn`."
        )


@dataclass(frozen=True)
class Answers:
    """The result of one call. A row may have several answers, as from a recommender, or none."""

    inputs: pa.Table
    """The columns that the model read, typed."""
    table: pa.Table
    """The columns of `refit predict`."""
    positions: np.ndarray
    """For each answer, the row that it answers."""

    @staticmethod
    def joined(parts: Sequence[Answers]) -> Answers:
        """The answers of several calls, as if their rows had come in one."""
        starts = itertools.accumulate((len(part.inputs) for part in parts), initial=0)
        positions = np.concatenate([part.positions + start for part, start in zip(parts, starts, strict=False)])
        return Answers(
            pa.concat_tables(part.inputs for part in parts), pa.concat_tables(part.table for part in parts), positions
        )

    def dicts(self) -> list[dict[str, object]]:
        # By way of NumPy, since Arrow's `to_pylist` makes an object of its own for each cell.
        names, columns = self.table.column_names, map(_as_list, self.table)
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def frame(self, index: pd.Index) -> pd.DataFrame:
        """The answers as a DataFrame, in which each has the label that its row has in `index`."""
        # `Table.to_pandas` takes longer than one row's answer.
        columns = {name: cells.to_numpy() for name, cells in zip(self.table.column_names, self.table, strict=True)}
        return pd.DataFrame(columns, index.take(self.positions), copy=False)


def _as_list(cells: pa.ChunkedArray) -> list[object]:
    is_plain = not (cells.null_count or pa.types.is_nested(cells.type) or pa.types.is_temporal(cells.type))
    return list(cells.to_numpy().tolist() if is_plain else cells.to_pylist())


class Predictor:
    """A stored model, ready to answer rows in memory, with any `--set` settings. It is safe in threads."""

    def __init__(
        self,
        model: StoredModel,
        data: DataConfig,
        overrides: Sequence[str] = (),
        job: ModelConfig | None = None,
        logs: LiveLogs | None = None,
    ) -> None:
        """`job` is the `model` section of today's job, which rules over any version. `logs` is as in a request."""
        refuse_after_fork()
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        self.model, self._data, self._overrides, self._job = model, data, overrides, job
        self._file = DataFile(path="the input", format=FileFormat(decimal=data.decimal, day_first=data.day_first))
        self._rule_files, self._next_look, self._looking = job.rule_files() if job else (), 0.0, threading.Lock()
        self._stamps = list(map(file_stamp, self._rule_files))
        self._never_seen = absent_rule_files(job)  # a file that goes missing later leaves its last list in force
        self._config = settings_of(model, overrides, without_files(job, self._never_seen))
        self._answer = pkgutil.resolve_name(kind_named(self._config.kind).predict)
        self._logs = logs
        self._queries: dict[str | None, tuple[ModelConfig, ModelConfig, RowReader]] = {}
        self.input_spec = self._asking(None)[1].input_spec
        self.columns = list(self.input_spec.columns)
        _ = model.module, model.known_values  # read now, so that no answer waits for a file

    @property
    def config(self) -> ModelConfig:
        """The settings to answer with now. The job's rule files are read again once they have changed."""
        if self._rule_files and time.monotonic() >= self._next_look:
            with self._looking:
                self._next_look = time.monotonic() + _REMOTE_SECONDS * any(map(is_url, self._rule_files))
                try:
                    if (stamps := list(map(file_stamp, self._rule_files))) != self._stamps:
                        self._stamps = stamps
                        self._never_seen -= set(itertools.compress(self._rule_files, stamps))
                        job = without_files(self._job, self._never_seen)
                        self._config = settings_of(self.model, self._overrides, job)
                except InputError as error:
                    progress.warn(f"The earlier list stays in force. {error}")
        return self._config

    def _asking(self, query: str | None) -> tuple[ModelConfig, RowReader]:
        """The settings for a call that may name a query of its own, and the reader of its rows."""
        config = self.config
        if not isinstance(query, str | None):
            raise InputError("`query` must be text, such as similar.")
        if not (known := self._queries.get(query)) or known[0] is not config:
            own = with_query(config, query) if query else config
            reader = RowReader(InMemoryRequest(self.model, own, self._file, self._data, logs=self._logs))
            known = self._queries[query] = config, own, reader
        return known[1:]

    def is_together(self, query: str | None) -> bool:
        """Whether a row's answer depends on the other rows of its call."""
        return self._asking(query)[1].input_spec.together

    def trial_rows(self, count: int) -> list[dict[str, object]]:
        """Makes up rows that draw no warning: categories that the model knows, small numbers, and otherwise gaps."""

        def cell(column: Column, row: int) -> object:
            if column.type == "category" and len(known := self.model.known_values.get(column.name, ())):
                return known[row % len(known)].as_py()
            if self.model.plan.foreign:  # it may take no gap
                return [1] * (column.width or 1) if column.type in ("vector", "list") else "1"
            return {"number": (row + 1) / (row + 2) if column.unit else row + 1, "text": "a"}.get(column.type)

        return [{column.name: cell(column, row) for column in self.columns} for row in range(count)]

    def answer(
        self,
        rows: Rows,
        top: int = 10,
        explain: bool = False,
        first_row: int = 0,
        query: str | None = None,
        **filters: object,
    ) -> Answers:
        """Answers a DataFrame, which is read as one file is, or dicts, each of which is read by itself.

        `first_row` is how many rows of the same request come before these, for messages. A filter of None is not given.
        """
        refuse_after_fork()
        if not len(rows):
            raise InputError("The input has no rows.")
        if not isinstance(top, int | np.integer) or top < 1:
            raise InputError(f"`top` must be a whole number, and at least 1, but is {top!r}.")
        (config, reader), is_frame = self._asking(query), isinstance(rows, pd.DataFrame)
        cells = reader.cells_of_frame(rows) if is_frame else reader.cells_of_dicts(rows, first_row)
        inputs = reader.read(cells, len(rows), one_table=is_frame, first_row=first_row)
        # A row may get several answers or none, so its position travels with it as a kept column.
        given = InputRows(inputs, pa.Table.from_arrays([pa.array(np.arange(len(rows)))], [_POSITION]))
        filters = {name: value for name, value in filters.items() if value is not None}
        request = InMemoryRequest(
            self.model, config, self._file, self._data, (_POSITION,), top, explain, filters=filters, given=given
        )
        tables = list(self._answer(request))
        table = tables[0] if len(tables) == 1 else pa.concat_tables(tables)
        return Answers(inputs, table.remove_column(0), table.column(0).to_numpy())
