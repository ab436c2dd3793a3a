"""The `model` section of a job of the kind `keras`."""

import dataclasses
from typing import Literal

from refit_components.data.spec import Roles
from refit_components.kinds.tabular.config import ID_NAME, FunctionName, TabularConfig
from refit_models.keras_model.config import KerasConfig


class KerasKindConfig(KerasConfig, TabularConfig):
    kind: Literal["keras"] = "keras"
    build: FunctionName
    """As `module:function`: it gets the slots' description, and returns a Keras 3 model from slots to raw scores."""

    def roles(self) -> Roles:
        return dataclasses.replace(super().roles(), is_id=_is_id)


def _is_id(column: str) -> bool:
    return bool(ID_NAME.search(column))
