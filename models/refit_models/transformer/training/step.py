"""One step of a translator's training: the loss, its gradient and the optimizers, on one worker or on several."""

import math
import timeit
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.core.group import Group
from refit_models.nn.data_parallel import DataParallelStep, Gradient
from refit_models.nn.layers import BatchShard, Tensor
from refit_models.transformer.batches import PackedBatch
from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.model import Transformer
from refit_models.transformer.training.loss import smoothed_loss
from refit_models.transformer.training.optimizers import dense_optimizer, table_optimizer
from refit_models.transformer.vocabulary import PAD

BATCH_SPEC = PackedBatch(*(tf.TensorSpec([None, None], tf.int32) for _ in PackedBatch._fields))


class TransformerStep:
    """A model's optimizers, and its training step on one device, as one graph.

    `step(batch, rate_factor)` learns from a batch, and returns its mean loss and its gradient's norm.

    Args:
        target_tokens: The training set's count. The loss is a mean over tokens, which a sampler scales back up.
        xla: Whether to compile with XLA. On a CPU, TensorFlow's graph with oneDNN kernels is faster, and needs no
            compiling for each shape.
    """

    def __init__(self, model: Transformer, target_tokens: int, xla: bool = False) -> None:
        self.model, config = model, model.config
        self.precision = self._faster_precision() if config.precision == "auto" else config.precision
        self._target_tokens = target_tokens
        self.dense = [weight for weight in model.trainable_weights if weight is not model.table]
        self.dense_optimizer = dense_optimizer(config, self.dense, target_tokens)
        self.dense_optimizer.build(self.dense)
        self.table_optimizer = table_optimizer(model.spec.optimizer)
        if model.table is not None:
            self.table_optimizer.build([model.table])
            self.clip_table()
        signature = BATCH_SPEC, tf.TensorSpec([], tf.float32)
        self.step = tf.function(self._step, input_signature=signature, jit_compile=xla, autograph=False)

    @property
    def variables(self) -> list[Any]:
        """The optimizers' state, which a checkpoint needs besides the weights."""
        return [*self.dense_optimizer.variables, *self.table_optimizer.variables]

    def to_devices(self) -> None:
        """Copies `model` and `variables` to where they are trained, after they were set. Here they are in place."""

    def to_host(self) -> None:
        """Copies `model` and `variables` back, before they are read. Here they are in place."""

    def _faster_precision(self) -> str:
        return faster_precision(self.model.config)

    def _step(self, batch: PackedBatch, rate_factor: Tensor) -> tuple[Tensor, Tensor]:
        """Learns from `batch` at `rate_factor` times the peak rates. Returns the mean loss and the gradient's norm."""
        loss, to_table, to_dense = self.gradients(batch, tf.math.count_nonzero(batch.target, dtype=tf.float32))
        return loss, self._apply(to_table, to_dense, rate_factor)

    def gradients(
        self, batch: PackedBatch, tokens: Tensor, shard: BatchShard | None = None, looked_up: Any = None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Returns the batch's summed loss over `tokens`, the table's gradient, and those of the dense weights.

        An untied table's is sparse. If its vectors are `looked_up` already, theirs come in its place.
        """
        model, config = self.model, self.model.config
        labels = tf.reshape(batch.target, [-1])
        is_token = tf.cast(tf.not_equal(labels, PAD), tf.float32)
        mode = model.training_mode(self.precision, self.dense_optimizer.iterations, shard)
        table = looked_up or model.table.value
        with tf.GradientTape() as tape:
            tape.watch(table)
            states = model.states(batch, mode._replace(looked_up=looked_up))
            losses = smoothed_loss(
                states, model.softmax_table, labels, config.label_smoothing, self.precision, model.softmax_bias
            )
            loss = tf.reduce_sum(losses * is_token) / tokens
        to_table, *to_dense = tape.gradient(loss, [table, *(weight.value for weight in self.dense)])
        to_dense = [tf.convert_to_tensor(gradient) for gradient in to_dense]
        if config.tied_softmax:
            to_table = tf.convert_to_tensor(to_table)
        return loss, to_table, to_dense

    def _apply(self, to_table: Tensor, to_dense: list[Tensor], rate_factor: Tensor) -> Tensor:
        """Moves the weights, and returns the gradient's norm."""
        norm = tf.linalg.global_norm([tf.convert_to_tensor(to_table), *to_dense])
        if self.model.config.optimizer != "adam":  # a standard normal prior
            to_dense = [g + w / self._target_tokens for g, w in zip(to_dense, self.dense, strict=True)]
        self.set_rates(rate_factor)
        self.dense_optimizer.apply(to_dense, self.dense)
        self.table_optimizer.apply([to_table], [self.model.table])
        self.clip_table()
        return norm

    def set_rates(self, rate_factor: Tensor) -> None:
        """Sets both optimizers to `rate_factor` times their peak rates."""
        config = self.model.config
        peak = config.peak_rate / self._target_tokens if config.optimizer == "sgld" else config.peak_rate
        self.dense_optimizer.learning_rate = rate_factor * peak
        self.table_optimizer.learning_rate = rate_factor * self.model.spec.optimizer.rate

    def clip_table(self) -> None:
        if limit := self.model.spec.clipping_limit:
            self.model.table.assign(tf.clip_by_value(tf.convert_to_tensor(self.model.table), -limit, limit))


class DataParallelTransformerStep(TransformerStep):
    """The same step on several workers. Each calls `step` with the whole batch, and computes some of its rows."""

    def __init__(self, model: Transformer, target_tokens: int, group: Group, xla: bool = False) -> None:
        self._group = group
        super().__init__(model, target_tokens)
        row = tf.TensorSpec([], tf.int32)
        self._parallel = DataParallelStep(
            group,
            [*self.dense, model.table],
            self._shard_gradients,
            lambda gradients, rate_factor: self._apply(gradients[-1], gradients[:-1], rate_factor),
            (BATCH_SPEC, row, row),
            scalars=1,
            jit_compile=xla,
            autograph=False,
        )
        self.step = self._parallel_step

    def _faster_precision(self) -> str:
        # Workers on other processors could choose differently, so the chief's timing counts.
        measured = super()._faster_precision() if self._group.is_chief else ""
        return self._group.broadcast(np.frombuffer(measured.encode(), np.uint8)).tobytes().decode()

    def _parallel_step(self, batch: PackedBatch, rate_factor: float) -> tuple[float, Tensor]:
        rows = self._group.shard(len(batch.target))
        return self._parallel((batch, rows.start, rows.stop), rate_factor)

    def _shard_gradients(self, batch: PackedBatch, start: Tensor, stop: Tensor) -> tuple[Tensor, list[Gradient]]:
        """Returns the loss of the rows from `start` to `stop`, and its gradients, with the table's last."""
        # A worker that gets no row computes one all the same, since the layers cannot take an empty batch.
        # Dividing its loss by infinitely many tokens makes that row count for nothing.
        shard = BatchShard(first=start, size=tf.maximum(stop - start, 1), total=tf.shape(batch.target)[0])
        tokens = tf.where(stop > start, tf.math.count_nonzero(batch.target, dtype=tf.float32), math.inf)
        own_rows = PackedBatch(*(field[shard.first : shard.first + shard.size] for field in batch))
        loss, to_table, to_dense = self.gradients(own_rows, tokens, shard)
        return loss, [*to_dense, to_table]


def faster_precision(config: TransformerConfig) -> str:
    """Times a feed-forward layer of this model, and returns bfloat16 if that is clearly faster, else float32."""

    def seconds(dtype: str) -> float:
        x = tf.ones([min(config.batch_tokens, 4096), config.width], dtype)
        kernel = tf.ones([config.width, config.filter], dtype)

        @tf.function(autograph=False)
        def layers(x: Tensor, kernel: Tensor) -> Tensor:
            for _ in range(4):
                x = tf.matmul(tf.matmul(x, kernel), kernel, transpose_b=True)
            return x[0, 0]

        return min(timeit.repeat(lambda: layers(x, kernel).numpy(), number=1, repeat=12))

    return "bfloat16" if 1.2 * seconds("bfloat16") < seconds("float32") else "float32"  # casts eat a smaller gain
