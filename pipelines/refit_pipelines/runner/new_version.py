"""What a finished run hands to the registry: a version's files, its description, and the evidence for its verdict."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refit_components.gate.evidence import CHECKS_FILE, CheckResults, Evaluation, Evidence, Screening
from refit_components.plan import SCHEMA_FILE, STATISTICS_FILE, RunPlan
from refit_components.runtime.progress import StepLog
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel
from refit_components.training_notes import TrainingNotes
from refit_components.validation.config import ChecksConfig
from refit_pipelines.job.config import Job
from refit_pipelines.registry import integrity
from refit_pipelines.registry.events import Version
from refit_pipelines.registry.registry import EVALUATION, JOB_FILE, JUDGED_MODEL, MODEL
from refit_pipelines.runner.planning import library_versions, new_run_id

_TRAINING = "training"


@dataclass(frozen=True)
class NewVersion:
    """A version that has no number and no verdict yet. It gets both at the moment when it is logged."""

    version: Version
    evidence: Evidence
    files: Mapping[str, Path]
    """The local file or folder for each name in the version's folder."""
    made_from: Mapping[str, Any]
    """The job and the data files, for `job.json`."""
    forced: bool = False

    def store(self, store: Store, folder: str) -> None:
        store.keep_private(private := f"{folder}/{EVALUATION}")  # it has users' rows
        for name, source in self.files.items():
            store.upload(source, f"{folder}/{name}")
        store.keep_private(private)
        store.create(f"{folder}/{JOB_FILE}", json.dumps(self.made_from, indent=1).encode())


def from_graph(
    job: Job, folder: str, plan: RunPlan, made: Mapping[str, Path], logs: Sequence[StepLog], started: float
) -> NewVersion:
    """The version that Refit's own graph made. `made` has the folders of Commit's inputs, and of the SavedModels."""
    screening, evaluation = Screening.read(made["screening"]), Evaluation.read(made["evaluation"])
    final_fit = "final_model" in made and StoredModel(made["final_model"]).exists
    files = {
        **({MODEL: made["final_model"], JUDGED_MODEL: made["model"]} if final_fit else {MODEL: made["model"]}),
        STATISTICS_FILE: made["statistics"] / "Split-train" / STATISTICS_FILE,
        SCHEMA_FILE: made["schema"] / SCHEMA_FILE,
        CHECKS_FILE: made["anomalies"] / CHECKS_FILE,
        EVALUATION: made["evaluation"],
        _TRAINING: made["model_run"],
    }
    data_files = [
        file.model_dump(include={"path", "targets", "split", "digest"})
        | ({} if file.path in screening.used_files else {"used": False})
        for file in plan.files
    ]
    notes = TrainingNotes.read(made["model_run"])
    version = _described(
        StoredModel(made["model"]),
        evaluation,
        [StepLog("total", time.time() - started, list(plan.warnings)), *logs],
        run=plan.run,
        parent=plan.champion if notes.warm else None,
        chosen=notes.chosen,
        fingerprint=plan.fingerprint,
        recipe=plan.recipe,
        libraries=plan.libraries,
        newest_data=screening.newest_data,
        changed=plan.edits.keys,
        final_fit=final_fit,
    )
    if snapshots := sorted(
        {file.snapshot for own in (plan.files, *plan.logs.values()) for file in own if file.snapshot}
    ):
        version = version.model_copy(update={"facts": version.facts | {"snapshots": snapshots}})
    evidence = Evidence(evaluation, screening, CheckResults.read(made["anomalies"]))
    made_from: dict[str, Any] = {"job": job.resolved(), "files": data_files}
    if plan.logs:  # with the folder, a job that is given by its name finds them
        logs_used = {
            name: [one.model_dump(include={"path", "digest"}) for one in log] for name, log in plan.logs.items()
        }
        made_from |= {"logs": logs_used, "folder": folder}
    return NewVersion(version, evidence, files, made_from, plan.forced)


def from_own_pipeline(name: str, folder: Path, logs: Sequence[StepLog]) -> NewVersion:
    """The version that a user's own pipeline made. `folder` holds its `saved_model` and its `evaluation`."""
    model, evaluation = StoredModel(folder / MODEL), Evaluation.read(folder / EVALUATION)
    # Such a pipeline has no checks and no notes of training, and the report reads both.
    TrainingNotes(warm=False, chosen={}, figures=()).write(folder / _TRAINING)
    CheckResults(drift_limit=ChecksConfig().drift).write(folder)
    version = _described(
        model,
        evaluation,
        [StepLog("total", sum(log.seconds for log in logs)), *logs],
        run=new_run_id(),
        fingerprint=_digest_of(folder),
        recipe=_digest_of(folder / MODEL),
        libraries=library_versions(),
    )
    files = {part: folder / part for part in (MODEL, EVALUATION, _TRAINING, CHECKS_FILE)}
    job = {"name": name, "data": {"train": "examples"}, "model": model.settings}
    return NewVersion(version, Evidence(evaluation), files, {"job": job, "files": []})


def _described(judged: StoredModel, evaluation: Evaluation, logs: Sequence[StepLog], **others: Any) -> Version:
    """A version with all that its model, its evaluation and the steps' logs say of it."""
    measured = evaluation.measurements
    return Version(
        kind=judged.config.kind,
        beat=evaluation.champion_version,
        metrics=measured.candidate_metrics,
        rows=evaluation.rows,
        seconds={log.name: round(log.seconds, 2) for log in logs},
        warnings=tuple(dict.fromkeys(warning for log in logs for warning in log.warnings)),
        facts=evaluation.facts,
        in_service=evaluation.live,
        split=judged.plan.table.split,
        gated=tuple(dict.fromkeys([measured.primary, *evaluation.limits])),
        **others,
    )


def _digest_of(folder: Path) -> str:
    return hashlib.sha256(json.dumps(integrity.digests_of(Store(folder.parent), folder.name)).encode()).hexdigest()
