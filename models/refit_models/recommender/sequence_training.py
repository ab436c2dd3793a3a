"""Trains the Transformer over histories, on any hardware that `Accelerator` finds.

The users' histories are joined into one stream and cut into rows, so that no place is padding. At each place the loss
is a sampled softmax over the next item (Jean et al. 2015): with n negatives drawn from q, and logits s,

    loss = log(exp(s_next) + Σ exp(s_j) / (n·q_j)) − s_next
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from refit_models.nn.accelerator import Accelerator
from refit_models.nn.layers import MASKED, BatchShard, PooledDropout, normalize_in_training
from refit_models.nn.tables import EmbeddingConfigSpec, Feature, Table, TableOptimizer, per_core_batch_size
from refit_models.recommender.model import SequenceModel
from refit_models.recommender.retrievers import PairProfile, Profiles
from refit_models.recommender.sequence import LENGTH, WIDTH, SequenceNetwork

ROWS, NEGATIVES = 64, 512  # in a batch
_FEATURES = ("history", "next", "negatives")
_RATE, _DROPOUT = 0.002, 0.5
_TABLE_OPTIMIZER = TableOptimizer(name="adam", learning_rate=0.005, beta_2=0.98)
_FIRST_NORM = 0.5  # of an item's vector
_EPOCHS = 14
_FEWEST_STEPS, _MOST_STEPS = 100, 1600  # the second bounds the time, whatever the size of the log


class Batch(NamedTuple):
    """The inputs of one step."""

    items: np.ndarray  # int32 [rows, length]
    owners: np.ndarray  # int32 [rows, length]: the user of each
    next_items: np.ndarray  # int32 [rows, length]
    negatives: np.ndarray  # int32 [negatives]
    log_expected: np.ndarray  # float32 [negatives]: log(n·q)


class SequenceTrainer:
    """The model's variables on an accelerator, and its step."""

    def __init__(self, factors: np.ndarray, accelerator: Accelerator, seed: int) -> None:
        """The item table starts from WALS's `factors`, [items, rank]."""
        self._strategy, self._random = accelerator.strategy, np.random.default_rng(seed)
        self._rows = per_core_batch_size(ROWS, self._strategy.num_replicas_in_sync)
        table = Table(name="items", vocabulary_size=len(factors), dimension=WIDTH, initializer="zeros")
        # Every replica looks up all the negatives, spread over its rows.
        lengths = zip(_FEATURES, (LENGTH, LENGTH, NEGATIVES // self._rows), strict=True)
        features = [Feature(name=name, table=table, max_sequence_length=length) for name, length in lengths]
        with self._strategy.scope():
            self._network, self._optimizer = SequenceNetwork(seed), keras.optimizers.Adam(_RATE, beta_2=0.98)
            self._optimizer.build(self._network.weights)
            self._table_rate = tf.Variable(0.0, trainable=False)
        spec = EmbeddingConfigSpec(features, _TABLE_OPTIMIZER)
        self._lookup = accelerator.lookup(spec, ROWS, rate=lambda: self._table_rate.read_value())
        self._table_name = table.table_name
        self._lookup.write({table.table_name: _first_vectors(factors)})
        self._dropout = PooledDropout(_DROPOUT, seed % 2**31)
        self.step = tf.function(self._step, autograph=False)

    def learn(self, profiles: Profiles) -> SequenceModel:
        """Learns from the users' histories."""
        places = profiles.places.nnz - np.count_nonzero(np.diff(profiles.places.indptr))
        steps = int(np.clip(_EPOCHS * places / (ROWS * LENGTH), _FEWEST_STEPS, _MOST_STEPS))
        for step, batch in enumerate(itertools.islice(batches(profiles, self._random), steps)):
            self.step(Batch(*map(tf.constant, batch)), tf.constant(min(1.0, 2 * (1 - step / steps))))
        return self.model()

    def model(self) -> SequenceModel:
        weights = {weight.name: weight.numpy() for weight in self._network.weights}
        return SequenceModel(self._lookup.read()[self._table_name], weights)

    def _step(self, batch: Batch, rate_factor: tf.Tensor) -> tf.Tensor:
        """Learns from a batch at this share of the peak rates, and returns its mean loss."""
        strategy, size = self._strategy, self._rows

        def own_part(context: tf.distribute.experimental.ValueContext) -> tuple[dict[str, tf.Tensor], Batch, tf.Tensor]:
            first = context.replica_id_in_sync_group * size
            rows = batch._replace(**{name: getattr(batch, name)[first : first + size] for name in Batch._fields[:3]})
            ids = rows.items, rows.next_items, tf.reshape(rows.negatives, [size, -1])
            return dict(zip(_FEATURES, ids, strict=True)), rows, tf.constant(first)

        ids, rows, first = strategy.experimental_distribute_values_from_function(own_part)
        self._optimizer.learning_rate = rate_factor * _RATE
        self._table_rate.assign(rate_factor * _TABLE_OPTIMIZER.rate)
        self._lookup.enqueue(ids, {}, training=True)
        losses = strategy.run(tf.autograph.experimental.do_not_convert(self._replica_step), (rows, first))
        return strategy.reduce("SUM", losses, axis=None)

    def _replica_step(self, rows: Batch, first: tf.Tensor) -> tf.Tensor:
        """Returns this replica's part of the batch's mean loss. The optimizer and the lookup add up the gradients."""
        vectors, weights = self._lookup.dequeue(), self._network.weights
        drop = self._dropout.for_step("float32", self._optimizer.iterations, BatchShard(first, self._rows, ROWS))
        with tf.GradientTape() as tape:
            tape.watch(vectors)
            history, following, negatives = (tf.reshape(vectors[name], [-1, WIDTH]) for name in _FEATURES)
            states = self._network.states(history, rows.owners, drop, normalize_in_training)
            right = tf.reduce_sum(states * following, axis=1, keepdims=True)
            is_right = tf.equal(tf.reshape(rows.next_items, [-1, 1]), rows.negatives)
            wrong = tf.matmul(states, negatives, transpose_b=True) + tf.where(is_right, MASKED, -rows.log_expected)
            labels = tf.zeros(right.shape[:1], tf.int32)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.concat([right, wrong], axis=1))
            loss = tf.reduce_sum(losses) / (ROWS * LENGTH)
        to_weights, to_vectors = tape.gradient(loss, ([weight.value for weight in weights], vectors))
        self._optimizer.apply(list(map(tf.convert_to_tensor, to_weights)), weights)
        self._lookup.apply_gradients(to_vectors)
        return loss


def batches(profiles: Profiles, random: np.random.Generator) -> Iterator[Batch]:
    """Yields batches without end, or none if no user has two items.

    Each epoch has the users in a new order, and so the items of each step.
    """
    history = profiles.places.tocoo()
    steps_back = PairProfile(*profiles.pairs[history.data - 1].T).last_step
    counts = np.bincount(history.col, minlength=history.shape[1])
    chances = np.sqrt(counts) / np.sqrt(counts).sum()
    bounds = np.cumsum(chances)
    while np.diff(profiles.places.indptr).max() > 1:
        order = np.lexsort((random.random(history.nnz), -steps_back, random.permutation(history.shape[0])[history.row]))
        users, items = (side[order].astype(np.int32) for side in (history.row, history.col))
        places = np.flatnonzero(users[:-1] == users[1:])  # a user's last item has no next one
        # The stream starts over to fill its last batch.
        places = np.resize(places, math.ceil(len(places) / (ROWS * LENGTH)) * ROWS * LENGTH).reshape(-1, LENGTH)
        for rows in random.permutation(places).reshape(-1, ROWS, LENGTH):
            negatives = np.searchsorted(bounds, random.random(NEGATIVES) * bounds[-1], "right").astype(np.int32)
            log_expected = np.log(NEGATIVES * chances[negatives]).astype(np.float32)
            yield Batch(items[rows], users[rows], items[rows + 1], negatives, log_expected)


def _first_vectors(factors: np.ndarray) -> np.ndarray:
    """Returns the directions of the factors, in their principal components: float32 [items, width]."""
    vectors = factors @ np.linalg.eigh(factors.T @ factors)[1][:, ::-1][:, :WIDTH]
    vectors *= _FIRST_NORM / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-20)
    return np.pad(vectors, [(0, 0), (0, WIDTH - vectors.shape[1])])
