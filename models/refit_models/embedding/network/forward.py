"""The dense network, as a function of its weights, so that training and every posterior sample run the same code.

    output = bias + Σ wide + Σ crosses + x·W_linear + p·W_pairs + MLP(x, e₁ … eₙ, p)

x is the encoded numbers and eᵢ a column's vector. p = Σᵢ<ⱼ eᵢ⊙eⱼ crosses every two columns as a factorization
machine does (Rendle 2010); shorter vectors are padded with zeros.
"""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from refit_models.embedding.network.architecture import CROSSES, WIDE, Architecture, Target
from refit_models.embedding.network.numeric import NumberEncoding
from refit_models.embedding.network.regression import regression_losses, regression_predictions

Tensors = Mapping[str, tf.Tensor]


def initial_weights(
    architecture: Architecture, numbers: NumberEncoding, class_shares: np.ndarray, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Weights that predict the class shares, or the mean."""
    outputs = architecture.outputs
    dimensions = [feature.table.dimension for feature in architecture.embedded]
    pairs = max(dimensions, default=0)
    weights = {
        "bias": _initial_bias(architecture.classes, class_shares),
        "linear": np.zeros((numbers.size, outputs)),
        "pairs": np.ones((pairs, 1)) if outputs == 1 else random.normal(size=(pairs, outputs)),
    }
    inputs = numbers.size + sum(dimensions) + pairs
    for layer, width in enumerate(architecture.hidden):
        weights[f"kernel_{layer}"] = random.normal(size=(inputs, width)) / np.sqrt(inputs)
        weights[f"bias_{layer}"] = np.zeros(width)
        inputs = width
    if architecture.hidden:
        # The first inputs flag missing values. At zero, one that training never saw stands for the column's mean.
        weights["kernel_0"][: len(numbers.centre)] = 0
        weights["head"] = np.zeros((inputs, outputs))
    return {name: value.astype(np.float32) for name, value in weights.items()}


def _initial_bias(classes: int, class_shares: np.ndarray) -> np.ndarray:
    """`[outputs]`: each class's log share, the log odds of two classes, or the mean of a scaled target."""
    if not classes:
        return np.zeros(1)
    log_shares = np.log(np.maximum(class_shares, 1e-6))
    return log_shares if classes > 2 else np.diff(log_shares)


def forward(
    architecture: Architecture,
    weights: Tensors,
    numbers: tf.Tensor,
    vectors: Tensors,
    dropout: Callable[[tf.Tensor, int], tf.Tensor] | None = None,
) -> tf.Tensor:
    """Logits or the scaled target, `[rows, outputs]`. Stacked weights give `[samples, rows, outputs]`.

    Args:
        numbers: The encoded numbers, `[rows, encoding size]`.
        vectors: By feature, `[rows, dimension]`. The dimension of `WIDE` and `CROSSES` is `outputs`.
        dropout: Takes a hidden layer's units and the layer's index.
    """
    output = weights["bias"][..., None, :] + sum(vectors[name] for name in (WIDE, CROSSES) if name in vectors)
    if numbers.shape[1]:  # oneDNN aborts the process on a product over no columns
        output += numbers @ weights["linear"]
    inputs = [numbers]
    if embedded := [vectors[feature.name] for feature in architecture.embedded]:
        width = weights["pairs"].shape[-2]
        padded = [tf.pad(vector, [[0, 0], [0, width - vector.shape[1]]]) for vector in embedded]
        square_of_sum = tf.square(tf.add_n(padded))
        sum_of_squares = tf.add_n([tf.square(vector) for vector in padded])
        pairs = (square_of_sum - sum_of_squares) / 2  # [rows, width]
        output += pairs @ weights["pairs"]
        inputs += [*embedded, pairs]
    units = tf.concat(inputs, 1)
    for layer in range(len(architecture.hidden)):
        units = tf.nn.relu(units @ weights[f"kernel_{layer}"] + weights[f"bias_{layer}"][..., None, :])
        if dropout:
            units = dropout(units, layer)
    if architecture.hidden:
        output += units @ weights["head"]
    return output


def losses(target: Target, output: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Each row's log loss, or its scaled regression loss. `labels` are floats."""
    if target.classes > 2:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(labels, tf.int32), output)
    if target.classes:
        return tf.nn.sigmoid_cross_entropy_with_logits(labels, output[:, 0])
    return regression_losses(target, output[:, 0], labels)


def predictions(target: Target, output: tf.Tensor) -> tf.Tensor:
    """Probabilities `[..., classes]`, or the target `[..., 1]`."""
    if target.classes > 2:
        return tf.nn.softmax(output)
    if target.classes:
        return tf.sigmoid(tf.concat([-output, output], -1))
    return regression_predictions(target, output)
