"""Gives cleaned cells the type of their column."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.spec import Column
from refit_components.data.values import cells as c
from refit_components.data.values.dates import parse_dates
from refit_components.data.values.distinct import by_value, decoded, encoded
from refit_components.data.values.id_spellings import accent_forms
from refit_components.data.values.numbers import parse_numbers

WEIGHT_SUFFIX = r"\s*:\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)$"
"""The end of an item `id:weight`."""
VECTOR_SEPARATOR, VECTOR_BRACKETS = r"\s*[,;|]\s*|\s+", "[]() "


def convert(cells: pa.Array, column: Column) -> pa.Array:
    return decoded(convert_encoded(cells, column))


def convert_encoded(cells: pa.Array, column: Column) -> pa.Array:
    """The same, but a category or timestamp that comes encoded stays so."""
    return by_value(decoded(cells) if column.type == "text" else cells, functools.partial(_typed, column=column))


def _typed(cells: pa.Array, column: Column) -> pa.Array:
    with c.naming(column.name):
        if column.type == "number":
            return _numbers(cells, column)
        if column.type in ("list", "weighted", "vector"):
            return _lists(cells, column)
        cells = c.firsts(cells) if c.is_list(cells) else cells
        if column.type == "timestamp":
            return parse_dates(cells, column.day_first).cast(pa.string())
        if column.type == "text":
            return c.as_text(cells).fill_null("")
        return respelt(_ids(cells), column)


def respelt(values: pa.Array, column: Column) -> pa.Array:
    if not column.spellings:
        return values
    usual = {form.encode().lower().decode(): value for value in column.spellings for form in accent_forms(value)}
    return by_value(values, lambda texts: c.substitute(texts, pc.ascii_lower(texts), list(usual), list(usual.values())))


def _ids(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):
        rounded = np.abs(cells.to_numpy(False)) > c.EXACT_INTEGERS
        c.refuse(cells, rounded, "an id too long for the float that stores it; write ids as text")
    return c.as_text(cells)


def _numbers(cells: pa.Array, column: Column) -> pa.Array:
    cells, markers = c.firsts(cells) if c.is_list(cells) else cells, c.numeric_markers(column.missing)
    if pa.types.is_float32(cells.type) and not markers and np.isnan(cells.to_numpy(False)).sum() == cells.null_count:
        return cells
    numbers = parse_numbers(cells, column.decimal or ".")
    if markers:
        numbers = c.blanked(numbers, np.isin(numbers.to_numpy(False), markers))
    return numbers.cast(pa.float32(), safe=False)


def _lists(cells: pa.Array, column: Column) -> pa.Array:
    if c.is_list(cells) and pa.types.is_string(cells.type.value_type) and (column.separator or column.type == "vector"):
        cells = pc.binary_join(cells, column.separator or ",")  # an item may itself be a whole cell
    if c.is_numeric(cells) or not (c.is_list(cells) or column.separator or column.type == "vector"):
        cells = c.singletons(cells)
    elif not c.is_list(cells) and column.separator:
        cells = pc.split_pattern(c.as_text(cells), column.separator)
    elif not c.is_list(cells):
        cells = pc.split_pattern_regex(pc.utf8_trim(c.as_text(cells), VECTOR_BRACKETS), VECTOR_SEPARATOR)

    if column.type == "vector":
        vectors = c.map_items(cells, lambda items: parse_numbers(c.clean(items, column.missing, {})).fill_null(np.nan))
        counts = c.lengths(vectors)
        uneven = (counts > 0) & (counts != column.width)
        c.refuse(
            cells,
            uneven,
            f"where {column.width} numbers were expected; correct it, or accept a new width with data.types",
        )
        return c.as_lists(vectors.flatten().cast(pa.float32(), safe=False), counts)

    def items(values: pa.Array) -> pa.Array:
        values = c.clean(_ids(values), column.missing, column.replace)
        if column.type == "weighted":
            bad = values.is_valid().to_numpy(False) & ~c.matches(values, f"(?s:.+){WEIGHT_SUFFIX}")
            c.refuse(values, bad, "where `id:weight` was expected; correct it")
        return values

    return c.map_items(cells, items)


def reconvert(cells: pa.Array, column: Column) -> pa.Array:
    """For stored examples, whose replacements have been made. A category or timestamp may come out encoded."""
    if column.type == "text":
        return convert(cells, column)
    if column.type in ("category", "timestamp") and c.is_list(cells) and c.lengths(cells).max(initial=0) == 1:
        items = c.firsts(cells)
        cells = encoded(items) if pa.types.is_string(items.type) else cells
    return convert_encoded(by_value(cells, lambda values: c.clean(values, column.missing, {})), column)
