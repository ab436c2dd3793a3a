"""Stable hashes of rows, and the sampling that goes by them.

`hash_keys` is the hash `refit-key-1`, which sends a row to the same split for ever. Any change to its result needs a
new name. All arithmetic is modulo 2⁶⁴.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.names import in_any_case
from refit_components.data.spec import DURATION, Column
from refit_components.data.values.cells import as_text, is_encoded, is_list, is_numeric, joined, matches, substitute
from refit_components.data.values.dates import parse_dates
from refit_components.data.values.durations import parse_durations, whole_seconds
from refit_components.data.values.numbers import ANY_UNIT, NO_NUMBER, parse_numbers
from refit_components.data.values.spellings import truth_spellings


def mix(values: np.ndarray) -> np.ndarray:
    """Scrambles each uint64 by the SplitMix64 step (Steele, Lea and Flood 2014)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def hash_text(texts: pa.Array) -> np.ndarray:
    """Returns a uint64 for each text: mix(Σᵢ mix(256·i + byteᵢ)) over its UTF-8 bytes."""
    texts = texts.fill_null("").cast(pa.large_binary())
    offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset : texts.offset + len(texts) + 1]
    data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    # All texts at once: `places` is each byte's index in its own text, and a text's sum is a difference of running
    # sums.
    places = np.arange(len(data)) - np.repeat(offsets[:-1], np.diff(offsets))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mix((places * 256 + data).astype(np.uint64)))])
    return mix(np.diff(sums[offsets]))


def hash_keys(table: pa.Table, key: Sequence[Column]) -> np.ndarray:
    """Returns a uint64 for each row of cleaned cells: mix(Σ mix(hash(cell) ⊕ hash(name))) over the key's columns.

    As it is a sum, the order of the columns does not count, nor does a missing cell.
    """
    total = np.zeros(len(table), np.uint64)
    names, salts = (
        set(table.column_names),
        hash_text(pa.array([in_any_case(column.name) for column in key], pa.string())),
    )
    for column, salt in zip(key, salts, strict=True):
        if column.name in names and (cells := _hashable(joined(table[column.name]))) is not None:
            hashes, present = _hash_values(cells.dictionary, column)
            terms = np.append(np.where(present, mix(hashes ^ salt), np.uint64(0)), np.uint64(0))  # the last is a null's
            total += terms[(cells.indices.fill_null(len(hashes)) if cells.null_count else cells.indices).to_numpy()]
    return mix(total)


def hash_rows(table: pa.Table) -> np.ndarray:
    """Returns a uint64 for each row of any table. Unlike `hash_keys`, it tells all different values apart."""
    hashes = np.zeros(len(table), np.uint64)
    for cells in table.columns if len(table) else ():
        hashes = mix(hashes ^ _hash_exactly(joined(cells)))
    return hashes


def _hash_exactly(cells: pa.Array) -> np.ndarray:
    """Returns a hash of each cell as it is stored, and 0 for a null."""
    cells = getattr(cells, "storage", cells)  # of an extension type
    kind = cells.type
    if pa.types.is_boolean(kind):
        return _hash_exactly(cells.cast(pa.int8()))
    if pa.types.is_decimal(kind):
        return _hash_exactly(cells.view(pa.binary(kind.byte_width)).cast(pa.binary()))
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        encoded = cells.dictionary_encode()
        hashes = np.append(hash_text(encoded.dictionary), np.uint64(0))[encoded.indices.fill_null(-1).to_numpy()]
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind):
        bits = cells.view(pa.type_for_alias(f"uint{kind.bit_width}"))
        hashes = mix(bits.fill_null(0).to_numpy().astype(np.uint64))
    else:
        hashes = hash_text(pa.array(map(repr, cells.to_pylist()), pa.string()))
    return np.where(cells.is_valid().to_numpy(False), hashes, np.uint64(0))


def buckets(hashes: np.ndarray) -> np.ndarray:
    """Returns each hash's bucket of 100: 0 to 9 are `eval`, 10 to 19 `validation`, and the rest train."""
    return hashes % np.uint64(100)


def _hashable(cells: pa.Array) -> pa.DictionaryArray | None:
    """Returns the cells encoded, or None if they add nothing to a key."""
    if is_list(cells) and not pa.types.is_nested(cells.type.value_type):
        cells = as_text(cells)
    if cells.null_count == len(cells):
        return None
    if is_numeric(cells) or pa.types.is_string(cells.type):
        return cells.dictionary_encode()
    return cells if is_encoded(cells) else None


def _hash_values(values: pa.Array, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Returns a hash of each value, and a mask of those that are not gaps.

    It hashes what a cell means, whatever its column's type: a number's value, a date's clock time, or lower-case text.
    """
    if not is_numeric(values):
        values = whole_seconds(values)
    if truths := truth_spellings(column):
        values = substitute(texts := as_text(values), pc.ascii_lower(texts), list(truths), list(truths.values()))
    units = ANY_UNIT if column.type == "number" else ""
    numbers = parse_numbers(values, column.decimal or ".", strict=False, units=units).to_numpy(False)
    if column.unit == DURATION and not is_numeric(values):
        numbers = np.trunc(np.fmax(numbers, parse_durations(values)))
    # Whole numbers may be ids and keep every digit. Others are equal if they are as float32.
    with np.errstate(over="ignore"):
        rounded = np.where(numbers == np.trunc(numbers), numbers, numbers.astype(np.float32))
        hashes = mix((rounded + 0.0).view(np.uint64))  # adding 0 turns -0 into 0
    present = ~np.isnan(numbers)
    if not is_numeric(values) and not present.all():
        (others,) = (~present).nonzero()
        texts = pc.utf8_trim_whitespace(values.take(others))
        moments = parse_dates(texts, column.day_first, strict=False).cast(pa.string())
        for first_century, later in ((r"^00(69|[7-9])", r"19\1"), ("^00", "20")):  # the year 0001 hashes as 2001
            moments = pc.replace_substring_regex(moments, first_century, later)
        hashes[others] = hash_text(pc.coalesce(moments, pc.ascii_lower(texts)))
        present[others] = ~matches(texts, f"{NO_NUMBER}|")
    return hashes, present


def sample_rows(
    tables: Iterable[pa.Table], count: int, units: Callable[[pa.Table], np.ndarray] | None = None
) -> pa.Table | None:
    """Returns up to `count` rows of a stream of tables in a random but repeatable order, or None if there is no row.

    This is bottom-k sampling: each row gets a hash as its rank, and the lowest ranks stay. `units` gives each row a
    uint64 hash in place of its position. Rows that share one are kept together or not at all.
    """
    kept: list[pa.Table] = []
    # `beyond` is the lowest rank that is known to be outside the sample.
    ranks, seen, beyond = np.zeros(0, np.uint64), 0, None
    for table in tables:
        own = mix(units(table) if units else np.arange(seen, seen + len(table), dtype=np.uint64))
        seen += len(table)
        if len(ranks) + len(own) > count:
            limit = np.partition(np.append(ranks, own), count)[count]
            beyond = limit if beyond is None else min(beyond, limit)
        if beyond is not None and not (within := own < beyond).all():
            table, own = table.filter(within), own[within]
        kept, ranks = [*kept, table], np.append(ranks, own)
        if len(ranks) > 2 * count:  # each `take` costs by the column, so it waits until there is much to drop
            rows, ranks = _ranked(kept, ranks, beyond)
            kept = [rows]
    rows = _ranked(kept, ranks, beyond)[0] if len(ranks) else None
    return rows.combine_chunks() if rows is not None and len(rows) else None


def _ranked(tables: list[pa.Table], ranks: np.ndarray, beyond: np.uint64 | None) -> tuple[pa.Table, np.ndarray]:
    """Returns the rows whose rank is below `beyond`, in the order of their ranks, and those ranks."""
    order = np.argsort(ranks, kind="stable")
    order = order if beyond is None else order[ranks[order] < beyond]
    return pa.concat_tables(tables).take(order), ranks[order]
