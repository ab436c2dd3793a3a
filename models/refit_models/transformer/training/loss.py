"""Cross-entropy with label smoothing, fused with the softmax's matrix product."""

from collections.abc import Callable

import tensorflow as tf

from refit_models.nn.layers import Tensor

_BIAS_COLUMNS = 16


def smoothed_loss(
    states: Tensor, table: Tensor, labels: Tensor, smoothing: float, dtype: str, bias: Tensor = None
) -> Tensor:
    """Returns each token's cross-entropy against (1 − ε)·one-hot + ε·uniform, for logits = states · tableᵀ.

    That is log Σ exp(logits) − states · ((1 − ε)·table[label] + ε·mean(table)), so the only pass over the
    [tokens, subwords] array, besides the products, is one softmax.

    Args:
        states: [tokens, width].
        table: [subwords, width].
        labels: [tokens].
        smoothing: ε.
        dtype: Of the matrix products.
        bias: [subwords], added to the logits.
    """
    if bias is not None:
        # The bias is one more column of the table, against a constant 1. The rest keeps rows aligned in memory.
        states = tf.concat([states, tf.one_hot(tf.zeros_like(labels), _BIAS_COLUMNS)], 1)
        table = tf.concat([table, tf.pad(tf.convert_to_tensor(bias)[:, None], [[0, 0], [0, _BIAS_COLUMNS - 1]])], 1)

    @tf.custom_gradient
    def log_partition(states: Tensor, table: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
        cast_table = tf.cast(table, dtype)
        logits = tf.matmul(tf.cast(states, dtype), cast_table, transpose_b=True)  # [tokens, subwords]
        probabilities = tf.nn.softmax(logits)
        label_logit = tf.cast(tf.gather(logits, labels, batch_dims=1), tf.float32)
        label_probability = tf.cast(tf.gather(probabilities, labels, batch_dims=1), tf.float32)

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            # The gradient of log Σ exp(logits) by the logits is the softmax, which the forward pass has kept.
            scale = upstream[:, None]
            to_table = tf.matmul(probabilities, tf.cast(states * scale, dtype), transpose_a=True)
            to_states = tf.cast(tf.matmul(probabilities, cast_table), tf.float32) * scale
            return to_states, tf.cast(to_table, tf.float32)

        # log Σ exp(logits) = logit − log(probability), for any one subword.
        return label_logit - tf.math.log(tf.maximum(label_probability, 1e-37)), gradient

    table = tf.convert_to_tensor(table)
    expected = (1 - smoothing) * tf.gather(table, labels) + smoothing * tf.reduce_mean(table, 0)
    return log_partition(states, table) - tf.reduce_sum(states * expected, -1)
