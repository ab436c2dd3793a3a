"""Preconditioned stochastic gradient Langevin dynamics."""

import random
from typing import Any

import keras
import tensorflow as tf

from refit_models.optimizers.sampler import Rate, SamplingOptimizer, Tensor, checked_count, checked_number, checked_rate

_SEEDS = 2**31 - 1


@keras.saving.register_keras_serializable(package="refit")
class SGLD(SamplingOptimizer):
    """Samples a posterior by adding noise to RMSProp steps (Li, Chen, Carlson and Carin 2016).

        v ← ρv + (1 − ρ)g²,   P = 1/√(v + b),   θ ← θ − ½ηPgN + √(ηP)·ξ

    v starts at 1. ξ is standard normal, and zero for the first `burnin` steps.

    Args:
        learning_rate: η, as a number, a variable or a schedule. The drift of a step is about ηN/2.
        preconditioner_decay_rate: ρ.
        num_pseudo_batches: N, which scales the loss up to the negative log posterior. For a mean loss it is the
            number of training rows, and the prior's term of the loss is divided by it.
        burnin: The number of steps without noise.
        diagonal_bias: b.
        seed: Fixes the noise. Replicas in separate processes need the same one.
    """

    initial_state = (("square", "ones"),)

    def __init__(
        self,
        learning_rate: Rate,
        preconditioner_decay_rate: float = 0.95,
        num_pseudo_batches: float = 1,
        burnin: int = 25,
        diagonal_bias: float = 1e-8,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(checked_rate("learning_rate", learning_rate), preconditioner_decay_rate, burnin, **kwargs)
        self.num_pseudo_batches = checked_number("num_pseudo_batches", num_pseudo_batches, 1)
        self.diagonal_bias = checked_number("diagonal_bias", diagonal_bias, 0)
        self.seed = None if seed is None else checked_count("seed", seed, 0)
        self._stream = random.randrange(_SEEDS) if seed is None else random.Random(self.seed).randrange(_SEEDS)

    def _update(self, gradient: Tensor, state: list[Tensor], rate: Tensor, index: int) -> tuple[Tensor, list[Tensor]]:
        (old_square,) = state
        decay = self.preconditioner_decay_rate
        square = decay * old_square + (1 - decay) * tf.square(gradient)
        step = rate * tf.math.rsqrt(square + self.diagonal_bias)
        # The noise is a function of the step, so that replicas agree and a restored checkpoint repeats none of it.
        seed = [(self._stream + index) % _SEEDS, tf.cast(self.iterations, tf.int32)]
        noise = tf.random.stateless_normal(tf.shape(gradient), seed, dtype=gradient.dtype)
        noise = tf.where(self.iterations < self.burnin, tf.zeros_like(noise), noise)
        return tf.sqrt(step) * noise - 0.5 * self.num_pseudo_batches * step * gradient, [square]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_pseudo_batches": self.num_pseudo_batches,
            "diagonal_bias": self.diagonal_bias,
            "seed": self.seed,
        }
