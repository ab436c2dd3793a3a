"""Has the workers score the split `eval` with some models.

Each worker scores batches with every model, and adds the statistics up by slice and by hashed group of keys. The
bootstrap then resamples the groups, so its cost does not grow with the data.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import pkgutil
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy import sparse

from refit_components.data.examples import ExampleSet, read_examples, typed
from refit_components.data.hashes import hash_keys, hash_text, mix
from refit_components.data.reader import cells_of
from refit_components.data.spec import KEY, Column, TableSpec
from refit_components.data.values.cells import as_text, firsts
from refit_components.evaluation.kind_evaluator import KindEvaluator, ScoreFn, Scores
from refit_components.kind import ModelConfig, kind_named
from refit_components.runtime import progress
from refit_components.runtime.stages import Each, Tasks, Workers, add_counts
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel, failing_closed
from refit_models.core.errors import InputError
from refit_models.metrics.resampling import GROUPS, group_sums

UNITS = "units"
MISSING_SLICE = "(missing)"
_EXCUSES: dict[str, type[Exception]] = {"champion": InputError, "anchor": Exception}
"""What a stored version may raise and only be left out. The gate then decides whether the job excuses a champion."""
_LOADING = threading.Lock()
_ROWS_IN_A_PARTITION = 250_000
_MAX_SLICE_VALUES = 50
Slices = tuple[tuple[Column, tuple[str, ...]], ...]
"""Columns, each with its values."""


@dataclass
class Accumulator:
    """The sums of every model's statistics. Those of two batches add up."""

    sums: dict[tuple[str, str], sparse.csr_matrix] = field(default_factory=dict)
    """By model and statistic. Row `s * GROUPS + g` is group g of slice s, and slice 0 is all of `eval`."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why a stored version could not score."""


def merge(parts: Iterable[Accumulator]) -> Accumulator:
    total = Accumulator()
    for part in parts:
        total.failures |= part.failures
        for key, sums in part.sums.items():
            total.sums[key] = total.sums[key] + sums if key in total.sums else sums
    return total


def slice_values(table: pa.Table, column: Column) -> pa.Array:
    """Each row's slice in a column, as text."""
    return as_text(typed(table, [column]).column(0).combine_chunks()).fill_null(MISSING_SLICE)


@dataclass(frozen=True)
class Scoring:
    """A worker's part: from a file or a partition of `eval` to an accumulator."""

    evaluator: KindEvaluator
    models: Mapping[str, StoredModel]
    slices: Slices
    """Each column with its values; they are numbered from 1 in this order."""
    outputs: str
    partitions: int = 1
    _scorers: dict[str, ScoreFn] = field(default_factory=dict)

    def _scorer(self, role: str) -> ScoreFn:
        with _LOADING:
            if role not in self._scorers:
                model = self.models.get(role)
                self._scorers[role] = self.evaluator.scorer(model) if model else self.evaluator.baseline()
            return self._scorers[role]

    def score_file(self, path: str) -> Accumulator:
        name = Path(path).name.partition(".")[0]
        return merge(self._score(table, f"{name}-{index:05d}") for index, table in enumerate(read_examples(path)))

    def partition(self, path: str) -> Iterator[tuple[int, tuple[str, pa.Table]]]:
        """Cuts a file so that all the rows of a unit meet on one worker."""
        names = list(dict.fromkeys(column.name for column in self._columns))
        for index, stored in enumerate(read_examples(path, names)):
            table = typed(stored, self._columns)
            numbers = self._keys(table) % np.uint64(self.partitions)
            for number in np.unique(numbers):
                # Pickling a filtered table sends just its rows.
                yield int(number), (f"{Path(path).name}-{index:05d}-{number}", table.filter(numbers == number))

    def score_partition(self, shards: Iterable[tuple[str, pa.Table]]) -> Accumulator:
        names, tables = zip(*sorted(shards, key=lambda shard: shard[0]), strict=True)
        return self._score(
            pa.concat_tables(tables).combine_chunks(), hashlib.sha256(names[0].encode()).hexdigest()[:16]
        )

    @property
    def _columns(self) -> list[Column]:
        return [*self.evaluator.columns(), *(column for column, _ in self.slices)]

    def _keys(self, table: pa.Table) -> np.ndarray:
        if self.evaluator.unit:
            return hash_text(as_text(cells_of(table, self.evaluator.unit)))
        if KEY in table.column_names:
            return firsts(cells_of(table, KEY)).to_numpy().view(np.uint64)
        return hash_keys(table, self.evaluator.spec.columns)

    def _score(self, table: pa.Table, name: str) -> Accumulator:
        columns = typed(table, self.evaluator.columns())
        stored = {name: table[name] for name in table.column_names}
        table = pa.table(stored | {name: columns[name] for name in columns.column_names})
        accumulator, scores = Accumulator(), {"baseline": self._scorer("baseline")(table)}
        for role in self.models:
            with failing_closed() if role == "champion" else contextlib.nullcontext():
                try:
                    scores[role] = self._scorer(role)(table)
                except _EXCUSES.get(role, ()) as error:
                    accumulator.failures[role] = (str(error).strip() or repr(error)).splitlines()[0][:300]

        units, cells = self._cells(table, scores["candidate"])
        count = GROUPS * (1 + sum(len(values) for _, values in self.slices))
        accumulator.sums[UNITS, UNITS] = group_sums(np.ones(units.max(initial=-1) + 1), units, cells, count)
        for role, found in scores.items():
            accumulator.sums |= {(role, key): group_sums(sums, units, cells, count) for key, sums in found.sums.items()}
        kept = {
            f"{role}.{key}": found.outputs[key]
            for role, found in scores.items()
            if found.outputs is not None
            for key in found.outputs.column_names
        }
        if kept:
            with Store(self.outputs).replacing(f"{name}.parquet") as path:
                pq.write_table(pa.table(kept), path)
        return accumulator

    def _cells(self, table: pa.Table, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a unit and a row of the accumulator that it adds to."""
        rows = np.arange(len(table)) if scores.rows is None else scores.rows
        # Mixed again, because the keys of one split are those that agree modulo 100.
        groups = (mix(self._keys(table)[rows]) % np.uint64(GROUPS)).astype(np.int64)
        units, cells, first = [np.arange(len(rows))], [groups], 1
        for column, values in self.slices:
            found = (
                pc.index_in(slice_values(table, column), pa.array(values, pa.string())).fill_null(-1).to_numpy()[rows]
            )
            units.append(np.flatnonzero(found >= 0))
            cells.append(((first + found.astype(np.int64)) * GROUPS + groups)[found >= 0])
            first += len(values)
        return np.concatenate(units), np.concatenate(cells)


def evaluator_for(
    config: ModelConfig, examples: ExampleSet, candidate: StoredModel, spec: TableSpec | None = None
) -> KindEvaluator:
    """The evaluator of the config's kind. `spec` is for the examples of a stock component, which have none."""
    make = pkgutil.resolve_name(kind_named(config.kind).evaluator)
    evaluator: KindEvaluator = make(config, examples, spec or examples.spec, candidate)
    return evaluator


@dataclass
class Scored:
    """The state of the stages, and in the end their result: the `total`, and the `slices` that it has."""

    evaluator: KindEvaluator
    models: Mapping[str, StoredModel]
    outputs: str
    sliced: Sequence[Column]
    slices: Slices
    total: Accumulator = field(default_factory=Accumulator)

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
        scoring = Scoring(evaluator, self.models, self.slices, self.outputs, partitions)
        if evaluator.unit:
            return Tasks(scoring.score_partition, files, cut=scoring.partition)
        return Tasks(scoring.score_file, files)

    def keep(self, total: Accumulator) -> None:
        self.total = total


def score_examples(
    evaluator: KindEvaluator,
    models: Mapping[str, StoredModel],
    outputs: str | Path,
    workers: Workers,
    sliced: Sequence[Column] = (),
    slices: Slices = (),
) -> Scored:
    """Scores `eval` with each model and the baseline. `outputs` is a folder for what they said, if the kind keeps that.

    The frequent values of the columns `sliced` become slices, before those that are given.
    """
    stages = [Each("Score", Scored.scores, Scored.keep, merge, regroups=bool(evaluator.unit))]
    if sliced:
        stages.insert(0, Each("CountSlices", Scored.counts, Scored.choose_slices, add_counts))
    with workers.receiving(outputs) as kept:
        return workers.run(Scored(evaluator, models, kept, sliced, slices), stages)


def _count_values(columns: Sequence[Column], path: str) -> collections.Counter[tuple[str, str]]:
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for table in read_examples(path, [column.name for column in columns]):
        for column in columns:
            found = slice_values(table, column).value_counts()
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
    numeric = column.type == "number" and MISSING_SLICE not in values
    return tuple(sorted(values, key=float if numeric else str))
