"""Trains the sequence model on two logical CPU devices and on one, and holds the two equal.

It is a script because a process's devices are fixed once TensorFlow has run anything.
"""

import itertools

import numpy as np
import tensorflow as tf

from refit_models.nn.accelerator import Accelerator, find_accelerator
from refit_models.recommender.retrievers import Profiles
from refit_models.recommender.sequence_training import Batch, SequenceTrainer, batches
from tests.wals.logs import striding_lines

if __name__ == "__main__":
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    lines, random = striding_lines(), np.random.default_rng(0)
    factors = random.standard_normal((lines.shape[1], 80), np.float32)
    one = SequenceTrainer(factors, find_accelerator("cpu"), 0)
    two = SequenceTrainer(factors, Accelerator(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), "/CPU:0"), 0)
    first = one.model()
    for batch in itertools.islice(batches(Profiles.of(lines, 1), random), 4):
        inputs = Batch(*map(tf.constant, batch)), tf.constant(1.0)
        np.testing.assert_allclose(two.step(*inputs), one.step(*inputs), rtol=1e-5)
    before, expected, found = (model.weights | {"table": model.table} for model in (first, one.model(), two.model()))
    for name in expected:
        # Adam turns a gradient that is zero but for rounding into a whole step, so a few weights may differ.
        assert np.isclose(found[name], expected[name], atol=2e-5).mean() > 0.999, name
        assert abs(expected[name] - before[name]).max() > 1e-3, name
