"""Text cells as Arrow dictionary arrays, so that work on a column is done once for each distinct value.

The dictionary holds each value that occurs, once, in the order of first occurrence. It has no null.
"""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.values.cells import CellError


def is_encoded(cells: pa.Array) -> bool:
    return bool(pa.types.is_dictionary(cells.type))


def encoded(cells: pa.Array) -> pa.Array:
    """Cells other than text stay as they are."""
    return cells.dictionary_encode() if pa.types.is_string(cells.type) else cells


def decoded(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if is_encoded(cells) else cells


def by_value(cells: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`function(cells)`, for one that takes each cell alone and keeps a null. Encoded text stays encoded."""
    if not is_encoded(cells):
        return function(cells)
    if not len(cells.dictionary):
        return encoded(function(decoded(cells)))
    try:
        values = function(cells.dictionary)
    except CellError as error:
        raise CellError(error.problem, pc.index(cells.indices, error.row).as_py(), error.column) from None
    if not pa.types.is_string(values.type):
        return values.take(cells.indices)
    if values.equals(cells.dictionary):
        return cells
    merged = encoded(values)
    return pa.DictionaryArray.from_arrays(merged.indices.take(cells.indices), merged.dictionary, safe=False)
