"""`Job`: the settings of one model that is retrained, as a job file and the Python API give them."""

from __future__ import annotations

import json
import os
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from refit_components.data.config import DataConfig, Names, listed
from refit_components.data.names import nearest
from refit_components.gate.config import GateRule
from refit_components.kind import KINDS, ModelConfig, kind_reference, model_config, model_section
from refit_components.validation.config import ChecksConfig
from refit_models.core.config import Config
from refit_pipelines.job.beam import BeamOptions
from refit_pipelines.job.kubeflow import KubeflowConfig, checked_cron

JOB_NAME = r"^[a-z0-9][a-z0-9-]{0,62}$"
# These keys say where and when a job runs. An edit to one makes no new version.
_OPERATIONAL = {"schedule", "keep", "notify", "mlflow", "beam", "kubeflow"}
AnyModel = Annotated[SerializeAsAny[ModelConfig], BeforeValidator(model_config)]


class NotifyConfig(Config):
    """Who is told how a run ended. Nothing here can fail a run or change a version."""

    webhook_env: str | None = None
    """The name of the environment variable that holds a webhook's URL. The URL is a secret, so no job holds it."""
    events: Annotated[tuple[Literal["promoted", "rejected", "failed"], ...], BeforeValidator(listed)] = (
        "promoted",
        "rejected",
        "failed",
    )
    """What the webhook is called for."""
    prometheus: str | None = None
    """A local file that every run rewrites, for the textfile collector of Prometheus's node exporter."""

    @field_validator("webhook_env")
    @classmethod
    def _a_name_not_a_url(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError("give the name of an environment variable, such as REFIT_WEBHOOK, and put the URL there")
        return name

    @field_validator("prometheus")
    @classmethod
    def _a_local_file(cls, path: str | None) -> str | None:
        if path is not None and "://" in path:
            raise ValueError("give the path of a local file, such as /var/lib/node_exporter/income.prom")
        return path

    def located(self, folder: str) -> NotifyConfig:
        """A copy whose path is absolute. `folder` is what the job's paths start from."""
        if not self.prometheus:
            return self
        return self.model_copy(update={"prometheus": os.path.join(folder, os.path.expanduser(self.prometheus))})


class MlflowConfig(Config):
    """Where MLflow shows the job's versions. The server is the one that MLFLOW_TRACKING_URI names."""

    experiment: str | None = Field(None, min_length=1, max_length=250)
    """It gets a run for each version. Default: the job's name."""
    model: str | None = Field(None, pattern=r"^[^/:@]{1,250}$")
    """The registered model, whose alias `champion` is the version in service. Default: the job's name."""


class Job(Config):
    """The keys of a job file."""

    name: str = Field(pattern=JOB_NAME)
    """Lower-case letters, digits and hyphens. It names the job's folder under the root."""
    data: DataConfig
    """Where the rows come from, and how they are read and split."""
    model: AnyModel
    """The kind of model, and its settings."""
    gate: dict[str, GateRule] = Field(default_factory=dict)
    """For each metric, limits that add to the default rule."""
    slices: Names = ()
    """Columns for whose values the metrics are given too."""
    checks: ChecksConfig = ChecksConfig()
    """The limits of the checks on each night's data."""
    final_fit: bool | None = None
    """Whether the served model also learns `eval`. Default: true with `data.holdout` and no `data.eval`."""
    keep: int | None = Field(None, ge=1)
    """How many of the newest versions keep their files. The champion, its predecessor and the anchor always do."""
    notify: NotifyConfig = NotifyConfig()
    """Whom to tell how a run ended."""
    mlflow: MlflowConfig | None = None
    """Mirrors the registry in MLflow."""
    schedule: Annotated[str, AfterValidator(checked_cron)] | None = None
    """When a deployed job runs, in cron's five fields."""
    beam: BeamOptions = Field(default_factory=dict)
    """Beam's own options, such as `runner` and `temp_location`, for Dataflow, Flink or Spark."""
    kubeflow: KubeflowConfig = KubeflowConfig()
    """The image and the pods of a compiled or deployed job."""

    @field_validator("model", mode="before")
    @classmethod
    def _label_of_made_rows(cls, model: Any, info: ValidationInfo) -> Any:
        if not (isinstance(model, dict) and "data" in info.data and (made := info.data["data"].made)):
            return model
        return {"label": made.label, "task": "regression" if made.count or made.sum else "binary"} | model

    @field_validator("gate")
    @classmethod
    def _lower_case_metrics(cls, gate: dict[str, GateRule]) -> dict[str, GateRule]:
        return {name.lower(): rule for name, rule in gate.items()}

    @model_validator(mode="after")
    def _known_metrics(self) -> Job:
        for name in self.gate:
            if name not in (metrics := self.model.metrics()):
                raise ValueError(f"gate.{name}: this model has no such metric. {nearest(name, metrics)}")
        return self

    @model_validator(mode="after")
    def _keys_that_need_a_label(self) -> Job:
        data, label = self.data, self.model.roles().label
        if (data.label_delay or data.label_time) and not label:
            raise ValueError(f"data.label_delay, data.label_time: a model of the kind {self.model.kind} has no label")
        if data.events and not label:
            raise ValueError(f"data.events: logs give features to a model with a label, and not to {self.model.kind}")
        if data.made and label in (data.time, data.row_key(data.made.predict or "")):
            raise ValueError("model.label: with `predict` it names a new column, and not the key or the time")
        return self

    @property
    def sliced(self) -> tuple[str, ...]:
        """The columns by which the metrics are sliced: those of `slices`, and those that a rule of the gate names."""
        return tuple(dict.fromkeys([*self.slices, *(name for rule in self.gate.values() for name in rule.slices)]))

    @property
    def has_final_fit(self) -> bool:
        """Whether the job has a final fit, by its key or by the default."""
        return bool(self.data.holdout and not self.data.eval) if self.final_fit is None else self.final_fit

    @property
    def code_references(self) -> dict[str, Any]:
        """The `model` section, in which a plug-in's name is replaced by its `module:NAME`."""
        kind = self.model.kind
        return model_section(self.model) | {"kind": kind if kind in KINDS else kind_reference(kind)}

    def resolved(self) -> dict[str, Any]:
        """Every setting that can change a version, defaults included."""
        return self.model_dump(mode="json", exclude=_OPERATIONAL)

    def non_defaults(self) -> dict[str, Any]:
        """Those of the `resolved` settings that are not at their defaults, and the model's kind."""
        settings = self.model_dump(mode="json", exclude=_OPERATIONAL, exclude_defaults=True)
        return settings | {"model": settings["model"] | {"kind": self.model.kind}}

    def to_json(self, exclude: set[str] | None = None) -> str:
        """The job as JSON, with only the keys that were set."""
        settings = self.model_dump(mode="json", exclude=exclude, exclude_unset=True)
        return json.dumps(settings | {"model": settings["model"] | {"kind": self.model.kind}})
