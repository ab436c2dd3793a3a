"""The settings of every model that predicts a label."""

from __future__ import annotations

import contextlib
import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from refit_components.data.config import Names, listed
from refit_components.data.names import nearest
from refit_components.data.spec import Roles, Task
from refit_components.kind import FOREIGN, ModelConfig, kind_named
from refit_components.runtime.user_code import REFERENCE
from refit_models.core.config import Config
from refit_models.core.errors import InputError
from refit_models.core.objectives import ObjectiveConfig

CUSTOM_LOSS = "custom_loss"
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


class ThresholdGoal(Config):
    """What the threshold must give on the validation rows."""

    precision: float | None = Field(None, gt=0, le=1)
    """The least precision. The threshold then finds as many positives as it can."""
    recall: float | None = Field(None, gt=0, le=1)
    """The least recall. The threshold is then as precise as it can be."""


def _number_or_goal(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    with contextlib.suppress(ValidationError):
        if len(ThresholdGoal.model_validate(value).model_dump(exclude_none=True)) == 1:
            return value
    raise ValueError("give a probability, or one goal between 0 and 1: {precision: 0.9} or {recall: 0.8}")


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _function(value: str) -> str:
    if not re.match(REFERENCE, value):
        raise ValueError(f"write module:function, such as features:make for `make` in features.py, not {value!r}")
    return value


FunctionName = Annotated[str, AfterValidator(_function)]
# `id` as a word of its own or of camel case, so that `paid` and `GRID` stay numbers; or a usual name for an entity.
ID_NAME = re.compile(
    r"(^|[^A-Za-z])(?i:id)$|[a-z0-9]I[dD]$|^(?i:(user|customer|item|product|movie|ad|session|store)(id)?)$"
)


class TabularConfig(ObjectiveConfig, ModelConfig):
    """The keys that every kind which predicts a label has."""

    column_keys: ClassVar[tuple[str, ...]] = (
        "label",
        "task",
        "weight",
        "exclude",
        "features",
        "loss",
        "quantile",
        "preprocessing",
    )
    serving_keys: ClassVar[tuple[str, ...]] = ("positive", "threshold")
    outputs_fn: ClassVar[str] = "refit_components.kinds.tabular.predict:outputs_of"
    """Names the function that calls a stored model of this kind on a batch."""

    label: str
    """The column to predict."""
    task: Task | None = None
    """Default: the champion's, or else inferred from the label."""
    weight: str | None = None
    """A column of row weights, for training and for the metrics."""
    exclude: Names = ()
    """Columns that are not features, such as ids."""
    features: Annotated[Literal["all"] | tuple[str, ...] | None, BeforeValidator(_all_or_names)] = None
    """The feature columns, or `all`. Default: the champion's; with no champion, all."""
    preprocessing: FunctionName | None = None
    """As `module:function`, a tf.Transform `preprocessing_fn`. The model learns its outputs in place of the columns."""
    positive: str | None = None
    """Of two classes, the one that `pr_auc`, `precision`, `recall` and `threshold` speak of. Default: the later."""
    threshold: Annotated[Annotated[float, Field(gt=0, lt=1)] | ThresholdGoal, BeforeValidator(_number_or_goal)] = 0.5
    """The probability above which a binary model predicts the positive class, or a goal that sets it."""
    metric: Annotated[str | None, BeforeValidator(_lower_case)] = None
    """The primary metric, by which the gate compares models. Default: the loss's own."""

    @model_validator(mode="after")
    def _loss_and_metric_suit_the_task(self) -> TabularConfig:
        if self.task not in (None, "regression") and self._needs_a_quantity:
            raise ValueError(f"this loss is for a regression, and `task` is {self.task}")
        try:
            self.metrics()
        except InputError as error:
            raise ValueError(str(error).removeprefix("model.")) from None
        return self

    @property
    def _needs_a_quantity(self) -> bool:
        return bool(self.loss_name)

    @property
    def estimate(self) -> str:
        """What a regression's prediction is, of the label."""
        return self.objective.estimate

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
            task="regression" if self._needs_a_quantity else self.task,
            preprocessing=self.preprocessing,
        )

    def meaning(self, classes: tuple[str, ...]) -> str:
        if len(classes) == 2:
            return f"the class {self.positive or classes[1]!r} of {self.label!r}"
        return repr(self.label) if classes else f"{self.estimate} of {self.label!r}"

    def of_a_foreign_model(self) -> ModelConfig:
        config = kind_named(FOREIGN).config
        shared = self.model_dump(exclude_unset=True, include=set(config.model_fields) - {"kind", "loss"})
        # An unset loss stays unset: the stored settings are part of the digest by which a pushed model is recognised.
        return config(**shared | ({"loss": self.loss_name} if self.loss_name else {}))

    def metrics(self, task: Task | None = None) -> tuple[str, ...]:
        task = task or self.roles().task
        usual = _METRICS[task] if task else _METRICS["binary"] + _METRICS["regression"]
        names = tuple(dict.fromkeys([*filter(None, [self._own_metric]), *usual]))
        if self.metric and self.metric not in names:
            model = f"a {task} model with this loss" if task else "a model with this loss"
            raise InputError(f"model.metric: {model} has no {self.metric!r}. {nearest(self.metric, names)}")
        return tuple(dict.fromkeys([self.metric or names[0], *names]))

    def primary_metric(self, task: Task | None) -> str:
        return self.metrics(task)[0]

    @property
    def _own_metric(self) -> str | None:
        """That of a loss which the job chose."""
        return self.objective.metric if self.loss_name else None
