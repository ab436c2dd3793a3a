"""Versions in a registry, made without training anything."""

import json
import uuid

from refit_components.data.spec import SplitRule
from refit_components.gate.evidence import Estimate, Evaluation, Gap, Measurements, Verdict
from refit_components.training_notes import TrainingNotes
from refit_components.validation.config import CheckResults
from refit_pipelines.registry import actions
from refit_pipelines.registry.events import Version

MODEL_FILES = ("saved_model.pb", "variables/variables.index")


def estimates(loss):
    """Of a candidate with this loss, a champion and a baseline."""
    return {
        model: {"log_loss": Estimate(value=value, low=value and value - 0.01, high=value and value + 0.01)}
        for model, value in (("candidate", loss), ("champion", 0.35), ("baseline", 0.7))
    }


def add_version(registry, status="promoted", loss=0.3, *, figures=(), slices=(), drift=None, **fields):
    """Returns its record. Each of its model's files holds the run's id."""
    run = uuid.uuid4().hex
    measured = Measurements(
        higher_is_better={"log_loss": False},
        baseline="the class priors",
        units=1000,
        groups=1000,
        estimates=estimates(loss),
        gaps={"champion": Gap(low=loss - 0.355, high=loss - 0.345)} if loss else {},
        slices=slices,
    )
    verdict = Verdict(passed=status == "promoted", reasons=(f"It deserved to be {status}.",), anchors=False)
    files = dict.fromkeys((f"saved_model/{name}" for name in MODEL_FILES), run) | {
        "evaluation/evaluation.json": Evaluation(measurements=measured, verdict=verdict).model_dump_json(),
        "training/training.json": TrainingNotes(warm=False, chosen={}, figures=figures).model_dump_json(),
        "checks.json": CheckResults(drift=drift or {}, drift_limit=0.15).model_dump_json(),
        "job.json": json.dumps({"job": {"name": registry.job}, "files": []}),
    }
    for name, text in files.items():
        registry.store.create(f"versions/{run}/{name}", text.encode())
    defaults = {
        "run": run,
        "kind": "gbdt",
        "status": status,
        "reasons": verdict.reasons,
        "beat": registry.state().champion,
        "metrics": {"log_loss": loss},
        "rows": {"train": 8000, "validation": 1000, "eval": 1000},
        "seconds": {"total": 9.0, "ingest": 1.0, "train": 4.0},
        "split": SplitRule(by="files"),
        "fingerprint": run,
        "recipe": run,
        "libraries": {},
    }
    state = actions.add_version(registry, Version(**defaults | fields), forced=False)
    return registry.record(state, next(number for number, found in state.versions.items() if found.run == run))
