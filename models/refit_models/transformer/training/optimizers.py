"""The optimizers of the dense weights and of the token table."""

from typing import Any

import keras
import tensorflow as tf

from refit_models.core.compat.keras import adam_moments
from refit_models.nn.layers import Tensor
from refit_models.nn.tables import TableOptimizer
from refit_models.optimizers import SGLD, VariationalSGD
from refit_models.transformer.config import ADAM, TransformerConfig


class FusedAdam(keras.optimizers.Adam):
    """Keras's Adam, with one pass over a weight and its moments where that makes a dozen."""

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        step = tf.cast(self.iterations + 1, tf.float32)
        mean, square = adam_moments(self, variable)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=mean.handle,
            v=square.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=tf.cast(learning_rate, tf.float32),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


class LazyAdam(FusedAdam):
    """Adam that leaves the rows which a sparse gradient does not name, and their moments, as they are."""

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        if not isinstance(gradient, tf.IndexedSlices):
            super().update_step(gradient, variable, learning_rate)
            return
        rows = gradient.indices
        times_named = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, variable.shape[0])
        touched = times_named[:, None] > 0  # [table rows, 1]
        state = variable, *adam_moments(self, variable)
        before = [tf.identity(tf.convert_to_tensor(part)) for part in state]
        super().update_step(tf.convert_to_tensor(gradient), variable, learning_rate)
        for part, old in zip(state, before, strict=True):
            part.assign(tf.where(touched, tf.convert_to_tensor(part), old))


def dense_optimizer(config: TransformerConfig, weights: list[Any], tokens: int) -> keras.optimizers.Optimizer:
    """Returns the optimizer of every weight but the token table. `tokens` counts the training set's targets."""
    if config.optimizer == "sgld":
        return SGLD(config.peak_rate / tokens, num_pseudo_batches=tokens, seed=config.seed)
    if config.optimizer == "variational_sgd":
        return VariationalSGD(config.batch_tokens, tokens, max_learning_rate=config.peak_rate)
    adam = FusedAdam(config.peak_rate, weight_decay=config.weight_decay or None, **ADAM)
    # Biases and the norms' scales are not decayed.
    adam.exclude_from_weight_decay([weight for weight in weights if len(weight.shape) == 1])
    return adam


def table_optimizer(choice: TableOptimizer) -> keras.optimizers.Optimizer:
    """Returns the Keras optimizer that the token table's setting names."""
    if choice.name == "adam":
        return LazyAdam(choice.rate, choice.beta_1, choice.beta_2, choice.epsilon)
    if choice.name == "adagrad":
        return keras.optimizers.Adagrad(choice.rate, choice.initial_accumulator)
    return keras.optimizers.SGD(choice.rate)
