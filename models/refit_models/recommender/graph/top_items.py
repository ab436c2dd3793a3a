"""The best of a catalogue's scores."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from refit_models.recommender.graph.tensors import frozen
from refit_models.recommender.index import BlockIndex

_BLOCK = 64


def padded_width(items: int) -> int:
    """Whole blocks, with at least one place left for the unknown item."""
    return (items // _BLOCK + 1) * _BLOCK


def mask_out(scores: tf.Tensor, coordinates: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(scores, coordinates, tf.fill(tf.shape(coordinates)[:1], -np.inf))


def top_items(scores: tf.Tensor, top: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    """As `tf.math.top_k` on [lists, width], which is slow for each score that it looks at.

    The best k items lie in the k blocks with the highest maxima, and a maximum is fast.
    """
    lists, blocks = tf.shape(scores)[0], scores.shape[1] // _BLOCK
    kept = tf.minimum(top, blocks)
    by_block = tf.reshape(scores, [lists * blocks, _BLOCK])
    maxima = tf.reshape(tf.reduce_max(by_block, axis=1), [lists, blocks])
    best_blocks = -tf.math.top_k(-tf.math.top_k(maxima, kept).indices, kept).values  # in order, so that ties are too
    inside = tf.gather(by_block, best_blocks + blocks * tf.range(lists)[:, None])
    values, places = tf.math.top_k(tf.reshape(inside, [lists, kept * _BLOCK]), top)
    return values, tf.cast(tf.gather(best_blocks, places // _BLOCK, batch_dims=1) * _BLOCK + places % _BLOCK, tf.int64)


class IndexModule(tf.Module):
    """The ops of `BlockIndex.probed`."""

    def __init__(self, index: BlockIndex) -> None:
        super().__init__()
        self.head, self.blocks, self.means = frozen(index.head), frozen(index.blocks), frozen(index.means)
        self._probes = index.probes

    def products(self, vectors: tf.Tensor, factors: tf.Variable) -> tf.Tensor:
        """[lists, width]: each vector's products with the items that it probes, and 0 for the others."""

        def of_one(vector: tf.Tensor) -> tf.Tensor:
            best = tf.math.top_k(tf.linalg.matvec(self.means, vector), self._probes, sorted=False).indices
            items = tf.concat([self.head, tf.reshape(tf.gather(self.blocks, best), [-1])], axis=0)
            return tf.scatter_nd(items[:, None], tf.linalg.matvec(tf.gather(factors, items), vector), factors.shape[:1])

        return tf.map_fn(of_one, vectors, fn_output_signature=tf.TensorSpec(factors.shape[:1], tf.float32))
