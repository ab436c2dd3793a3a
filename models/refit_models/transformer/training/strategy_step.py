"""One step of training under a `tf.distribute` strategy: on a TPU, a pod, or several GPUs."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.core.compat.keras import skip_all_reduce
from refit_models.core.errors import InputError
from refit_models.nn.accelerator import Accelerator
from refit_models.nn.layers import BatchShard, Tensor
from refit_models.nn.lookup import Lookup
from refit_models.nn.tables import OPTIMIZER_SLOTS, EmbeddingConfigSpec
from refit_models.transformer.batches import PackedBatch, batch_shapes
from refit_models.transformer.model import Transformer
from refit_models.transformer.training.step import TransformerStep


class StrategyTransformerStep(TransformerStep):
    """The step on several replicas, each of which takes some rows of the batch.

    Every shape is static, with a trace for each length of row.

    `model` and `variables` stay on the host, where they are validated, checkpointed and exported as on any hardware.
    The devices train a copy. A tied table is replicated with the other weights, since the softmax multiplies by all
    of it; an untied one goes to the hardware's lookup.
    """

    def __init__(self, model: Transformer, target_tokens: int, accelerator: Accelerator) -> None:
        if model.config.optimizer != "adam":
            raise InputError(f"`optimizer: {model.config.optimizer}` trains on one CPU or GPU. Use `adam`.")
        self._accelerator, self._strategy = accelerator, accelerator.strategy
        super().__init__(model, target_tokens)
        config = model.config.model_copy(update={"precision": self.precision})
        with self._strategy.scope():
            copy = Transformer(config, model.subwords, model.variant, holds_table=config.tied_softmax)
            self._copy = TransformerStep(copy, target_tokens)
            self._table_rate = tf.Variable(0.0, trainable=False)
        # `_replica_step` sums the gradients itself, in one message with the loss.
        skip_all_reduce(self._copy.dense_optimizer)
        skip_all_reduce(self._copy.table_optimizer)
        self.lookup = None if config.tied_softmax else self._new_lookup()
        self._gradients = tf.function(self._copy.gradients, jit_compile=True, autograph=False)
        self.traced = tf.function(self._distributed_step, autograph=False)
        self.step = self._padded_step

    def _faster_precision(self) -> str:
        return "bfloat16" if self._accelerator.is_tpu else super()._faster_precision()

    def _new_lookup(self) -> Lookup:
        """Returns the hardware's lookup for an untied table.

        An engine is compiled for one shape. So each place is a row with one id, whatever the batch's rows are.
        """
        spec, config = self.model.spec, self.model.config
        by_place = EmbeddingConfigSpec(
            {feature.name: feature.table for feature in spec.features}, spec.optimizer, spec.clipping_limit
        )
        shapes = batch_shapes(config.batch_tokens, config.max_length)
        places = [self._padded_rows(rows) * length for rows, length in shapes]
        return self._accelerator.lookup(by_place, *places, rate=lambda: self._table_rate.read_value())

    def _padded_rows(self, rows: int) -> int:
        replicas = self._strategy.num_replicas_in_sync
        return math.ceil(rows / replicas) * replicas

    def _padded_step(self, batch: PackedBatch, rate_factor: float) -> tuple[Tensor, Tensor]:
        """Adds empty rows until the batch divides among the replicas, and takes the step."""
        missing = self._padded_rows(len(batch.target)) - len(batch.target)
        padded = PackedBatch(*(tf.constant(np.pad(field, [(0, missing), (0, 0)])) for field in batch))
        return self.traced(padded, tf.constant(rate_factor, tf.float32))

    def _distributed_step(self, batch: PackedBatch, rate_factor: Tensor) -> tuple[Tensor, Tensor]:
        """Hands each replica its rows, and runs `_replica_step` on all of them."""
        strategy, total = self._strategy, batch.target.shape[0]
        size = total // strategy.num_replicas_in_sync

        def own_part(context: tf.distribute.experimental.ValueContext) -> tuple[PackedBatch, Tensor, dict[str, Any]]:
            first = context.replica_id_in_sync_group * size
            rows = PackedBatch(*(field[first : first + size] for field in batch))
            return rows, tf.constant(first), {"source": _by_place(rows.source), "target": _by_place(rows.previous)}

        def replica_step(rows: PackedBatch, first: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
            return self._replica_step(rows, tokens, BatchShard(first, size, total))

        rows, first, ids = strategy.experimental_distribute_values_from_function(own_part)
        self._copy.set_rates(rate_factor)
        if self.lookup:
            self._table_rate.assign(rate_factor * self._lookup_rate())
            self.lookup.enqueue(ids, {}, training=True)
        tokens = tf.math.count_nonzero(batch.target, dtype=tf.float32)
        results = strategy.run(tf.autograph.experimental.do_not_convert(replica_step), (rows, first, tokens))
        if not self.lookup:
            self._copy.clip_table()
        return strategy.experimental_local_results(results)[0]

    def _replica_step(self, rows: PackedBatch, tokens: Tensor, shard: BatchShard) -> tuple[Tensor, Tensor]:
        """Returns the whole batch's loss, and the norm of the replicated weights' gradient."""
        copy, replica = self._copy, tf.distribute.get_replica_context()
        loss, to_table, to_dense = self._gradients(rows, tokens, shard, self.lookup and self.lookup.dequeue())
        loss, *summed = replica.all_reduce("SUM", [loss, *to_dense, *([] if self.lookup else [to_table])])
        copy.dense_optimizer.apply(summed[: len(to_dense)], copy.dense)
        if self.lookup:
            self.lookup.apply_gradients(to_table)
        else:
            copy.table_optimizer.apply(summed[-1:], [copy.model.table])
        return loss, tf.linalg.global_norm(summed)

    def _lookup_rate(self) -> Tensor:
        """Returns the peak rate times the bias correction that the engines' Adam lacks: √(1 − β₂ᵗ)/(1 − β₁ᵗ)."""
        optimizer = self.model.spec.optimizer
        if optimizer.name != "adam":
            return optimizer.rate
        step = tf.cast(self._copy.dense_optimizer.iterations, tf.float32) + 1
        return optimizer.rate * tf.sqrt(1 - optimizer.beta_2**step) / (1 - optimizer.beta_1**step)

    def _pairs(self) -> list[tuple[Any, Any]]:
        """Pairs each replicated variable on the host with its copy on the devices."""

        def replicated(step: TransformerStep) -> list[Any]:
            table = [] if self.lookup else [step.model.table, *step.table_optimizer.variables]
            return [*step.dense, *step.dense_optimizer.variables, *table]

        return list(zip(replicated(self), replicated(self._copy), strict=True))

    def _table_variables(self) -> dict[str, Any]:
        """Returns the host's table and its optimizer's slots, by the lookup's names."""
        table = self.model.table
        slots = [variable for variable in self.table_optimizer.variables if variable.shape == table.shape]
        suffixes = "", *OPTIMIZER_SLOTS[self.model.spec.optimizer.name]
        return {table.name + suffix: each for suffix, each in zip(suffixes, [table, *slots], strict=True)}

    def to_devices(self) -> None:
        for on_host, on_devices in self._pairs():
            on_devices.assign(on_host.numpy())
        if self.lookup:
            self.lookup.write({name: variable.numpy() for name, variable in self._table_variables().items()})

    def to_host(self) -> None:
        for on_host, on_devices in self._pairs():
            on_host.assign(on_devices.numpy())
        if self.lookup:
            values = self.lookup.read(slots=True)
            for name, variable in self._table_variables().items():
                variable.assign(values[name])
            self.table_optimizer.iterations.assign(self.dense_optimizer.iterations)


def _by_place(tokens: Tensor) -> tf.SparseTensor:
    """Returns the tokens, `[rows, length]`, as the ids of a lookup with a row for each: `[rows · length, 1]`."""
    places = tokens.shape.num_elements()
    indices = np.column_stack([np.arange(places), np.zeros(places, np.int64)])
    return tf.SparseTensor(indices, tf.cast(tf.reshape(tokens, [places]), tf.int64), [places, 1])
