"""The factors of users who came after training, as `WALS.project_rows` finds them."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from refit_models.recommender.graph.tensors import Log, frozen, is_nonzero
from refit_models.wals.recommender import Recommender


class Projection(tf.Module):
    def __init__(self, recommender: Recommender) -> None:
        super().__init__()
        self._ridge, self._unobserved_weight = recommender.ridge, recommender.settings.unobserved_weight
        learned = recommender.columns.vectors[recommender.buyers > 0].astype(np.float64)
        self.gramian = frozen(self._unobserved_weight * (learned.T @ learned))

    def __call__(
        self, vectors: tf.Tensor, factors: tf.Variable, log: Log, is_entry: tf.Tensor, targets: tf.Tensor
    ) -> tf.Tensor:
        """`vectors`, [users, rank], with each zero one solved for from its entries and the items' `factors`.

        `is_entry` and `targets` go with the log, whose `weights` are what each entry adds to w₀.
        """
        ridge, identity = self._ridge, tf.eye(self.gramian.shape[0], dtype=tf.float64)
        counted = tf.cast(is_entry, tf.float64)
        weights = counted * tf.cast(log.weights, tf.float64)
        weighted_targets = counted * (self._unobserved_weight + weights) * tf.cast(targets, tf.float64)
        offsets = tf.searchsorted(log.lists, tf.range(tf.shape(vectors, tf.int64)[0] + 1))

        def solve(user: tf.Tensor) -> tf.Tensor:
            entries = slice(offsets[user], offsets[user + 1])
            items = tf.cast(tf.gather(factors, log.columns[entries]), tf.float64)  # [entries, rank]
            matrix = self.gramian + tf.matmul(items * weights[entries][:, None], items, transpose_a=True)
            frequency = (tf.reduce_sum(counted[entries]) + ridge.floor) / ridge.mean
            penalty = ridge.regularization * frequency**ridge.exponent
            penalty = tf.maximum(penalty, 1e-9 * tf.linalg.trace(matrix) + 1e-30)  # solvable without regularization
            right_side = tf.matmul(items, weighted_targets[entries][:, None], transpose_a=True)  # [rank, 1]
            solution = tf.linalg.cholesky_solve(tf.linalg.cholesky(matrix + penalty * identity), right_side)
            return tf.cast(solution[:, 0], tf.float32)

        users = tf.where(~is_nonzero(vectors) & (offsets[1:] > offsets[:-1]))
        solved = tf.map_fn(solve, users[:, 0], fn_output_signature=tf.TensorSpec([vectors.shape[1]], tf.float32))
        return tf.tensor_scatter_nd_update(vectors, users, solved)
