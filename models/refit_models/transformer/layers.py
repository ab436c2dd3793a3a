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
HIDDEN = -1e9  # added to the scores of positions that attention must not see


class Memory(NamedTuple):
    """What queries attend to. Both are [rows, heads, positions, width / heads]."""

    keys: Tensor
    values: Tensor


class Rows(NamedTuple):
    """The stretch of a batch's rows that one of several workers computes."""

    first: Tensor
    taken: Tensor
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


def product(x: Tensor, kernel: Tensor) -> Tensor:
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

    def for_step(self, dtype: str, rows: Rows | None = None) -> Drop:
        """A function that drops units of `dtype` tensors, with another mask each time.

        With `rows`, the mask is their part of the one that the whole batch would get.
        """
        if not self.rate:
            return lambda x: x
        pool = ops.cast(self.pool, dtype)

        def picks(size: Tensor) -> Tensor:
            return keras.random.randint([-(-size // self.PIECE)], 0, self.PIECES, seed=self.generator)

        def whole(size: Tensor) -> Tensor:
            return ops.reshape(ops.take(pool, picks(size), axis=0), [-1])[:size]

        def part(size: Tensor, rows: Rows) -> Tensor:
            row = size // rows.taken
            start = rows.first * row
            own = picks(rows.total * row)[start // self.PIECE : -(-(start + size) // self.PIECE)]
            return ops.reshape(ops.take(pool, own, axis=0), [-1])[start % self.PIECE : start % self.PIECE + size]

        def drop(x: Tensor) -> Tensor:
            size = ops.size(x)
            return x * ops.reshape(whole(size) if rows is None else part(size, rows), ops.shape(x))

        return drop


class Weighted(keras.layers.Layer):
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


class Attention(Weighted):
    """Multi-head attention. Keys and values are made apart from their use, so that a decoder can keep them."""

    def __init__(self, name: str, width: int, heads: int, gain: float, rng: np.random.Generator) -> None:
        super().__init__(name, rng)
        self.width, self.heads, self.depth = width, heads, width // heads
        self.query, self.key, self.value = (
            self.add_kernel(n, width, width, 0.5**0.5) for n in ("query", "key", "value")
        )
        self.merge = self.add_kernel("merge", width, width, gain)

    def remember(self, x: Tensor, rows: Tensor) -> Memory:
        return Memory(self._split(product(x, self.key), rows), self._split(product(x, self.value), rows))

    def attend(self, x: Tensor, memory: Memory, bias: Tensor, drop: Drop) -> Tensor:
        """`bias` is 0 or HIDDEN, and broadcasts to [rows, heads, queries, positions]."""
        queries = self._split(product(x, self.query * self.depth**-0.5), ops.shape(memory.keys)[0])
        weights = ops.softmax(ops.einsum("rhqd,rhkd->rhqk", queries, memory.keys) + bias)
        mixed = ops.transpose(ops.matmul(drop(weights), memory.values), (0, 2, 1, 3))
        return product(ops.reshape(mixed, (-1, self.width)), self.merge)

    def _split(self, x: Tensor, rows: Tensor) -> Tensor:
        return ops.transpose(ops.reshape(x, (rows, -1, self.heads, self.depth)), (0, 2, 1, 3))


class FeedForward(Weighted):
    def __init__(self, name: str, width: int, hidden: int, gain: float, rng: np.random.Generator) -> None:
        super().__init__(name, rng)
        self.expand, self.expand_bias = self.add_kernel("expand", width, hidden), self.add_bias("expand_bias", hidden)
        self.contract = self.add_kernel("contract", hidden, width, gain)

    def transform(self, x: Tensor, drop: Drop) -> Tensor:
        hidden = ops.relu(ops.add(product(x, self.expand), ops.cast(self.expand_bias, x.dtype)))
        return product(drop(hidden), self.contract)
