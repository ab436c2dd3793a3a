"""The first rows of a table whose columns nobody has named yet."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from refit_components.data.files import DataFile
from refit_components.data.formats.catalog import format_of
from refit_components.data.formats.header import find_header
from refit_components.data.inference import ColumnStatistics, profile_column
from refit_components.data.names import folded
from refit_components.data.reader import Reader, ReadOptions
from refit_components.data.streams import EmptyFileError
from refit_components.data.values.cells import clean, matches, plain
from refit_components.data.values.dates import CERTAIN_DATE
from refit_components.data.values.numbers import NUMBER

_ROWS, _FILES = 50_000, 8
_MARKERS = re.compile(r"\?+|-+|\.|#?n/a|null|<na>|\\N|#(div/0|value|ref|num)!", re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    cells: dict[str, pa.Array]
    """Cleaned, with the markers taken for missing."""
    statistics: dict[str, ColumnStatistics]
    missing: tuple[str, ...]
    rows: int

    def distinct(self, name: str) -> int:
        cells = self.cells[name]
        return len(cells.drop_null().unique()) if not pa.types.is_nested(cells.type) else 0


def headless_width(files: Sequence[DataFile], known: Sequence[str]) -> int:
    """The number of columns of delimited files whose first row is data; else 0."""
    for file in files:
        with contextlib.suppress(EmptyFileError):
            return _headless_width(file, known)
    return 0


def _headless_width(file: DataFile, known: Sequence[str]) -> int:
    if format_of(file) not in ("csv", "tsv"):
        return 0
    names = find_header(file, known).names
    if any(folded(name) in map(folded, known) for name in names):
        return 0
    # A name is not a number, a date or a sentence, and names differ.
    data = matches(pa.array(names), rf"{NUMBER['.']}|{CERTAIN_DATE}|.*\pL[.!?]").sum()
    repeated = len(set(filter(None, names))) < sum(map(bool, names))
    return len(names) if repeated or data >= max(1, len(names) / 5) else 0


def read_samples(files: Sequence[DataFile], known: Sequence[str]) -> list[Sample]:
    """Of a few files from the last to the first. Empty ones are passed over, unless all are."""
    samples: list[Sample] = []
    for group in np.array_split(np.arange(len(files))[::-1], min(len(files), _FILES)):
        for index in group:
            with contextlib.suppress(EmptyFileError):
                samples.append(_read_sample(files[index], list(samples[0].cells) if samples else known))
                break
    return samples or [_read_sample(files[0], known)]


def _read_sample(file: DataFile, known: Sequence[str]) -> Sample:
    table = next(Reader(file, ReadOptions(known=tuple(known), only=())).batches()).raw
    # Spread over the batch, as files are often sorted.
    table = table.take(np.arange(0, len(table), math.ceil(len(table) / _ROWS)))
    rows = np.arange(len(table))
    cells = {name: clean(plain(table[name].combine_chunks()), (), {}) for name in table.column_names}
    statistics = {name: profile_column(column, rows) for name, column in cells.items()}
    marked = {
        name: {v for v in (*found.words, *(found.values or ())) if _MARKERS.fullmatch(v)}
        for name, found in statistics.items()
    }
    # In a label, a dash may well be a class.
    classes = {value for name in cells if name in known for value in marked[name] if value.startswith(("-", "."))}
    missing = tuple(sorted(set().union(*marked.values()) - classes))
    for name in filter(marked.get, cells):
        cells[name] = clean(cells[name], missing, {})
        statistics[name] = profile_column(cells[name], rows)
    return Sample(cells, statistics, missing, len(table))
