"""The losses that have a name, with their first and second derivatives.

Raw scores s, gradients g and hessians h are [outputs, rows], and labels y are float32 [columns, rows].

The squared, logistic and softmax losses use their true hessians. Those of the others are zero or unbounded, so each
uses one that makes a Newton step a good and bounded guess at the leaf's optimum. There, gradients and hessians are
scaled together, so that `l2` means the same in any unit of the label.
"""

from typing import Protocol

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.group import Group
from refit_models.core.objectives import Objective
from refit_models.metrics import objectives

_LEAST_PRIOR = 1e-7  # keeps the score of a class without rows finite
_BANDWIDTH = 0.6  # of the mean size of the residuals
_RAMP = 0.3  # of the bandwidth, so about as wide as a round's step to either side


class BoostingLoss(Protocol):
    """What boosting needs of a loss."""

    def values(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each row's loss."""

    def derivatives(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients and the diagonals of the hessians."""

    def cross_derivatives(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The hessians above the diagonal, in the order of `np.triu_indices`."""

    def best_constant(self, labels: np.ndarray, weights: np.ndarray | None, outputs: int, group: Group) -> np.ndarray:
        """The scores with the least loss if all rows must share them: where Newton steps on a constant end."""


class SquaredLoss:
    """The loss ½‖s − y‖², with g = s − y and h = 1."""

    def values(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.square(scores - labels, dtype=np.float64).sum(0) / 2

    def derivatives(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return scores - labels, np.ones_like(scores)

    def cross_derivatives(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.zeros_like(scores[np.triu_indices(len(scores), 1)[0]])

    def best_constant(self, labels: np.ndarray, weights: np.ndarray | None, outputs: int, group: Group) -> np.ndarray:
        return row_mean(labels, weights, group)


class LogisticLoss:
    """The loss log(1 + eˢ) − ys for labels 0 and 1. With p = sigmoid(s), g = p − y and h = p(1 − p)."""

    def values(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        # log(1 + eˢ) = log(1 + e^−|s|) + max(s, 0), which cannot overflow.
        return (np.log(1 + np.exp(-np.abs(scores))) + np.maximum(scores, 0) - labels * scores)[0]

    def derivatives(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p = sigmoid(scores)
        return p - labels, p * (1 - p)

    def cross_derivatives(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return scores[:0]

    def best_constant(self, labels: np.ndarray, weights: np.ndarray | None, outputs: int, group: Group) -> np.ndarray:
        return np.diff(_log_priors(labels, weights, 2, group))


class SoftmaxLoss:
    """The loss log Σₖ exp(sₖ) − s_y. With p = softmax(s), g = p − onehot(y) and the hessian is diag(p) − ppᵀ."""

    def values(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        shifted = scores - scores.max(0)
        return np.log(np.exp(shifted).sum(0)) - shifted[labels[0].astype(np.intp), np.arange(labels.shape[1])]

    def derivatives(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p = softmax(scores)
        hessians = p * (1 - p)
        p[labels[0].astype(np.intp), np.arange(labels.shape[1])] -= 1
        return p, hessians

    def cross_derivatives(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        p = softmax(scores)
        i, j = np.triu_indices(len(scores), 1)
        return -p[i] * p[j]

    def best_constant(self, labels: np.ndarray, weights: np.ndarray | None, outputs: int, group: Group) -> np.ndarray:
        return _log_priors(labels, weights, outputs, group)


class _ElementwiseLoss:
    """A regression loss that treats each output by itself, and takes its values from `metrics.objectives`."""

    def __init__(self, objective: Objective, labels: np.ndarray, weights: np.ndarray) -> None:
        """`labels` [columns, rows] and `weights` are a sample that all workers share."""
        self._objective = objective
        self._constant = np.array([[objectives.best_constant(objective, column, weights)] for column in labels])

    def values(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        predictions = objectives.from_raw(self._objective.link, scores.astype(np.float64))
        return objectives.row_losses(self._objective, labels, predictions).sum(0)

    def cross_derivatives(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.zeros_like(scores[np.triu_indices(len(scores), 1)[0]])

    def best_constant(self, labels: np.ndarray, weights: np.ndarray | None, outputs: int, group: Group) -> np.ndarray:
        return objectives.to_raw(self._objective.link, self._constant[:, 0])


class DevianceLoss(_ElementwiseLoss):
    """Poisson, Tweedie or gamma deviance of μ = eˢ. With a = μ²⁻ᵖ and b = yμ¹⁻ᵖ, g = a − b and h = (a + b) / 2.

    A leaf's optimum is log(Σb / Σa). The step 2(Σb − Σa) / (Σb + Σa) equals it to third order, and lies within ±2.
    """

    def __init__(self, objective: Objective, labels: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(objective, labels, weights)
        if not self._constant.all():
            raise InputError(f"`loss: {objective.name}` needs labels above 0, and all are 0. Check the label.")
        self._means = self._constant.astype(np.float32)
        relative_variance = np.average((labels / self._constant - 1) ** 2, 1, weights)
        self._scale = 1 / np.maximum(relative_variance, 1).astype(np.float32)[:, None]  # a noisy row says less

    def derivatives(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # μ and y are taken relative to the mean label, which removes the label's unit.
        power, logs = self._objective.power or 0, scores - np.log(self._means)
        a = self._scale * np.exp((2 - power) * logs)
        b = self._scale / self._means * labels * np.exp((1 - power) * logs)
        return a - b, (a + b) / 2


class ResidualLoss(_ElementwiseLoss):
    """The absolute, quantile or Huber loss of r = s − y, with h = slope / max(|r|, bandwidth).

    That is the parabola of iteratively reweighted least squares (Hunter and Lange 2000), kept from growing too narrow.
    Its mean is then near the density of the residuals at zero, which is the hessian of the expected loss.

    A quantile's gradient changes sign along a short ramp. With a jump, rows that share a label, such as the zeros of
    a count, would swing around it from round to round, and trees would spend their splits on undoing that.
    """

    def __init__(self, objective: Objective, labels: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(objective, labels, weights)
        spread = np.average(np.abs(labels - self._constant), 1, weights)[:, None]
        quantile = objective.quantile or 0.5  # far from the median, a few rows decide a leaf, and steps must be shorter
        self._first_bandwidth = _BANDWIDTH * 4 * quantile * (1 - quantile) * np.where(spread > 0, spread, 1)
        self._first_loss = np.average(self.values(labels, self._constant), weights=weights) or 1.0
        self._unit = np.ones_like(spread)
        self.follow(self._first_loss)
        _, hessians = self.derivatives(labels, self._constant.astype(np.float32))
        self._unit = 1 / np.average(hessians, 1, weights)[:, None]  # which makes the mean hessian 1

    def follow(self, mean_loss: float) -> None:
        """Narrows the bandwidth as the training loss falls. Call it before each round."""
        least = self._objective.parameter if self._objective.name == "huber" else 0
        bandwidth = np.maximum(self._first_bandwidth * max(mean_loss / self._first_loss, 1e-6), least)
        self._bandwidth, self._scale = bandwidth.astype(np.float32), (self._unit * bandwidth).astype(np.float32)

    def derivatives(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals = scores - labels
        if quantile := self._objective.quantile:
            gradients = np.clip(residuals / (_RAMP * self._bandwidth), -0.5, 0.5) + np.float32(0.5 - quantile)
            slope = 2 * quantile * (1 - quantile)  # the mean of |g| at the optimum
        else:
            slope = self._objective.parameter
            gradients = np.clip(residuals, -slope, slope)
        return self._scale * gradients, self._scale * np.float32(slope) / np.maximum(np.abs(residuals), self._bandwidth)


def sigmoid(scores: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = np.exp(-scores)
    values += 1
    return np.reciprocal(values, out=values)


def softmax(scores: np.ndarray) -> np.ndarray:
    """The probabilities of the classes, which lie along the first axis."""
    p = scores - scores.max(0)
    np.exp(p, out=p)
    p /= p.sum(0)
    return p


def row_mean(values: np.ndarray, weights: np.ndarray | None, group: Group) -> np.ndarray:
    """The weighted mean of `values` [columns, rows] over the rows of all workers."""
    terms = values.astype(np.float64) if weights is None else np.multiply(values, weights, dtype=np.float64)
    total_weight = values.shape[1] if weights is None else weights.sum(dtype=np.float64)
    sums = group.all_reduce(np.r_[terms.sum(1), total_weight])
    return sums[:-1] / sums[-1]


def _log_priors(labels: np.ndarray, weights: np.ndarray | None, classes: int, group: Group) -> np.ndarray:
    """The logarithm of each class's share of the weight."""
    mass = group.all_reduce(np.bincount(labels[0].astype(np.intp), weights, classes).astype(np.float64))
    return np.log(np.maximum(mass / mass.sum(), _LEAST_PRIOR))
