"""Has the workers score the split `eval` with some models."""

from __future__ import annotations

import collections
import functools
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from refit_components.data.examples import ExampleSet, read_examples
from refit_components.data.spec import Column, TableSpec
from refit_components.evaluation import accumulator
from refit_components.evaluation.kind_evaluator import KindEvaluator
from refit_components.kind import ModelConfig, kind_named
from refit_components.runtime import progress
from refit_components.runtime.stages import Each, Tasks, add_counts
from refit_components.runtime.workers import Workers
from refit_components.stored_model import StoredModel

_ROWS_IN_A_PARTITION = 250_000
_MAX_SLICE_VALUES = 50
Slices = tuple[tuple[Column, tuple[str, ...]], ...]
"""Columns, each with its values."""


def evaluator_for(
    config: ModelConfig, examples: ExampleSet, candidate: StoredModel, spec: TableSpec | None = None
) -> KindEvaluator:
    """`spec` is for the examples of a stock component."""
    make = pkgutil.resolve_name(kind_named(config.kind).evaluator)
    evaluator: KindEvaluator = make(config, examples, spec or examples.spec, candidate)
    return evaluator


@dataclass
class Scored:
    """The state of the stages."""

    evaluator: KindEvaluator
    models: Mapping[str, StoredModel]
    outputs: str
    sliced: Sequence[Column]
    slices: Slices
    total: accumulator.Accumulator = field(default_factory=accumulator.Accumulator)

    def counts(self) -> Tasks:
        return Tasks(functools.partial(_count_values, self.sliced), self.evaluator.examples.files("eval"))

    def choose_slices(self, counts: collections.Counter[tuple[str, str]]) -> None:
        self.slices = (*((column, _frequent_values(counts, column)) for column in self.sliced), *self.slices)

    def scores(self) -> Tasks:
        evaluator = self.evaluator
        files, partitions = (
            evaluator.examples.files("eval"),
            1 + evaluator.spec.rows.get("eval", 0) // _ROWS_IN_A_PARTITION,
        )
        scoring = accumulator.Scoring(evaluator, self.models, self.slices, self.outputs, partitions)
        if evaluator.unit:
            return Tasks(scoring.score_partition, files, cut=scoring.partition)
        return Tasks(scoring.score_file, files)

    def keep(self, total: accumulator.Accumulator) -> None:
        self.total = total


def score_examples(
    evaluator: KindEvaluator,
    models: Mapping[str, StoredModel],
    outputs: str | Path,
    workers: Workers,
    sliced: Sequence[Column] = (),
    slices: Slices = (),
) -> Scored:
    """`outputs` is the folder for what the models said, where the kind keeps that.

    The frequent values of the columns `sliced` become slices, before those that are given.
    """
    stages = [Each("Score", Scored.scores, Scored.keep, accumulator.merge, regroups=bool(evaluator.unit))]
    if sliced:
        stages.insert(0, Each("CountSlices", Scored.counts, Scored.choose_slices, add_counts))
    with workers.receiving(outputs) as kept:
        return workers.run(Scored(evaluator, models, kept, sliced, slices), stages)


def _count_values(columns: Sequence[Column], path: str) -> collections.Counter[tuple[str, str]]:
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for table in read_examples(path, [column.name for column in columns]):
        for column in columns:
            found = accumulator.slice_values(table, column).value_counts()
            values = ((column.name, value) for value in found.field(0).to_pylist())
            counts.update(dict(zip(values, found.field(1).to_pylist(), strict=True)))
    return counts


def _frequent_values(of_all: Mapping[tuple[str, str], int], column: Column) -> tuple[str, ...]:
    counts = collections.Counter({value: count for (name, value), count in of_all.items() if name == column.name})
    if len(counts) > _MAX_SLICE_VALUES:
        progress.warn(
            f"{column.name!r} has {len(counts):,} values; only the {_MAX_SLICE_VALUES} most frequent are slices."
        )
    values = [value for value, _ in counts.most_common(_MAX_SLICE_VALUES)]
    numeric = column.type == "number" and accumulator.MISSING_SLICE not in values
    return tuple(sorted(values, key=float if numeric else str))
