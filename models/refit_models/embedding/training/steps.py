"""The traced steps. One call runs a whole block of batches, so Python is not in the loop."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
import tensorflow as tf

from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.network.architecture import WIDE
from refit_models.embedding.network.forward import Tensors, forward, losses
from refit_models.embedding.network.inputs import InputEncoder, slot_arrays, slot_signature, slot_tensors
from refit_models.embedding.network.model import EmbeddingModel
from refit_models.embedding.tables.lookup import pad_rows
from refit_models.embedding.tables.spec import per_core_batch_size
from refit_models.embedding.training.accelerator import Accelerator
from refit_models.slots import LabelledRows, SlotLayout
from refit_models.training.arrays import Arrays

_LONGEST_ROW = 2**31 - 1  # a TPU wants a static shape, though it reads only the number of rows

BlockRunner = Callable[[LabelledRows], float]
"""Takes a step for each batch of a block, and gives the weighted sum of the rows' losses."""


class ReplicaBatch(NamedTuple):
    """One replica's or worker's rows of a batch, apart from their looked-up vectors."""

    numbers: tf.Tensor  # [rows, numeric columns]
    labels: tf.Tensor  # [rows]
    weights: tf.Tensor  # [rows]; 0 for padding


class BatchGradients(NamedTuple):
    """The weighted sum of some rows' losses, and their part of the batch's gradients."""

    loss: tf.Tensor
    dense: list[tf.Tensor]  # in the order of `EmbeddingSteps.weights`
    vectors: dict[str, tf.Tensor]  # by feature, [rows, dimension]; empty if the tables are frozen


class UpdateRule(NamedTuple):
    """How a step learns. The gradients of a batch's parts add up to the batch's."""

    gradients: Callable[[ReplicaBatch, Tensors], BatchGradients]
    optimizer: keras.optimizers.Optimizer
    updates_tables: bool
    after_step: Callable[[], None] = lambda: None


class Steps(Protocol):
    """What the training loop and the sampler need of a network. Its tables are whatever is not among `weights`."""

    weights: dict[str, Any]
    averages: dict[str, Any]

    def read_tables(self, slots: bool = False) -> Arrays: ...

    def write_tables(self, values: Arrays) -> None: ...

    def training_runner(self, optimizer: Any, mean_weight: float, horizon: int) -> BlockRunner: ...

    def sampling_runner(self, optimizer: Any, rows: int, mean_weight: float, noise: float) -> BlockRunner: ...

    def validate(self, chunks: Iterable[LabelledRows]) -> float | None: ...


class EmbeddingSteps:
    """A model's variables on an accelerator, and its steps for training, posterior sampling and validation."""

    trains_wide = True
    """False where the wide table has been solved for, and steps would only overfit it."""

    def __init__(
        self, model: EmbeddingModel, config: EmbeddingConfig, batch_size: int, accelerator: Accelerator
    ) -> None:
        self._architecture = model.architecture
        self._encode_numbers = model.numbers
        self._config = config
        self._batch_size = batch_size
        self._strategy = accelerator.strategy
        self._batch_parts = self._strategy.num_replicas_in_sync
        with tf.device("/CPU:0"):
            self._encoder = InputEncoder(model)
        self.lookup = accelerator.lookup(model.architecture.spec, batch_size, config.inference_batch_size)
        self.lookup.write(model.tables)
        with self._strategy.scope():
            self.weights = {name: tf.Variable(value) for name, value in model.weights.items()}
            # A moving average of the weights is what is validated and kept: it is free of the last steps' noise.
            self.averages = {name: tf.Variable(value, trainable=False) for name, value in model.weights.items()}
        self._validate = self._block_runner(self._validation_step, config.inference_batch_size, training=False)

    def read_tables(self, slots: bool = False) -> Arrays:
        return self.lookup.read(slots)

    def write_tables(self, values: Arrays) -> None:
        self.lookup.write(values)

    def training_runner(self, optimizer: keras.optimizers.Optimizer, mean_weight: float, horizon: int) -> BlockRunner:
        """Steps that train the tables and the dense weights. The moving average spans about `horizon` of them."""
        config = self._config
        batch_weight = self._batch_size * mean_weight
        # Adagrad's first accumulator is on the scale of one row's gradient, so it gets the batch's sum.
        table_scale = self._batch_size if config.table_optimizer.name == "adagrad" else 1

        def dropout(units: tf.Tensor, layer: int) -> tf.Tensor:
            replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
            stream = (config.seed << 24) + replica * len(config.hidden) + layer
            seed = tf.stack([stream, tf.cast(optimizer.iterations, tf.int64)])
            return self._dropout(units, seed)

        def gradients(batch: ReplicaBatch, vectors: Tensors) -> BatchGradients:
            with tf.GradientTape() as tape:
                tape.watch(vectors)
                loss = self._loss(self.weights, batch, vectors, dropout if config.dropout else None)
                objective = loss / batch_weight
            to_weights, to_vectors = tape.gradient(objective, (self.weights, vectors), unconnected_gradients="zero")
            decay = batch.weights[:, None] * (config.regularization / batch_weight)  # [rows, 1]
            for feature in self._architecture.embedded:
                to_vectors[feature.name] += decay * vectors[feature.name]
            if not self.trains_wide:
                to_vectors[WIDE] *= 0
            scaled = {name: table_scale * gradient for name, gradient in to_vectors.items()}
            return BatchGradients(loss, list(to_weights.values()), scaled)

        after_step = functools.partial(update_averages, self, optimizer, horizon)
        return self._update_runner(UpdateRule(gradients, optimizer, updates_tables=True, after_step=after_step))

    def sampling_runner(
        self, optimizer: keras.optimizers.Optimizer, rows: int, mean_weight: float, noise: float
    ) -> BlockRunner:
        """Steps on the negative log posterior of the dense weights, divided by `rows`. The tables are frozen.

        `noise` is the variance of a regression's residuals, and 1 for classes. The prior is centred on the present
        weights: one centred on zero and narrow enough to hold the chain would undo much of what has been learned.
        """
        centre = read_variables(self.weights)
        prior_variance = self._config.sampling.prior_stddev**2

        def gradients(batch: ReplicaBatch, vectors: Tensors) -> BatchGradients:
            with tf.GradientTape() as tape:
                loss = self._loss(self.weights, batch, vectors)
                prior = prior_penalty(self.weights, centre)
                objective = loss / (self._batch_size * mean_weight * noise)
                objective += prior / (prior_variance * rows * self._batch_parts)
            return BatchGradients(loss, tape.gradient(objective, list(self.weights.values())), {})

        return self._update_runner(UpdateRule(gradients, optimizer, updates_tables=False))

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

    def _dropout(self, units: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.nn.experimental.stateless_dropout(units, self._config.dropout, seed)

    def _update_runner(self, rule: UpdateRule) -> BlockRunner:
        def step(batch: ReplicaBatch) -> tf.Tensor:
            gradients = rule.gradients(batch, self.lookup.dequeue())
            rule.optimizer.apply(gradients.dense, list(self.weights.values()))
            if rule.updates_tables:
                self.lookup.apply_gradients(gradients.vectors)
            return gradients.loss

        return self._block_runner(step, self._batch_size, training=rule.updates_tables, after_step=rule.after_step)

    def _validation_step(self, batch: ReplicaBatch) -> tf.Tensor:
        return self._loss(self.averages, batch, self.lookup.dequeue())

    def _loss(self, weights: Tensors, batch: ReplicaBatch, vectors: Tensors, dropout: Any = None) -> tf.Tensor:
        output = forward(self._architecture, weights, self._encode_numbers(batch.numbers), vectors, dropout)
        return tf.reduce_sum(batch.weights * losses(self._architecture, output, batch.labels))

    def _block_runner(
        self,
        step: Callable[[ReplicaBatch], tf.Tensor],
        batch_size: int,
        training: bool,
        after_step: Callable[[], None] = lambda: None,
    ) -> BlockRunner:
        """Traces a loop that cuts a block into batches, and each batch into a shard for each replica."""
        strategy, layout = self._strategy, self._architecture.layout
        replicas = strategy.num_replicas_in_sync
        shard_size = per_core_batch_size(batch_size, replicas)

        @tf.function(input_signature=rows_signature(layout), autograph=False)
        def run(arrays: tuple[Any, ...], labels: tf.Tensor, row_weights: tf.Tensor) -> tf.Tensor:
            with tf.device("/CPU:0"):
                numbers, ids, id_weights = self._encoder(slot_tensors(layout, arrays))
            batch_count = (tf.size(labels) + batch_size - 1) // batch_size  # rounded up
            shard_count = batch_count * replicas
            # Every batch has the same shape: the last is padded with rows that have no ids and no weight.
            dense_shards = [_as_shards(part, shard_count, shard_size) for part in (numbers, labels, row_weights)]
            first_rows = tf.range(tf.cast(shard_count + 1, tf.int64)) * shard_size  # [shards + 1]
            first_entries = {name: tf.searchsorted(block.indices[:, 0], first_rows) for name, block in ids.items()}

            def shard(index: tf.Tensor) -> tuple[dict[str, Any], dict[str, Any], ReplicaBatch]:
                shard_ids, shard_weights = {}, {}
                origin = tf.cast(tf.stack([index * shard_size, 0]), tf.int64)
                for name, block in ids.items():
                    entries = slice(first_entries[name][index], first_entries[name][index + 1])
                    indices = block.indices[entries] - origin
                    shard_ids[name] = tf.SparseTensor(indices, block.values[entries], [shard_size, _LONGEST_ROW])
                    if name in id_weights:
                        shard_weights[name] = shard_ids[name].with_values(id_weights[name].values[entries])
                return shard_ids, shard_weights, ReplicaBatch(*(tf.gather(part, index) for part in dense_shards))

            def run_batch(index: tf.Tensor, total_loss: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                shard_ids, shard_weights, batch = strategy.experimental_distribute_values_from_function(
                    lambda context: shard(index * replicas + context.replica_id_in_sync_group)
                )
                self.lookup.enqueue(shard_ids, shard_weights, training)
                loss = strategy.run(tf.autograph.experimental.do_not_convert(step), (batch,))
                after_step()
                return index + 1, total_loss + strategy.reduce("SUM", loss, axis=None)

            _, block_loss = tf.while_loop(
                lambda index, _: index < batch_count, run_batch, (0, 0.0), parallel_iterations=1
            )
            return block_loss

        return lambda block: float(run(*rows_arguments(block)))


def rows_signature(layout: SlotLayout) -> tuple[Any, ...]:
    return slot_signature(layout), tf.TensorSpec([None]), tf.TensorSpec([None])


def rows_arguments(rows: LabelledRows) -> tuple[Any, ...]:
    """The slots, labels and weights, for a `tf.function` with `rows_signature`."""
    weights = np.ones(len(rows), np.float32) if rows.weights is None else rows.weights
    return slot_arrays(rows.slots), rows.labels.astype(np.float32), weights


def _as_shards(values: tf.Tensor, count: tf.Tensor, size: int) -> tf.Tensor:
    """`[rows, ...]` to `[count, size, ...]`, padded with zeros."""
    padded = pad_rows(values, count * size - tf.shape(values)[0])
    return tf.reshape(padded, [count, size, *values.shape[1:].as_list()])


def update_averages(steps: Steps, optimizer: keras.optimizers.Optimizer, horizon: int) -> None:
    rate = 1 / tf.minimum(1 + tf.cast(optimizer.iterations, tf.float32) / 8, horizon)
    for name, mean in steps.averages.items():
        mean.assign_add(rate * (steps.weights[name] - mean))


def prior_penalty(weights: dict[str, Any], centre: Arrays) -> tf.Tensor:
    """The negative log prior, for a deviation of 1 over √(a layer's inputs)."""
    return sum(tf.nn.l2_loss(value - centre[name]) * _fan_in(name, value) for name, value in weights.items())


def _fan_in(name: str, weight: tf.Variable) -> int:
    # The pairs' weights start at 1, which makes a plain dot product, so their prior is as wide as a bias's.
    return weight.shape[0] if len(weight.shape) == 2 and name != "pairs" else 1


def read_variables(variables: dict[str, Any]) -> Arrays:
    return {name: variable.numpy() for name, variable in variables.items()}


def write_variables(variables: dict[str, Any], values: Arrays) -> None:
    for name, variable in variables.items():
        variable.assign(values[name])
