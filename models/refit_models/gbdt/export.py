"""An ensemble as plain TensorFlow ops, for a SavedModel.

`EnsembleModule` finds each row's codes with `CodeTensors`, which equal those of `data.encoder`, and then its leaves
with one of three *traversals*. Each maps codes [rows, columns] to places [trees, rows] in its array `nodes`. TensorFlow
gathers single numbers slowly and whole rows of a matrix quickly, so the two that look up tables by code are the faster,
where those stay small.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.gbdt.data.encoder import category_codes, padded_thresholds
from refit_models.gbdt.data.features import CATEGORY, CODES, MISSING
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.gbdt.model.forest import Forest
from refit_models.slots import SlotTensors

_CELLS = 2**17  # (row, tree) pairs at once; their temporaries stay in the cache
_CODES_AT_ONCE = 2**22
_BITS_IN_A_WORD, _BITS_IN_A_BYTE = 64, 8
_MOST_BITMASK_FEATURES = 64
_MOST_BITMASK_BYTES = 2**25


class EnsembleModule(tf.Module):
    """Maps the ensemble's `used_slots` to float32 raw scores [rows, outputs], as `Ensemble.predict_raw` does."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self._ensemble = lambda: ensemble  # hidden from tf.Module, which would wrap and track its containers
        # Made once and outside any function, so that a SavedModel holds one copy of its tables for all its signatures.
        self._traversal = functools.cache(lambda columns: choose_traversal(ensemble, np.array(columns)))

    def __call__(self, slots: SlotTensors) -> Any:
        """The raw scores. It sums in float64 and rounds once, as the Python predictor does."""
        forest, bias = self._ensemble().forest, self._ensemble().bias

        def add_up(values: Any) -> Any:
            values = tf.cast(values, tf.float64)
            # `values` is [trees, rows, leaf width]. Either every tree adds to all outputs, or each to its own.
            if forest.values.shape[1] == len(bias):
                sums = tf.reduce_sum(values, 0)
            else:
                sums = tf.transpose(tf.math.unsorted_segment_sum(values[..., 0], forest.outputs, len(bias)))
            return tf.cast(sums + bias.astype(np.float64), tf.float32)

        return self._from_leaves(slots, forest.values, add_up, bias)

    def leaf_indices(self, slots: SlotTensors) -> Any:
        """Int32 [rows, trees], as `Ensemble.leaf_indices` gives them."""
        forest = self._ensemble().forest
        indices = np.arange(len(forest.children), dtype=np.int32) - forest.roots[forest.tree_of_node]
        return self._from_leaves(slots, indices, tf.transpose, np.zeros_like(forest.roots))

    def _from_leaves(
        self, slots: SlotTensors, by_node: np.ndarray, combine: Callable[[Any], Any], without_trees: np.ndarray
    ) -> Any:
        """Applies `combine` to the entries [trees, rows, ...] of `by_node` at the leaves, a few rows at a time.

        `without_trees` has the form of a row's result, and is the result if there are no trees.
        """
        ensemble = self._ensemble()
        if not len(ensemble.forest):
            return tf.tile(without_trees[None], [slots.rows, 1])
        codes = CodeTensors(ensemble, slots)
        with tf.init_scope():
            traversal = self._traversal(tuple(codes.column_of_feature))
        entries = tf.constant(by_node[traversal.nodes])
        cells_per_row = len(ensemble.forest) * by_node[0].size
        size = max(1, min(_CELLS // cells_per_row, _CODES_AT_ONCE // len(ensemble.features)))  # rows in a chunk
        chunks = tf.maximum((slots.rows + size - 1) // size, 1)  # rounded up
        shape = [None, len(without_trees)]

        def step(chunk: Any, results: Any) -> tuple[Any, Any]:
            leaves = traversal(codes.of_rows(chunk * size, tf.minimum((chunk + 1) * size, slots.rows)))
            return chunk + 1, results.write(chunk, combine(tf.gather(entries, leaves)))

        results = tf.TensorArray(without_trees.dtype, chunks, infer_shape=False, element_shape=shape)
        _, results = tf.while_loop(lambda chunk, _: chunk < chunks, step, (0, results), parallel_iterations=4)
        return tf.ensure_shape(results.concat(), shape)


class CodeTensors:
    """A batch's codes. Dense slots and categories are columns; features of one id stay entries until needed."""

    def __init__(self, ensemble: Ensemble, slots: SlotTensors) -> None:
        features, names = ensemble.features, ensemble.layout.names
        dense = np.flatnonzero(features.slots < len(ensemble.layout.dense))
        categories = np.flatnonzero(features.ids == CATEGORY)
        by_id = np.setdiff1d(np.arange(len(dense), len(features)), categories)
        self.column_of_feature = np.argsort(np.concatenate([dense, categories, by_id]))

        columns = [tf.zeros([0, slots.rows], tf.int32)]
        if len(dense):
            values = tf.stack([slots.dense[names[slot]] for slot in features.slots[dense]])
            below = tf.searchsorted(padded_thresholds(features, len(dense)), values, "left")
            columns.append(tf.where(tf.math.is_nan(values), MISSING, below + 1))
        for feature in categories:
            ids, table = slots.sparse_ints[names[features.slots[feature]]], category_codes(features.points_of(feature))
            found = tf.gather(table, tf.clip_by_value(ids.values + 1, 0, len(table) - 1))
            row_codes = tf.math.unsorted_segment_max(found, ids.indices[:, 0], slots.rows)  # negative without an id
            columns.append(tf.maximum(row_codes, MISSING)[None])
        self._columns = tf.transpose(tf.concat(columns, 0))
        self._id_count = len(by_id)
        if len(by_id):
            self._cells, self._entry_codes = _entries(ensemble, by_id, slots)

    def of_rows(self, start: Any, stop: Any) -> Any:
        """The codes of some rows, as int32 [rows, columns]. Feature f is in `column_of_feature[f]`."""
        columns = self._columns[start:stop]
        if not self._id_count:
            return columns
        bounds = tf.cast(tf.stack([start, stop]), tf.int64) * self._id_count
        first, last = tf.unstack(tf.searchsorted(self._cells, bounds), 2)
        cells = (self._cells[first:last] - bounds[0])[:, None]
        codes = tf.scatter_nd(cells, self._entry_codes[first:last], bounds[1:] - bounds[:1])
        return tf.concat([columns, tf.reshape(codes, [stop - start, self._id_count])], 1)


def _entries(ensemble: Ensemble, chosen: np.ndarray, slots: SlotTensors) -> tuple[Any, Any]:
    """The ascending cells `row · features + feature` of the chosen features that rows hold, and their codes."""
    features = ensemble.features.take(chosen)
    keys, rows, values = [], [], []
    for slot in np.unique(features.slots).tolist():
        name = ensemble.layout.names[slot]
        ids, weights = slots.sparse_floats[name] if name in slots.sparse_floats else (slots.sparse_ints[name], None)
        keys.append((slot << 32) + tf.clip_by_value(ids.values, -1, 2**31))
        rows.append(ids.indices[:, 0])
        values.append(tf.zeros_like(ids.values, tf.float32) if weights is None else weights.values)
    entry_keys, entry_rows, entry_values = tf.concat(keys, 0), tf.concat(rows, 0), tf.concat(values, 0)  # [entries]
    entry_features = tf.minimum(tf.searchsorted(features.keys, entry_keys, out_type=tf.int64), len(features) - 1)
    used = tf.where(tf.equal(tf.gather(features.keys, entry_features), entry_keys))[:, 0]

    # The values of an id that a row repeats add up.
    cells, cell_of_entry = tf.unique(tf.gather(entry_rows * len(features) + entry_features, used))
    used_values = tf.cast(tf.gather(entry_values, used), tf.float64)
    sums = tf.math.unsorted_segment_sum(used_values, cell_of_entry, tf.size(cells))
    order = tf.argsort(cells)
    cells, cell_values = tf.gather(cells, order), tf.cast(tf.gather(sums, order), tf.float32)

    # One search serves all features, among keys that ascend with the feature and then with the threshold.
    cell_features = cells % len(features)
    point_features = np.repeat(np.arange(len(features)), np.diff(features.offsets))
    threshold_keys = _ascending(  # with one more at the end, so that it is never empty
        tf.constant(np.r_[point_features, len(features)]), tf.constant(np.r_[features.points, 0], tf.float32)
    )
    places = tf.searchsorted(threshold_keys, _ascending(cell_features, cell_values))
    thresholds_below = places - tf.gather(features.offsets.astype(np.int32), cell_features)
    return cells, tf.where(tf.math.is_nan(cell_values), MISSING, thresholds_below + 1)


def _ascending(major: Any, minor: Any) -> Any:
    """An int64 that orders by `major` and then by the float32 `minor`."""
    bits = tf.bitcast(minor, tf.int32)
    ascending_bits = tf.where(bits < 0, tf.bitwise.bitwise_xor(bits, 0x7FFFFFFF), bits)
    return major * 2**32 + tf.cast(ascending_bits, tf.int64)


class LevelTraversal:
    """The traversal that suits any forest. It walks down all trees at once, a level at a time."""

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
    """A traversal for trees of up to 64 leaves, in which a word for each tree has a bit for each leaf.

    Each feature's code clears the bits of the leaves that it rules out, which leaves one.
    """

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
    """A traversal for trees that ask one question at each level. A byte holds the answers, and so names the leaf."""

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
    """For each tree, one of these nodes that has a split, or a leaf if none has."""
    return level[np.arange(len(forest)), forest.is_split[level].argmax(axis=1)]


def choose_traversal(
    ensemble: Ensemble, column_of_feature: np.ndarray
) -> LevelTraversal | BitmaskTraversal | ObliviousTraversal:
    """The fastest traversal that suits the ensemble."""
    forest, sizes = ensemble.forest, ensemble.features.sizes
    if len(sizes) <= _MOST_BITMASK_FEATURES and ObliviousTraversal.suits(forest):
        return ObliviousTraversal(forest, sizes, column_of_feature)
    most_leaves = np.bincount(forest.tree_of_node[~forest.is_split]).max()
    table_bytes = 8 * (sizes + 1).sum() * len(forest)
    if most_leaves <= _BITS_IN_A_WORD and len(sizes) <= _MOST_BITMASK_FEATURES and table_bytes <= _MOST_BITMASK_BYTES:
        return BitmaskTraversal(forest, sizes, column_of_feature)
    return LevelTraversal(forest, column_of_feature)
