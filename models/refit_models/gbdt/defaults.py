"""The settings that depend on the table."""

from typing import Any

from refit_models.gbdt.config import TreeConfig
from refit_models.slots import SlotLayout

_FEWEST_ROWS_TO_STOP_EARLY = 50
_MANY_ROWS = 200_000  # from here on, noise matters less than the rounds that fighting it costs
_MOST_IDS_FOR_OBLIVIOUS_TREES = 1000  # a rare id is worth a split in one node, never in a whole level

_PLAIN = {"max_depth": 6, "l2": 1.0, "oblivious": False, "feature_fraction": 1.0, "feature_fraction_per_level": 1.0}
# What each task changes, and its factor on the learning rate, when early stopping can pay for slower learning.
_BINARY = {"max_depth": 5, "l2": 0.5, "feature_fraction": 0.6, "feature_fraction_per_level": 0.7}, 1
_MULTICLASS = {"l2": 0.1, "feature_fraction_per_level": 0.25}, 2
_REGRESSION = {"l2": 3.0, "feature_fraction_per_level": 0.6}, 1
_OBLIVIOUS_REGRESSION = _REGRESSION[0] | {"oblivious": True}, 2


class Settled(TreeConfig):
    """With a value for each setting that was left to the table."""

    trees: int
    max_depth: int
    learning_rate: float
    l2: float
    min_child_weight: float
    oblivious: bool
    feature_fraction: float
    feature_fraction_per_level: float


def settle(config: TreeConfig, rows: int, classes: int, layout: SlotLayout) -> Settled:
    stops_early = config.early_stopping and rows >= _FEWEST_ROWS_TO_STOP_EARLY
    narrow = sum(slot.size for slot in layout.sparse_floats + layout.sparse_ints) <= _MOST_IDS_FOR_OBLIVIOUS_TREES
    regression = _OBLIVIOUS_REGRESSION if narrow and config.oblivious is not False else _REGRESSION
    tuned, pace = _MULTICLASS if classes > 2 else _BINARY if classes else regression
    if not stops_early or rows >= _MANY_ROWS:
        tuned, pace = {}, 1
    chosen: dict[str, Any] = _PLAIN | tuned
    unit = 1 / rows if config.reduction == "mean" else 1
    chosen |= {
        "trees": 2000 if stops_early else 300,
        "learning_rate": round(pace * min(max(0.05 * (rows / 10_000) ** 0.25, 0.03), 0.2), 3),
        "l2": chosen["l2"] * unit,
        "min_child_weight": 0.01 * unit,
    }
    given = {name: value for name in TreeConfig.model_fields if (value := getattr(config, name)) is not None}
    return Settled(**chosen | given | {"early_stopping": stops_early})
