"""The StatisticsGen of Refit's own pipeline: TFDV's generators, run a file at a time on the workers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tfx import components
from tfx.dsl.components.base import executor_spec
from tfx.types import artifact_utils

from refit_components.compat.tfdv import generators, statistics_of
from refit_components.data.examples import ExampleSet, row_groups
from refit_components.plan import STATISTICS_FILE
from refit_components.runtime.executor import Artifacts, Step
from refit_components.runtime.stages import Each, Tasks
from refit_components.runtime.storage import Store


class Executor(Step):
    """The stock executor gives the same, but on one core, and it hands its workers the artifacts' own paths."""

    name, in_place = "statistics", True

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        files = list(map(self.workers.sent, ExampleSet(inputs["examples"].uri).files("train")))
        with self.workers.receiving(outputs["statistics"].uri) as folder:
            stage = Each("ComputeStatistics", _Statistics.tasks, _Statistics.write, _merge)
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

    def write(self, sums: list[Any]) -> None:
        Store(self.folder).write(f"Split-train/{STATISTICS_FILE}", statistics_of(sums).SerializeToString())


def _of_file(path: str) -> list[Any]:
    sums = _merge([])
    for table in row_groups(path):
        for batch in table.to_batches():
            sums = [generator.add_input(own, batch) for generator, own in zip(generators(), sums, strict=True)]
    return [generator.compact(own) for generator, own in zip(generators(), sums, strict=True)]


def _merge(parts: Iterable[list[Any]]) -> list[Any]:
    empty = [generator.create_accumulator() for generator in generators()]
    by_generator = zip(generators(), empty, *parts, strict=True)
    return [generator.merge_accumulators(sums) for generator, *sums in by_generator]
