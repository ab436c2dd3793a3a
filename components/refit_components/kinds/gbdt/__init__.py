"""The kind `gbdt`: boosted trees."""

from typing import Literal

from refit_components.kinds import Kind
from refit_components.kinds.tabular.config import TabularConfig
from refit_models.gbdt.config import TreeConfig


class GbdtConfig(TreeConfig, TabularConfig):
    kind: Literal["gbdt"] = "gbdt"


KIND = Kind(
    config=GbdtConfig,
    run_fn="refit_components.trainers.gbdt.run_fn",
    judge="refit_components.kinds.tabular.judge:TabularJudge",
    answer="refit_components.kinds.tabular.predictor:answer",
)
