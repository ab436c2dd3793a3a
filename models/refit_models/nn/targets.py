"""From a network's raw scores to its losses and its predictions.

A classifier's scores are logits. A regression's score and loss are scaled, so that the same learning rates suit any
label and any objective.
"""

import math

import tensorflow as tf

from refit_models.core.config import Config
from refit_models.core.objectives import Objective

_LARGEST_LOG = 30.0  # of a prediction over the mean


class Target(Config):
    """What a network's raw scores stand for: classes, or a label with this centre and scale."""

    classes: int
    """0 for regression."""
    target_mean: float
    target_scale: float
    """A regression learns (label − mean)/scale, where `mean` is the objective's best constant."""
    objective: Objective = Objective()

    @property
    def outputs(self) -> int:
        return output_count(self.classes)


def output_count(classes: int) -> int:
    """Returns the number of raw scores in a row. Two classes need one logit, and a regression one value."""
    return classes if classes > 2 else 1


def losses(target: Target, output: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns each row's log loss or scaled regression loss. `output` is `[rows, outputs]`; `labels` are floats."""
    if target.classes > 2:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(labels, tf.int32), output)
    if target.classes:
        return tf.nn.sigmoid_cross_entropy_with_logits(labels, output[:, 0])
    return _regression_losses(target, output[:, 0], labels)


def predictions(target: Target, output: tf.Tensor) -> tf.Tensor:
    """Turns raw scores into probabilities, `[..., classes]`, or into the label's estimate, `[..., 1]`."""
    if target.classes > 2:
        return tf.nn.softmax(output)
    if target.classes:
        return tf.sigmoid(tf.concat([-output, output], -1))
    return _regression_predictions(target, output)


def served_outputs(target: Target, scores: tf.Tensor, sampled: bool) -> dict[str, tf.Tensor]:
    """Returns a model's outputs by name, from raw scores, `[rows, outputs]`, or `[samples, rows, outputs]`.

    Posterior samples give their mean prediction, and `std`: their deviation, in the predicted class if there is one.
    """
    predicted, name = predictions(target, scores), "probabilities" if target.classes else "prediction"
    if not sampled:
        return {name: predicted}
    mean = tf.reduce_mean(predicted, 0)  # over the samples, to [rows, classes or 1]
    spread = tf.gather(tf.math.reduce_std(predicted, 0), tf.argmax(mean, 1), batch_dims=1)
    return {name: mean, "std": spread[:, None]}


def regression_metric(target: Target, loss: float) -> float:
    """Undoes the scaling: returns the objective's own metric, such as the RMSE, from the mean of `losses`."""
    objective, scale = target.objective, target.target_scale
    if power := objective.power:
        return loss * 2 * _relative_spread(target) ** 2 * target.target_mean ** (2 - power)
    if objective.name == "quantile":
        return loss * scale * math.sqrt(objective.parameter * (1 - objective.parameter))
    if objective.name == "huber":
        return loss * scale * min(objective.parameter, scale)
    return scale * (loss if objective.name == "absolute" else math.sqrt(2 * loss))


def _regression_predictions(target: Target, output: tf.Tensor) -> tf.Tensor:
    """Returns predictions on the label's own scale. The deviances have a log link, which keeps them above 0."""
    if target.objective.power:
        return target.target_mean * tf.exp(_log_ratios(target, output))
    return target.target_mean + target.target_scale * output


def _regression_losses(target: Target, output: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns the losses of `metrics.objectives`, each times a constant. All arrays are `[rows]`."""
    objective = target.objective
    if power := objective.power:
        deviances = _deviances(labels / target.target_mean, _log_ratios(target, output), power)
        return deviances / (2 * _relative_spread(target) ** 2)
    errors = (labels - target.target_mean) / target.target_scale - output
    if quantile := objective.quantile:
        # The pinball loss. At the best constant its gradient has the variance q(1 − q), which this brings to 1.
        return tf.maximum(quantile * errors, (quantile - 1) * errors) / math.sqrt(quantile * (1 - quantile))
    if objective.name == "huber":
        delta = objective.parameter / target.target_scale
        within = tf.minimum(tf.abs(errors), delta)
        return within * (tf.abs(errors) - within / 2) / min(delta, 1)
    return tf.square(errors) / 2


def _relative_spread(target: Target) -> float:
    return target.target_scale / target.target_mean


def _log_ratios(target: Target, output: tf.Tensor) -> tf.Tensor:
    """Returns log(prediction/mean), capped so that its exponential stays finite in float32."""
    return tf.minimum(min(_relative_spread(target), 1) * output, _LARGEST_LOG)


def _deviances(y: tf.Tensor, logs: tf.Tensor, p: float) -> tf.Tensor:
    """Returns Tweedie's unit deviance of the power p, for labels `y` and predictions μ = exp(`logs`).

    p = 1, Poisson:   2·(y·log(y/μ) − y + μ)
    p = 2, gamma:     2·(log(μ/y) + y/μ − 1)
    otherwise:        2·(y^(2−p)/((1 − p)(2 − p)) − y·μ^(1−p)/(1 − p) + μ^(2−p)/(2 − p))
    """
    if p == 1:
        return 2 * (tf.math.xlogy(y, y) - y * logs - y + tf.exp(logs))
    if p == 2:
        return 2 * (logs - tf.math.log(y) + y * tf.exp(-logs) - 1)
    saturated = y ** (2 - p) / ((1 - p) * (2 - p))
    return 2 * (saturated - y * tf.exp((1 - p) * logs) / (1 - p) + tf.exp((2 - p) * logs) / (2 - p))
