"""One CPU that TensorFlow's embedding engines take for a TPU. Steps trace, with the engines' checks, and cannot run."""

import functools
import inspect
from types import SimpleNamespace

import numpy as np
import tensorflow as tf
from tensorflow.python.tpu import tpu_embedding_v3
from tensorflow.python.trackable.base import ShardInfo

from refit_models.nn.accelerator import Accelerator

CORES_ON_A_CHIP = 4


def pretend_tpu(feature, monkeypatch):
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    strategy.extended.num_hosts = 1
    strategy.extended._tpu_devices = np.array([strategy.extended.worker_devices])
    strategy.extended.tpu_hardware_feature = SimpleNamespace(num_embedding_devices_per_chip=CORES_ON_A_CHIP)

    first_engine = tf.tpu.experimental.embedding.TPUEmbedding
    build = first_engine.build

    def build_and_configure(engine, input_shapes=None):
        build(engine, input_shapes)
        if input_shapes:
            engine._using_tpu = True
            rates = (table.optimizer.learning_rate for table in engine._table_config)
            engine._dynamic_learning_rates = list(filter(callable, dict.fromkeys(rates)))
            engine._get_and_update_output_shapes_from_input(input_shapes)
            engine._config_proto = engine._create_config_proto()

    monkeypatch.setattr(first_engine, "build", build_and_configure)

    # On one device, the second engine's sharded variable is a mirrored one.
    tpu_classes = SimpleNamespace(TPUStrategy=type(strategy), TPUStrategyV2=type(strategy))
    monkeypatch.setattr(tpu_embedding_v3, "tpu_strategy", tpu_classes)
    monkeypatch.setattr(tpu_embedding_v3, "make_sharded_variable_creator", lambda *_, **__: _one_shard)
    return Accelerator(strategy, "/CPU:0", feature)


def _one_shard(create, **arguments):
    shard = ShardInfo(tf.TensorShape(arguments["shape"]), [0, 0])
    if "shard_info" in inspect.signature(arguments["initial_value"]).parameters:
        arguments["initial_value"] = functools.partial(arguments["initial_value"], shard_info=shard)
    return create(**arguments | {"aggregation": tf.VariableAggregation.ONLY_FIRST_REPLICA})


def operations(concrete_function):
    """The types of a graph's operations, and of those in the functions that it calls."""
    graph = concrete_function.graph.as_graph_def()
    return {node.op for node in graph.node} | {node.op for called in graph.library.function for node in called.node_def}
