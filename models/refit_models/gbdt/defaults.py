"""The defaults of those settings that depend on the table: on its rows, its task and its sparse ids."""

from dataclasses import dataclass
from typing import Any

from refit_models.gbdt.config import TreeConfig
from refit_models.slots import SlotLayout

_FEWEST_ROWS_TO_STOP_EARLY = 50
MANY_ROWS = 200_000  # from here on, noise matters less than the rounds that fighting it costs
_MANY_IDS = 1000  # a rare id is worth a split in one node, never in a whole level; and a sample would miss it
_USUAL_ROUNDS = 400
_ROWS_FOR_A_QUANTILE = 20
# A blend takes up to ten times as long as one ensemble, which larger tables would feel.
_MOST_CELLS_TO_BLEND, _MOST_IDS_TO_BLEND, _MOST_CLASSES_TO_BLEND = 3_000_000, 5000, 6
_SHAPING = (
    *("trees", "max_depth", "learning_rate", "learning_rate_growth", "oblivious", "growing", "multiclass", "dropout"),
    *("average_last", "max_columns", "examples_per_layer", "train_on_validation"),
)
"""Whoever sets one of these has a single ensemble in mind."""


@dataclass(frozen=True)
class TableFacts:
    """What the defaults need to know of the training rows."""

    rows: int
    classes: int
    layout: SlotLayout
    mean_weight: float
    mean_hessian: float
    """Of a row of weight 1, at the best constant."""

    @property
    def ids(self) -> int:
        """The number of ids in all sparse slots."""
        return sum(slot.size for slot in self.layout.sparse_floats + self.layout.sparse_ints)


@dataclass(frozen=True)
class _Preset:
    """The defaults for one kind of table, as changes to `_PLAIN`."""

    settings: dict[str, Any]
    learning_rate_factor: float = 1


_PLAIN = {"max_depth": 6, "l2": 1.0, "oblivious": False, "feature_fraction": 1.0, "feature_fraction_per_level": 1.0}

# Single ensembles, where early stopping can pay for slower learning.
_BINARY = _Preset({"max_depth": 5, "l2": 0.5, "feature_fraction": 0.6, "feature_fraction_per_level": 0.7})
_MULTICLASS = _Preset({"l2": 0.1, "feature_fraction_per_level": 0.25}, learning_rate_factor=2)
_REGRESSION = _Preset({"l2": 3.0, "feature_fraction_per_level": 0.6})
_OBLIVIOUS_REGRESSION = _Preset(_REGRESSION.settings | {"oblivious": True}, learning_rate_factor=2)

# The members of a blend. `l2` is that of a regression.
_MEMBER_KEYS = ("max_depth", "oblivious", "l2", "feature_fraction_per_level", "random_thresholds", "category_penalty")
_MEMBERS = [
    _Preset(dict(zip(_MEMBER_KEYS, values, strict=True)) | {"learning_rate_growth": 0.02}, factor)
    for *values, factor in [
        (4, False, 1.0, 0.3, 48, 1.0, 1.5),
        (6, True, 1.0, 0.5, 48, 0.3, 2),
        (6, False, 5.0, 0.3, 4, 0.7, 1.3),
        (2, False, 10.0, 0.5, 6, 0.7, 3),
    ]
]


class ResolvedTreeConfig(TreeConfig):
    """A `TreeConfig` with a value for each setting that was left to the table."""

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
    optional = ("learning_rate_growth", "gradient_sampling", "random_thresholds", "category_penalty")
    names = (*ResolvedTreeConfig.__annotations__, *optional)
    return {name: value for name in names if (value := getattr(config, name)) is not None}


def default_candidates(config: TreeConfig, table: TableFacts, may_blend: bool) -> list[ResolvedTreeConfig]:
    """The settings to try on this table: those of one ensemble, or of several to blend."""
    stops_early = config.early_stopping and table.rows >= _FEWEST_ROWS_TO_STOP_EARLY
    config = config.model_copy(update={"early_stopping": stops_early} | ({} if stops_early else {"tune_minutes": None}))
    # More rows make each step surer, and each round dearer.
    rate = min(max(0.05 * (table.rows / 10_000) ** 0.25, 0.03), 0.2)
    if not stops_early or table.rows >= MANY_ROWS:
        return [_resolved(config, table, _Preset({}), rate)]
    if may_blend and _is_worth_a_blend(config, table):
        # A row's hessian is 1 in a regression, at most ¼ for two classes, and less for more.
        l2_factor = 1 if not table.classes else 0.2 if table.classes == 2 else 0.1
        return [
            _resolved(config, table, preset, min(rate, 0.05), l2_factor)
            for preset in _MEMBERS
            if table.ids <= _MANY_IDS or not preset.settings["oblivious"]
        ]
    if table.classes:
        return [_resolved(config, table, _BINARY if table.classes == 2 else _MULTICLASS, rate)]
    is_oblivious = table.ids <= _MANY_IDS and config.oblivious is not False
    return [_resolved(config, table, _OBLIVIOUS_REGRESSION if is_oblivious else _REGRESSION, rate)]


def _is_worth_a_blend(config: TreeConfig, table: TableFacts) -> bool:
    """Whether the table is small enough for a blend, and the user has not asked for one ensemble."""
    cells = table.rows * len(table.layout.names) * max(table.classes - 1, 1)
    is_small = cells <= _MOST_CELLS_TO_BLEND and table.ids <= _MOST_IDS_TO_BLEND
    is_unshaped = all(getattr(config, name) == TreeConfig.model_fields[name].default for name in _SHAPING)
    return is_small and table.classes <= _MOST_CLASSES_TO_BLEND and is_unshaped


def _resolved(
    config: TreeConfig, table: TableFacts, preset: _Preset, rate: float, l2_factor: float = 1
) -> ResolvedTreeConfig:
    """The user's settings, with the gaps filled from the preset and scaled to the table."""
    defaults: dict[str, Any] = _PLAIN | ({"category_penalty": 0.5} if config.early_stopping else {}) | preset.settings
    rate *= preset.learning_rate_factor
    if config.trees and config.early_stopping:  # few rounds must take long steps
        rate = max(rate, min(rate * (_USUAL_ROUNDS / config.trees) ** 0.5, 0.3))

    l2, share = defaults["l2"] * l2_factor, config.gradient_sampling
    if (
        table.rows >= MANY_ROWS
        and table.ids <= _MANY_IDS
        and config.row_fraction == 1
        and not config.examples_per_layer
    ):
        # The sample grows by the root of the rows, and of the leaves that it must fill.
        leaves = 2 ** (config.max_depth or defaults["max_depth"])
        share = defaults["gradient_sampling"] = share or min(1.0, _short((750 * leaves / table.rows) ** 0.5))
        if share < 1:  # a sampled row stands for many, so it takes more to hold back a leaf of a few
            l2 = _short(l2 + 100 * table.mean_hessian * (1 / share - 1))

    # Weights that average about 1 may be counts of rows. Others are in some unit of their own.
    unit = 1 if 0.1 <= table.mean_weight <= 10 else float(f"{table.mean_weight:.3g}")
    row_weight = 1 / table.rows if config.reduction == "mean" else unit
    defaults |= {
        "trees": 2000 if config.early_stopping else 300,
        "learning_rate": round(rate, 3),
        "l2": l2 * row_weight,
        "min_child_weight": (min(_ROWS_FOR_A_QUANTILE, table.rows / 40) if config.objective.quantile else 0.01)
        * row_weight,
    }
    given = {name: value for name in TreeConfig.model_fields if (value := getattr(config, name)) is not None}
    if config.reduction == "sum":
        given["category_smoothing"] *= unit
    return ResolvedTreeConfig(**(defaults | given))


def _short(value: float) -> float:
    """The value to two significant digits, as a person would write it in a job file."""
    return float(f"{value:.2g}")
