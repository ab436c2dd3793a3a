"""The layers of a pre-norm Transformer, in `keras.ops`.

Activations are [tokens, width], since two-dimensional products get the fastest kernels. The residual stream is
float32. A layer computes in the dtype of its input, so one set of weights trains in bfloat16 and serves in float32.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

Tensor = Any
Drop = Callable[[Tensor], Tensor]

NORM_EPSILON = 1e-6
MASKED = -1e9  # added to the scores of positions that attention must not see


class KeysValues(NamedTuple):
    """What queries attend to. Both are [rows, heads, positions, width / heads]."""

    keys: Tensor
    values: Tensor


class BatchShard(NamedTuple):
    """The rows of a batch that one of several workers computes: `size` of the `total`, from row `first` on."""

    first: Tensor
    size: Tensor
    total: Tensor


def _inverse_rms(x: Tensor) -> Tensor:
    return ops.rsqrt(ops.mean(ops.square(x), -1, keepdims=True) + NORM_EPSILON)


def normalize(x: Tensor) -> Tensor:
    """RMSNorm (Zhang and Sennrich 2019) without a gain, which the product that always follows can absorb."""
    return x * _inverse_rms(x)


@ops.custom_gradient
def normalize_in_training(x: Tensor) -> Tensor:
    """The same, with a gradient in fewer passes. Not for export: loading a custom gradient prints warnings."""
    scale = _inverse_rms(x)
    y = x * scale

    def gradient(*args: Tensor, upstream: Tensor = None) -> Tensor:
        dy = args[0] if upstream is None else upstream
        return (dy - y * ops.mean(dy * y, -1, keepdims=True)) * scale

    return y, gradient


def project(x: Tensor, kernel: Tensor) -> Tensor:
    return ops.matmul(x, ops.cast(kernel, x.dtype))


class PooledDropout(keras.layers.Layer):
    """Dropout whose mask is put together from pieces drawn at random from a fixed pool.

    On a CPU, a random number for each unit costs more than the layer's matrix products; a piece costs one copy.
    """

    PIECES, PIECE = 2048, 128

    def __init__(self, rate: float, seed: int) -> None:
        super().__init__(autocast=False, dtype="float32")
        self.rate = rate
        self.generator = keras.random.SeedGenerator(seed)
        # Each place in a piece is dropped in the same number of pieces, so that the mask's mean is exactly 1.
        kept = np.arange(self.PIECES) >= round(rate * self.PIECES)
        columns = np.tile((kept / kept.mean()).astype(np.float32)[:, None], self.PIECE)
        self.pool = np.random.default_rng(seed).permuted(columns, axis=0)
        self.built = True

    def for_step(self, dtype: str, shard: BatchShard | None = None) -> Drop:
        """A function that drops units of `dtype` tensors, with another mask each time.

        With `shard`, the mask is its part of the one that the whole batch would get.
        """
        if not self.rate:
            return lambda x: x
        pool = ops.cast(self.pool, dtype)

        def piece_count(units: Tensor) -> Tensor:
            return (units + self.PIECE - 1) // self.PIECE  # rounded up

        def draw_pieces(units: Tensor) -> Tensor:
            return keras.random.randint([piece_count(units)], 0, self.PIECES, seed=self.generator)

        def join(pieces: Tensor) -> Tensor:
            return ops.reshape(ops.take(pool, pieces, axis=0), [-1])

        def shard_mask(units: Tensor, shard: BatchShard) -> Tensor:
            units_in_a_row = units // shard.size
            start = shard.first * units_in_a_row
            batch_pieces = draw_pieces(shard.total * units_in_a_row)
            own_pieces = batch_pieces[start // self.PIECE : piece_count(start + units)]
            offset = start % self.PIECE
            return join(own_pieces)[offset : offset + units]

        def drop(x: Tensor) -> Tensor:
            units = ops.size(x)
            mask = join(draw_pieces(units))[:units] if shard is None else shard_mask(units, shard)  # [units]
            return x * ops.reshape(mask, ops.shape(x))

        return drop


class SeededLayer(keras.layers.Layer):
    """A layer whose weights have names that are the same in every process, and seeded first values."""

    def __init__(self, name: str, rng: np.random.Generator) -> None:
        super().__init__(name=name, autocast=False, dtype="float32")
        self._rng = rng
        self.built = True

    def add_kernel(self, name: str, inputs: int, outputs: int, gain: float = 1.0) -> keras.Variable:
        limit = gain * math.sqrt(6 / (inputs + outputs))
        uniform = keras.initializers.RandomUniform(-limit, limit, seed=int(self._rng.integers(2**31)))
        return self.add_weight(name=f"{self.name}_{name}", shape=(inputs, outputs), initializer=uniform)

    def add_bias(self, name: str, size: int) -> keras.Variable:
        return self.add_weight(name=f"{self.name}_{name}", shape=(size,), initializer="zeros")


class Attention(SeededLayer):
    """Multi-head attention. Keys and values are made apart from their use, so that a decoder can keep them."""

    def __init__(self, name: str, width: int, heads: int, gain: float, rng: np.random.Generator) -> None:
        super().__init__(name, rng)
        self.width, self.heads, self.depth = width, heads, width // heads
        self.query = self.add_kernel("query", width, width, 0.5**0.5)
        self.key = self.add_kernel("key", width, width, 0.5**0.5)
        self.value = self.add_kernel("value", width, width, 0.5**0.5)
        self.merge = self.add_kernel("merge", width, width, gain)

    def keys_values(self, x: Tensor, rows: Tensor) -> KeysValues:
        """Of `x`, [rows · positions, width]."""
        return KeysValues(
            self._split_heads(project(x, self.key), rows), self._split_heads(project(x, self.value), rows)
        )

    def attend(self, x: Tensor, memory: KeysValues, bias: Tensor, drop: Drop) -> Tensor:
        """Maps `x`, [rows · queries, width], to the same shape.

        `bias` is 0 or MASKED, and broadcasts to [rows, heads, queries, positions].
        """
        queries = self._split_heads(project(x, self.query * self.depth**-0.5), ops.shape(memory.keys)[0])
        weights = ops.softmax(ops.einsum("rhqd,rhkd->rhqk", queries, memory.keys) + bias)
        mixed = ops.transpose(ops.matmul(drop(weights), memory.values), (0, 2, 1, 3))  # [rows, queries, heads, depth]
        return project(ops.reshape(mixed, (-1, self.width)), self.merge)

    def _split_heads(self, x: Tensor, rows: Tensor) -> Tensor:
        """[rows · positions, width] to [rows, heads, positions, depth]."""
        return ops.transpose(ops.reshape(x, (rows, -1, self.heads, self.depth)), (0, 2, 1, 3))


class FeedForward(SeededLayer):
    """relu(x·W₁ + b)·W₂, for each token."""

    def __init__(self, name: str, width: int, hidden: int, gain: float, rng: np.random.Generator) -> None:
        super().__init__(name, rng)
        self.expand = self.add_kernel("expand", width, hidden)
        self.expand_bias = self.add_bias("expand_bias", hidden)
        self.contract = self.add_kernel("contract", hidden, width, gain)

    def transform(self, x: Tensor, drop: Drop) -> Tensor:
        hidden = ops.relu(ops.add(project(x, self.expand), ops.cast(self.expand_bias, x.dtype)))
        return project(drop(hidden), self.contract)
