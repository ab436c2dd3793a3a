"""One step of training by several workers: each takes some rows of the batch, and all apply the summed gradient."""

import math

import numpy as np
import tensorflow as tf

from refit_models.core.distributed.group import Group
from refit_models.training.data_parallel import all_reduce_gradients, pack_gradients, unpack_gradients
from refit_models.transformer.batches import PackedBatch
from refit_models.transformer.layers import BatchShard, Tensor
from refit_models.transformer.model import Transformer
from refit_models.transformer.training.step import BATCH_SPEC, TransformerStep, compiled


class DataParallelTransformerStep(TransformerStep):
    """Every worker calls `step` with the whole batch.

    A tied table's gradient is dense, and is summed with the others. An untied table's is sparse, so the workers
    gather its entries instead: token ids, [entries], and their gradients, [entries, width].
    """

    def __init__(self, model: Transformer, target_tokens: int, group: Group, xla: bool = False) -> None:
        self._group = group
        super().__init__(model, target_tokens)
        self._tied = model.config.tied_softmax
        row_spec = tf.TensorSpec([], tf.int32)
        sparse_spec = () if self._tied else (tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, model.config.width]))
        self._before_exchange = compiled(self._shard_gradients, BATCH_SPEC, row_spec, row_spec, xla=xla)
        self._after_exchange = compiled(
            self._apply_summed, tf.TensorSpec([None]), sparse_spec, tf.TensorSpec([]), xla=xla
        )
        self.step = self._parallel_step

    def _faster_precision(self) -> str:
        measured = super()._faster_precision() if self._group.is_chief else ""
        return self._group.broadcast(np.frombuffer(measured.encode(), np.uint8)).tobytes().decode()

    def _parallel_step(self, batch: PackedBatch, rate_factor: float) -> tuple[float, Tensor]:
        rows = self._group.shard(len(batch.target))
        packed, own_sparse = self._before_exchange(batch, rows.start, rows.stop)
        loss, summed = all_reduce_gradients(self._group, packed)
        sparse = tuple(np.concatenate(self._group.all_gather(part.numpy())) for part in own_sparse)
        return loss, self._after_exchange(summed, sparse, rate_factor)

    def _shard_gradients(self, batch: PackedBatch, start: Tensor, stop: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """For the rows from `start` to `stop`: the packed loss and dense gradients, and an untied table's entries."""
        # A worker that gets no row computes one all the same, since the layers cannot take an empty batch.
        # Dividing its loss by infinitely many tokens makes that row count for nothing.
        shard = BatchShard(first=start, size=tf.maximum(stop - start, 1), total=tf.shape(batch.target)[0])
        tokens = tf.where(stop > start, tf.math.count_nonzero(batch.target, dtype=tf.float32), math.inf)
        own_rows = PackedBatch(*(field[shard.first : shard.first + shard.size] for field in batch))
        loss, to_table, to_dense = self.gradients(own_rows, tokens, shard)
        if self._tied:
            return pack_gradients(loss, [*to_dense, to_table]), ()
        return pack_gradients(loss, to_dense), (tf.cast(to_table.indices, tf.int32), to_table.values)

    def _apply_summed(self, summed: Tensor, sparse: tuple[Tensor, ...], rate_factor: Tensor) -> Tensor:
        table = self.model.table
        dense_shapes = [weight.shape for weight in self.dense]
        if self._tied:
            *to_dense, to_table = unpack_gradients(summed, [*dense_shapes, table.shape])
        else:
            ids, values = sparse
            to_dense = unpack_gradients(summed, dense_shapes)
            to_table = tf.IndexedSlices(values, ids, tf.shape(table))
        return self._apply(to_table, to_dense, rate_factor)
