"""The lookup's back ends for a step that runs on several replicas.

| Back end           | Hardware                                  | The tables are                     |
| ------------------ | ----------------------------------------- | ---------------------------------- |
| `ReplicatedLookup` | Several GPUs, or a TPU without an engine  | whole on every replica             |
| `SparseCoreLookup` | TPUs from v5p on, with the second engine  | sharded over the SparseCores       |
| `TPULookup`        | TPUs up to v4, with the first engine      | sharded over the engine's memories |

An *engine* is the part of a TPU that holds and updates embedding tables.
"""

import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from refit_models.nn.lookup import (
    Ids,
    Lookup,
    SparseLookup,
    Weights,
    combiner_weights,
    pad_rows,
    truncated,
    updated_rows,
)
from refit_models.nn.tables import EmbeddingConfigSpec, Feature, Rate


class Entries(NamedTuple):
    """A feature's ids on one replica. Each is `[entries]`: the output gets `factor` times row `id` at `place`."""

    places: tf.Tensor  # among the rows of the batch, or among rows · length for a sequence
    ids: tf.Tensor
    factors: tf.Tensor


class PerReplicaLookup(Lookup):
    """The base of the back ends whose lookup is part of each replica's own computation.

    XLA compiles that for each shape. So `enqueue`, which takes a value for each replica, pads their numbers of entries
    to one of a few sizes.
    """

    def __init__(self, spec: EmbeddingConfigSpec, strategy: tf.distribute.Strategy, rate: Rate | None) -> None:
        super().__init__(spec, rate)
        self._strategy = strategy

    def _enqueue(self, ids: Ids, weights: Weights, training: bool) -> None:
        parts = self._strategy.experimental_local_results
        self._rows = parts(next(iter(ids.values())))[0].shape[0]
        self._stacked = {}
        for feature in self.spec.features:
            own_ids = parts(ids[feature.name])
            own_weights = parts(weights[feature.name]) if feature.name in weights else [None] * len(own_ids)
            by_replica = [_entries(feature, *pair) for pair in zip(own_ids, own_weights, strict=True)]
            self._stacked[feature.name] = _stacked(by_replica)

    def _own_entries(self, feature: Feature) -> Entries:
        """Returns the entries of the replica that calls it."""
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return Entries(*(tf.gather(field, replica) for field in self._stacked[feature.name]))

    def _output_shape(self, feature: Feature) -> list[int]:
        length = [feature.max_sequence_length] if feature.max_sequence_length else []
        return [self._rows, *length, feature.table.dimension]

    def save(self, prefix: str | Path) -> None:
        host = SparseLookup(self.spec)
        host.write(self.read(slots=True))
        host.save(prefix)

    def restore(self, prefix: str | Path) -> None:
        host = SparseLookup(self.spec)
        host.restore(prefix)
        self.write(host.read(slots=True))


class ReplicatedLookup(PerReplicaLookup):
    """The back end for several GPUs, and for a TPU without an embedding engine. Each replica holds all the tables."""

    def __init__(self, spec: EmbeddingConfigSpec, strategy: tf.distribute.Strategy, rate: Rate | None = None) -> None:
        super().__init__(spec, strategy, rate)
        # The back end for one device draws the first values, and knows the slots' names.
        first_values = SparseLookup(spec).read(slots=True)
        with strategy.scope():
            self.variables = {name: tf.Variable(value, trainable=False) for name, value in first_values.items()}

    def dequeue(self) -> dict[str, tf.Tensor]:
        vectors = {}
        for feature in self.spec.features:
            places, ids, factors = self._own_entries(feature)
            rows = tf.gather(self.variables[feature.table.table_name], ids) * factors[:, None]
            combined = tf.math.unsorted_segment_sum(rows, places, self._rows * (feature.max_sequence_length or 1))
            vectors[feature.name] = tf.reshape(combined, self._output_shape(feature))
        return vectors

    def apply_gradients(self, gradients: Mapping[str, tf.Tensor]) -> None:
        replica = tf.distribute.get_replica_context()
        for table in self.spec.tables.values():
            # A replica needs static shapes, so the gradient is dense: [table rows, dimension]. `times_named` is above 0
            # for the rows that the batch read. The others keep their values, as in the other back ends.
            gradient = times_named = 0.0
            for feature in (each for each in self.spec.features if each.table == table):
                places, ids, factors = self._own_entries(feature)
                to_rows = tf.gather(tf.reshape(gradients[feature.name], [-1, table.dimension]), places)
                gradient += tf.math.unsorted_segment_sum(to_rows * factors[:, None], ids, table.vocabulary_size)
                times_named += tf.math.unsorted_segment_sum(tf.abs(factors), ids, table.vocabulary_size)
            gradient, times_named = replica.all_reduce("SUM", [gradient, times_named])

            def state(slot: str, name: str = table.table_name) -> tf.Tensor:
                return self.variables[name + slot].read_value()

            new_values = {
                table.table_name + slot: tf.where(times_named[:, None] > 0, values, state(slot))
                for slot, values in updated_rows(self.spec, self._rate(), state, gradient).items()
            }
            replica.merge_call(self._assign, (new_values,))

    def _assign(self, strategy: tf.distribute.Strategy, values: Mapping[str, Any]) -> None:
        """Every replica has computed the same values."""
        for name, by_replica in values.items():
            self.variables[name].assign(strategy.experimental_local_results(by_replica)[0])


class SparseCoreLookup(PerReplicaLookup):
    """Hands a step to `TPUEmbeddingV2`, which is compiled for `capacity` rows on a replica.

    Each table has an engine of its own, so that none is stacked on another. Row r of a table then lies on
    SparseCore r mod n, of all n.
    """

    def __init__(
        self, spec: EmbeddingConfigSpec, strategy: tf.distribute.Strategy, capacity: int, rate: Rate | None = None
    ) -> None:
        super().__init__(spec, strategy, rate)
        on_a_chip = strategy.extended.tpu_hardware_feature.num_embedding_devices_per_chip or 4  # as TensorFlow has it
        self._shards = strategy.num_replicas_in_sync * on_a_chip
        self._capacity = math.ceil(capacity / on_a_chip) * on_a_chip
        api, self._engines = tf.tpu.experimental.embedding, {}
        for name, table in spec.table_configs(rate).items():
            table.combiner = "sum"  # an entry's factor holds the combiner's
            features = {
                feature.name: api.FeatureConfig(table, output_shape=[self._places(feature)], name=feature.name)
                for feature in self._features_of(name)
            }
            with strategy.scope():
                self._engines[name] = api.TPUEmbeddingV2(features, table.optimizer)
                self._engines[name].build()

    def _features_of(self, table_name: str) -> list[Feature]:
        return [feature for feature in self.spec.features if feature.table.table_name == table_name]

    def _places(self, feature: Feature) -> int:
        """Returns how many vectors of this feature the engine is compiled to give a replica."""
        return self._capacity * (feature.max_sequence_length or 1)

    def dequeue(self) -> dict[str, tf.Tensor]:
        vectors, self._looked_up = {}, {}
        for name, engine in self._engines.items():
            ids, weights = {}, {}
            for feature in self._features_of(name):
                entries = self._own_entries(feature)
                # Each entry gets a column of its own: the engine sums a row's entries wherever they stand.
                indices = tf.cast(tf.stack([entries.places, tf.range(tf.size(entries.ids))], 1), tf.int64)
                shape = tf.cast(tf.stack([self._places(feature), tf.size(entries.ids)]), tf.int64)
                ids[feature.name] = tf.SparseTensor(indices, entries.ids, shape)
                weights[feature.name] = ids[feature.name].with_values(entries.factors)
            found, self._looked_up[name] = engine.embedding_lookup(ids, weights)
            for feature in self._features_of(name):
                shape = self._output_shape(feature)
                vectors[feature.name] = tf.reshape(found[feature.name][: math.prod(shape[:-1])], shape)
        return vectors

    def apply_gradients(self, gradients: Mapping[str, tf.Tensor]) -> None:
        for name, engine in self._engines.items():
            padded = {}
            for feature in self._features_of(name):
                flat = tf.reshape(gradients[feature.name], [-1, feature.table.dimension])
                padded[feature.name] = pad_rows(flat, self._places(feature) - flat.shape[0])
            engine.apply_gradients(padded, self._looked_up[name])
            if limit := self.spec.clipping_limit:  # this engine passes over the optimizer's limits
                table = engine.variables[name]["parameters"]
                table.assign(tf.clip_by_value(table.read_value(), -limit, limit))

    def _engine_variables(self) -> Iterator[tuple[str, Any, tuple[int, int]]]:
        """Yields each variable with its name, and its shape without the engine's padding."""
        for table in self.spec.tables.values():
            for slot, variable in self._engines[table.table_name].variables[table.table_name].items():
                suffix = "" if slot == "parameters" else f"/{slot}"
                yield table.table_name + suffix, variable, (table.vocabulary_size, table.dimension)

    def read(self, slots: bool = False) -> dict[str, np.ndarray]:
        found = {}
        for name, variable, (rows, columns) in self._engine_variables():
            if slots or name in self._engines:
                # [SparseCores, rows on one, columns]. Swapping the first two axes undoes the r mod n sharding.
                by_core = np.stack(np.split(np.concatenate([part.numpy() for part in variable.values]), self._shards))
                found[name] = by_core.swapaxes(0, 1).reshape(-1, by_core.shape[2])[:rows, :columns]
        return found

    def write(self, values: Mapping[str, np.ndarray]) -> None:
        for name, variable, (rows, columns) in self._engine_variables():
            if name in values:
                padded = np.pad(values[name], [(0, variable.shape[0] - rows), (0, variable.shape[1] - columns)], "edge")
                by_core = np.concatenate([padded[core :: self._shards] for core in range(self._shards)])
                for part, own in zip(variable.values, np.split(by_core, len(variable.values)), strict=True):
                    part.assign(own)


class TPULookup(Lookup):
    """Hands a step to `TPUEmbedding`. `enqueue` takes a value for each replica, from the host.

    The engine is compiled for one number of rows on a core, `capacity`. Training and inference may each use fewer:
    a batch is padded with rows that name no ids.
    """

    def __init__(
        self, spec: EmbeddingConfigSpec, strategy: tf.distribute.Strategy, capacity: int, rate: Rate | None = None
    ) -> None:
        self._strategy = strategy
        self._capacity = capacity
        self._features = {feature.name: feature for feature in spec.features}
        self.input_shapes = {name: _input_shape(feature, capacity) for name, feature in self._features.items()}
        with strategy.scope():
            super().__init__(spec, rate)
            self.engine.build(self.input_shapes)

    def _enqueue(self, ids: Ids, weights: Weights, training: bool) -> None:
        any_feature = next(iter(ids.values()))
        self._rows = self._strategy.experimental_local_results(any_feature)[0].shape[0]
        padded_ids = {name: self._padded(ids[name]) for name in self._features}
        padded_weights = dict.fromkeys(self._features)
        for name, feature in self._features.items():
            if name in weights:
                padded_weights[name] = self._padded(weights[name], clip_negatives=feature.table.combiner != "sum")
        self.engine.enqueue(padded_ids, padded_weights, training=training)

    def _padded(self, per_replica: tf.SparseTensor, clip_negatives: bool = False) -> tf.SparseTensor:
        """Pads each replica's `[rows, longest row]` to `[capacity, longest row]`."""
        parts = self._strategy.experimental_local_results(per_replica)

        def pad(context: tf.distribute.experimental.ValueContext) -> tf.SparseTensor:
            part = parts[context.replica_id_in_sync_group]
            values = tf.nn.relu(part.values) if clip_negatives else part.values
            return tf.SparseTensor(part.indices, values, [self._capacity, part.shape[1]])

        return self._strategy.experimental_distribute_values_from_function(pad)

    def dequeue(self) -> dict[str, tf.Tensor]:
        return {name: vectors[: self._rows] for name, vectors in self.engine.dequeue().items()}

    def apply_gradients(self, gradients: Mapping[str, tf.Tensor]) -> None:
        missing_rows = self._capacity - self._rows
        self.engine.apply_gradients({name: pad_rows(gradient, missing_rows) for name, gradient in gradients.items()})

    def read(self, slots: bool = False) -> dict[str, np.ndarray]:
        host = SparseLookup(self.spec)
        _copy(self, host)
        return host.read(slots)

    def write(self, values: Mapping[str, np.ndarray]) -> None:
        host = SparseLookup(self.spec)
        _copy(self, host)
        host.write(values)
        _copy(host, self)


def _entries(feature: Feature, ids: tf.SparseTensor, weights: tf.SparseTensor | None) -> Entries:
    """Flattens one replica's ids of a feature, with the combiner worked into their factors."""
    places, factors = ids.indices[:, 0], None
    if length := feature.max_sequence_length:
        ids = truncated(ids, length)
        places = ids.indices[:, 0] * length + ids.indices[:, 1]
    else:
        factors = combiner_weights(ids, weights, feature.table.combiner)
    ones = tf.ones_like(ids.values, tf.float32)
    return Entries(tf.cast(places, tf.int32), tf.cast(ids.values, tf.int32), ones if factors is None else factors)


def _stacked(by_replica: list[Entries]) -> Entries:
    """Stacks the replicas' entries to `[replicas, entries]`.

    Counts that vary are padded to a power of two, with the last entry at a factor of 0.
    """
    counts = {own.ids.shape[0] for own in by_replica}
    if len(counts) > 1 or None in counts:
        most = tf.cast(tf.reduce_max([1, *(tf.size(own.ids) for own in by_replica)]), tf.float64)
        size = tf.bitwise.left_shift(1, tf.cast(tf.math.ceil(tf.experimental.numpy.log2(most)), tf.int32))

        def padded(values: tf.Tensor, repeat: bool) -> tf.Tensor:
            filler = tf.reduce_sum(values[-1:]) if repeat else 0
            return tf.pad(values, [[0, size - tf.size(values)]], constant_values=filler)

        by_replica = [
            Entries(padded(own.places, True), padded(own.ids, True), padded(own.factors, False)) for own in by_replica
        ]
    return Entries(*map(tf.stack, zip(*by_replica, strict=True)))


def _input_shape(feature: Feature, capacity: int) -> tf.TensorShape:
    if feature.max_sequence_length:
        return tf.TensorShape([capacity, feature.max_sequence_length, 1])
    return tf.TensorShape([capacity, 1])


def _copy(source: Lookup, target: Lookup) -> None:
    # A checkpoint is TensorFlow's only public way into and out of the TPU's memory.
    with tempfile.TemporaryDirectory() as folder:
        source.save(f"{folder}/tables")
        target.restore(f"{folder}/tables")
