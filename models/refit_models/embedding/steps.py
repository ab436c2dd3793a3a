"""The traced steps. One call runs a whole block of batches, so Python is not in the loop.

Steps by several workers: each runs the network on some rows of a batch, and all apply the summed gradient.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
import tensorflow as tf

from refit_models.core.distributed.group import Group
from refit_models.core.errors import InputError
from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.model import WIDE, EmbeddingModel
from refit_models.embedding.network import (
    InputEncoder,
    Tensors,
    forward,
    losses,
    slot_arrays,
    slot_signature,
    slot_tensors,
)
from refit_models.nn.accelerator import Accelerator
from refit_models.nn.data_parallel import all_reduce_gradients, pack_gradients, unpack_gradients
from refit_models.nn.lookup import SparseLookup, pad_rows
from refit_models.nn.tables import per_core_batch_size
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


class DataParallelEmbeddingSteps(EmbeddingSteps):
    """Every worker is given whole blocks to learn from, and its own shard of the rows to validate on.

    All look up the whole batch, so they agree on the table rows that it names. The gradients of those rows then go
    into the same sum as the dense ones, and no ids are sent.
    """

    lookup: SparseLookup

    def __init__(
        self, model: EmbeddingModel, config: EmbeddingConfig, batch_size: int, accelerator: Accelerator, group: Group
    ) -> None:
        if batch_size < group.size:
            raise InputError(f"A batch of {batch_size} rows is too small for {group.size} workers. Raise `batch_size`.")
        super().__init__(model, config, batch_size, accelerator)
        self._group = group
        self._batch_parts = group.size
        self._shard = group.shard(batch_size)  # this worker's rows of each batch

    def _loss_and_weight(self, chunks: Iterable[LabelledRows]) -> list[float]:
        return self._group.all_reduce(np.array(super()._loss_and_weight(chunks))).tolist()

    def _dropout(self, units: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """With this worker's part of the mask that the whole batch would get."""
        return super()._dropout(self._pad_to_batch(units), seed)[self._shard]

    def _pad_to_batch(self, shard: tf.Tensor) -> tf.Tensor:
        """`[shard rows, columns]` to `[batch rows, columns]`, with zeros in the other workers' rows."""
        return tf.pad(shard, [[self._shard.start, self._batch_size - self._shard.stop], [0, 0]])

    def _update_runner(self, rule: UpdateRule) -> BlockRunner:
        weights = list(self.weights.values())
        tables = list(self.lookup.spec.tables.values()) if rule.updates_tables else []

        @tf.function(input_signature=rows_signature(self._architecture.layout), autograph=False)
        def shard_gradients(arrays: Any, labels: tf.Tensor, row_weights: tf.Tensor) -> tuple[tf.Tensor, list[Any]]:
            """The packed loss and gradients, and the rows of each table that they are for."""
            gradients = rule.gradients(*self._shard_inputs(arrays, labels, row_weights))
            to_vectors = {name: self._pad_to_batch(gradient) for name, gradient in gradients.vectors.items()}
            by_table = self.lookup.row_gradients(to_vectors) if tables else {}
            table_rows = [tf.cast(rows, tf.int64) for rows, _ in by_table.values()]
            to_tables = [gradient for _, gradient in by_table.values()]
            return pack_gradients(gradients.loss, [*gradients.dense, *to_tables]), table_rows

        signature = tf.TensorSpec([None]), [tf.TensorSpec([None], tf.int64) for _ in tables]

        @tf.function(input_signature=signature, autograph=False)
        def apply_gradients(summed: tf.Tensor, table_rows: list[tf.Tensor]) -> None:
            shapes = [weight.shape.as_list() for weight in weights]
            shapes += [[tf.size(rows), table.dimension] for rows, table in zip(table_rows, tables, strict=True)]
            gradients = unpack_gradients(summed, shapes)
            to_weights, to_tables = gradients[: len(weights)], gradients[len(weights) :]
            rule.optimizer.apply(to_weights, weights)
            for table, rows, gradient in zip(tables, table_rows, to_tables, strict=True):
                self.lookup.update(table.table_name, rows, gradient)
            rule.after_step()

        def run_block(block: LabelledRows) -> float:
            block_loss = 0.0
            for start in range(0, len(block), self._batch_size):
                batch = block.take(np.arange(start, min(start + self._batch_size, len(block))))
                packed, table_rows = shard_gradients(*rows_arguments(batch))
                loss, summed = all_reduce_gradients(self._group, packed)
                apply_gradients(summed, table_rows)
                block_loss += loss
            return block_loss

        return run_block

    def _shard_inputs(
        self, arrays: Any, labels: tf.Tensor, row_weights: tf.Tensor
    ) -> tuple[ReplicaBatch, dict[str, tf.Tensor]]:
        """Looks up a whole batch, and gives this worker's rows of it and their vectors."""
        with tf.device("/CPU:0"):
            numbers, ids, id_weights = self._encoder(slot_tensors(self._architecture.layout, arrays))
        self.lookup.enqueue(ids, id_weights, training=True)

        def shard(batch: tf.Tensor) -> tf.Tensor:
            # A last batch is padded with rows that have no weight.
            padded = pad_rows(batch, self._batch_size - tf.size(labels))
            return tf.ensure_shape(padded, [self._batch_size, *batch.shape[1:]])[self._shard]

        vectors = {name: shard(batch) for name, batch in self.lookup.dequeue().items()}
        return ReplicaBatch(shard(numbers), shard(labels), shard(row_weights)), vectors
