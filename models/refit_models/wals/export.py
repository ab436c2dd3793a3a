"""A recommender in plain TensorFlow ops, which takes and gives raw ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from refit_models.wals.training import Recommender, banned_mask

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
        self.row_table, self.column_table = _Ids(rows.ids, aliases[0]), _Ids(columns.ids, aliases[1])
        # Variables, since a graph's constants are limited to 2 GB in all.
        self.column_ids = _stored(np.array([*columns.ids, ""], object))
        self.row_factors = _stored(np.pad(rows.vectors, ((0, 1), (0, 0))))
        self.column_factors = _stored(np.pad(columns.vectors, ((0, 1), (0, 0))))
        self.column_norms = _stored(np.append(np.linalg.norm(columns.vectors, axis=1), np.float32(0)))
        self.popularity = _stored(np.append(recommender.popularity, np.float32(0)))
        self.banned = _stored(
            np.flatnonzero(np.append(banned_mask(columns.ids, recommender.config.never_recommend), 1))
        )
        self.seen_offsets = _stored(np.append(seen.indptr, seen.nnz).astype(np.int64))
        self.seen_columns = _stored(seen.indices.astype(np.int32))
        vectors = columns.vectors.astype(np.float64)
        self.gramian = _stored(recommender.settings.unobserved_weight * (vectors.T @ vectors))

    def recommend(self, row: tf.Tensor, top: tf.Tensor) -> Lists:
        rows = self.row_table.lookup(row)
        left_out = [self._seen(rows)] if self._recommender.config.exclude_seen else []
        return self._best(*self._scores(tf.gather(self.row_factors, rows)), left_out, self.banned, top)

    def similar(self, column: tf.Tensor, top: tf.Tensor) -> Lists:
        """By the cosine of the factors."""
        columns = self.column_table.lookup(column)
        directions = tf.math.divide_no_nan(
            tf.gather(self.column_factors, columns), tf.gather(self.column_norms, columns)[:, None]
        )
        scores, known = self._scores(directions)
        cosines = tf.where(known[:, None], tf.math.divide_no_nan(scores, self.column_norms), scores)
        itself = tf.stack([tf.range(tf.size(columns, tf.int64)), columns], axis=1)
        return self._best(cosines, known, [itself], self.banned, top)

    def score(self, row: tf.Tensor, column: tf.Tensor) -> dict[str, tf.Tensor]:
        """What `recommend` would score the pair."""
        columns = self.column_table.lookup(column)
        users, items = tf.gather(self.row_factors, self.row_table.lookup(row)), tf.gather(self.column_factors, columns)
        scores = tf.where(_learned(users), tf.reduce_sum(users * items, axis=1), tf.gather(self.popularity, columns))
        return {"score": scores, "known": _learned(users) & _learned(items)}

    def from_history(self, column: tf.Tensor, top: tf.Tensor) -> Lists:
        """Each distinct item of a list counts as one typical interaction. Lists are padded with ""."""
        history = tf.sets.union(columns := self.column_table.lookup(column), columns)
        history = tf.RaggedTensor.from_value_rowids(
            history.values, history.indices[:, 0], tf.shape(column, tf.int64)[0]
        )
        weights = tf.ones_like(history.values, tf.float32)
        totals = weights * self._recommender.typical_total
        blank = tf.zeros([tf.shape(column)[0], self.row_factors.shape[1]])
        left_out = [_cells(history)] if self._recommender.config.exclude_seen else []
        return self._best(*self._scores(self._projected(blank, history, totals, weights)), left_out, self.banned, top)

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
        vectors = self._projected(tf.gather(self.row_factors, rows), history, totals, log_weight)
        left_out = [
            cells[: tf.where(wanted, tf.shape(cells)[0], 0)]
            for cells, wanted in ((_cells(history), exclude_log), (self._seen(rows), exclude_seen))
        ]
        banned = tf.concat([self.banned, self.column_table.lookup(never_recommend)], axis=0)
        return self._best(*self._scores(vectors), left_out, banned, top)

    def _seen(self, rows: tf.Tensor) -> tf.Tensor:
        places = tf.ragged.range(tf.gather(self.seen_offsets, rows), tf.gather(self.seen_offsets, rows + 1))
        return _cells(places.with_values(tf.cast(tf.gather(self.seen_columns, places.values), tf.int64)))

    def _projected(
        self, vectors: tf.Tensor, history: tf.RaggedTensor, totals: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        """The vectors, with each zero one solved for from its history, as `Interactions.problem` and `WALS` would."""
        recommender, identity = self._recommender, tf.eye(self.gramian.shape[0], dtype=tf.float64)
        settings, ridge = recommender.settings, recommender.ridge
        totals, weights = tf.cast(totals, tf.float64), tf.cast(weights, tf.float64)
        counted = tf.cast((totals != 0) & (tf.gather(self.column_norms, history.values) > 0), tf.float64)
        sizes = (tf.math.log1p(tf.abs(totals) / recommender.typical_total) / np.log(2)) ** settings.value_exponent
        extra = counted * weights * sizes
        pulls = (settings.unobserved_weight + extra) * weights * tf.cast(totals > 0, tf.float64)

        def solve(user: tf.Tensor) -> tf.Tensor:
            own = slice(history.row_splits[user], history.row_splits[user + 1])
            items = tf.cast(tf.gather(self.column_factors, history.values[own]), tf.float64)
            matrix = self.gramian + tf.matmul(items * extra[own][:, None], items, transpose_a=True)
            penalty = (
                ridge.regularization * ((tf.reduce_sum(counted[own]) + ridge.floor) / ridge.mean) ** ridge.exponent
            )
            penalty = tf.maximum(penalty, 1e-9 * tf.linalg.trace(matrix) + 1e-30)  # solvable without regularization
            target = tf.matmul(items, pulls[own][:, None], transpose_a=True)
            return tf.cast(
                tf.linalg.cholesky_solve(tf.linalg.cholesky(matrix + penalty * identity), target)[:, 0], tf.float32
            )

        users = tf.where(~_learned(vectors) & (history.row_lengths() > 0))
        solved = tf.map_fn(solve, users[:, 0], fn_output_signature=tf.TensorSpec([vectors.shape[1]], tf.float32))
        return tf.tensor_scatter_nd_update(vectors, users, solved)

    def _scores(self, vectors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Of every item, by popularity for a zero vector; and which vectors are not zero."""
        known = _learned(vectors)
        return tf.where(
            known[:, None], tf.matmul(vectors, self.column_factors, transpose_b=True), self.popularity
        ), known

    def _best(
        self, scores: tf.Tensor, known: tf.Tensor, left_out: list[tf.Tensor], banned: tf.Tensor, top: tf.Tensor
    ) -> Lists:
        scores += _forbid(tf.zeros_like(self.popularity), tf.convert_to_tensor(banned)[:, None])
        for cells in left_out:
            scores = _forbid(scores, cells)
        scores, columns = tf.math.top_k(scores, tf.clip_by_value(top, 0, self._unknown_column))
        filled = scores > -np.inf
        return {
            "column": tf.gather(self.column_ids, tf.where(filled, columns, self._unknown_column)),
            "score": tf.where(filled, scores, 0.0),
            "count": tf.math.count_nonzero(filled, axis=1),
            "known": known,
        }


class _Ids(tf.Module):
    def __init__(self, ids: Sequence[str], aliases: Mapping[str, str]) -> None:
        super().__init__()
        numbers = {name: number for number, name in enumerate(ids)}
        numbers |= {alias: numbers.get(name, len(ids)) for alias, name in aliases.items()}
        keys, values = np.array(list(numbers), object), np.fromiter(numbers.values(), np.int64)
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), len(ids))

    def lookup(self, ids: tf.Tensor) -> tf.Tensor:
        return self.table.lookup(tf.strings.strip(ids))


def _stored(array: np.ndarray) -> tf.Variable:
    return tf.Variable(array, trainable=False)


def _learned(vectors: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(vectors != 0, axis=1)


def _cells(lists: tf.RaggedTensor) -> tf.Tensor:
    return tf.stack([lists.value_rowids(), lists.values], axis=1)


def _forbid(scores: tf.Tensor, cells: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(scores, cells, tf.fill(tf.shape(cells)[:1], -np.inf))
