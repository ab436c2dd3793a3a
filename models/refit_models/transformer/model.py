"""The encoder-decoder Transformer of Vaswani et al. 2017."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from refit_models.nn.layers import (
    MASKED,
    OWN,
    Attention,
    BatchShard,
    Drop,
    FeedForward,
    KeysValues,
    PooledDropout,
    RelativeBias,
    Sublayer,
    Tensor,
    Variant,
    normalize,
    normalize_in_training,
    sinusoids,
)
from refit_models.transformer.batches import PackedBatch
from refit_models.transformer.config import TransformerConfig


class ForwardMode(NamedTuple):
    """What differs between training and serving."""

    dtype: str = "float32"
    drop: Drop = lambda x: x
    drop_inner: Drop = lambda x: x
    normalize: Callable[[Tensor], Tensor] = normalize
    looked_up: Mapping[str, Tensor] | None = None
    """The vectors of `source` and `target`, [places, width], where the table is not the model's to read."""


SERVING = ForwardMode()


class Transformer(keras.Model):
    """The network. One token table serves the source, the target and, unless it is untied, the softmax.

    Training calls `states` on packed batches. The search calls `encode` once, and then `decode` for each token.
    """

    def __init__(
        self, config: TransformerConfig, subwords: int, variant: Variant = OWN, holds_table: bool = True
    ) -> None:
        """Without `holds_table`, the untied table lies in a lookup, and its vectors come with the `ForwardMode`."""
        super().__init__(name="transformer", dtype="float32")
        self.config, self.subwords, self.variant = config, subwords, variant
        self.spec = config.embedding_spec(subwords)
        rng = np.random.default_rng(config.seed)
        width, table = config.width, self.spec.tables["tokens"]

        def add_table(name: str) -> keras.Variable:
            normal = keras.initializers.RandomNormal(stddev=width**-0.5, seed=int(rng.integers(2**31)))
            return self.add_weight(name=name, shape=(table.vocabulary_size, table.dimension), initializer=normal)

        self.table: Tensor = add_table(table.table_name) if holds_table else None
        self.untied = None if config.tied_softmax else add_table("softmax")
        self.output_gain = self.add_weight(name="output_gain", shape=(width,), initializer="ones")
        self.softmax_bias = self.positions = self.source_distances = self.target_distances = None
        if variant.post_norm:
            self.softmax_bias = self.add_weight(name="softmax_bias", shape=(subwords,), initializer="zeros")
        if variant.position_buckets:
            self.source_distances = RelativeBias("encoder_distances", config.heads, variant, both_ways=True)
            self.target_distances = RelativeBias("decoder_distances", config.heads, variant, both_ways=False)
        else:
            self.positions = sinusoids(config.max_length + config.extra_length, width)

        gain = (config.encoder_layers + config.decoder_layers) ** -0.5  # the stream's variance does not grow with depth
        attention, feed_forward = (width, config.heads, gain, variant, rng), (width, config.filter, gain, variant, rng)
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
        """Returns the trainable weights by name, as `assign` takes them."""
        return {weight.name: weight.numpy() for weight in self.trainable_weights}

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        for weight in self.trainable_weights:
            weight.assign(arrays[weight.name])

    def training_mode(self, dtype: str, step: Tensor, shard: BatchShard | None = None) -> ForwardMode:
        """Returns the mode of one training step, with that step's dropout masks."""
        drop = self.dropout.for_step("float32", step, shard)
        drop_inner = self.inner_dropout.for_step(dtype, step, shard)
        return ForwardMode(dtype, drop, drop_inner, normalize_in_training)

    def call(self, batch: PackedBatch) -> Tensor:
        """Returns the logits, [target places, subwords], with the true prefix given at each place."""
        return self.logits(self.states(batch))

    def logits(self, states: Tensor) -> Tensor:
        logits = ops.einsum("td,vd->tv", states, ops.convert_to_tensor(self.softmax_table))
        return logits if self.softmax_bias is None else ops.add(logits, self.softmax_bias)

    def states(self, batch: PackedBatch, mode: ForwardMode = SERVING) -> Tensor:
        """Returns the softmax's input, [target places, width]. Sentences that share a row do not see one another."""

        def attention_bias(query_sentences: Tensor, key_sentences: Tensor, allowed: Tensor = True) -> Tensor:
            """[rows, heads, queries, keys], from the sentence numbers of each, [rows, places]."""
            same_sentence = ops.equal(query_sentences[:, :, None], key_sentences[:, None, :])
            bias = ops.cast(ops.where(ops.logical_and(same_sentence, allowed), 0.0, MASKED), mode.dtype)
            # Repeated for the heads once, since a sum that broadcasts is several times slower in every layer.
            return ops.tile(bias[:, None], (1, self.config.heads, 1, 1))

        source, target, positions = batch.source_sentences, batch.target_sentences, batch.target_positions
        sources = self.encode(batch.source, batch.source_positions, attention_bias(source, source), mode)
        causal_bias = attention_bias(target, target, allowed=positions[:, :, None] >= positions[:, None, :])
        if self.target_distances is not None:
            places = ops.arange(ops.shape(target)[1])  # within a sentence, they are as far apart as its positions
            causal_bias += ops.cast(self.target_distances.between(places, places), mode.dtype)
        source_bias = attention_bias(target, source)
        states, _ = self.decode(batch.previous, positions, causal_bias, sources, source_bias, mode=mode)
        return states

    def encode(self, tokens: Tensor, positions: Tensor, bias: Tensor, mode: ForwardMode = SERVING) -> list[KeysValues]:
        """Encodes the source, [rows, length], and returns the keys and values that each decoder layer attends to."""
        rows = ops.shape(tokens)[0]
        if self.source_distances is not None:
            places = ops.arange(ops.shape(tokens)[1])
            bias += ops.cast(self.source_distances.between(places, places), mode.dtype)
        stream = self._embed("source", tokens, positions, mode)  # [rows · length, width]
        for attention, feed_forward in self.encoder:
            x = self._read(stream, mode)
            update = attention.attend(x, attention.keys_values(x, rows), bias, mode.drop_inner)
            stream = _added(stream, attention, update, mode)
            update = feed_forward.transform(self._read(stream, mode), mode.drop_inner)
            stream = _added(stream, feed_forward, update, mode)
        encoded = self._read(stream, mode)
        return [cross.keys_values(encoded, rows) for _, cross, _ in self.decoder]

    def decode(
        self,
        tokens: Tensor,
        positions: Tensor,
        bias: Tensor,
        sources: Sequence[KeysValues],
        source_bias: Tensor,
        cache: Sequence[KeysValues] = (),
        mode: ForwardMode = SERVING,
    ) -> tuple[Tensor, list[KeysValues]]:
        """Returns the states of `tokens`, [rows · length, width], and the cache with their keys and values appended.

        `bias` spans the cached positions and the new ones.
        """
        rows = ops.shape(tokens)[0]
        stream = self._embed("target", tokens, positions, mode)  # [rows · length, width]
        new_cache = []
        for layer, (attention, cross, feed_forward) in enumerate(self.decoder):
            x = self._read(stream, mode)
            memory = attention.keys_values(x, rows)
            if cache:
                memory = KeysValues(
                    keys=ops.concatenate([cache[layer].keys, memory.keys], axis=2),
                    values=ops.concatenate([cache[layer].values, memory.values], axis=2),
                )
            new_cache.append(memory)
            stream = _added(stream, attention, attention.attend(x, memory, bias, mode.drop_inner), mode)
            update = cross.attend(self._read(stream, mode), sources[layer], source_bias, mode.drop_inner)
            stream = _added(stream, cross, update, mode)
            update = feed_forward.transform(self._read(stream, mode), mode.drop_inner)
            stream = _added(stream, feed_forward, update, mode)
        return self._read(stream, mode._replace(dtype="float32")) * self.output_gain, new_cache

    def _read(self, stream: Tensor, mode: ForwardMode) -> Tensor:
        """Returns a layer's input: the residual stream, normalized unless it is so already, in the products' dtype."""
        return ops.cast(stream if self.variant.post_norm else mode.normalize(stream), mode.dtype)

    def _embed(self, side: str, tokens: Tensor, positions: Tensor, mode: ForwardMode) -> Tensor:
        vectors = mode.looked_up[side] if mode.looked_up else ops.take(self.table, ops.reshape(tokens, [-1]), axis=0)
        vectors *= self.config.width**0.5
        if self.positions is not None:
            vectors += ops.take(self.positions, ops.reshape(positions, [-1]), axis=0)
        return mode.drop(vectors)


def _added(stream: Tensor, layer: Sublayer, update: Tensor, mode: ForwardMode) -> Tensor:
    """Returns the residual stream with a layer's output added."""
    return layer.post_norm(stream + mode.drop(ops.cast(update, "float32")))
