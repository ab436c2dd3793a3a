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
    kept, ranks, seen, beyond = None, np.zeros(0, np.uint64), 0, None
    for table in tables:
        own = mix(units(table) if units else np.arange(seen, seen + len(table), dtype=np.uint64))
        seen += len(table)
        if beyond is not None:
            table, own = table.filter(own < beyond), own[own < beyond]
        kept, ranks = pa.concat_tables([table] if kept is None else [kept, table]), np.append(ranks, own)
        order = np.argsort(ranks, kind="stable")
        if len(order) > count:
            beyond = ranks[order[count]]
            order = order[ranks[order] < beyond]
        kept, ranks = kept.take(order), ranks[order]
    return kept.combine_chunks() if kept is not None and len(kept) else None
