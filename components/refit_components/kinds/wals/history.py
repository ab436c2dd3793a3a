"""The step from typed tables to a recommender's log."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.config import DAY
from refit_components.data.spec import RECENCY
from refit_components.data.values.cells import lengths
from refit_components.data.values.dates import unix_seconds
from refit_components.kinds.wals.config import WalsConfig
from refit_components.stored_model import StoredModel
from refit_models.core import migrations
from refit_models.recommender.interactions import Interactions, Lines
from refit_models.wals.factors import load_factors


@dataclass(frozen=True)
class History:
    """A log of interactions, with the raw ids of its users and items."""

    users: pa.Array
    items: pa.Array
    lines: Lines
    """Users and items are numbered by their places in those two."""
    are_ratings: bool = False
    is_typical: bool = False
    """Whether its lines have no values though the model's had, so that each pair counts as a typical one."""

    @staticmethod
    def of(table: pa.Table, config: WalsConfig, time: str | None = None) -> History:
        """Reads a table, and numbers its ids in order of first appearance.

        Rows without a user or an item do not count.
        """
        table = table.filter(pc.and_(table[config.row].is_valid(), table[config.column].is_valid()))
        users, items = (table[name].combine_chunks().dictionary_encode() for name in (config.row, config.column))
        lines = Lines(
            (len(users.dictionary), len(items.dictionary)),
            users.indices.to_numpy(),
            items.indices.to_numpy(),
            line_values(table, config),
            table[RECENCY].fill_null(1).to_numpy() if RECENCY in table.column_names else None,
            line_days(table, time),
        )
        return History(users.dictionary, items.dictionary, lines.with_every_day(), bool(config.explicit))

    @staticmethod
    def of_lists(users: pa.Array, lists: pa.Array, config: WalsConfig) -> History:
        """Reads a list of items for each user, oldest first. Each is a line of the log, without its value."""
        items, rows = (
            lists.flatten().dictionary_encode(),
            np.repeat(np.arange(len(users), dtype=np.int32), lengths(lists)),
        )
        lines = Lines((len(users), len(items.dictionary)), rows, items.indices.to_numpy())
        return History(users, items.dictionary, lines, is_typical=bool(config.value or config.event)).in_order()

    def in_order(self) -> History:
        """Returns the history with its lines as steps that are a moment apart, unless it has times."""
        if self.lines.days is not None:
            return self
        return replace(self, lines=replace(self.lines, days=np.arange(len(self.lines)) / DAY**2))

    @staticmethod
    def remembered_by(model: StoredModel) -> History:
        """Returns the pairs that a version has seen, each as one line that counts 1 if it is liked and otherwise −1."""
        users, items = (pa.array(side.ids, pa.string()) for side in load_factors(model.path))
        names = [name for name in ("seen_offsets", "seen_columns", "seen_is_liked") if hasattr(model.module, name)]
        seen = migrations.upgrade_seen_pairs({name: getattr(model.module, name).numpy() for name in names})
        # The graph's last row is that of the unknown user.
        rows = np.repeat(np.arange(len(users), dtype=np.int32), np.diff(seen["seen_offsets"])[:-1])
        values = np.where(seen["seen_is_liked"], 1, -1).astype(np.float32)
        return History(users, items, Lines((len(users), len(items)), rows, seen["seen_columns"], values))

    @functools.cached_property
    def pairs(self) -> Interactions:
        return self.lines.pairs(are_ratings=self.are_ratings).normalized()

    def of_users(self, users: pa.Array) -> History:
        """Returns the history of these distinct users, numbered in this order. A user who is not in it has no lines."""
        rows = places(self.users, users)[self.lines.rows]
        lines = replace(self.lines, shape=(len(users), len(self.items)), rows=rows)
        return replace(self, users=users, lines=lines.take(rows >= 0))


def line_values(table: pa.Table, config: WalsConfig) -> np.ndarray | None:
    """Returns each row's value times its event's weight, float32 [rows], or None if every line counts 1.

    An event that the job does not list has the weight 0.
    """
    values = table[config.value].to_numpy() if config.value in table.column_names else None
    if not config.event_weights:
        return values
    # An unlisted event has the index −1, and so gets the last weight.
    weights = np.array([*config.event_weights.values(), 0], np.float32)
    weights = weights[event_places(table[config.event], config)]
    return weights if values is None else weights * values


def event_places(events: pa.Array, config: WalsConfig) -> np.ndarray:
    """Returns each event's index in `event_weights`, as it is written or else in any letter case, or −1."""
    listed = pa.array(list(config.event_weights or ()), pa.string())
    exact = places(events, listed)
    return np.where(exact >= 0, exact, places(pc.utf8_lower(events), pc.utf8_lower(listed)))


def line_days(table: pa.Table, time: str | None) -> np.ndarray | None:
    """Returns each row's time in days since 1970, or None if the table has no such column."""
    return unix_seconds(table[time].combine_chunks()) / DAY if time in table.column_names else None


def places(ids: pa.Array, among: pa.Array) -> np.ndarray:
    """Returns the index of each id in `among`, or −1."""
    return pc.index_in(ids, value_set=among).fill_null(-1).to_numpy()
