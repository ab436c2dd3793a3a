"""Beam search as a TensorFlow graph.

The key-value cache only grows: each step appends one position for each beam, and a mask says which positions are a
beam's ancestors. So the cache is never reordered, and a sentence's beams attend together, as one matrix product,
to it and to a single copy of the source. Finished sentences leave the batch.
"""

from typing import NamedTuple

import tensorflow as tf

from refit_models.transformer.layers import HIDDEN, Memory, Tensor
from refit_models.transformer.model import Transformer
from refit_models.transformer.vocabulary import END, PAD, START, UNKNOWN

_NEVER = -1e30  # the score of a hypothesis that does not exist
_ROWS = 16  # a large batch shrinks to multiples of this


class _Open(NamedTuple):
    """The sentences that are still being translated. Every tensor has one row for each."""

    index: Tensor  # its row in the whole batch
    limit: Tensor  # the most tokens it may have
    sources: list[Memory]
    source_bias: Tensor
    cache: list[Memory]
    ancestry: Tensor  # [sentences, beams, steps · beams], as an attention bias
    tokens: Tensor  # [sentences, beams, 1 + steps], from START on
    log_probability: Tensor  # [sentences, beams]
    finished: Tensor  # how many hypotheses have ended
    best: Tensor  # the highest score among those


def beam_search(model: Transformer, source: Tensor, beams: int, alpha: float) -> Tensor:
    """The best translation of each row of `source`, as ids. Both are padded with PAD.

    A hypothesis finishes when its END is among a step's `beams` best continuations, and scores its log probability
    over ((5 + length)/6)^alpha. A sentence is done when `beams` have finished, or when no open one can still win.
    """

    def penalty(length: Tensor) -> Tensor:
        return ((5 + tf.cast(length, tf.float32)) / 6) ** alpha

    def advance(step: Tensor, state: _Open, output: Tensor) -> tuple[Tensor, _Open, Tensor]:
        itself = tf.broadcast_to((1 - tf.eye(beams)) * HIDDEN, [tf.size(state.index), beams, beams])
        ancestry, last = tf.concat([state.ancestry, itself], 2), state.tokens[:, :, -1]
        states, cache = model.decode(
            last, tf.fill(tf.shape(last), step), ancestry[:, None], state.sources, state.source_bias, state.cache
        )
        totals, parents, tokens = _continuations(model.logits(states), state.log_probability, beams)
        tokens = tf.concat([tf.gather(state.tokens, parents, batch_dims=1), tokens[:, :, None]], 2)
        ended, at_limit = tf.equal(tokens[:, :, -1], END), step + 1 >= state.limit

        finishing = (ended[:, :beams] | at_limit[:, None]) & (totals[:, :beams] > _NEVER)
        scores = tf.where(finishing, totals[:, :beams] / penalty(step + 1), _NEVER)
        top = tf.reduce_max(scores, 1)
        improved = tf.where(top > state.best)[:, 0]
        winners = tf.gather(tf.gather(tokens, tf.argmax(scores, 1), batch_dims=1), improved)[:, 1:]
        output = tf.tensor_scatter_nd_update(
            tf.pad(output, [[0, 0], [0, 1]]), tf.gather(state.index, improved)[:, None], winners
        )

        log_probability, going_on = tf.math.top_k(tf.where(ended, _NEVER, totals), beams)
        state = state._replace(
            cache=cache,
            ancestry=tf.gather(ancestry, tf.gather(parents, going_on, batch_dims=1), batch_dims=1),
            tokens=tf.gather(tokens, going_on, batch_dims=1),
            log_probability=log_probability,
            finished=state.finished + tf.reduce_sum(tf.cast(finishing, tf.int32), 1),
            best=tf.maximum(state.best, top),
        )
        can_win = log_probability[:, 0] / penalty(state.limit) > state.best
        return step + 1, _keep(state, can_win & (state.finished < beams) & ~at_limit), output

    start = _start(model, source, beams)
    any_size = tf.nest.map_structure(lambda part: tf.TensorShape([None] * part.shape.rank), start)
    return tf.while_loop(
        lambda step, state, output: tf.size(state.index) > 0,
        advance,
        (0, start, tf.zeros([tf.shape(source)[0], 0], tf.int32)),
        shape_invariants=(tf.TensorShape([]), any_size, tf.TensorShape([None, None])),
    )[2]


def _start(model: Transformer, source: Tensor, beams: int) -> _Open:
    config, count, real = model.config, tf.shape(source)[0], tf.not_equal(source, PAD)
    source_bias = tf.where(real, 0.0, HIDDEN)[:, None, None]
    positions = tf.broadcast_to(tf.range(tf.shape(source)[1]), tf.shape(source))
    empty = tf.zeros([count, config.heads, 0, config.width // config.heads])
    return _Open(
        index=tf.range(count),
        limit=tf.reduce_sum(tf.cast(real, tf.int32), 1) + config.extra_length,
        sources=model.encode(source, positions, source_bias),
        source_bias=source_bias,
        cache=[Memory(empty, empty)] * config.decoder_layers,
        ancestry=tf.zeros([count, beams, 0]),
        tokens=tf.fill([count, beams, 1], START),
        log_probability=tf.tile([[0.0] + [_NEVER] * (beams - 1)], [count, 1]),  # the beams start out as copies
        finished=tf.zeros([count], tf.int32),
        best=tf.fill([count], _NEVER),
    )


def _continuations(logits: Tensor, log_probability: Tensor, beams: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best 2 · `beams` of each sentence, of which at most half end: log probability, parent beam and token."""
    each = min(beams + 3, logits.shape[-1])  # room for END, PAD and UNKNOWN
    shares, tokens = tf.math.top_k(tf.nn.softmax(logits), each)
    gains = tf.where(tf.equal(tokens, PAD) | tf.equal(tokens, UNKNOWN), _NEVER, tf.math.log(tf.maximum(shares, 1e-37)))
    totals = tf.reshape(tf.reshape(log_probability, [-1, 1]) + gains, [-1, beams * each])
    totals, places = tf.math.top_k(totals, 2 * beams)
    return totals, places // each, tf.gather(tf.reshape(tokens, [-1, beams * each]), places, batch_dims=1)


def _keep(state: _Open, kept: Tensor) -> _Open:
    """Drops finished sentences, a few at a time: every new shape costs a CPU a set of new kernels."""
    count = tf.math.count_nonzero(kept, dtype=tf.int32)
    size = tf.where(count > _ROWS // 2, -(-count // _ROWS) * _ROWS, count)
    rows = tf.concat([tf.where(kept), tf.where(~kept)], 0)[:size, 0]
    state = state._replace(best=tf.where(kept, state.best, -_NEVER))  # nothing replaces the answer of one that waits
    return tf.cond(
        size < tf.size(kept), lambda: tf.nest.map_structure(lambda part: tf.gather(part, rows), state), lambda: state
    )
