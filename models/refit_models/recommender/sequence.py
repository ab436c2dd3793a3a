"""A Transformer over a user's last items, as in SASRec (Kang and McAuley 2018).

Its state after an item, times another item's vector, is the logit that the other comes next. Attention knows only how
far apart two items are, so several users can share a row in training, and a history needs no fixed start.
"""

from __future__ import annotations

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from refit_models.nn.layers import MASKED, Attention, Drop, FeedForward, RelativeBias, Variant, normalize
from refit_models.recommender.model import SequenceModel
from refit_models.recommender.tensor_ops import frozen, padded_width

WIDTH, LENGTH = 64, 24
"""The size of an item's vector, and how many of a user's last items are read."""
_LAYERS, _HEADS, _FILTER = 2, 2, 128
_VARIANT = Variant(position_buckets=12, max_distance=LENGTH)


class SequenceNetwork(keras.layers.Layer):
    """The layers between the items' vectors and the softmax. The item table lies outside, in a lookup."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__(name="sequence", dtype="float32")
        rng, gain = np.random.default_rng(seed), (2 * _LAYERS) ** -0.5
        self.distances = RelativeBias("distances", _HEADS, _VARIANT, both_ways=False)
        self.blocks = [
            (
                Attention(f"attention_{layer}", WIDTH, _HEADS, gain, _VARIANT, rng),
                FeedForward(f"feed_forward_{layer}", WIDTH, _FILTER, gain, _VARIANT, rng),
            )
            for layer in range(_LAYERS)
        ]
        self.output_gain = self.add_weight(name="output_gain", shape=(WIDTH,), initializer="ones")
        self.built = True

    def states(
        self,
        vectors: tf.Tensor,
        owners: tf.Tensor,
        drop: Drop = lambda x: x,
        norm: Callable[[tf.Tensor], tf.Tensor] = normalize,
    ) -> tf.Tensor:
        """Returns the state after each item, [rows · length, width], from their `vectors` of the same shape.

        `owners` is [rows, length]. An item attends to the earlier ones of its row that have the same owner.
        """
        rows, places = keras.ops.shape(owners)[0], tf.range(keras.ops.shape(owners)[1])
        is_seen = tf.equal(owners[:, :, None], owners[:, None, :]) & (places[:, None] >= places)
        bias = tf.where(is_seen, 0.0, MASKED)[:, None] + self.distances.between(places, places)
        stream = drop(norm(vectors))
        for attention, feed_forward in self.blocks:
            x = norm(stream)
            stream += drop(attention.attend(x, attention.keys_values(x, rows), bias, lambda x: x))
            stream += drop(feed_forward.transform(norm(stream), lambda x: x))
        return norm(stream) * self.output_gain


class SequenceModule(tf.Module):
    """A trained sequence model inside a graph."""

    def __init__(self, model: SequenceModel) -> None:
        super().__init__()
        network = SequenceNetwork()
        for weight in network.weights:
            weight.assign(model.weights[weight.name])
        self._states = network.states
        self.dense = [weight.value for weight in network.weights]  # so that they are saved
        self.table = frozen(model.table, padded_width(len(model.table)))

    def logits(self, lists: tf.Tensor, columns: tf.Tensor, steps: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """Returns each item's logit of coming next, [count, width]. It is 0 for a list without entries.

        An entry is an item, `columns`, that the user of one of the `lists` had so many `steps` ago.
        """
        recent = tf.where(steps < LENGTH)[:, 0]
        lists, columns, steps = (tf.gather(field, recent) for field in (lists, columns, tf.cast(steps, tf.int64)))
        # Newest first. The items of one step go by their numbers, so that the order of the entries does not matter.
        order = tf.argsort((lists * LENGTH + steps) * self.table.shape[0] + columns)
        lists, columns = tf.gather(lists, order), tf.gather(columns, order)
        back = tf.range(tf.size(lists, tf.int64)) - tf.searchsorted(lists, lists, out_type=tf.int64)
        length = tf.clip_by_value(tf.reduce_max(back) + 1, 1, LENGTH)
        kept = tf.where(back < length)[:, 0]
        places = tf.gather(tf.stack([lists, length - 1 - back], axis=1), kept)
        vectors = tf.scatter_nd(places, tf.gather(self.table, tf.gather(columns, kept)), [count, length, WIDTH])
        is_filled = tf.scatter_nd(places, tf.ones_like(kept, tf.float32), [count, length])
        states = tf.reshape(self._states(tf.reshape(vectors, [-1, WIDTH]), is_filled), [count, length, WIDTH])
        return tf.matmul(states[:, -1] * is_filled[:, -1:], self.table, transpose_b=True)
