"""The kind `wals`: the recommender of `refit_models.recommender`, joined to the pipeline.

- `train`, `evaluate`, `predict`, `matching`: the kind's part in the Trainer, the Evaluator, `refit predict` and the
  checks of new data.
- `client`: calls a stored recommender, Refit's or another tool's. `export`: the signatures of Refit's.
- `history`: typed tables as a log with raw ids. `item_files`: the catalogue, and the lists to allow or to ban.
- `filters`: what one answer may not list.
- `config`: the job's `model` section.

It never imports another kind.
"""

from refit_components.kind import Kind
from refit_components.kinds.wals.config import WalsConfig

KIND = Kind(
    config=WalsConfig,
    run_fn="refit_components.trainers.wals.run_fn",
    evaluator="refit_components.kinds.wals.evaluate:evaluator_for",
    predict="refit_components.kinds.wals.predict:predict_tables",
    matching="refit_components.kinds.wals.matching:matching",
    call="refit_components.kinds.wals.predict:call_signature",
    reference_rows=100_000,
    flags={"--query": "query", "--allow": "only_recommend_file", "--ban": "never_recommend_file"},
)
