"""Answers rows that a program holds. The Python model, the server and the MLflow export share it."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from refit_components.compat import runtime_has_started
from refit_components.data.config import DataConfig, FileFormat
from refit_components.data.files import DataFile
from refit_components.data.spec import Column
from refit_components.kind import kind_named
from refit_components.predict.in_memory import InMemoryRequest, RowReader
from refit_components.predict.request import InputRows
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_pipelines.serving.stored_version import settings_of

Rows: TypeAlias = pd.DataFrame | Sequence[Mapping[str, object]]
_POSITION = "refit_position"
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

    def dicts(self) -> list[dict[str, object]]:
        return list(self.table.to_pylist())

    def frame(self, index: pd.Index) -> pd.DataFrame:
        """The answers as a DataFrame, in which each has the label that its row has in `index`."""
        # `Table.to_pandas` takes longer than one row's answer.
        columns = {name: cells.to_numpy() for name, cells in zip(self.table.column_names, self.table, strict=True)}
        return pd.DataFrame(columns, index.take(self.positions), copy=False)


class Predictor:
    """A stored model, ready to answer rows in memory, with any `--set` settings. It is safe in threads."""

    def __init__(self, model: StoredModel, data: DataConfig, overrides: Sequence[str] = ()) -> None:
        refuse_after_fork()
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        config = settings_of(model, overrides)
        file = DataFile(path="the input", format=FileFormat(decimal=data.decimal, day_first=data.day_first))
        self.model, self._about = model, (model, config, file, data)
        self._answer = pkgutil.resolve_name(kind_named(config.kind).predict)
        request = InMemoryRequest(*self._about)
        self.input_spec, self._reader = request.input_spec, RowReader(request)
        self.columns = list(self._reader.columns.values())
        _ = model.module, model.known_values  # read now, so that no answer waits for a file

    def trial_rows(self, count: int) -> list[dict[str, object]]:
        """Makes up rows that draw no warning: categories that the model knows, small numbers, and otherwise gaps."""

        def cell(column: Column, row: int) -> object:
            if column.type == "category" and len(known := self.model.known_values.get(column.name, ())):
                return known[row % len(known)].as_py()
            if self.model.plan.foreign:  # it may take no gap
                return [1] * (column.width or 1) if column.type in ("vector", "list") else "1"
            return {"number": row + 1, "text": "a"}.get(column.type)

        return [{column.name: cell(column, row) for column in self.columns} for row in range(count)]

    def answer(self, rows: Rows, top: int = 10, explain: bool = False) -> Answers:
        """Answers a DataFrame, which is read as one file is, or dicts, each of which is read by itself."""
        refuse_after_fork()
        if not len(rows):
            raise InputError("The input has no rows.")
        if top < 1:
            raise InputError(f"`top` must be at least 1, but is {top}.")
        reader, is_frame = self._reader, isinstance(rows, pd.DataFrame)
        cells = reader.cells_of_frame(rows) if is_frame else reader.cells_of_dicts(rows)
        inputs = reader.read(cells, len(rows), one_table=is_frame)
        # A row may get several answers or none, so its position travels with it as a kept column.
        given = InputRows(inputs, pa.Table.from_arrays([pa.array(np.arange(len(rows)))], [_POSITION]))
        request = InMemoryRequest(*self._about, keep=(_POSITION,), top=top, explain=explain, given=given)
        tables = list(self._answer(request))
        table = tables[0] if len(tables) == 1 else pa.concat_tables(tables)
        return Answers(inputs, table.remove_column(0), table.column(0).to_numpy())
