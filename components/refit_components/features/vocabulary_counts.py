"""Counts values with Arrow. One pass gives every vocabulary, where tf.Transform's analyzers take seconds for each."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from refit_components.data.examples import read_examples, typed, typed_cells
from refit_components.data.spec import Column, TableSpec
from refit_components.data.values.cells import as_lists, as_text, is_list
from refit_components.data.values.convert import WEIGHT_SUFFIX
from refit_components.data.values.distinct import decoded, is_encoded
from refit_components.features import text
from refit_components.features.inputs import by_column, failure_reason, string_tensor
from refit_components.features.labels import MAX_CLASSES
from refit_components.features.plan import SlotPlan
from refit_components.features.preprocessing import Preprocessing
from refit_components.runtime.storage import local_copy
from refit_models.core.errors import InputError

HELD_OUT = ("eval", "test")


@dataclass
class VocabularyCounts:
    counts: dict[str, pa.Table] = field(default_factory=dict)
    """For each categorical feature, its `values` and their `counts`."""
    gaps: set[str] = field(default_factory=set)
    labels: dict[bool, set[str]] = field(default_factory=dict)
    """Distinct labels by whether they are held out, up to one more than MAX_CLASSES."""
    rows: int = 0

    def vocabularies(self, columns: Sequence[Column], limit: int) -> dict[str, pa.Array]:
        categorical = (column for column in columns if column.type in ("category", "list", "weighted", "text"))
        return {column.name: self._vocabulary(column, limit) for column in categorical}

    def _vocabulary(self, column: Column, limit: int) -> pa.Array:
        """The most frequent values first, and ties by value, so that ids are repeatable."""
        if column.name not in self.counts:
            return pa.array([], pa.string())
        ordered = self.counts[column.name].sort_by([("counts", "descending"), ("values", "ascending")])
        if column.type == "text":
            limit = min(limit, text.MOST_TERMS, int((ordered["counts"].to_numpy() >= text.LEAST_COUNT).sum()))
        return ordered["values"][:limit].combine_chunks()


def merge(parts: Iterable[VocabularyCounts]) -> VocabularyCounts:
    total, tables = VocabularyCounts(), collections.defaultdict(list)
    for part in parts:
        total.gaps |= part.gaps
        total.rows += part.rows
        for name, table in part.counts.items():
            tables[name].append(table)
        for held_out, labels in part.labels.items():
            total.labels[held_out] = set(sorted(labels.union(total.labels.get(held_out, ())))[: MAX_CLASSES + 1])
    for name, found in tables.items():
        summed = pa.concat_tables(found).group_by("values").aggregate([("counts", "sum")])
        total.counts[name] = pa.table({"values": summed["values"], "counts": summed["counts_sum"]})
    return total


def count_file(spec: TableSpec, vocabulary_from_eval: bool, source: tuple[str, str]) -> VocabularyCounts:
    split, path = source
    held_out = split in HELD_OUT
    features = spec.features if vocabulary_from_eval or not held_out else ()
    columns = [column for column in spec.columns if column.name in (*features, spec.label)]
    tables = read_examples(path, [column.name for column in columns])
    return merge(_count(table, columns, spec.label, held_out) for table in tables)


def count_derived(plan: SlotPlan, folder: str, path: str) -> VocabularyCounts:
    """Of the outputs of the preprocessing graph. `folder` is the one that holds the plan."""
    owner = VocabularyCounts()
    preprocessing = Preprocessing(local_copy(folder, owner), plan)

    def derived(table: pa.Table) -> pa.Table:
        try:
            outputs = preprocessing(by_column(typed(table, plan.features), plan.features))
        except tf.errors.InvalidArgumentError as error:
            raise InputError(f"The preprocessing failed on the training rows: {failure_reason(error)}") from None
        return pa.table({name: _as_cells(values.numpy()) for name, values in outputs.items()})

    tables = read_examples(path, plan.table.features)
    return merge(_count(derived(table), plan.slot_columns, None, False) for table in tables)


def _as_cells(values: np.ndarray) -> pa.Array:
    flat = pa.array(values.ravel(), pa.string() if values.dtype == object else None, from_pandas=values.ndim == 1)
    return flat if values.ndim == 1 else as_lists(flat, np.full(len(values), values.shape[1]))


def _count(table: pa.Table, columns: Sequence[Column], label: str | None, held_out: bool) -> VocabularyCounts:
    found = VocabularyCounts(rows=0 if held_out else len(table))
    for column, cells in zip(columns, typed_cells(table, columns).values(), strict=True):
        if column.name == label:
            found.labels[held_out] = set(as_text(decoded(cells.drop_null().unique())[: MAX_CLASSES + 1]).to_pylist())
        elif column.type == "category" and is_encoded(cells):
            counts = np.bincount(cells.indices.drop_null().to_numpy(), minlength=len(cells.dictionary))
            found.counts[column.name] = pa.table({"values": cells.dictionary, "counts": counts})
        elif column.type in ("category", "list", "weighted"):
            values = cells.flatten() if is_list(cells) else cells.drop_null()
            if column.type == "weighted":
                values = pc.replace_substring_regex(values, WEIGHT_SUFFIX, "")
            counts = values.value_counts()
            found.counts[column.name] = pa.table({"values": counts.field(0), "counts": counts.field(1)})
        elif column.type == "text":
            terms, _, repeats = tf.unique_with_counts(text.terms(string_tensor(cells), column).values, tf.int64)
            found.counts[column.name] = pa.table(
                {"values": pa.array(terms.numpy(), pa.string()), "counts": repeats.numpy()}
            )
        elif cells.null_count:
            found.gaps.add(column.name)
    return found
