"""Metrics of classifiers and regressors, and the statistics of each row that they are computed from.

The `_sums` functions take arrays of `[rows]`, and return each statistic as `[rows]` or as a sparse `[rows, bins]`.
`METRICS` are functions of those statistics' totals. AUC needs the order of the scores, so it is computed from fine
histograms, which can be added up where sorted lists cannot.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

from refit_models.metrics.resampling import Metric, Totals, ratio

_MIN_PROBABILITY = 1e-15  # keeps the loss finite for a class that training never saw
_LOGIT_RANGE, _SCORE_BINS = 20.0, 2**18  # scores within 1.5e-4 in logit tie
_CALIBRATION_BINS = 10
_OWN_LOSSES = ("huber_loss", "quantile_loss", "poisson_deviance", "tweedie_deviance", "gamma_deviance", "custom_loss")
"""A job has at most one of these, as the statistic `own_loss`."""


def regression_sums(labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """Returns the statistics of `rmse` and `mae`."""
    errors = predictions.astype(np.float64) - labels
    return {"weight": weights, "squared_error": weights * errors**2, "absolute_error": weights * np.abs(errors)}


def class_sums(likelihoods: np.ndarray, correct: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """Returns the statistics of `log_loss` and `accuracy`. `likelihoods` are the true classes' probabilities."""
    losses = -np.log(np.maximum(likelihoods.astype(np.float64), _MIN_PROBABILITY))
    return {"weight": weights, "loss": weights * losses, "correct": weights * correct}


def binary_sums(positive: np.ndarray, scores: np.ndarray, flagged: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """Returns the statistics of `auc`, `pr_auc`, `precision` and `recall`.

    `scores` are probabilities of the positive class, and `flagged` the rows predicted to be of it.
    """
    probabilities = np.nan_to_num(scores.astype(np.float64), nan=0.5)
    logits = np.clip(special.logit(probabilities), -_LOGIT_RANGE, _LOGIT_RANGE)
    # Bins of equal width in logit keep apart the scores near 0 and 1, where a rare class has all of its own.
    bins = ((logits + _LOGIT_RANGE) / (2 * _LOGIT_RANGE) * (_SCORE_BINS - 1)).astype(np.int64)
    return {
        "positive_scores": _histogram(bins, weights * positive, _SCORE_BINS),
        "negative_scores": _histogram(bins, weights * ~positive, _SCORE_BINS),
        "positives": weights * positive,
        "flagged": weights * flagged,
        "found": weights * (positive & flagged),
    }


def calibration_sums(confidence: np.ndarray, happened: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """Returns the statistics of a reliability diagram: by bin of `confidence`, what was expected and what happened."""
    bins = np.clip(np.nan_to_num(confidence) * _CALIBRATION_BINS, 0, _CALIBRATION_BINS - 1).astype(np.int64)
    parts = {"bin_weight": weights, "bin_expected": weights * confidence, "bin_observed": weights * happened}
    return {name: _histogram(bins, values, _CALIBRATION_BINS) for name, values in parts.items()}


def _histogram(bins: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_matrix:
    """Returns `[rows, width]`, where row i holds `values[i]` in the column `bins[i]`."""
    return sparse.csr_matrix((values, bins, np.arange(len(bins) + 1)), (len(bins), width))


@dataclass(frozen=True)
class DecisionCurve:
    """A binary model's precision and recall at every threshold.

    It has a point for each distinct score, highest first, which stands for flagging the rows with that score or more.
    """

    scores: np.ndarray
    found: np.ndarray  # the weight of the flagged positives
    flagged: np.ndarray

    @staticmethod
    def of(scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> DecisionCurve:
        """Builds the curve. `positives` and `negatives` are each score's weight in the two classes."""
        used = positives + negatives > 0
        negated, places = np.unique(-scores[used].astype(np.float64), return_inverse=True)
        found, false = (np.cumsum(np.bincount(places, mass[used])) for mass in (positives, negatives))
        return DecisionCurve(-negated, found, found + false)

    @property
    def precision(self) -> np.ndarray:
        return self.found / self.flagged

    @property
    def recall(self) -> np.ndarray:
        return self.found / self.found[-1]

    def with_precision(self, goal: float) -> int:
        """Returns the point with the best recall among those that meet the goal, or else among the closest."""
        meets = self.precision >= min(goal, self.precision.max()) - 1e-12
        return int(np.argmax(np.where(meets, self.found, -1)))

    def with_recall(self, goal: float) -> int:
        """Returns the point with the best precision among those that meet the goal."""
        return int(np.argmax(np.where(self.recall >= goal - 1e-12, self.precision, -1)))

    def threshold(self, point: int) -> float:
        """Returns a point's threshold: halfway to the next score, as a float32 that the point's own score exceeds."""
        own, lower = np.append(self.scores, 0)[point : point + 2].astype(np.float32)
        return float(min((own + lower) / np.float32(2), np.nextafter(own, np.float32(0))))


def decision_curve(totals: Totals) -> DecisionCurve:
    """Builds the curve from the totals of `binary_sums`. Each bin of scores counts as its middle."""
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
    # [samples, bins], highest score first
    positives, negatives = (bins[:, ::-1] for bins in totals.bins("positive_scores", "negative_scores"))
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
