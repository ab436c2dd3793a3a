"""A trained recommender, as plain arrays."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from refit_models.wals.config import RecommenderConfig
from refit_models.wals.factors import Factors
from refit_models.wals.ratings import Biases
from refit_models.wals.settings import TunedSettings
from refit_models.wals.solver.estimator import SweepResult
from refit_models.wals.solver.sweep import RidgePenalty


@dataclass(frozen=True)
class Recommender:
    """All that is served, and how it came about."""

    config: RecommenderConfig
    settings: TunedSettings
    rows: Factors
    columns: Factors
    seen: scipy.sparse.csr_matrix  # bool [users, items]
    seen_is_liked: np.ndarray  # bool [pairs of `seen`]
    popularity: np.ndarray  # float32 [items]
    buyers: np.ndarray  # int64 [items]: the users who have a pair with each, in the rows that were learned from
    biases: Biases | None  # of ratings
    pair_weights: np.ndarray  # float32 [items]: a typical user's R times each item's C
    typical_total: float
    ridge: RidgePenalty  # for projecting a new user
    history: list[SweepResult]
    trials: dict[TunedSettings, float]  # each one's score on validation
    warnings: list[str]
