"""What the reader of every file format provides: batches of untyped cells, and the place of a row for messages."""

from __future__ import annotations

import abc
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from refit_components.data.files import DataFile
from refit_components.data.names import respell
from refit_components.data.streams import EmptyFileError, FileRange

BATCH_ROWS = 65_536


class TableFile(abc.ABC):
    """One file, or one range of it, opened as a table.

    Args:
        file: The file, with the job's keys about its format.
        known: Column names as the job spells them. The file's own names are respelt to match.
        optional: Those of `data.columns` that a file without a header may lack.
        file_range: The part to read, between two of the `range_edges`. None is the whole file.
    """

    sparse = False
    """Whether a row leaves out the columns in which it has no value."""
    separator: str | None = None
    """Between the cells of delimited text."""
    numbered = 0
    """How many rows `batches` has numbered so far."""
    blank_rows = 0
    """How many of those it has left out."""
    skips_a_row = False
    """Whether `skip_rows` took what looks like data."""

    def __init__(
        self, file: DataFile, known: Sequence[str], optional: Collection[str] = (), file_range: FileRange | None = None
    ) -> None:
        self._file, self._known, self._range = file, known, file_range

    @staticmethod
    def range_edges(file: DataFile, range_bytes: int) -> list[int]:
        """Returns where to cut an uncompressed file into ranges of about that size, both ends included.

        By default there are none, and the file is read whole.
        """
        return []

    @abc.abstractmethod
    def batches(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Yields tables of cells as they are stored, each with the numbers of its rows, which `place` understands."""

    def names(self) -> list[str]:
        """Returns the names of the first batch's columns."""
        return list(next(self.batches())[0].column_names)

    def fields_of(self, row: int) -> Collection[str] | None:
        """Returns the names that the latest batch has in this row, if the format tells an absent field from a null."""
        return None

    @abc.abstractmethod
    def place(self, row: int) -> str:
        """Says where a person finds the row, such as "line 7"."""


class RecordFile(TableFile):
    """A format whose records name their own columns. Its reader need only define `_tables`."""

    unit = "row"
    """What messages call a record."""

    @abc.abstractmethod
    def _tables(self) -> Iterator[pa.Table]:
        """Yields the records in tables of up to BATCH_ROWS rows."""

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
