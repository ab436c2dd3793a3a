"""The graphs that train, sample and validate a wide-and-deep model.

On one worker a call of a graph runs a whole block of batches, so Python is not in the loop. Several workers return
to Python in each step, to exchange their gradients.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.model import WIDE, EmbeddingModel
from refit_models.embedding.network import InputEncoder, Tensors, forward
from refit_models.nn.accelerator import Accelerator
from refit_models.nn.data_parallel import DataParallelStep, Gradient
from refit_models.nn.inputs import rows_arguments, rows_signature, slot_tensors
from refit_models.nn.lookup import SparseLookup, pad_rows
from refit_models.nn.steps import BlockRunner, Steps, batches, read_variables
from refit_models.nn.tables import per_core_batch_size
from refit_models.nn.targets import losses
from refit_models.slots import LabelledRows
from refit_models.training.arrays import Arrays

_LONGEST_ROW = 2**31 - 1  # a TPU wants a static shape, though it reads only the number of rows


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
    """How a step learns: its gradients, their optimizer, and what follows the update.

    `gradients` gets a part of a batch, and the parts' gradients add up to the batch's.
    """

    gradients: Callable[[ReplicaBatch, Tensors], BatchGradients]
    optimizer: keras.optimizers.Optimizer
    updates_tables: bool
    after_step: Callable[[], None] = lambda: None


class EmbeddingSteps(Steps):
    """A wide-and-deep model's variables on an accelerator, and its steps on one worker.

    Args:
        trains_wide: False where the wide table has been solved for, and steps would only overfit it.
    """

    def __init__(
        self,
        model: EmbeddingModel,
        config: EmbeddingConfig,
        batch_size: int,
        accelerator: Accelerator,
        group: Group = SINGLE_WORKER,
        *,
        trains_wide: bool = True,
    ) -> None:
        super().__init__(batch_size, group, accelerator.strategy)
        self._architecture = model.architecture
        self._encode_numbers = model.numbers
        self._config = config
        self._trains_wide = trains_wide
        with tf.device("/CPU:0"):
            self._encoder = InputEncoder(model)
        self.lookup = accelerator.lookup(model.architecture.spec, batch_size, config.inference_batch_size)
        self.lookup.write(model.tables)
        with self.strategy.scope():
            self.weights = {name: tf.Variable(value) for name, value in model.weights.items()}
            self.averages = {name: tf.Variable(value, trainable=False) for name, value in model.weights.items()}
        self._validate = self._block_runner(self._validation_step, config.inference_batch_size, training=False)

    def read_tables(self, slots: bool = False) -> Arrays:
        return self.lookup.read(slots)

    def write_tables(self, values: Arrays) -> None:
        self.lookup.write(values)

    def training_runner(self, optimizer: keras.optimizers.Optimizer, mean_weight: float, horizon: int) -> BlockRunner:
        config = self._config
        batch_weight = self.batch_size * mean_weight
        # Adagrad's first accumulator is on the scale of one row's gradient, so it gets the batch's sum.
        table_scale = self.batch_size if config.table_optimizer.name == "adagrad" else 1

        def dropout(units: tf.Tensor, layer: int) -> tf.Tensor:
            # The mask is a function of the seed, the replica, the layer and the step, so a resumed run draws the same.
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
            # The gradient of ½λ‖e‖², for each row that looked e up.
            decay = batch.weights[:, None] * (config.regularization / batch_weight)  # [rows, 1]
            for feature in self._architecture.embedded:
                to_vectors[feature.name] += decay * vectors[feature.name]
            if not self._trains_wide:
                to_vectors[WIDE] *= 0
            scaled = {name: table_scale * gradient for name, gradient in to_vectors.items()}
            return BatchGradients(loss, list(to_weights.values()), scaled)

        after_step = functools.partial(self._update_averages, optimizer, horizon)
        return self._update_runner(UpdateRule(gradients, optimizer, updates_tables=True, after_step=after_step))

    def sampling_runner(
        self, optimizer: keras.optimizers.Optimizer, rows: int, mean_weight: float, noise: float
    ) -> BlockRunner:
        centre = read_variables(self.weights)
        prior_variance = self._config.sampling.prior_stddev**2
        # The gradients of a batch's parts are added up, so each part carries its share of the prior.
        batch_parts = self.group.size * self.strategy.num_replicas_in_sync

        def gradients(batch: ReplicaBatch, vectors: Tensors) -> BatchGradients:
            with tf.GradientTape() as tape:
                loss = self._loss(self.weights, batch, vectors)
                prior = self._prior_penalty(centre)
                objective = loss / (self.batch_size * mean_weight * noise)
                objective += prior / (prior_variance * rows * batch_parts)
            return BatchGradients(loss, tape.gradient(objective, list(self.weights.values())), {})

        return self._update_runner(UpdateRule(gradients, optimizer, updates_tables=False))

    def _loss_and_weight(self, chunks: Iterable[LabelledRows]) -> np.ndarray:
        loss = weight = 0.0
        for chunk in filter(len, chunks):
            loss += self._validate(chunk)
            weight += len(chunk) if chunk.weights is None else float(chunk.weights.sum(dtype=np.float64))
        return np.array([loss, weight])

    def _fan_in(self, name: str) -> int:
        # The pairs' weights start at 1, which makes a plain dot product, so their prior is as wide as a bias's.
        return 1 if name == "pairs" else super()._fan_in(name)

    def _dropout(self, units: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.nn.experimental.stateless_dropout(units, self._config.dropout, seed)

    def _update_runner(self, rule: UpdateRule) -> BlockRunner:
        """Returns the steps that learn by `rule`."""

        def step(batch: ReplicaBatch) -> tf.Tensor:
            gradients = rule.gradients(batch, self.lookup.dequeue())
            rule.optimizer.apply(gradients.dense, list(self.weights.values()))
            if rule.updates_tables:
                self.lookup.apply_gradients(gradients.vectors)
            return gradients.loss

        return self._block_runner(step, self.batch_size, training=rule.updates_tables, after_step=rule.after_step)

    def _validation_step(self, batch: ReplicaBatch) -> tf.Tensor:
        return self._loss(self.averages, batch, self.lookup.dequeue())

    def _loss(self, weights: Tensors, batch: ReplicaBatch, vectors: Tensors, dropout: Any = None) -> tf.Tensor:
        """Returns the weighted sum of the rows' losses, with these dense weights."""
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
        strategy, layout = self.strategy, self._architecture.layout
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
            # Entries are in the order of their rows, so a shard's are one slice: by feature, [shards + 1].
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

            # One iteration at a time, as each step must see the weights that the one before it left.
            _, block_loss = tf.while_loop(
                lambda index, _: index < batch_count, run_batch, (0, 0.0), parallel_iterations=1
            )
            return block_loss

        return lambda block: float(run(*rows_arguments(block)))


def _as_shards(values: tf.Tensor, count: tf.Tensor, size: int) -> tf.Tensor:
    """Reshapes `[rows, ...]` to `[count, size, ...]`, padded with zeros."""
    padded = pad_rows(values, count * size - tf.shape(values)[0])
    return tf.reshape(padded, [count, size, *values.shape[1:].as_list()])


class DataParallelEmbeddingSteps(EmbeddingSteps):
    """The same steps on several workers, each of which runs the dense network on some rows of a batch.

    All look up the whole batch, so they agree on the table rows that it names. The gradients of those rows then go
    into the same sum as the dense ones, and no ids are sent.
    """

    lookup: SparseLookup

    @property
    def _shard(self) -> slice:
        """This worker's rows of each batch."""
        return self.group.shard(self.batch_size)

    def _dropout(self, units: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Applies this worker's part of the mask that the whole batch would get."""
        return super()._dropout(self._pad_to_batch(units), seed)[self._shard]

    def _pad_to_batch(self, shard: tf.Tensor) -> tf.Tensor:
        """Pads `[shard rows, columns]` to `[batch rows, columns]`, with zeros in the other workers' rows."""
        return tf.pad(shard, [[self._shard.start, self.batch_size - self._shard.stop], [0, 0]])

    def _update_runner(self, rule: UpdateRule) -> BlockRunner:
        weights = list(self.weights.values())
        tables = [table.table_name for table in self.lookup.spec.tables.values()] if rule.updates_tables else []

        def shard_gradients(arrays: Any, labels: tf.Tensor, row_weights: tf.Tensor) -> tuple[tf.Tensor, list[Gradient]]:
            gradients = rule.gradients(*self._shard_inputs(arrays, labels, row_weights))
            to_vectors = {name: self._pad_to_batch(gradient) for name, gradient in gradients.vectors.items()}
            by_table = self.lookup.row_gradients(to_vectors) if tables else {}
            to_tables = [tf.IndexedSlices(gradient, rows) for rows, gradient in by_table.values()]
            return gradients.loss, [*gradients.dense, *to_tables]

        def apply(gradients: list[Gradient]) -> None:
            rule.optimizer.apply(gradients[: len(weights)], weights)
            for name, gradient in zip(tables, gradients[len(weights) :], strict=True):
                self.lookup.update(name, gradient.indices, gradient.values)
            rule.after_step()

        variables = [*weights, *(self.lookup.variables[name] for name in tables)]
        signature = rows_signature(self._architecture.layout)
        step = DataParallelStep(
            self.group, variables, shard_gradients, apply, signature, same_rows=True, autograph=False
        )
        return lambda block: sum(step(rows_arguments(batch))[0] for batch in batches(block, self.batch_size))

    def _shard_inputs(
        self, arrays: Any, labels: tf.Tensor, row_weights: tf.Tensor
    ) -> tuple[ReplicaBatch, dict[str, tf.Tensor]]:
        """Looks up a whole batch, and gives this worker's rows of it and their vectors."""
        with tf.device("/CPU:0"):
            numbers, ids, id_weights = self._encoder(slot_tensors(self._architecture.layout, arrays))
        self.lookup.enqueue(ids, id_weights, training=True)

        def shard(batch: tf.Tensor) -> tf.Tensor:
            # A last batch is padded with rows that have no weight.
            padded = pad_rows(batch, self.batch_size - tf.size(labels))
            return tf.ensure_shape(padded, [self.batch_size, *batch.shape[1:]])[self._shard]

        vectors = {name: shard(batch) for name, batch in self.lookup.dequeue().items()}
        return ReplicaBatch(shard(numbers), shard(labels), shard(row_weights)), vectors
