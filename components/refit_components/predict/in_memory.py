"""Rows that a program holds, read by the rules for a file's, without a file."""

from __future__ import annotations

import contextlib
import datetime
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from refit_components.data import inference
from refit_components.data.inference import profile_column, sort_cells
from refit_components.data.names import nearest, respell
from refit_components.data.spec import DURATION, Column
from refit_components.data.values import cells as c
from refit_components.data.values.convert import number_type
from refit_components.data.values.dates import parse_iso
from refit_components.predict.request import InputRows, PredictRequest
from refit_models.core.errors import InputError

Cells: TypeAlias = list[Any] | pa.Array
"""A column. Python's values may be of several types."""

FEW_ROWS = 32
"""Up to here, Arrow's cost for each call outweighs Python's for each cell."""
_REMEMBERED, _LONGEST_REMEMBERED = 4096, 200  # categories, and characters in one
_PLAIN_NUMBERS, _PLAIN_CATEGORIES = {float, int, type(None)}, {str, int, bool, type(None)}
_NESTED = {list, tuple, dict, np.ndarray}


@dataclass(frozen=True)
class InMemoryRequest(PredictRequest):
    """A request whose rows are `given`, and typed already.

    `file` only names the rows in messages, and holds the job's decimal mark and date order.
    """

    given: InputRows | None = None

    @property
    def is_lines(self) -> bool:
        return False

    def rows(self) -> Iterator[InputRows]:
        assert self.given
        yield self.given


class RowReader:
    """Types the columns that a request's model reads. It is safe in threads."""

    def __init__(self, request: PredictRequest) -> None:
        self._request, self._reading = request, request.reading
        self.input_spec = request.input_spec
        self.columns = {column.name: column for column in request.input_spec.columns}
        self._optional = request.input_spec.optional
        self._filters = set(request.config.filters).difference(self.columns)
        markers = {name: {*self._reading.missing, *column.missing} for name, column in self.columns.items()}
        self._markers = {name: set(c.numeric_markers(list(texts))) for name, texts in markers.items()}
        self._category = functools.lru_cache(_REMEMBERED, typed=True)(self._one_category)

    def cells_of_dicts(self, rows: Sequence[Mapping[str, Any]], first_row: int = 0) -> dict[str, Cells]:
        """Gathers the model's columns from dicts. `first_row` is how many come before them, for messages."""
        wanted, spelt, gathered = self.columns.keys(), {}, []
        for number, row in enumerate(rows, first_row + 1):
            if not isinstance(row, Mapping):
                raise InputError(f"Row {number} is of the type {type(row).__name__}; give each as names with values.")
            if misplaced := self._filters.intersection(row):
                raise InputError(
                    f"Row {number} has `{min(misplaced)}`, which holds for a whole call; give it beside the rows."
                )
            if not row.keys() >= wanted:
                # Rows may come from several clients, so each is spelt and judged by itself.
                if (fields := tuple(row)) not in spelt:
                    spelt[fields] = respell(list(map(str, fields)), wanted, f"Row {number}")
                    if lack := self._request.lack_in(dict.fromkeys(spelt[fields])):
                        raise InputError(f"Row {number} {lack}")
                row = dict(zip(spelt[fields], row.values(), strict=True))
            gathered.append(row)
        return {name: [row.get(name) for row in gathered] for name in wanted}

    def cells_of_frame(self, frame: pd.DataFrame) -> dict[str, Cells]:
        """Gathers the model's columns from a DataFrame, which must have all that are needed."""
        names = respell(list(map(str, frame.columns)), self.columns, "The DataFrame") if self._optional else []
        absent = [name for name in self._optional if name not in names]
        if absent and (lack := self._request.lack_in(names)):
            raise InputError(f"The DataFrame {lack}")
        places = column_places(frame, [name for name in self.columns if name not in absent], "the model needs it")
        cells: dict[str, Cells] = {name: [None] * len(frame) for name in absent}
        if len(frame) > FEW_ROWS:
            return cells | {name: _cells_of_series(frame.iloc[:, place]) for name, place in places.items()}
        # A Series for each column would cost more than one row's answer.
        columns = frame.to_numpy(object).T.tolist()
        for name, place in places.items():
            # As one of Python's floats, the category 0.1 of a float32 column would gain digits.
            widened = self.columns[name].type != "number" and float in map(type, columns[place])
            cells[name] = _cells_of_series(frame.iloc[:, place]) if widened else columns[place]
        return cells

    def read(self, cells: Mapping[str, Cells], count: int, *, one_table: bool, first_row: int = 0) -> pa.Table:
        """Types `count` rows of cells.

        With `one_table`, a cell may settle the decimal mark or the date order for the others, as in a file.
        """
        typed, parts = {}, {}
        try:
            for name, column in self.columns.items():
                if count > FEW_ROWS or (values := self._shortcut(cells[name], column)) is None:
                    parts[name] = [(rows, self._cleaned(part, name)) for rows, part in _by_type(cells[name], name)]
                else:
                    typed[name] = values
            if one_table:
                for column in self._as_written(parts):
                    typed[column.name] = self._merged([(*part, column) for part in parts[column.name]])
            else:
                for name, pieces in parts.items():
                    typed[name] = self._merged([alike for piece in pieces for alike in self._by_sort(*piece, name)])
        except c.CellError as error:
            raise InputError(f"Row {first_row + error.row + 1}: {error}.") from None
        return self._request.with_features({name: typed[name] for name in self.columns})

    def _shortcut(self, cells: Cells, column: Column) -> pa.Array | None:
        """Types plain numbers and short categories at once, or gives None. Cleaned categories are remembered."""
        if not isinstance(cells, list):
            return None
        types = set(map(type, cells))
        if column.type == "number" and types <= _PLAIN_NUMBERS and not self._reading.replace[column.name]:
            if (
                column.unit not in ("%", DURATION)
                and not column.least_liking
                and self._markers[column.name].isdisjoint(cells)
            ):
                with contextlib.suppress(pa.ArrowInvalid, OverflowError):  # an integer that float32 would round
                    return pa.array(cells, number_type(column), from_pandas=True)
        elif column.type == "category" and types <= _PLAIN_CATEGORIES:
            with contextlib.suppress(c.CellError):  # the long way finds its row
                if not any(type(cell) is str and len(cell) > _LONGEST_REMEMBERED for cell in cells):
                    return pa.array([self._category(column.name, cell) for cell in cells], pa.string())
        return None

    def _one_category(self, name: str, cell: str | int | None) -> str | None:
        ((_, cells),) = _by_type([cell], name)
        value: str | None = self._request.typed(self._cleaned(cells, name), self.columns[name])[0].as_py()
        return value

    def _cleaned(self, cells: pa.Array, name: str) -> pa.Array:
        reading = self._reading
        return cells if name in reading.verbatim else c.clean(cells, reading.missing, reading.replace[name])

    def _as_written(self, parts: Mapping[str, list[tuple[np.ndarray, pa.Array]]]) -> list[Column]:
        """The columns, each with the decimal mark or date order of its cells.

        Looking at every cell for those is slow, and most rows leave no doubt.
        """
        columns = [self.columns[name] for name in parts]
        texts = {
            name: (rows, cells)
            for name, pieces in parts.items()
            for rows, cells in pieces
            if pa.types.is_string(cells.type) and name not in self._reading.verbatim
        }
        if not any(_is_ambiguous(cells, self.columns[name]) for name, (_, cells) in texts.items()):
            return columns
        statistics = {name: profile_column(cells, rows) for name, (rows, cells) in texts.items()}
        return inference.as_written(columns, statistics, self._request.file.format)

    def _by_sort(self, rows: np.ndarray, cells: pa.Array, name: str) -> Iterator[tuple[np.ndarray, pa.Array, Column]]:
        """Groups cells by how they are written. Within a group none tells of another, so each reads as if alone."""
        column = self.columns[name]
        if not (pa.types.is_string(cells.type) and _is_ambiguous(cells, column)):
            yield rows, cells, column
            return
        for which in sort_cells(cells.fill_null("")).values():
            if which.any():
                alike = rows[which], cells.filter(pa.array(which))
                (as_written,) = self._as_written({name: [alike]})
                yield *alike, as_written

    def _merged(self, parts: list[tuple[np.ndarray, pa.Array, Column]]) -> pa.Array:
        """Types each part of a column, given as (rows, cells, column), and puts the values back in row order."""
        typed = []
        for rows, cells, column in parts:
            try:
                typed.append(self._request.typed(cells, column))
            except c.CellError as error:
                raise c.CellError(error.problem, int(rows[error.row]), column.name) from None
        if len(typed) == 1:
            return typed[0]
        return pa.concat_arrays(typed).take(np.argsort(np.concatenate([rows for rows, *_ in parts])))


def _is_ambiguous(texts: pa.Array, column: Column) -> bool:
    """Whether the meaning of some text may depend on a decimal mark or a date order."""
    if column.type == "timestamp":
        return parse_iso(texts) is None
    return column.type == "number" and texts.null_count < len(texts)


def _by_type(cells: Cells, name: str) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Yields the rows of each Python type, and their cells. In one array, Arrow would refuse or change them.

    Lists go by the types of their items too.
    """
    if not isinstance(cells, list):
        yield np.arange(len(cells)), c.plain(cells)
        return
    groups: dict[tuple[type, frozenset[type]], list[int]] = {}
    for row, cell in enumerate(cells):
        items = frozenset(map(type, cell) if isinstance(cell, list | tuple) else ())
        if not _NESTED.isdisjoint(items):
            raise c.CellError("holds lists or objects inside a list", row, name)
        groups.setdefault((type(None) if _is_gap(cell) else type(cell), items), []).append(row)
    for (kind, _), rows in groups.items():
        try:
            part = pa.nulls(len(rows)) if kind is type(None) else _as_arrow([cells[row] for row in rows])
        except (pa.ArrowException, UnicodeError, ValueError, TypeError, OverflowError):
            raise c.CellError("holds neither valid text, a number nor a list of those", rows[0], name) from None
        if pa.types.is_struct(part.type):
            raise c.CellError("holds an object, where text, a number or a list was expected", rows[0], name)
        yield np.array(rows), c.plain(part)


def _is_gap(cell: Any) -> bool:
    return cell is None or cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and math.isnan(cell))


def _as_arrow(cells: list[Any]) -> pa.Array:
    if isinstance(cells[0], datetime.datetime):  # Arrow would move them all to the first one's time zone
        return pa.array([cell.isoformat(" ", "seconds") for cell in cells])
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # a huge integer, or a list of numbers and text
        return pa.array([_as_strings(cell) for cell in cells])


def _as_strings(cell: Any) -> Any:
    if isinstance(cell, list | tuple):
        return list(map(_as_strings, cell))
    if isinstance(cell, dict):
        raise TypeError
    return None if _is_gap(cell) else str(cell)


def column_places(frame: pd.DataFrame, wanted: Sequence[str], reason: str) -> dict[str, int]:
    """Finds each wanted column in a DataFrame, whatever its letter case. `reason` says who wants a missing one."""
    names = respell(list(map(str, frame.columns.tolist())), wanted, "The DataFrame")
    places = {name: place for place, name in enumerate(names)}
    for name in wanted:
        if name not in places:
            raise InputError(f"The DataFrame has no column {name!r} ({reason}). {nearest(name, names)}")
    return {name: places[name] for name in wanted}


def _cells_of_series(series: pd.Series) -> Cells:
    """A column as an Arrow array, or as a list if its values are of several types."""
    if series.dtype != object or pd.api.types.infer_dtype(series) == "string":
        with contextlib.suppress(pa.ArrowException, UnicodeError):
            cells = pa.array(series, from_pandas=True)
            return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return list(series)
