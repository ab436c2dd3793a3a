"""The transform from raw tensors to slots. tf.Transform traces it for training, and each export traces it again."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.data.values.convert import WEIGHT_SUFFIX
from refit_components.slots.cleaning import MISSING, IdEntries, number_replacements, text_replacements
from refit_components.slots.parsing import substituted, time_parts, trimmed
from refit_components.slots.plan import TIME_PARTS, SlotPlan, Vocabularies, slot_names
from refit_components.slots.text import terms
from refit_models.slots import SlotTensors

_ABSENT = -2


class SlotGraph(tf.Module):
    """Makes the named slots, or all. It holds no vocabulary and runs no op for any other."""

    def __init__(self, plan: SlotPlan, vocabularies: Vocabularies, slots: Collection[str] | None = None) -> None:
        super().__init__()
        wanted = frozenset(plan.layout.names if slots is None else slots)
        self._wanted, self._dense = wanted, frozenset(plan.layout.dense)
        self._time, self._last_day = plan.table.split.time, plan.last_day
        self.columns = tuple(column for column in plan.features if wanted.intersection(slot_names(column)))
        """The raw columns that it needs."""
        self._tables = [
            _IdTable(IdEntries.of(column, vocabularies[column.name].to_pylist()))
            if column.name in vocabularies
            else None
            for column in self.columns
        ]

    def __call__(self, inputs: Mapping[str, tf.Tensor], rows: Any) -> SlotTensors:
        """`inputs` are by column name, in the form that `slots.inputs` describes."""
        slots = SlotTensors(rows, {}, {}, {})
        for column, table in zip(self.columns, self._tables, strict=True):
            raw, name = inputs[column.name], column.name
            if table is not None:
                ids, weights = _ids(raw, column, table)
                if weights is None:
                    slots.sparse_ints[name] = ids
                else:
                    slots.sparse_floats[name] = (ids, weights)
            elif column.type == "number" and name not in self._dense:
                values = _numbers(raw, column)[:, None]
                where = tf.where(~tf.math.is_nan(values))
                shape = tf.shape(values, tf.int64)
                stored = tf.SparseTensor(where, tf.gather_nd(values, where), shape)
                slots.sparse_floats[name] = (tf.SparseTensor(where, where[:, 1], shape), stored)
            elif column.type == "number":
                slots.dense[name] = _numbers(raw, column)
            else:
                parts = self._time_parts(raw, column) if column.type == "timestamp" else _numbers(raw, column)
                for index, slot in enumerate(slot_names(column)):
                    if slot in self._wanted:
                        slots.dense[slot] = parts[:, index]
        return slots

    def _time_parts(self, raw: tf.Tensor, column: Column) -> tf.Tensor:
        parts = time_parts(raw, column)
        if column.name != self._time or self._last_day is None:
            return parts
        limits = np.array([self._last_day if part == "days" else np.inf for part in TIME_PARTS], np.float32)
        return tf.where(parts > limits, limits, parts)


class _IdTable(tf.Module):
    """From trimmed text to ids."""

    def __init__(self, entries: IdEntries) -> None:
        super().__init__()
        self._folded = _hash_table(entries.folded, entries.unseen)
        self._exact = _hash_table(entries.exact, _ABSENT if entries.folded else entries.unseen)

    def lookup(self, texts: tf.Tensor) -> tf.Tensor:
        if self._folded is None:
            return self._exact.lookup(texts)
        folded = self._folded.lookup(tf.strings.lower(texts))
        if self._exact is None:
            return folded
        exact = self._exact.lookup(texts)
        return tf.where(exact == _ABSENT, folded, exact)


def _hash_table(ids: Mapping[str, int], default: int) -> Any:
    if not ids:
        return None
    entries = tf.lookup.KeyValueTensorInitializer(list(ids), np.fromiter(ids.values(), np.int64), tf.string, tf.int64)
    return tf.lookup.StaticHashTable(entries, default)


def _numbers(raw: tf.Tensor, column: Column) -> tf.Tensor:
    values = raw
    for old, new in number_replacements(column).items():
        values = tf.where(raw == old, new, values)
    return values


def _ids(raw: tf.Tensor, column: Column, table: _IdTable) -> tuple[tf.SparseTensor, tf.SparseTensor | None]:
    if column.type == "category":
        ids = table.lookup(trimmed(raw))[:, None]
        where = tf.where(ids != MISSING)
        return tf.SparseTensor(where, tf.gather_nd(ids, where), tf.shape(ids, tf.int64)), None

    if column.type == "text":
        found = terms(raw, column)
        ids = found.with_values(table.lookup(found.values))
        return tf.ragged.boolean_mask(ids, ids != MISSING).to_sparse(), None

    if separator := column.separator:  # the reader cleans a whole cell before it cuts it up
        cleaning = text_replacements(column)
        if whole := {old: new for old, new in cleaning.items() if separator in old or separator in new}:
            raw = substituted(trimmed(raw), whole)
    items = tf.strings.split(raw, column.separator) if column.separator else tf.RaggedTensor.from_tensor(raw)
    texts = trimmed(items.values)
    ids = table.lookup(tf.strings.regex_replace(texts, WEIGHT_SUFFIX, "") if column.type == "weighted" else texts)
    kept = ids != MISSING
    rows = tf.RaggedTensor.from_value_rowids(ids[kept], items.value_rowids()[kept], items.nrows(), validate=False)
    sparse = rows.to_sparse()
    if column.type == "list":
        return sparse, None
    pattern = f"(?s)^.*{WEIGHT_SUFFIX}"
    written = tf.where(
        tf.strings.regex_full_match(texts, pattern), tf.strings.regex_replace(texts, pattern, r"\1"), "1"
    )
    weights = tf.cast(tf.strings.to_number(written[kept], tf.float64), tf.float32)  # rounded as Arrow rounds
    return sparse, sparse.with_values(weights)
