"""Steps by several workers: each runs the network on some rows of a batch, and all apply the summed gradient."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.core.distributed.group import Group
from refit_models.core.errors import InputError
from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.network.inputs import slot_tensors
from refit_models.embedding.network.model import EmbeddingModel
from refit_models.embedding.tables.lookup import SparseLookup, pad_rows
from refit_models.embedding.training.accelerator import Accelerator
from refit_models.embedding.training.steps import (
    BlockRunner,
    EmbeddingSteps,
    ReplicaBatch,
    UpdateRule,
    rows_arguments,
    rows_signature,
)
from refit_models.slots import LabelledRows
from refit_models.training.data_parallel import all_reduce_gradients, pack_gradients, unpack_gradients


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
