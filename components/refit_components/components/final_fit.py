"""The FinalFit component.

The gate judges a model that never saw `eval`, and in a time split that is the newest data. So once a candidate is
blessed, the graph's own Slots, Trainer and Evaluator run again on other splits: `validation` joins `train`, and `eval`
becomes `validation`. The *final model* that results is served, if it is blessed too.
"""

from __future__ import annotations

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.utils import path_utils

from refit_components.components import evaluator, slots, stock
from refit_components.data.examples import ExampleSet, read_examples, typed
from refit_components.data.horizon import times_of
from refit_components.data.spec import RECENCY, TableSpec
from refit_components.data.splits import recency
from refit_components.gate.evidence import Evaluation
from refit_components.gate.rules import decide
from refit_components.plan import RunPlan
from refit_components.runtime import progress
from refit_components.runtime.executor import Artifacts, Step, describe_examples, new_artifact
from refit_components.runtime.storage import Store, is_url
from refit_components.stored_model import StoredModel
from refit_components.training import Recipe
from refit_components.training_notes import TrainingNotes
from refit_models.core.errors import InputError

_INPUTS = {
    "plan": standard_artifacts.ExternalArtifact,
    "champion": standard_artifacts.Model,
    "screening": standard_artifacts.ExternalArtifact,
    "examples": standard_artifacts.Examples,
    "anomalies": standard_artifacts.ExampleAnomalies,
    "model": standard_artifacts.Model,
    "model_run": standard_artifacts.ModelRun,
    "evaluation": standard_artifacts.ModelEvaluation,
    "blessing": standard_artifacts.ModelBlessing,
}
_BECOMES = {"train": "train", "validation": "train", "eval": "validation"}


class _Spec(types.ComponentSpec):
    PARAMETERS: ClassVar = {
        "steps": ExecutionParameter(type=str),
        "half_life": ExecutionParameter(type=str, optional=True),
    }
    INPUTS: ClassVar = {key: ChannelParameter(type=kind) for key, kind in _INPUTS.items()}
    OUTPUTS: ClassVar = {"final_model": ChannelParameter(type=standard_artifacts.Model)}


class Executor(Step):
    """Its output is empty unless the final model is to be served."""

    name = "final-fit"

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        wanted, is_blessed = RunPlan.read(inputs["plan"].uri).final_fit, evaluator.is_blessed(inputs["blessing"])
        if wanted == "never" or not (is_blessed or wanted == "always"):
            progress.advance(1, 1, "not needed")
            return
        final, steps = outputs["final_model"], json.loads(settings["steps"])
        # Whatever the steps have to say, they said when the candidate was made.
        with self._scratch(inputs["examples"].uri) as scratch, progress.muted():
            try:
                self._fit(inputs, final, steps, settings.get("half_life"), scratch)
                failure = self._failure(inputs, final, steps, scratch) if is_blessed else None
            except InputError as error:
                failure = str(error)
        if failure:
            shutil.rmtree(_model_in(final).path, ignore_errors=True)
            progress.warn(f"The final fit is not served, so the served model has not learnt eval. {failure}")

    @contextlib.contextmanager
    def _scratch(self, examples: str) -> Iterator[str]:
        """A folder for the steps' artifacts: in the bucket, if the examples are."""
        folder = self.workers.new_folder() if is_url(examples) else tempfile.mkdtemp(prefix="refit-final-fit-")
        try:
            yield folder
        finally:
            Store(folder).remove()

    def _fit(
        self,
        inputs: Artifacts,
        final: types.Artifact,
        steps: Mapping[str, dict[str, Any]],
        half_life: str | None,
        scratch: str,
    ) -> None:
        """Trains the final model."""
        judged = _model_in(inputs["model"])
        spec, examples = judged.plan.table, new_artifact(standard_artifacts.Examples, f"{scratch}/examples")
        _resplit(ExampleSet(inputs["examples"].uri), ExampleSet(examples.uri), spec, half_life)
        describe_examples(examples, ("train", "validation"), tf_examples=False)

        graph = new_artifact(standard_artifacts.TransformGraph, f"{scratch}/graph")
        rows = new_artifact(standard_artifacts.Examples, f"{scratch}/slots")
        made = {"transform_graph": graph, "transformed_examples": rows}
        self.run_inside(slots.Executor, {"examples": examples, "base_model": inputs["model"]}, made, steps["slots"])

        growth = sum(spec.rows.values()) / (spec.rows["train"] + spec.rows["validation"])
        recipe = Recipe(chosen=TrainingNotes.read(Path(inputs["model_run"].uri)).chosen, growth=growth)
        config = json.loads(steps["train"]["custom_config"]) | {"recipe": recipe.model_dump()}
        if config["checkpoint_dir"]:
            config["checkpoint_dir"] += f"/{self.name}"
        self.run_inside(
            stock.TrainerExecutor,
            {"examples": rows, "transform_graph": graph, "base_model": inputs["champion"]},
            {"model": final, "model_run": new_artifact(standard_artifacts.ModelRun, f"{scratch}/run")},
            steps["train"] | {"custom_config": json.dumps(config)},
        )

    def _failure(
        self, inputs: Artifacts, final: types.Artifact, steps: Mapping[str, dict[str, Any]], scratch: str
    ) -> str | None:
        """Why the final model may not be served, if there is a reason."""
        if _model_in(final).plan.classes != _model_in(inputs["model"]).plan.classes:
            return "It would have a class that only eval holds."
        given = {key: inputs[key] for key in ("examples", "screening", "anomalies")}
        given |= {"model": final, "baseline_model": inputs["champion"]}
        made = {
            "evaluation": new_artifact(standard_artifacts.ModelEvaluation, f"{scratch}/evaluation"),
            "blessing": new_artifact(standard_artifacts.ModelBlessing, f"{scratch}/blessing"),
        }
        self.run_inside(evaluator.Executor, given, made, steps["evaluate"] | {"slices": "[]", "learnt_eval": 1})
        evidence, judged = evaluator.evidence_in(given | made), Evaluation.read(inputs["evaluation"].uri)
        # That the champion could not be compared with the judged model is a sign of a fault for this one too.
        measured = evidence.evaluation.measurements.model_copy(update={"absent": judged.measurements.absent})
        verdict = decide(
            replace(evidence, evaluation=evidence.evaluation.model_copy(update={"measurements": measured}))
        )
        return None if verdict.passed else verdict.reasons()[0]


def _model_in(artifact: types.Artifact) -> StoredModel:
    return StoredModel(path_utils.serving_model_dir(artifact.uri))


def _resplit(source: ExampleSet, target: ExampleSet, spec: TableSpec, half_life: str | None) -> None:
    """Writes the same rows without an `eval`. Under a half-life, their ages now count from the newest row."""
    time = spec.split.time if spec.split.by == "time" else None
    for split, becomes in _BECOMES.items():
        for path in source.files(split):
            if not (time and half_life):
                target.add_file(becomes, f"{split}-{Path(path).name}", path)
                continue
            with target.writer(becomes, f"{split}-{Path(path).stem}") as write:
                for table in read_examples(path):
                    ages = (spec.newest_time or 0) - times_of(typed(table, [spec[time]]), time)
                    write(table.drop([RECENCY]).append_column(RECENCY, recency(ages, half_life)))
    target.write_spec(spec)


class FinalFit(base_beam_component.BaseBeamComponent):
    """Repeats the `steps` Slots, Trainer and Evaluator, with their own settings, on all the rows.

    They run inside this one step, since a TFX graph cannot skip steps on every runner. Of `channels`, it takes those
    that it needs, by the names of `_INPUTS`.
    """

    SPEC_CLASS = _Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)

    def __init__(self, steps: Sequence[Any], half_life: str | None, channels: Mapping[str, types.BaseChannel]) -> None:
        spec = _Spec(
            steps=json.dumps({step.executor_spec.executor_class.name: step.exec_properties for step in steps}),
            half_life=half_life,
            final_model=types.Channel(type=standard_artifacts.Model),
            **{key: channels[key] for key in _INPUTS},
        )
        super().__init__(spec=spec)
