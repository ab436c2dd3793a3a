"""What the kinds that predict a label from a table share: settings, rows, signatures, thresholds, metrics and output.

It imports no kind.
"""

from refit_components.kind import Kind
from refit_components.kinds.tabular.config import ForeignConfig, TabularConfig


def tabular_kind(config: type[TabularConfig], run_fn: str) -> Kind:
    """A kind that predicts a label. Its `run_fn`, a dotted path, exports what `serving_module` gives."""
    return Kind(
        config=config,
        run_fn=run_fn,
        evaluator=f"{__name__}.evaluate:TabularEvaluator",
        predict=f"{__name__}.predict:predict_tables",
        matching=f"{__name__}.predict:matching",
    )


FOREIGN_KIND = tabular_kind(ForeignConfig, run_fn="")
