"""The kind `gbdt`, which puts the boosted trees of `refit_models.gbdt` into a pipeline.

config         the job file's `model` section
train          the Trainer's function, and the report's figures
evaluate       judges models by a custom loss
predict        adds explanations and leaves to `refit predict`
onnx_export    writes a model as ONNX, with the ops of `onnx_columns` and the builder of `onnx_graph`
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
