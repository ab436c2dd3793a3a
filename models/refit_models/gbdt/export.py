"""An ensemble as plain TensorFlow ops."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.gbdt.encoding import category_codes, padded_thresholds
from refit_models.gbdt.ensemble import Ensemble
from refit_models.gbdt.features import CATEGORY, CODES, MISSING
from refit_models.slots import SlotTensors

_CELLS = 2**17  # (row, tree) pairs walked at once; their temporaries stay in the cache
_CODES_AT_ONCE = 2**22


class EnsembleModule(tf.Module):
    """Maps the ensemble's `used_slots` to float32 raw scores [rows, outputs], as `Ensemble.predict_raw` does."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self._ensemble = lambda: ensemble  # hidden from tf.Module, which would wrap and track its containers

    def __call__(self, slots: SlotTensors) -> Any:
        return self._in_chunks(slots, _Walk.scores, self._ensemble().bias)

    def leaf_indices(self, slots: SlotTensors) -> Any:
        """Int32 [rows, trees], as `Ensemble.leaf_indices` gives them."""
        return self._in_chunks(slots, _Walk.leaf_indices, np.zeros_like(self._ensemble().forest.roots))

    def _in_chunks(self, slots: SlotTensors, answer: Callable[["_Walk", Any], Any], treeless: np.ndarray) -> Any:
        """Answers a few rows at a time. `treeless` has the form of a row's answer, and is it if there are no trees."""
        ensemble = self._ensemble()
        if not len(ensemble.forest):
            return tf.tile(treeless[None], [slots.rows, 1])
        codes = _Codes(ensemble, slots)
        walk, row_cells = (
            _Walk(ensemble, codes.column_of_feature),
            len(ensemble.forest) * ensemble.forest.values.shape[1],
        )
        size = max(1, min(_CELLS // row_cells, _CODES_AT_ONCE // len(ensemble.features)))
        chunks, shape = tf.maximum((slots.rows + size - 1) // size, 1), [None, len(treeless)]

        def step(chunk: Any, answers: Any) -> tuple[Any, Any]:
            rows = codes.of_rows(chunk * size, tf.minimum((chunk + 1) * size, slots.rows))
            return chunk + 1, answers.write(chunk, answer(walk, rows))

        answers = tf.TensorArray(treeless.dtype, chunks, infer_shape=False, element_shape=shape)
        _, answers = tf.while_loop(lambda chunk, _: chunk < chunks, step, (0, answers), parallel_iterations=4)
        return tf.ensure_shape(answers.concat(), shape)


class _Codes:
    """A batch's codes. Dense slots and categories are columns; features of one id stay entries until asked for."""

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
            columns.append(
                tf.maximum(tf.math.unsorted_segment_max(found, ids.indices[:, 0], slots.rows), MISSING)[None]
            )
        self._columns = tf.transpose(tf.concat(columns, 0))
        self._id_count = len(by_id)
        if len(by_id):
            self._cells, self._entry_codes = _entries(ensemble, by_id, slots)

    def of_rows(self, start: Any, stop: Any) -> Any:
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
    key = tf.concat(keys, 0)
    feature = tf.minimum(tf.searchsorted(features.keys, key, out_type=tf.int64), len(features) - 1)
    used = tf.where(tf.equal(tf.gather(features.keys, feature), key))[:, 0]
    cells, repeats = tf.unique(tf.gather(tf.concat(rows, 0) * len(features) + feature, used))
    sums = tf.math.unsorted_segment_sum(
        tf.cast(tf.gather(tf.concat(values, 0), used), tf.float64), repeats, tf.size(cells)
    )
    order = tf.argsort(cells)
    cells, value = tf.gather(cells, order), tf.cast(tf.gather(sums, order), tf.float32)

    # One search serves all features, among keys that ascend with the feature and then with the threshold.
    feature = cells % len(features)
    owners = np.repeat(np.arange(len(features)), np.diff(features.offsets))
    thresholds = _ascending(
        tf.constant(np.r_[owners, len(features)]), tf.constant(np.r_[features.points, 0], tf.float32)
    )
    below = tf.searchsorted(thresholds, _ascending(feature, value)) - tf.gather(
        features.offsets.astype(np.int32), feature
    )
    return cells, tf.where(tf.math.is_nan(value), MISSING, below + 1)


def _ascending(major: Any, minor: Any) -> Any:
    """An int64 that orders by `major` and then by the float32 `minor`."""
    bits = tf.bitcast(minor, tf.int32)
    return major * 2**32 + tf.cast(tf.where(bits < 0, tf.bitwise.bitwise_xor(bits, 0x7FFFFFFF), bits), tf.int64)


class _Walk:
    """Walks all trees at once, a level at a time."""

    def __init__(self, ensemble: Ensemble, column_of_feature: np.ndarray) -> None:
        forest = self._forest = ensemble.forest
        self._bias, self._width = ensemble.bias.astype(np.float64), len(column_of_feature)
        self._columns = tf.constant(column_of_feature[forest.features], tf.int32)
        self._children, self._values = tf.constant(forest.children), tf.constant(forest.values)
        # Many nodes ask the same question, so each distinct one is stored once, with a byte for each code.
        masks, questions = np.unique(forest.goes_right.view("V32").ravel(), return_inverse=True)
        self._goes_right = tf.constant(np.unpackbits(masks.view(np.uint8), bitorder="little"))
        self._questions = tf.constant(questions * CODES, tf.int32)

    def scores(self, codes: Any) -> Any:
        """Sums in float64 and rounds once, as the Python predictor does."""
        values = tf.cast(tf.gather(self._values, self._leaves(codes)), tf.float64)
        if self._forest.values.shape[1] == len(self._bias):
            return tf.cast(tf.reduce_sum(values, 0) + self._bias, tf.float32)
        sums = tf.math.unsorted_segment_sum(values[..., 0], self._forest.outputs, len(self._bias))
        return tf.cast(tf.transpose(sums) + self._bias, tf.float32)

    def leaf_indices(self, codes: Any) -> Any:
        return tf.transpose(self._leaves(codes)) - self._forest.roots

    def _leaves(self, codes: Any) -> Any:
        """From codes [rows, features] to nodes [trees, rows]."""
        row_starts, codes = tf.range(tf.shape(codes)[0])[None] * self._width, tf.reshape(codes, [-1])
        nodes = tf.constant(self._forest.roots[:, None])
        for _ in range(self._forest.depths.max()):
            code = tf.gather(codes, tf.gather(self._columns, nodes) + row_starts)
            right = tf.gather(self._goes_right, tf.gather(self._questions, nodes) + code)
            nodes = tf.gather(self._children, nodes) + tf.cast(right, tf.int32)
        return nodes
