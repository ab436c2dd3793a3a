"""Raw tensors with the job's missing markers, replacements and spellings applied, as numbers, texts and ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.features.cleaning import IdEntries, number_replacements, text_replacements
from refit_components.features.parsing import substituted, time_parts, trimmed
from refit_components.features.plan import TIME_PARTS, slot_names

_ABSENT = -2


class IdTable(tf.Module):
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


def cleaned_numbers(raw: tf.Tensor, column: Column) -> tf.Tensor:
    values = raw
    for old, new in number_replacements(column).items():
        values = tf.where(raw == old, new, values)
    return values


def list_items(raw: tf.Tensor, column: Column) -> tf.RaggedTensor:
    """Trimmed. The reader cleans a whole cell before it cuts it up."""
    if not (separator := column.separator):
        items = tf.RaggedTensor.from_tensor(raw)
    else:
        cleaning = text_replacements(column)
        if whole := {old: new for old, new in cleaning.items() if separator in old or separator in new}:
            raw = substituted(trimmed(raw), whole)
        items = tf.strings.split(raw, separator)
    return items.with_values(trimmed(items.values))


def bounded_time_parts(raw: tf.Tensor, column: Column, last_day: float | None) -> tf.Tensor:
    parts = time_parts(raw, column)
    if last_day is None:
        return parts
    limits = np.array([last_day if part == "days" else np.inf for part in TIME_PARTS], np.float32)
    return tf.where(parts > limits, limits, parts)


class CleanedColumns(tf.Module):
    """What a `preprocessing_fn` gets: a list is ragged, a timestamp comes with its parts, and the rest is dense."""

    def __init__(self, columns: Sequence[Column], last_days: Mapping[str, float | None]) -> None:
        super().__init__()
        self._columns, self._last_day = tuple(columns), dict(last_days).get
        self._spellings = [
            IdTable(IdEntries.of(column, list(column.spellings))) if column.spellings else None for column in columns
        ]

    def __call__(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, Any]:
        cleaned: dict[str, Any] = {}
        for column, spellings in zip(self._columns, self._spellings, strict=True):
            raw, name = inputs[column.name], column.name
            if column.type in ("number", "vector"):
                cleaned[name] = cleaned_numbers(raw, column)
            elif column.type in ("list", "weighted"):
                items = list_items(raw, column)
                items = items.with_values(substituted(items.values, text_replacements(column)))
                cleaned[name] = tf.ragged.boolean_mask(items, items != "")
            else:
                cleaned[name] = substituted(trimmed(raw), text_replacements(column))
            if spellings is not None:
                ids = spellings.lookup(trimmed(raw))
                usual = tf.gather(list(column.spellings), tf.clip_by_value(ids, 0, len(column.spellings) - 1))
                cleaned[name] = tf.where((ids >= 0) & (ids < len(column.spellings)), usual, cleaned[name])
            if column.type == "timestamp":
                parts = bounded_time_parts(raw, column, self._last_day(name))
                cleaned |= dict(zip(slot_names(column), tf.unstack(parts, len(TIME_PARTS), 1), strict=True))
        return cleaned
