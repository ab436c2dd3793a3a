"""Finds a jump in the number of rows."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from refit_components.checks.config import Check, ChecksConfig
from refit_components.data.spec import TableSpec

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
