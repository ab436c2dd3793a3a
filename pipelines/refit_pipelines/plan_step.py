"""The graph's first step, and the only one that reads the registry before the end."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.utils import path_utils

from refit_components.plan import SCHEMA_FILE, STATISTICS_FILE, RunPlan
from refit_components.runtime.executor import Artifacts, Step
from refit_pipelines.job.config import Job
from refit_pipelines.planning import make_plan
from refit_pipelines.registry.registry import MODEL, Registry
from refit_pipelines.registry.verify import ready_state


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
        registry = Registry(settings["root"], job.name)
        state = ready_state(registry)
        prepared = settings.get("prepared")
        plan = RunPlan.read(prepared) if prepared else make_plan(job, settings["folder"], registry, state)
        plan.write(outputs["plan"].uri)
        for role, number in (("champion", plan.champion), ("anchor", plan.anchor)):
            if number and not plan.unchanged:
                target = Path(path_utils.serving_model_dir(outputs[role].uri))
                registry.store.download(f"{registry.folder(state, number)}/{MODEL}", target)
        for name in (SCHEMA_FILE, STATISTICS_FILE) if plan.champion else ():
            stored = registry.store.read(f"{registry.folder(state, plan.champion or 0)}/{name}")
            Path(outputs["plan"].uri, name).write_bytes(stored)


class Plan(base_beam_component.BaseBeamComponent):
    """Freezes the files and the champion. `prepared` is the folder of a plan that the caller has made already."""

    SPEC_CLASS = _Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)

    def __init__(self, job: Job, root: Any, folder: Any, prepared: str | None = None) -> None:
        outputs = {key: types.Channel(type=channel.type) for key, channel in _Spec.OUTPUTS.items()}
        super().__init__(spec=_Spec(job=job.to_json(), root=root, folder=folder, prepared=prepared, **outputs))
