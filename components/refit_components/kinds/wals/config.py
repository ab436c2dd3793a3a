"""The `model` section of a job of the kind `wals`."""

from __future__ import annotations

import sys
from typing import Literal

from pydantic import model_validator

from refit_components.data.config import ColumnType, Names
from refit_components.data.spec import InputSpec, Roles, TableSpec, Task
from refit_components.kind import ModelConfig
from refit_models.wals.config import RecommenderConfig

TOP = 10
"""The length of the lists that are judged, and of those that `serving_default` gives."""


class WalsConfig(RecommenderConfig, ModelConfig):
    """A recommender. Of the settings whose default is a search, each one that is given stays as given."""

    column_keys = ("row", "column", "value")

    kind: Literal["wals"] = "wals"
    never_recommend: Names = ()
    """Items that are learned from but never recommended, such as postage."""
    query: Literal["recommend", "similar", "score", "history"] = "recommend"
    """What `refit predict` gives: items for each user, items like each item, each pair's score, or items for new users
    whose interactions are the input. Choose it with `--set model.query=similar`."""

    @model_validator(mode="after")
    def _distinct_columns(self) -> WalsConfig:
        if len({self.row, self.column, self.value}) < 3:
            raise ValueError("`row`, `column` and `value` must be different columns")
        return self

    def roles(self) -> Roles:
        pair, value = (self.row, self.column), (self.value,) if self.value else ()
        types: tuple[ColumnType, ...] = ("category", "category", "number")
        return Roles(
            named=dict(zip(pair + value, ("model.row", "model.column", "model.value"), strict=False)),
            types=dict(zip(pair + value, types, strict=False)),
            features=pair,
            carried=value,
            required=pair + value,
            key=pair,
            max_vocabulary=sys.maxsize,
            vocabulary_from_eval=True,  # a pair in the eval bucket is still left out of its user's list
            carries_time=True,
        )

    def input_spec(self, table: TableSpec, trained: ModelConfig) -> InputSpec:
        user, item, *value = (table[name] for name in trained.roles().named)
        columns = {"recommend": [user], "similar": [item], "score": [user, item], "history": [user, item, *value]}
        return InputSpec(columns[self.query], together=self.query == "history")

    def metrics(self, task: Task | None = None) -> tuple[str, ...]:
        return tuple(f"{name}_at_{TOP}" for name in ("ndcg", "recall", "map", "coverage"))
