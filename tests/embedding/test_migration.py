"""What a user of TPUEstimator's tables would pass."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from refit_models.embedding import EmbeddingConfigSpec, SparseLookup, Table


def lookup_of(initializer):
    table = Table(name="t", vocabulary_size=200, dimension=2, combiner="sum", initializer=initializer)
    spec = EmbeddingConfigSpec({"f": table}, "sgd")
    return SparseLookup(EmbeddingConfigSpec.model_validate_json(spec.model_dump_json()))


@pytest.mark.parametrize(
    ("initializer", "mean"),
    [
        (tf.random_uniform_initializer(2, 3), 2.5),
        (tf.compat.v1.truncated_normal_initializer(4, 0.1), 4),
        (tf.constant_initializer(np.full((200, 2), 7.0)), 7),
        (keras.initializers.RandomNormal(-1, 0.1), -1),
        (tf.ones_initializer, 1),
    ],
)
def test_tensorflows_initializers_outlast_json(initializer, mean):
    assert lookup_of(initializer).read()["tbl_t"].mean() == pytest.approx(mean, abs=0.1)


def test_a_function_is_no_initializer():
    with pytest.raises(ValueError, match="use `write`"):
        lookup_of(lambda shape, dtype: tf.ones(shape))


@pytest.mark.parametrize(
    ("ids", "weights", "expected"),
    [
        (tf.constant([3, -1, 0]), None, [4, 0, 1]),
        (np.array([[3, 7], [-1, -1], [0, -1]]), [[1.0, 2.0], [5.0, 5.0], [3.0, 5.0]], [20, 0, 3]),
        (tf.ragged.constant([[3, 7], [], [0]]), None, [12, 0, 1]),
    ],
)
def test_dense_and_ragged_ids(ids, weights, expected):
    lookup, first = lookup_of("zeros"), np.arange(1, 201, dtype=np.float32)[:, None].repeat(2, 1)
    lookup.write({"tbl_t": first})
    lookup.enqueue({"f": ids}, {"f": weights}, training=True)
    assert lookup.dequeue()["f"][:, 0].numpy().tolist() == expected
    lookup.apply_gradients({"f": tf.ones([3, 2])})
    assert np.flatnonzero((lookup.read()["tbl_t"] != first).any(1)).tolist() in ([0, 3], [0, 3, 7])
