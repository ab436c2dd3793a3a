"""Metrics of classifiers and regressors, and the statistics of each row that they are computed from.

The `_sums` functions take arrays of `[rows]`, and return each statistic as `[rows]` or as a sparse `[rows, bins]`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

from refit_models.metrics.decisions import DecisionCurve
from refit_models.metrics.resampling import Metric, Totals, ratio

_MIN_PROBABILITY = 1e-15  # keeps the loss finite for a class that training never saw
_LOGIT_RANGE, _SCORE_BINS = 20.0, 2**18  # scores within 1.5e-4 in logit tie
_CALIBRATION_BINS = 10
_OWN_LOSSES = ("huber_loss", "quantile_loss", "poisson_deviance", "tweedie_deviance", "gamma_deviance", "custom_loss")
"""A job has at most one of these, as the statistic `own_loss`."""


def regression_sums(labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    errors = predictions.astype(np.float64) - labels
    return {"weight": weights, "squared_error": weights * errors**2, "absolute_error": weights * np.abs(errors)}


def class_sums(likelihoods: np.ndarray, correct: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """`likelihoods` are the probabilities given to the true classes."""
    losses = -np.log(np.maximum(likelihoods.astype(np.float64), _MIN_PROBABILITY))
    return {"weight": weights, "loss": weights * losses, "correct": weights * correct}


def binary_sums(positive: np.ndarray, scores: np.ndarray, flagged: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """`scores` are probabilities of the positive class, and `flagged` the rows predicted to be of it."""
    probabilities = np.nan_to_num(scores.astype(np.float64), nan=0.5)
    logits = np.clip(special.logit(probabilities), -_LOGIT_RANGE, _LOGIT_RANGE)
    bins = ((logits + _LOGIT_RANGE) / (2 * _LOGIT_RANGE) * (_SCORE_BINS - 1)).astype(np.int64)
    return {
        "positive_scores": _histogram(bins, weights * positive, _SCORE_BINS),
        "negative_scores": _histogram(bins, weights * ~positive, _SCORE_BINS),
        "positives": weights * positive,
        "flagged": weights * flagged,
        "found": weights * (positive & flagged),
    }


def calibration_sums(confidence: np.ndarray, happened: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    bins = np.clip(np.nan_to_num(confidence) * _CALIBRATION_BINS, 0, _CALIBRATION_BINS - 1).astype(np.int64)
    parts = {"bin_weight": weights, "bin_expected": weights * confidence, "bin_observed": weights * happened}
    return {name: _histogram(bins, values, _CALIBRATION_BINS) for name, values in parts.items()}


def _histogram(bins: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_matrix:
    """`[rows, width]`, where row i holds `values[i]` in the column `bins[i]`."""
    return sparse.csr_matrix((values, bins, np.arange(len(bins) + 1)), (len(bins), width))


def decision_curve(totals: Totals) -> DecisionCurve:
    """From `binary_sums`. A score stands for its bin, by the middle."""
    logits = ((np.arange(_SCORE_BINS) + 0.5) / (_SCORE_BINS - 1) * 2 - 1) * _LOGIT_RANGE
    return DecisionCurve.of(special.expit(logits), *map(totals.histogram, ("positive_scores", "negative_scores")))


def _rmse(totals: Totals) -> np.ndarray:
    return np.sqrt(ratio("squared_error", "weight", totals))


def _auc(totals: Totals) -> np.ndarray:
    """The chance that a positive outscores a negative, with a tie counting half."""
    positives, negatives = totals.bins("positive_scores", "negative_scores")  # [samples, bins], lowest score first
    below = np.cumsum(negatives, axis=1) - negatives / 2
    return (positives * below).sum(1) / (positives.sum(1) * negatives.sum(1))


def _average_precision(totals: Totals) -> np.ndarray:
    """The mean, over positives, of the precision at each one's score."""
    positives, negatives = (
        bins[:, ::-1] for bins in totals.bins("positive_scores", "negative_scores")
    )  # highest first
    precision = np.cumsum(positives, axis=1) / np.maximum(np.cumsum(positives + negatives, axis=1), 1e-300)
    return (positives * precision).sum(1) / positives.sum(1)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("log_loss", False, partial(ratio, "loss", "weight")),
        Metric("accuracy", True, partial(ratio, "correct", "weight")),
        Metric("auc", True, _auc),
        Metric("pr_auc", True, _average_precision),
        Metric("precision", True, partial(ratio, "found", "flagged")),
        Metric("recall", True, partial(ratio, "found", "positives")),
        Metric("rmse", False, _rmse),
        Metric("mae", False, partial(ratio, "absolute_error", "weight")),
        *(Metric(name, False, partial(ratio, "own_loss", "weight")) for name in _OWN_LOSSES),
    )
}
