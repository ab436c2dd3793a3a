"""Reads JSON Lines: one object on each line."""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.json

from refit_components.data.files import DataFile
from refit_components.data.formats.base import BATCH_ROWS, RecordFile
from refit_components.data.streams import MAX_LINE, FileRange, line_edges, open_lines
from refit_models.core.errors import InputError


class JsonLinesFile(RecordFile):
    """A JSON Lines file. A field may be absent from a line, but must keep its type."""

    unit = "line"
    sparse = True

    @staticmethod
    def range_edges(file: DataFile, range_bytes: int) -> list[int]:
        return line_edges(file.path, file.format.encoding, range_bytes)

    def _lines(self, file_range: FileRange | None = None) -> Iterator[tuple[int, str]]:
        """Yields the lines that are not blank, each with its number."""
        with open_lines(self._file.path, self._file.format.encoding, file_range=file_range) as lines:
            skipped = 0 if file_range and file_range.start else self._file.format.skip_rows
            body = itertools.islice(enumerate(lines, 1), skipped, None)
            yield from ((number, line) for number, line in body if not line.isspace())

    def _tables(self) -> Iterator[pa.Table]:
        lines = self._lines(self._range)
        while block := list(itertools.islice(lines, BATCH_ROWS)):
            for number, line in block:
                if not line.lstrip().startswith("{"):  # Arrow crashes on a leading `null`
                    raise InputError(
                        f"{self._file.path}, line {number}: this is no object. Each line must be one JSON object."
                    )
            self._block = block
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

    def fields_of(self, row: int) -> Collection[str]:
        return dict(json.JSONDecoder().raw_decode(self._block[row][1].lstrip())[0]).keys()

    def place(self, row: int) -> str:
        return f"line {next(itertools.islice(self._lines(), row, None))[0]}"
