"""Finds a feature that alone nearly predicts the label, and did not before.

Finds a jump in the number of rows.
"""

from __future__ import annotations

import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import rankdata

from refit_components.data.spec import TableSpec
from refit_components.data.values.cells import as_text, is_list
from refit_components.validation.config import Check, ChecksConfig

_STRONG = 0.8
_FEWEST_DIFFERENCES = 30


def strengths(rows: pa.Table, features: Sequence[str], label: str, is_quantity: bool) -> dict[str, float]:
    """Sorted by a feature, how much less the labels of neighbouring rows differ than those of any two rows.

    It is 1 for a copy of the label and 0 for noise, and it needs no model and no bins. `rows` are in a random order.
    """
    cells = rows[label].combine_chunks()
    labels = rankdata(cells.to_numpy(False)) if is_quantity else cells.dictionary_encode().indices.to_numpy(False)

    def difference(ordered: np.ndarray) -> float:
        steps = np.diff(ordered)
        return float(np.abs(steps).sum() if is_quantity else np.count_nonzero(steps))

    if np.count_nonzero(np.diff(labels)) < _FEWEST_DIFFERENCES:
        return {}
    found = {}
    for name in features:
        values = rows[name].combine_chunks()
        order = pc.array_sort_indices(as_text(values) if is_list(values) else values).to_numpy()
        found[name] = round(1 - difference(labels[order]) / difference(labels), 4)
    return found


def find_leaks(
    label: str, now: Mapping[str, float], before: Mapping[str, float], old_features: Collection[str]
) -> Iterator[str]:
    for name, strength in now.items():
        if strength < _STRONG:
            continue
        if name not in old_features:
            yield f"The new feature {name!r} alone nearly predicts {label!r} (strength {strength:.2f}): likely a leak."
        elif name in before and before[name] < _STRONG and 1 - before[name] > 4 * (1 - strength):
            yield (
                f"{name!r} alone nearly predicts {label!r} (strength {strength:.2f}), and did not for the champion "
                f"({max(before[name], 0):.2f}): likely a leak."
            )


_WEEK = 7


def compare_row_counts(
    config: ChecksConfig, today: TableSpec, earlier: TableSpec | None
) -> Iterator[tuple[Check, str]]:
    """One half-written span hardly moves the total of a window, so spans are compared with spans."""
    if usual_rows := today.span_rows[:-1] or (earlier.span_rows if earlier and today.span_rows else ()):
        subject, rows, usual, source = (
            "The newest span",
            today.span_rows[-1],
            statistics.median(usual_rows[-_WEEK:]),
            "earlier spans",
        )
    elif earlier:
        subject, rows, usual, source = "The data", sum(today.rows.values()), sum(earlier.rows.values()), "the champion"
    else:
        return
    a_week_before = today.span_rows[-_WEEK - 1 : -_WEEK]  # Sundays may always be quiet
    if all(min(rows, other) < (1 - config.row_count) * max(rows, other) for other in (usual, *a_week_before)):
        doubt = " Is a file half-written?" if rows < usual else ""
        yield "row_count", f"{subject} has {rows:,} rows, against {usual:,.0f} for {source}.{doubt}"
