"""Gives the cells of a file, or of a part of one, their types, and each row its key."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from refit_components import locations
from refit_components.data import inference
from refit_components.data.cells import clean, has_value, naming, refuse
from refit_components.data.convert import convert
from refit_components.data.dates import unix_seconds
from refit_components.data.dealing import FEW_KEYS, Piece
from refit_components.data.files import DataFile
from refit_components.data.reader import Batch, Reader, Reading, Survey, cells_of
from refit_components.data.spec import KEY, Column, Roles, SplitRule, TableSpec
from refit_components.data.splits import hash_keys
from refit_components.data.streams import Part


@dataclass(frozen=True)
class Typing:
    file: DataFile
    part: Part | None
    reading: Reading
    columns: tuple[Column, ...]
    key: tuple[Column, ...]
    split: SplitRule
    weight: str | None
    required: tuple[str, ...]

    @staticmethod
    def of(file: DataFile, survey: Survey, spec: TableSpec, reading: Reading, roles: Roles) -> list[Typing]:
        """One for each part of the file."""

        def written(columns: Sequence[Column]) -> tuple[Column, ...]:
            # These change with new spans and do not bear on the typing, so they stay out of the cache's key.
            stable = [column.model_copy(update={"spellings": (), "rare": False}) for column in columns]
            return tuple(inference.as_written(stable, survey.evidence, file.format))

        key = [spec[name] if name in spec else Column(name=name, type="category") for name in spec.split.key]
        with Reader(file, reading).locating():
            rest = written(spec.columns), written(key), spec.split, roles.weight, roles.required
        return [Typing(file, part, reading, *rest) for part in survey.parts]

    def table(self, batch: Batch) -> pa.Table:
        columns = {column.name: convert(cells_of(batch.cells, column.name), column) for column in self.columns}
        if self.weight:
            with naming(self.weight):
                weights = columns[self.weight]
                refuse(weights, weights.to_numpy(False) < 0, "a negative weight; correct it, or use data.where")
        return pa.table({**columns, KEY: self._keys(batch)})

    def _keys(self, batch: Batch) -> np.ndarray:
        rule, cells = self.split, batch.cells
        replaced = {name: pairs for name, pairs in self.reading.replace.items() if name in rule.key}
        if (rule.missing, rule.replace) != (self.reading.missing, replaced) and not self.reading.verbatim:
            cells = pa.table(
                {name: clean(cells_of(batch.raw, name), rule.missing, rule.replace.get(name, {})) for name in rule.key}
            )
        return hash_keys(cells, self.key).view(np.int64)


def write_piece(folder: str, named: tuple[Typing, str]) -> Piece:
    task, piece, writer = named[0], Piece(f"{named[1]}.arrow"), None
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with locations.storing(folder, piece.name) as path, contextlib.ExitStack() as stack:
        reader = Reader(task.file, task.reading, part=task.part)
        for batch in reader.batches():
            with reader.locating(batch.rows):
                table = task.table(batch)
            writer = writer or stack.enter_context(pa.ipc.new_stream(path, table.schema, options=options))
            writer.write_table(table)
            piece.rows += len(table)
            if len(piece.keys) < FEW_KEYS:
                piece.keys = np.union1d(np.array(piece.keys, np.int64), table[KEY].to_numpy())[:FEW_KEYS].tolist()
            if time := task.split.time:
                # The newest rows may be waiting for their labels.
                usable = np.logical_and.reduce([has_value(cells_of(table, name)) for name in (time, *task.required)])
                if usable.any():
                    newest = float(unix_seconds(cells_of(table, time))[usable].max())
                    piece.latest = max(newest, piece.latest or -np.inf)
    return piece
