"""The kind `wals`: a recommender.

It may import `refit_models.wals` and `refit_models.recommender`, and never another kind.
"""

from refit_components.kind import Kind
from refit_components.kinds.wals.config import WalsConfig

KIND = Kind(
    config=WalsConfig,
    run_fn="refit_components.trainers.wals.run_fn",
    evaluator="refit_components.kinds.wals.evaluate:evaluator_for",
    predict="refit_components.kinds.wals.predict:predict_tables",
    matching="refit_components.kinds.wals.matching:matching",
    reference_rows=100_000,
    flags={"--query": "query", "--allow": "only_recommend_file", "--ban": "never_recommend_file"},
)
