"""The lookup's back end for SparseCore, the second embedding engine, which TPUs have from v5p on."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.embedding.tables.core_lookup import CoreLookup
from refit_models.embedding.tables.lookup import pad_rows
from refit_models.embedding.tables.spec import EmbeddingConfigSpec, Feature, Rate


class SparseCoreLookup(CoreLookup):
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
        return self._capacity * (feature.max_sequence_length or 1)

    def dequeue(self) -> dict[str, tf.Tensor]:
        vectors, self._looked_up = {}, {}
        for name, engine in self._engines.items():
            ids, weights = {}, {}
            for feature in self._features_of(name):
                entries = self._own_entries(feature)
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

    def _variables(self) -> Iterator[tuple[str, Any, tuple[int, int]]]:
        """Each variable with its name, and its shape without the engine's padding."""
        for table in self.spec.tables.values():
            for slot, variable in self._engines[table.table_name].variables[table.table_name].items():
                suffix = "" if slot == "parameters" else f"/{slot}"
                yield table.table_name + suffix, variable, (table.vocabulary_size, table.dimension)

    def read(self, slots: bool = False) -> dict[str, np.ndarray]:
        found = {}
        for name, variable, (rows, columns) in self._variables():
            if slots or name in self._engines:
                by_core = np.stack(np.split(np.concatenate([part.numpy() for part in variable.values]), self._shards))
                found[name] = by_core.swapaxes(0, 1).reshape(-1, by_core.shape[2])[:rows, :columns]
        return found

    def write(self, values: Mapping[str, np.ndarray]) -> None:
        for name, variable, (rows, columns) in self._variables():
            if name in values:
                padded = np.pad(values[name], [(0, variable.shape[0] - rows), (0, variable.shape[1] - columns)], "edge")
                by_core = np.concatenate([padded[core :: self._shards] for core in range(self._shards)])
                for part, own in zip(variable.values, np.split(by_core, len(variable.values)), strict=True):
                    part.assign(own)
