"""Losses that the user writes. Their functions take labels [rows, columns] and raw scores [rows, outputs]."""

import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.group import Group
from refit_models.core.objectives import Link
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.losses import row_mean
from refit_models.metrics.objectives import to_raw

_MOST_BIAS_STEPS = 100
_QUADRATURE = np.polynomial.legendre.leggauss(12)


def import_function(function: str | Callable[..., Any], key: str) -> Callable[..., Any]:
    """The function that the setting `key` names as `module:function`."""
    try:
        found = pkgutil.resolve_name(function) if isinstance(function, str) else function
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{key}: cannot import {function} ({error}). Put its module beside the job file, or install it."
        ) from error
    if not callable(found):
        raise InputError(f"{key}: {function} is not a function. Name one as module:function.")
    return found


class GivenDerivativesLoss:
    """A loss of which a NumPy function gives only the derivatives.

    The gradients are [rows, outputs], and the hessians of that shape or [rows, outputs, outputs]. The loss itself is
    the integral of the gradients, along a line from a point that depends on the label alone.
    """

    def __init__(self, function: Callable[..., Any], classes: int, link: Link) -> None:
        self._function, self._classes, self._link = function, classes, link

    def values(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each row's loss: zero at a perfect prediction if that is known, and for classes log loss at scores of 0."""
        origins = self._origins(labels, scores)
        total, path = np.full(scores.shape[1], np.log(self._classes or 1)), scores - origins
        # loss(s) = loss(o) + ∫₀¹ g(o + t(s − o)) · (s − o) dt, by Gauss-Legendre quadrature.
        for point, weight in zip(*_QUADRATURE, strict=True):
            gradients, _ = self._call(labels, origins + np.float32((point + 1) / 2) * path)
            total += weight / 2 * (gradients.T * path).sum(0, np.float64)
        return total

    def _origins(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Where each row's integral starts.

        That is the label's own score if the loss is least there, so that no kink lies on the line, and otherwise zero.
        """
        if self._classes:
            return np.zeros_like(scores)
        own = to_raw(self._link, labels).astype(np.float32)
        margin = np.float32(1e-3) * np.maximum(np.abs(own), 1)
        with np.errstate(all="ignore"):
            below, above = (self._call(labels, own + side * margin)[0].T for side in (-1, 1))
        return np.where((below <= 0) & (above >= 0), own, np.float32(0))

    def _call(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The user's derivatives, checked, in the user's order of axes."""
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
        """Newton steps from zero or the mean label, whichever is closer, until their absolute sum is at most 0.01."""

        def mean_derivatives(point: np.ndarray) -> np.ndarray:
            scores = point.astype(np.float32)[:, None].repeat(labels.shape[1], 1)
            derivatives = self.derivatives(labels, scores) if scores.size else (scores, scores)
            return row_mean(np.vstack(derivatives), weights, group).reshape(2, -1)

        constant = np.zeros(outputs, np.float32)
        if not self._classes:
            mean = to_raw(self._link, row_mean(labels, weights, group)).astype(np.float32)
            with np.errstate(all="ignore"):
                from_mean, from_zero = (np.abs(mean_derivatives(point)[0]).sum() for point in (mean, constant))
            constant = mean if from_mean < from_zero else constant
        for _ in range(_MOST_BIAS_STEPS):
            g, h = mean_derivatives(constant)
            if not (h > 0).any():
                raise InputError(
                    "The custom loss has no positive second derivative at a constant, so Newton steps fail. Use a "
                    "named loss such as `quantile`, a smooth and convex one, or loss_derivatives with a hessian of 1."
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
    """A loss that a function in TensorFlow ops gives for each row, and that is differentiated twice."""

    def __init__(self, function: Callable[..., Any], classes: int, link: Link) -> None:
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

        super().__init__(derivatives, classes, link)
        self._row_losses = lambda labels, scores: row_losses(labels, tf.constant(scores))

    def values(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self._row_losses(labels.T, scores.T).numpy()


def custom_loss(config: TreeConfig, classes: int) -> GivenDerivativesLoss:
    """The loss that the setting `loss_derivatives` or `loss` names."""
    if config.loss_derivatives:
        function = import_function(config.loss_derivatives, "loss_derivatives")
        return GivenDerivativesLoss(function, classes, config.regression_link)
    return AutodiffLoss(import_function(config.loss or "", "loss"), classes, config.regression_link)
