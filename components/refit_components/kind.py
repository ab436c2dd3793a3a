"""The seam between Refit and a kind of model. A new kind is a folder in `kinds`, and a line in `KINDS`."""

from __future__ import annotations

import json
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from refit_components.data.names import nearest
from refit_components.data.spec import InputSpec, Roles, TableSpec, Task
from refit_models.config import Config
from refit_models.errors import InputError

KINDS = {
    "gbdt": "refit_components.kinds.gbdt:KIND",
    "wals": "refit_components.kinds.wals:KIND",
    "transformer": "refit_components.kinds.transformer:KIND",
    "embedding": "refit_components.kinds.embedding:KIND",
}


class ModelConfig(Config):
    """The `model` section of a job. Each kind's subclass imports nothing heavier than pydantic."""

    column_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that `roles` reads. They are all that the steps before training are told."""

    kind: str
    """Which kind of model to train."""
    warm_start: bool = False
    """Start from the champion where it fits the job, matching by raw id."""

    def roles(self) -> Roles:
        """What the model wants of the table's columns."""
        raise NotImplementedError

    def metrics(self, task: Task | None = None) -> tuple[str, ...]:
        """The names of its metrics, the primary one first. Without a task, all that it may have."""
        raise NotImplementedError

    @property
    def learns_validation(self) -> bool:
        """Whether the trained model has learnt `validation` too, once that has served its purpose."""
        return False

    def input_spec(self, table: TableSpec, trained: ModelConfig) -> InputSpec:
        """What `refit predict` reads for a stored model, which had these columns and settings."""
        return InputSpec(table.feature_columns)

    def located(self, folder: str) -> ModelConfig:
        """With any paths among its settings resolved against the job's folder."""
        return self

    def files(self) -> tuple[str, ...]:
        """Local files besides the data that training reads. A change in one of them makes a new version."""
        return ()

    def inlined(self) -> ModelConfig:
        """With what its files hold in place of their paths, for those settings that a stored version must keep."""
        return self


@dataclass(frozen=True)
class Kind:
    """All but the config are `module:name`, so that checking a job file imports none of them."""

    config: type[ModelConfig]
    run_fn: str
    """Dotted, as TFX's Trainer wants it."""
    evaluator: str
    """A subclass of `evaluation.kind_evaluator.KindEvaluator`, or a function that makes one."""
    predict: str
    """A function from a `predict.request.PredictRequest` to tables of output."""
    matching: str
    """A function from a stored model and typed rows to a `screening.agreement.Matching`."""
    systems: str | None = None
    """For `refit evaluate --system`: a function of the settings, a labelled file, stored models by version and files
    of other systems' output, to an `evaluation.results.Comparison`."""
    reference_rows: int = 10_000
    """The default of `checks.reference_rows`."""
    plain_text: bool = False
    """Whether the output is a line of text for each row, and not CSV."""
    exports: Mapping[str, str] = field(default_factory=dict)
    """For each format of its own in `refit export`, a function of a `StoredModel` and a path. It writes the path,
    and returns a sentence on how it checked the result."""


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise InputError(f"{name!r} is no kind of model. {nearest(name, KINDS)}")
    kind: Kind = pkgutil.resolve_name(KINDS[name])
    return kind


def model_config(settings: ModelConfig | Mapping[str, Any] | str) -> ModelConfig:
    """From a `model` section, or its JSON."""
    if isinstance(settings, ModelConfig):
        return settings
    section = json.loads(settings) if isinstance(settings, str) else settings
    if not isinstance(section, Mapping) or not section.get("kind"):
        raise InputError(f"needs the key `kind`: one of {', '.join(KINDS)}")
    name = str(section["kind"]).strip().lower()
    return kind_named(name).config.model_validate({**section, "kind": name})


def model_section(settings: ModelConfig | Mapping[str, Any]) -> dict[str, Any]:
    """Holds only the keys that were set, so that a kind can still tell a choice from a default."""
    config = model_config(settings)
    return {**config.model_dump(mode="json", exclude_unset=True), "kind": config.kind}


def column_section(config: ModelConfig) -> dict[str, Any]:
    """The `model` section without its hyperparameters."""
    return {key: value for key, value in model_section(config).items() if key in ("kind", *config.column_keys)}


def model_json(settings: ModelConfig | Mapping[str, Any]) -> str:
    return json.dumps(model_section(settings))
