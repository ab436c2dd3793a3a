"""One way to read every file format: batches of untyped cells, and the place of a row for messages."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.json

from refit_components.data.formats.delimited import DelimitedFile
from refit_components.data.formats.parquet import parquet_tables
from refit_components.data.formats.tmx import tmx_tables
from refit_components.data.formats.workbook import is_workbook
from refit_components.data.names import respell
from refit_components.data.sources.files import DataFile
from refit_components.data.sources.streams import (
    MAX_LINE,
    EmptyFileError,
    FileRange,
    open_lines,
    read_lines,
    split_compression,
)
from refit_components.data.values.cells import firsts, is_list, lengths, plain
from refit_components.runtime.storage import on_disk
from refit_models.core.errors import InputError

BATCH_ROWS = 65_536
_EXTENSIONS = {"parquet|pq": "parquet", "jsonl|ndjson|json": "jsonl", "tfrecords?": "tfrecord", "tmx": "tmx"}


class TableFile(Protocol):
    sparse: bool
    """Whether a row leaves out the columns in which it has no value."""
    numbered: int
    """How many rows `batches` has numbered so far."""
    blank_rows: int
    """How many of those it has left out."""
    skips_a_row: bool
    """Whether `skip_rows` took what looks like data."""

    def batches(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Cells as they are stored, and a number for each row that `place` understands."""

    def place(self, row: int) -> str:
        """Where a person finds the row, such as "line 7"."""


def format_of(file: DataFile) -> str:
    if is_workbook(file):
        return "csv"
    name, _ = split_compression(file.path)
    if not file.format.format and re.search(r"\.(xls[bx]?|ods|zip|tar|tgz)$", name):
        raise InputError(f"{file.path} is a spreadsheet or an archive; save the table in it as CSV or .xlsx.")
    by_name = (kind for ending, kind in _EXTENSIONS.items() if re.search(rf"[._]({ending})(-\d+-of-\d+)?$", name))
    return file.format.format or next(by_name, "csv")


def open_table(
    file: DataFile, known: Sequence[str], optional: Collection[str] = (), file_range: FileRange | None = None
) -> TableFile:
    """Columns are spelt as in `known`. The sides of line-aligned text take the first two of those names."""
    if file.targets:
        return _AlignedFiles(file, known)
    readers = {"parquet": _ParquetFile, "jsonl": _JsonLinesFile, "tfrecord": _TFRecordFile, "tmx": _TmxFile}
    kind = format_of(file)
    return (
        readers[kind](file, known, file_range) if kind in readers else DelimitedFile(file, known, optional, file_range)
    )


def decode_examples(path: str, compressed: bool) -> Iterator[pa.Table]:
    """A TFRecord file of tf.Examples, with a list column for each feature."""
    import tensorflow as tf
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    try:
        with on_disk(path) as local:
            for records in tf.data.TFRecordDataset(local, "GZIP" if compressed else "").batch(BATCH_ROWS):
                yield pa.Table.from_batches([ExamplesToRecordBatchDecoder().DecodeBatch(records.numpy().tolist())])
    except (tf.errors.OpError, RuntimeError) as error:
        raise InputError(f"{path} is cut off or holds no tf.Examples; write it again. ({error})") from None


class _RecordFile:
    """A format whose records name their own columns."""

    unit = "row"
    sparse = skips_a_row = False
    numbered = blank_rows = 0

    def __init__(self, file: DataFile, known: Sequence[str], file_range: FileRange | None = None) -> None:
        self._file, self._known, self._range = file, known, file_range

    def _tables(self) -> Iterator[pa.Table]:
        raise NotImplementedError

    def batches(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        self.numbered = 0
        for table in filter(len, self._tables()):
            names = respell(table.column_names, self._known, self._file.path)
            yield table.rename_columns(names), np.arange(self.numbered, self.numbered + len(table))
            self.numbered += len(table)
        if not self.numbered:
            raise EmptyFileError(f"{self._file.path}, {self.unit} 1: the file is empty.")

    def place(self, row: int) -> str:
        return f"{self.unit} {row + 1}"


class _ParquetFile(_RecordFile):
    def _tables(self) -> Iterator[pa.Table]:
        return parquet_tables(self._file.path, self._range, BATCH_ROWS)


class _TFRecordFile(_RecordFile):
    unit = "record"
    sparse = True

    def _tables(self) -> Iterator[pa.Table]:
        for table in decode_examples(self._file.path, self._file.path.lower().endswith(".gz")):
            columns = [plain(column.combine_chunks()) for column in table.columns]
            single = [firsts(cells) if is_list(cells) and lengths(cells).max() <= 1 else cells for cells in columns]
            yield pa.table(single, table.column_names)


class _JsonLinesFile(_RecordFile):
    unit = "line"
    sparse = True

    def _lines(self, file_range: FileRange | None = None) -> Iterator[tuple[int, str]]:
        with open_lines(self._file.path, self._file.format.encoding, file_range=file_range) as lines:
            body = itertools.islice(
                enumerate(lines, 1), 0 if file_range and file_range.start else self._file.format.skip_rows, None
            )
            yield from ((number, line) for number, line in body if not line.isspace())

    def _tables(self) -> Iterator[pa.Table]:
        lines = self._lines(self._range)
        while block := list(itertools.islice(lines, BATCH_ROWS)):
            for number, line in block:
                if not line.lstrip().startswith("{"):  # Arrow crashes on a leading `null`
                    raise InputError(
                        f"{self._file.path}, line {number}: this is no object. Each line must be one JSON object."
                    )
            text = "".join(line for _, line in block).encode()
            read = pyarrow.json.ReadOptions(use_threads=False, block_size=max(len(text) + 1, MAX_LINE))
            try:
                table = pyarrow.json.read_json(io.BytesIO(text), read)
                # Arrow takes text that looks like a date for one, and the spelling would be lost.
                if dates := [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]:
                    parse = pyarrow.json.ParseOptions(explicit_schema=pa.schema(dates))
                    table = pyarrow.json.read_json(io.BytesIO(text), read, parse)
            except pa.ArrowInvalid as error:
                problem, _, row = str(error).partition(" in row ")
                number = block[min(int(row) if row.isdigit() else 0, len(block) - 1)][0]
                raise InputError(
                    f"{self._file.path}, line {number}: {problem}. Each line must be one JSON object, and a field must "
                    "keep its type."
                ) from None
            yield table

    def place(self, row: int) -> str:
        return f"line {next(itertools.islice(self._lines(), row, None))[0]}"


class _TmxFile(_RecordFile):
    unit = "unit"

    def _tables(self) -> Iterator[pa.Table]:
        return tmx_tables(self._file.path, self._known, BATCH_ROWS)


class _AlignedFiles(_RecordFile):
    """Further references become the columns TARGET_2, TARGET_3 and so on."""

    unit = "line"

    def _tables(self) -> Iterator[pa.Table]:
        paths, encoding = (self._file.path, *self._file.targets), self._file.format.encoding
        source, target = self._known[:2]
        names = [source, target, *(f"{target}_{number}" for number in range(2, len(paths)))]
        sides = [read_lines(path, encoding) for path in paths]
        while any(blocks := [list(itertools.islice(side, BATCH_ROWS)) for side in sides]):
            # Empty lines after the end of one file shift nothing.
            shortest = min(map(len, blocks))
            if any(line.strip() for block in blocks for line in block[shortest:]):
                counts = (f"{path} has {sum(1 for _ in read_lines(path, encoding))} lines" for path in paths)
                raise InputError(f"The files must align line by line, but {' and '.join(counts)}.")
            yield pa.table([pa.array(block[:shortest], pa.string()) for block in blocks], names)
