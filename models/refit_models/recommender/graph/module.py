"""Every query of a recommender, answered by WALS alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from refit_models.recommender.graph.projection import Projection
from refit_models.recommender.graph.tensors import (
    IdTable,
    Log,
    entries_of,
    frozen,
    frozen_offsets,
    is_nonzero,
    segment_ids,
)
from refit_models.recommender.graph.top_items import IndexModule, mask_out, padded_width, top_items
from refit_models.recommender.index import BlockIndex
from refit_models.wals.ranking import banned_mask
from refit_models.wals.recommender import Recommender

Lists = dict[str, tf.Tensor]
Aliases = Sequence[Mapping[str, str]]
"""For users and for items, ids to read as other ids."""

_LONGEST_INDEXED_LIST = 200
_LEAST_INDEXED_SHARE = 0.5  # of the items; with fewer allowed, the index may find too few of them
_THIN_EVIDENCE = 2.0  # off a cosine, which puts it below all others


class Request(NamedTuple):
    """Asks for a list for each of some users."""

    rows: tf.Tensor  # int64 [lists]
    log: Log
    left_out: tf.Tensor  # int64 [any, 2]: a list and an item
    mask: tf.Tensor  # float32 [width]: 0, or −∞ for an item that no list may hold
    top: tf.Tensor  # int32


class RecommenderModule(tf.Module):
    """A list of items comes as `column` and `score`, [lists, top], of which the first `count` places are filled.

    Where `known` is false, the model knew nothing about the query, and lists the popular items.
    """

    def __init__(self, recommender: Recommender, aliases: Aliases, index: BlockIndex | None = None) -> None:
        super().__init__()
        rows, columns, seen = recommender.rows, recommender.columns, recommender.seen
        self._recommender, self._unknown_column = recommender, len(columns.ids)
        self._width = width = padded_width(len(columns.ids))
        self.row_table, self.column_table = IdTable(rows.ids, aliases[0]), IdTable(columns.ids, aliases[1])
        self.column_ids = frozen(np.array([*columns.ids, ""], object))
        self.row_factors = frozen(rows.vectors, len(rows.ids) + 1)
        self.column_factors = frozen(columns.vectors, width)
        self.column_norms = frozen(np.linalg.norm(columns.vectors, axis=1), width)
        self.popularity = frozen(recommender.popularity, width)
        self.buyers = frozen(recommender.buyers.astype(np.float32), width)
        self.pair_weights = frozen(recommender.pair_weights, width)
        banned = banned_mask(columns.ids, recommender.config)
        self.mask = frozen(np.where(banned, -np.inf, 0).astype(np.float32), width, -np.inf)
        self.seen_offsets = frozen_offsets(seen.indptr, len(rows.ids) + 1)
        self.seen_columns = frozen(seen.indices.astype(np.int32))
        self.seen_is_liked = frozen(recommender.seen_is_liked)
        self.projection = Projection(recommender)
        self.index = IndexModule(index) if index else None

        # Traced once for all signatures. The lambda keeps tf.Module from saving it as a method.
        ids, numbers = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None], tf.float32)
        left_out, mask = tf.TensorSpec([None, 2], tf.int64), tf.TensorSpec([width], tf.float32)
        spec = Request(ids, Log(ids, ids, numbers, numbers), left_out, mask, tf.TensorSpec([], tf.int32))
        traced = tf.function(lambda request: self._lists(*self._ranked(request)), [spec], autograph=False)
        self._answer = lambda request: traced(request._replace(top=self._clipped(request.top)))

    def recommend(self, row: tf.Tensor, top: tf.Tensor) -> Lists:
        """A list for each user id of `row`, [lists]."""
        return self._recommend(row, self.mask, top)

    def recommend_among(
        self, row: tf.Tensor, only_recommend: tf.Tensor, never_recommend: tf.Tensor, top: tf.Tensor
    ) -> Lists:
        """`recommend`, with items to allow and to ban in this call. An empty `only_recommend` allows all."""
        allowed = tf.scatter_nd(
            self.column_table.lookup(only_recommend)[:, None], tf.ones_like(only_recommend, tf.int32), [self._width]
        )
        mask = tf.where((allowed > 0) | (tf.size(only_recommend) == 0), self._mask_without(never_recommend), -np.inf)
        return self._recommend(row, mask, top)

    def similar(self, column: tf.Tensor, top: tf.Tensor) -> Lists:
        """A list for each item id of `column`, [lists], by the cosine of the factors.

        The direction of a rare item is that of its few users, and is close to any other by chance. So an item with
        fewer users than the root of the query's, rounded down, comes after all that have enough.
        """
        columns = self.column_table.lookup(column)
        directions = tf.math.divide_no_nan(
            tf.gather(self.column_factors, columns), tf.gather(self.column_norms, columns)[:, None]
        )
        products = tf.matmul(directions, self.column_factors, transpose_b=True)
        is_thin = self.buyers < tf.floor(tf.sqrt(tf.gather(self.buyers, columns)))[:, None]
        cosines = tf.math.divide_no_nan(products, self.column_norms) - _THIN_EVIDENCE * tf.cast(is_thin, tf.float32)
        known = is_nonzero(directions)
        itself = tf.stack([tf.range(tf.size(columns, tf.int64)), columns], axis=1)
        scores = mask_out(tf.where(known[:, None], cosines, self.popularity) + self.mask, itself)
        return self._lists(*top_items(scores, self._clipped(top)), known)

    def score(self, row: tf.Tensor, column: tf.Tensor) -> dict[str, tf.Tensor]:
        """What `recommend` would score the pair."""
        rows, columns = self.row_table.lookup(row), self.column_table.lookup(column)
        users, items = tf.gather(self.row_factors, rows), tf.gather(self.column_factors, columns)  # [pairs, rank]
        scores = self._pair_scores(rows, columns, tf.reduce_sum(users * items, axis=1), is_nonzero(users))
        return {"score": scores, "known": is_nonzero(users) & is_nonzero(items)}

    def from_history(self, column: tf.Tensor, top: tf.Tensor) -> Lists:
        """`column` is [lists, longest history], padded with "". Each distinct item is one typical interaction."""
        columns = self.column_table.lookup(column)
        distinct = tf.sets.union(columns, columns)  # sparse; a set's union with itself drops its repeats
        weights = tf.ones_like(distinct.values, tf.float32)
        log = Log(distinct.indices[:, 0], distinct.values, weights * self._recommender.typical_total, weights)
        rows = self.row_table.lookup(tf.fill(tf.shape(column)[:1], ""))
        left_out = _all_or_none(tf.stack([log.lists, log.columns], axis=1), self._recommender.config.exclude_seen)
        return self._answer(Request(rows, log, left_out, tf.identity(self.mask), top))

    def from_log(
        self,
        row: tf.Tensor,
        log_offsets: tf.Tensor,
        log_column: tf.Tensor,
        log_total: tf.Tensor,
        log_weight: tf.Tensor,
        exclude_log: tf.Tensor,
        exclude_seen: tf.Tensor,
        never_recommend: tf.Tensor,
        top: tf.Tensor,
    ) -> Lists:
        """`recommend` for a caller who knows more than the model: user i's distinct items, merged as in training, are
        at `log_offsets[i]:log_offsets[i + 1]`. They project the users that the model lacks. NaN is a typical total."""
        rows = self.row_table.lookup(row)
        totals = tf.where(tf.math.is_nan(log_total), self._recommender.typical_total, log_total)
        log = Log(segment_ids(log_offsets), self.column_table.lookup(log_column), totals, log_weight)
        left_out = [
            _all_or_none(tf.stack([log.lists, log.columns], axis=1), exclude_log),
            _all_or_none(self._seen_coordinates(rows), exclude_seen),
        ]
        return self._answer(Request(rows, log, tf.concat(left_out, axis=0), self._mask_without(never_recommend), top))

    def _ranked(self, request: Request) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The best scores and their items, [lists, top], and which users are known, [lists]."""
        vectors = self._vectors(request)
        known = is_nonzero(vectors)
        strangers = tf.where(~known)
        popular = tf.broadcast_to(self.popularity, [tf.shape(strangers)[0], self._width])
        scores = tf.tensor_scatter_nd_update(self._products(vectors, request), strangers, popular)
        return *self._best(scores + request.mask, request, request.top), known

    def _pair_scores(self, rows: tf.Tensor, columns: tf.Tensor, products: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """Each argument is [pairs]. `known` is about the user."""
        return tf.where(known, products, tf.gather(self.popularity, columns))

    def _vectors(self, request: Request) -> tf.Tensor:
        """The users' factors, [lists, rank]. The entries are those of `Interactions.targets_and_weights`."""
        recommender, log = self._recommender, request.log
        sizes = tf.math.log1p(tf.abs(log.totals) / recommender.typical_total) / np.log(2)
        confident = log._replace(weights=log.weights * sizes**recommender.settings.value_exponent)
        targets = log.weights * tf.cast(log.totals > 0, tf.float32)
        return self._projected(request.rows, confident, log.totals != 0, targets)

    def _projected(self, rows: tf.Tensor, log: Log, counts: tf.Tensor | bool, targets: tf.Tensor) -> tf.Tensor:
        is_entry = (tf.gather(self.column_norms, log.columns) > 0) & counts
        log = log._replace(weights=log.weights * tf.gather(self.pair_weights, log.columns))
        return self.projection(tf.gather(self.row_factors, rows), self.column_factors, log, is_entry, targets)

    def _products(self, vectors: tf.Tensor, request: Request) -> tf.Tensor:
        """[lists, width]. Where the index is used, they are 0 but for the items that it probes and the user's own."""

        def exact() -> tf.Tensor:
            return tf.matmul(vectors, self.column_factors, transpose_b=True)

        if (index := self.index) is None:
            return exact()

        def indexed() -> tf.Tensor:
            own = self._seen_coordinates(request.rows)
            products = tf.gather(vectors, own[:, 0]) * tf.gather(self.column_factors, own[:, 1])
            return tf.tensor_scatter_nd_update(
                index.products(vectors, self.column_factors), own, tf.reduce_sum(products, axis=1)
            )

        allowed_share = tf.reduce_mean(tf.cast(request.mask == 0, tf.float32))
        return tf.cond((request.top <= _LONGEST_INDEXED_LIST) & (allowed_share > _LEAST_INDEXED_SHARE), indexed, exact)

    def _best(self, scores: tf.Tensor, request: Request, top: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The request's `mask` has been added to `scores`."""
        return top_items(mask_out(scores, request.left_out), top)

    def _recommend(self, row: tf.Tensor, mask: tf.Tensor, top: tf.Tensor) -> Lists:
        rows = self.row_table.lookup(row)
        left_out = _all_or_none(self._seen_coordinates(rows), self._recommender.config.exclude_seen)
        return self._answer(Request(rows, Log.empty(), left_out, tf.identity(mask), top))

    def _mask_without(self, items: tf.Tensor) -> tf.Tensor:
        return mask_out(self.mask, self.column_table.lookup(items)[:, None])

    def _seen_coordinates(self, rows: tf.Tensor) -> tf.Tensor:
        lists, places = entries_of(self.seen_offsets, rows)
        return tf.stack([lists, tf.cast(tf.gather(self.seen_columns, places), tf.int64)], axis=1)

    def _clipped(self, top: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(top, 0, self._unknown_column)

    def _lists(self, scores: tf.Tensor, columns: tf.Tensor, known: tf.Tensor) -> Lists:
        filled = scores > -np.inf
        return {
            "column": tf.gather(
                self.column_ids, tf.where(filled, columns, tf.constant(self._unknown_column, tf.int64))
            ),
            "score": tf.where(filled, scores, 0.0),
            "count": tf.math.count_nonzero(filled, axis=1),
            "known": known,
        }


def _all_or_none(coordinates: tf.Tensor, wanted: tf.Tensor | bool) -> tf.Tensor:
    return coordinates[: tf.where(wanted, tf.shape(coordinates)[0], 0)]
