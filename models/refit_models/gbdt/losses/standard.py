"""Losses and their derivatives. Scores are [outputs, rows]; labels are float32 [columns, rows]."""

from typing import Protocol

import numpy as np

from refit_models.core.distributed.group import Group

_LEAST_PRIOR = 1e-7  # keeps the score of a class without rows finite


class BoostingLoss(Protocol):
    def values(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each row's loss."""

    def derivatives(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients and the diagonals of the hessians."""

    def cross_derivatives(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The hessians above the diagonal, in the order of `np.triu_indices`."""

    def best_constant(self, labels: np.ndarray, weights: np.ndarray | None, outputs: int, group: Group) -> np.ndarray:
        """The scores with the least loss if all rows must share them: where Newton steps on a constant end."""


class SquaredLoss:
    """½‖s − y‖²."""

    def values(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.square(scores - labels, dtype=np.float64).sum(0) / 2

    def derivatives(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return scores - labels, np.ones_like(scores)

    def cross_derivatives(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.zeros_like(scores[np.triu_indices(len(scores), 1)[0]])

    def best_constant(self, labels: np.ndarray, weights: np.ndarray | None, outputs: int, group: Group) -> np.ndarray:
        return row_mean(labels, weights, group)


class LogisticLoss:
    """log(1 + eˢ) − ys, for labels 0 and 1."""

    def values(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return (np.log(1 + np.exp(-np.abs(scores))) + np.maximum(scores, 0) - labels * scores)[0]

    def derivatives(self, labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p = sigmoid(scores)
        return p - labels, p * (1 - p)

    def cross_derivatives(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return scores[:0]

    def best_constant(self, labels: np.ndarray, weights: np.ndarray | None, outputs: int, group: Group) -> np.ndarray:
        return np.diff(_log_priors(labels, weights, 2, group))


class SoftmaxLoss:
    """log Σₖ exp(sₖ) − s_y, whose hessian is diag(p) − ppᵀ."""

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


def sigmoid(scores: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-scores))


def softmax(scores: np.ndarray) -> np.ndarray:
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
    mass = group.all_reduce(np.bincount(labels[0].astype(np.intp), weights, classes).astype(np.float64))
    return np.log(np.maximum(mass / mass.sum(), _LEAST_PRIOR))
