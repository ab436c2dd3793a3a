"""The graph's first step, and the only one that reads the registry before the end."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from refit_components.checks.config import CHECKS_FILE
from refit_components.plan import STATISTICS_FILE, RunPlan
from refit_components.runtime.executor import Artifacts, Step
from refit_components.runtime.storage import Store
from refit_pipelines.job.beam import check_with_beam
from refit_pipelines.job.config import Job
from refit_pipelines.planning import CACHE, make_plan, work_folder
from refit_pipelines.registry.registry import Registry
from refit_pipelines.registry.verify import ready_state
from refit_pipelines.rivals import fetch_rivals


class _Spec(types.ComponentSpec):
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


class Executor(Step):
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

    SPEC_CLASS = _Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)

    def __init__(self, job: Job, root: Any, folder: Any, prepared: str | None = None) -> None:
        outputs = {key: types.Channel(type=channel.type) for key, channel in _Spec.OUTPUTS.items()}
        super().__init__(spec=_Spec(job=job.to_json(), root=root, folder=folder, prepared=prepared, **outputs))
