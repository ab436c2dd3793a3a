"""Reads a sheet of an .xlsx workbook as CSV, so that titles, empty rows and totals are treated as they are there."""

from __future__ import annotations

import csv
import datetime
import functools
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from refit_components.compat import merged_ranges
from refit_components.data.config import FileFormat
from refit_components.data.files import DataFile
from refit_components.data.names import folded, nearest
from refit_components.data.streams import open_bytes
from refit_components.runtime.requirements import require_extra
from refit_models.core.errors import InputError


def is_workbook(file: DataFile) -> bool:
    return file.path.lower().endswith((".xlsx", ".xlsm"))


def sheet_as_csv(file: DataFile) -> bytes:
    """Returns the sheet as CSV in UTF-8, with the job's separator and decimal mark. A cell gives what it shows."""
    with open_bytes(file.path) as stream:
        return _converted(stream.read(), file.path, file.format)


@functools.lru_cache(2)  # a file is opened several times in a row, and XML is slow
def _converted(content: bytes, path: str, form: FileFormat) -> bytes:
    require_extra("xlsx")
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions that it drops
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            values = list(_rows(sheet := _sheet(book, path, form.sheet)))
            if any(None in row for row in values):
                formulas = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[sheet.title]
                _refuse_uncalculated(values, _rows(formulas), path)
                _fill_merged(values, merged_ranges(sheet))
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} is cut off, has a password or is no .xlsx workbook ({error}).") from None
    rows = [[_text(value, form) for value in row] for row in values]
    text, width = io.StringIO(), max(map(len, rows), default=0)
    csv.writer(text, delimiter=form.separator or ",").writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue().encode()


def _refuse_uncalculated(values: Sequence[Sequence[object]], written: Iterable[Sequence[object]], path: str) -> None:
    """Raises InputError if no formula has a saved result, as when a program wrote them. Some may be empty."""
    results = [
        (number, value)
        for number, rows in enumerate(zip(values, written, strict=True), 1)
        for value, formula in zip(*rows, strict=True)
        if value != formula
    ]
    if results and all(value is None for _, value in results):
        raise InputError(
            f"{path}, line {results[0][0]}: the formulas have no saved values. Open the workbook and save it."
        )


def _fill_merged(values: list[list[object]], ranges: Iterable[tuple[int, int, int, int]]) -> None:
    """Gives each row of a merged cell its value, which the file has only in the first. Ranges count from 1."""
    for column, first, _, last in ranges:
        if first <= len(values) and column <= len(values[first - 1]):
            for row in values[first:last]:
                row += [None] * (column - len(row))
                row[column - 1] = values[first - 1][column - 1]


def _rows(sheet: Any) -> Iterator[list[object]]:
    sheet.reset_dimensions()  # some programs state too few rows
    return ([_as_shown(cell) for cell in row] for row in sheet.iter_rows())


def _as_shown(cell: Any) -> object:
    """Returns a cell's value, with the zeros that its format puts before a code, and with `_x000D_` unescaped."""
    value = cell.value
    if isinstance(value, str):
        return re.sub("_x([0-9A-Ca-c][0-9A-Fa-f]{3})_", lambda match: chr(int(match[1], 16)), value)
    if type(value) is int and value >= 0 and re.fullmatch(r"0[-0\\ ]*0", form := cell.number_format):
        digits = iter(str(value).zfill(form.count("0"))[::-1])
        filled = re.sub("0", lambda _: next(digits), form.replace("\\", "")[::-1])
        return (filled + "".join(digits))[::-1]
    return value


def _sheet(book: Any, path: str, wanted: str | None) -> Any:
    """Returns the sheet that the job names, or else the only visible one that holds anything."""
    if wanted is not None:
        for sheet in book.worksheets:
            if folded(sheet.title) == folded(wanted):
                return sheet
        raise InputError(f"{path} has no sheet {wanted!r} (data.sheet). {nearest(wanted, book.sheetnames)}")
    shown = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    filled = [sheet for sheet in shown if any(value is not None for row in _rows(sheet) for value in row)]
    if len(filled) > 1:
        names = ", ".join(repr(sheet.title) for sheet in filled)
        raise InputError(f"{path} has several sheets; set data.sheet to one of {names}.")
    return (filled or book.worksheets)[0]


def _text(value: object, form: FileFormat) -> str:
    """Returns a cell's value as it would be written in a CSV file."""
    if isinstance(value, float):
        digits = str(int(value)) if value.is_integer() else repr(value)
        return digits.replace(".", form.decimal or ".")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return "" if value is None else str(value)
