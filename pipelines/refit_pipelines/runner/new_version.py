"""What a finished run adds to the registry: its files, and the record of its verdict."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfx.utils import path_utils

from refit_components.evaluation.blame import with_blame
from refit_components.evaluation.objections import with_checks
from refit_components.evaluation.serving_check import SERVING_CHECK
from refit_components.gate.evidence import SCREENING, Evaluation, Screening, Verdict
from refit_components.gate.spans import SpanVerdict
from refit_components.plan import SCHEMA_FILE, STATISTICS_FILE, RunPlan
from refit_components.runtime.progress import StepLog
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel
from refit_components.training_notes import TrainingNotes
from refit_components.validation.config import CHECKS_FILE, CheckResults
from refit_pipelines.job.config import Job
from refit_pipelines.registry.actions import OWN_NUMBER
from refit_pipelines.registry.events import Version
from refit_pipelines.registry.registry import EVALUATION, JOB_FILE, JUDGED_MODEL, MODEL
from refit_pipelines.report.stored import import_drawing

_ACCEPT = f"If this change is real, `refit promote JOB --version {OWN_NUMBER} --reason TEXT` accepts it."
_NO_STEP = "The pipeline has no step `final-fit`, so the served model has not learnt eval. Compile it again."


def reasons_of(verdict: Verdict) -> tuple[str, ...]:
    return (*verdict.reasons, *([_ACCEPT] if verdict.needs_a_person else []))


class NewVersion:
    def __init__(self, job: Job, plan: RunPlan, uris: Mapping[str, str]) -> None:
        """`uris` are those of Commit's inputs. All but the examples are local."""
        artifacts = {key: Path(uri) for key, uri in uris.items() if key != "examples"}
        self._job, self._plan, self._artifacts = job, plan, artifacts
        self._evaluation = Evaluation.read(artifacts["evaluation"])
        self.verdict = with_checks(self._evaluation, CheckResults.read(artifacts["anomalies"]))
        # A run that an older Refit began has no screening.
        self._screening = Screening.read(f"{uris['examples']}/{SCREENING}")
        models = [
            StoredModel(path_utils.serving_model_dir(str(artifacts[key])))
            for key in ("model", "final_model")
            if key in artifacts
        ]
        self._judged, self.served = models[0], models[-1] if models[-1].exists else models[0]
        # A rejected version too, as a person may yet promote it.
        self.verdict = self.verdict.overruled(*SERVING_CHECK.objections(self.served.location, import_drawing))
        self._spans: tuple[SpanVerdict, ...] = ()
        if self._screening:
            self._spans, self.verdict = with_blame(self._screening, self.verdict, self._evaluation.measurements)

    def store(self, store: Store, folder: str) -> None:
        artifacts, screening = self._artifacts, self._screening
        sources = {
            MODEL: self.served.path,
            STATISTICS_FILE: artifacts["statistics"] / "Split-train" / STATISTICS_FILE,
            SCHEMA_FILE: artifacts["schema"] / SCHEMA_FILE,
            CHECKS_FILE: artifacts["anomalies"] / CHECKS_FILE,
            EVALUATION: artifacts["evaluation"],
            "training": artifacts["model_run"],
        }
        if self.served is not self._judged:
            sources[JUDGED_MODEL] = self._judged.path
        for name, source in sources.items():
            store.upload(source, f"{folder}/{name}")
        files = [
            file.model_dump(include={"path", "targets", "split", "digest"})
            | ({"used": False} if screening and file.path not in screening.used_files else {})
            for file in self._plan.files
        ]
        store.create(
            f"{folder}/{JOB_FILE}", json.dumps({"job": self._job.resolved(), "files": files}, indent=1).encode()
        )

    def record(self, logs: Sequence[StepLog], started: float) -> Version:
        job, plan, verdict, measured = self._job, self._plan, self.verdict, self._evaluation.measurements
        notes, table = TrainingNotes.read(self._artifacts["model_run"]), self._judged.plan.table
        warnings = [*plan.warnings, *(warning for log in logs for warning in log.warnings)]
        if job.has_final_fit and "final_model" not in self._artifacts:
            warnings.append(_NO_STEP)
        return Version(
            run=plan.run,
            kind=job.model.kind,
            status="promoted" if verdict.passed else "rejected",
            reasons=verdict.reasons if plan.trial else reasons_of(verdict),
            beat=plan.champion,
            anchors=verdict.anchors,
            parent=plan.champion if notes.warm else None,
            metrics=measured.candidate_metrics,
            rows=table.rows,
            seconds={"total": round(time.time() - started, 2), **{log.name: round(log.seconds, 2) for log in logs}},
            warnings=tuple(dict.fromkeys(warnings)),
            chosen=notes.chosen,
            facts=self._evaluation.facts,
            split=table.split,
            fingerprint=plan.fingerprint,
            recipe=plan.recipe,
            libraries=plan.libraries,
            spans=self._spans,
            newest_data=self._screening and self._screening.newest_data,
            changed=plan.edits.keys,
            gated=tuple(dict.fromkeys([measured.primary, *job.gate])),
            final_fit=self.served is not self._judged,
        )
