"""The codes of an ensemble's features, in TensorFlow ops. They equal those of `data.encoding`."""

from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.gbdt.data.encoding import category_codes, padded_thresholds
from refit_models.gbdt.data.features import CATEGORY, MISSING
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.slots import SlotTensors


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
        """Int32 [rows, columns]. Feature f is in `column_of_feature[f]`."""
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
