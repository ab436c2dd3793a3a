"""One step of training: the loss, its gradient and the optimizers, as one compiled graph."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from refit_models.transformer.batches import PackedBatch
from refit_models.transformer.layers import BatchShard, Tensor
from refit_models.transformer.model import Transformer
from refit_models.transformer.training.loss import smoothed_loss
from refit_models.transformer.training.optimizers import dense_optimizer, table_optimizer
from refit_models.transformer.training.precision import faster_precision
from refit_models.transformer.vocabulary import PAD

BATCH_SPEC = PackedBatch(*(tf.TensorSpec([None, None], tf.int32) for _ in PackedBatch._fields))


def compiled(function: Callable[..., Any], *signature: Any, xla: bool = False) -> Any:
    """On a CPU, TensorFlow's graph with oneDNN kernels is faster than XLA's, and needs no compiling for each shape."""
    return tf.function(function, input_signature=signature, jit_compile=xla, autograph=False)


class TransformerStep:
    """A model's optimizers, and its train step on one device."""

    def __init__(self, model: Transformer, target_tokens: int, xla: bool = False) -> None:
        """`target_tokens` counts the training set's; the loss is their mean, which a sampler scales back up."""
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
        self.step = compiled(self._step, BATCH_SPEC, tf.TensorSpec([], tf.float32), xla=xla)

    @property
    def variables(self) -> list[Any]:
        """What a checkpoint needs besides the weights."""
        return [*self.dense_optimizer.variables, *self.table_optimizer.variables]

    def to_devices(self) -> None:
        """Call it after setting `model` or `variables`. Here they are what is trained, so there is nothing to copy."""

    def to_host(self) -> None:
        """Call it before reading `model` or `variables`."""

    def _faster_precision(self) -> str:
        return faster_precision(self.model.config)

    def _step(self, batch: PackedBatch, rate_factor: Tensor) -> tuple[Tensor, Tensor]:
        """Learns from `batch` at `rate_factor` times the peak rates. Returns the mean loss and the gradient's norm."""
        loss, to_table, to_dense = self.gradients(batch, tf.math.count_nonzero(batch.target, dtype=tf.float32))
        return loss, self._apply(to_table, to_dense, rate_factor)

    def gradients(
        self, batch: PackedBatch, tokens: Tensor, shard: BatchShard | None = None, looked_up: Any = None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The batch's summed loss over `tokens`, and its gradients.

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
        config = self.model.config
        peak = config.peak_rate / self._target_tokens if config.optimizer == "sgld" else config.peak_rate
        self.dense_optimizer.learning_rate = rate_factor * peak
        self.table_optimizer.learning_rate = rate_factor * self.model.spec.optimizer.rate

    def clip_table(self) -> None:
        if limit := self.model.spec.clipping_limit:
            self.model.table.assign(tf.clip_by_value(tf.convert_to_tensor(self.model.table), -limit, limit))
