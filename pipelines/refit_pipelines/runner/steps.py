"""The graph's first step, and the only one that reads the registry before the end.

The graph's last step, and the only one that writes to the registry.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from refit_components.plan import STATISTICS_FILE, RunPlan
from refit_components.runtime.executor import Artifacts, Step, step_logs
from refit_components.runtime.storage import Store
from refit_components.validation.config import CHECKS_FILE
from refit_pipelines.job.beam import check_with_beam
from refit_pipelines.job.config import Job
from refit_pipelines.notify import notify_verdict
from refit_pipelines.registry import actions
from refit_pipelines.registry.registry import TRIAL, Registry
from refit_pipelines.registry.verify import ready_state
from refit_pipelines.report.stored import complete_reports
from refit_pipelines.rivals import fetch_rivals
from refit_pipelines.runner.lifecycle import CACHE, make_plan, outcome, work_folder
from refit_pipelines.runner.new_version import NewVersion
from refit_pipelines.trial import finish_trial


class _PlanSpec(types.ComponentSpec):
    PARAMETERS: ClassVar = {
        "job": ExecutionParameter(type=str),
        "root": ExecutionParameter(type=str),
        "folder": ExecutionParameter(type=str),
        "prepared": ExecutionParameter(type=str, optional=True),
    }
    INPUTS: ClassVar[dict[str, ChannelParameter]] = {}
    OUTPUTS: ClassVar = {
        "plan": ChannelParameter(type=standard_artifacts.ExternalArtifact),
        "champion": ChannelParameter(type=standard_artifacts.Model),
        "anchor": ChannelParameter(type=standard_artifacts.Model),
    }


class PlanExecutor(Step):
    name = "plan"

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        job = Job.model_validate_json(settings["job"])
        if job.beam:
            check_with_beam(job.beam)
        registry = Registry(settings["root"], job.name)
        prepared = settings.get("prepared")
        state = registry.state() if prepared else ready_state(registry)
        plan = (
            RunPlan.read(prepared)
            if prepared
            else _with_cache(make_plan(job, settings["folder"], registry, state), job, registry)
        )
        plan.write(outputs["plan"].uri)
        if plan.unchanged:
            return
        champion = outputs["champion"].uri
        fetch_rivals(registry, state, plan.champion, plan.anchor, (champion, outputs["anchor"].uri))
        if plan.champion:
            stored = registry.folder(state, plan.champion)
            # The steps before training get the champion here, as compiled pipelines give them no other input.
            Store(champion).download("", Path(outputs["plan"].uri))
            for name in (STATISTICS_FILE, CHECKS_FILE):
                Path(outputs["plan"].uri, name).write_bytes(registry.store.read(f"{stored}/{name}"))


def _with_cache(plan: RunPlan, job: Job, registry: Registry) -> RunPlan:
    """A pod's disk does not last until the next run. Data that may not be stored gets no cache."""
    cache = f"{work_folder(job, registry)}/{CACHE}"
    return plan if job.checks.reference_rows == 0 else plan.model_copy(update={"cache": cache})


class Plan(base_beam_component.BaseBeamComponent):
    """Freezes the files and the champion. `prepared` is the folder of a plan that the caller has made already."""

    SPEC_CLASS = _PlanSpec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(PlanExecutor)

    def __init__(self, job: Job, root: Any, folder: Any, prepared: str | None = None) -> None:
        outputs = {key: types.Channel(type=channel.type) for key, channel in _PlanSpec.OUTPUTS.items()}
        super().__init__(spec=_PlanSpec(job=job.to_json(), root=root, folder=folder, prepared=prepared, **outputs))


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


class _CommitSpec(types.ComponentSpec):
    PARAMETERS: ClassVar = {
        "job": ExecutionParameter(type=str),
        "root": ExecutionParameter(type=str),
        "started": ExecutionParameter(type=float, optional=True),
    }
    INPUTS: ClassVar = {key: ChannelParameter(type=kind) for key, kind in _INPUTS.items()} | {
        "final_model": ChannelParameter(type=standard_artifacts.Model, optional=True)
    }
    OUTPUTS: ClassVar = {"record": ChannelParameter(type=standard_artifacts.ExternalArtifact)}


class CommitExecutor(Step):
    """Of an unchanged plan it reads no other input, so the steps between may have been skipped."""

    name = "commit"

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        job, plan = Job.model_validate_json(settings["job"]), RunPlan.read(inputs["plan"].uri)
        registry = Registry(settings["root"], job.name)
        if not plan.unchanged:
            new = NewVersion(job, plan, {key: artifact.uri for key, artifact in inputs.items()})
            logs = step_logs(inputs[key] for key in (*_INPUTS, "final_model") if key in inputs)
            started = settings.get("started") or plan.started
            if plan.trial:
                registry.store.remove(TRIAL)
                new.store(registry.store, TRIAL)
                record = finish_trial(registry, new.record(logs, started))
                Path(outputs["record"].uri, "record.json").write_text(record.to_json())
                return
            new.store(registry.store, f"versions/{plan.run}")
            actions.add_version(registry, new.record(logs, started), plan.forced)
        state = actions.clear_old(registry, job.keep)
        record = outcome(registry, state, plan.run, plan.warnings)
        Path(outputs["record"].uri, "record.json").write_text(record.to_json())
        complete_reports(registry, state, copy_to=outputs["record"].uri)
        notify_verdict(job.notify, registry, record)


class Commit(base_beam_component.BaseBeamComponent):
    """Stores the version, logs its verdict and publishes it if promoted. `started` is when the command began."""

    SPEC_CLASS = _CommitSpec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(CommitExecutor)

    def __init__(self, job: Job, root: Any, started: float | None, **inputs: types.BaseChannel) -> None:
        record = types.Channel(type=standard_artifacts.ExternalArtifact)
        super().__init__(spec=_CommitSpec(job=job.to_json(), root=root, started=started, record=record, **inputs))
