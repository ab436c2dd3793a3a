"""How a job differs from the one that a stored version was made with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from refit_components.features.plan import SlotPlan
from refit_components.gate.evidence import JobEdits
from refit_components.kind import ModelConfig, model_config
from refit_models.core import migrations
from refit_pipelines.job.config import Job

_SAME_ROWS = ("data.window", "data.half_life")
_BY_COLUMN = ("data.replace", "data.types")


def edits_since(job: Job, earlier: Mapping[str, Any], plan: SlotPlan) -> JobEdits:
    """What has changed in the job since a version was made. `earlier` is its resolved job, and `plan` its slot plan."""
    earlier = migrations.job_settings(earlier, job.resolved(), job.non_defaults())
    now, then = dict(_flattened(job.resolved())), dict(_flattened(earlier))
    keys = [key for key in now | then if now.get(key) != then.get(key)]
    if "model.kind" in keys:
        keys = [key for key in keys if not key.startswith("model.") or key.partition(".")[2] in _columns(job.model)]
    roles, was = job.model.roles(), model_config(plan.model).roles()
    answers = {roles.target, *(roles.features or ())}
    return JobEdits(
        keys=tuple(keys),
        reshaped=any(
            key not in _SAME_ROWS if key.startswith("data.") else key.removeprefix("model.") in _columns(job.model)
            for key in keys
        ),
        retargeted=(roles.target, roles.features, roles.key) != (was.target, was.features, was.key)
        or "data.label_delay" in keys  # the champion may have learnt labels that were not final
        or _made_label(job.resolved()["data"]) != _made_label(earlier["data"])
        or roles.task not in (None, plan.table.task)
        or any(f"{section}.{name}" in keys for section in _BY_COLUMN for name in answers),
        was_excluded=was.exclude,
    )


def _made_label(data: Mapping[str, Any]) -> object:
    """What decides the labels of rows that are made from a log."""
    made = data["train"][0]
    return made.get("predict") and (made, data["events"][made["predict"]]["where"])


def _columns(model: ModelConfig) -> tuple[str, ...]:
    """The keys of `model` that decide which columns it reads."""
    return ("kind", *model.column_keys)


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The settings by dotted keys, down to a section's keys, or to a column's where those keys are columns."""
    for key, value in settings.items():
        if isinstance(value, dict) and (not prefix or f"{prefix}{key}" in _BY_COLUMN):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
