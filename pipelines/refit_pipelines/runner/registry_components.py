"""The registry as two components, for a TFX pipeline that is not Refit's own."""

from __future__ import annotations

import hashlib
import json
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import pydantic
from tfx import types
from tfx.components.evaluator import constants
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.utils import path_utils

from refit_components.data.config import refuse_credentials
from refit_components.evaluation.foreign import DESCRIBED
from refit_components.evaluation.serving_check import SERVING_CHECK
from refit_components.gate.evidence import Evaluation
from refit_components.plan import ASSETS, VERSION_FILE
from refit_components.runtime.executor import Artifacts, Step, step_logs
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel
from refit_components.training_notes import TrainingNotes
from refit_components.validation.config import CheckResults, ChecksConfig
from refit_models.core.config import Config
from refit_models.core.errors import InputError
from refit_pipelines.job.config import JOB_NAME, NotifyConfig
from refit_pipelines.job.file import explain
from refit_pipelines.notify import notify_verdict
from refit_pipelines.registry import actions, integrity
from refit_pipelines.registry.events import Version
from refit_pipelines.registry.registry import EVALUATION, JOB_FILE, MODEL, Registry
from refit_pipelines.registry.verify import ready_state
from refit_pipelines.report.stored import complete_reports
from refit_pipelines.rivals import fetch_rivals
from refit_pipelines.runner.lifecycle import library_versions, new_run_id, outcome
from refit_pipelines.runner.new_version import reasons_of

_NOT_COMPARED = (
    "It was not compared with version {}, which is in service. Give the Evaluator the `model` of a ChampionResolver, "
    "and turn TFX's cache off."
)


class _Settings(Config):
    name: str = pydantic.Field(pattern=JOB_NAME)
    root: str
    keep: int | None = pydantic.Field(None, ge=1)
    notify: NotifyConfig = NotifyConfig()

    @staticmethod
    def as_json(component: str, name: str, root: str | Path, **others: Any) -> str:
        root = refuse_credentials(str(root))
        given = {"name": name, "root": root if "://" in root else str(Path(root).expanduser().absolute()), **others}
        try:
            return _Settings.model_validate(given).model_dump_json()
        except pydantic.ValidationError as error:
            raise InputError(explain(error, given, component)) from None

    @property
    def registry(self) -> Registry:
        return Registry(self.root, self.name)


class _ResolverSpec(types.ComponentSpec):
    PARAMETERS: ClassVar = {"settings": ExecutionParameter(type=str), "build": ExecutionParameter(type=str)}
    INPUTS: ClassVar[dict[str, ChannelParameter]] = {}
    OUTPUTS: ClassVar = {key: ChannelParameter(type=standard_artifacts.Model) for key in ("model", "anchor")}


class ResolverExecutor(Step):
    name = "plan"

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        registry = _Settings.model_validate_json(settings["settings"]).registry
        state = ready_state(registry)
        anchor = None if state.anchor == state.champion else state.anchor
        fetch_rivals(registry, state, state.champion, anchor, (outputs["model"].uri, outputs["anchor"].uri))


class ChampionResolver(base_beam_component.BaseBeamComponent):
    """Gives the version in service as `model`, and the gate's anchor as `anchor`. Either may be empty.

    Args:
        name: The job's, as `refit history` takes it.
        root: The registry's folder or URL.
    """

    SPEC_CLASS = _ResolverSpec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(ResolverExecutor)

    def __init__(self, name: str, root: str | Path) -> None:
        outputs = {key: types.Channel(type=standard_artifacts.Model) for key in _ResolverSpec.OUTPUTS}
        # With no inputs, it would otherwise be served from TFX's cache for ever.
        build = uuid.uuid4().hex
        super().__init__(
            spec=_ResolverSpec(settings=_Settings.as_json("ChampionResolver", name, root), build=build, **outputs)
        )


class _PusherSpec(types.ComponentSpec):
    PARAMETERS: ClassVar = {"settings": ExecutionParameter(type=str)}
    INPUTS: ClassVar = {
        "model": ChannelParameter(type=standard_artifacts.Model),
        "evaluation": ChannelParameter(type=standard_artifacts.ModelEvaluation),
    }
    OUTPUTS: ClassVar = {"record": ChannelParameter(type=standard_artifacts.ExternalArtifact)}


class PusherExecutor(Step):
    name, in_place = "commit", True

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        own = _Settings.model_validate_json(settings["settings"])
        judged = inputs["evaluation"].get_string_custom_property(constants.ARTIFACT_PROPERTY_CURRENT_MODEL_URI_KEY)
        if judged != inputs["model"].uri:
            raise InputError("RegistryPusher needs the `evaluation` that Refit's Evaluator made of this very model.")
        registry, repeated = own.registry, None
        with tempfile.TemporaryDirectory(prefix="refit-") as scratch:
            version, state = _gathered(own.name, inputs, Path(scratch)), ready_state(registry)
            if version.status == "promoted" and state.champion != version.beat:
                reasons = (_NOT_COMPARED.format(state.champion), *version.reasons)
                version = version.model_copy(update={"status": "rejected", "reasons": reasons})
            # As when TFX's cache hands over last night's model, or when the step is retried.
            if state.champion and state.versions[state.champion].recipe == version.recipe:
                repeated = state.champion
            elif not state.repeats(version.fingerprint):
                registry.store.upload(Path(scratch), f"versions/{version.run}")
                actions.add_version(registry, version, forced=False)
        state = actions.clear_old(registry, own.keep)
        record = outcome(registry, state, version.run, repeated=repeated)
        Store(outputs["record"].uri).write("record.json", record.to_json().encode())
        complete_reports(registry, state)
        notify_verdict(own.notify, registry, record)


def _gathered(name: str, inputs: Artifacts, folder: Path) -> Version:
    """Puts a version's files in the folder, and gives its record."""
    Store(path_utils.serving_model_dir(inputs["model"].uri)).download("", folder / MODEL)
    Store(inputs["evaluation"].uri).download("", folder / EVALUATION)
    Store(folder / EVALUATION).download(f"{DESCRIBED}/candidate", folder / MODEL / ASSETS)
    model, evaluation = StoredModel(folder / MODEL), Evaluation.read(folder / EVALUATION)
    job = {"name": name, "data": {"train": "examples"}, "model": model.settings}
    (folder / JOB_FILE).write_text(json.dumps({"job": job, "files": []}, indent=1))
    TrainingNotes(warm=False, chosen={}, figures=()).write(folder / "training")
    CheckResults(drift_limit=ChecksConfig().drift).write(folder)

    verdict, objections, doubts = evaluation.verdict, SERVING_CHECK.objections(model.location), []
    if model.plan.foreign:  # it may be meant for another server, and may refuse the trial's inputs
        doubts = [text for text in objections if "FailedPrecondition" in text or "loading it" in text]
    else:
        verdict = verdict.overruled(*objections)
    met, logs = folder / EVALUATION / VERSION_FILE, step_logs([inputs["evaluation"]])
    seconds = {log.name: round(log.seconds, 2) for log in logs}
    return Version(
        run=new_run_id(),
        kind=model.config.kind,
        status="promoted" if verdict.passed else "rejected",
        reasons=reasons_of(verdict),
        beat=int(met.read_text()) if met.exists() else None,
        anchors=verdict.anchors,
        metrics=evaluation.measurements.candidate_metrics,
        rows=evaluation.rows or {},
        seconds={"total": sum(seconds.values()), **seconds},
        warnings=(*doubts, *(warning for log in logs for warning in log.warnings)),
        facts=evaluation.facts,
        split=model.plan.table.split,
        fingerprint=_digest_of(folder),
        recipe=_digest_of(folder / MODEL),
        libraries=library_versions(),
        gated=(evaluation.measurements.primary,),
    )


def _digest_of(folder: Path) -> str:
    return hashlib.sha256(json.dumps(integrity.digests_of(Store(folder.parent), folder.name)).encode()).hexdigest()


class RegistryPusher(base_beam_component.BaseBeamComponent):
    """Stores a model as a version with its verdict and report, and puts it in service if the Evaluator blessed it.

    Its output `record` holds `record.json`, which is what `refit run --json` prints.

    Args:
        name: The job's, as `refit history` takes it.
        root: The registry's folder or URL.
        model: From a Trainer.
        evaluation: From Refit's Evaluator, whose `baseline_model` was the `model` of a `ChampionResolver`.
        keep: As in a job.
        notify: A job's `notify` section.
    """

    SPEC_CLASS = _PusherSpec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(PusherExecutor)

    def __init__(
        self,
        name: str,
        root: str | Path,
        model: types.BaseChannel,
        evaluation: types.BaseChannel,
        *,
        keep: int | None = None,
        notify: Mapping[str, Any] | None = None,
    ) -> None:
        settings = _Settings.as_json("RegistryPusher", name, root, keep=keep, notify=notify or {})
        record = types.Channel(type=standard_artifacts.ExternalArtifact)
        super().__init__(spec=_PusherSpec(settings=settings, model=model, evaluation=evaluation, record=record))
