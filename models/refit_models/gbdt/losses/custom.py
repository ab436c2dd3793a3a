"""Losses that the user writes. Their functions take labels [rows, columns] and raw scores [rows, outputs]."""

import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from refit_models.distributed.group import Group
from refit_models.errors import InputError
from refit_models.gbdt.losses.standard import BoostingLoss, row_mean

_MOST_BIAS_STEPS = 100


def import_function(function: str | Callable[..., Any], key: str) -> Callable[..., Any]:
    """The function that the setting `key` names as `module:function`."""
    try:
        found = pkgutil.resolve_name(function) if isinstance(function, str) else function
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{key}: cannot import {function} ({error}). Install it, or add its folder to PYTHONPATH."
        ) from error
    if not callable(found):
        raise InputError(f"{key}: {function} is not a function. Name one as module:function.")
    return found


class GivenDerivativesLoss:
    """Gradients [rows, outputs] and hessians, of the same shape or [rows, outputs, outputs], from a NumPy function.

    The loss itself is unknown, so `standard` is what gets reported and steers early stopping.
    """

    def __init__(self, function: Callable[..., Any], standard: BoostingLoss) -> None:
        self._function, self.values = function, standard.values

    def _call(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradients, hessians = self._function(labels.T.copy(), scores.T.copy())
        gradients, hessians = np.asarray(gradients, np.float32), np.asarray(hessians, np.float32)
        outputs, rows = scores.shape
        if gradients.shape != (rows, outputs) or hessians.shape not in [(rows, outputs), (rows, outputs, outputs)]:
            raise InputError(
                f"loss_derivatives gave shapes {gradients.shape} and {hessians.shape}. Return two arrays of the "
                f"scores' shape, {(rows, outputs)}."
            )
        return gradients, hessians

    def derivatives(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradients, hessians = self._call(labels, scores)
        diagonals = hessians if hessians.ndim == 2 else hessians.diagonal(axis1=1, axis2=2)  # [rows, outputs]
        return gradients.T.copy(), diagonals.T.copy()

    def cross_derivatives(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        _, hessians = self._call(labels, scores)
        i, j = np.triu_indices(len(scores), 1)
        return hessians[:, i, j].T.copy() if hessians.ndim == 3 else np.zeros_like(scores[i])

    def best_constant(self, labels: np.ndarray, weights: np.ndarray | None, outputs: int, group: Group) -> np.ndarray:
        """Newton steps from zero, until their absolute sum is at most 0.01."""

        def mean_derivatives(point: np.ndarray) -> np.ndarray:
            scores = point.astype(np.float32)[:, None].repeat(labels.shape[1], 1)
            derivatives = self.derivatives(labels, scores) if scores.size else (scores, scores)
            return row_mean(np.vstack(derivatives), weights, group).reshape(2, -1)

        constant = np.zeros(outputs, np.float32)
        for _ in range(_MOST_BIAS_STEPS):
            g, h = mean_derivatives(constant)
            if not (h > 0).any():
                raise InputError(
                    "The custom loss has no positive second derivative at a constant, so Newton steps fail. Use a "
                    "smooth, convex loss, or give loss_derivatives with a hessian of 1."
                )
            step = np.divide(-g, h, out=np.zeros(outputs), where=h > 0)
            step = _damped(step, mean_derivatives, constant, np.abs(g).sum())
            constant += step
            if np.abs(step).sum() <= 0.01:
                break
        return constant


def _damped(
    step: np.ndarray, mean_derivatives: Callable[[np.ndarray], np.ndarray], constant: np.ndarray, slope: float
) -> np.ndarray:
    """Halves a step that overshoots so far that the gradient grows."""
    for _ in range(60):
        with np.errstate(all="ignore"):
            if np.abs(mean_derivatives(constant + step)[0]).sum() <= slope:
                break
        step = step / 2
    return step


class AutodiffLoss(GivenDerivativesLoss):
    """Each row's loss in TensorFlow ops, differentiated twice."""

    def __init__(self, function: Callable[..., Any]) -> None:
        import tensorflow as tf

        def row_losses(labels: np.ndarray, scores: Any) -> Any:
            losses = function(tf.constant(labels), scores)
            if tuple(losses.shape) not in [(len(labels),), (len(labels), 1), tuple(scores.shape)]:
                raise InputError(
                    f"loss gave shape {losses.shape}. Return one loss for each row, not their sum or mean."
                )
            return tf.reduce_sum(tf.reshape(losses, [len(labels), -1]), 1)

        def derivatives(labels: np.ndarray, scores: np.ndarray) -> tuple[Any, Any]:
            point = tf.constant(scores)
            with tf.GradientTape(persistent=True) as outer:
                outer.watch(point)
                with tf.GradientTape() as inner:
                    inner.watch(point)
                    total = tf.reduce_sum(row_losses(labels, point))
                gradients = inner.gradient(total, point, unconnected_gradients="zero")
                columns = tf.unstack(gradients, axis=1)
            # Rows do not interact, so the gradient of a column's sum is that row of every row's hessian.
            hessian_rows = [outer.gradient(column, point, unconnected_gradients="zero") for column in columns]
            return gradients, tf.stack(hessian_rows, 1)

        def values(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
            return row_losses(labels.T, tf.constant(scores.T)).numpy()

        self._function, self.values = derivatives, values
