"""One step of training: the loss, its gradient and the optimizers, as one compiled graph."""

import timeit
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from refit_models.embedding.spec import TableOptimizer
from refit_models.optimizers import SGLD, VariationalSGD
from refit_models.transformer.batching import Batch
from refit_models.transformer.config import ADAM, TransformerConfig
from refit_models.transformer.layers import Rows, Tensor
from refit_models.transformer.model import Transformer
from refit_models.transformer.vocabulary import PAD

BATCH_SPEC = Batch(*[tf.TensorSpec([None, None], tf.int32)] * len(Batch._fields))


class LazyAdam(keras.optimizers.Adam):
    """Adam that leaves the rows which a sparse gradient does not name, and their moments, as they are."""

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        if not isinstance(gradient, tf.IndexedSlices):
            super().update_step(gradient, variable, learning_rate)
            return
        index, named = self._get_variable_index(variable), gradient.indices
        touched = tf.math.unsorted_segment_sum(tf.ones_like(named), named, variable.shape[0])[:, None] > 0
        state = variable, self._momentums[index], self._velocities[index]
        before = [tf.identity(tf.convert_to_tensor(part)) for part in state]
        super().update_step(tf.convert_to_tensor(gradient), variable, learning_rate)
        for part, old in zip(state, before, strict=True):
            part.assign(tf.where(touched, tf.convert_to_tensor(part), old))


def smoothed_loss(states: Tensor, table: Tensor, labels: Tensor, smoothing: float, dtype: str) -> Tensor:
    """Each token's cross-entropy against (1 − ε)·one-hot + ε·uniform, for logits = states · tableᵀ.

    That is log Σ exp(logits) − states · ((1 − ε)·table[label] + ε·mean(table)), so the only pass over the
    [tokens, subwords] array, besides the products, is one softmax.
    """

    @tf.custom_gradient
    def log_partition(states: Tensor, table: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
        narrow = tf.cast(table, dtype)
        logits = tf.matmul(tf.cast(states, dtype), narrow, transpose_b=True)
        shares = tf.nn.softmax(logits)
        logit, share = (tf.cast(tf.gather(x, labels, batch_dims=1), tf.float32) for x in (logits, shares))

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            scale = upstream[:, None]
            to_table = tf.matmul(shares, tf.cast(states * scale, dtype), transpose_a=True)
            return tf.cast(tf.matmul(shares, narrow), tf.float32) * scale, tf.cast(to_table, tf.float32)

        return logit - tf.math.log(tf.maximum(share, 1e-37)), gradient

    table = tf.convert_to_tensor(table)
    expected = (1 - smoothing) * tf.gather(table, labels) + smoothing * tf.reduce_mean(table, 0)
    return log_partition(states, table) - tf.reduce_sum(states * expected, -1)


def faster_precision(config: TransformerConfig) -> str:
    """bfloat16 if a feed-forward layer of this model measures clearly faster in it, else float32."""

    def seconds(dtype: str) -> float:
        x, kernel = (
            tf.ones([min(config.batch_tokens, 4096), config.width], dtype),
            tf.ones([config.width, config.filter], dtype),
        )

        @tf.function(autograph=False)
        def layers(x: Tensor, kernel: Tensor) -> Tensor:
            for _ in range(4):
                x = tf.matmul(tf.matmul(x, kernel), kernel, transpose_b=True)
            return x[0, 0]

        return min(timeit.repeat(lambda: layers(x, kernel).numpy(), number=1, repeat=12))

    return "bfloat16" if 1.2 * seconds("bfloat16") < seconds("float32") else "float32"  # casts eat a smaller gain


def compiled(function: Callable[..., Any], *signature: Any) -> Any:
    # On a CPU, TensorFlow's graph with oneDNN kernels is faster than XLA's, and needs no compiling for each shape.
    on_gpu = bool(tf.config.list_logical_devices("GPU"))
    return tf.function(function, input_signature=signature, jit_compile=on_gpu, autograph=False)


class Stepper:
    """A model's optimizers and its train step."""

    def __init__(self, model: Transformer, target_tokens: int) -> None:
        """`target_tokens` counts the training set's; the loss is their mean, which a sampler scales back up."""
        self.model, config = model, model.config
        self.precision = self._faster_precision() if config.precision == "auto" else config.precision
        self._target_tokens = target_tokens
        self._dense = [weight for weight in model.trainable_weights if weight is not model.table]
        self._dense_optimizer = _dense_optimizer(config, self._dense, target_tokens)
        self._table_optimizer = _table_optimizer(model.spec.optimizer)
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

    def _step(self, batch: Batch, rate_share: Tensor) -> tuple[Tensor, Tensor]:
        """Learns from `batch` at a share of the peak rates. Returns the loss for a token and the gradient's norm."""
        loss, to_table, to_dense = self._gradients(batch, tf.math.count_nonzero(batch.target, dtype=tf.float32))
        return loss, self._apply(to_table, to_dense, rate_share)

    def _gradients(self, batch: Batch, tokens: Tensor, rows: Rows | None = None) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The batch's summed loss over `tokens`, and its gradients. An untied table's is sparse."""
        model, config = self.model, self.model.config
        labels = tf.reshape(batch.target, [-1])
        real = tf.cast(tf.not_equal(labels, PAD), tf.float32)
        with tf.GradientTape() as tape:
            states = model.states(batch, model.training_arithmetic(self.precision, rows))
            losses = smoothed_loss(states, model.softmax_table, labels, config.label_smoothing, self.precision)
            loss = tf.reduce_sum(losses * real) / tokens
        to_table, *to_dense = tape.gradient(loss, [weight.value for weight in (model.table, *self._dense)])
        to_dense = [tf.convert_to_tensor(gradient) for gradient in to_dense]
        return loss, tf.convert_to_tensor(to_table) if config.tied_softmax else to_table, to_dense

    def _apply(self, to_table: Tensor, to_dense: list[Tensor], rate_share: Tensor) -> Tensor:
        """Moves the weights, and returns the gradient's norm."""
        model, config = self.model, self.model.config
        norm = tf.linalg.global_norm([tf.convert_to_tensor(to_table), *to_dense])
        if config.optimizer != "adam":  # a standard normal prior
            to_dense = [g + w / self._target_tokens for g, w in zip(to_dense, self._dense, strict=True)]
        peak = config.peak_rate / self._target_tokens if config.optimizer == "sgld" else config.peak_rate
        self._dense_optimizer.learning_rate = rate_share * peak
        self._table_optimizer.learning_rate = rate_share * model.spec.optimizer.rate
        self._dense_optimizer.apply(to_dense, self._dense)
        self._table_optimizer.apply([to_table], [model.table])
        return norm


def _dense_optimizer(config: TransformerConfig, weights: list[Any], tokens: int) -> keras.optimizers.Optimizer:
    if config.optimizer == "sgld":
        return SGLD(config.peak_rate / tokens, num_pseudo_batches=tokens, seed=config.seed)
    if config.optimizer == "variational_sgd":
        return VariationalSGD(config.batch_tokens, tokens, max_learning_rate=config.peak_rate)
    adam = keras.optimizers.Adam(config.peak_rate, weight_decay=config.weight_decay or None, **ADAM)
    adam.exclude_from_weight_decay([weight for weight in weights if len(weight.shape) == 1])
    return adam


def _table_optimizer(choice: TableOptimizer) -> keras.optimizers.Optimizer:
    if choice.name == "adam":
        return LazyAdam(choice.rate, choice.beta_1, choice.beta_2, choice.epsilon)
    if choice.name == "adagrad":
        return keras.optimizers.Adagrad(choice.rate, choice.initial_accumulator)
    return keras.optimizers.SGD(choice.rate)
