"""Where training runs."""

from dataclasses import dataclass

import tensorflow as tf

from refit_models.embedding.tables.lookup import Lookup, SparseLookup
from refit_models.embedding.tables.spec import EmbeddingConfigSpec, per_core_batch_size
from refit_models.embedding.tables.tpu_lookup import TPULookup
from refit_models.errors import InputError


@dataclass(frozen=True)
class Accelerator:
    strategy: tf.distribute.Strategy
    device: str
    """Where operations outside the strategy go."""
    embedding_engine: bool = False

    def lookup(self, spec: EmbeddingConfigSpec, *batch_sizes: int) -> Lookup:
        """The back end for this hardware, ready for global batches of these sizes."""
        capacity = max(per_core_batch_size(size, self.strategy.num_replicas_in_sync) for size in batch_sizes)
        if self.embedding_engine and spec.features:
            return TPULookup(spec, self.strategy, capacity)
        return SparseLookup(spec)


def find_accelerator(name: str) -> Accelerator:
    """Goes by this machine's devices alone. A resolver without an address would ask the cloud's metadata service."""
    if name == "auto":
        name = "gpu" if tf.config.list_physical_devices("GPU") else "cpu"
    if not tf.config.list_physical_devices(name.upper()):
        raise InputError(
            f"`accelerator` is {name}, but TensorFlow sees no {name.upper()} on this machine. "
            f"Run where there is one, with a TensorFlow built for it, or set `accelerator: cpu`."
        )
    if name != "tpu":
        return Accelerator(tf.distribute.get_strategy(), f"/{name.upper()}:0")
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
    tf.tpu.experimental.initialize_tpu_system(resolver)
    return Accelerator(tf.distribute.TPUStrategy(resolver), "/CPU:0", embedding_engine=True)
