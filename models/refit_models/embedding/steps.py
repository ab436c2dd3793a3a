"""The traced steps. One call runs a whole block of batches, so Python is not in the loop."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from refit_models.embedding import network
from refit_models.embedding.accelerator import Accelerator
from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.inputs import InputEncoder, slot_arrays, slot_signature, slot_tensors
from refit_models.embedding.model import Arrays, EmbeddingModel
from refit_models.embedding.spec import per_core_batch_size
from refit_models.slots import LabelledRows, SlotLayout

BlockRunner = Callable[[LabelledRows], float]
"""Takes a step for each batch of a block, and gives the weighted sum of the rows' losses."""


class Batch(NamedTuple):
    """What a replica gets besides the looked-up vectors."""

    numbers: tf.Tensor
    labels: tf.Tensor
    weights: tf.Tensor


class Gradients(NamedTuple):
    loss: tf.Tensor
    dense: list[tf.Tensor]  # in the order of `Steps.weights`
    vectors: dict[str, tf.Tensor]  # by feature; empty if the tables stand still


class Rule(NamedTuple):
    """How a step learns. The gradients of a batch's parts add up to the batch's."""

    gradients: Callable[[Batch, network.Tensors], Gradients]
    optimizer: keras.optimizers.Optimizer
    moves_tables: bool
    after: Callable[[], None] = lambda: None


class Steps:
    """A model's variables on an accelerator, and the steps that move them."""

    def __init__(
        self, model: EmbeddingModel, config: EmbeddingConfig, batch_size: int, accelerator: Accelerator
    ) -> None:
        self._architecture = model.architecture
        self._encode_numbers = model.numbers
        self._config = config
        self._batch_size = batch_size
        self._strategy = accelerator.strategy
        self._parts = self._strategy.num_replicas_in_sync  # of a batch
        with tf.device("/CPU:0"):
            self._encoder = InputEncoder(model)
        self.lookup = accelerator.lookup(model.architecture.spec, batch_size, config.inference_batch_size)
        self.lookup.write(model.tables)
        with self._strategy.scope():
            self.weights = {name: tf.Variable(value) for name, value in model.weights.items()}
            # A moving average of the weights is what is validated and kept: it is free of the last steps' noise.
            self.averages = {name: tf.Variable(value, trainable=False) for name, value in model.weights.items()}
        self._validate = self._runner(self._validation_step, config.inference_batch_size, training=False)

    def descent(self, optimizer: keras.optimizers.Optimizer, mean_weight: float, horizon: int) -> BlockRunner:
        """Steps that train the tables and the dense weights. The average spans about `horizon` of them."""
        config, size = self._config, self._batch_size
        # Adagrad's first accumulator is on the scale of one row's gradient, so it gets the batch's sum.
        table_scale = size if config.table_optimizer.name == "adagrad" else 1

        def dropout(units: tf.Tensor, layer: int) -> tf.Tensor:
            replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
            stream = (config.seed << 24) + replica * len(config.hidden) + layer
            seed = tf.stack([stream, tf.cast(optimizer.iterations, tf.int64)])
            return self._drop(units, seed)

        def gradients(batch: Batch, vectors: network.Tensors) -> Gradients:
            with tf.GradientTape() as tape:
                tape.watch(vectors)
                loss = self._loss(self.weights, batch, vectors, dropout if config.dropout else None)
                objective = loss / (size * mean_weight)
            dense, sparse = tape.gradient(objective, (self.weights, vectors), unconnected_gradients="zero")
            decay = batch.weights[:, None] * (config.regularization / (size * mean_weight))
            for feature in self._architecture.embedded:
                sparse[feature.name] += decay * vectors[feature.name]
            return Gradients(loss, list(dense.values()), {name: table_scale * each for name, each in sparse.items()})

        def average() -> None:
            share = 1 / tf.minimum(1 + tf.cast(optimizer.iterations, tf.float32) / 8, horizon)
            for name, mean in self.averages.items():
                mean.assign_add(share * (self.weights[name] - mean))

        return self._learner(Rule(gradients, optimizer, moves_tables=True, after=average))

    def sampler(
        self, optimizer: keras.optimizers.Optimizer, rows: int, mean_weight: float, noise: float
    ) -> BlockRunner:
        """Steps on the negative log posterior of the dense weights, divided by `rows`. The tables stand still.

        `noise` is the variance of a regression's residuals, and 1 for classes. The prior is centred on the present
        weights: one centred on zero and narrow enough to hold the chain would undo much of what has been learned.
        """
        centre = read(self.weights)
        prior_variance = self._config.sampling.prior_stddev**2

        def gradients(batch: Batch, vectors: network.Tensors) -> Gradients:
            with tf.GradientTape() as tape:
                loss = self._loss(self.weights, batch, vectors)
                prior = sum(
                    tf.nn.l2_loss(value - centre[name]) * _fan_in(name, value) for name, value in self.weights.items()
                )
                objective = loss / (self._batch_size * mean_weight * noise)
                objective += prior / (prior_variance * rows * self._parts)
            return Gradients(loss, tape.gradient(objective, list(self.weights.values())), {})

        return self._learner(Rule(gradients, optimizer, moves_tables=False))

    def validate(self, chunks: Iterable[LabelledRows]) -> float | None:
        """The mean loss of the averaged weights. None if no row has any weight."""
        loss, weight = self._loss_and_weight(chunks)
        return loss / weight if weight else None

    def _loss_and_weight(self, chunks: Iterable[LabelledRows]) -> list[float]:
        loss = weight = 0.0
        for chunk in filter(len, chunks):
            loss += self._validate(chunk)
            weight += len(chunk) if chunk.weights is None else float(chunk.weights.sum(dtype=np.float64))
        return [loss, weight]

    def _drop(self, units: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.nn.experimental.stateless_dropout(units, self._config.dropout, seed)

    def _learner(self, rule: Rule) -> BlockRunner:
        def step(batch: Batch) -> tf.Tensor:
            found = rule.gradients(batch, self.lookup.dequeue())
            rule.optimizer.apply(found.dense, list(self.weights.values()))
            if rule.moves_tables:
                self.lookup.apply_gradients(found.vectors)
            return found.loss

        return self._runner(step, self._batch_size, training=rule.moves_tables, after=rule.after)

    def _validation_step(self, batch: Batch) -> tf.Tensor:
        return self._loss(self.averages, batch, self.lookup.dequeue())

    def _loss(self, weights: network.Tensors, batch: Batch, vectors: network.Tensors, dropout: Any = None) -> tf.Tensor:
        output = network.forward(self._architecture, weights, self._encode_numbers(batch.numbers), vectors, dropout)
        return tf.reduce_sum(batch.weights * network.losses(self._architecture, output, batch.labels))

    def _runner(
        self,
        step: Callable[[Batch], tf.Tensor],
        batch_size: int,
        training: bool,
        after: Callable[[], None] = lambda: None,
    ) -> BlockRunner:
        strategy, layout = self._strategy, self._architecture.layout
        cores = strategy.num_replicas_in_sync
        size = per_core_batch_size(batch_size, cores)

        @tf.function(input_signature=rows_signature(layout), autograph=False)
        def run(arrays: tuple[Any, ...], labels: tf.Tensor, row_weights: tf.Tensor) -> tf.Tensor:
            with tf.device("/CPU:0"):
                numbers, ids, weights = self._encoder(slot_tensors(layout, arrays))
            batches = (tf.size(labels) - 1) // batch_size + 1
            # Every batch has the same shape: the last is filled up with rows that have no ids and no weight.
            dense = [_in_shares(part, batches * cores, size) for part in (numbers, labels, row_weights)]
            first_rows = tf.range(tf.cast(batches * cores + 1, tf.int64)) * size
            starts = {name: tf.searchsorted(own.indices[:, 0], first_rows) for name, own in ids.items()}

            def share(index: tf.Tensor) -> tuple[dict[str, Any], dict[str, Any], Batch]:
                own_ids, own_weights = {}, {}
                origin = tf.cast(tf.stack([index * size, 0]), tf.int64)
                for name, whole in ids.items():
                    entries = slice(starts[name][index], starts[name][index + 1])
                    indices = whole.indices[entries] - origin
                    own_ids[name] = tf.SparseTensor(indices, whole.values[entries], [size, _LONGEST_ROW])
                    if name in weights:
                        own_weights[name] = own_ids[name].with_values(weights[name].values[entries])
                return own_ids, own_weights, Batch(*(tf.gather(part, index) for part in dense))

            def advance(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                own_ids, own_weights, batch = strategy.experimental_distribute_values_from_function(
                    lambda context: share(index * cores + context.replica_id_in_sync_group)
                )
                self.lookup.enqueue(own_ids, own_weights, training)
                loss = strategy.run(tf.autograph.experimental.do_not_convert(step), (batch,))
                after()
                return index + 1, total + strategy.reduce("SUM", loss, axis=None)

            return tf.while_loop(lambda index, _: index < batches, advance, (0, 0.0), parallel_iterations=1)[1]

        return lambda block: float(run(*rows_arguments(block)))


def rows_signature(layout: SlotLayout) -> tuple[Any, ...]:
    return slot_signature(layout), tf.TensorSpec([None]), tf.TensorSpec([None])


def rows_arguments(rows: LabelledRows) -> tuple[Any, ...]:
    """The slots, labels and weights, for a `tf.function` with `rows_signature`."""
    weights = np.ones(len(rows), np.float32) if rows.weights is None else rows.weights
    return slot_arrays(rows.slots), rows.labels.astype(np.float32), weights


_LONGEST_ROW = 2**31 - 1  # a TPU wants a static shape, though it reads only the number of rows


def _in_shares(values: tf.Tensor, count: tf.Tensor, size: int) -> tf.Tensor:
    rest = values.shape[1:].as_list()
    filled = tf.pad(values, [[0, count * size - tf.shape(values)[0]]] + [[0, 0]] * len(rest))
    return tf.reshape(filled, [count, size, *rest])


def _fan_in(name: str, weight: tf.Variable) -> int:
    # The pairs' weights start at 1, which makes a plain dot product, so their prior is as wide as a bias's.
    return weight.shape[0] if weight.shape.rank == 2 and name != "pairs" else 1


def read(variables: dict[str, Any]) -> Arrays:
    return {name: variable.numpy() for name, variable in variables.items()}


def write(variables: dict[str, Any], values: Arrays) -> None:
    for name, variable in variables.items():
        variable.assign(values[name])
