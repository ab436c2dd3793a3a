"""Beam search as a TensorFlow graph.

The key-value cache only grows: each step appends one position for each beam, and a mask says which positions are a
beam's ancestors. So the cache is never reordered, and a sentence's beams attend together, as one matrix product,
to it and to a single copy of the source. Finished sentences leave the batch.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from refit_models.nn.layers import MASKED, KeysValues, Tensor
from refit_models.transformer.model import Transformer
from refit_models.transformer.vocabulary import END, PAD, START, UNKNOWN

_NEVER = -1e30  # the score of a hypothesis that does not exist
_ROWS = 16  # a large batch shrinks to multiples of this
_BLOCK = 32  # subwords


class _SearchState(NamedTuple):
    """The sentences that are still being translated. Every tensor has one row for each."""

    index: Tensor  # its row in the whole batch
    limit: Tensor  # the most tokens it may have
    sources: list[KeysValues]
    source_bias: Tensor
    cache: list[KeysValues]
    ancestry: Tensor  # [sentences, beams, steps · beams], as an attention bias
    tokens: Tensor  # [sentences, beams, 1 + steps], from START on
    log_probability: Tensor  # [sentences, beams]
    finished: Tensor  # how many hypotheses have ended
    best: Tensor  # the highest score among those


def beam_search(model: Transformer, source: Tensor, beams: int, alpha: float) -> Tensor:
    """Returns the best translation of each row of `source`, as ids. Both are padded with PAD.

    A hypothesis finishes when its END is among a step's `beams` best continuations, and scores its log probability over
    ((5 + length)/6)^alpha (Wu et al. 2016). A sentence is done when `beams` have finished, or when no open one can win.
    """

    def penalty(length: Tensor) -> Tensor:
        return ((5 + tf.cast(length, tf.float32)) / 6) ** alpha

    def advance(step: Tensor, state: _SearchState, output: Tensor) -> tuple[Tensor, _SearchState, Tensor]:
        """Adds a token to each beam. `output`, [batch rows, step], holds each sentence's best finished hypothesis."""
        # Of the positions that this step appends to the cache, a beam sees only its own.
        sees_itself = tf.broadcast_to((1 - tf.eye(beams)) * MASKED, [tf.size(state.index), beams, beams])
        ancestry = tf.concat([state.ancestry, sees_itself], 2)
        last_tokens = state.tokens[:, :, -1]  # [sentences, beams]
        positions = tf.fill(tf.shape(last_tokens), step)
        bias = ancestry[:, None]
        if model.target_distances is not None:
            bias += model.target_distances.between(step[None], tf.range((step + 1) * beams) // beams)
        states, cache = model.decode(last_tokens, positions, bias, state.sources, state.source_bias, state.cache)

        # The candidates, best first: [sentences, 2 · beams], and their tokens [sentences, 2 · beams, 2 + step].
        totals, parents, next_tokens = _continuations(model.logits(states), state.log_probability, beams)
        tokens = tf.concat([tf.gather(state.tokens, parents, batch_dims=1), next_tokens[:, :, None]], 2)
        ended = tf.equal(next_tokens, END)
        at_limit = step + 1 >= state.limit  # [sentences]

        # Those of the first `beams` that end here compete for the sentence's output.
        finishing = (ended[:, :beams] | at_limit[:, None]) & (totals[:, :beams] > _NEVER)  # [sentences, beams]
        scores = tf.where(finishing, totals[:, :beams] / penalty(step + 1), _NEVER)
        top_score = tf.reduce_max(scores, 1)  # [sentences]
        top_tokens = tf.gather(tokens, tf.argmax(scores, 1), batch_dims=1)
        improved = tf.where(top_score > state.best)[:, 0]
        output = tf.tensor_scatter_nd_update(
            tf.pad(output, [[0, 0], [0, 1]]),
            tf.gather(state.index, improved)[:, None],
            tf.gather(top_tokens, improved)[:, 1:],  # without START
        )

        # The best that have not ended are the next step's beams.
        log_probability, survivors = tf.math.top_k(tf.where(ended, _NEVER, totals), beams)
        state = state._replace(
            cache=cache,
            ancestry=tf.gather(ancestry, tf.gather(parents, survivors, batch_dims=1), batch_dims=1),
            tokens=tf.gather(tokens, survivors, batch_dims=1),
            log_probability=log_probability,
            finished=state.finished + tf.reduce_sum(tf.cast(finishing, tf.int32), 1),
            best=tf.maximum(state.best, top_score),
        )
        # A log probability only falls, so an open hypothesis scores at best today's under the longest length's penalty.
        can_win = log_probability[:, 0] / penalty(state.limit) > state.best
        unfinished = can_win & (state.finished < beams) & ~at_limit
        return step + 1, _drop_finished(state, unfinished), output

    start = _start(model, source, beams)
    any_size = tf.nest.map_structure(lambda part: tf.TensorShape([None] * part.shape.rank), start)
    _, _, translations = tf.while_loop(
        lambda step, state, output: tf.size(state.index) > 0,
        advance,
        (tf.constant(0), start, tf.zeros([tf.shape(source)[0], 0], tf.int32)),
        shape_invariants=(tf.TensorShape([]), any_size, tf.TensorShape([None, None])),
    )
    return translations


def _start(model: Transformer, source: Tensor, beams: int) -> _SearchState:
    """Encodes the sources, and returns the state before the first token."""
    config, count = model.config, tf.shape(source)[0]
    is_token = tf.not_equal(source, PAD)
    source_bias = tf.where(is_token, 0.0, MASKED)[:, None, None]  # [sentences, 1, 1, length]
    positions = tf.broadcast_to(tf.range(tf.shape(source)[1]), tf.shape(source))
    empty = tf.zeros([count, config.heads, 0, model.decoder[0][0].depth])
    return _SearchState(
        index=tf.range(count),
        limit=tf.reduce_sum(tf.cast(is_token, tf.int32), 1) + config.extra_length,
        sources=model.encode(source, positions, source_bias),
        source_bias=source_bias,
        cache=[KeysValues(empty, empty)] * config.decoder_layers,
        ancestry=tf.zeros([count, beams, 0]),
        tokens=tf.fill([count, beams, 1], START),
        log_probability=tf.tile([[0.0] + [_NEVER] * (beams - 1)], [count, 1]),  # the beams start out as copies
        finished=tf.zeros([count], tf.int32),
        best=tf.fill([count], _NEVER),
    )


def _continuations(logits: Tensor, log_probability: Tensor, beams: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each sentence's best 2 · `beams` continuations: their log probability, parent beam and token.

    At most half of them end, so enough are left to go on with. `logits` is [sentences · beams, subwords], and
    `log_probability` [sentences, beams].
    """
    per_beam = min(beams + 3, logits.shape[-1])  # room for END, PAD and UNKNOWN
    probabilities, tokens = _top_k(tf.nn.softmax(logits), per_beam)  # [sentences · beams, per_beam]
    forbidden = tf.equal(tokens, PAD) | tf.equal(tokens, UNKNOWN)
    token_scores = tf.where(forbidden, _NEVER, tf.math.log(tf.maximum(probabilities, 1e-37)))
    totals = tf.reshape(log_probability, [-1, 1]) + token_scores
    by_sentence = [-1, beams * per_beam]
    best_totals, best = tf.math.top_k(tf.reshape(totals, by_sentence), 2 * beams)
    return best_totals, best // per_beam, tf.gather(tf.reshape(tokens, by_sentence), best, batch_dims=1)


def _top_k(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Does as `tf.math.top_k` for values from 0, but faster: the best k lie in the k blocks with the highest maxima."""
    blocks = math.ceil(values.shape[1] / _BLOCK)
    if blocks < 4 * k:
        return tf.math.top_k(values, k)
    padded = tf.pad(values, [[0, 0], [0, blocks * _BLOCK - values.shape[1]]], constant_values=-1)
    by_block = tf.reshape(padded, [-1, blocks, _BLOCK])
    _, best_blocks = tf.math.top_k(tf.reduce_max(by_block, 2), k)  # [rows, k]
    best, places = tf.math.top_k(tf.reshape(tf.gather(by_block, best_blocks, batch_dims=1), [-1, k * _BLOCK]), k)
    return best, tf.gather(best_blocks, places // _BLOCK, batch_dims=1) * _BLOCK + places % _BLOCK


def _drop_finished(state: _SearchState, unfinished: Tensor) -> _SearchState:
    """Drops finished sentences, a few at a time: every new shape costs a CPU a set of new kernels."""
    count = tf.math.count_nonzero(unfinished, dtype=tf.int32)
    rounded_up = (count + _ROWS - 1) // _ROWS * _ROWS
    size = tf.where(count > _ROWS // 2, rounded_up, count)
    rows = tf.concat([tf.where(unfinished), tf.where(~unfinished)], 0)[:size, 0]
    # A finished sentence that stays as padding gets a score that nothing beats, so that its output stands.
    state = state._replace(best=tf.where(unfinished, state.best, -_NEVER))
    return tf.cond(
        size < tf.size(unfinished),
        lambda: tf.nest.map_structure(lambda part: tf.gather(part, rows), state),
        lambda: state,
    )
