"""A recommender in plain TensorFlow ops, which takes and gives raw ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from refit_models.wals.recommender import Recommender, banned_mask

Lists = dict[str, tf.Tensor]


class RecommenderModule(tf.Module):
    """One more row and column than the model has stand for unknown ids. Their factors are zero.

    A list of items comes as `column` and `score`, [lists, top], of which the first `count` places are filled. Where
    `known` is false, the model knew nothing about the query, and lists the popular items with their share of users.
    """

    def __init__(self, recommender: Recommender, aliases: Sequence[Mapping[str, str]] = ({}, {})) -> None:
        """`aliases` give, for users and for items, ids to read as other ids."""
        super().__init__()
        rows, columns, seen = recommender.rows, recommender.columns, recommender.seen
        self._recommender = recommender
        self._unknown_column = len(columns.ids)
        self.row_table, self.column_table = _IdTable(rows.ids, aliases[0]), _IdTable(columns.ids, aliases[1])
        # Variables, since a graph's constants are limited to 2 GB in all.
        self.column_ids = _frozen_variable(np.array([*columns.ids, ""], object))
        self.row_factors = _frozen_variable(np.pad(rows.vectors, ((0, 1), (0, 0))))
        self.column_factors = _frozen_variable(np.pad(columns.vectors, ((0, 1), (0, 0))))
        self.column_norms = _frozen_variable(np.append(np.linalg.norm(columns.vectors, axis=1), np.float32(0)))
        self.popularity = _frozen_variable(np.append(recommender.popularity, np.float32(0)))
        banned = np.flatnonzero(banned_mask(columns.ids, recommender.config.never_recommend))
        self.banned = _frozen_variable(np.append(banned, self._unknown_column))
        self.seen_offsets = _frozen_variable(np.append(seen.indptr, seen.nnz).astype(np.int64))
        self.seen_columns = _frozen_variable(seen.indices.astype(np.int32))
        vectors = columns.vectors.astype(np.float64)
        self.gramian = _frozen_variable(recommender.settings.unobserved_weight * (vectors.T @ vectors))

    def recommend(self, row: tf.Tensor, top: tf.Tensor) -> Lists:
        """A list for each user id of `row`, [lists]."""
        rows = self.row_table.lookup(row)
        left_out = [self._seen_coordinates(rows)] if self._recommender.config.exclude_seen else []
        return self._top_items(*self._scores(tf.gather(self.row_factors, rows)), left_out, self.banned, top)

    def similar(self, column: tf.Tensor, top: tf.Tensor) -> Lists:
        """A list for each item id of `column`, [lists], by the cosine of the factors."""
        columns = self.column_table.lookup(column)
        directions = tf.math.divide_no_nan(
            tf.gather(self.column_factors, columns), tf.gather(self.column_norms, columns)[:, None]
        )
        scores, known = self._scores(directions)
        cosines = tf.where(known[:, None], tf.math.divide_no_nan(scores, self.column_norms), scores)
        itself = tf.stack([tf.range(tf.size(columns, tf.int64)), columns], axis=1)
        return self._top_items(cosines, known, [itself], self.banned, top)

    def score(self, row: tf.Tensor, column: tf.Tensor) -> dict[str, tf.Tensor]:
        """What `recommend` would score the pair."""
        columns = self.column_table.lookup(column)
        users = tf.gather(self.row_factors, self.row_table.lookup(row))  # [pairs, rank]
        items = tf.gather(self.column_factors, columns)  # [pairs, rank]
        scores = tf.where(_is_nonzero(users), tf.reduce_sum(users * items, axis=1), tf.gather(self.popularity, columns))
        return {"score": scores, "known": _is_nonzero(users) & _is_nonzero(items)}

    def from_history(self, column: tf.Tensor, top: tf.Tensor) -> Lists:
        """`column` is [lists, longest history], padded with "". Each distinct item is one typical interaction."""
        columns = self.column_table.lookup(column)
        distinct = tf.sets.union(columns, columns)  # sparse; a set's union with itself drops its repeats
        history = tf.RaggedTensor.from_value_rowids(
            distinct.values, distinct.indices[:, 0], tf.shape(column, tf.int64)[0]
        )
        weights = tf.ones_like(history.values, tf.float32)
        totals = weights * self._recommender.typical_total
        zeros = tf.zeros([tf.shape(column)[0], self.row_factors.shape[1]])
        vectors = self._project_unknown_users(zeros, history, totals, weights)
        left_out = [_coordinates(history)] if self._recommender.config.exclude_seen else []
        return self._top_items(*self._scores(vectors), left_out, self.banned, top)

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
        history = tf.RaggedTensor.from_row_splits(self.column_table.lookup(log_column), log_offsets)
        totals = tf.where(tf.math.is_nan(log_total), self._recommender.typical_total, log_total)
        vectors = self._project_unknown_users(tf.gather(self.row_factors, rows), history, totals, log_weight)
        left_out = [
            _all_or_none(_coordinates(history), exclude_log),
            _all_or_none(self._seen_coordinates(rows), exclude_seen),
        ]
        banned = tf.concat([self.banned, self.column_table.lookup(never_recommend)], axis=0)
        return self._top_items(*self._scores(vectors), left_out, banned, top)

    def _seen_coordinates(self, rows: tf.Tensor) -> tf.Tensor:
        places = tf.ragged.range(tf.gather(self.seen_offsets, rows), tf.gather(self.seen_offsets, rows + 1))
        return _coordinates(places.with_values(tf.cast(tf.gather(self.seen_columns, places.values), tf.int64)))

    def _project_unknown_users(
        self, vectors: tf.Tensor, history: tf.RaggedTensor, totals: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        """`vectors`, [users, rank], with each zero one solved for from its history.

        `totals` and `weights` go with `history.values`. The mathematics is that of `Interactions.targets_and_weights`
        and `WALS.project_rows`.
        """
        recommender = self._recommender
        settings, ridge = recommender.settings, recommender.ridge
        identity = tf.eye(self.gramian.shape[0], dtype=tf.float64)
        totals, weights = tf.cast(totals, tf.float64), tf.cast(weights, tf.float64)
        is_known_item = tf.gather(self.column_norms, history.values) > 0
        is_entry = tf.cast((totals != 0) & is_known_item, tf.float64)
        confidence = (tf.math.log1p(tf.abs(totals) / recommender.typical_total) / np.log(2)) ** settings.value_exponent
        entry_weights = is_entry * weights * confidence
        weighted_targets = (settings.unobserved_weight + entry_weights) * weights * tf.cast(totals > 0, tf.float64)

        def solve(user: tf.Tensor) -> tf.Tensor:
            entries = slice(history.row_splits[user], history.row_splits[user + 1])
            items = tf.cast(tf.gather(self.column_factors, history.values[entries]), tf.float64)  # [entries, rank]
            matrix = self.gramian + tf.matmul(items * entry_weights[entries][:, None], items, transpose_a=True)
            frequency = (tf.reduce_sum(is_entry[entries]) + ridge.floor) / ridge.mean
            penalty = ridge.regularization * frequency**ridge.exponent
            penalty = tf.maximum(penalty, 1e-9 * tf.linalg.trace(matrix) + 1e-30)  # solvable without regularization
            right_side = tf.matmul(items, weighted_targets[entries][:, None], transpose_a=True)  # [rank, 1]
            solution = tf.linalg.cholesky_solve(tf.linalg.cholesky(matrix + penalty * identity), right_side)
            return tf.cast(solution[:, 0], tf.float32)

        users = tf.where(~_is_nonzero(vectors) & (history.row_lengths() > 0))
        solved = tf.map_fn(solve, users[:, 0], fn_output_signature=tf.TensorSpec([vectors.shape[1]], tf.float32))
        return tf.tensor_scatter_nd_update(vectors, users, solved)

    def _scores(self, vectors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Scores, [lists, items + 1], by popularity for a zero vector; and which vectors are not zero, [lists]."""
        known = _is_nonzero(vectors)
        products = tf.matmul(vectors, self.column_factors, transpose_b=True)
        return tf.where(known[:, None], products, self.popularity), known

    def _top_items(
        self, scores: tf.Tensor, known: tf.Tensor, left_out: list[tf.Tensor], banned: tf.Tensor, top: tf.Tensor
    ) -> Lists:
        """Without the `banned` items, and without the (list, item) coordinates in `left_out`."""
        scores += _mask_out(tf.zeros_like(self.popularity), tf.convert_to_tensor(banned)[:, None])
        for coordinates in left_out:
            scores = _mask_out(scores, coordinates)
        scores, columns = tf.math.top_k(scores, tf.clip_by_value(top, 0, self._unknown_column))
        filled = scores > -np.inf
        return {
            "column": tf.gather(self.column_ids, tf.where(filled, columns, self._unknown_column)),
            "score": tf.where(filled, scores, 0.0),
            "count": tf.math.count_nonzero(filled, axis=1),
            "known": known,
        }


class _IdTable(tf.Module):
    """From raw ids to their places in `ids`. An unknown id gets `len(ids)`."""

    def __init__(self, ids: Sequence[str], aliases: Mapping[str, str]) -> None:
        super().__init__()
        numbers = {name: number for number, name in enumerate(ids)}
        numbers |= {alias: numbers.get(name, len(ids)) for alias, name in aliases.items()}
        keys, values = np.array(list(numbers), object), np.fromiter(numbers.values(), np.int64)
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), len(ids))

    def lookup(self, ids: tf.Tensor) -> tf.Tensor:
        return self.table.lookup(tf.strings.strip(ids))


def _frozen_variable(array: np.ndarray) -> tf.Variable:
    return tf.Variable(array, trainable=False)


def _is_nonzero(vectors: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(vectors != 0, axis=1)


def _all_or_none(coordinates: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    return coordinates[: tf.where(wanted, tf.shape(coordinates)[0], 0)]


def _coordinates(lists: tf.RaggedTensor) -> tf.Tensor:
    """int64 [items of all lists, 2]: the list and the item."""
    return tf.stack([lists.value_rowids(), lists.values], axis=1)


def _mask_out(scores: tf.Tensor, coordinates: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(scores, coordinates, tf.fill(tf.shape(coordinates)[:1], -np.inf))
