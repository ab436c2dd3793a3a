"""Applies `data.where` to cells."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.cells import as_text, naming
from refit_components.data.conditions import Comparison, Junction
from refit_components.data.config import FileFormat
from refit_components.data.dates import is_date, parse_dates
from refit_components.data.numbers import parse_numbers


def meets(condition: Comparison | Junction, table: pa.Table, style: FileFormat) -> np.ndarray:
    """Which rows meet the condition. A missing value equals only "" and None, and is neither less nor greater."""
    if isinstance(condition, Junction):
        parts = np.array([meets(part, table, style) for part in condition.parts], bool).reshape(-1, len(table))
        return {"and": parts.all(0), "or": parts.any(0), "not": ~parts.any(0)}[condition.operator]

    cells, value = table[condition.column].combine_chunks(), condition.value
    if value in ("", None):
        return cells.is_null().to_numpy(False) == (condition.operator == "equal")
    with naming(condition.column):
        if not isinstance(value, str):
            cells, value = parse_numbers(cells, style.decimal or "."), float(value)
        elif is_date(value):
            cells, value = parse_dates(cells, style.day_first), parse_dates(pa.array([value]), style.day_first)[0]
        else:
            cells = as_text(cells)
    return (
        pc.call_function(condition.operator, [cells, value])
        .fill_null(condition.operator == "not_equal")
        .to_numpy(False)
    )
