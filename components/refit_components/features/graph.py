"""The transform from raw tensors to slots. Training runs it, and tf.Transform and each export trace it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.data.values.convert import WEIGHT_SUFFIX
from refit_components.features.cleaned import IdTable, bounded_time_parts, cleaned_numbers, list_items
from refit_components.features.cleaning import MISSING, IdEntries
from refit_components.features.parsing import trimmed
from refit_components.features.plan import SlotPlan, Vocabularies, slot_names
from refit_components.features.preprocessing import Preprocessing
from refit_components.features.text import terms
from refit_models.slots import SlotTensors


class SlotGraph(tf.Module):
    """Makes the named slots, or all. It holds no vocabulary and runs no op for any other."""

    def __init__(
        self, plan: SlotPlan, vocabularies: Vocabularies, folder: Path, slots: Collection[str] | None = None
    ) -> None:
        """`folder` is the one that holds the plan."""
        super().__init__()
        wanted = frozenset(plan.layout.names if slots is None else slots)
        self._wanted, self._dense, self._last_day = wanted, frozenset(plan.layout.dense), plan.last_days.get
        self._sources = tuple(column for column in plan.slot_columns if wanted.intersection(slot_names(column)))
        self._preprocessing = None if plan.derived is None else Preprocessing(folder, plan)
        self.columns = self._sources if plan.derived is None else tuple(plan.features)
        """The raw columns that it needs."""
        self._tables = [
            IdTable(IdEntries.of(column, vocabularies[column.name].to_pylist()))
            if column.name in vocabularies
            else None
            for column in self._sources
        ]

    def __call__(self, inputs: Mapping[str, tf.Tensor], rows: Any) -> SlotTensors:
        """`inputs` are by column name, in the form that `slots.inputs` describes."""
        slots = SlotTensors(rows, {}, {}, {})
        if self._preprocessing is not None:
            inputs = self._preprocessing(inputs)
        for column, table in zip(self._sources, self._tables, strict=True):
            raw, name = inputs[column.name], column.name
            if table is not None:
                ids, weights = _ids(raw, column, table)
                if weights is None:
                    slots.sparse_ints[name] = ids
                else:
                    slots.sparse_floats[name] = (ids, weights)
            elif column.type == "number" and name not in self._dense:
                values = cleaned_numbers(raw, column)[:, None]
                where = tf.where(~tf.math.is_nan(values))
                shape = tf.shape(values, tf.int64)
                stored = tf.SparseTensor(where, tf.gather_nd(values, where), shape)
                slots.sparse_floats[name] = (tf.SparseTensor(where, where[:, 1], shape), stored)
            elif column.type == "number":
                slots.dense[name] = cleaned_numbers(raw, column)
            else:
                parts = (
                    bounded_time_parts(raw, column, self._last_day(name))
                    if column.type == "timestamp"
                    else cleaned_numbers(raw, column)
                )
                for index, slot in enumerate(slot_names(column)):
                    if slot in self._wanted:
                        slots.dense[slot] = parts[:, index]
        return slots


def _ids(raw: tf.Tensor, column: Column, table: IdTable) -> tuple[tf.SparseTensor, tf.SparseTensor | None]:
    if column.type == "category":
        ids = table.lookup(trimmed(raw))[:, None]
        where = tf.where(ids != MISSING)
        return tf.SparseTensor(where, tf.gather_nd(ids, where), tf.shape(ids, tf.int64)), None

    if column.type == "text":
        found = terms(raw, column)
        ids = found.with_values(table.lookup(found.values))
        return tf.ragged.boolean_mask(ids, ids != MISSING).to_sparse(), None

    items = list_items(raw, column)
    texts = items.values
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
