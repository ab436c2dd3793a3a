"""Constant-rate SGD whose own gradient noise spreads it like the posterior."""

from typing import Any

import keras
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from refit_models.optimizers.sampler import (
    Rate,
    SamplingOptimizer,
    Tensor,
    checked_count,
    checked_rate,
    serialized_rate,
)


@keras.saving.register_keras_serializable(package="refit")
class VariationalSGD(SamplingOptimizer):
    """SGD at the rate that brings its stationary distribution nearest the posterior (Mandt, Hoffman and Blei 2017).

        d = g − m,   m ← m + (1 − ρ)d,   s ← ρ(s + (1 − ρ)d²),   θ ← θ − min(2S/(N·C), cap)·g,   C = S·s

    The first step sets m = g and leaves s at 0. s is the variance of a batch's mean gradient, clipped to
    [10⁻¹², 10¹²] where it is used, so C is that of one example's. The loss must be a mean, with the prior's term
    divided by N.

    Args:
        batch_size: S. It cancels in the rate.
        total_num_examples: N, the number of training rows.
        max_learning_rate: The cap after burn-in, as a number, a variable or a schedule.
        preconditioner_decay_rate: ρ.
        burnin: The number of steps under `burnin_max_learning_rate`, while s settles.
        burnin_max_learning_rate: The cap during burn-in, as a number, a variable or a schedule.
        use_single_learning_rate: Average s over each variable (over the named rows, for a sparse gradient).
    """

    initial_state = (("mean", "zeros"), ("variance", "zeros"))

    def __init__(
        self,
        batch_size: int,
        total_num_examples: int,
        max_learning_rate: Rate = 1.0,
        preconditioner_decay_rate: float = 0.95,
        burnin: int = 25,
        burnin_max_learning_rate: Rate = 1e-6,
        use_single_learning_rate: bool = False,
        **kwargs: Any,
    ) -> None:
        cap = checked_rate("max_learning_rate", max_learning_rate)
        super().__init__(cap, preconditioner_decay_rate, burnin, **kwargs)
        self.batch_size = checked_count("batch_size", batch_size, 1)
        self.total_num_examples = checked_count("total_num_examples", total_num_examples, 1)
        self.burnin_max_learning_rate = checked_rate("burnin_max_learning_rate", burnin_max_learning_rate)
        self.use_single_learning_rate = bool(use_single_learning_rate)

    def _update(self, gradient: Tensor, state: list[Tensor], rate: Tensor, index: int) -> tuple[Tensor, list[Tensor]]:
        mean, variance = state
        decay = self.preconditioner_decay_rate
        mean = tf.where(tf.equal(self.iterations, 0), gradient, mean)
        deviation = gradient - mean
        mean += (1 - decay) * deviation
        variance = decay * (variance + (1 - decay) * tf.square(deviation))
        noise = tf.reduce_mean(variance) if self.use_single_learning_rate else variance
        optimal_rate = 2 / (self.total_num_examples * tf.clip_by_value(noise, 1e-12, 1e12))
        burnin_cap = self.burnin_max_learning_rate
        burnin_cap = (
            burnin_cap(self.iterations)
            if isinstance(burnin_cap, LearningRateSchedule)
            else tf.constant(burnin_cap, rate.dtype)
        )
        cap = tf.where(self.iterations < self.burnin, tf.cast(burnin_cap, rate.dtype), rate)
        return -tf.minimum(optimal_rate, cap) * gradient, [mean, variance]

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        config["max_learning_rate"] = config.pop("learning_rate")
        return config | {
            "batch_size": self.batch_size,
            "total_num_examples": self.total_num_examples,
            "burnin_max_learning_rate": serialized_rate(self.burnin_max_learning_rate),
            "use_single_learning_rate": self.use_single_learning_rate,
        }
