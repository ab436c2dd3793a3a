"""A trained recommender as plain arrays: what training returns, and what the serving graph is built from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse

from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.factorization import Biases, TunedSettings
from refit_models.recommender.retrievers import Blend, Profiles
from refit_models.wals.estimator import SweepResult
from refit_models.wals.factors import Factors
from refit_models.wals.sweep import RidgePenalty

CANDIDATES = 150
"""How many of the blend's best items the trees rank, unless a longer list is asked for."""


@dataclass(frozen=True)
class Recommender:
    """The first stage: the factors, all else that is served with them, and how they came about."""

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


@dataclass(frozen=True)
class Reranker:
    """The second stage: what the other retrievers score by, and the blend and the trees that rank the candidates.

    Users and items are numbered as in the `Recommender` that it goes with.
    """

    profiles: Profiles
    neighbours: scipy.sparse.csr_matrix  # float32 [items, items]
    followers: scipy.sparse.csr_matrix  # the same
    sequence: SequenceModel | None
    blend: Blend
    trees: RankingTrees | None


@dataclass(frozen=True)
class SequenceModel:
    """The Transformer over histories."""

    table: np.ndarray  # float32 [items, width]
    weights: dict[str, np.ndarray]


@dataclass(frozen=True)
class RankingTrees:
    """The boosted trees that rank candidates."""

    ensemble: Ensemble
    """From `Signals.features` to the log-odds that the user takes the item."""
    chance_per_blend: float
    """Turns a blended score into such a chance, for an item that nobody has had, of which the trees know nothing."""


class RankerChoice(NamedTuple):
    """Which ranker is served, and with which blend. Validation decides it, and a final fit repeats it."""

    ranker: Literal["wals", "blend", "trees"] = "wals"
    blend: Blend = Blend()

    def to_json(self) -> dict[str, Any]:
        """Returns the keys that go into a record's `chosen`."""
        weights = {} if self.ranker == "wals" else self.blend._asdict()
        return {"ranker": self.ranker} | {f"{name}_weight": weight for name, weight in weights.items()}

    @staticmethod
    def from_json(chosen: dict[str, Any]) -> RankerChoice:
        if chosen.get("ranker", "wals") == "wals":
            return RankerChoice()
        return RankerChoice(chosen["ranker"], Blend(*(chosen[f"{name}_weight"] for name in Blend._fields)))
