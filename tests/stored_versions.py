"""Versions in a registry, made without training anything."""

import json
import uuid

from refit_components.data.spec import SplitRule
from refit_components.gate.evidence import Anomaly, CheckResults, Evaluation
from refit_components.training_notes import TrainingNotes
from refit_pipelines.registry import actions
from refit_pipelines.registry.events import Version
from tests.gate.evidence import measurements, night

MODEL_FILES = ("saved_model.pb", "variables/variables.index")


def estimates(loss):
    """Of a candidate with this loss, a champion and a baseline."""
    return measurements(loss, champion=0.35).estimates


def add_version(
    registry,
    status="promoted",
    loss=0.3,
    *,
    figures=(),
    slices=(),
    drift=None,
    reasons=("It deserves to be rejected.",),
    **fields,
):
    """Returns its record. Each of its model's files holds the run's id."""
    run = uuid.uuid4().hex
    measured = measurements(loss, champion=0.35, slices=slices)
    files = dict.fromkeys((f"saved_model/{name}" for name in MODEL_FILES), run) | {
        "evaluation/evaluation.json": Evaluation(measurements=measured).model_dump_json(),
        "training/training.json": TrainingNotes(warm=False, chosen={}, figures=figures).model_dump_json(),
        "checks.json": CheckResults(drift=drift or {}, drift_limit=0.15).model_dump_json(),
        "job.json": json.dumps({"job": {"name": registry.job}, "files": []}),
    }
    for name, text in files.items():
        registry.store.create(f"versions/{run}/{name}", text.encode())
    defaults = {
        "run": run,
        "kind": "gbdt",
        "beat": registry.state().champion,
        "metrics": {"log_loss": loss},
        "rows": {"train": 8000, "validation": 1000, "eval": 1000},
        "seconds": {"total": 9.0, "ingest": 1.0, "train": 4.0},
        "split": SplitRule(by="files"),
        "fingerprint": run,
        "recipe": run,
        "libraries": {},
    }
    anomalies = [Anomaly(check="gaps", message=text, fails=True) for text in reasons if status == "rejected"]
    checks, version = CheckResults(drift_limit=0.15, anomalies=anomalies), Version(**defaults | fields)
    evidence = night(measurements(0.35, champion=0.35), checks=checks, champion_version=version.beat)
    state = actions.add_version(registry, version, evidence, forced=False)
    return registry.record(state, next(number for number, found in state.versions.items() if found.run == run))
