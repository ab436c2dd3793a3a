"""The Checks component."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

import tensorflow_data_validation as tfdv
from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from refit_components.checks.compare import compare_columns, compare_row_counts
from refit_components.checks.config import Anomaly, CheckResults, ChecksConfig
from refit_components.data.examples import ExampleSet
from refit_components.plan import SCHEMA_FILE, STATISTICS_FILE, RunPlan
from refit_components.runtime import progress
from refit_components.runtime.executor import Artifacts, Step


class _Spec(types.ComponentSpec):
    PARAMETERS: ClassVar = {"config": ExecutionParameter(type=str)}
    INPUTS: ClassVar = {
        "plan": ChannelParameter(type=standard_artifacts.ExternalArtifact),
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "statistics": ChannelParameter(type=standard_artifacts.ExampleStatistics),
    }
    OUTPUTS: ClassVar = {"anomalies": ChannelParameter(type=standard_artifacts.ExampleAnomalies)}


class Executor(Step):
    name = "checks"

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        config, plan = ChecksConfig.model_validate_json(settings["config"]), RunPlan.read(inputs["plan"].uri)
        spec, folder = ExampleSet(inputs["examples"].uri).spec, Path(outputs["anomalies"].uri)
        assert spec
        found = list(compare_row_counts(config, spec, plan.pinned))
        drift: dict[str, float] = {}
        if plan.stale:
            found.append(("stale", plan.stale))
        if plan.pinned:
            # Dates and sentences are new every night.
            names = {
                name
                for name in filter(None, (*spec.features, spec.label))
                if name in plan.pinned and plan.pinned[name].type == spec[name].type not in ("timestamp", "text")
            }
            today = tfdv.load_stats_binary(str(Path(inputs["statistics"].uri, "Split-train", STATISTICS_FILE)))
            earlier = tfdv.load_stats_binary(str(Path(inputs["plan"].uri, STATISTICS_FILE)))
            schema = tfdv.load_schema_text(str(Path(inputs["plan"].uri, SCHEMA_FILE)))
            anomalies, drift, in_columns = compare_columns(config, today, earlier, schema, names)
            found += in_columns
            (folder / "Split-train").mkdir(exist_ok=True)
            (folder / "Split-train" / "SchemaDiff.pb").write_bytes(anomalies.SerializeToString())
            outputs["anomalies"].split_names = '["train"]'
        for _, message in found:
            progress.warn(message)
        results = tuple(
            Anomaly(check=check, message=message, fails=check in config.fail_on) for check, message in found
        )
        CheckResults(anomalies=results, drift=drift, drift_limit=config.drift).write(folder)


class Checks(base_beam_component.BaseBeamComponent):
    """Compares the training data's statistics with the champion's statistics and schema, which the plan holds."""

    SPEC_CLASS = _Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)

    def __init__(
        self, plan: types.BaseChannel, examples: types.BaseChannel, statistics: types.BaseChannel, config: ChecksConfig
    ) -> None:
        anomalies = types.Channel(type=standard_artifacts.ExampleAnomalies)
        spec = _Spec(
            plan=plan, examples=examples, statistics=statistics, config=config.model_dump_json(), anomalies=anomalies
        )
        super().__init__(spec=spec)
