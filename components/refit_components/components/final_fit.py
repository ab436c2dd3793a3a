"""The FinalFit component: once a candidate has passed, the same recipe is fitted on all the rows."""

from __future__ import annotations

import contextlib
import json
import pkgutil
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.utils import path_utils

from refit_components.data.examples import ExampleSet, read_examples, typed
from refit_components.data.spec import RECENCY, TableSpec
from refit_components.data.splits import recency
from refit_components.data.values.dates import unix_seconds
from refit_components.evaluation.evaluate import evaluate
from refit_components.evaluation.objections import with_checks, with_memory
from refit_components.evaluation.scoring import evaluator_for
from refit_components.features.stages import build_slots
from refit_components.gate.evidence import SCREENING, Evaluation, Screening, Stretch
from refit_components.gate.rules import FEW_UNITS, GateRule
from refit_components.plan import REFERENCE, RunPlan
from refit_components.runtime import progress
from refit_components.runtime.executor import Artifacts, Step
from refit_components.runtime.launcher import WorkerArguments
from refit_components.runtime.storage import Store, is_url
from refit_components.stored_model import StoredModel
from refit_components.training import Recipe
from refit_components.training_notes import TrainingNotes
from refit_components.validation.config import CheckResults
from refit_components.validation.reference import Reference
from refit_models.core.errors import InputError

_INPUTS = {
    "plan": standard_artifacts.ExternalArtifact,
    "examples": standard_artifacts.Examples,
    "champion": standard_artifacts.Model,
    "anomalies": standard_artifacts.ExampleAnomalies,
    "model": standard_artifacts.Model,
    "model_run": standard_artifacts.ModelRun,
    "evaluation": standard_artifacts.ModelEvaluation,
}
_BECOMES = {"train": "train", "validation": "train", "eval": "validation"}


class _Spec(types.ComponentSpec):
    PARAMETERS: ClassVar = {
        "run_fn": ExecutionParameter(type=str),
        "custom_config": ExecutionParameter(type=str),
        "gate": ExecutionParameter(type=str),
        "half_life": ExecutionParameter(type=str, optional=True),
    }
    INPUTS: ClassVar = {key: ChannelParameter(type=kind) for key, kind in _INPUTS.items()}
    OUTPUTS: ClassVar = {"final_model": ChannelParameter(type=standard_artifacts.Model)}


class Executor(Step):
    """Its output is empty unless the twin is to be served.

    It starts no pipeline on a remote runner: it reads every row here anyway, to train.
    """

    name = "final-fit"

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        uris = {key: artifact.uri for key, artifact in inputs.items()}
        judged, checks = Evaluation.read(Path(uris["evaluation"])), CheckResults.read(Path(uris["anomalies"]))
        if RunPlan.read(uris["plan"]).trial or not with_checks(judged, checks).passed:
            progress.advance(1, 1, "not needed")
            return
        screening = Screening.read(f"{uris['examples']}/{SCREENING}") or Screening()
        for span in (one.span for one in screening.unproven if one.span in screening.spans):
            subject = f"the span {span.name}" if span.name else "the new rows"
            progress.warn(f"The served model does not learn {subject} until a judged one has: {span.reason}.")
        twin = _model_in(outputs["final_model"].uri)
        with self._scratch(uris["examples"]) as scratch:
            try:
                # Whatever these steps have to say, they said when the candidate was made.
                with progress.muted():
                    if not self._fit(uris, settings, screening, twin, scratch):
                        return
                    failure = self._failed_floor(uris, settings, twin, judged, checks, scratch)
            except InputError as error:
                failure = str(error)
        if failure:
            shutil.rmtree(twin.path, ignore_errors=True)
            progress.warn(f"The final fit is not served, so the served model has not learnt eval. {failure}")

    @contextlib.contextmanager
    def _scratch(self, examples: str) -> Iterator[str]:
        """In the bucket, if the examples are."""
        in_bucket = is_url(examples)
        folder = self.workers.new_folder() if in_bucket else tempfile.mkdtemp(prefix="refit-final-fit-")
        try:
            yield folder
        finally:
            Store(folder).remove()

    def _fit(
        self, uris: Mapping[str, str], settings: dict[str, Any], screening: Screening, twin: StoredModel, scratch: str
    ) -> bool:
        """False if `eval` has nothing to teach."""
        judged = _model_in(uris["model"])
        plan, graph, slots = judged.plan, f"{scratch}/graph", f"{scratch}/slots"
        spec = plan.table
        unlearnt = ("eval",) if judged.config.learns_validation else ("validation", "eval")
        unproven = dict.fromkeys(unlearnt, screening.unproven)
        files, withheld = _gather(uris["examples"], spec, settings.get("half_life"), unproven, f"{scratch}/raw")
        if withheld["eval"] and spec.rows["eval"] - withheld["eval"] < FEW_UNITS:
            return False
        build_slots(plan.model, spec, files, graph, slots, self.workers.on_this_machine(), learns_eval=True)

        growth = (sum(spec.rows.values()) - withheld.total()) / (spec.rows["train"] + spec.rows["validation"])
        recipe = Recipe(chosen=TrainingNotes.read(Path(uris["model_run"])).chosen, growth=growth)
        custom_config = json.loads(settings["custom_config"]) | {"recipe": recipe.model_dump()}
        if custom_config["checkpoint_dir"]:
            custom_config["checkpoint_dir"] += f"/{self.name}"
        arguments = WorkerArguments(
            run_fn=settings["run_fn"],
            train_files=[f"{slots}/Split-train/*"],
            eval_files=[f"{slots}/Split-validation/*"],
            transform_graph_path=graph,
            base_model=_model_in(uris["champion"]).location,
            serving_model_dir=twin.location,
            model_run_dir=f"{scratch}/run",
            custom_config=custom_config,
        )
        pkgutil.resolve_name(arguments.run_fn)(arguments)
        return True

    def _failed_floor(
        self,
        uris: Mapping[str, str],
        settings: dict[str, Any],
        twin: StoredModel,
        judged: Evaluation,
        checks: CheckResults,
        scratch: str,
    ) -> str | None:
        """The twin has learnt `eval`, so it meets no rival there: only the baseline, the limits and the reference."""
        if twin.plan.classes != _model_in(uris["model"]).plan.classes:
            return "It would have a class that only eval holds."
        rules = {name: GateRule.model_validate(rule) for name, rule in json.loads(settings["gate"]).items()}
        slices = list(dict.fromkeys(name for rule in rules.values() for name in rule.slices))
        evaluator = evaluator_for(twin.config, ExampleSet(uris["examples"]), StoredModel(twin.location))
        evaluation = evaluate(evaluator, {}, rules, slices, scratch, self.workers.on_this_machine())
        champion, screening = _model_in(uris["champion"]), Screening.read(f"{uris['examples']}/{SCREENING}")
        if champion.exists and screening:
            evaluation = with_memory(
                evaluation, evaluator, champion, Reference(f"{uris['champion']}/{REFERENCE}"), screening
            )
        verdict = with_checks(evaluation.model_copy(update={"doubts": judged.doubts}), checks)
        return None if verdict.passed else verdict.reasons[0]


def _model_in(artifact: str) -> StoredModel:
    return StoredModel(path_utils.serving_model_dir(artifact))


def _gather(
    source: str, spec: TableSpec, half_life: str | None, unproven: Mapping[str, Sequence[Stretch]], target: str
) -> tuple[list[tuple[str, str]], Counter[str]]:
    """The files of the same rows without an `eval`, and a count of the unproven ones that it withholds from each split.

    Under a half-life, the rows' ages now count from the newest row. Files that change are written to `target`.
    """
    files: list[tuple[str, str]] = []
    withheld: Counter[str] = Counter()
    time = spec.split.time if spec.split.by == "time" else None
    for split, becomes in _BECOMES.items():
        stretches = unproven.get(split, ())
        if not (time and (half_life or stretches)):
            files += [(becomes, path) for path in ExampleSet(source).files(split)]
            continue
        for path in ExampleSet(source).files(split):
            with ExampleSet(target).writer(split, Path(path).stem) as write:
                for table in read_examples(path):
                    times = unix_seconds(typed(table, [spec[time]]).column(0).combine_chunks())
                    kept = np.ones(len(table), bool)
                    for stretch in stretches:
                        kept &= (times < stretch.start) | (times > stretch.end)
                    withheld[split] += int((~kept).sum())
                    ages = (spec.newest_time or 0) - times
                    weighed = (
                        table.drop([RECENCY]).append_column(RECENCY, recency(ages, half_life)) if half_life else table
                    )
                    write(weighed.filter(kept))
        files += [(becomes, path) for path in ExampleSet(target).files(split)]
    return files, withheld


class FinalFit(base_beam_component.BaseBeamComponent):
    """`run_fn` and `custom_config` are the Trainer's. The inputs are named as Commit's."""

    SPEC_CLASS = _Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)

    def __init__(
        self,
        run_fn: str,
        custom_config: Mapping[str, Any],
        gate: Mapping[str, GateRule],
        half_life: str | None,
        inputs: Mapping[str, types.BaseChannel],
    ) -> None:
        spec = _Spec(
            run_fn=run_fn,
            custom_config=json.dumps(custom_config),
            gate=json.dumps({name: rule.model_dump() for name, rule in gate.items()}),
            half_life=half_life,
            final_model=types.Channel(type=standard_artifacts.Model),
            **{key: inputs[key] for key in _INPUTS},
        )
        super().__init__(spec=spec)
