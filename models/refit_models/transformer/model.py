"""The encoder-decoder Transformer of Vaswani et al. 2017."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from refit_models.transformer.batching import Batch
from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.layers import (
    HIDDEN,
    Attention,
    Drop,
    FeedForward,
    Memory,
    PooledDropout,
    Rows,
    Tensor,
    normalize,
    normalize_in_training,
)


class Arithmetic(NamedTuple):
    """What differs between training and serving."""

    dtype: str = "float32"
    drop: Drop = lambda x: x
    drop_inner: Drop = lambda x: x
    normalize: Callable[[Tensor], Tensor] = normalize

    def read(self, stream: Tensor) -> Tensor:
        return ops.cast(self.normalize(stream), self.dtype)

    def write(self, stream: Tensor, update: Tensor) -> Tensor:
        return stream + self.drop(ops.cast(update, "float32"))


SERVING = Arithmetic()


def sinusoids(positions: int, width: int) -> np.ndarray:
    """[positions, width]: sines, then cosines, with wavelengths from 2π towards 10,000 · 2π."""
    angles = np.arange(positions)[:, None] * 10_000 ** (-np.arange(0, width, 2) / width)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)


class Transformer(keras.Model):
    """One token table serves the source, the target and, unless untied, the softmax."""

    def __init__(self, config: TransformerConfig, subwords: int) -> None:
        super().__init__(name="transformer", dtype="float32")
        self.config, self.subwords = config, subwords
        self.spec = config.embedding_spec(subwords)
        rng, width, table = np.random.default_rng(config.seed), config.width, self.spec.tables["tokens"]

        def add_table(name: str) -> keras.Variable:
            normal = keras.initializers.RandomNormal(stddev=width**-0.5, seed=int(rng.integers(2**31)))
            return self.add_weight(name=name, shape=(table.vocabulary_size, table.dimension), initializer=normal)

        self.table = add_table(table.table_name)
        self.untied = None if config.tied_softmax else add_table("softmax")
        self.output_gain = self.add_weight(name="output_gain", shape=(width,), initializer="ones")
        self.positions = sinusoids(config.max_length + config.extra_length, width)

        gain = (config.encoder_layers + config.decoder_layers) ** -0.5  # the stream's variance does not grow with depth
        attention, feed_forward = (width, config.heads, gain, rng), (width, config.filter, gain, rng)
        self.encoder = [
            (Attention(f"encoder_{i}_self", *attention), FeedForward(f"encoder_{i}", *feed_forward))
            for i in range(config.encoder_layers)
        ]
        self.decoder = [
            (
                Attention(f"decoder_{i}_self", *attention),
                Attention(f"decoder_{i}_cross", *attention),
                FeedForward(f"decoder_{i}", *feed_forward),
            )
            for i in range(config.decoder_layers)
        ]
        self.dropout = PooledDropout(config.dropout, config.seed)
        self.inner_dropout = PooledDropout(config.inner_dropout, config.seed ^ 1)
        self.built = True

    @property
    def softmax_table(self) -> Tensor:
        return self.table if self.untied is None else self.untied

    def arrays(self) -> dict[str, np.ndarray]:
        return {weight.name: weight.numpy() for weight in self.trainable_weights}

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        for weight in self.trainable_weights:
            weight.assign(arrays[weight.name])

    def training_arithmetic(self, dtype: str, rows: Rows | None = None) -> Arithmetic:
        drop, drop_inner = self.dropout.for_step("float32", rows), self.inner_dropout.for_step(dtype, rows)
        return Arithmetic(dtype, drop, drop_inner, normalize_in_training)

    def call(self, batch: Batch) -> Tensor:
        """Logits, [target places, subwords], with the true prefix given at each place."""
        return self.logits(self.states(batch))

    def logits(self, states: Tensor) -> Tensor:
        return ops.einsum("td,vd->tv", states, ops.convert_to_tensor(self.softmax_table))

    def states(self, batch: Batch, how: Arithmetic = SERVING) -> Tensor:
        """What the softmax gets at each target place. Sentences that share a row do not see one another."""

        def bias(queries: Tensor, keys: Tensor, allowed: Tensor = True) -> Tensor:
            seen = ops.logical_and(ops.equal(queries[:, :, None], keys[:, None, :]), allowed)
            # Repeated for the heads once, since a sum that broadcasts is several times slower in every layer.
            return ops.tile(ops.cast(ops.where(seen, 0.0, HIDDEN), how.dtype)[:, None], (1, self.config.heads, 1, 1))

        source, target, positions = batch.source_sentences, batch.target_sentences, batch.target_positions
        sources = self.encode(batch.source, batch.source_positions, bias(source, source), how)
        causal = bias(target, target, positions[:, :, None] >= positions[:, None, :])
        return self.decode(batch.previous, positions, causal, sources, bias(target, source), how=how)[0]

    def encode(self, tokens: Tensor, positions: Tensor, bias: Tensor, how: Arithmetic = SERVING) -> list[Memory]:
        """The source, [rows, length], as each decoder layer will attend to it."""
        rows, stream = ops.shape(tokens)[0], self._embed(tokens, positions, how)
        for attention, feed_forward in self.encoder:
            x = how.read(stream)
            stream = how.write(stream, attention.attend(x, attention.remember(x, rows), bias, how.drop_inner))
            stream = how.write(stream, feed_forward.transform(how.read(stream), how.drop_inner))
        encoded = how.read(stream)
        return [cross.remember(encoded, rows) for _, cross, _ in self.decoder]

    def decode(
        self,
        tokens: Tensor,
        positions: Tensor,
        bias: Tensor,
        sources: Sequence[Memory],
        source_bias: Tensor,
        cache: Sequence[Memory] = (),
        how: Arithmetic = SERVING,
    ) -> tuple[Tensor, list[Memory]]:
        """States for `tokens`, and the cache with their keys and values appended; `bias` spans old and new."""
        rows, stream, extended = ops.shape(tokens)[0], self._embed(tokens, positions, how), []
        for layer, (attention, cross, feed_forward) in enumerate(self.decoder):
            x = how.read(stream)
            memory = attention.remember(x, rows)
            if cache:
                memory = Memory(*(ops.concatenate(pair, axis=2) for pair in zip(cache[layer], memory, strict=True)))
            extended.append(memory)
            stream = how.write(stream, attention.attend(x, memory, bias, how.drop_inner))
            stream = how.write(stream, cross.attend(how.read(stream), sources[layer], source_bias, how.drop_inner))
            stream = how.write(stream, feed_forward.transform(how.read(stream), how.drop_inner))
        return how.normalize(stream) * self.output_gain, extended

    def _embed(self, tokens: Tensor, positions: Tensor, how: Arithmetic) -> Tensor:
        vectors = ops.take(self.table, ops.reshape(tokens, [-1]), axis=0) * self.config.width**0.5
        return how.drop(vectors + ops.take(self.positions, ops.reshape(positions, [-1]), axis=0))
