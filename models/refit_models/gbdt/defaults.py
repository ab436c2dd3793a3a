"""The settings that depend on the table."""

from dataclasses import dataclass
from typing import Any

from refit_models.gbdt.config import TreeConfig
from refit_models.slots import SlotLayout

_FEWEST_ROWS_TO_STOP_EARLY = 50
_MANY_ROWS = 200_000  # from here on, noise matters less than the rounds that fighting it costs
_MANY_IDS = 1000  # a rare id is worth a split in one node, never in a whole level; and a sample would miss it
_USUAL_ROUNDS = 400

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


def chosen_settings(config: ResolvedTreeConfig) -> dict[str, Any]:
    """The values of the settings whose defaults depend on the table."""
    names = (*ResolvedTreeConfig.__annotations__, "gradient_sampling", "random_thresholds", "category_penalty")
    return {name: value for name in names if (value := getattr(config, name)) is not None}


def default_candidates(
    config: TreeConfig, rows: int, classes: int, layout: SlotLayout, mean_weight: float, may_blend: bool
) -> list[ResolvedTreeConfig]:
    """The settings to try."""
    return [resolve_defaults(config, rows, classes, layout, mean_weight)]


def resolve_defaults(
    config: TreeConfig, rows: int, classes: int, layout: SlotLayout, mean_weight: float = 1.0
) -> ResolvedTreeConfig:
    stops_early = config.early_stopping and rows >= _FEWEST_ROWS_TO_STOP_EARLY
    task = _task_defaults(config, classes, layout) if stops_early and rows < _MANY_ROWS else _TaskDefaults({})
    learning_rate = min(max(0.05 * (rows / 10_000) ** 0.25, 0.03), 0.2)
    learning_rate *= task.learning_rate_factor
    if config.trees and stops_early:  # few rounds must take long steps
        learning_rate = max(learning_rate, min(learning_rate * (_USUAL_ROUNDS / config.trees) ** 0.5, 0.3))
    # Weights that average about 1 may be counts of rows. Others are in some unit of their own.
    weight_unit = 1 if 0.1 <= mean_weight <= 10 else float(f"{mean_weight:.3g}")
    row_weight = 1 / rows if config.reduction == "mean" else weight_unit
    defaults: dict[str, Any] = _PLAIN | task.settings
    defaults |= {
        "trees": 2000 if stops_early else 300,
        "learning_rate": round(learning_rate, 3),
        "l2": defaults["l2"] * row_weight,
        "min_child_weight": 0.01 * row_weight,
    }
    if rows >= _MANY_ROWS and _has_few_ids(layout) and config.row_fraction == 1 and not config.examples_per_layer:
        defaults["gradient_sampling"] = _sampled_share(rows, config.max_depth or defaults["max_depth"])
    given = {name: value for name in TreeConfig.model_fields if (value := getattr(config, name)) is not None}
    fixed = {"early_stopping": stops_early, "tune_minutes": config.tune_minutes if stops_early else None}
    if config.reduction == "sum":
        fixed["category_smoothing"] = config.category_smoothing * weight_unit
    return ResolvedTreeConfig(**(defaults | given | fixed))


def _has_few_ids(layout: SlotLayout) -> bool:
    return sum(slot.size for slot in layout.sparse_floats + layout.sparse_ints) <= _MANY_IDS


def _sampled_share(rows: int, depth: int) -> float:
    """The sample grows by the root of the rows, and of the leaves that it must fill."""
    return min(1.0, float(f"{(15_000 / rows * 2.0 ** (depth - 6)) ** 0.5:.2g}"))


def _task_defaults(config: TreeConfig, classes: int, layout: SlotLayout) -> _TaskDefaults:
    if classes > 2:
        return _MULTICLASS
    if classes == 2:
        return _BINARY
    if _has_few_ids(layout) and config.oblivious is not False:
        return _OBLIVIOUS_REGRESSION
    return _REGRESSION
