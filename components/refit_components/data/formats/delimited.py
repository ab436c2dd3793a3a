"""Reads CSV and TSV as batches of text.

Arrow does the work. Python's slower reader runs only to find the line of a fault, or to check what quotes mean.
"""

from __future__ import annotations

import collections
import contextlib
import csv
import dataclasses
import functools
import io
import itertools
import threading
import zlib
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from refit_components.data.files import DataFile
from refit_components.data.formats.base import TableFile
from refit_components.data.formats.header import delimited_bytes, delimited_lines, encoding_of, find_header
from refit_components.data.formats.xlsx import is_workbook
from refit_components.data.names import respell
from refit_components.data.streams import MAX_LINE, EmptyFileError, FileRange, line_edges
from refit_components.data.values.cells import matches, shown
from refit_components.data.values.dates import parse_iso
from refit_models.core.errors import InputError

_GRACE_SECONDS = 2.0
_FEWEST_ROWS = 20  # to tell by the others that a cell is cut off
_TOTALS = r"(?:grand |sub)?(?:totals?|sum)\b.{0,12}"


class DelimitedFile(TableFile):
    """A CSV or TSV file, or a workbook. Rows are numbered as Arrow parses them, before blank ones are dropped."""

    def __init__(
        self, file: DataFile, known: Sequence[str], optional: Collection[str] = (), file_range: FileRange | None = None
    ) -> None:
        super().__init__(file, known, optional, file_range)
        header = find_header(file, known, optional)
        self._header = dataclasses.replace(header, names=respell(header.names, known, file.path))
        self.skips_a_row, self.separator = header.skips_a_row, None if is_workbook(file) else header.separator

    @staticmethod
    def range_edges(file: DataFile, range_bytes: int) -> list[int]:
        return [] if is_workbook(file) else line_edges(file.path, file.format.encoding, range_bytes)

    def names(self) -> list[str]:
        return list(filter(None, self._header.names))

    def batches(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        # Each batch waits for the next, so that the last one can be checked for a row of totals.
        last, self.blank_rows = None, 0
        for table, rows in self._parsed():
            filled = self._filled(table)
            self.blank_rows += int((~filled).sum())
            if filled.any():
                if last:
                    yield last
                last = self._named(*((table, rows) if filled.all() else (table.filter(filled), rows[filled])))
        if not last:
            line = self._header.lines_above + 1
            raise EmptyFileError(f"{self._file.path}, line {line}: there is a header but no rows.")
        if not self._range or self._range.last:
            self._refuse_totals(*last)
            self._refuse_a_cut_cell(*last)
        yield last

    def place(self, row: int) -> str:
        width = len(self._header.names)
        lines = (line for line, cells in self._records(strict=False) if len(cells) == width)
        line = next(itertools.islice(lines, row, None), "?")
        return f"line {line}" + (", where the file may be cut off" if line == self._unended_line else "")

    @functools.cached_property
    def _unended_line(self) -> int | None:
        """The number of the last line, if no line break ends it."""
        with delimited_lines(self._file) as lines:
            ((number, last),) = collections.deque(enumerate(lines, 1), 1)
        return None if last.endswith(("\n", "\r")) else number

    def _parsed(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Yields Arrow's batches, whose columns are named by position, with their rows' numbers."""
        header, file_range, self.numbered = self._header, self._range, 0
        positions = [str(index) for index in range(len(header.names))]
        encoding = encoding_of(self._file) or "utf-8"
        options = {
            "read_options": pyarrow.csv.ReadOptions(
                column_names=positions,
                skip_rows=0 if file_range and file_range.start else header.lines_above,
                # Blocks are as large as can be, since each batch costs by the column.
                block_size=file_range.stop - file_range.start + 1 if file_range else MAX_LINE,
                encoding="utf8" if encoding == "utf-8" else encoding,
                use_threads=False,
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                quote_char='"' if file_range or self._quoted else False,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(header.separator + ' \t"\x1a') else "skip",
            ),
            "convert_options": pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        }
        try:
            with (
                delimited_bytes(self._file, file_range) as stream,
                contextlib.closing(csv_batches(stream, **options)) as batches,
            ):
                if file_range and header.separator == "\t" and b'"' in stream.getvalue():
                    raise InputError("only the whole file tells what its quotes mean")
                for batch in batches:
                    # Arrow lets a stray quote swallow the lines after it, and a range may end inside a quoted cell.
                    if any(map(_holds_line_break, batch.columns)) and (file_range or self._quoting_fault):
                        raise InputError("a cell holds a line break")
                    # Arrow lets a line run on into a second block. Python's reader names one that is too long.
                    if batch.nbytes > MAX_LINE and sum(map(_longest, batch.columns)) + len(positions) > MAX_LINE:
                        self._find_bad_line()
                    yield pa.Table.from_batches([batch]), np.arange(self.numbered, self.numbered + len(batch))
                    self.numbered += len(batch)
        except (pa.ArrowInvalid, UnicodeError, InputError, zlib.error) as error:
            if file_range:
                raise InputError(f"{self._file.path}: {error}") from None
            if self._find_bad_line():
                raise InputError(f"{self._file.path}: {self._quoting_fault or error}") from None

    @functools.cached_property
    def _quoted(self) -> bool:
        """Whether quotes enclose cells. In tab-separated text they are often just characters."""
        if self._header.separator != "\t":
            return True
        return not self._fault(self._records(strict=True, quoted=True)) and not self._quotes_join_rows()

    def _quotes_join_rows(self) -> bool:
        """Tells whether a pair of quotes spans tabs such that, without it, its first and last lines would be whole
        rows.
        """
        tabs = len(self._header.names) - 1
        for _, cells in self._records(strict=True, quoted=True):
            if any("\t" in cell for cell in cells):
                lines = "\t".join(cells).split("\n")
                if lines[0].count("\t") == lines[-1].count("\t") == tabs:
                    return True
        return False

    @functools.cached_property
    def _quoting_fault(self) -> str:
        """The message about the file's first unclosed quote, or "" if it has none."""
        return self._fault(self._records(strict=True))

    @staticmethod
    def _fault(records: Iterator[tuple[int, list[str]]]) -> str:
        try:
            for _ in records:
                pass
        except csv.Error as error:
            return f'{error}: a quote is not closed. Close it, and write a quote inside a cell as "".'
        return ""

    def _records(self, strict: bool, quoted: bool | None = None) -> Iterator[tuple[int, list[str]]]:
        """Yields each record's first line and its cells, by Python's reader."""
        line = (above := self._header.lines_above) + 1
        quoting = csv.QUOTE_MINIMAL if quoted or self._quoted else csv.QUOTE_NONE
        with delimited_lines(self._file) as lines:
            body = (text.replace("\0", " ") for text in itertools.islice(lines, above, None))
            reader = csv.reader(body, delimiter=self._header.separator, quoting=quoting, strict=strict)  # type: ignore[arg-type]
            try:
                for cells in reader:
                    yield line, cells
                    line = above + reader.line_num + 1
            except csv.Error:
                raise csv.Error(f"line {line}") from None

    def _find_bad_line(self) -> bool:
        """Raises for the first line that cannot be read. Returns whether the file has any row."""
        width, any_row = len(self._header.names), False
        try:
            for line, cells in self._records(strict=False):
                any_row |= (filled := any(cell.strip() for cell in cells))
                if filled and len(cells) != width:
                    if "\n" in cells[-1] and self._quoting_fault.startswith(f"line {line}:"):
                        return True
                    raise InputError(
                        f"{self._file.path}, line {line}: {len(cells)} cells where the table has {width} columns. "
                        f"Correct the line; a cell that holds {self._header.separator!r} needs quotes right around it."
                    )
        except csv.Error:
            return True
        return any_row

    def _filled(self, table: pa.Table) -> np.ndarray:
        """Returns a mask of the rows that are data: neither blank nor the header again, as where files were joined."""
        blank = np.ones(len(table), bool)
        repeated = np.full(len(table), table.num_columns > 1)
        for name, cells in zip(self._header.names, table.columns, strict=True):
            if not blank.any() and not repeated.any():
                break
            trimmed = pc.utf8_trim(cells, " \t\xa0\ufeff")
            blank &= pc.equal(trimmed, "").to_numpy()
            repeated &= pc.equal(pc.utf8_lower(trimmed), name.lower()).to_numpy()
        return ~(blank | repeated)

    def _named(self, table: pa.Table, rows: np.ndarray) -> tuple[pa.Table, np.ndarray]:
        """Names the columns, and drops those without a name: an index in front, and empty ones anywhere."""
        columns = {}
        for index, (name, cells) in enumerate(zip(self._header.names, table.columns, strict=True)):
            if name and self._header.padded_quotes:
                columns[name] = pc.replace_substring_regex(cells, r'^ +"([^"]*)" *$', r"\1")
            elif name:
                columns[name] = cells
            elif index and (used := pc.not_equal(pc.utf8_trim_whitespace(cells), "").to_numpy()).any():
                raise InputError(
                    f"{self._file.path}, {self.place(int(rows[used.argmax()]))}: column {index + 1} holds "
                    f"{shown(cells[int(used.argmax())].as_py())} but has no name. Give it one in the header."
                )
        return pa.table(columns), rows

    def _refuse_totals(self, table: pa.Table, rows: np.ndarray) -> None:
        """Raises InputError if the last row alone starts with a word such as "Total", and has no other letters."""
        first = table.column(0).combine_chunks()
        if table.num_columns > 1 and matches(first[-1:], _TOTALS)[0] and matches(first, _TOTALS).sum() == 1:
            others = [cells[-1].as_py() for cells in table.columns[1:]]
            if len(table) > 1 and matches(pa.array(others), r"[^a-z]*").all():
                raise InputError(
                    f"{self._file.path}, {self.place(int(rows[-1]))}: this looks like a row of totals; delete it."
                )

    def _refuse_a_cut_cell(self, table: pa.Table, rows: np.ndarray) -> None:
        """Raises InputError if the file ends in the middle of a cell, as far as the cells above can show that.

        Those are then a few words, of which it is only the start of one, or dates, all longer than it.
        """
        cells = table.column(table.num_columns - 1).combine_chunks()
        last, above = cells[-1].as_py(), cells[:-1].unique()
        if len(cells) < _FEWEST_ROWS or not last.strip() or pc.any(pc.equal(above, last)).as_py():
            return
        is_word = len(above) <= len(cells) / 10 and not matches(above, r"[-+\d., ]*").all()
        is_date = len(last) < pc.min(pc.binary_length(above)).as_py() and parse_iso(above) is not None
        if (is_date or (is_word and pc.any(pc.starts_with(above, last)).as_py())) and self._unended_line:
            raise InputError(
                f"{self._file.path}, line {self._unended_line}: the file may be cut off, as it ends with "
                f"{shown(last)}. Write it again; or if that cell is whole, end the file with a line break."
            )


def _longest(cells: pa.Array) -> int:
    return int(pc.max(pc.binary_length(cells)).as_py() or 0)


def _holds_line_break(cells: pa.Array) -> bool:
    """Tells whether any cell holds a line feed or a carriage return, from the array's bytes."""
    characters = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    return bool(((characters == 10) | (characters == 13)).any())


class _StoppableStream(io.RawIOBase):
    """A stream that can be made to end."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._lock = stream, threading.Lock()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        with self._lock:
            return self._stream.read(size)

    def stop(self) -> None:
        with self._lock:
            self._stream = io.BytesIO()


def csv_batches(stream: IO[bytes], **options: Any) -> Generator[pa.RecordBatch, None, None]:
    """Yields the batches of Arrow's CSV reader, and may be closed before the file ends. Close it before the stream.

    The reader reads ahead on a thread of its own, which calls into Python. Dropping it waits for that thread, and
    pyarrow 10 holds the interpreter's lock meanwhile, so both would wait for ever.
    """
    reader = pyarrow.csv.open_csv(source := _StoppableStream(stream), **options)
    try:
        for batch in reader:  # noqa: UP028 (`yield from` would close the reader)
            yield batch
    except BaseException:
        # End the stream, and let a timer hold the reader until its thread has finished.
        source.stop()
        timer = threading.Timer(_GRACE_SECONDS, id, [reader])
        timer.daemon = True
        timer.start()
        raise
