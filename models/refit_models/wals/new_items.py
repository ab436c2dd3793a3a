"""Projects items that came after training, from the users who have had them."""

from __future__ import annotations

import numpy as np

from refit_models.wals.config import SolverConfig
from refit_models.wals.factors import Factors
from refit_models.wals.interactions import Interactions
from refit_models.wals.ratings import BIAS_DAMPING
from refit_models.wals.settings import TunedSettings
from refit_models.wals.solver.entries import pack
from refit_models.wals.solver.simd import aligned_zeros
from refit_models.wals.solver.sweep import RidgePenalty, solve_exactly


def project_items(
    users: Factors, items: Factors, pairs: Interactions, user_means: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The new items' factors, [new items, rank], and their biases. Each has the mean weight of the model's pairs.

    `pairs` are [the model's users, new items]. For ratings, `user_means` is the mean plus each user's bias; otherwise
    it is None, and the biases are zero.
    """
    settings, count = TunedSettings(**users.notes["settings"]), pairs.shape[1]
    pairs = pairs.take(users.vectors[pairs.rows].any(axis=1))
    biases = np.zeros(count, np.float32)
    if user_means is None:
        matrix, weights = pairs.targets_and_weights(settings.value_exponent, items.notes["typical_total"])
    else:
        residuals = pairs.totals - user_means[pairs.rows]
        biases[:] = np.bincount(pairs.columns, residuals, count) / (
            np.bincount(pairs.columns, None, count) + BIAS_DAMPING
        )
        matrix, weights = pairs.matrix(residuals - biases[pairs.columns]), pairs.weights

    fixed = aligned_zeros(*users.vectors.shape)
    fixed[:, : settings.rank] = users.vectors
    side_weights = np.ones(len(fixed), np.float32), np.full(count, items.notes["weight"], np.float32)
    packed = pack(matrix, *side_weights, weights, confidence=False, transpose=True)
    config = SolverConfig(rank=settings.rank, unobserved_weight=settings.unobserved_weight)
    return solve_exactly(config, packed, RidgePenalty(**items.notes["ridge"]), fixed), biases
