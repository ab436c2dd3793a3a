"""Three ways to find each row's leaves in TensorFlow ops.

All map codes [rows, columns] to places [trees, rows] in their array `nodes`. TensorFlow gathers single numbers slowly
and whole rows of a matrix quickly, so bitmasks are the faster, where their tables stay small.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.gbdt.data.features import CODES
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.gbdt.model.forest import Forest

_BITS_IN_A_WORD, _BITS_IN_A_BYTE = 64, 8
_MOST_BITMASK_FEATURES = 64
_MOST_BITMASK_BYTES = 2**25


class LevelTraversal:
    """Walks all trees at once, a level at a time."""

    def __init__(self, forest: Forest, column_of_feature: np.ndarray) -> None:
        self.nodes = np.arange(len(forest.children))
        self._forest, self._width = forest, len(column_of_feature)
        self._columns = tf.constant(column_of_feature[forest.features], tf.int32)
        self._children = tf.constant(forest.children)
        # Many nodes have the same 32-byte mask, so each distinct one is stored once, with a byte for each code.
        masks, mask_of_node = np.unique(forest.goes_right.view("V32").ravel(), return_inverse=True)
        self._goes_right = tf.constant(np.unpackbits(masks.view(np.uint8), bitorder="little"))  # [masks · CODES]
        self._mask_starts = tf.constant(mask_of_node * CODES, tf.int32)

    def __call__(self, codes: Any) -> Any:
        row_starts, codes = tf.range(tf.shape(codes)[0])[None] * self._width, tf.reshape(codes, [-1])
        nodes = tf.constant(self._forest.roots[:, None])
        for _ in range(self._forest.depths.max()):
            code = tf.gather(codes, tf.gather(self._columns, nodes) + row_starts)
            right = tf.gather(self._goes_right, tf.gather(self._mask_starts, nodes) + code)
            nodes = tf.gather(self._children, nodes) + tf.cast(right, tf.int32)
        return nodes


class BitmaskTraversal:
    """A word for each tree has a bit for each leaf. Each feature's code clears those that it rules out, leaving one."""

    def __init__(self, forest: Forest, sizes: np.ndarray, column_of_feature: np.ndarray) -> None:
        self.nodes = np.flatnonzero(~forest.is_split)
        splits, trees = np.flatnonzero(forest.is_split), forest.tree_of_node
        self._first_leaves = np.searchsorted(self.nodes, forest.roots).astype(np.int32)
        leaf_numbers = np.arange(len(self.nodes)) - self._first_leaves[trees[self.nodes]]  # within each tree
        leaves_under = np.zeros(len(trees), np.int64)  # [nodes], a bit for each leaf
        leaves_under[self.nodes] = np.int64(1) << leaf_numbers
        for _ in range(forest.depths.max()):
            leaves_under[splits] = leaves_under[forest.children[splits]] | leaves_under[forest.children[splits] + 1]
        self._all_leaves = leaves_under[forest.roots]

        self._tables = {}
        for feature, (size, column) in enumerate(zip(sizes.tolist(), column_of_feature.tolist(), strict=True)):
            own_splits = splits[forest.features[splits] == feature]
            goes_right = np.unpackbits(forest.goes_right[own_splits], axis=1, count=size + 1, bitorder="little")
            other_child = forest.children[own_splits, None] + 1 - goes_right  # [splits, codes]
            own_trees, first_splits = np.unique(trees[own_splits], return_index=True)
            ruled_out = np.bitwise_or.reduceat(leaves_under[other_child], first_splits)  # [own trees, codes]
            table = np.full((size + 1, len(forest)), -1, np.int64)  # [codes, trees]; -1 has every bit set
            table[:, own_trees] = ~ruled_out.T
            self._tables[column] = tf.constant(table)

    def __call__(self, codes: Any) -> Any:
        words, columns = self._all_leaves, tf.unstack(codes, len(self._tables), axis=1)
        for column, table in self._tables.items():
            words = tf.bitwise.bitwise_and(tf.gather(table, columns[column]), words)  # [rows, trees]
        leaf_numbers = tf.raw_ops.PopulationCount(x=words - 1)  # 2ⁿ − 1 has n bits set
        return tf.cast(tf.transpose(leaf_numbers), tf.int32) + self._first_leaves[:, None]


class ObliviousTraversal:
    """Where each level of a tree asks one question, a byte holds the answers, and so names the leaf."""

    def __init__(self, forest: Forest, sizes: np.ndarray, column_of_feature: np.ndarray) -> None:
        *levels, leaves = _paths(forest)
        self.nodes, self._first_leaves = leaves.ravel(), np.arange(0, leaves.size, leaves.shape[1], dtype=np.int32)
        tables = np.zeros((len(sizes), CODES, len(forest)), np.uint8)
        for bit, level in enumerate(reversed(levels)):
            asking = _a_split_of(level, forest)
            goes_right = np.unpackbits(forest.goes_right[asking], axis=1, bitorder="little")  # [trees, codes]
            tables[forest.features[asking], :, np.arange(len(forest))] |= goes_right << np.uint8(bit)
        self._tables = {
            column: tf.constant(table[: size + 1])
            for column, table, size in zip(column_of_feature.tolist(), tables, sizes.tolist(), strict=True)
        }

    @staticmethod
    def suits(forest: Forest) -> bool:
        def asks_one_question(level: np.ndarray) -> bool:
            asking = _a_split_of(level, forest)[:, None]
            same_mask = np.all(forest.goes_right[level] == forest.goes_right[asking], axis=2)
            is_same = same_mask & (forest.features[level] == forest.features[asking])
            return bool(np.all(is_same | ~forest.is_split[level]))

        return 0 < forest.depths.max() <= _BITS_IN_A_BYTE and all(map(asks_one_question, _paths(forest)[:-1]))

    def __call__(self, codes: Any) -> Any:
        columns = tf.unstack(codes, len(self._tables), axis=1)
        parts = (tf.gather(table, columns[column]) for column, table in self._tables.items())  # [rows, trees]
        answers = functools.reduce(tf.bitwise.bitwise_or, parts)
        return tf.cast(tf.transpose(answers), tf.int32) + self._first_leaves[:, None]


def _paths(forest: Forest) -> list[np.ndarray]:
    """For each depth d from 0, [trees, 2ᵈ]: the node that each series of answers leads to."""
    levels = [forest.roots[:, None]]
    for _ in range(forest.depths.max()):
        left = forest.children[levels[-1]]
        levels.append(np.stack([left, left + forest.is_split[levels[-1]]], axis=2).reshape(len(forest), -1))
    return levels


def _a_split_of(level: np.ndarray, forest: Forest) -> np.ndarray:
    """[trees]; a leaf for a tree that has no split among these nodes."""
    return level[np.arange(len(forest)), forest.is_split[level].argmax(axis=1)]


def choose_traversal(
    ensemble: Ensemble, column_of_feature: np.ndarray
) -> LevelTraversal | BitmaskTraversal | ObliviousTraversal:
    forest, sizes = ensemble.forest, ensemble.features.sizes
    if len(sizes) <= _MOST_BITMASK_FEATURES and ObliviousTraversal.suits(forest):
        return ObliviousTraversal(forest, sizes, column_of_feature)
    most_leaves = np.bincount(forest.tree_of_node[~forest.is_split]).max()
    table_bytes = 8 * (sizes + 1).sum() * len(forest)
    if most_leaves <= _BITS_IN_A_WORD and len(sizes) <= _MOST_BITMASK_FEATURES and table_bytes <= _MOST_BITMASK_BYTES:
        return BitmaskTraversal(forest, sizes, column_of_feature)
    return LevelTraversal(forest, column_of_feature)
