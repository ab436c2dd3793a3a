"""The settings that depend on the table."""

from dataclasses import dataclass
from typing import Any

from refit_models.gbdt.config import TreeConfig
from refit_models.slots import SlotLayout

_FEWEST_ROWS_TO_STOP_EARLY = 50
_MANY_ROWS = 200_000  # from here on, noise matters less than the rounds that fighting it costs
_MOST_IDS_FOR_OBLIVIOUS_TREES = 1000  # a rare id is worth a split in one node, never in a whole level

_PLAIN = {"max_depth": 6, "l2": 1.0, "oblivious": False, "feature_fraction": 1.0, "feature_fraction_per_level": 1.0}


@dataclass(frozen=True)
class _TaskDefaults:
    """What a task changes in `_PLAIN`, when early stopping can pay for slower learning."""

    settings: dict[str, Any]
    learning_rate_factor: int = 1


_BINARY = _TaskDefaults({"max_depth": 5, "l2": 0.5, "feature_fraction": 0.6, "feature_fraction_per_level": 0.7})
_MULTICLASS = _TaskDefaults({"l2": 0.1, "feature_fraction_per_level": 0.25}, learning_rate_factor=2)
_REGRESSION = _TaskDefaults({"l2": 3.0, "feature_fraction_per_level": 0.6})
_OBLIVIOUS_REGRESSION = _TaskDefaults(_REGRESSION.settings | {"oblivious": True}, learning_rate_factor=2)


class ResolvedTreeConfig(TreeConfig):
    """With a value for each setting that was left to the table."""

    trees: int
    max_depth: int
    learning_rate: float
    l2: float
    min_child_weight: float
    oblivious: bool
    feature_fraction: float
    feature_fraction_per_level: float


def resolve_defaults(config: TreeConfig, rows: int, classes: int, layout: SlotLayout) -> ResolvedTreeConfig:
    stops_early = config.early_stopping and rows >= _FEWEST_ROWS_TO_STOP_EARLY
    task = _task_defaults(config, classes, layout) if stops_early and rows < _MANY_ROWS else _TaskDefaults({})
    learning_rate = min(max(0.05 * (rows / 10_000) ** 0.25, 0.03), 0.2)
    row_weight = 1 / rows if config.reduction == "mean" else 1
    defaults: dict[str, Any] = _PLAIN | task.settings
    defaults |= {
        "trees": 2000 if stops_early else 300,
        "learning_rate": round(task.learning_rate_factor * learning_rate, 3),
        "l2": defaults["l2"] * row_weight,
        "min_child_weight": 0.01 * row_weight,
    }
    given = {name: value for name in TreeConfig.model_fields if (value := getattr(config, name)) is not None}
    return ResolvedTreeConfig(**(defaults | given | {"early_stopping": stops_early}))


def _task_defaults(config: TreeConfig, classes: int, layout: SlotLayout) -> _TaskDefaults:
    if classes > 2:
        return _MULTICLASS
    if classes == 2:
        return _BINARY
    sparse_ids = sum(slot.size for slot in layout.sparse_floats + layout.sparse_ints)
    if sparse_ids <= _MOST_IDS_FOR_OBLIVIOUS_TREES and config.oblivious is not False:
        return _OBLIVIOUS_REGRESSION
    return _REGRESSION
