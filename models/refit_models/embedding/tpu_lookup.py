"""The lookup's back end for a TPU's embedding engine."""

import tempfile
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from refit_models.embedding.lookup import Ids, Lookup, SparseLookup, Weights
from refit_models.embedding.spec import EmbeddingConfigSpec


class TPULookup(Lookup):
    """Hands a step to `TPUEmbedding`. `enqueue` takes a value for each replica, from the host.

    The engine is compiled for one number of rows on a core, `capacity`. Training and inference may each use fewer:
    a batch is filled up with rows that name no ids.
    """

    def __init__(self, spec: EmbeddingConfigSpec, strategy: tf.distribute.Strategy, capacity: int) -> None:
        self._strategy = strategy
        self._capacity = capacity
        self._features = {feature.name: feature for feature in spec.features}
        self.input_shapes = {
            name: tf.TensorShape([capacity, *([length] if (length := feature.max_sequence_length) else []), 1])
            for name, feature in self._features.items()
        }
        with strategy.scope():
            super().__init__(spec)
            self.engine.build(self.input_shapes)

    def enqueue(self, ids: Ids, weights: Weights, training: bool) -> None:
        self._rows = self._strategy.experimental_local_results(next(iter(ids.values())))[0].shape[0]
        self.engine.enqueue(
            {name: self._filled(ids[name]) for name in self._features},
            {
                name: self._filled(weights[name], positive=feature.table.combiner != "sum") if name in weights else None
                for name, feature in self._features.items()
            },
            training=training,
        )

    def _filled(self, per_replica: tf.SparseTensor, positive: bool = False) -> tf.SparseTensor:
        parts = self._strategy.experimental_local_results(per_replica)

        def fill(context: tf.distribute.experimental.ValueContext) -> tf.SparseTensor:
            part = parts[context.replica_id_in_sync_group]
            values = tf.nn.relu(part.values) if positive else part.values
            return tf.SparseTensor(part.indices, values, [self._capacity, part.shape[1]])

        return self._strategy.experimental_distribute_values_from_function(fill)

    def dequeue(self) -> dict[str, tf.Tensor]:
        return {name: vectors[: self._rows] for name, vectors in self.engine.dequeue().items()}

    def apply_gradients(self, gradients: Mapping[str, tf.Tensor]) -> None:
        self.engine.apply_gradients(
            {
                name: tf.pad(gradient, [[0, self._capacity - self._rows]] + [[0, 0]] * (gradient.shape.rank - 1))
                for name, gradient in gradients.items()
            }
        )

    def read(self, slots: bool = False) -> dict[str, np.ndarray]:
        host = SparseLookup(self.spec)
        _copy(self, host)
        return host.read(slots)

    def write(self, values: Mapping[str, np.ndarray]) -> None:
        host = SparseLookup(self.spec)
        _copy(self, host)
        host.write(values)
        _copy(host, self)


def _copy(source: Lookup, target: Lookup) -> None:
    # A checkpoint is TensorFlow's only public way into and out of the TPU's memory.
    with tempfile.TemporaryDirectory() as folder:
        source.save(f"{folder}/tables")
        target.restore(f"{folder}/tables")
