"""Chooses between float32 and bfloat16 by timing both on this machine."""

import timeit

import tensorflow as tf

from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.layers import Tensor


def faster_precision(config: TransformerConfig) -> str:
    """bfloat16 if a feed-forward layer of this model measures clearly faster in it, else float32."""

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
