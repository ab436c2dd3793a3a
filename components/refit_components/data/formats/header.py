"""Opens a delimited file, and finds where its table starts, what separates its cells and what its columns are."""

from __future__ import annotations

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from refit_components.data.files import DataFile
from refit_components.data.formats.xlsx import is_workbook, sheet_as_csv
from refit_components.data.names import folded
from refit_components.data.streams import MAX_LINE, EmptyFileError, FileRange, decoded_lines, open_bytes
from refit_components.data.values.cells import numeric_markers
from refit_models.core.errors import InputError

_HEAD_LINES = 60
_UNIT = re.compile(
    r"[\[(]\D{1,12}[\])]|\D{0,4}[$€£¥₹%°²³]\D{0,4}|(?:k|m|c)?(?:g|m|l|s|wh?)(?:/[hs])?|t|lbs?|oz|in|ft|mi|sec|min|h|hrs?"
    r"|hours|days|years|yrs|pcs|units|usd|eur|gbp|chf|jpy",
    re.IGNORECASE,
)
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


@dataclass(frozen=True)
class Header:
    """The layout of the table in a delimited file."""

    separator: str
    names: list[str]  # empty for a column without one
    lines_above: int  # above the first row of data
    padded_quotes: bool  # whether a space comes between a separator and a quote
    skips_a_row: bool  # whether `skip_rows` took a line with the table's width and a number in it


@dataclass(frozen=True)
class _Record:
    """One of the first rows of a file, as one separator would cut it."""

    cells: list[str]
    start: int  # lines above it
    end: int


def find_header(file: DataFile, known: Sequence[str], optional: Collection[str] = ()) -> Header:
    """Finds the table's layout from the file's first lines, by trying each separator on them.

    The header is the first row that holds the most `known` names, so that titles above it do no harm. A file without a
    header may lack the `optional` ones of `data.columns`.
    """
    skip, given = file.format.skip_rows or 0, file.format.columns
    with delimited_lines(file) as stream:
        lines = list(itertools.islice(stream, skip + _HEAD_LINES))
    if lines and "\0" in lines[0]:
        raise InputError(f"{file.path}, line 1: this is not UTF-8 text. Set data.encoding (utf-16?) or data.format.")
    tabbed = file.format.format == "tsv" or ".tsv" in file.path.lower()
    separators = file.format.separator or ("," if is_workbook(file) else "\t,;|" if tabbed else ",;\t|")
    wanted = {folded(name) for name in (*known, *(given or ()))}

    def hits(record: _Record) -> int:
        return len(wanted.intersection(map(folded, record.cells)))

    readings = {separator: _records(lines, separator, skip) for separator in separators}
    candidates = [(separator, record) for separator, records in readings.items() for record in records]
    if skip and not given and not any(hits(record) for _, record in candidates):
        # This file has fewer lines above its table than the job says.
        readings = {separator: _records(lines, separator, 0) for separator in separators}
        candidates = [(separator, record) for separator, records in readings.items() for record in records]
    if not candidates:
        raise EmptyFileError(f"{file.path}, line {skip + 1}: the file is empty.")

    # The first cell does not count as filled: an index column has no name, and a title has nothing else.
    separator, top = max(candidates, key=lambda pair: (hits(pair[1]), sum(map(bool, pair[1].cells[1:]))))
    filled = sum(map(bool, top.cells))
    if hits(top) and (not given or 2 * hits(top) > filled):
        names, above = top.cells, top.end
    else:
        # No row looks like the header that the job expects, so the separator is the one that gives the most regular
        # table.
        separator = max(readings, key=lambda separator: _fit(readings[separator], given))
        records = readings[separator]
        if given:
            names = _given_names(file, given, records, optional)
            # A lone cell above a wider table is a title or a comment.
            above = next(record.start for record in records if len(record.cells) >= min(2, len(names)))
        else:
            # The header is then the first row that is more than half as full as the fullest.
            fullest = max(sum(map(bool, record.cells)) for record in records)
            top = next(record for record in records if 2 * sum(map(bool, record.cells)) > fullest)
            names, above = top.cells, top.end
    body = [record for record in readings[separator] if record.start >= above]
    if _is_a_row_of_units(body):
        above, body = body[0].end, body[1:]
    # Some programs end each row with a separator, but not the header.
    if body and all(len(record.cells) > len(names) and not any(record.cells[len(names) :]) for record in body):
        names = names + [""] * (len(body[0].cells) - len(names))
    skipped = (record.cells for record in _records(lines[:skip], separator, 0) if given)
    skips_a_row = any(len(cells) == len(names) and numeric_markers(cells) for cells in skipped)
    return Header(separator, names, above, any(f'{separator} "' in line for line in lines), skips_a_row)


def _records(lines: list[str], separator: str, skip: int) -> list[_Record]:
    """Returns the rows after the first `skip` lines that are not blank."""
    reader = csv.reader((line.replace("\0", "") for line in lines[skip:]), delimiter=separator, skipinitialspace=True)
    records, start = [], skip
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            records.append(_Record(stripped, start, skip + reader.line_num))
        start = skip + reader.line_num
    return records


def _is_a_row_of_units(body: list[_Record]) -> bool:
    """Tells whether the first row holds only units, such as $ or kg, each above a column of numbers."""
    if len(body) < 3 or len(body[0].cells) < 2:
        return False
    units = {place: cell for place, cell in enumerate(body[0].cells) if cell}
    below = ("".join(record.cells[place : place + 1]) for place in units for record in body[1:])
    return all(map(_UNIT.fullmatch, units.values())) and all(
        re.fullmatch(r"\W*[\d.,' e+-]*\W*", cell) for cell in below
    )


def _usual_width(records: list[_Record]) -> tuple[int, int]:
    """Returns the most common number of cells, and how many records have it."""
    widths = collections.Counter(len(record.cells) for record in records)
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _fit(records: list[_Record], given: Sequence[str] | None) -> tuple[int, bool, int]:
    """Scores a separator: by nearness to the given width, then by having several columns, then by rows of one width."""
    width, count = _usual_width(records)
    return (-abs(width - len(given)) if given else 0, width > 1, count)


def _given_names(file: DataFile, given: Sequence[str], records: list[_Record], optional: Collection[str]) -> list[str]:
    """Returns those of `data.columns` that the file has, if its width leaves no doubt about which it lacks."""
    width, _ = _usual_width(records)
    dropped = [name for name in given if folded(name) in map(folded, optional)]
    for count in range(len(dropped) + 1):
        choices = list(itertools.combinations(dropped, count))
        if len(given) - count == width and len(choices) == 1:
            return [name for name in given if name not in choices[0]]
    if width > len(given) and not any(any(record.cells[len(given) :]) for record in records):
        return list(given)
    line = next(record.start + 1 for record in records if len(record.cells) == width)
    raise InputError(f"{file.path}, line {line}: {width} cells, but data.columns names {len(given)} columns.")


def encoding_of(file: DataFile) -> str | None:
    return None if is_workbook(file) else file.format.encoding


def delimited_bytes(file: DataFile, file_range: FileRange | None = None) -> contextlib.AbstractContextManager[Any]:
    """Opens a delimited file, or the CSV that a workbook stands for."""
    return io.BytesIO(sheet_as_csv(file)) if is_workbook(file) else open_bytes(file.path, file_range=file_range)


@contextlib.contextmanager
def delimited_lines(file: DataFile) -> Iterator[Iterator[str]]:
    """Does as `delimited_bytes`, but gives decoded lines."""
    with delimited_bytes(file) as stream:
        yield decoded_lines(stream, file.path, encoding_of(file))
