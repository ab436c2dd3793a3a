"""A bounded sample of a stream of tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from refit_components.data.splits.hashing import mix


def sample_rows(
    tables: Iterable[pa.Table], count: int, units: Callable[[pa.Table], np.ndarray] | None = None
) -> pa.Table | None:
    """Up to `count` rows in a random but repeatable order, or None if there is no row.

    `units` gives each row a uint64 hash. Rows that share one are kept together or not at all.
    """
    kept: list[pa.Table] = []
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
    """The rows whose rank is below `beyond`, in the order of their ranks, and those ranks."""
    order = np.argsort(ranks, kind="stable")
    order = order if beyond is None else order[ranks[order] < beyond]
    return pa.concat_tables(tables).take(order), ranks[order]
