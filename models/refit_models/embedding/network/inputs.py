"""From slots to what the lookup and the network take. Training and the export run this same graph."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from refit_models.embedding.network.architecture import CROSSES, WIDE
from refit_models.embedding.network.model import EmbeddingModel
from refit_models.embedding.tables.keys import rows_of
from refit_models.embedding.tables.lookup import combiner_weights
from refit_models.slots import SlotLayout, SlotRows, SlotTensors

_LARGEST_WEIGHT = 100.0  # in units of the slot's scale; an infinite weight would make every output NaN


class NetworkInputs(NamedTuple):
    numbers: tf.Tensor  # [rows, numeric columns]; NaN is missing
    ids: dict[str, tf.SparseTensor]  # table rows, by feature
    weights: dict[str, tf.SparseTensor]


class InputEncoder(tf.Module):
    """Maps slot ids to table rows, scales their weights, and adds the ids of the wide part and of the crosses."""

    def __init__(self, model: EmbeddingModel) -> None:
        super().__init__()
        architecture = model.architecture
        self._architecture = architecture
        crossed = sorted({name for cross in architecture.crosses for name in cross})
        numbers = architecture.layout.numbers
        # Variables, because constants as long as a vocabulary would be copied into every traced graph.
        self._rows = [
            tf.Variable(rows_of(model.slot_keys[feature.name], model.table_keys[feature.table.name]), trainable=False)
            for feature in architecture.embedded
        ]
        self._keys = {
            name: tf.Variable(model.slot_keys[name], trainable=False) for name in crossed if name not in numbers
        }
        self._edges = {name: model.numbers.bin_starts(numbers.index(name)) for name in crossed if name in numbers}

    def __call__(self, slots: SlotTensors) -> NetworkInputs:
        architecture = self._architecture
        numbers = {name: slots.number(name) for name in architecture.layout.numbers}
        slot_ids = slots.sparse_ints | {name: ids for name, (ids, _) in slots.sparse_floats.items()}
        ids, weights = {}, {}
        for feature, rows in zip(architecture.embedded, self._rows, strict=True):
            name = feature.name
            ids[name] = slot_ids[name].with_values(tf.gather(rows, slot_ids[name].values))
            if name in architecture.weight_scales:
                scaled = slots.sparse_floats[name][1].values / architecture.weight_scales[name]
                weights[name] = ids[name].with_values(tf.clip_by_value(scaled, -_LARGEST_WEIGHT, _LARGEST_WEIGHT))
        if ids:
            ids[WIDE], weights[WIDE] = self._wide(ids, weights)
        if architecture.crosses:
            ids[CROSSES] = self._crosses(slot_ids, numbers)
        matrix = tf.stack(list(numbers.values()), 1) if numbers else tf.zeros([slots.rows, 0])
        return NetworkInputs(matrix, ids, weights)

    def _wide(
        self, ids: dict[str, tf.SparseTensor], weights: dict[str, tf.SparseTensor]
    ) -> tuple[tf.SparseTensor, tf.SparseTensor]:
        """Every column's ids side by side, so that one lookup sums all linear weights."""
        parts, factors = [], []
        wide_rows = self._architecture.wide_rows
        for feature in self._architecture.embedded:
            rows = ids[feature.name]
            parts.append(rows.with_values(rows.values + wide_rows[feature.name].start))
            factor = combiner_weights(rows, weights.get(feature.name), feature.table.combiner)
            factors.append(rows.with_values(tf.ones_like(rows.values, tf.float32) if factor is None else factor))
        return tf.sparse.concat(1, parts), tf.sparse.concat(1, factors)

    def _crosses(self, slot_ids: dict[str, tf.SparseTensor], numbers: dict[str, tf.Tensor]) -> tf.SparseTensor:
        """Hashes keys and not slot ids, so that a combination keeps its bucket from one version to the next."""
        values = {
            name: slot_ids[name].with_values(tf.gather(keys, slot_ids[name].values))
            for name, keys in self._keys.items()
        }
        for name, edges in self._edges.items():
            is_above_edge = numbers[name][:, None] > edges  # [rows, edges]
            bins = tf.reduce_sum(tf.cast(is_above_edge, tf.int64), 1)
            values[name] = tf.where(tf.math.is_nan(numbers[name]), tf.constant(-1, tf.int64), bins)[:, None]
        buckets = self._architecture.spec.tables[CROSSES].vocabulary_size
        crossed = [
            tf.sparse.cross_hashed([values[name] for name in cross], buckets, hash_key=index + 1)
            for index, cross in enumerate(self._architecture.crosses)
        ]
        return tf.sparse.concat(1, crossed)


def slot_arrays(rows: SlotRows) -> tuple[Any, ...]:
    """The rows as arguments of a `tf.function` with the signature `slot_signature`."""
    sparse = []
    for slot in rows.sparse_floats + rows.sparse_ints:
        lengths = np.diff(slot.offsets)
        entry_rows = np.repeat(np.arange(len(rows)), lengths)
        position_in_row = np.arange(len(entry_rows)) - slot.offsets[entry_rows]
        indices = np.stack([entry_rows, position_in_row], 1)  # [entries, 2]
        shape = np.array([len(rows), lengths.max(initial=0)])
        sparse.append((indices, slot.ids.astype(np.int64), shape))
    return rows.dense, tuple(sparse), tuple(slot.values for slot in rows.sparse_floats)


def slot_signature(layout: SlotLayout) -> tuple[Any, ...]:
    """The dense matrix; the indices, ids and shape of each sparse slot; and the values of each sparse float."""
    sparse_parts = tf.TensorSpec([None, 2], tf.int64), tf.TensorSpec([None], tf.int64), tf.TensorSpec([2], tf.int64)
    return (
        tf.TensorSpec([None, len(layout.dense)]),
        tuple(sparse_parts for _ in layout.sparse_floats + layout.sparse_ints),
        tuple(tf.TensorSpec([None]) for _ in layout.sparse_floats),
    )


def slot_tensors(layout: SlotLayout, arrays: tuple[Any, ...]) -> SlotTensors:
    """The inverse of `slot_arrays`, inside the graph."""
    dense, sparse, values = arrays
    slots = layout.sparse_floats + layout.sparse_ints
    ids = {slot.name: tf.SparseTensor(*parts) for slot, parts in zip(slots, sparse, strict=True)}
    return SlotTensors(
        tf.shape(dense)[0],
        dict(zip(layout.dense, tf.unstack(dense, axis=1) if layout.dense else [], strict=True)),
        {
            slot.name: (ids[slot.name], ids[slot.name].with_values(slot_values))
            for slot, slot_values in zip(layout.sparse_floats, values, strict=True)
        },
        {slot.name: ids[slot.name] for slot in layout.sparse_ints},
    )
