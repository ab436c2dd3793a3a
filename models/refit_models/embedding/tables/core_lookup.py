"""Back ends whose lookup is part of each replica's own computation, and so needs shapes that XLA knows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from refit_models.embedding.tables.lookup import Ids, Lookup, SparseLookup, Weights, combiner_weights, updated_rows
from refit_models.embedding.tables.spec import EmbeddingConfigSpec, Feature, Rate


class Entries(NamedTuple):
    """A feature's ids on one replica. Each is `[entries]`: the output gets `factor` times row `id` at `place`."""

    places: tf.Tensor  # among the rows of the batch, or among rows · length for a sequence
    ids: tf.Tensor
    factors: tf.Tensor


class CoreLookup(Lookup):
    """`enqueue` takes a value for each replica, and brings their numbers of entries to one of a few sizes."""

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


class ReplicatedLookup(CoreLookup):
    """The back end for several GPUs, and for a TPU without an embedding engine. Each replica holds all the tables."""

    def __init__(self, spec: EmbeddingConfigSpec, strategy: tf.distribute.Strategy, rate: Rate | None = None) -> None:
        super().__init__(spec, strategy, rate)
        first_values = SparseLookup(spec).read(slots=True)
        with strategy.scope():
            self._variables = {name: tf.Variable(value, trainable=False) for name, value in first_values.items()}

    def dequeue(self) -> dict[str, tf.Tensor]:
        vectors = {}
        for feature in self.spec.features:
            places, ids, factors = self._own_entries(feature)
            rows = tf.gather(self._variables[feature.table.table_name], ids) * factors[:, None]
            combined = tf.math.unsorted_segment_sum(rows, places, self._rows * (feature.max_sequence_length or 1))
            vectors[feature.name] = tf.reshape(combined, self._output_shape(feature))
        return vectors

    def apply_gradients(self, gradients: Mapping[str, tf.Tensor]) -> None:
        replica = tf.distribute.get_replica_context()
        for table in self.spec.tables.values():
            gradient = times_named = 0.0
            for feature in (each for each in self.spec.features if each.table == table):
                places, ids, factors = self._own_entries(feature)
                to_rows = tf.gather(tf.reshape(gradients[feature.name], [-1, table.dimension]), places)
                gradient += tf.math.unsorted_segment_sum(to_rows * factors[:, None], ids, table.vocabulary_size)
                times_named += tf.math.unsorted_segment_sum(tf.abs(factors), ids, table.vocabulary_size)
            gradient, times_named = replica.all_reduce("SUM", [gradient, times_named])

            def state(slot: str, name: str = table.table_name) -> tf.Tensor:
                return self._variables[name + slot].read_value()

            new_values = {
                table.table_name + slot: tf.where(times_named[:, None] > 0, values, state(slot))
                for slot, values in updated_rows(self.spec, self._rate(), state, gradient).items()
            }
            replica.merge_call(self._assign, (new_values,))

    def _assign(self, strategy: tf.distribute.Strategy, values: Mapping[str, Any]) -> None:
        """Every replica has computed the same values."""
        for name, by_replica in values.items():
            self._variables[name].assign(strategy.experimental_local_results(by_replica)[0])

    def read(self, slots: bool = False) -> dict[str, np.ndarray]:
        names = self._variables if slots else [table.table_name for table in self.spec.tables.values()]
        return {name: self._variables[name].numpy() for name in names}

    def write(self, values: Mapping[str, np.ndarray]) -> None:
        for name, value in values.items():
            self._variables[name].assign(value)


def _entries(feature: Feature, ids: tf.SparseTensor, weights: tf.SparseTensor | None) -> Entries:
    places, factors = ids.indices[:, 0], None
    if length := feature.max_sequence_length:
        ids = tf.sparse.retain(ids, ids.indices[:, 1] < length)
        places = ids.indices[:, 0] * length + ids.indices[:, 1]
    else:
        factors = combiner_weights(ids, weights, feature.table.combiner)
    ones = tf.ones_like(ids.values, tf.float32)
    return Entries(tf.cast(places, tf.int32), tf.cast(ids.values, tf.int32), ones if factors is None else factors)


def _stacked(by_replica: list[Entries]) -> Entries:
    """`[replicas, entries]`. Counts that vary are padded to a power of two, with the last entry at a factor of 0."""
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
