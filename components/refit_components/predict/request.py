"""What a kind is given to answer `refit predict`, and the answering of a file in shards on several workers."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data import inference
from refit_components.data.config import DataConfig
from refit_components.data.files import DataFile
from refit_components.data.formats.base import BATCH_ROWS
from refit_components.data.names import closest, respell
from refit_components.data.ranges import PROFILING, Profiling
from refit_components.data.reader import CellBatch, FileProfile, Reader, ReadOptions, cells_of
from refit_components.data.spec import Column, InputSpec
from refit_components.data.streams import FileRange, read_lines, split_compression
from refit_components.data.values.cells import CellError, is_numeric, matches, naming, refuse, substitute
from refit_components.data.values.convert import convert
from refit_components.data.values.spellings import known_spellings, with_point
from refit_components.kind import ModelConfig
from refit_components.runtime import progress
from refit_components.runtime.stages import Workers
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel
from refit_components.validation.comparison import DataComparison
from refit_models.core.errors import InputError

if TYPE_CHECKING:
    from refit_components.events.live import LiveLogs

_TABLE_ENDING = r"\.(csv|tsv|parquet|pq|jsonl|ndjson|tfrecords?|tmx|xls[xm])$"
_ROUNDED_ID = r"\d\.\d+e\+[12]\d"
_MISSPELT = 0.8  # how alike two names are, from 0 to 1
_MOST_STRANGERS = 40  # fields of a row that are compared with the names that it lacks
_FEWEST_LINES = 2048  # in a shard; sorted by length, they make full batches
_MOST_SHARDS_OF_LINES = 256  # each shard reads past the lines before it


@dataclass(frozen=True)
class InputRows:
    """One batch of the input."""

    values: pa.Table
    """The columns that were asked for, typed."""
    kept: pa.Table
    """The columns of `--keep`, as stored."""

    def answered(self, answer: pa.Table, rows: np.ndarray | None = None) -> pa.Table:
        """Puts the kept columns before an answer. `rows` gives each line's input row, if that is not one for one."""
        if clash := set(self.kept.column_names).intersection(answer.column_names):
            raise InputError(f"--keep {min(clash)}: the output has a column of that name already.")
        kept = self.kept if rows is None or not self.kept.num_columns else self.kept.take(rows)
        return pa.table([*kept.columns, *answer.columns], kept.column_names + answer.column_names)


@dataclass(frozen=True)
class InputShard:
    """A part of the input that can be answered by itself."""

    first_row: int = 0
    stop_row: int | None = None
    """In plain text."""
    file_range: FileRange | None = None
    profile: FileProfile | None = None
    """Of the whole table, so that every shard reads its numbers and dates alike."""


@dataclass(frozen=True)
class PredictRequest:
    """A model, a file to answer and the options. A kind reads the file through `rows` or `lines`."""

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
    shard: InputShard | None = None
    """None: the whole file."""
    monitor: DataComparison | None = None
    """It is shown the rows as they are read."""
    filters: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Those of `ModelConfig.filters` that this call gives, as it gives them."""
    logs: LiveLogs | None = None
    """With them, a row has keys and a time in place of the features that the version has from `data.events`."""

    def __post_init__(self) -> None:
        if unknown := self.filters.keys() - set(self.config.filters):
            raise InputError(f"`{min(unknown)}`: a model of the kind {self.config.kind} has no such option.")

    @property
    def is_lines(self) -> bool:
        """Whether to read the file with `lines`, and not with `rows`."""
        name, _ = split_compression(self.file.path)
        return self.input_spec.lines and not (self.keep or re.search(_TABLE_ENDING, name))

    @property
    def place(self) -> str:
        """Names the file, or the shard of it, for a message that counts something."""
        return self.file.path + (
            f" from row {self.shard.first_row + 1:,}" if self.shard and self.shard.file_range else ""
        )

    def shards(self, workers: Workers) -> list[InputShard]:
        """Checks the file, and cuts it up."""
        if self.is_lines:
            count = sum(1 for _ in read_lines(self.file.path, self.file.format.encoding))
            step = max(_FEWEST_LINES, math.ceil(count / _MOST_SHARDS_OF_LINES))
            return [InputShard(first, first + step) for first in range(0, count, step)]
        profiling = Profiling([self.file.moved(workers.sent)], self.reading, self._optional)
        (profile,) = workers.run(profiling, PROFILING).profiles()
        self._check(profile)
        ranges = [None] if self.input_spec.together else profile.ranges
        return [
            InputShard(file_range.first_row if file_range else 0, file_range=file_range, profile=profile)
            for file_range in ranges
        ]

    def rows(self) -> Iterator[InputRows]:
        """Every row of the input table, in order. A file without a header may lack the model's other columns."""
        for shard in [self.shard] if self.shard else self.shards(Workers()):
            assert shard.profile
            reader, statistics = (
                Reader(self.file, self.reading, self._optional, shard.file_range),
                shard.profile.statistics,
            )
            with reader.locating():
                written = inference.as_written(self.input_spec.columns, statistics, self.file.format)
            for batch in reader.batches():
                with reader.locating(batch.rows):
                    self._check_fields(reader, batch)
                    values = {column.name: self.typed(cells_of(batch.cells, column.name), column) for column in written}
                table = self.with_features(values)
                if self.monitor:
                    self.monitor.observe(table, self.model.known_values)
                yield InputRows(table, pa.table({name: cells_of(batch.raw, name) for name in self.keep}))

    def with_features(self, values: dict[str, pa.Array]) -> pa.Table:
        """Typed columns as a table, with the features from the logs. A row without a time gets the present."""
        if self.logs:
            columns = {column.name: column for column in self.model.plan.table.columns}
            time = columns[self.logs.events.time]
            values = values | {time.name: values[time.name].fill_null(self.logs.now(time))}
            features = self.logs.features(values, time)
            for column in (columns[name] for name in features if name in columns):
                is_final = column.type == "number" and column.centre is None and not column.missing
                values[column.name] = features[column.name] if is_final else convert(features[column.name], column)
        return pa.Table.from_arrays(list(values.values()), list(values))

    def lines(self) -> Iterator[list[str]]:
        """The input as plain text, in batches of lines."""
        shard = self.shard or InputShard()
        lines = itertools.islice(read_lines(self.file.path, self.file.format.encoding), shard.first_row, shard.stop_row)
        while batch := list(itertools.islice(lines, BATCH_ROWS)):
            yield batch

    @functools.cached_property
    def input_spec(self) -> InputSpec:
        """The columns that the model reads for this query."""
        table = self.model.plan.table
        spec = self.config.input_spec(table, self.model.config)
        if not self.logs:
            return spec
        events, derived = self.logs.events, self.logs.events.types
        keys = {log.row_key: log.key.model_copy(update={"name": log.row_key}) for log in events.logs}
        own = {column.name: column for column in spec.columns if column.name not in derived}
        columns = keys | {events.time: table[events.time]} | own
        return dataclasses.replace(spec, columns=list(columns.values()), optional=(events.time,))

    @property
    def _optional(self) -> list[str]:
        """The job's other columns, such as the label, which the file may have and the model does not read."""
        names = {column.name for column in self.input_spec.columns}
        return [name for name in self.config.roles().named if name not in names]

    @property
    def reading(self) -> ReadOptions:
        """How to read the file: with the version's markers and replacements, and the job's on top."""
        columns = self.input_spec.columns
        names = [column.name for column in columns]
        return ReadOptions(
            known=(*names, *self.keep, *self._optional),
            only=tuple(names),
            verbatim=tuple(column.name for column in columns if column.type == "text"),
            missing=(*(columns[0].missing if columns else ()), *self.data.missing),
            replace={column.name: column.replace | self.data.replace.get(column.name, {}) for column in columns},
        )

    def _check(self, profile: FileProfile) -> None:
        """Refuses a file that lacks a needed column, and warns of rows that get no answer."""
        reader, path = Reader(self.file, self.reading, self._optional), self.file.path
        reader.require(dict.fromkeys(self.keep, "--keep"), profile.names)
        names = [column.name for column in self.input_spec.columns]
        if not reader.table.sparse:
            needed = [name for name in names if name not in self.input_spec.optional]
            needed = needed if set(names).intersection(profile.names) else names
            reader.require(dict.fromkeys(needed, "the model needs it"), profile.names)
        if lack := self.lack_in([name for name in profile.names if name in names or name not in self.keep]):
            raise InputError(f"{path}: every row {lack}")
        if reader.table.skips_a_row:
            progress.warn(f"data.skip_rows skips a line of {path} that looks like data; set it to 0 to keep it.")
        if profile.blank_rows:
            progress.warn(f"{path} has rows with no value at all, which get no answer ({profile.blank_rows:,}).")

    def _check_fields(self, reader: Reader, batch: CellBatch) -> None:
        """Judges each row that has a gap by its own fields, in a format where rows name them."""
        if not reader.table.sparse:
            return
        gaps = [cells_of(batch.raw, column.name).is_null().to_numpy(False) for column in self.input_spec.columns]
        lack_in = functools.cache(lambda names: self.lack_in(respell(names, self.reading.known, self.file.path)))
        for row in np.flatnonzero(np.logical_or.reduce(gaps)):
            if (fields := reader.table.fields_of(row)) is None:
                return
            if lack := lack_in(tuple(fields)):
                raise CellError(f"the row {lack.removesuffix('.')}", row)

    def lack_in(self, fields: Collection[str]) -> str | None:
        """Says why a row with just these fields cannot be answered, if it cannot.

        It may leave out a column in which training met gaps, unless another of its fields looks like a misspelling.
        """
        plan, columns = self.model.plan, self.input_spec.columns
        absent = [column for column in columns if column.name not in fields]
        known = {*(column.name for column in plan.table.columns), *plan.table.unused, *self.config.roles().exclude}
        strangers = list(itertools.islice((name for name in fields if name not in known), _MOST_STRANGERS))
        for column in absent[:_MOST_STRANGERS]:
            one_letter_off = 0.99 - 1 / max(len(column.name), 3)  # a short name is less alike after one slip
            if stranger := closest(column.name, strangers, min(_MISSPELT, one_letter_off)):
                return (
                    f"has the field {stranger[:100]!r} but not {column.name!r}, which the model reads. Is it misspelt?"
                )
        keys, optional = self.logs.events.keys if self.logs else (), self.input_spec.optional
        for column in absent:
            may_lack = column.name in optional or (column.name not in keys and plan.may_lack(column))
            if len(absent) == len(columns) or not may_lack:
                return f"lacks the field {column.name!r}, which the model reads. If it has no value, give null."
        return None

    def typed(self, cells: pa.Array, column: Column) -> pa.Array:
        """Converts cleaned cells to a column's type, and deals with an id that the model knows in another spelling."""
        values = convert(cells, column)
        vocabulary = self.model.known_values.get(column.name) if column.type == "category" else None
        if vocabulary is not None and (rounded := matches(values, _ROUNDED_ID)).any():
            with naming(column.name):
                problem = "an id that a spreadsheet has rounded; format the column as text"
                refuse(values, rounded & ~pc.is_in(values, vocabulary).to_numpy(False), problem)
        if vocabulary is None or not (spellings := known_spellings(values, vocabulary)):
            return values
        # A stored number has no spelling of its own. As text, 7 and 007 may be two ids.
        same = {
            given: known
            for given, known in spellings.items()
            if is_numeric(cells) or with_point(given, "") == with_point(known, "")
        }
        for unknown, known in sorted(spellings.items() - same.items())[:1]:
            progress.warn(
                f"{self.file.path}: the model knows the {column.name!r} {known!a} but not {unknown!a}. "
                "Ids are text; write them as the training data does."
            )
        return substitute(values, values, list(same), list(same.values()))


PredictFn = Callable[[PredictRequest], Iterator[pa.Table]]


def predict_in_bulk(answer: PredictFn, request: PredictRequest, workers: Workers) -> Iterator[pa.Table]:
    """Yields the tables of `answer(request)` in order, after the workers have answered a shard each."""
    with progress.collected() as warned, tempfile.TemporaryDirectory(prefix="refit-") as local:
        shards = request.shards(workers)
        sent = {"model": StoredModel(workers.sent(request.model.path)), "file": request.file.moved(workers.sent)}
        with workers.receiving(local) as folder:
            work = functools.partial(_predict_shard, answer, dataclasses.replace(request, **sent), folder)  # type: ignore[arg-type]
            results = workers.map("Predict", work, shards)
        for warning in (workers.with_own_paths(warning) for some, _ in results for warning in some):
            if warning not in warned:
                progress.warn(warning)
        for _, monitor in results:
            if request.monitor and monitor:
                request.monitor.merge(monitor.counts)
        for path in sorted(Path(local).glob("*.arrow")):
            with pa.ipc.open_stream(str(path)) as batches:
                yield from (pa.Table.from_batches([batch]) for batch in batches)


def _predict_shard(
    answer: PredictFn, request: PredictRequest, folder: str, shard: InputShard
) -> tuple[list[str], DataComparison | None]:
    """Writes a shard's answers to `folder`. Returns its warnings, so that each is given once, and its counts."""
    monitor = request.monitor and request.monitor.emptied()
    with progress.withheld() as warnings:
        # A file for each table, since the kept columns of JSON Lines may change their type along the way.
        for number, table in enumerate(answer(dataclasses.replace(request, shard=shard, monitor=monitor))):
            name = f"{shard.first_row:015d}-{number:09d}.arrow"
            with Store(folder).replacing(name) as path, pa.ipc.new_stream(path, table.schema) as writer:
                writer.write_table(table)
    return warnings, monitor
