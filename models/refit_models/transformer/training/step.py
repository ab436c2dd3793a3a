"""One step of training: the loss, its gradient and the optimizers, as one compiled graph."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from refit_models.transformer.data.batching import PackedBatch
from refit_models.transformer.data.vocabulary import PAD
from refit_models.transformer.network.layers import BatchShard, Tensor
from refit_models.transformer.network.model import Transformer
from refit_models.transformer.training.loss import smoothed_loss
from refit_models.transformer.training.optimizers import dense_optimizer, table_optimizer
from refit_models.transformer.training.precision import faster_precision

BATCH_SPEC = PackedBatch(*(tf.TensorSpec([None, None], tf.int32) for _ in PackedBatch._fields))


def compiled(function: Callable[..., Any], *signature: Any) -> Any:
    # On a CPU, TensorFlow's graph with oneDNN kernels is faster than XLA's, and needs no compiling for each shape.
    on_gpu = bool(tf.config.list_logical_devices("GPU"))
    return tf.function(function, input_signature=signature, jit_compile=on_gpu, autograph=False)


class TransformerStep:
    """A model's optimizers and its train step."""

    def __init__(self, model: Transformer, target_tokens: int) -> None:
        """`target_tokens` counts the training set's; the loss is their mean, which a sampler scales back up."""
        self.model, config = model, model.config
        self.precision = self._faster_precision() if config.precision == "auto" else config.precision
        self._target_tokens = target_tokens
        self._dense = [weight for weight in model.trainable_weights if weight is not model.table]
        self._dense_optimizer = dense_optimizer(config, self._dense, target_tokens)
        self._table_optimizer = table_optimizer(model.spec.optimizer)
        self._dense_optimizer.build(self._dense)
        self._table_optimizer.build([model.table])
        self.step = compiled(self._step, BATCH_SPEC, tf.TensorSpec([], tf.float32))

    @property
    def variables(self) -> list[Any]:
        """What a checkpoint needs besides the weights."""
        seeds = [self.model.dropout.generator.state, self.model.inner_dropout.generator.state]
        return [*self._dense_optimizer.variables, *self._table_optimizer.variables, *seeds]

    def _faster_precision(self) -> str:
        return faster_precision(self.model.config)

    def _step(self, batch: PackedBatch, rate_factor: Tensor) -> tuple[Tensor, Tensor]:
        """Learns from `batch` at `rate_factor` times the peak rates. Returns the mean loss and the gradient's norm."""
        loss, to_table, to_dense = self._gradients(batch, tf.math.count_nonzero(batch.target, dtype=tf.float32))
        return loss, self._apply(to_table, to_dense, rate_factor)

    def _gradients(
        self, batch: PackedBatch, tokens: Tensor, shard: BatchShard | None = None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The batch's summed loss over `tokens`, and its gradients. An untied table's is sparse."""
        model, config = self.model, self.model.config
        labels = tf.reshape(batch.target, [-1])
        is_token = tf.cast(tf.not_equal(labels, PAD), tf.float32)
        with tf.GradientTape() as tape:
            states = model.states(batch, model.training_mode(self.precision, shard))
            losses = smoothed_loss(states, model.softmax_table, labels, config.label_smoothing, self.precision)
            loss = tf.reduce_sum(losses * is_token) / tokens
        to_table, *to_dense = tape.gradient(loss, [weight.value for weight in (model.table, *self._dense)])
        to_dense = [tf.convert_to_tensor(gradient) for gradient in to_dense]
        if config.tied_softmax:
            to_table = tf.convert_to_tensor(to_table)
        return loss, to_table, to_dense

    def _apply(self, to_table: Tensor, to_dense: list[Tensor], rate_factor: Tensor) -> Tensor:
        """Moves the weights, and returns the gradient's norm."""
        model, config = self.model, self.model.config
        norm = tf.linalg.global_norm([tf.convert_to_tensor(to_table), *to_dense])
        if config.optimizer != "adam":  # a standard normal prior
            to_dense = [g + w / self._target_tokens for g, w in zip(to_dense, self._dense, strict=True)]
        peak = config.peak_rate / self._target_tokens if config.optimizer == "sgld" else config.peak_rate
        self._dense_optimizer.learning_rate = rate_factor * peak
        self._table_optimizer.learning_rate = rate_factor * model.spec.optimizer.rate
        self._dense_optimizer.apply(to_dense, self._dense)
        self._table_optimizer.apply([to_table], [model.table])
        return norm
