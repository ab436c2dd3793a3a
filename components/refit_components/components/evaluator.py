"""The Evaluator component."""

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
from refit_components.evaluation.evaluate import evaluate
from refit_components.evaluation.foreign import DESCRIBED, described, require_inputs, stock_spec
from refit_components.evaluation.objections import with_memory
from refit_components.evaluation.scoring import evaluator_for
from refit_components.gate.evidence import SCREENING, Screening
from refit_components.gate.rules import GateRule
from refit_components.kind import FOREIGN, ModelConfig, model_config, model_json
from refit_components.plan import REFERENCE, VERSION_FILE
from refit_components.runtime.executor import Artifacts, Step
from refit_components.runtime.storage import Store, local_output
from refit_components.stored_model import StoredModel
from refit_components.validation.reference import Reference
from refit_models.core.errors import InputError

_ROLES = {"model": "candidate", "baseline_model": "champion", "anchor_model": "anchor"}


class _Spec(types.ComponentSpec):
    PARAMETERS: ClassVar = {
        "config": ExecutionParameter(type=str, optional=True),
        "gate": ExecutionParameter(type=str),
        "slices": ExecutionParameter(type=str),
    }
    INPUTS: ClassVar = {
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "model": ChannelParameter(type=standard_artifacts.Model),
        "baseline_model": ChannelParameter(type=standard_artifacts.Model, optional=True),
        "anchor_model": ChannelParameter(type=standard_artifacts.Model, optional=True),
    }
    OUTPUTS: ClassVar = {
        "evaluation": ChannelParameter(type=standard_artifacts.ModelEvaluation),
        "blessing": ChannelParameter(type=standard_artifacts.ModelBlessing),
    }


class Executor(Step):
    name, in_place = "evaluate", True

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        found = {
            role: StoredModel(self.workers.sent(path_utils.serving_model_dir(inputs[key].uri)))
            for key, role in _ROLES.items()
            if key in inputs
        }
        candidate = found.pop("candidate")
        if "champion" in found and found["champion"].is_described and not found["champion"].exists:
            raise InputError(f"The champion in {inputs['baseline_model'].uri} has no saved_model.pb; restore it.")
        rivals = {role: model for role, model in found.items() if model.exists}
        if not candidate.exists:
            raise InputError(f"{inputs['model'].uri} has no Format-Serving/saved_model.pb. Export a SavedModel there.")
        if not settings.get("config") and not candidate.is_described:
            raise InputError("The Evaluator needs `config` for a model that Refit did not train: {'label': COLUMN}.")
        given = json.loads(settings.get("config") or "{}")
        if candidate.is_described and given.get("kind", FOREIGN) == FOREIGN:
            given = candidate.settings | {key: value for key, value in given.items() if key != "kind"}
        config = model_config(given)
        rules = {name: GateRule.model_validate(rule) for name, rule in json.loads(settings["gate"]).items()}
        slices = dict.fromkeys(
            [*json.loads(settings["slices"]), *(name for rule in rules.values() for name in rule.slices)]
        )
        folder = outputs["evaluation"].uri
        examples = ExampleSet(self.workers.sent(inputs["examples"].uri))
        if not examples.files("eval"):
            raise InputError("The Evaluator needs examples with a split named `eval`.")
        config = config if candidate.is_described else config.of_a_foreign_model()
        spec = examples.spec or stock_spec(examples, candidate, config.roles(), self.workers)
        for role, model in ({"candidate": candidate} | rivals).items():
            if not model.is_described:
                about = config.of_a_foreign_model(), examples, spec, f"{folder}/{DESCRIBED}/{role}"
                rivals[role] = described(model, *about, self.workers)
        candidate = rivals.pop("candidate", candidate)
        require_inputs(candidate.plan.table.features, spec)
        evaluator, source = evaluator_for(config, examples, candidate, spec), inputs["examples"].uri
        screening = Screening.read(f"{source}/{SCREENING}")
        # Where no champion has screened the spans, the candidate itself has to tell whether the newest is sound.
        unscreened = not (screening and "champion" in rivals)
        evaluation = evaluate(evaluator, rivals, rules, list(slices), folder, self.workers, newest_span=unscreened)
        if screening:
            Reference(f"{folder}/{REFERENCE}").write(source, screening, evaluator.unit)
        if screening and "champion" in rivals:
            reference = Reference(f"{inputs['baseline_model'].uri}/{REFERENCE}")
            evaluation = with_memory(evaluation, evaluator, rivals["champion"], reference, screening)
        elif absent := evaluation.measurements.absent.get("champion"):
            closed = evaluation.verdict.overruled(f"The champion could not be compared: {absent}.", needs_a_person=True)
            evaluation = evaluation.model_copy(update={"verdict": closed})
        with local_output(folder) as local:
            evaluation.write(local)
            if "champion" in rivals and (met := Store(inputs["baseline_model"].uri)).exists(VERSION_FILE):
                (local / VERSION_FILE).write_bytes(met.read(VERSION_FILE))
        outputs["evaluation"].set_string_custom_property(
            constants.ARTIFACT_PROPERTY_CURRENT_MODEL_URI_KEY, inputs["model"].uri
        )

        blessing, passed = outputs["blessing"], evaluation.verdict.passed
        Store(blessing.uri).write(constants.BLESSED_FILE_NAME if passed else constants.NOT_BLESSED_FILE_NAME, b"")
        blessing.set_int_custom_property(constants.ARTIFACT_PROPERTY_BLESSED_KEY, int(passed))
        blessing.set_string_custom_property(constants.ARTIFACT_PROPERTY_CURRENT_MODEL_URI_KEY, inputs["model"].uri)
        blessing.set_int_custom_property(constants.ARTIFACT_PROPERTY_CURRENT_MODEL_ID_KEY, inputs["model"].id)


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
    ) -> None:
        if config and isinstance(config, Mapping):
            config = {"kind": FOREIGN, **config}
        spec = _Spec(
            examples=examples,
            model=model,
            baseline_model=baseline_model,
            anchor_model=anchor_model,
            config=model_json(config) if config else None,
            gate=json.dumps({name: GateRule.model_validate(rule).model_dump() for name, rule in (gate or {}).items()}),
            slices=json.dumps(list(slices)),
            evaluation=types.Channel(type=standard_artifacts.ModelEvaluation),
            blessing=types.Channel(type=standard_artifacts.ModelBlessing),
        )
        super().__init__(spec=spec)
