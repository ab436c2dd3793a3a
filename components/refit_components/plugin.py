"""What a kind of model in another package builds on. Each name is imported on first use.

A module that defines a `Kind` is imported to check a job file, so it should take only the first group from here.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from refit_components.data.spec import InputSpec, Roles
    from refit_components.evaluation.kind_evaluator import KindEvaluator, Scores
    from refit_components.kind import Kind, ModelConfig
    from refit_components.kinds.tabular import tabular_kind
    from refit_components.kinds.tabular.config import TabularConfig
    from refit_components.kinds.tabular.train import LabelledSplit, from_raw_scores, serving_module
    from refit_components.predict.request import PredictRequest
    from refit_components.stored_model import StoredModel
    from refit_components.training import TrainingContext
    from refit_components.validation.agreement import Matching
    from refit_models.metrics.resampling import Metric

__all__ = [  # noqa: RUF022
    # To declare a kind.
    "InputSpec",
    "Kind",
    "ModelConfig",
    "Roles",
    "TabularConfig",
    "tabular_kind",
    # To train and export.
    "LabelledSplit",
    "StoredModel",
    "TrainingContext",
    "from_raw_scores",
    "serving_module",
    # To judge and answer, where the kind predicts no label.
    "KindEvaluator",
    "Matching",
    "Metric",
    "PredictRequest",
    "Scores",
]
__getattr__, _, _ = lazy_loader.attach(
    "refit_components",
    submod_attrs={
        "data.spec": ["InputSpec", "Roles"],
        "evaluation.kind_evaluator": ["KindEvaluator", "Metric", "Scores"],
        "kind": ["Kind", "ModelConfig"],
        "kinds.tabular": ["tabular_kind"],
        "kinds.tabular.config": ["TabularConfig"],
        "kinds.tabular.train": ["LabelledSplit", "from_raw_scores", "serving_module"],
        "predict.request": ["PredictRequest"],
        "stored_model": ["StoredModel"],
        "training": ["TrainingContext"],
        "validation.agreement": ["Matching"],
    },
)
