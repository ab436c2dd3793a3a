"""The Checks component."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from tensorflow_metadata.proto.v0 import anomalies_pb2, statistics_pb2
from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from refit_components.data.examples import ExampleSet
from refit_components.data.spec import TableSpec
from refit_components.gate.evidence import NEWEST_ROWS, SCREENING
from refit_components.plan import STATISTICS_FILE, RunPlan
from refit_components.runtime import progress
from refit_components.runtime.executor import Artifacts, Step
from refit_components.validation.checks import compare_row_counts, find_leaks, strengths
from refit_components.validation.comparison import ColumnMeasure, class_shares, measure_classes, measure_columns
from refit_components.validation.config import CHECKS_FILE, Anomaly, CheckResults, ChecksConfig

_PLACES = {"train": "", "eval": "In data.eval: "}


class _Spec(types.ComponentSpec):
    PARAMETERS: ClassVar = {"config": ExecutionParameter(type=str)}
    INPUTS: ClassVar = {
        "plan": ChannelParameter(type=standard_artifacts.ExternalArtifact),
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "statistics": ChannelParameter(type=standard_artifacts.ExampleStatistics),
    }
    OUTPUTS: ClassVar = {"anomalies": ChannelParameter(type=standard_artifacts.ExampleAnomalies)}


class Executor(Step):
    name = "checks"

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        config, plan = ChecksConfig.model_validate_json(settings["config"]), RunPlan.read(inputs["plan"].uri)
        examples, stored = ExampleSet(inputs["examples"].uri), Path(inputs["plan"].uri)
        spec, folder = examples.spec, Path(outputs["anomalies"].uri)
        assert spec
        results = before = CheckResults(drift_limit=config.drift)
        if (stored / CHECKS_FILE).exists() and not plan.edits.retargeted:
            before = CheckResults.read(stored)
        # With no champion, the newest rows are held to the training rows.
        statistics = stored if plan.pinned else Path(inputs["statistics"].uri, "Split-train")
        earlier = statistics_pb2.DatasetFeatureStatisticsList.FromString((statistics / STATISTICS_FILE).read_bytes())
        source, names = "the champion" if plan.pinned else "the training rows", _comparable(spec, plan.pinned or spec)
        samples = _newest_rows(examples, spec)
        measures = {
            split: list(measure_columns(config, rows.select(names), earlier, source)) for split, rows in samples.items()
        }

        found = [*compare_row_counts(config, spec, plan.pinned), *([("stale", plan.stale)] if plan.stale else [])]
        anomalies = [Anomaly(check=check, message=text, fails=check in config.fail_on) for check, text in found]
        if spec.label and "train" in samples:
            results = _of_labels(results, spec, samples["train"], before)
            if spec.task != "regression":
                measures["train"] += measure_classes(spec.label, results, before)
            if plan.pinned and not plan.edits.retargeted:
                leaks = find_leaks(spec.label, results.strengths, before.strengths, plan.pinned.features)
                anomalies += [Anomaly(check="leak", message=text, fails=True) for text in leaks]

        excesses = {}
        for split, measured in measures.items():
            for one in filter(lambda one: one.message, measured):
                excesses[key := f"{split} {one.check} {one.column}"] = one.value
                fails = one.check in config.fail_on and plan.pinned is not None
                if fails or one.value > 2 * before.excesses.get(key, 0):
                    anomalies.append(Anomaly(check=one.check, message=f"{_PLACES[split]}{one.message}", fails=fails))
        for anomaly in anomalies:
            progress.warn(anomaly.message)

        of_train = measures.get("train", []) if plan.pinned else []
        drift = {one.column: one.value for one in of_train if one.check == "drift" and one.column in names}
        results.model_copy(update={"anomalies": tuple(anomalies), "drift": drift, "excesses": excesses}).write(folder)
        if plan.pinned:
            _write_for_tfdv(of_train, folder / "Split-train")
            outputs["anomalies"].split_names = '["train"]'


def _newest_rows(examples: ExampleSet, spec: TableSpec) -> dict[str, pa.Table]:
    newest = ExampleSet(f"{examples.location}/{SCREENING}/{NEWEST_ROWS}")
    return {split: pa.concat_tables(newest.tables(split, spec.columns)) for split in _PLACES if newest.files(split)}


def _comparable(spec: TableSpec, earlier: TableSpec) -> list[str]:
    """Dates and sentences are new every night, and a weighted list's items are stored with their weights."""
    return [
        name
        for name in filter(None, (*spec.features, spec.label))
        if name in earlier and earlier[name].type == spec[name].type not in ("timestamp", "text", "weighted")
    ]


def _of_labels(results: CheckResults, spec: TableSpec, rows: pa.Table, before: CheckResults) -> CheckResults:
    """A sample with too few of the rarer class leaves the features' strengths as they were."""
    label = spec.label or ""
    if spec[label].type not in ("number", "category"):  # Slots refuses it
        return results
    shares = class_shares(rows[label].combine_chunks())
    is_quantity = spec[label].type == "number" and (spec.task == "regression" or not 0 < len(shares) <= 20)
    found = before.strengths | strengths(rows, spec.features, label, is_quantity)
    return results.model_copy(update={"class_shares": shares, "class_rows": len(rows), "strengths": found})


def _write_for_tfdv(measures: Iterable[ColumnMeasure], folder: Path) -> None:
    """So that the artifact opens in TFX's own viewers."""
    anomalies = anomalies_pb2.Anomalies()
    for one in filter(lambda one: one.message, measures):
        info = anomalies.anomaly_info[one.column]
        info.path.step[:] = [one.column]
        info.severity, info.short_description, info.description = info.WARNING, one.check, one.message
        info.reason.add(short_description=one.check, description=one.message)
    folder.mkdir(exist_ok=True)
    (folder / "SchemaDiff.pb").write_bytes(anomalies.SerializeToString())


class Checks(base_beam_component.BaseBeamComponent):
    """Compares the newest rows with the statistics of the champion's training data, which the plan holds."""

    SPEC_CLASS = _Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)

    def __init__(
        self, plan: types.BaseChannel, examples: types.BaseChannel, statistics: types.BaseChannel, config: ChecksConfig
    ) -> None:
        anomalies = types.Channel(type=standard_artifacts.ExampleAnomalies)
        spec = _Spec(
            plan=plan, examples=examples, statistics=statistics, config=config.model_dump_json(), anomalies=anomalies
        )
        super().__init__(spec=spec)
