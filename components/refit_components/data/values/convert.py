"""Gives cleaned cells the type of their column, and knows the different spellings of one id."""

import functools
import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.config import ColumnType
from refit_components.data.spec import Column
from refit_components.data.values import cells as c
from refit_components.data.values.cells import by_value, decoded, encoded
from refit_components.data.values.dates import parse_dates
from refit_components.data.values.numbers import parse_numbers

WEIGHT_SUFFIX = r"\s*:\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)$"
"""The end of an item `id:weight`."""
_WHOLE = r"^(-?(?:0|[1-9]\d*))(\.0)?$"
VECTOR_SEPARATOR, VECTOR_BRACKETS = r"\s*[,;|]\s*|\s+", "[]() "


def convert(cells: pa.Array, column: Column) -> pa.Array:
    """Converts cleaned cells to the Arrow form that `Column` describes. Raises CellError for one that does not fit."""
    return decoded(convert_encoded(cells, column))


def convert_encoded(cells: pa.Array, column: Column) -> pa.Array:
    """Does as `convert`, but a category or timestamp that comes encoded stays so."""
    return by_value(decoded(cells) if column.type == "text" else cells, functools.partial(_typed, column=column))


def reconvert(cells: pa.Array, column: Column) -> pa.Array:
    """Converts the cells of stored examples, whose replacements have been made already.

    A category or timestamp may come out encoded.
    """
    if column.type == "text":
        return convert(cells, column)
    if column.type in ("category", "timestamp") and c.is_list(cells) and c.lengths(cells).max(initial=0) == 1:
        items = c.firsts(cells)
        cells = encoded(items) if pa.types.is_string(items.type) else cells
    return convert_encoded(by_value(cells, lambda values: c.clean(values, column.missing, {})), column)


def _typed(cells: pa.Array, column: Column) -> pa.Array:
    with c.naming(column.name):
        return CONVERTERS[column.type](cells, column)


def _single(cells: pa.Array) -> pa.Array:
    """Unwraps lists of one value, which is how tf.Examples and stored examples hold every cell."""
    return c.firsts(cells) if c.is_list(cells) else cells


def _categories(cells: pa.Array, column: Column) -> pa.Array:
    return respelt(_ids(_single(cells)), column)


def _timestamps(cells: pa.Array, column: Column) -> pa.Array:
    return parse_dates(_single(cells), column.day_first).cast(pa.string())


def _texts(cells: pa.Array, column: Column) -> pa.Array:
    return c.as_text(_single(cells)).fill_null("")


def _ids(cells: pa.Array) -> pa.Array:
    """Returns ids as text, and refuses those that a float has already rounded."""
    if pa.types.is_floating(cells.type):
        rounded = np.abs(cells.to_numpy(False)) > c.EXACT_INTEGERS
        c.refuse(cells, rounded, "an id too long for the float that stores it; write ids as text")
    return c.as_text(cells)


def _numbers(cells: pa.Array, column: Column) -> pa.Array:
    cells, markers = _single(cells), c.numeric_markers(column.missing)
    # Stored examples are in their final form: float32, in which every gap is a null.
    if pa.types.is_float32(cells.type) and not markers and np.isnan(cells.to_numpy(False)).sum() == cells.null_count:
        return cells
    numbers = parse_numbers(cells, column.decimal or ".")
    if markers:
        numbers = c.blanked(numbers, np.isin(numbers.to_numpy(False), markers))
    return numbers.cast(pa.float32(), safe=False)


def _split(cells: pa.Array, column: Column) -> pa.Array:
    """Returns the items of each cell as a list, whether it is a native list or is written with separators."""
    is_vector = column.type == "vector"
    if c.is_list(cells) and pa.types.is_string(cells.type.value_type) and (column.separator or is_vector):
        cells = pc.binary_join(cells, column.separator or ",")  # an item may itself be a whole cell
    if c.is_list(cells):
        return cells
    if c.is_numeric(cells) or not (column.separator or is_vector):
        return c.singletons(cells)
    if column.separator:
        return pc.split_pattern(c.as_text(cells), column.separator)
    return pc.split_pattern_regex(pc.utf8_trim(c.as_text(cells), VECTOR_BRACKETS), VECTOR_SEPARATOR)


def _vectors(cells: pa.Array, column: Column) -> pa.Array:
    cells = _split(cells, column)
    # A missing item becomes NaN and not null, so that the items after it keep their places.
    vectors = c.map_items(cells, lambda items: parse_numbers(c.clean(items, column.missing, {})).fill_null(np.nan))
    counts = c.lengths(vectors)
    uneven = (counts > 0) & (counts != column.width)
    c.refuse(
        cells, uneven, f"where {column.width} numbers were expected; correct it, or accept a new width with data.types"
    )
    return c.as_lists(vectors.flatten().cast(pa.float32(), safe=False), counts)


def _lists(cells: pa.Array, column: Column) -> pa.Array:
    def items(values: pa.Array) -> pa.Array:
        values = c.clean(_ids(values), column.missing, column.replace)
        if column.type == "weighted":
            bad = values.is_valid().to_numpy(False) & ~c.matches(values, f"(?s:.+){WEIGHT_SUFFIX}")
            c.refuse(values, bad, "where `id:weight` was expected; correct it")
        return values

    return c.map_items(_split(cells, column), items)


CONVERTERS: dict[ColumnType, Callable[[pa.Array, Column], pa.Array]] = {
    "number": _numbers,
    "category": _categories,
    "list": _lists,
    "weighted": _lists,
    "vector": _vectors,
    "timestamp": _timestamps,
    "text": _texts,
}
"""For each type, the function from cleaned cells to the Arrow form that `Column` describes."""


# Spellings of one id that programs swap unasked: composed and separate accents, and `12`, `12.0` and `012`


def respelt(values: pa.Array, column: Column) -> pa.Array:
    """Gives each value of a category whose letter case does not matter its usual spelling."""
    if not column.spellings:
        return values
    usual = {form.encode().lower().decode(): value for value in column.spellings for form in accent_forms(value)}
    return by_value(values, lambda texts: c.substitute(texts, pc.ascii_lower(texts), list(usual), list(usual.values())))


def accent_forms(value: str) -> set[str]:
    """Returns a text as it is, with composed accents, and with separate ones."""
    return {value} if value.isascii() else {value, *(unicodedata.normalize(form, value) for form in ("NFC", "NFD"))}


def _other_spellings(value: str) -> set[str]:
    whole = re.match(_WHOLE, value)
    return {whole[1], f"{whole[1]}.0", *map(whole[1].zfill, range(17))} if whole else accent_forms(value)


def known_spellings(values: pa.Array, vocabulary: pa.Array) -> dict[str, str]:
    """Returns, for each of the values that the vocabulary lacks, another spelling that it has."""
    distinct = values.drop_null().unique()
    unknown = pc.filter(distinct, pc.invert(pc.is_in(distinct, value_set=vocabulary))).to_pylist()
    candidates = {spelling: value for value in unknown for spelling in _other_spellings(value)}
    found = pc.filter(vocabulary, pc.is_in(vocabulary, value_set=pa.array(list(candidates), pa.string())))
    return {candidates[spelling]: spelling for spelling in found.to_pylist()}


def doubled_whole_number(vocabulary: pa.Array) -> str | None:
    """Returns a value such as `12.0` whose other spelling, `12`, is in the vocabulary too, if there is one."""
    pointed = pc.filter(vocabulary, pc.ends_with(vocabulary, ".0"))
    doubled = pc.filter(pointed, pc.is_in(pc.replace_substring_regex(pointed, _WHOLE, r"\1"), value_set=vocabulary))
    return next((value for value in doubled.to_pylist() if re.match(_WHOLE, value)), None)
