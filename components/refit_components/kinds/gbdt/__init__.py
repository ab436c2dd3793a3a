"""The kind `gbdt`: boosted trees.

It may import `refit_models.gbdt` and `kinds.tabular`, and never another kind.
"""

from refit_components.kind import Kind
from refit_components.kinds.gbdt.config import GbdtConfig

KIND = Kind(
    config=GbdtConfig,
    run_fn="refit_components.trainers.gbdt.run_fn",
    evaluator="refit_components.kinds.gbdt.evaluate:GbdtEvaluator",
    predict="refit_components.kinds.gbdt.predict:predict_tables",
    matching="refit_components.kinds.tabular.matching:matching",
    exports={"onnx": "refit_components.kinds.gbdt.onnx.export:export"},
)
