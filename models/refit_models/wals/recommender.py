"""A trained recommender, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from refit_models.wals.config import RecommenderConfig
from refit_models.wals.factors import Factors
from refit_models.wals.search import TunedSettings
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
    popularity: np.ndarray  # float32 [items]
    typical_total: float
    ridge: RidgePenalty  # for projecting a new user
    history: list[SweepResult]
    trials: dict[TunedSettings, float]  # each one's NDCG@100 on validation
    warnings: list[str]


def banned_mask(ids: Sequence[str], banned: Sequence[str]) -> np.ndarray:
    """bool [ids]."""
    banned_ids = frozenset(banned)
    return np.array([id_ in banned_ids for id_ in ids], bool)
