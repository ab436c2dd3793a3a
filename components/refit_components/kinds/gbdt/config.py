"""The `model` section of a job of the kind `gbdt`."""

import contextlib
import importlib.util
from typing import Literal

from refit_components.kinds.tabular.config import TabularConfig
from refit_models.gbdt.config import TreeConfig

ENSEMBLE_FOLDER = "trees"
"""Where among a stored model's assets its `Ensemble` lies."""


class GbdtConfig(TreeConfig, TabularConfig):
    kind: Literal["gbdt"] = "gbdt"
    leaf_indices: bool = False
    """Give the SavedModel a further output, `leaves`: the node of each tree at which a row ends."""

    @property
    def learns_validation(self) -> bool:
        return self.early_stopping and self.train_on_validation

    def files(self) -> tuple[str, ...]:
        """The modules of the user's functions, so that editing a custom loss makes a new version."""
        found = []
        for function in (self.loss, self.loss_derivatives, self.examples_per_layer):
            if isinstance(function, str):
                with contextlib.suppress(ImportError, ValueError):  # training reports it
                    spec = importlib.util.find_spec(function.partition(":")[0])
                    found += [spec.origin] if spec and spec.origin and spec.has_location else []
        return tuple(found)
