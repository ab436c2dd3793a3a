"""The hardware that a network trains on: a CPU, GPUs or a TPU."""

import enum
from dataclasses import dataclass

import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.nn.distributed_lookup import ReplicatedLookup, SparseCoreLookup, TPULookup
from refit_models.nn.lookup import Lookup, SparseLookup
from refit_models.nn.tables import EmbeddingConfigSpec, Rate, per_core_batch_size

EmbeddingFeature = tf.tpu.experimental.HardwareFeature.EmbeddingFeature
_ENGINES = {EmbeddingFeature.V1: TPULookup, EmbeddingFeature.V2: SparseCoreLookup}


@dataclass(frozen=True)
class Accelerator:
    """The devices of one worker, with the `tf.distribute` strategy that spreads a step over them."""

    strategy: tf.distribute.Strategy
    device: str
    """Where operations outside the strategy go."""
    embedding_feature: enum.Enum | None = None
    """A TPU's `EmbeddingFeature`, which says what engine it has. None for other hardware."""

    @property
    def is_tpu(self) -> bool:
        return self.embedding_feature is not None

    @property
    def is_distributed(self) -> bool:
        """Whether a step must go through `strategy.run`, with shapes that are known when it is traced."""
        return self.is_tpu or self.strategy.num_replicas_in_sync > 1

    def lookup(self, spec: EmbeddingConfigSpec, *batch_sizes: int, rate: Rate | None = None) -> Lookup:
        """Returns the lookup's back end for this hardware, ready for global batches of these sizes."""
        capacity = max(per_core_batch_size(size, self.strategy.num_replicas_in_sync) for size in batch_sizes)
        if not (self.is_distributed and spec.features):
            return SparseLookup(spec, rate)
        if engine := _ENGINES.get(self.embedding_feature):
            return engine(spec, self.strategy, capacity, rate)
        return ReplicatedLookup(spec, self.strategy, rate)


def find_accelerator(name: str, workers: int = 1, all_gpus: bool = False) -> Accelerator:
    """Returns the accelerator that the setting `accelerator` names.

    It goes by the address, or by this machine's devices. A resolver with neither would ask the cloud's metadata.

    Args:
        name: `auto`, `cpu`, `gpu`, `tpu`, or the addresses of a TPU pod's hosts.
        workers: How many workers train together.
        all_gpus: Whether a single worker spreads its steps over all of its GPUs, or uses the first.
    """
    is_address = name.startswith("grpc://")
    if workers > 1 and (is_address or name == "tpu"):
        raise InputError(f"A TPU trains with one worker, not {workers}. Use one, or set `accelerator: cpu`.")
    if is_address:
        return _tpu(name)
    if name == "auto":
        name = "gpu" if tf.config.list_physical_devices("GPU") else "cpu"
    if not tf.config.list_physical_devices(name.upper()):
        raise InputError(
            f"`accelerator` is {name}, but TensorFlow sees no {name.upper()} on this machine. "
            f"Run where there is one, with a TensorFlow built for it, or set `accelerator: cpu`."
        )
    if name == "tpu":
        return _tpu("local")
    if name == "gpu" and all_gpus and workers == 1 and len(tf.config.list_logical_devices("GPU")) > 1:
        return Accelerator(tf.distribute.MirroredStrategy(), "/GPU:0")
    return Accelerator(tf.distribute.get_strategy(), f"/{name.upper()}:0")


def _tpu(address: str) -> Accelerator:
    """Connects to the TPU at `address`, or to this machine's for `local`, and initializes it."""
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=address)
    tf.config.experimental_connect_to_cluster(resolver)  # does nothing for a local TPU
    tf.tpu.experimental.initialize_tpu_system(resolver)
    strategy = tf.distribute.TPUStrategy(resolver)
    host = "/CPU:0" if address == "local" else "/job:localhost/CPU:0"  # a pod's hosts cannot read our files
    return Accelerator(strategy, host, strategy.extended.tpu_hardware_feature.embedding_feature)
