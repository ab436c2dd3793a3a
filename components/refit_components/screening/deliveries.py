"""The typed files of a run, grouped as they were delivered: a span each, and the files that belong to no span."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from refit_components.data.ingest.shards import IDENTITY
from refit_components.data.ingest.stages import TypedFiles
from refit_components.data.reading.reader import cells_of
from refit_components.data.sources.files import DataFile
from refit_components.data.spec import IngestRequest
from refit_components.data.splits.sampling import sample_rows
from refit_components.data.values.convert import respelt
from refit_components.data.values.distinct import decoded
from refit_components.runtime.storage import Store

_SAMPLE_ROWS = 5000
RowFilter = Callable[[pa.Table], np.ndarray]


def usable_rows(shard: str, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    with Store(shard).open() as stream, pa.ipc.open_stream(stream) as batches:
        for batch in batches:
            table = pa.Table.from_batches([batch])
            table = table.select(names) if names else table
            yield table.filter(table[IDENTITY].is_valid()) if table[IDENTITY].null_count else table


@dataclass(frozen=True)
class Delivery:
    files: Sequence[DataFile]
    typed: TypedFiles

    @staticmethod
    def all_of(files: Sequence[DataFile], typed: TypedFiles) -> list[Delivery]:
        """`files` are in the plan's order."""
        groups = itertools.groupby(files, lambda file: (file.split, file.span if file.in_a_span else None))
        return [Delivery(list(group), typed) for _, group in groups]

    @property
    def split(self) -> str:
        return self.files[0].split

    @property
    def span(self) -> int | None:
        return self.files[0].span if self.files[0].in_a_span else None

    @property
    def name(self) -> str:
        return "" if self.span is None else self.files[0].span_name

    @property
    def subject(self) -> str:
        """Starts a sentence about it."""
        return "In the new rows" if self.span is None else f"In the span {self.name}"

    def digest(self, request: IngestRequest) -> str:
        """With the settings that decide what its rows say, so that mending those brings a spoilt span back."""
        data, contents = request.data, sorted(file.contents for file in self.files)
        reading = data.missing, sorted(data.replace.items()), data.where, request.roles.target, self.typed.spec.features
        return hashlib.sha256(repr((self.name, contents, reading)).encode()).hexdigest()[:32]

    @property
    def shards(self) -> list[str]:
        """Their locations."""
        paths = {file.path for file in self.files}
        return [f"{self.typed.cache}/{shard.name}" for shard, file in self.typed.shards if file.path in paths]

    def tables(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Its usable rows."""
        for shard in self.shards:
            yield from usable_rows(shard, names)

    def passing(self, *filters: RowFilter) -> Iterator[pa.Table]:
        """Its usable rows that pass every filter."""
        for table in self.tables():
            yield table.filter(np.logical_and.reduce([passes(table) for passes in filters])) if filters else table

    def sample(self, *filters: RowFilter) -> pa.Table | None:
        """Some of those, in a random order and as the examples would have them."""
        if (rows := sample_rows(self.passing(*filters), _SAMPLE_ROWS)) is None:
            return None
        columns = self.typed.spec.columns
        return pa.table({column.name: respelt(decoded(cells_of(rows, column.name)), column) for column in columns})
