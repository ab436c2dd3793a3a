"""The kind `gbdt`: boosted trees.

It may import `refit_models.gbdt` and `kinds.tabular`, and never another kind.
"""

import dataclasses

from refit_components.kinds.gbdt.config import GbdtConfig
from refit_components.kinds.tabular import tabular_kind

KIND = dataclasses.replace(
    tabular_kind(GbdtConfig, "refit_components.trainers.gbdt.run_fn"),
    evaluator="refit_components.kinds.gbdt.evaluate:GbdtEvaluator",
    predict="refit_components.kinds.gbdt.predict:predict_tables",
    flags={"--shap": "explanation", "--leaves": "leaf_indices"},
    exports={"onnx": "refit_components.kinds.gbdt.onnx_export:export"},
)
