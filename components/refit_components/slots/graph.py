"""The transform from raw tensors to slots. tf.Transform traces it for training, and each export traces it again."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.data.values.cells import numeric_markers
from refit_components.data.values.convert import WEIGHT_SUFFIX
from refit_components.data.values.id_spellings import accent_forms
from refit_components.slots.plan import SlotPlan, Vocabularies, slot_names
from refit_models.slots import SlotTensors

_MISSING = -1
_ISO = r"^(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d))?.*)?$"


class SlotGraph(tf.Module):
    """Makes the named slots, or all. It holds no vocabulary and runs no op for any other."""

    def __init__(self, plan: SlotPlan, vocabularies: Vocabularies, slots: Collection[str] | None = None) -> None:
        super().__init__()
        wanted = frozenset(plan.layout.names if slots is None else slots)
        self._wanted, self._dense = wanted, frozenset(plan.layout.dense)
        self.columns = tuple(column for column in plan.features if wanted.intersection(slot_names(column)))
        """The raw columns that it needs."""
        self._tables = [
            _id_table(column, vocabularies[column.name].to_pylist()) if column.name in vocabularies else None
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
                parts = _time_parts(raw) if column.type == "timestamp" else _numbers(raw, column)
                for index, slot in enumerate(slot_names(column)):
                    if slot in self._wanted:
                        slots.dense[slot] = parts[:, index]
        return slots


def _id_table(column: Column, values: list[str]) -> tf.lookup.StaticHashTable:
    """Missing markers and replacements are entries too, so that serving reads a raw value as training did."""

    def key(value: str) -> bytes:
        return value.encode().lower() if column.spellings else value.encode()

    ids = dict.fromkeys(map(key, ("", *column.missing)), _MISSING)
    if column.spellings:
        ids |= {key(form): index for index, value in enumerate(values) for form in accent_forms(value)}
    ids |= {key(value): index for index, value in reversed(list(enumerate(values)))}
    ids |= {key(old): ids.get(key(new), len(values)) for old, new in column.replace.items()}
    entries = tf.lookup.KeyValueTensorInitializer(list(ids), np.fromiter(ids.values(), np.int64), tf.string, tf.int64)
    return tf.lookup.StaticHashTable(entries, default_value=len(values))


def _numbers(raw: tf.Tensor, column: Column) -> tf.Tensor:
    for old, new in column.replace.items():
        for number in numeric_markers([old]):
            raw = tf.where(raw == number, next(iter(numeric_markers([new])), np.nan), raw)
    for marker in numeric_markers(column.missing):
        raw = tf.where(raw == marker, np.nan, raw)
    return raw


def _ids(raw: tf.Tensor, column: Column, table: Any) -> tuple[tf.SparseTensor, tf.SparseTensor | None]:
    def look_up(texts: tf.Tensor) -> tf.Tensor:
        return table.lookup(tf.strings.lower(texts) if column.spellings else texts)

    if column.type == "category":
        ids = look_up(tf.strings.strip(raw))[:, None]
        where = tf.where(ids != _MISSING)
        return tf.SparseTensor(where, tf.gather_nd(ids, where), tf.shape(ids, tf.int64)), None

    items = tf.strings.split(raw, column.separator) if column.separator else tf.RaggedTensor.from_tensor(raw)
    texts = tf.strings.strip(items.values)
    ids = look_up(tf.strings.regex_replace(texts, WEIGHT_SUFFIX, "") if column.type == "weighted" else texts)
    kept = ids != _MISSING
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


def _time_parts(raw: tf.Tensor) -> tf.Tensor:
    """`[rows, TIME_PARTS]`: days since 1970, month, day, weekday (Monday is 0) and hour. NaN unless ISO 8601."""
    text = tf.strings.strip(raw)
    valid = tf.strings.regex_full_match(text, _ISO)
    fields = tf.strings.regex_replace(tf.where(valid, text, "1970-01-01"), _ISO, r"\1 \2 \3 0\4 0\5 0\6")
    numbers = tf.reshape(tf.strings.to_number(tf.strings.split(fields, " ").values, tf.float64), [-1, 6])
    year, month, day, hour, minute, second = tf.unstack(numbers, axis=1)
    # In a year that starts in March, the leap day comes last and month lengths repeat every five months.
    years, months = year - tf.cast(month <= 2, tf.float64), (month + 9) % 12
    days = 365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 + day - 719469
    hours = hour + minute / 60 + second / 3600
    parts = tf.cast(tf.stack([days + hours / 24, month, day, (days + 3) % 7, hours], axis=1), tf.float32)
    return tf.where(valid[:, None], parts, np.nan)
