"""Ratings as a mean, a bias for each user and each item, and a residual for the factors (Koren et al. 2009)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from refit_models.wals.interactions import Interactions

BIAS_DAMPING = 5.0
"""A bias is the mean of its residuals and of this many zeros."""
_ROUNDS = 5


@dataclass(frozen=True)
class Biases:
    """A rating is about `mean + rows[user] + columns[item]`."""

    mean: float
    rows: np.ndarray  # float32 [users]
    columns: np.ndarray  # float32 [items]

    @staticmethod
    def of(pairs: Interactions) -> Biases:
        """By alternating least squares. The pairs' totals are their ratings."""
        mean = pairs.global_sum(pairs.totals * pairs.weights) / pairs.global_sum(pairs.weights)

        def damped_means(indices: np.ndarray, residuals: np.ndarray, size: int) -> np.ndarray:
            sums = [np.bincount(indices, values, size) for values in (residuals * pairs.weights, pairs.weights)]
            totals, weights = pairs.group.all_reduce(np.array(sums, np.float64))
            return (totals / (weights + BIAS_DAMPING)).astype(np.float32)

        rows = np.zeros(pairs.shape[0], np.float32)
        for _ in range(_ROUNDS):
            columns = damped_means(pairs.columns, pairs.totals - mean - rows[pairs.rows], pairs.shape[1])
            rows = damped_means(pairs.rows, pairs.totals - mean - columns[pairs.columns], pairs.shape[0])
        return Biases(mean, rows, columns)

    def residuals(self, pairs: Interactions) -> np.ndarray:
        """float32 [pairs]: what is left of each rating."""
        return pairs.totals - np.float32(self.mean) - self.rows[pairs.rows] - self.columns[pairs.columns]
