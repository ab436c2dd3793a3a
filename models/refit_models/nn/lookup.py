"""The layer that turns ids into vectors and trains the embedding tables, and its back end for one CPU or GPU.

The tables lie outside the gradient tape, as on a TPU, where other hardware holds them. So a step has three calls,
whatever the back end:

    lookup.enqueue(ids, weights, training=True)     once, on the host
    vectors = lookup.dequeue()                      on each replica
    lookup.apply_gradients(gradients_of_vectors)    on each replica

An *entry* is one id in one row of a batch.
"""

import abc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.nn.tables import Combiner, EmbeddingConfigSpec, Feature, Rate

Ids = Mapping[str, tf.SparseTensor]  # by feature; [rows, longest row]
Weights = Mapping[str, tf.SparseTensor]  # for the weighted features only, with the indices of their ids


class Lookup(abc.ABC):
    """The base class of the back ends. It holds a spec's tables and their optimizer's state.

    Every back end saves these as TensorFlow's `TPUEmbedding` does, so their checkpoints are alike in every name.
    """

    variables: dict[str, Any]
    """The tables and their slots, by name. A back end that keeps them in an engine overrides `read` and `write`."""
    _strategy: Any = None

    def __init__(self, spec: EmbeddingConfigSpec, rate: Rate | None = None) -> None:
        self.spec = spec
        self._rate = rate or (lambda: spec.optimizer.rate)
        self.engine = tf.tpu.experimental.embedding.TPUEmbedding(spec.feature_configs(rate), spec.tpu_optimizer(rate))

    def enqueue(self, ids: Mapping[str, Any], weights: Mapping[str, Any], training: bool) -> None:
        """Starts a step. With `training`, `apply_gradients` must end it.

        A feature's ids are sparse, ragged or dense. Dense ones are `[rows]` or `[rows, ids]`, with -1 for none.
        Its weights have the same form.
        """
        self._enqueue(
            {name: self._as_sparse_by_replica(given, given) for name, given in ids.items()},
            {
                name: self._as_sparse_by_replica(ids[name], given)
                for name, given in weights.items()
                if given is not None
            },
            training,
        )

    def _as_sparse_by_replica(self, ids: Any, values: Any) -> Any:
        """Applies `_as_sparse` to each replica's value, where there are several."""
        if not isinstance(ids, tf.distribute.DistributedValues):
            return _as_sparse(ids, values)
        pairs = zip(*map(self._strategy.experimental_local_results, (ids, values)), strict=True)
        parts = [_as_sparse(*pair) for pair in pairs]
        return self._strategy.experimental_distribute_values_from_function(
            lambda context: parts[context.replica_id_in_sync_group]
        )

    @abc.abstractmethod
    def _enqueue(self, ids: Ids, weights: Weights, training: bool) -> None:
        """Keeps the step's ids and weights, which are sparse by now, for `dequeue` and `apply_gradients`."""

    @abc.abstractmethod
    def dequeue(self) -> dict[str, tf.Tensor]:
        """Returns this replica's vectors by feature, in the shapes of `look_up`."""

    @abc.abstractmethod
    def apply_gradients(self, gradients: Mapping[str, tf.Tensor]) -> None:
        """Updates the rows that the step read, given the gradients of what `dequeue` returned."""

    def read(self, slots: bool = False) -> dict[str, np.ndarray]:
        """Returns copies of the tables (`tbl_NAME`) and, if asked, of their optimizer slots (`tbl_NAME/SLOT`)."""
        names = self.variables if slots else [table.table_name for table in self.spec.tables.values()]
        return {name: self.variables[name].numpy() for name in names}

    def write(self, values: Mapping[str, np.ndarray]) -> None:
        """Sets the variables of these names."""
        for name, value in values.items():
            self.variables[name].assign(value)

    def save(self, prefix: str | Path) -> None:
        """Writes a TensorFlow checkpoint, with the tables under `embedding`."""
        tf.train.Checkpoint(embedding=self.engine).write(str(prefix), _own_disk())

    def restore(self, prefix: str | Path) -> None:
        """Reads such a checkpoint, from any back end or from TensorFlow's own embedding objects."""
        status = tf.train.Checkpoint(embedding=self.engine).read(str(prefix), _own_disk())
        status.expect_partial().assert_existing_objects_matched()


def _own_disk() -> tf.train.CheckpointOptions:
    """Has this process read and write a checkpoint. Otherwise each variable's host does, and a pod's lack our files.

    See `experimental_io_device` in tensorflow/python/checkpoint/checkpoint_options.py.
    """
    return tf.train.CheckpointOptions(experimental_io_device="/job:localhost")


class SparseLookup(Lookup):
    """The back end for one CPU or GPU. A step reads and writes only the rows that its batch names."""

    def __init__(self, spec: EmbeddingConfigSpec, rate: Rate | None = None) -> None:
        super().__init__(spec, rate)
        self.engine.build()
        # The engine's own variables are trained, so that `save` writes a checkpoint that a TPU can restore.
        children = tf.train.TrackableView.children(self.engine)
        self.variables = {name: child for name, child in children.items() if name.startswith("tbl_")}

    def _enqueue(self, ids: Ids, weights: Weights, training: bool) -> None:
        self._inputs = [(feature, ids[feature.name], weights.get(feature.name)) for feature in self.spec.features]

    def dequeue(self) -> dict[str, tf.Tensor]:
        return {
            feature.name: look_up(self.variables[feature.table.table_name], feature, ids, weights)
            for feature, ids, weights in self._inputs
        }

    def apply_gradients(self, gradients: Mapping[str, tf.Tensor]) -> None:
        for name, (rows, gradient) in self.row_gradients(gradients).items():
            self.update(name, rows, gradient)

    def row_gradients(self, gradients: Mapping[str, tf.Tensor]) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
        """Returns, by `tbl_` name, the distinct rows that the step read and their gradients, `[rows, dimension]`."""
        by_table = {}
        for table in self.spec.tables.values():
            parts = [
                _entry_gradients(gradients[feature.name], feature, ids, weights)
                for feature, ids, weights in self._inputs
                if feature.table == table
            ]
            entry_ids = tf.concat([ids for ids, _ in parts], 0)
            entry_gradients = tf.concat([gradient for _, gradient in parts], 0)
            # An id gets one update from the sum of its gradients, as with the TPU's gradient accumulation.
            rows, row_of_entry = tf.unique(entry_ids)
            by_table[table.table_name] = (
                rows,
                tf.math.unsorted_segment_sum(entry_gradients, row_of_entry, tf.size(rows)),
            )
        return by_table

    def update(self, name: str, rows: tf.Tensor, gradient: tf.Tensor) -> None:
        """Applies the optimizer to these distinct rows of a table."""

        def state(slot: str) -> tf.Tensor:
            return tf.gather(self.variables[name + slot], rows)

        for slot, values in updated_rows(self.spec, self._rate(), state, gradient).items():
            self.variables[name + slot].scatter_nd_update(rows[:, None], values)


def look_up(table: tf.Variable, feature: Feature, ids: tf.SparseTensor, weights: tf.SparseTensor | None) -> tf.Tensor:
    """Returns a feature's combined vector for each row of a batch. A row without ids gives zeros.

    The result is `[rows, dimension]`, or `[rows, length, dimension]` for a sequence, whose vectors are not combined.
    """
    rows, dimension, length = ids.dense_shape[0], feature.table.dimension, feature.max_sequence_length
    if length:
        ids = truncated(ids, length)
        return tf.scatter_nd(ids.indices, tf.gather(table, ids.values), [rows, length, dimension])
    vectors = tf.gather(table, ids.values)  # [entries, dimension]
    if (factors := combiner_weights(ids, weights, feature.table.combiner)) is not None:
        vectors *= factors[:, None]
    return tf.math.unsorted_segment_sum(vectors, ids.indices[:, 0], rows)


def combiner_weights(ids: tf.SparseTensor, weights: tf.SparseTensor | None, combiner: Combiner) -> tf.Tensor | None:
    """Returns the factor of each entry's vector in its row's combination, `[entries]`. None stands for ones.

    For an entry of weight w, that is w for `sum`, w/Σw for `mean` and w/√Σw² for `sqrtn`, with sums over its row.
    """
    if combiner == "sum":
        return None if weights is None else weights.values
    # As in TensorFlow's serving lookup, only a sum takes weights below zero.
    values = tf.ones_like(ids.values, tf.float32) if weights is None else tf.nn.relu(weights.values)
    entry_rows, row_count = ids.indices[:, 0], ids.dense_shape[0]
    if combiner == "mean":
        divisors = tf.math.unsorted_segment_sum(values, entry_rows, row_count)
    else:
        divisors = tf.sqrt(tf.math.unsorted_segment_sum(values**2, entry_rows, row_count))
    return tf.math.divide_no_nan(values, tf.gather(divisors, entry_rows))


def updated_rows(
    spec: EmbeddingConfigSpec, rate: Any, state: Callable[[str], tf.Tensor], gradient: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Applies the tables' optimizer to some rows, and returns their new values by the suffix of the variable's name.

    The suffix is `""` for the table and `/SLOT` for a slot. `state` gives the present values for a suffix.

    θ ← clip(θ − η·u), where u is

    SGD:      g
    Adagrad:  g/√a          after a ← a + g²
    Adam:     m/√(v + ε²)   after m ← β₁m + (1 − β₁)g and v ← β₂v + (1 − β₂)g², with no bias correction
    """
    optimizer, update, slots = spec.optimizer, gradient, {}
    if optimizer.name == "adagrad":
        slots["/accumulators"] = state("/accumulators") + tf.square(gradient)
        update = gradient * tf.math.rsqrt(slots["/accumulators"])
    elif optimizer.name == "adam":
        slots["/momenta"] = optimizer.beta_1 * state("/momenta") + (1 - optimizer.beta_1) * gradient
        slots["/velocities"] = optimizer.beta_2 * state("/velocities") + (1 - optimizer.beta_2) * tf.square(gradient)
        update = slots["/momenta"] * tf.math.rsqrt(slots["/velocities"] + optimizer.epsilon**2)
    values, limit = state("") - rate * update, spec.clipping_limit
    return slots | {"": tf.clip_by_value(values, -limit, limit) if limit else values}


def truncated(ids: tf.SparseTensor, length: int) -> tf.SparseTensor:
    """Keeps the first `length` ids of each row."""
    return tf.sparse.retain(ids, ids.indices[:, 1] < length)


def pad_rows(values: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """Pads `[rows, ...]` to `[rows + count, ...]`, with zeros in the new rows."""
    later_axes = [[0, 0]] * (values.shape.rank - 1)
    return tf.pad(values, [[0, count], *later_axes])


def _entry_gradients(
    gradient: tf.Tensor, feature: Feature, ids: tf.SparseTensor, weights: tf.SparseTensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The transpose of `look_up`: the ids that it read, `[entries]`, and their gradients, `[entries, dimension]`."""
    if feature.max_sequence_length:
        ids = truncated(ids, feature.max_sequence_length)
        return ids.values, tf.gather_nd(gradient, ids.indices)
    entries = tf.gather(gradient, ids.indices[:, 0])
    factors = combiner_weights(ids, weights, feature.table.combiner)
    return ids.values, entries if factors is None else entries * factors[:, None]


def _as_sparse(ids: Any, values: Any) -> tf.SparseTensor:
    """Returns `values`, which are the ids or their weights, as a sparse tensor of the places that hold an id."""
    if isinstance(ids, tf.SparseTensor):
        return values
    if isinstance(ids, tf.RaggedTensor):
        return values.to_sparse()
    ids, values = tf.convert_to_tensor(ids), tf.convert_to_tensor(values)
    if ids.shape.rank == 1:
        ids, values = ids[:, None], values[:, None]
    places = tf.where(ids >= 0)
    shape = ids.shape.as_list() if ids.shape.is_fully_defined() else tf.shape(ids, tf.int64)
    dtype = tf.int64 if values.dtype.is_integer else tf.float32
    return tf.SparseTensor(places, tf.cast(tf.gather_nd(values, places), dtype), shape)
