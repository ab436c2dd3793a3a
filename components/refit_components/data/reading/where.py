"""Applies `data.where` to cells."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.conditions import Comparison, Junction
from refit_components.data.config import ColumnType, FileFormat
from refit_components.data.schema.inference import as_written
from refit_components.data.schema.profile import profile_column
from refit_components.data.spec import Column
from refit_components.data.values.cells import as_text, blanked, has_value, matches, naming, refuse
from refit_components.data.values.dates import is_date, parse_dates
from refit_components.data.values.numbers import parse_numbers


def meets(condition: Comparison | Junction, table: pa.Table, style: FileFormat) -> np.ndarray:
    """Which rows meet the condition. A missing value equals only "" and None, and is neither less nor greater."""
    if isinstance(condition, Junction):
        parts = np.array([meets(part, table, style) for part in condition.parts], bool).reshape(-1, len(table))
        return {"and": parts.all(0), "or": parts.any(0), "not": ~parts.any(0)}[condition.operator]

    cells, value = table[condition.column].combine_chunks(), condition.value
    if value in ("", None):
        return cells.is_null().to_numpy(False) == (condition.operator == "equal")
    with naming(condition.column):
        if isinstance(value, bool):
            truth = matches(texts := as_text(cells), "true|yes|1")
            refuse(texts, ~truth & ~matches(texts, "false|no|0") & has_value(texts), "which is neither true nor false")
            cells = blanked(pa.array(truth), texts.is_null())
        elif not isinstance(value, str):
            cells, value = (
                parse_numbers(cells, _spelling(table, condition.column, "number", style).decimal or "."),
                float(value),
            )
        elif is_date(value):
            day_first = _spelling(table, condition.column, "timestamp", style).day_first
            cells, value = parse_dates(cells, day_first), parse_dates(pa.array([value]), day_first)[0]
        else:
            cells = as_text(cells)
    return (
        pc.call_function(condition.operator, [cells, value])
        .fill_null(condition.operator == "not_equal")
        .to_numpy(False)
    )


def _spelling(table: pa.Table, name: str, kind: ColumnType, style: FileFormat) -> Column:
    """The filter comes before the profile, so it goes by this batch: by the other columns only if it must."""
    rows = np.arange(len(table))
    statistics = {name: profile_column(table[name].combine_chunks(), rows)}
    if statistics[name].count("point or thousands", "comma or thousands", "day or month first"):
        statistics = {other: profile_column(table[other].combine_chunks(), rows) for other in table.column_names}
    return as_written([Column(name=name, type=kind)], statistics, style)[0]
