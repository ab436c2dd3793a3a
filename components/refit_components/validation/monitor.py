"""Holds the rows that a model answers against the statistics of its training data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.spec import Column
from refit_components.data.values.cells import is_list, shown
from refit_components.data.values.convert import WEIGHT_SUFFIX
from refit_components.validation.comparison import Deciles
from refit_components.validation.config import Check, ChecksConfig

ROWS_FOR_SHARES = 200
"""Below this, samples of the same source differ by more than the limits."""


@dataclass(frozen=True)
class CommonValues:
    """A category's commonest values, with their shares."""

    values: pa.Array
    shares: np.ndarray

    def counts(self, cells: pa.Array) -> np.ndarray:
        """Of each value, and last of all the others."""
        places = pc.index_in(cells, self.values).fill_null(len(self.values))
        return np.bincount(places.to_numpy(), minlength=len(self.values) + 1)

    def distance(self, counts: np.ndarray) -> float:
        """As in the nightly check, the largest change in a share."""
        return float(np.abs(counts[:-1] / counts.sum() - self.shares).max())


@dataclass(frozen=True)
class Baseline:
    """One column of the training data."""

    gaps: float
    bins: Deciles | CommonValues | None = None


def baselines(statistics: bytes, columns: Sequence[Column]) -> dict[str, Baseline]:
    """From StatisticsGen's file."""
    from tensorflow_metadata.proto.v0 import statistics_pb2

    types, found = {column.name: column.type for column in columns}, {}
    for dataset in statistics_pb2.DatasetFeatureStatisticsList.FromString(statistics).datasets:
        for feature in dataset.features:
            name, side = feature.path.step[0], feature.WhichOneof("stats")
            if name not in types or not side:
                continue
            present = getattr(feature, side).common_stats.num_non_missing
            gaps, ranks = 1 - present / dataset.num_examples, feature.string_stats.rank_histogram.buckets
            if types[name] == "number":
                found[name] = Baseline(gaps, Deciles.of(feature.num_stats))
            elif types[name] == "category" and ranks:
                shares = np.array([one.sample_count for one in ranks]) / present
                found[name] = Baseline(gaps, CommonValues(pa.array([one.label for one in ranks]), shares))
            else:
                found[name] = Baseline(gaps)
    return found


@dataclass
class ColumnCounts:
    """They add up over batches, in any order."""

    rows: int = 0
    gaps: int = 0
    values: int = 0
    """Cells with a value, or the items of lists."""
    unseen: int = 0
    example: str | None = None
    """An unseen value."""
    bins: np.ndarray | int = 0

    def add(self, other: ColumnCounts) -> None:
        self.rows, self.gaps = self.rows + other.rows, self.gaps + other.gaps
        self.values, self.unseen = self.values + other.values, self.unseen + other.unseen
        self.example, self.bins = self.example or other.example, self.bins + other.bins


@dataclass
class InputMonitor:
    columns: Sequence[Column]
    baselines: Mapping[str, Baseline]
    limits: ChecksConfig
    counts: dict[str, ColumnCounts] = field(default_factory=dict)

    def emptied(self) -> InputMonitor:
        return InputMonitor(self.columns, self.baselines, self.limits)

    def observe(self, table: pa.Table, vocabularies: Mapping[str, pa.Array]) -> dict[str, ColumnCounts]:
        """Adds typed rows, and returns their own counts."""
        counts = {
            column.name: self._count(table[column.name].combine_chunks(), column, vocabularies.get(column.name))
            for column in self.columns
        }
        self.merge(counts)
        return counts

    def merge(self, counts: Mapping[str, ColumnCounts]) -> None:
        for name, more in counts.items():
            self.counts.setdefault(name, ColumnCounts()).add(more)

    def _count(self, cells: pa.Array, column: Column, vocabulary: pa.Array | None) -> ColumnCounts:
        values = cells.flatten() if is_list(cells) else cells.drop_null()
        counts = ColumnCounts(len(cells), cells.null_count, len(values))
        if vocabulary is not None and len(values) and column.type != "text":  # whose vocabulary is of terms
            ids = pc.replace_substring_regex(values, WEIGHT_SUFFIX, "") if column.type == "weighted" else values
            # Arrow hashes the set for each call, so the set is the smaller side.
            known = pc.filter(vocabulary, pc.is_in(vocabulary, ids)) if len(vocabulary) > len(ids) else vocabulary
            unseen = pc.filter(ids, pc.invert(pc.is_in(ids, known)))
            counts.unseen, counts.example = len(unseen), unseen[0].as_py() if len(unseen) else None
        if (baseline := self.baselines.get(column.name)) and baseline.bins:
            counts.bins = baseline.bins.counts(values)
        return counts

    def drift(self) -> dict[str, float]:
        """Of each number and category that has had enough values."""
        return {
            name: baseline.bins.distance(np.asarray(counts.bins))
            for name, counts in self.counts.items()
            if (baseline := self.baselines.get(name)) and baseline.bins and counts.values >= ROWS_FOR_SHARES
        }

    def findings(self) -> Iterator[tuple[str, Check, str]]:
        """A column, what is odd about it, and a sentence that says so."""
        drift = self.drift()
        for name, counts in self.counts.items():
            if 2 * counts.unseen > counts.values:
                share = f"{counts.unseen:,} of {counts.values:,}, such as {shown(counts.example)}"
                yield name, "new_categories", f"Most values of {name!r} are new to the model ({share})."
            elif drift.get(name, 0) > self.limits.drift:
                distance = f"{drift[name]:.2f}; checks.drift allows {self.limits.drift:g}"
                yield name, "drift", f"{name!r} has drifted from the model's training data by {distance}."
            usual = self.baselines[name].gaps if name in self.baselines else 1
            if counts.rows >= ROWS_FOR_SHARES and counts.gaps / counts.rows > usual + self.limits.gaps:
                shares = f"{counts.gaps / counts.rows:.0%} of rows, against {usual:.0%} in the model's training data"
                yield name, "gaps", f"{name!r} is missing in {shares}."
