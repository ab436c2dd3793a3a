"""The settings of every model that predicts a label."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from refit_components.data.config import Names, listed
from refit_components.data.spec import Roles, Task
from refit_components.kind import ModelConfig
from refit_models.config import added_key

_METRICS = {
    "binary": ("log_loss", "accuracy", "auc", "pr_auc", "precision", "recall"),
    "multiclass": ("log_loss", "accuracy"),
    "regression": ("rmse", "mae"),
}


def _all_or_names(value: Any) -> Any:
    if value is None or (isinstance(value, str) and value.strip().lower() == "all"):
        return value and "all"
    if not value:
        raise ValueError("name at least one column, or write `all`")
    return listed(value)


class TabularConfig(ModelConfig):
    column_keys: ClassVar[tuple[str, ...]] = ("label", "task", "weight", "exclude", "features")

    label: str
    """The column to predict."""
    task: Task | None = None
    """Default: the champion's, or else inferred from the label."""
    weight: str | None = None
    """A column of row weights, for training and for the metrics."""
    exclude: Names = ()
    """Columns that are not features, such as ids."""
    features: Annotated[Literal["all"] | tuple[str, ...] | None, BeforeValidator(_all_or_names)] = added_key()
    """The feature columns, or `all`. Default: the champion's; with no champion, all."""
    positive: str | None = None
    """Of two classes, the one that `pr_auc`, `precision`, `recall` and `threshold` speak of. Default: the later."""
    threshold: float = Field(0.5, gt=0, lt=1)
    """The probability above which a binary model predicts the positive class."""

    @model_validator(mode="after")
    def _distinct_columns(self) -> TabularConfig:
        if self.weight == self.label:
            raise ValueError("`weight` and `label` must be different columns")
        roles = self.roles()
        for name in roles.listed:
            if not roles.takes(name):
                raise ValueError(f"`features` names {name!r}, which is the label, the weight or under `exclude`")
        return self

    def roles(self) -> Roles:
        named = {self.label: "model.label"} | ({self.weight: "model.weight"} if self.weight else {})
        return Roles(
            named=named,
            types={self.weight: "number"} if self.weight else {},
            carried=tuple(named),
            exclude=self.exclude,
            chosen=self.features,
            required=tuple(named),
            label=self.label,
            target=self.label,
            weight=self.weight,
            task=self.task,
        )

    def metrics(self, task: Task | None = None) -> tuple[str, ...]:
        task = task or self.task
        return _METRICS[task] if task else _METRICS["binary"] + _METRICS["regression"]
