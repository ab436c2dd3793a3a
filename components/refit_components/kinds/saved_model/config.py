"""The settings of the kind `saved_model`."""

from __future__ import annotations

import dataclasses
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, model_validator

from refit_components.data.config import Names
from refit_components.data.spec import Roles
from refit_components.kind import FOREIGN
from refit_components.kinds.tabular.config import TabularConfig, ThresholdGoal
from refit_models.core.objectives import LossName, spelt_loss


class SavedModelConfig(TabularConfig):
    """How to read a classifier or a regressor that another tool exported."""

    outputs_fn: ClassVar[str] = "refit_components.kinds.saved_model.outputs:outputs_of"

    kind: str = FOREIGN
    loss: Annotated[LossName | None, BeforeValidator(spelt_loss)] = None
    """What a regression was trained for, which sets its metric and its baseline. Default: `squared`."""
    classes: Names = ()
    """In the order of the model's output. Default: the training labels, sorted."""
    output: str | None = None
    """The output to judge. Default: `probabilities`, `logistic` or `prediction`, or else the only one."""
    logits: bool = False
    """Whether a classifier's output still lacks its sigmoid or softmax."""

    @model_validator(mode="after")
    def _needs_no_training(self) -> SavedModelConfig:
        if isinstance(self.threshold, ThresholdGoal):
            raise ValueError("a goal for `threshold` is met in training; for another tool's model, give a number")
        return self

    def roles(self) -> Roles:
        return dataclasses.replace(super().roles(), classes=self.classes)
