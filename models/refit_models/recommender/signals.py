"""The four retrievers' scores and the ranker's features, as TensorFlow ops.

Training and serving both run these ops, so the ranker is served the very features that it learned from.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse
import tensorflow as tf

from refit_models.recommender.retrievers import TRENDING, Blend, PairProfile, Profiles, UserProfile
from refit_models.recommender.tensor_ops import RequestLog, entries_of, frozen, frozen_offsets, padded_width

_NEVER_HAD = PairProfile(0, np.nan, np.nan, 0, 0, 0, 0)
_QUERY_HALF_LIFE = 2.0  # periods, of the weight with which a user's item calls up its neighbours


class Retrieval(NamedTuple):
    """What the retrievers make of a batch of users. An entry is an item that one of them likes."""

    vectors: tf.Tensor  # [lists, rank]
    users: tf.Tensor  # [lists, UserProfile + 2]: also the number of entries, and their weight
    coordinates: tf.Tensor  # int64 [entries, 2]: the list and the item
    pairs: tf.Tensor  # [entries, PairProfile]
    products: tf.Tensor  # [lists, width]: WALS's scores
    neighbours: tf.Tensor  # [lists, width]: the weighted cosines with the user's items, summed
    maxima: tf.Tensor  # [lists, 2]: of those two

    @property
    def has_entries(self) -> tf.Tensor:
        return self.users[:, -2] > 0


class Signals(tf.Module):
    """Holds the profiles and the neighbours in a graph, and scores items by them.

    `retrieve` comes first. From its result, `blended` scores the whole catalogue, and `features` describes some
    candidates.
    """

    def __init__(self, profiles: Profiles, neighbours: scipy.sparse.csr_matrix) -> None:
        super().__init__()
        users, self._items = profiles.places.shape
        self._width = width = padded_width(self._items)
        self.history_offsets = frozen_offsets(profiles.places.indptr, users + 1)
        self.history_columns = frozen(profiles.places.indices.astype(np.int32))
        self.pairs = frozen(profiles.pairs[profiles.places.data - 1])
        self.users, self.items = frozen(profiles.users, users + 1), frozen(profiles.items, width)
        trending = profiles.items[:, TRENDING]
        self.trending = frozen(trending / (trending.max() or np.float32(1)), width)
        self.neighbours, self.cosines = (frozen(table, width) for table in _padded_rows(neighbours))

    def retrieve(self, rows: tf.Tensor, log: RequestLog, vectors: tf.Tensor, products: tf.Tensor) -> Retrieval:
        """Runs the retrievers for the users `rows`, [lists], given their factors and WALS's scores.

        A user with no stored history has the likings of `log`, as if from one visit just now.
        """
        count = tf.size(rows, tf.int64)
        lists, places = entries_of(self.history_offsets, rows)
        is_new = tf.gather(self.history_offsets, rows) == tf.gather(self.history_offsets, rows + 1)
        logged = tf.where(tf.gather(is_new, log.lists) & (log.totals > 0) & (log.columns < self._items))[:, 0]
        lists = tf.concat([lists, tf.gather(log.lists, logged)], axis=0)
        columns = tf.concat(
            [tf.cast(tf.gather(self.history_columns, places), tf.int64), tf.gather(log.columns, logged)], 0
        )
        logged_pairs = tf.tile(np.array([PairProfile()], np.float32), [tf.size(logged), 1])
        pairs = tf.concat([tf.gather(self.pairs, places), logged_pairs], axis=0)

        weights = 0.5 ** (_pair_fields(pairs).last_age / _QUERY_HALF_LIFE)
        sums = tf.math.unsorted_segment_sum(tf.stack([tf.ones_like(weights), weights], axis=1), lists, count)
        profiles = tf.where(is_new[:, None], np.array(UserProfile(), np.float32), tf.gather(self.users, rows))

        # Each of a user's items votes for its neighbours: [entries, neighbours], as places in the flattened scores.
        cells = (lists * self._width)[:, None] + tf.cast(tf.gather(self.neighbours, columns), tf.int64)
        votes = weights[:, None] * tf.gather(self.cosines, columns)
        neighbours = tf.reshape(tf.math.unsorted_segment_sum(votes, cells, count * self._width), [-1, self._width])
        maxima = tf.stack([tf.reduce_max(products, axis=1), tf.reduce_max(neighbours, axis=1)], axis=1)
        users, coordinates = tf.concat([profiles, sums], axis=1), tf.stack([lists, columns], axis=1)
        return Retrieval(vectors, users, coordinates, pairs, products, neighbours, tf.maximum(maxima, 1e-20))

    def blended(self, found: Retrieval, blend: Blend, mask: tf.Tensor) -> tf.Tensor:
        """Returns the blend's score of every item, [lists, width], plus `mask`, [width]."""
        # These two retrievers have no scale of their own, so each is divided by the user's best score.
        scales = np.array([blend.wals, blend.neighbours], np.float32) / found.maxima
        common = blend.trending * self.trending + mask
        scores = found.products * scales[:, :1] + found.neighbours * scales[:, 1:] + common
        users = tf.gather(found.users, found.coordinates[:, 0])
        return tf.tensor_scatter_nd_add(scores, found.coordinates, blend.history * _share_of_visits(found.pairs, users))

    def features(self, found: Retrieval, factors: tf.Tensor, coordinates: tf.Tensor, blend: Blend) -> tf.Tensor:
        """Returns the ranker's input, [candidates, features], for `coordinates` of [candidates, 2]: a list and an item.

        `factors` are the items', [width, rank]. The first feature is the blended score, and the next four are its
        parts, in the order of `Blend`.
        """
        lists, columns = tf.unstack(coordinates, axis=1)
        # Each candidate's place among the entries, from 1. It is 0, the place of `_NEVER_HAD`, if the user has not had
        # it.
        numbers = tf.range(1, tf.shape(found.pairs)[0] + 1)
        places = tf.gather_nd(
            tf.scatter_nd(found.coordinates, numbers, tf.shape(found.products, tf.int64)), coordinates
        )
        pairs = tf.gather(tf.concat([np.array([_NEVER_HAD], np.float32), found.pairs], axis=0), places)
        users, maxima, item_vectors = (
            tf.gather(found.users, lists),
            tf.gather(found.maxima, lists),
            tf.gather(factors, columns),
        )
        pair, user = _pair_fields(pairs), _user_fields(users)

        products = tf.reduce_sum(tf.gather(found.vectors, lists) * item_vectors, axis=1)
        neighbours, item_norms = tf.gather_nd(found.neighbours, coordinates), tf.norm(item_vectors, axis=1)
        parts = [
            products / maxima[:, 0],
            neighbours / maxima[:, 1],
            _share_of_visits(pairs, users),
            tf.gather(self.trending, columns),
        ]
        usual_gap = (pair.first_age - pair.last_age) / (pair.visits - 1)  # NaN without a repeat
        derived = [
            tf.add_n([weight * part for weight, part in zip(blend, parts, strict=True)]),
            *parts,
            products,
            item_norms,
            tf.math.divide_no_nan(products, item_norms * tf.gather(tf.norm(found.vectors, axis=1), lists)),
            neighbours,
            tf.math.divide_no_nan(neighbours, users[:, -1]),
            # How overdue a repeat is.
            pair.last_age / (usual_gap + 1e-4),
            pair.last_age - user.last_age,
        ]
        return tf.concat([tf.stack(derived, axis=1), pairs, users, tf.gather(self.items, columns)], axis=1)


def list_coordinates(columns: tf.Tensor) -> tf.Tensor:
    """Turns items of [lists, length] into pairs of a list and an item, [lists · length, 2]."""
    lists = tf.broadcast_to(tf.range(tf.shape(columns, tf.int64)[0])[:, None], tf.shape(columns))
    return tf.reshape(tf.stack([lists, columns], axis=2), [-1, 2])


def _padded_rows(matrix: scipy.sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's columns and values, [rows, longest row], padded with zeros.

    TensorFlow gathers whole rows faster than ragged ones.
    """
    counts = np.diff(matrix.indptr)
    filled = np.arange(counts.max(initial=1)) < counts[:, None]
    columns, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, np.float32)
    columns[filled], values[filled] = matrix.indices, matrix.data
    return columns, values


def _share_of_visits(pairs: tf.Tensor, users: tf.Tensor) -> tf.Tensor:
    """The share of the user's visits that held the item. Half a visit is added, so that one of one is not all."""
    return _pair_fields(pairs).lasting_visits / (_user_fields(users).lasting_visits + 0.5)


def _pair_fields(pairs: tf.Tensor) -> PairProfile:
    return PairProfile(*tf.unstack(pairs, len(PairProfile._fields), axis=1))


def _user_fields(users: tf.Tensor) -> UserProfile:
    return UserProfile(*tf.unstack(users, len(UserProfile._fields) + 2, axis=1)[:-2])
