"""The kind `embedding`: a wide-and-deep network over embedding tables.

It may import `refit_models.embedding` and `kinds.tabular`, and never another kind.
"""

from refit_components.kind import Kind
from refit_components.kinds.embedding.config import EmbeddingKindConfig

KIND = Kind(
    config=EmbeddingKindConfig,
    run_fn="refit_components.trainers.embedding.run_fn",
    evaluator="refit_components.kinds.tabular.evaluate:TabularEvaluator",
    predict="refit_components.kinds.tabular.predict:predict_tables",
    matching="refit_components.kinds.tabular.matching:matching",
)
