"""The lookup's back end for the first embedding engine, which TPUs have up to v4."""

import tempfile
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from refit_models.embedding.tables.lookup import Ids, Lookup, SparseLookup, Weights, pad_rows
from refit_models.embedding.tables.spec import EmbeddingConfigSpec, Feature, Rate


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
        """Each replica's `[rows, longest row]` as `[capacity, longest row]`."""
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


def _input_shape(feature: Feature, capacity: int) -> tf.TensorShape:
    if feature.max_sequence_length:
        return tf.TensorShape([capacity, feature.max_sequence_length, 1])
    return tf.TensorShape([capacity, 1])


def _copy(source: Lookup, target: Lookup) -> None:
    # A checkpoint is TensorFlow's only public way into and out of the TPU's memory.
    with tempfile.TemporaryDirectory() as folder:
        source.save(f"{folder}/tables")
        target.restore(f"{folder}/tables")
