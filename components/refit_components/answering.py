"""What a kind is given to answer `refit predict`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from refit_components import progress
from refit_components.data import inference
from refit_components.data.cells import is_numeric, substitute
from refit_components.data.config import DataConfig
from refit_components.data.convert import convert
from refit_components.data.files import DataFile
from refit_components.data.formats import BATCH_ROWS
from refit_components.data.reader import Reader, Reading, cells_of
from refit_components.data.spec import Column
from refit_components.data.streams import read_lines
from refit_components.data.twins import known_twins
from refit_components.kinds import ModelConfig
from refit_components.stored_model import StoredModel
from refit_models.errors import InputError


@dataclass(frozen=True)
class InputRows:
    values: pa.Table
    """The columns that were asked for, typed."""
    kept: pa.Table
    """The columns of `--keep`, as written."""

    def answered(self, answer: pa.Table, rows: np.ndarray | None = None) -> pa.Table:
        """The answer behind the kept columns. `rows` gives each line's input row, where that is not one for one."""
        if clash := set(self.kept.column_names).intersection(answer.column_names):
            raise InputError(f"--keep {min(clash)}: the output has a column of that name already.")
        kept = self.kept if rows is None or not self.kept.num_columns else self.kept.take(rows)
        return pa.table([*kept.columns, *answer.columns], kept.column_names + answer.column_names)


@dataclass(frozen=True)
class Question:
    model: StoredModel
    config: ModelConfig
    """The version's own settings, with any `--set model.KEY` on top."""
    file: DataFile
    data: DataConfig
    """The job's section as it is today, whose `missing` and `replace` add to the version's."""
    keep: tuple[str, ...] = ()
    top: int = 10
    explain: bool = False
    """A kind that cannot explain must refuse it."""

    def rows(self, columns: Sequence[Column]) -> Iterator[InputRows]:
        """Every row of the input table, in order. A file without a header may lack the model's other columns."""
        names = [column.name for column in columns]
        optional = [name for name in self.config.roles().named if name not in names]
        reading = Reading(
            known=(*names, *self.keep, *optional),
            only=tuple(names),
            verbatim=tuple(column.name for column in columns if column.type == "text"),
            missing=(*columns[0].missing, *self.data.missing),
            replace={column.name: column.replace | self.data.replace.get(column.name, {}) for column in columns},
        )
        reader = Reader(self.file, reading, optional)
        survey = reader.survey()
        reader.require(dict.fromkeys(self.keep, "--keep"), survey.names)
        reader.require({name: "the model needs it" for name in names if not reader.table.sparse}, survey.names)
        if absent := [name for name in names if name not in survey.names]:
            if absent == names:
                reader.require({names[0]: "the model needs it"}, survey.names)
            progress.warn(f"No row of {self.file.path} has {', '.join(map(repr, absent))}: taken as missing.")
        for omission in reader.table.omissions():
            progress.warn(omission)
        with reader.locating():
            written = [inference.as_written(column, survey.evidence, self.file.format) for column in columns]
        for batch in reader.batches():
            with reader.locating(batch.rows):
                values = pa.table(
                    {column.name: self._typed(cells_of(batch.cells, column.name), column) for column in written}
                )
            yield InputRows(values, pa.table({name: cells_of(batch.raw, name) for name in self.keep}))

    def _typed(self, cells: pa.Array, column: Column) -> pa.Array:
        values = convert(cells, column)
        if column.type != "category" or not (twins := known_twins(values, self.model.vocabularies[column.name])):
            return values
        if is_numeric(cells):  # a stored number has no spelling of its own
            return substitute(values, values, list(twins), list(twins.values()))
        unknown, known = min(twins.items())
        progress.warn(
            f"{self.file.path}: the model knows the {column.name!r} {known!a} but not {unknown!a}. "
            "Ids are text; write them as the training data does."
        )
        return values

    def lines(self) -> Iterator[list[str]]:
        """The input as plain text, in batches of lines."""
        lines = read_lines(self.file.path, self.file.format.encoding)
        while batch := list(itertools.islice(lines, BATCH_ROWS)):
            yield batch
