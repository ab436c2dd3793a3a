"""A kind of model for Refit, in a package of its own: ridge regression on a table's numbers and categories."""

import dataclasses

from pydantic import Field

from refit_components.plugin import Roles, TabularConfig, tabular_kind


class RidgeConfig(TabularConfig):
    l2: float = Field(1.0, gt=0)
    """The penalty on the squared weights."""

    def roles(self) -> Roles:
        return dataclasses.replace(super().roles(), task="regression", max_vocabulary=200)


KIND = tabular_kind(RidgeConfig, "refit_ridge.train.run_fn")
