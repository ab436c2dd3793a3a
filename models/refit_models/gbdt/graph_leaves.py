"""Two ways to find each row's leaves in TensorFlow ops.

Both map codes [rows, columns] to places [trees, rows] in their array `nodes`. TensorFlow gathers single numbers slowly
and whole lines quickly, so the sieve is the faster, where its tables stay small.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.gbdt.ensemble import Ensemble
from refit_models.gbdt.features import CODES
from refit_models.gbdt.forest import Forest

_MOST_SIEVE_FEATURES = 64
_MOST_SIEVE_BYTES = 2**25


class Walk:
    """Walks all trees at once, a level at a time."""

    def __init__(self, forest: Forest, column_of_feature: np.ndarray) -> None:
        self.nodes = np.arange(len(forest.children))
        self._forest, self._width = forest, len(column_of_feature)
        self._columns, self._children = (
            tf.constant(column_of_feature[forest.features], tf.int32),
            tf.constant(forest.children),
        )
        # Many nodes ask the same question, so each distinct one is stored once, with a byte for each code.
        masks, questions = np.unique(forest.goes_right.view("V32").ravel(), return_inverse=True)
        self._goes_right = tf.constant(np.unpackbits(masks.view(np.uint8), bitorder="little"))
        self._questions = tf.constant(questions * CODES, tf.int32)

    def __call__(self, codes: Any) -> Any:
        row_starts, codes = tf.range(tf.shape(codes)[0])[None] * self._width, tf.reshape(codes, [-1])
        nodes = tf.constant(self._forest.roots[:, None])
        for _ in range(self._forest.depths.max()):
            code = tf.gather(codes, tf.gather(self._columns, nodes) + row_starts)
            right = tf.gather(self._goes_right, tf.gather(self._questions, nodes) + code)
            nodes = tf.gather(self._children, nodes) + tf.cast(right, tf.int32)
        return nodes


class Sieve:
    """A word for each tree has a bit for each leaf. Each feature's code clears those that it rules out, leaving one."""

    def __init__(self, forest: Forest, sizes: np.ndarray, column_of_feature: np.ndarray) -> None:
        self.nodes, splits, trees = (
            np.flatnonzero(~forest.is_split),
            np.flatnonzero(forest.is_split),
            forest.tree_of_node,
        )
        self._first_leaves = np.searchsorted(self.nodes, forest.roots).astype(np.int32)
        leaves_under = np.zeros(len(trees), np.int64)
        leaves_under[self.nodes] = np.int64(1) << (np.arange(len(self.nodes)) - self._first_leaves[trees[self.nodes]])
        for _ in range(forest.depths.max()):
            leaves_under[splits] = leaves_under[forest.children[splits]] | leaves_under[forest.children[splits] + 1]
        self._all_leaves = leaves_under[forest.roots]

        self._tables = {}
        for feature, (size, column) in enumerate(zip(sizes.tolist(), column_of_feature.tolist(), strict=True)):
            asking = splits[forest.features[splits] == feature]
            right = np.unpackbits(forest.goes_right[asking], 1, size + 1, "little")
            ruled_out = leaves_under[forest.children[asking, None] + 1 - right]
            askers, firsts = np.unique(trees[asking], return_index=True)
            table = np.full((size + 1, len(forest)), -1, np.int64)
            table[:, askers] = ~np.bitwise_or.reduceat(ruled_out, firsts).T
            self._tables[column] = tf.constant(table)

    def __call__(self, codes: Any) -> Any:
        words, columns = self._all_leaves, tf.unstack(codes, len(self._tables), axis=1)
        for column, table in self._tables.items():
            words = tf.bitwise.bitwise_and(tf.gather(table, columns[column]), words)
        return tf.cast(tf.transpose(tf.raw_ops.PopulationCount(x=words - 1)), tf.int32) + self._first_leaves[:, None]


def leaf_finder(ensemble: Ensemble, column_of_feature: np.ndarray) -> Walk | Sieve:
    forest, sizes = ensemble.forest, ensemble.features.sizes
    most_leaves = np.bincount(forest.tree_of_node[~forest.is_split]).max()
    if (
        most_leaves <= 64
        and len(sizes) <= _MOST_SIEVE_FEATURES
        and 8 * (sizes + 1).sum() * len(forest) <= _MOST_SIEVE_BYTES
    ):
        return Sieve(forest, sizes, column_of_feature)
    return Walk(forest, column_of_feature)
