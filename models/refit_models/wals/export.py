"""A recommender as a SavedModel of plain TensorFlow ops, which takes and gives raw ids."""

from __future__ import annotations

import keyword
import re
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.wals.factors import save_factors
from refit_models.wals.training import Recommender, banned_mask

DEFAULT_TOP = 10
Lists = dict[str, tf.Tensor]


def export_recommender(recommender: Recommender, directory: str | Path) -> None:
    """Writes the SavedModel, with the factors beside it as plain arrays."""
    module = _Served(recommender)
    row, column = _input_names(recommender.config.row, recommender.config.column)
    rows, columns = tf.TensorSpec([None], tf.string, row), tf.TensorSpec([None], tf.string, column)
    top = tf.TensorSpec([], tf.int32, "top")

    def signature(method: Any, *inputs: tf.TensorSpec) -> Any:
        return tf.function(method, autograph=False).get_concrete_function(*inputs)

    signatures = {
        "serving_default": signature(module.from_examples, tf.TensorSpec([None], tf.string, "examples")),
        "recommend": signature(module.recommend, rows, top),
        "similar": signature(module.similar, columns, top),
        "score": signature(module.score, rows, columns),
        "recommend_from_history": signature(module.from_history, tf.TensorSpec([None, None], tf.string, column), top),
        "recommend_from_log": signature(
            module.from_log,
            tf.TensorSpec([None], tf.string, "row"),
            tf.TensorSpec([None], tf.int64, "log_offsets"),
            tf.TensorSpec([None], tf.string, "log_column"),
            tf.TensorSpec([None], tf.float32, "log_total"),
            tf.TensorSpec([None], tf.float32, "log_weight"),
            tf.TensorSpec([], tf.bool, "exclude_log"),
            tf.TensorSpec([], tf.bool, "exclude_seen"),
            tf.TensorSpec([None], tf.string, "never_recommend"),
            top,
        ),
    }
    save_factors(directory, recommender.rows, recommender.columns, recommender.config.shards)
    tf.saved_model.save(module, str(directory), signatures)


def _input_names(row: str, column: str) -> tuple[str, str]:
    """The columns' names as TensorFlow allows them; it folds their case inside the graph."""
    names = [re.sub(r"\W", "_", name, flags=re.ASCII) for name in (row, column)]
    usable = all(name[:1].isalpha() and not keyword.iskeyword(name) for name in names)
    distinct = len({"top", "self", *map(str.lower, names)}) == 4
    return (names[0], names[1]) if usable and distinct else ("row", "column")


class _Served(tf.Module):
    """One more row and column than the model has stand for unknown ids. Their factors are zero."""

    def __init__(self, recommender: Recommender) -> None:
        super().__init__()
        rows, columns, seen = recommender.rows, recommender.columns, recommender.seen
        self._recommender = recommender
        self._unknown_column = len(columns.ids)
        self.row_table, self.column_table = _table(rows.ids), _table(columns.ids)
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

    def from_examples(self, examples: tf.Tensor) -> Lists:
        name = self._recommender.config.row
        rows = tf.io.parse_example(examples, {name: tf.io.VarLenFeature(tf.string)})[name]
        first = tf.RaggedTensor.from_sparse(rows).to_tensor("", shape=[None, 1])[:, 0]
        return self.recommend(first, tf.constant(DEFAULT_TOP))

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


def _table(ids: Any) -> tf.lookup.StaticHashTable:
    entries = tf.lookup.KeyValueTensorInitializer(np.array(ids, object), np.arange(len(ids)), tf.string, tf.int64)
    return tf.lookup.StaticHashTable(entries, default_value=len(ids))


def _stored(array: np.ndarray) -> tf.Variable:
    return tf.Variable(array, trainable=False)


def _learned(vectors: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(vectors != 0, axis=1)


def _cells(lists: tf.RaggedTensor) -> tf.Tensor:
    return tf.stack([lists.value_rowids(), lists.values], axis=1)


def _forbid(scores: tf.Tensor, cells: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(scores, cells, tf.fill(tf.shape(cells)[:1], -np.inf))
