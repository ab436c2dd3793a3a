"""Steps by several workers: each runs the network on some rows of a batch, and all apply the summed gradient."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.embedding.accelerator import Accelerator
from refit_models.embedding.config import EmbeddingConfig
from refit_models.embedding.inputs import slot_tensors
from refit_models.embedding.lookup import SparseLookup
from refit_models.embedding.model import EmbeddingModel
from refit_models.embedding.steps import Batch, BlockRunner, Rule, Steps, rows_arguments, rows_signature
from refit_models.errors import InputError
from refit_models.group import Group
from refit_models.slots import LabelledRows


class SharedSteps(Steps):
    """Every worker is given whole blocks to learn from, and its own share of the rows to validate on.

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
        self._group, self._parts, self._own = group, group.size, group.share(batch_size)

    def _loss_and_weight(self, chunks: Iterable[LabelledRows]) -> list[float]:
        return self._group.sum(np.array(super()._loss_and_weight(chunks))).tolist()

    def _drop(self, units: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """With this worker's part of the mask that the whole batch would get."""
        return super()._drop(self._among_zeros(units), seed)[self._own]

    def _among_zeros(self, own: tf.Tensor) -> tf.Tensor:
        return tf.pad(own, [[self._own.start, self._batch_size - self._own.stop], [0, 0]])

    def _learner(self, rule: Rule) -> BlockRunner:
        size, weights = self._batch_size, list(self.weights.values())
        tables = list(self.lookup.spec.tables.values()) if rule.moves_tables else []

        @tf.function(input_signature=rows_signature(self._architecture.layout), autograph=False)
        def own_part(arrays: Any, labels: tf.Tensor, row_weights: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
            """The loss and all gradients in one array, and the rows of each table that they are for."""
            found = rule.gradients(*self._own_inputs(arrays, labels, row_weights))
            vectors = {name: self._among_zeros(gradient) for name, gradient in found.vectors.items()}
            named = list(self.lookup.row_gradients(vectors).values()) if tables else []
            parts = [found.loss, *found.dense, *(gradient for _, gradient in named)]
            return tf.concat([tf.reshape(part, [-1]) for part in parts], 0), [tf.cast(r, tf.int64) for r, _ in named]

        signature = tf.TensorSpec([None]), [tf.TensorSpec([None], tf.int64)] * len(tables)

        @tf.function(input_signature=signature, autograph=False)
        def apply_sum(flat: tf.Tensor, named: list[tf.Tensor]) -> None:
            shapes = [weight.shape.as_list() for weight in weights]
            shapes += [[tf.size(rows), table.dimension] for rows, table in zip(named, tables, strict=True)]
            gradients = list(map(tf.reshape, tf.split(flat, [tf.reduce_prod(shape) for shape in shapes]), shapes))
            rule.optimizer.apply(gradients[: len(weights)], weights)
            for table, rows, gradient in zip(tables, named, gradients[len(weights) :], strict=True):
                self.lookup.update(table.table_name, rows, gradient)
            rule.after()

        def run_block(block: LabelledRows) -> float:
            loss = 0.0
            for start in range(0, len(block), size):
                flat, named = own_part(*rows_arguments(block.take(np.arange(start, min(start + size, len(block))))))
                total = self._group.sum(flat.numpy())
                apply_sum(total[1:], named)
                loss += float(total[0])
            return loss

        return run_block

    def _own_inputs(self, arrays: Any, labels: tf.Tensor, row_weights: tf.Tensor) -> tuple[Batch, dict[str, tf.Tensor]]:
        with tf.device("/CPU:0"):
            numbers, ids, weights = self._encoder(slot_tensors(self._architecture.layout, arrays))
        self.lookup.enqueue(ids, weights, training=True)

        def own(whole: tf.Tensor) -> tf.Tensor:
            """A last batch is filled up with rows that have no weight."""
            rest = whole.shape[1:]
            filled = tf.pad(whole, [[0, self._batch_size - tf.size(labels)]] + [[0, 0]] * len(rest))
            return tf.ensure_shape(filled, [self._batch_size, *rest])[self._own]

        vectors = {name: own(whole) for name, whole in self.lookup.dequeue().items()}
        return Batch(own(numbers), own(labels), own(row_weights)), vectors
