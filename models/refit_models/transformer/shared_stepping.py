"""One step of training by several workers: each takes some rows of the batch, and all apply the summed gradient."""

import math

import numpy as np
import tensorflow as tf

from refit_models.group import Group
from refit_models.transformer.batching import Batch
from refit_models.transformer.layers import Rows, Tensor
from refit_models.transformer.model import Transformer
from refit_models.transformer.stepping import BATCH_SPEC, Stepper, compiled


class SharedStepper(Stepper):
    """Every worker calls `step` with the whole batch. It is two graphs with the exchange in between."""

    def __init__(self, model: Transformer, target_tokens: int, group: Group) -> None:
        self._group = group
        super().__init__(model, target_tokens)
        self._tied = model.config.tied_softmax
        entries = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, model.config.width])
        self._before = compiled(self._own_part, BATCH_SPEC)
        self._after = compiled(self._apply_sum, tf.TensorSpec([None]), () if self._tied else entries, tf.TensorSpec([]))
        self.step = self._shared_step

    def _faster_precision(self) -> str:
        measured = super()._faster_precision() if self._group.is_chief else ""
        return self._group.from_chief(np.frombuffer(measured.encode(), np.uint8)).tobytes().decode()

    def _shared_step(self, batch: Batch, rate_share: float) -> tuple[float, Tensor]:
        flat, entries = self._before(batch)
        total = self._group.sum(flat.numpy())
        entries = tuple(np.concatenate(self._group.gather(part.numpy())) for part in entries)
        return total[0], self._after(total[1:], entries, rate_share)

    def _own_part(self, batch: Batch) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The loss and the dense gradients in one array; and of an untied table, the ids and rows of its gradient."""
        total = tf.shape(batch.target)[0]
        share = self._group.share(total)
        # A worker that gets no row computes one that counts for nothing, so its dropout's seed stays in step.
        rows = Rows(share.start, tf.maximum(share.stop - share.start, 1), total)
        tokens = tf.where(share.stop > share.start, tf.math.count_nonzero(batch.target, dtype=tf.float32), math.inf)
        own = Batch(*(field[rows.first : rows.first + rows.taken] for field in batch))
        loss, to_table, to_dense = self._gradients(own, tokens, rows)
        parts = [loss, *to_dense, to_table] if self._tied else [loss, *to_dense]
        entries = () if self._tied else (tf.cast(to_table.indices, tf.int32), to_table.values)
        return tf.concat([tf.reshape(part, [-1]) for part in parts], 0), entries

    def _apply_sum(self, flat: Tensor, entries: tuple[Tensor, ...], rate_share: Tensor) -> Tensor:
        table = self.model.table
        shapes = [weight.shape for weight in ([*self._dense, table] if self._tied else self._dense)]
        gradients = list(map(tf.reshape, tf.split(flat, [math.prod(shape) for shape in shapes]), shapes))
        to_table = gradients.pop() if self._tied else tf.IndexedSlices(entries[1], entries[0], tf.shape(table))
        return self._apply(to_table, gradients, rate_share)
