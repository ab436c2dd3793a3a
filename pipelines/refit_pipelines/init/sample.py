"""The first rows of a table whose columns nobody has named yet."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from refit_components.data.config import FileFormat
from refit_components.data.formats.header import find_header
from refit_components.data.formats.tables import format_of, open_table
from refit_components.data.names import folded
from refit_components.data.schema.profile import ColumnStatistics, profile_column
from refit_components.data.sources.files import DataFile
from refit_components.data.values.cells import clean, matches
from refit_components.data.values.dates import CERTAIN_DATE
from refit_components.data.values.numbers import NUMBER

_ROWS = 50_000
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


def headless_width(path: str, form: FileFormat, known: Sequence[str]) -> int:
    """The number of columns of a delimited file whose first row is data; else 0."""
    file = DataFile(path=path, format=form)
    if format_of(file) not in ("csv", "tsv"):
        return 0
    names = find_header(file, known).names
    if any(folded(name) in map(folded, known) for name in names):
        return 0
    # A name is not a number, a date or a sentence, and names differ.
    data = matches(pa.array(names), rf"{NUMBER['.']}|{CERTAIN_DATE}|.*\pL[.!?]").sum()
    repeated = len(set(filter(None, names))) < sum(map(bool, names))
    return len(names) if repeated or data >= max(1, len(names) / 5) else 0


def read_sample(path: str, form: FileFormat, known: Sequence[str]) -> Sample:
    table, _ = next(open_table(DataFile(path=path, format=form), known).batches())
    # Spread over the batch, as files are often sorted.
    table = table.take(np.arange(0, len(table), math.ceil(len(table) / _ROWS)))
    rows = np.arange(len(table))
    cells = {name: clean(table[name].combine_chunks(), (), {}) for name in table.column_names}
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
