"""What the kinds that predict a label from a table share. It imports no kind.

- `config`: their settings. `labels`: labels and weights as arrays. `threshold`: a binary model's threshold.
- `train`: the rows that a learner gets, and the signatures that it exports. `epochs`: more, for those with epochs.
- `evaluate`: their metrics, baselines and figures. `predict`: calling a stored model.
"""

from refit_components.kind import Kind
from refit_components.kinds.tabular.config import TabularConfig


def tabular_kind(config: type[TabularConfig], run_fn: str) -> Kind:
    """A kind that predicts a label. Its `run_fn`, a dotted path, exports what `serving_module` gives."""
    return Kind(
        config=config,
        run_fn=run_fn,
        evaluator=f"{__name__}.evaluate:TabularEvaluator",
        predict=f"{__name__}.predict:predict_tables",
        matching=f"{__name__}.predict:matching",
    )
