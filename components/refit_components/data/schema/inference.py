"""Decides a column's type, and how a file spells its numbers and dates, from the column's statistics."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

from refit_components.data.config import ColumnType, FileFormat
from refit_components.data.schema.profile import DATES, NUMBERS, ColumnStatistics
from refit_components.data.spec import Column
from refit_components.data.values.cells import CellError, shown
from refit_components.data.values.convert import VECTOR_BRACKETS, VECTOR_SEPARATOR

_STRAY_SHARE = 0.02


class StrayCells(Exception):
    """Some cells do not fit their column. The caller finds the first file that has one of these sorts."""

    def __init__(self, sorts: Sequence[str], problem: str) -> None:
        super().__init__(problem)
        self.sorts, self.problem = sorts, problem

    def located_in(self, column: str, statistics: ColumnStatistics) -> CellError | None:
        found = min((statistics.first[sort] for sort in self.sorts if sort in statistics.first), default=None)
        return CellError(f"holds {shown(found[1])}, {self.problem}", found[0], column) if found else None


def infer_type(statistics: ColumnStatistics) -> ColumnType | None:
    """None for a column with no values."""
    if statistics.count("other"):
        raise StrayCells(["other"], "a type that no model takes; add the column to model.exclude")
    if statistics.count("floats", "items"):
        return "vector" if statistics.count("floats") else "list"
    total = sum(statistics.counts.values()) - statistics.count("no number")
    numbers, dates = statistics.count(*NUMBERS), statistics.count(*DATES)
    fractions = numbers - statistics.count("whole", "whole with point")
    distinct = len(statistics.values) if statistics.values is not None else total
    if not total:
        return None
    if statistics.count("code") and 2 * fractions <= numbers + statistics.count("code"):
        return "category"
    numbers += statistics.count("code")
    if numbers == total or dates == total:
        return "number" if numbers else "timestamp"

    dressed = statistics.count("dressed number")
    if dressed and numbers + dressed == total and (numbers or distinct > 20):
        raise StrayCells(
            ["dressed number"],
            "which is a number with a unit or in a special notation; write it plainly, or set the column to "
            "`category` under data.types",
        )
    kinds = (
        ("numbers", numbers, (*DATES, "dressed number", "text")),
        ("dates", dates, (*NUMBERS, "dressed number", "text")),
    )
    for name, count, others in kinds:
        rare = total - count <= max(1, _STRAY_SHARE * total) and count > total - count
        symbols = all(re.fullmatch(r"\W+|#.*", word) for word in statistics.words)  # such as ? and #DIV/0!
        marker = (symbols or (len(statistics.words) <= 2 and distinct > 12)) and count + statistics.count(
            "text"
        ) == total
        if count and (rare or marker or 2 * max(fractions, dates) > total):
            raise StrayCells(
                others,
                f"among {count:,} {name}; correct it, list it under data.missing, or set the column to `category` "
                "under data.types",
            )
    return "category"


def spellings(statistics: ColumnStatistics, pinned: Sequence[str]) -> tuple[str, ...]:
    """The usual spelling of each value of a small category, in which `Yes` and `YES` are one value.

    Empty where letter case may carry meaning: among many values, or between codes and single letters.
    """
    if statistics.values is None:
        return tuple(pinned)

    def key(value: str) -> bytes:
        return unicodedata.normalize("NFC", value).encode().lower()

    usual = {key(value): value for value in pinned}
    for value in sorted(statistics.values, key=lambda value: (-(statistics.values or {})[value], value)):
        if usual.setdefault(key(value), value) != value and re.search(r"^.$|\d", value) and not pinned:
            return ()
    return tuple(sorted(usual.values()))


def decimal_mark(statistics: Iterable[ColumnStatistics]) -> Literal[".", ","] | None:
    """The mark that all these statistics agree on, if they show one."""
    marks = {sort for one in statistics for sort in ("point", "comma") if one.count(sort)}
    return "." if marks == {"point"} else "," if marks == {"comma"} else None


def day_is_first(statistics: Iterable[ColumnStatistics]) -> bool | None:
    orders = {sort for one in statistics for sort in ("day first", "month first") if one.count(sort)}
    return orders == {"day first"} if len(orders) == 1 else None


def as_written(columns: Sequence[Column], file: dict[str, ColumnStatistics], stated: FileFormat) -> list[Column]:
    """The columns with the decimal mark and date order of one file.

    What the job states comes first; then a column's own cells, the file's other columns, and the other files.
    """
    sorts = {sort for statistics in file.values() if not statistics.count("text") for sort in statistics.counts}
    peers = [ColumnStatistics(dict.fromkeys(sorts, 1))]
    return [_as_written(column, file.get(column.name, ColumnStatistics()), peers, stated) for column in columns]


def _as_written(column: Column, own: ColumnStatistics, peers: list[ColumnStatistics], stated: FileFormat) -> Column:
    decimal = stated.decimal or decimal_mark([own]) or decimal_mark(peers) or column.decimal
    orders = (stated.day_first, day_is_first([own]), day_is_first(peers), column.day_first)
    day_first = next((order for order in orders if order is not None), None)
    if own.feature_dtype in ("int64", "float") or not own.count("comma", "comma or thousands", "point or thousands"):
        decimal = "."
    doubt = None
    if column.type == "number" and decimal is None and own.count("comma or thousands"):
        doubt = StrayCells(
            ["comma or thousands"], 'whose comma may mark decimals or thousands; set data.decimal to "," or "."'
        )
    if column.type == "timestamp" and day_first is None and own.count("day or month first"):
        doubt = StrayCells(
            ["day or month first"], "where day and month cannot be told apart; set data.day_first to true or false"
        )
    if doubt and (error := doubt.located_in(column.name, own)):
        raise error
    return column.model_copy(update={"decimal": decimal or ".", "day_first": day_first})


def written_width(statistics: ColumnStatistics, separator: str | None) -> int:
    """Of a vector that is written in one cell: the number of items in the first."""
    _, cell = min(statistics.first.values(), default=(0, ""))
    return len(cell.split(separator) if separator else re.split(VECTOR_SEPARATOR, cell.strip(VECTOR_BRACKETS)))
