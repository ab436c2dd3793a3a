"""The kinds of feature. Each is one class, with both its analysis of the training rows and its part of the graph.

To add a kind, write its class here and list it in `FEATURE_TYPES`, name it in `data.config.ColumnType`, and say in
`data.values.convert.CONVERTERS` how its cells are read from a file.
"""

from __future__ import annotations

import abc
import collections
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from refit_components.data.config import ColumnType
from refit_components.data.spec import Column
from refit_components.data.values.cells import is_encoded, is_list
from refit_components.data.values.convert import WEIGHT_SUFFIX
from refit_components.features import ops
from refit_components.features.ops import MISSING, IdEntries, IdTable
from refit_components.features.plan import Vocabularies
from refit_models.core.errors import InputError
from refit_models.slots import SlotLayout, SlotTensors, SparseSlot


@dataclass(frozen=True)
class GraphContext:
    """What the analysis has settled about one column, as the graph needs it."""

    dense: Collection[str] = ()
    """The names of the dense slots that are to be made."""
    table: IdTable | None = None
    """The ids of its vocabulary, if it has one."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """See `SlotPlan.limits`."""


class Feature(abc.ABC):
    """A column on its way to becoming slots. A subclass is a kind of feature."""

    is_float = False
    """Whether its raw tensor holds floats, and not strings."""

    def __init__(self, column: Column) -> None:
        self.column, self.name = column, column.name
        self.dtype = tf.string if not self.is_float else tf.float32 if column.centre is None else tf.float64

    @property
    def is_padded(self) -> bool:
        """Whether its raw tensor has the shape [rows, items], and not [rows]."""
        return False

    def slot_names(self) -> list[str]:
        """Returns the names of the slots that it becomes."""
        return [self.name]

    def layout(self, has_gaps: bool, vocabulary: pa.Array | None) -> SlotLayout:
        """Returns its slots, given what the training rows hold. By default all are dense."""
        return SlotLayout(dense=tuple(self.slot_names()))

    @abc.abstractmethod
    def add_slots(self, raw: tf.Tensor, context: GraphContext, slots: SlotTensors) -> None:
        """Computes its slots from the raw tensor, and puts them into `slots`."""

    def cleaned(self, raw: tf.Tensor, limits: Mapping[str, float]) -> dict[str, Any]:
        """Returns the tensors that a user's `preprocessing_fn` gets for it, by name."""
        clean = ops.cleaned_numbers if self.is_float else ops.cleaned_texts
        return {self.name: clean(raw, self.column)}

    def cleaned_specs(self) -> dict[str, tf.TypeSpec]:
        """Returns the types and shapes of what `cleaned` returns."""
        return {self.name: tf.TensorSpec([None, self.column.width] if self.is_padded else [None], self.dtype)}


class Number(Feature):
    """A quantity. It is a dense slot, or a sparse float if some training row has no value."""

    is_float = True

    def layout(self, has_gaps: bool, vocabulary: pa.Array | None) -> SlotLayout:
        return SlotLayout(sparse_floats=(SparseSlot(name=self.name),)) if has_gaps else SlotLayout(dense=(self.name,))

    def add_slots(self, raw: tf.Tensor, context: GraphContext, slots: SlotTensors) -> None:
        values = ops.cleaned_numbers(raw, self.column)
        if self.column.centre is not None:
            values = tf.cast(values - self.column.centre, tf.float32)
        if self.name in context.dense:
            slots.dense[self.name] = values
            return
        values = values[:, None]
        where, shape = tf.where(~tf.math.is_nan(values)), tf.shape(values, tf.int64)
        # The slot has one dimension, so every id is 0, as is the second index of each place.
        ids = tf.SparseTensor(where, where[:, 1], shape)
        slots.sparse_floats[self.name] = (ids, tf.SparseTensor(where, tf.gather_nd(values, where), shape))


class Vector(Feature):
    """A fixed number of quantities, such as an embedding. Each is a dense slot."""

    is_float = True

    @property
    def is_padded(self) -> bool:
        return True

    def slot_names(self) -> list[str]:
        width = self.column.width or 0
        return [f"{self.name}_{index}" for index in range(width)] if width > 1 else [self.name]

    def add_slots(self, raw: tf.Tensor, context: GraphContext, slots: SlotTensors) -> None:
        _add_dense(ops.cleaned_numbers(raw, self.column), self.slot_names(), context, slots)


class Timestamp(Feature):
    """A date and time. Each of its calendar parts is a dense slot."""

    def slot_names(self) -> list[str]:
        return [f"{self.name}_{part}" for part in ops.TIME_PARTS]

    def add_slots(self, raw: tf.Tensor, context: GraphContext, slots: SlotTensors) -> None:
        _add_dense(self._parts(raw, context.limits), self.slot_names(), context, slots)

    def cleaned(self, raw: tf.Tensor, limits: Mapping[str, float]) -> dict[str, Any]:
        parts = tf.unstack(self._parts(raw, limits), len(ops.TIME_PARTS), 1)
        return super().cleaned(raw, limits) | dict(zip(self.slot_names(), parts, strict=True))

    def cleaned_specs(self) -> dict[str, tf.TypeSpec]:
        return dict.fromkeys(self.slot_names(), tf.TensorSpec([None], tf.float32)) | super().cleaned_specs()

    def _parts(self, raw: tf.Tensor, limits: Mapping[str, float]) -> tf.Tensor:
        """Returns [rows, TIME_PARTS], in which no slot goes higher than its limit."""
        parts = ops.time_parts(raw, self.column)
        if limits.keys().isdisjoint(self.slot_names()):
            return parts
        highest = np.array([limits.get(name, np.inf) for name in self.slot_names()], np.float32)
        return tf.where(parts > highest, highest, parts)  # NaN is never greater, so a gap stays one


def _add_dense(values: tf.Tensor, names: Sequence[str], context: GraphContext, slots: SlotTensors) -> None:
    """Makes a dense slot of each wanted column of `values`, whose shape is [rows, names]."""
    for index, name in enumerate(names):
        if name in context.dense:
            slots.dense[name] = values[:, index]


class IdFeature(Feature):
    """A feature whose values are counted in the training rows, and then numbered by a vocabulary."""

    multivalued = True

    def count(self, cells: pa.Array) -> pa.Table:
        """Returns the distinct `values` in a batch of typed cells, with their `counts`."""
        counted = (cells.flatten() if is_list(cells) else cells.drop_null()).value_counts()
        return pa.table({"values": counted.field(0), "counts": counted.field(1)})

    def vocabulary_size(self, counts: np.ndarray, limit: int) -> int:
        """Returns how many of the commonest values may get an id, given all their counts and the job's limit."""
        return limit

    def id_table(self, vocabulary: list[str]) -> IdTable:
        """Returns the lookup table from raw values to ids."""
        return IdTable(IdEntries.of(self.column, vocabulary))

    def layout(self, has_gaps: bool, vocabulary: pa.Array | None) -> SlotLayout:
        assert vocabulary is not None
        # One more id stands for every value that is not in the vocabulary.
        slot = SparseSlot(name=self.name, size=len(vocabulary) + 1, multivalued=self.multivalued)
        return SlotLayout(sparse_ints=(slot,))


class Category(IdFeature):
    """One id in each row. It is a sparse int."""

    multivalued = False

    def count(self, cells: pa.Array) -> pa.Table:
        if not is_encoded(cells):
            return super().count(cells)
        counts = np.bincount(cells.indices.drop_null().to_numpy(), minlength=len(cells.dictionary))
        return pa.table({"values": cells.dictionary, "counts": counts})

    def add_slots(self, raw: tf.Tensor, context: GraphContext, slots: SlotTensors) -> None:
        assert context.table is not None
        raw = ops.checked_truths(raw, self.column) if self.column.is_boolean else raw
        distinct, places = tf.unique(raw)  # a pattern takes many times as long as a hash
        ids = tf.gather(context.table.lookup(ops.trimmed(distinct)), places)[:, None]
        where = tf.where(ids != MISSING)
        slots.sparse_ints[self.name] = tf.SparseTensor(where, tf.gather_nd(ids, where), tf.shape(ids, tf.int64))


class IdList(IdFeature):
    """Any number of ids in each row, such as `a|b`. It is a sparse int."""

    @property
    def is_padded(self) -> bool:
        return not self.column.separator

    def add_slots(self, raw: tf.Tensor, context: GraphContext, slots: SlotTensors) -> None:
        slots.sparse_ints[self.name], _ = self._lookup(self._items(raw), context)

    def cleaned(self, raw: tf.Tensor, limits: Mapping[str, float]) -> dict[str, Any]:
        items = self._items(raw)
        items = items.with_values(ops.substituted(items.values, ops.text_replacements(self.column)))
        return {self.name: tf.ragged.boolean_mask(items, items != "")}

    def cleaned_specs(self) -> dict[str, tf.TypeSpec]:
        return {self.name: tf.RaggedTensorSpec([None, None], tf.string)}

    def _items(self, raw: tf.Tensor) -> tf.RaggedTensor:
        """Returns the trimmed items of each row, as [rows, (items)]."""
        if not (separator := self.column.separator):
            items = tf.RaggedTensor.from_tensor(raw)
        else:
            # The reader cleans a whole cell before it cuts it up, which matters for a marker such as N/A.
            cleaning = ops.text_replacements(self.column)
            if whole := {old: new for old, new in cleaning.items() if separator in old or separator in new}:
                raw = ops.substituted(ops.trimmed(raw), whole)
            items = tf.strings.split(raw, separator)
        return items.with_values(ops.trimmed(items.values))

    @staticmethod
    def _lookup(items: tf.RaggedTensor, context: GraphContext) -> tuple[tf.SparseTensor, tf.Tensor]:
        """Returns the ids of the items that are not missing, and a flat mask of those items."""
        assert context.table is not None
        ids = context.table.lookup(items.values)
        kept = ids != MISSING
        rows = tf.RaggedTensor.from_value_rowids(ids[kept], items.value_rowids()[kept], items.nrows(), validate=False)
        return rows.to_sparse(), kept


class WeightedList(IdList):
    """Ids with weights, such as `a:0.5|b:2`. It is a sparse float, with a dimension for each id."""

    def count(self, cells: pa.Array) -> pa.Table:
        items = cells.flatten() if is_list(cells) else cells
        return super().count(pc.replace_substring_regex(items, WEIGHT_SUFFIX, ""))

    def layout(self, has_gaps: bool, vocabulary: pa.Array | None) -> SlotLayout:
        return SlotLayout(sparse_floats=super().layout(has_gaps, vocabulary).sparse_ints)

    def add_slots(self, raw: tf.Tensor, context: GraphContext, slots: SlotTensors) -> None:
        items = self._items(raw)
        texts, pattern = self._checked(items), f"(?s)^.*{WEIGHT_SUFFIX}"
        ids, kept = self._lookup(items.with_values(tf.strings.regex_replace(texts, WEIGHT_SUFFIX, "")), context)
        written = tf.where(
            tf.strings.regex_full_match(texts, pattern), tf.strings.regex_replace(texts, pattern, r"\1"), "1"
        )
        weights = tf.cast(tf.strings.to_number(written[kept], tf.float64), tf.float32)  # rounded as Arrow rounds
        slots.sparse_floats[self.name] = (ids, ids.with_values(weights))

    def _checked(self, items: tf.RaggedTensor) -> tf.Tensor:
        """Returns the items, and fails the call for any that is neither a gap nor `id:weight`."""
        cleaned = ops.substituted(items.values, ops.text_replacements(self.column))
        wrong = tf.where(tf.strings.regex_full_match(cleaned, f"(?s).+{WEIGHT_SUFFIX}"), "", cleaned)
        by_row = tf.strings.unsorted_segment_join(wrong, items.value_rowids(), items.nrows())
        is_good = ops.refusing(by_row, by_row == "", self.column, ", where `id:weight` was expected")
        with tf.control_dependencies([is_good]):
            return tf.identity(items.values)


class Text(IdFeature):
    """Running text. It is a sparse int with an id for each term: a word, or two words that follow each other."""

    _MOST_TERMS, _LEAST_COUNT = 50_000, 2
    _UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\pM*)"

    def count(self, cells: pa.Array) -> pa.Table:
        # With the graph's own ops, so that training and serving cannot cut a text differently.
        terms, _, repeats = tf.unique_with_counts(self._terms(ops.string_tensor(cells)).values, tf.int64)
        return pa.table({"values": pa.array(terms.numpy(), pa.string()), "counts": repeats.numpy()})

    def vocabulary_size(self, counts: np.ndarray, limit: int) -> int:
        return min(limit, self._MOST_TERMS, int((counts >= self._LEAST_COUNT).sum()))

    def id_table(self, vocabulary: list[str]) -> IdTable:
        # Cleaning applies to the whole cell and not to its terms, and an unknown term says nothing.
        ids = {"": MISSING} | {term: index for index, term in enumerate(vocabulary)}
        return IdTable(IdEntries(exact=ids, folded={}, unseen=MISSING))

    def add_slots(self, raw: tf.Tensor, context: GraphContext, slots: SlotTensors) -> None:
        assert context.table is not None
        terms = self._terms(raw)
        ids = terms.with_values(context.table.lookup(terms.values))
        slots.sparse_ints[self.name] = tf.ragged.boolean_mask(ids, ids != MISSING).to_sparse()

    def _terms(self, raw: tf.Tensor) -> tf.RaggedTensor:
        """Returns the terms of each row in lower case, as [rows, (terms)].

        A word is a run of letters and digits, a symbol such as an emoji, or one character of a script that is written
        without spaces.
        """
        texts = tf.strings.lower(ops.cleaned_texts(raw, self.column), encoding="utf-8")
        texts = tf.strings.regex_replace(texts, r"[^\pL\pM\pN\p{So}\p{Sc}]+|\x{fe0f}", " ")
        texts = tf.strings.regex_replace(texts, self._UNSPACED, r" \1 ")
        texts = tf.strings.regex_replace(texts, r"([\p{So}\p{Sc}])", r" \1 ")
        return tf.strings.ngrams(tf.strings.split(texts), (1, 2))


FEATURE_TYPES: dict[ColumnType, type[Feature]] = {
    "number": Number,
    "category": Category,
    "list": IdList,
    "weighted": WeightedList,
    "vector": Vector,
    "timestamp": Timestamp,
    "text": Text,
}


def feature_of(column: Column) -> Feature:
    """Returns the column as a feature of its kind."""
    return FEATURE_TYPES[column.type](column)


def slot_names(column: Column) -> list[str]:
    """Returns the names of the slots that a column becomes."""
    return feature_of(column).slot_names()


def lay_out(columns: Sequence[Column], gaps: Collection[str], vocabularies: Vocabularies) -> SlotLayout:
    """Returns the slots of all the columns, ordered by kind of slot and then by column name.

    `gaps` names the columns that lack a value in some training row.
    """
    parts = [
        feature_of(column).layout(column.name in gaps, vocabularies.get(column.name))
        for column in sorted(columns, key=lambda column: column.name)
    ]
    layout = SlotLayout(
        dense=tuple(name for part in parts for name in part.dense),
        sparse_floats=tuple(slot for part in parts for slot in part.sparse_floats),
        sparse_ints=tuple(slot for part in parts for slot in part.sparse_ints),
    )
    for name, count in collections.Counter(layout.names).most_common(1):
        if count > 1:
            raise InputError(
                f"The column {name!r} has the name of a part of a vector or timestamp; rename or exclude it."
            )
    return layout
