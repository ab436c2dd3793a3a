"""Trains through the TPU back ends on two CPU replicas, and on the CPU back end, and saves the models.

It is a script because a process's devices are fixed once TensorFlow has run anything.
"""

import sys
from pathlib import Path
from unittest import mock

import tensorflow as tf

from refit_models.embedding import SparseLookup, training
from refit_models.nn.accelerator import Accelerator, EmbeddingFeature
from tests.embedding.frames import Slotter
from tests.embedding.shop import shop

Engine = tf.tpu.experimental.embedding.TPUEmbedding
CAPACITY = 24  # the larger of the two batch sizes, for a core
SETTINGS = {"epochs": 2, "batch_size": 32, "inference_batch_size": 48, "dropout": 0, "hidden": [8]}
SETTINGS |= {"crosses": [["user", "price"]], "cross_buckets": 50, "tables": {"topics": {"combiner": "mean"}}}


class StandIn(Accelerator):
    """Replaces the three calls that need hardware, and checks what TensorFlow's would check."""

    def lookup(self, spec, *batch_sizes):
        lookup = super().lookup(spec, *batch_sizes)
        engine, strategy, local = lookup.engine, self.strategy, self.strategy.experimental_local_results
        # The updates are the CPU back end's, which have their own tests; here they act on the engine's variables.
        hardware = SparseLookup(spec)
        children = tf.train.TrackableView.children(engine)
        copies = {name: local(children[name]) for name in hardware.variables}
        hardware.variables = {name: replicas[0] for name, replicas in copies.items()}
        step = {}

        def joined(per_replica):
            assert all(part.shape.is_fully_defined() and part.shape[0] == CAPACITY for part in local(per_replica))
            return tf.sparse.concat(0, list(local(per_replica)))

        def enqueue(features, weights, training):
            assert tf.distribute.in_cross_replica_context() or not tf.distribute.has_strategy()
            assert features.keys() == weights.keys() == {feature.name for feature in spec.features}
            step["training"] = training
            present = {name: joined(values) for name, values in weights.items() if values is not None}
            hardware.enqueue({name: joined(ids) for name, ids in features.items()}, present, training)
            step["vectors"] = hardware.dequeue()

        def dequeue():
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            return {
                name: tf.gather(tf.reshape(vectors, [2, CAPACITY, vectors.shape[1]]), replica)
                for name, vectors in step["vectors"].items()
            }

        def apply_gradients(gradients):
            assert step["training"]
            assert all(gradients[each.name].shape == (CAPACITY, each.table.dimension) for each in spec.features)

            def update(_, gradients):
                hardware.apply_gradients({name: tf.concat(local(parts), 0) for name, parts in gradients.items()})

            tf.distribute.get_replica_context().merge_call(update, (gradients,))

        assert strategy.num_replicas_in_sync == 2
        for call in (enqueue, dequeue, apply_gradients):
            mock.patch.object(Engine, call.__name__, mock.Mock(side_effect=call)).start()
        return lookup


if __name__ == "__main__":
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    frame, validation = shop(300, seed=1), shop(70, seed=2)
    slotter = Slotter(frame, "score")
    slotter.train(frame, validation, SETTINGS).model.save(Path(sys.argv[1], "cpu"))
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    without_engine = Accelerator(strategy, "/CPU:0", EmbeddingFeature.UNSUPPORTED)
    with mock.patch.object(training, "find_accelerator", return_value=without_engine):
        slotter.train(frame, validation, SETTINGS).model.save(Path(sys.argv[1], "replicated"))
    stand_in = StandIn(strategy, "/CPU:0", EmbeddingFeature.V1)
    with mock.patch.object(training, "find_accelerator", return_value=stand_in):
        slotter.train(frame, validation, SETTINGS).model.save(Path(sys.argv[1], "tpu"))
    assert Engine.apply_gradients.called
