"""Two ways to tell a model where its tokens are."""

import keras
import numpy as np
from keras import ops

from refit_models.transformer.network.layers import Tensor
from refit_models.transformer.network.variant import Variant


def sinusoids(positions: int, width: int) -> np.ndarray:
    """[positions, width]: sines, then cosines, with wavelengths from 2π towards 10,000 · 2π."""
    angles = np.arange(positions)[:, None] * 10_000 ** (-np.arange(0, width, 2) / width)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)


def distance_buckets(distances: np.ndarray, buckets: int, max_distance: int) -> np.ndarray:
    """Half of the buckets hold one distance each, and the others grow geometrically up to `max_distance`."""
    exact = buckets // 2
    share = np.log(np.maximum(distances, 1) / exact) / np.log(max_distance / exact)
    far = exact + (share * (buckets - exact) + 1e-6).astype(int)  # a power of two lies exactly on a border
    return np.where(distances < exact, distances, np.minimum(far, buckets - 1))


class RelativeBias(keras.layers.Layer):
    """T5's bias of attention by distance. A stack's layers share one."""

    def __init__(self, name: str, heads: int, variant: Variant, both_ways: bool) -> None:
        super().__init__(name=name, autocast=False, dtype="float32")
        count, self._reach = variant.position_buckets, variant.max_distance
        self.table = self.add_weight(name=name, shape=(count, heads), initializer="zeros")
        offsets = np.arange(-self._reach, self._reach + 1)  # of a key from its query
        if both_ways:
            buckets = distance_buckets(abs(offsets), count // 2, self._reach) + (offsets > 0) * (count // 2)
        else:
            buckets = distance_buckets(np.maximum(-offsets, 0), count, self._reach)
        self._buckets = buckets.astype(np.int32)
        self.built = True

    def between(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[1, heads, queries, keys], from the positions of each."""
        offsets = ops.clip(keys[None, :] - queries[:, None], -self._reach, self._reach)
        by_offset = ops.take(ops.convert_to_tensor(self.table), self._buckets, axis=0)
        return ops.transpose(ops.take(by_offset, offsets + self._reach, axis=0), (2, 0, 1))[None]
