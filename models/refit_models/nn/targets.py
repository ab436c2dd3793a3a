"""A regression's output and loss, scaled so that the same learning rates suit any label and any objective."""

import math

import tensorflow as tf

from refit_models.embedding.model import Target

_LARGEST_LOG = 30.0  # of a prediction over the mean


def regression_predictions(target: Target, output: tf.Tensor) -> tf.Tensor:
    """On the label's own scale."""
    if target.objective.power:
        return target.target_mean * tf.exp(_log_ratios(target, output))
    return target.target_mean + target.target_scale * output


def regression_losses(target: Target, output: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The losses of `metrics.objectives`, each times a constant. All are `[rows]`."""
    objective = target.objective
    if power := objective.power:
        deviances = _deviances(labels / target.target_mean, _log_ratios(target, output), power)
        return deviances / (2 * _relative_spread(target) ** 2)
    errors = (labels - target.target_mean) / target.target_scale - output
    if quantile := objective.quantile:
        return tf.maximum(quantile * errors, (quantile - 1) * errors) / math.sqrt(quantile * (1 - quantile))
    if objective.name == "huber":
        delta = objective.parameter / target.target_scale
        within = tf.minimum(tf.abs(errors), delta)
        return within * (tf.abs(errors) - within / 2) / min(delta, 1)
    return tf.square(errors) / 2


def regression_metric(target: Target, loss: float) -> float:
    """The objective's own metric, from the mean of `regression_losses`."""
    objective, scale = target.objective, target.target_scale
    if power := objective.power:
        return loss * 2 * _relative_spread(target) ** 2 * target.target_mean ** (2 - power)
    if objective.name == "quantile":
        return loss * scale * math.sqrt(objective.parameter * (1 - objective.parameter))
    if objective.name == "huber":
        return loss * scale * min(objective.parameter, scale)
    return scale * (loss if objective.name == "absolute" else math.sqrt(2 * loss))


def _relative_spread(target: Target) -> float:
    return target.target_scale / target.target_mean


def _log_ratios(target: Target, output: tf.Tensor) -> tf.Tensor:
    return tf.minimum(min(_relative_spread(target), 1) * output, _LARGEST_LOG)


def _deviances(y: tf.Tensor, logs: tf.Tensor, p: float) -> tf.Tensor:
    if p == 1:
        return 2 * (tf.math.xlogy(y, y) - y * logs - y + tf.exp(logs))
    if p == 2:
        return 2 * (logs - tf.math.log(y) + y * tf.exp(-logs) - 1)
    saturated = y ** (2 - p) / ((1 - p) * (2 - p))
    return 2 * (saturated - y * tf.exp((1 - p) * logs) / (1 - p) + tf.exp((2 - p) * logs) / (2 - p))
