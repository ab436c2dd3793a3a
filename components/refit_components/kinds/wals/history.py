"""Interactions with raw ids, from typed tables."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.spec import RECENCY
from refit_components.kinds.wals.config import WalsConfig
from refit_models.wals.interactions import Interactions


@dataclass(frozen=True)
class History:
    """Users and items are numbered in order of first appearance."""

    users: pa.Array
    items: pa.Array
    pairs: Interactions
    first_rows: np.ndarray
    """For each user, the first of the table's rows that counts."""

    @staticmethod
    def of(table: pa.Table, config: WalsConfig) -> History:
        """Rows without a user or an item do not count."""
        complete = np.flatnonzero(pc.and_(table[config.row].is_valid(), table[config.column].is_valid()).to_numpy())
        table = table.take(complete)
        users, items = (table[name].combine_chunks().dictionary_encode() for name in (config.row, config.column))
        values = table[config.value].to_numpy() if config.value in table.column_names else None
        weights = table[RECENCY].fill_null(1).to_numpy() if RECENCY in table.column_names else None
        shape, rows = (len(users.dictionary), len(items.dictionary)), users.indices.to_numpy()
        pairs = Interactions.merge(shape, rows, items.indices.to_numpy(), values, weights).normalized()
        return History(users.dictionary, items.dictionary, pairs, complete[np.unique(rows, return_index=True)[1]])

    def of_users(self, users: pa.Array) -> History:
        """In the order given. A user who is not in it has no pairs."""
        pairs, numbers = self.pairs, places(users, self.users)
        starts, stops = (np.searchsorted(pairs.rows, numbers, side) for side in ("left", "right"))
        counts = stops - starts
        new_starts = np.cumsum(counts) - counts
        kept = np.arange(counts.sum()) + np.repeat(
            starts - new_starts, counts
        )  # [their pairs], as indices into `pairs`
        rows = np.repeat(np.arange(len(users), dtype=np.int32), counts)
        shape = (len(users), len(self.items))
        own = Interactions(shape, rows, pairs.columns[kept], pairs.totals[kept], pairs.weights[kept])
        return History(users, self.items, own, np.append(self.first_rows, -1)[numbers])


def places(ids: pa.Array, among: pa.Array) -> np.ndarray:
    """The index of each id, or -1."""
    return pc.index_in(ids, value_set=among).fill_null(-1).to_numpy()
