"""The graph's last step, and the only one that writes to the registry."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any, ClassVar

from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.utils import path_utils

from refit_components.checks.config import CheckResults
from refit_components.evaluation.results import Evaluation
from refit_components.plan import SCHEMA_FILE, STATISTICS_FILE, RunPlan
from refit_components.runtime.executor import Artifacts, Step, step_logs
from refit_components.stored_model import StoredModel
from refit_components.training.notes import TrainingNotes
from refit_pipelines.job.config import Job
from refit_pipelines.notify.notifications import notify_verdict
from refit_pipelines.planning import outcome
from refit_pipelines.predict.serving_check import SERVING_CHECK
from refit_pipelines.registry import actions
from refit_pipelines.registry.events import Version
from refit_pipelines.registry.registry import MODEL, Registry
from refit_pipelines.report.stored import complete_reports

# In the graph's order. Some are here only for their step's time and warnings.
_INPUTS = {
    "plan": standard_artifacts.ExternalArtifact,
    "examples": standard_artifacts.Examples,
    "statistics": standard_artifacts.ExampleStatistics,
    "schema": standard_artifacts.Schema,
    "anomalies": standard_artifacts.ExampleAnomalies,
    "transform_graph": standard_artifacts.TransformGraph,
    "model": standard_artifacts.Model,
    "model_run": standard_artifacts.ModelRun,
    "evaluation": standard_artifacts.ModelEvaluation,
}


class _Spec(types.ComponentSpec):
    PARAMETERS: ClassVar = {
        "job": ExecutionParameter(type=str),
        "root": ExecutionParameter(type=str),
        "started": ExecutionParameter(type=float, optional=True),
    }
    INPUTS: ClassVar = {key: ChannelParameter(type=kind) for key, kind in _INPUTS.items()}
    OUTPUTS: ClassVar = {"record": ChannelParameter(type=standard_artifacts.ExternalArtifact)}


class Executor(Step):
    """Of an unchanged plan it reads no other input, so the steps between may have been skipped."""

    name = "commit"

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        job, plan = Job.model_validate_json(settings["job"]), RunPlan.read(inputs["plan"].uri)
        registry = Registry(settings["root"], job.name)
        if not plan.unchanged:
            _store_files(registry, job, plan, inputs)
            actions.add_version(
                registry, _version(job, plan, inputs, settings.get("started") or plan.started), plan.forced
            )
        state = actions.clear_old(registry, job.keep)
        record = outcome(registry, state, plan.run)
        Path(outputs["record"].uri, "record.json").write_text(json.dumps(record))
        complete_reports(registry, state, copy_to=outputs["record"].uri)
        notify_verdict(job.notify, registry, record)


def _store_files(registry: Registry, job: Job, plan: RunPlan, inputs: Artifacts) -> None:
    uris = {key: Path(artifact.uri) for key, artifact in inputs.items()}
    files = {
        MODEL: Path(path_utils.serving_model_dir(str(uris["model"]))),
        STATISTICS_FILE: uris["statistics"] / "Split-train" / STATISTICS_FILE,
        SCHEMA_FILE: uris["schema"] / SCHEMA_FILE,
        "checks.json": uris["anomalies"] / "checks.json",
        "evaluation": uris["evaluation"],
        "training": uris["model_run"],
    }
    for name, source in files.items():
        registry.store.upload(source, f"versions/{plan.run}/{name}")
    digests = [file.model_dump(include={"path", "targets", "split", "digest"}) for file in plan.files]
    registry.store.create(
        f"versions/{plan.run}/job.json", json.dumps({"job": job.resolved(), "files": digests}, indent=1).encode()
    )


def _version(job: Job, plan: RunPlan, inputs: Artifacts, started: float) -> Version:
    evaluation = Evaluation.read(Path(inputs["evaluation"].uri))
    notes = TrainingNotes.read(Path(inputs["model_run"].uri))
    table = StoredModel(path_utils.serving_model_dir(inputs["model"].uri)).plan.table
    failed = [found.message for found in CheckResults.read(Path(inputs["anomalies"].uri)).anomalies if found.fails]
    failed += SERVING_CHECK.objections(path_utils.serving_model_dir(inputs["model"].uri))
    logs, verdict = step_logs(inputs[key] for key in _INPUTS), evaluation.verdict
    return Version(
        run=plan.run,
        kind=job.model.kind,
        status="promoted" if verdict.passed and not failed else "rejected",
        reasons=(*failed, *(() if failed and verdict.passed else verdict.reasons)),
        beat=plan.champion,
        anchors=verdict.anchors,
        parent=plan.champion if notes.warm else None,
        metrics={name: estimate.value for name, estimate in evaluation.measurements.estimates["candidate"].items()},
        rows=table.rows,
        seconds={"total": round(time.time() - started, 2), **{log.name: round(log.seconds, 2) for log in logs}},
        warnings=tuple(warning for log in logs for warning in log.warnings),
        chosen=notes.chosen,
        facts=evaluation.facts,
        split=table.split,
        fingerprint=plan.fingerprint,
        recipe=plan.recipe,
        libraries=plan.libraries,
    )


class Commit(base_beam_component.BaseBeamComponent):
    """Stores the version, logs its verdict and publishes it if promoted. `started` is when the command began."""

    SPEC_CLASS = _Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)

    def __init__(self, job: Job, root: Any, started: float | None, **inputs: types.BaseChannel) -> None:
        record = types.Channel(type=standard_artifacts.ExternalArtifact)
        super().__init__(spec=_Spec(job=job.to_json(), root=root, started=started, record=record, **inputs))
