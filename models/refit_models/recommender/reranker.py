"""A trained second stage, as plain arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import scipy.sparse

from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.recommender.blend import Blend
from refit_models.recommender.profiles import Profiles

CANDIDATES = 150
"""How many of the blend's best items the trees rank, unless a longer list is asked for."""


class RankerChoice(NamedTuple):
    """What validation decided, and a final fit repeats."""

    ranker: Literal["wals", "blend", "trees"] = "wals"
    blend: Blend = Blend()

    def to_json(self) -> dict[str, Any]:
        weights = {} if self.ranker == "wals" else self.blend._asdict()
        return {"ranker": self.ranker} | {f"{name}_weight": weight for name, weight in weights.items()}

    @staticmethod
    def from_json(chosen: dict[str, Any]) -> RankerChoice:
        if chosen.get("ranker", "wals") == "wals":
            return RankerChoice()
        return RankerChoice(chosen["ranker"], Blend(*(chosen[f"{name}_weight"] for name in Blend._fields)))


@dataclass(frozen=True)
class RankingTrees:
    ensemble: Ensemble
    """From `Signals.features` to the log-odds that the user takes the item."""
    chance_per_blend: float
    """Turns a blended score into such a chance, for an item that nobody has had, of which the trees know nothing."""


@dataclass(frozen=True)
class Reranker:
    """Users and items are numbered as in the `Recommender` that it goes with."""

    profiles: Profiles
    neighbours: scipy.sparse.csr_matrix  # float32 [items, items]
    blend: Blend
    trees: RankingTrees | None
