"""The StatisticsGen of Refit's own pipeline: summaries of the columns, written as TFDV's statistics."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0 import statistics_pb2
from tfx import components
from tfx.dsl.components.base import executor_spec
from tfx.types import artifact_utils

from refit_components.data.examples import ExampleSet, row_groups
from refit_components.data.summaries import ColumnSummary, Numbers, Texts, merge
from refit_components.data.values.cells import joined
from refit_components.plan import STATISTICS_FILE
from refit_components.runtime.executor import Artifacts, Step
from refit_components.runtime.stages import Each, Tasks
from refit_components.runtime.storage import Store

_BUCKETS, _TOP_VALUES, _RANKED_VALUES = 10, 20, 1000  # TFDV's defaults


class Executor(Step):
    """The stock executor takes many times as long, and it hands its workers the artifacts' own paths."""

    name, in_place = "statistics", True

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        files = list(map(self.workers.sent, ExampleSet(inputs["examples"].uri).files("train")))
        with self.workers.receiving(outputs["statistics"].uri) as folder:
            stage = Each("ComputeStatistics", _Statistics.tasks, _Statistics.write, merge)
            self.workers.run(_Statistics(files, folder), [stage])
        outputs["statistics"].split_names = artifact_utils.encode_split_names(["train"])


class StatisticsGen(components.StatisticsGen):
    """Of the split `train` alone."""

    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)


@dataclass(frozen=True)
class _Statistics:
    files: list[str]
    folder: str

    def tasks(self) -> Tasks:
        return Tasks(_of_file, self.files)

    def write(self, columns: dict[str, ColumnSummary]) -> None:
        Store(self.folder).write(f"Split-train/{STATISTICS_FILE}", statistics_of(columns).SerializeToString())


def _of_file(path: str) -> dict[str, ColumnSummary]:
    return merge(summarize(table) for table in row_groups(path))


def summarize(table: pa.Table) -> dict[str, ColumnSummary]:
    return {
        name: ColumnSummary.of(joined(cells)) for name, cells in zip(table.column_names, table.columns, strict=True)
    }


def statistics_of(columns: dict[str, ColumnSummary]) -> Any:
    """A `DatasetFeatureStatisticsList`."""
    statistics = statistics_pb2.DatasetFeatureStatisticsList()
    dataset = statistics.datasets.add()
    for name, column in columns.items():
        dataset.num_examples, feature = column.rows, dataset.features.add(path={"step": [name]})
        if isinstance(column.items, Numbers):
            feature.type = feature.INT if pa.types.is_integer(column.item_type) else feature.FLOAT
            _write_common(feature.num_stats.common_stats, column)
            _write_numbers(feature.num_stats, column.items)
        else:
            feature.type = feature.STRING
            _write_common(feature.string_stats.common_stats, column)
            _write_texts(feature.string_stats, column.items)
    return statistics


def _write_common(target: Any, column: ColumnSummary) -> None:
    sizes = column.sizes
    target.num_non_missing, target.num_missing = sizes.finite, column.rows - sizes.finite
    if sizes.finite:
        target.min_num_values, target.max_num_values = int(sizes.least), int(sizes.most)
        target.avg_num_values, target.tot_num_values = sizes.mean, round(sizes.mean * sizes.finite)
        _write_deciles(target.num_values_histogram, sizes)


def _write_numbers(target: Any, numbers: Numbers) -> None:
    if not len(numbers.points):
        return
    target.mean, target.std_dev = numbers.mean, np.sqrt(numbers.squares / max(numbers.finite, 1))
    target.min, target.max, target.num_zeros = numbers.least, numbers.most, numbers.zeros
    (target.median,) = numbers.quantiles(np.array([0.5]))
    values = np.concatenate([[numbers.least], numbers.points, [numbers.most]])
    finite = values[np.isfinite(values)]
    edges = np.linspace(finite[0], finite[-1], _BUCKETS + 1) if len(finite) and finite[0] < finite[-1] else np.zeros(2)
    edges[0], edges[-1] = numbers.least, numbers.most
    _write_buckets(target.histograms.add(num_nan=numbers.nans), numbers, edges)
    _write_deciles(target.histograms.add(num_nan=numbers.nans), numbers)


def _write_deciles(histogram: Any, numbers: Numbers) -> None:
    histogram.type = histogram.QUANTILES
    _write_buckets(histogram, numbers, numbers.quantiles(np.linspace(0, 1, _BUCKETS + 1)))


def _write_buckets(histogram: Any, numbers: Numbers, edges: np.ndarray) -> None:
    """A bucket includes its upper end, and those that share one share its values."""
    ends, places, sharing = np.unique(edges[1:], return_inverse=True, return_counts=True)
    counts = (np.diff(numbers.up_to(ends), prepend=0) / sharing)[places]
    for low, high, count in zip(edges[:-1].tolist(), edges[1:].tolist(), counts.tolist(), strict=True):
        histogram.buckets.add(low_value=low, high_value=high, sample_count=count)


def _write_texts(target: Any, texts: Texts) -> None:
    if not len(texts.values):
        return
    target.unique, target.avg_length = texts.distinct.Estimate(), texts.length / target.common_stats.tot_num_values
    ranked = zip(texts.values[:_RANKED_VALUES].to_pylist(), texts.counts.tolist(), strict=False)
    for rank, (value, count) in enumerate(ranked):
        target.rank_histogram.buckets.add(low_rank=rank, high_rank=rank, label=value.decode(), sample_count=count)
        if rank < _TOP_VALUES:
            target.top_values.add(value=value.decode(), frequency=count)
