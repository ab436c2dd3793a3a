"""The layers of a Transformer, in `keras.ops`: normalization, dropout, attention, feed-forward and positions.

Activations are [tokens, width], since two-dimensional products get the fastest kernels. The residual stream is float32.
A layer computes in the dtype of its input, so one set of weights trains in bfloat16 and serves in float32.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from refit_models.core.config import Config

Activation = Literal["relu", "gelu", "gelu_tanh", "swish"]

Tensor = Any
Drop = Callable[[Tensor], Tensor]

NORM_EPSILON = 1e-6
LAYER_NORM_EPSILON = 1e-5
MASKED = -1e9  # added to the scores of positions that attention must not see
_ACTIVATIONS = {
    "relu": ops.relu,
    "gelu": functools.partial(ops.gelu, approximate=False),
    "gelu_tanh": functools.partial(ops.gelu, approximate=True),
    "swish": lambda x: x * ops.sigmoid(x),  # the library's has a custom gradient, which warns when it is loaded
}


class Variant(Config):
    """How the network of a pretrained family differs from Refit's own, which the defaults describe.

    The sizes are in `TransformerConfig`.
    """

    depth: int | None = None
    """The size of a head. Default: width / heads."""
    activation: Activation = "relu"
    gated: bool = False
    """The hidden units are multiplied by a second projection (Shazeer 2020)."""
    position_buckets: int = 0
    """Above 0, there are no sinusoids, and attention has a bias for each bucket of distances (Raffel et al. 2020)."""
    max_distance: int = 128
    """From which all distances share a bucket."""
    post_norm: bool = False
    """The classic layout: LayerNorm after each residual sum, and biases in the projections and the softmax."""


OWN = Variant()


class KeysValues(NamedTuple):
    """What queries attend to. Both are [rows, heads, positions, width / heads]."""

    keys: Tensor
    values: Tensor


class BatchShard(NamedTuple):
    """The rows of a batch that one worker or replica computes: `size` of the `total`, from row `first` on."""

    first: Tensor
    size: Tensor
    total: Tensor


def _inverse_rms(x: Tensor, epsilon: float = NORM_EPSILON) -> Tensor:
    return ops.rsqrt(ops.mean(ops.square(x), -1, keepdims=True) + epsilon)


def normalize(x: Tensor) -> Tensor:
    """RMSNorm (Zhang and Sennrich 2019) without a gain, which the product that always follows can absorb."""
    return x * _inverse_rms(x)


@ops.custom_gradient
def normalize_in_training(x: Tensor) -> Tensor:
    """Does as `normalize`, with a gradient in fewer passes.

    It is not for export: a custom gradient warns when loaded.
    """
    scale = _inverse_rms(x)
    y = x * scale

    def gradient(*args: Tensor, upstream: Tensor = None) -> Tensor:
        dy = args[0] if upstream is None else upstream
        return (dy - y * ops.mean(dy * y, -1, keepdims=True)) * scale

    return y, gradient


def project(x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
    """Returns x·kernel + bias, computed in the dtype of `x`."""
    y = ops.matmul(x, ops.cast(kernel, x.dtype))
    return y if bias is None else ops.add(y, ops.cast(bias, x.dtype))


class PooledDropout:
    """Dropout whose mask is put together from pieces drawn at random from a fixed pool.

    On a CPU, a random number for each unit costs more than the layer's matrix products; a piece costs one copy.
    """

    PIECES, PIECE = 2048, 128
    MASKS = 1024  # more than a step of the deepest model draws

    def __init__(self, rate: float, seed: int) -> None:
        self.rate, self.seed = rate, seed
        # Each place in a piece is dropped in the same number of pieces, so that the mask's mean is exactly 1.
        kept = np.arange(self.PIECES) >= round(rate * self.PIECES)
        columns = np.tile((kept / kept.mean()).astype(np.float32)[:, None], self.PIECE)
        self.pool = np.random.default_rng(seed).permuted(columns, axis=0)

    def for_step(self, dtype: str, step: Tensor, shard: BatchShard | None = None) -> Drop:
        """Returns a function that drops units of `dtype` tensors, with another mask each time. `step` fixes the masks.

        With `shard`, the mask is its part of the one that the whole batch would get.
        """
        if not self.rate:
            return lambda x: x
        pool, calls = ops.cast(self.pool, dtype), itertools.count()

        def piece_count(units: Tensor) -> Tensor:
            return (units + self.PIECE - 1) // self.PIECE  # rounded up

        def draw_pieces(units: Tensor) -> Tensor:
            seed = ops.stack([self.seed, ops.cast(step, "int32") * self.MASKS + next(calls)])
            return tf.random.stateless_uniform([piece_count(units)], seed, 0, self.PIECES, "int32")

        def join(pieces: Tensor) -> Tensor:
            return ops.reshape(ops.take(pool, pieces, axis=0), [-1])

        def shard_mask(units: Tensor, shard: BatchShard) -> Tensor:
            units_in_a_row = units // shard.size
            start = shard.first * units_in_a_row
            batch_pieces = draw_pieces(shard.total * units_in_a_row)
            # Only where the slices start depends on the shard, since XLA needs to know their sizes.
            own_pieces = ops.slice(ops.pad(batch_pieces, [(0, 2)]), [start // self.PIECE], [piece_count(units) + 1])
            return ops.slice(join(own_pieces), [start % self.PIECE], [units])

        def drop(x: Tensor) -> Tensor:
            units = ops.size(x)
            mask = join(draw_pieces(units))[:units] if shard is None else shard_mask(units, shard)  # [units]
            return x * ops.reshape(mask, ops.shape(x))

        return drop


class Sublayer(keras.layers.Layer):
    """The base of attention and feed-forward layers.

    Its weights have names that are the same in every process, by which they are stored, and seeded first values.
    """

    def __init__(self, name: str, width: int, variant: Variant, rng: np.random.Generator) -> None:
        super().__init__(name=name, autocast=False, dtype="float32")
        self._rng = rng
        self.output_bias: Tensor = None
        self.norm_gain: Tensor = None
        self.norm_bias: Tensor = None
        if variant.post_norm:
            self.output_bias, self.norm_bias = self.add_bias("output_bias", width), self.add_bias("norm_bias", width)
            self.norm_gain = self.add_weight(name=f"{name}_norm_gain", shape=(width,), initializer="ones")
        self.built = True

    def add_kernel(self, name: str, inputs: int, outputs: int, gain: float = 1.0) -> keras.Variable:
        """Adds a matrix with Glorot's uniform initialization, times `gain`."""
        limit = gain * math.sqrt(6 / (inputs + outputs))
        uniform = keras.initializers.RandomUniform(-limit, limit, seed=int(self._rng.integers(2**31)))
        return self.add_weight(name=f"{self.name}_{name}", shape=(inputs, outputs), initializer=uniform)

    def add_bias(self, name: str, size: int) -> keras.Variable:
        return self.add_weight(name=f"{self.name}_{name}", shape=(size,), initializer="zeros")

    def post_norm(self, stream: Tensor) -> Tensor:
        """Returns the residual stream after this layer's LayerNorm, if it has one."""
        if self.norm_gain is None:
            return stream
        centred = stream - ops.mean(stream, -1, keepdims=True)
        return centred * _inverse_rms(centred, LAYER_NORM_EPSILON) * self.norm_gain + self.norm_bias


class Attention(Sublayer):
    """Multi-head attention. Keys and values are made apart from their use, so that a decoder can keep them."""

    def __init__(
        self, name: str, width: int, heads: int, gain: float, variant: Variant, rng: np.random.Generator
    ) -> None:
        super().__init__(name, width, variant, rng)
        self.heads, self.depth = heads, variant.depth or width // heads
        inner = heads * self.depth
        self.query = self.add_kernel("query", width, inner, 0.5**0.5)
        self.key = self.add_kernel("key", width, inner, 0.5**0.5)
        self.value = self.add_kernel("value", width, inner, 0.5**0.5)
        self.merge = self.add_kernel("merge", inner, width, gain)
        self.query_bias = self.add_bias("query_bias", inner) if variant.post_norm else None

    def keys_values(self, x: Tensor, rows: Tensor) -> KeysValues:
        """Projects `x`, [rows · positions, width], to what queries attend to."""
        return KeysValues(
            self._split_heads(project(x, self.key), rows), self._split_heads(project(x, self.value), rows)
        )

    def attend(self, x: Tensor, memory: KeysValues, bias: Tensor, drop: Drop) -> Tensor:
        """Maps `x`, [rows · queries, width], to the same shape.

        `bias` is added to the scores, and broadcasts to [rows, heads, queries, positions].
        """
        scale = self.depth**-0.5
        # The weights are scaled, and not the scores, since they are fewer.
        queries = project(x, self.query * scale, None if self.query_bias is None else self.query_bias * scale)
        queries = self._split_heads(queries, ops.shape(memory.keys)[0])
        weights = ops.softmax(ops.einsum("rhqd,rhkd->rhqk", queries, memory.keys) + bias)
        mixed = ops.transpose(ops.matmul(drop(weights), memory.values), (0, 2, 1, 3))  # [rows, queries, heads, depth]
        return project(ops.reshape(mixed, (-1, self.heads * self.depth)), self.merge, self.output_bias)

    def _split_heads(self, x: Tensor, rows: Tensor) -> Tensor:
        """[rows · positions, heads · depth] to [rows, heads, positions, depth]."""
        return ops.transpose(ops.reshape(x, (rows, -1, self.heads, self.depth)), (0, 2, 1, 3))


class FeedForward(Sublayer):
    """The feed-forward layer, activation(x·W₁ + b)·W₂ for each token."""

    def __init__(
        self, name: str, width: int, hidden: int, gain: float, variant: Variant, rng: np.random.Generator
    ) -> None:
        super().__init__(name, width, variant, rng)
        self._activation = _ACTIVATIONS[variant.activation]
        self.expand = self.add_kernel("expand", width, hidden)
        self.expand_bias = self.add_bias("expand_bias", hidden)
        self.contract = self.add_kernel("contract", hidden, width, gain)
        self.gate = self.add_kernel("gate", width, hidden) if variant.gated else None

    def transform(self, x: Tensor, drop: Drop) -> Tensor:
        hidden = self._activation(project(x, self.expand, self.expand_bias))
        if self.gate is not None:
            hidden *= project(x, self.gate)
        return project(drop(hidden), self.contract, self.output_bias)


def sinusoids(positions: int, width: int) -> np.ndarray:
    """Returns position encodings, [positions, width]: sines, then cosines, of wavelengths from 2π to 10,000 · 2π."""
    angles = np.arange(positions)[:, None] * 10_000 ** (-np.arange(0, width, 2) / width)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)


def distance_buckets(distances: np.ndarray, buckets: int, max_distance: int) -> np.ndarray:
    """Returns each distance's bucket.

    Half hold one distance each, and the rest grow geometrically to `max_distance`.
    """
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
        """Returns the bias, [1, heads, queries, keys], from the positions of the queries and of the keys."""
        offsets = ops.clip(keys[None, :] - queries[:, None], -self._reach, self._reach)
        by_offset = ops.take(ops.convert_to_tensor(self.table), self._buckets, axis=0)
        return ops.transpose(ops.take(by_offset, offsets + self._reach, axis=0), (2, 0, 1))[None]
