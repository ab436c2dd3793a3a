"""Whether a run can start from the champion's factors, and whether it can keep the champion's settings."""

from typing import Any

from refit_models.training.warm_start import WarmStart
from refit_models.wals.config import RecommenderConfig
from refit_models.wals.factors import Factors
from refit_models.wals.interactions import InteractionLog
from refit_models.wals.settings import TunedSettings

_MAX_SIZE_RATIO = 1.3  # settings are searched again once the data has grown or shrunk by this factor


def decide_warm_start(
    config: RecommenderConfig, log: InteractionLog, parent: tuple[Factors, Factors] | None
) -> WarmStart[tuple[Factors, Factors]]:
    """`parent` holds the users' and the items' factors."""

    def cold_reason(factors: tuple[Factors, Factors]) -> str | None:
        rows, columns = factors
        if (rows.name, columns.name) != (config.row, config.column):
            return f"the champion recommends {columns.name} to {rows.name}"
        if bool(rows.notes["given"].get("explicit")) != bool(config.explicit):
            return "only one of the champion and this job predicts ratings"
        if config.rank not in (None, rows.vectors.shape[1]):
            return f"the champion has rank {rows.vectors.shape[1]}, not {config.rank}"
        if set(columns.ids).isdisjoint(log.column_ids):
            return "the champion knows none of today's items"
        return None

    return WarmStart.decide(parent, cold_reason)


def settings_notes(config: RecommenderConfig, settings: TunedSettings, pair_count: int) -> dict[str, Any]:
    """What `inherited_settings` needs to know in a later run. It is stored with the users' factors."""
    return {"settings": settings._asdict(), "given": _given_settings(config), "pairs": pair_count}


def inherited_settings(config: RecommenderConfig, notes: dict[str, Any], pair_count: int) -> TunedSettings | None:
    """The settings in the parent's `notes`, if they still fit the job and the size of the data."""
    size_ratio = pair_count / notes["pairs"]
    if notes["given"] == _given_settings(config) and 1 / _MAX_SIZE_RATIO < size_ratio < _MAX_SIZE_RATIO:
        return TunedSettings(**notes["settings"])
    return None


def _given_settings(config: RecommenderConfig) -> dict[str, Any]:
    """The part of the job that decides what a search would choose."""
    weights = "value", "event_weights", "row_weights", "column_weights"
    return config.model_dump(include={*TunedSettings._fields, *weights, "explicit", "exclude_seen"})
