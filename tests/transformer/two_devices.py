"""Trains on two logical CPU devices and on one, both with XLA, and holds the two equal.

It is a script because a process's devices are fixed once TensorFlow has run anything.
"""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from refit_models.nn.accelerator import Accelerator
from refit_models.transformer import TransformerConfig
from refit_models.transformer.batches import epoch
from refit_models.transformer.corpus import Corpus
from refit_models.transformer.model import Transformer
from refit_models.transformer.training.step import TransformerStep
from refit_models.transformer.training.strategy_step import StrategyTransformerStep
from refit_models.transformer.vocabulary import Vocabulary
from tests.transformer import toy

SETTINGS = toy.SMALL | {"width": 24, "dropout": 0.1, "batch_tokens": 96, "clipping_limit": 0.4}  # three rows


def state(step):
    step.to_host()
    slots = [each for each in step.variables if len(each.shape)]
    return step.model.arrays() | {f"slot {index}": each.numpy() for index, each in enumerate(slots)}


def compare(batches, subwords, accelerator, **changes):
    config = TransformerConfig(**SETTINGS | changes)
    one = TransformerStep(Transformer(config, subwords), 1000, xla=True)
    two = StrategyTransformerStep(Transformer(config, subwords), 1000, accelerator)
    first = one.model.arrays()
    one.step(batches[0], 1.0)
    # The devices go on from one device's state, as from a checkpoint.
    two.model.assign(one.model.arrays())
    for mine, theirs in zip(two.variables, one.variables, strict=True):
        mine.assign(theirs)
    two.to_devices()
    for batch in batches[1:]:
        np.testing.assert_allclose(two.step(batch, 0.5)[0], one.step(batch, 0.5)[0], rtol=1e-5)
    expected, found = state(one), state(two)
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=5e-5, err_msg=name)
    assert all(abs(found[name] - first[name]).max() > 1e-2 for name in first)
    assert abs(found["tbl_tokens"]).max() == np.float32(0.4)
    print(changes, max(abs(found[name] - expected[name]).max() for name in expected))


if __name__ == "__main__":
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    sources, targets = toy.sentences(200, seed=0)
    vocabulary = Vocabulary.learn(sources + targets, 100)
    with tempfile.TemporaryDirectory() as folder:
        corpus = Corpus(toy.as_pairs(sources, targets), vocabulary, 16, Path(folder))
        batches = list(epoch(corpus, SETTINGS["batch_tokens"], seed=0))[:6]
    accelerator = Accelerator(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), "/CPU:0")
    for tied in True, False:
        compare(batches, len(vocabulary), accelerator, tied_softmax=tied)
