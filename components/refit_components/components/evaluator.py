"""The Evaluator component, which is the one step that writes a blessing."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tfx import types
from tfx.components.evaluator import constants
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.utils import path_utils

from refit_components.data.examples import ExampleSet
from refit_components.evaluation.evaluate import against_champion, evaluate
from refit_components.evaluation.foreign import DESCRIBED, described, require_inputs, stock_spec
from refit_components.evaluation.kind_evaluator import KindEvaluator
from refit_components.evaluation.live import score_in_service
from refit_components.evaluation.scoring import evaluator_for
from refit_components.evaluation.serving_check import SERVING_CHECK
from refit_components.gate.config import GateRule
from refit_components.gate.evidence import CheckResults, Evaluation, Evidence, LiveScores, Screening
from refit_components.gate.findings import Finding
from refit_components.gate.rules import decide
from refit_components.kind import FOREIGN, ModelConfig, model_config, model_json
from refit_components.plan import IN_SERVICE_FILE, PREVIOUS, REFERENCE, SERVED, VERSION_FILE, InService
from refit_components.runtime import progress
from refit_components.runtime.executor import Artifacts, Step
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel
from refit_components.validation.reference import Reference
from refit_components.validation.screening import LATER_ROWS
from refit_models.core.errors import InputError

_ROLES = {"model": "candidate", "baseline_model": "champion", "anchor_model": "anchor"}


class _Spec(types.ComponentSpec):
    PARAMETERS: ClassVar = {
        "config": ExecutionParameter(type=str, optional=True),
        "gate": ExecutionParameter(type=str),
        "slices": ExecutionParameter(type=str),
        # For the final fit's model, which no earlier model is compared with on `eval`.
        "learnt_eval": ExecutionParameter(type=int, optional=True),
    }
    INPUTS: ClassVar = {
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "model": ChannelParameter(type=standard_artifacts.Model),
        "baseline_model": ChannelParameter(type=standard_artifacts.Model, optional=True),
        "anchor_model": ChannelParameter(type=standard_artifacts.Model, optional=True),
        "screening": ChannelParameter(type=standard_artifacts.ExternalArtifact, optional=True),
        "in_service": ChannelParameter(type=standard_artifacts.ExternalArtifact, optional=True),
        "anomalies": ChannelParameter(type=standard_artifacts.ExampleAnomalies, optional=True),
    }
    OUTPUTS: ClassVar = {
        "evaluation": ChannelParameter(type=standard_artifacts.ModelEvaluation),
        "blessing": ChannelParameter(type=standard_artifacts.ModelBlessing),
    }


class Executor(Step):
    name, in_place = "evaluate", True

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        models, folder = self._models(inputs), outputs["evaluation"].uri
        (evaluation := self._evaluate(dict(models), inputs, folder, settings)).write(folder)
        blessing, passed = outputs["blessing"], decide(evidence_in(inputs | outputs)).passed
        if "in_service" in inputs and "champion" in models:
            live = _live_scores(inputs, models["champion"], with_previous=not passed)
            evaluation.model_copy(update={"live": live}).write(folder)
        Store(blessing.uri).write(constants.BLESSED_FILE_NAME if passed else constants.NOT_BLESSED_FILE_NAME, b"")
        blessing.set_int_custom_property(constants.ARTIFACT_PROPERTY_BLESSED_KEY, int(passed))
        blessing.set_int_custom_property(constants.ARTIFACT_PROPERTY_CURRENT_MODEL_ID_KEY, inputs["model"].id)
        for artifact in outputs.values():
            artifact.set_string_custom_property(constants.ARTIFACT_PROPERTY_CURRENT_MODEL_URI_KEY, inputs["model"].uri)

    def _evaluate(
        self, models: dict[str, StoredModel], inputs: Artifacts, folder: str, settings: dict[str, Any]
    ) -> Evaluation:
        serving_fault = SERVING_CHECK.fault_of(models["candidate"].path)  # in another process, while this one scores
        evaluator, earlier = self._prepare(models, inputs["examples"].uri, settings.get("config"), folder)
        champion, learnt_eval = earlier.get("champion"), settings.get("learnt_eval")
        screened = inputs["screening"].uri if "screening" in inputs else None
        evaluation = evaluate(
            evaluator,
            {} if learnt_eval else earlier,
            {name: GateRule.model_validate(rule) for name, rule in json.loads(settings["gate"]).items()},
            json.loads(settings["slices"]),
            folder,
            self.workers,
            # Where no champion has screened the spans, the candidate itself has to tell whether the newest is sound.
            newest_span=not (learnt_eval or (screened and champion)),
        )
        if screened and not learnt_eval:
            Reference(f"{folder}/{REFERENCE}").write(ExampleSet(inputs["examples"].uri), screened, evaluator.unit)
        number, fault = None, serving_fault.result()
        if champion:
            stored = Store(inputs["baseline_model"].uri)
            number = int(stored.read(VERSION_FILE)) if stored.exists(VERSION_FILE) else None
            if screened:
                reference, edits = Reference(stored.location(REFERENCE)).examples, Screening.read(screened).edits
                evaluation = against_champion(evaluation, evaluator, champion, reference, edits)
        if fault and evaluator.candidate.plan.foreign:
            # Another tool's model may be meant for another server, and may refuse the check's inputs.
            if "FailedPrecondition" in fault or "loading it" in fault:
                progress.warn(Finding.of("unservable", fault=fault).sentence)
            fault = None
        return evaluation.model_copy(update={"champion_version": number, "serving_fault": fault})

    def _models(self, inputs: Artifacts) -> dict[str, StoredModel]:
        """The models that exist, by role."""
        found = {
            role: StoredModel(self.workers.sent(path_utils.serving_model_dir(inputs[key].uri)))
            for key, role in _ROLES.items()
            if key in inputs
        }
        if "champion" in found and found["champion"].is_described and not found["champion"].exists:
            raise InputError(f"The champion in {inputs['baseline_model'].uri} has no saved_model.pb; restore it.")
        if not found["candidate"].exists:
            raise InputError(f"{inputs['model'].uri} has no Format-Serving/saved_model.pb. Export a SavedModel there.")
        return {role: model for role, model in found.items() if model.exists}

    def _prepare(
        self, models: dict[str, StoredModel], source: str, section: str | None, folder: str
    ) -> tuple[KindEvaluator, dict[str, StoredModel]]:
        """The candidate's evaluator, and the earlier models. What another tool made is described first, in `folder`."""
        candidate = models["candidate"]
        if not section and not candidate.is_described:
            raise InputError("The Evaluator needs `config` for a model that Refit did not train: {'label': COLUMN}.")
        given = json.loads(section or "{}")
        if candidate.is_described and given.get("kind", FOREIGN) == FOREIGN:
            given = candidate.settings | {key: value for key, value in given.items() if key != "kind"}
        config = model_config(given) if candidate.is_described else model_config(given).of_a_foreign_model()
        examples = ExampleSet(self.workers.sent(source))
        if not examples.files("eval"):
            raise InputError("The Evaluator needs examples with a split named `eval`.")
        spec = examples.spec or stock_spec(examples, candidate, config.roles(), self.workers)
        for role, model in models.items():
            if not model.is_described:
                about = config.of_a_foreign_model(), examples, spec, f"{folder}/{DESCRIBED}/{role}"
                models[role] = described(model, *about, self.workers)
        candidate = models.pop("candidate")
        require_inputs(candidate.plan.table.features, spec)
        return evaluator_for(config, examples, candidate, spec), models


def _live_scores(inputs: Artifacts, champion: StoredModel, with_previous: bool) -> LiveScores | None:
    """The predecessor matters only on a night when no candidate passes."""
    folder, later = inputs["in_service"].uri, ExampleSet(f"{inputs['screening'].uri}/{LATER_ROWS}")
    if later.spec is None:
        return None
    about = InService.model_validate_json(Store(folder).read(IN_SERVICE_FILE))
    final = StoredModel(f"{folder}/{SERVED}")
    previous = StoredModel(f"{folder}/{PREVIOUS}") if with_previous and about.previous else None
    live = score_in_service(about, final if final.exists else champion, previous, later)
    if live and live.has_parted:
        progress.warn(live.sentence)
    return live


def evidence_in(artifacts: Artifacts) -> Evidence:
    """The gate's evidence, from the Evaluator's inputs and outputs."""
    return Evidence(
        Evaluation.read(artifacts["evaluation"].uri),
        Screening.read(artifacts["screening"].uri) if "screening" in artifacts else None,
        CheckResults.read(artifacts["anomalies"].uri) if "anomalies" in artifacts else None,
    )


def is_blessed(blessing: types.Artifact) -> bool:
    return Store(blessing.uri).exists(constants.BLESSED_FILE_NAME)


class Evaluator(base_beam_component.BaseBeamComponent):
    """Judges an exported model on the raw `eval` split, beside the champion and a trivial baseline.

    Its outputs are TFX's standard `blessing`, and `evaluation`, which holds `evaluation.json`.

    Args:
        examples: Raw examples, from Refit's ExampleGen or a stock one.
        model: The candidate, from a Trainer.
        baseline_model: The champion, as for the stock Evaluator. It may be empty.
        anchor_model: An older version that the candidate must not be worse than either.
        config: A job's `model` section. Only a model that Refit did not train needs it, and for a classifier
            or a regressor `{"label": COLUMN}` will do.
        gate: A job's `gate` section.
        slices: Columns for whose values the metrics are given too.
        screening, anomalies: In Refit's own pipeline, the evidence of the steps before training.
        in_service: There too, the served model and its predecessor, to be scored on the rows that have come since.
    """

    SPEC_CLASS = _Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)

    def __init__(
        self,
        examples: types.BaseChannel,
        model: types.BaseChannel,
        baseline_model: types.BaseChannel | None = None,
        *,
        anchor_model: types.BaseChannel | None = None,
        config: ModelConfig | Mapping[str, Any] | None = None,
        gate: Mapping[str, GateRule | Mapping[str, Any]] | None = None,
        slices: Sequence[str] = (),
        screening: types.BaseChannel | None = None,
        anomalies: types.BaseChannel | None = None,
        in_service: types.BaseChannel | None = None,
    ) -> None:
        if config and isinstance(config, Mapping):
            config = {"kind": FOREIGN, **config}
        spec = _Spec(
            examples=examples,
            model=model,
            baseline_model=baseline_model,
            anchor_model=anchor_model,
            screening=screening,
            anomalies=anomalies,
            in_service=in_service,
            config=model_json(config) if config else None,
            gate=json.dumps({name: GateRule.model_validate(rule).model_dump() for name, rule in (gate or {}).items()}),
            slices=json.dumps(list(slices)),
            evaluation=types.Channel(type=standard_artifacts.ModelEvaluation),
            blessing=types.Channel(type=standard_artifacts.ModelBlessing),
        )
        super().__init__(spec=spec)
