"""Rows as the learners see them.

A *slot* is one input of a model, made from a column, and is of one of three kinds:

- A dense float is a number that every training row has.
- A sparse float has ids with a value each: a weighted list, or a number with gaps, which has a single id.
- A sparse int has ids alone: a category, or a list such as the words of a text.

`SlotRows` holds slots in NumPy, and `SlotTensors` in a TensorFlow graph.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refit_models.core.config import Config


class SparseSlot(Config):
    """A sparse slot's name and shape."""

    name: str
    size: int = 1
    """How many ids it has. A number with gaps has one. In a categorical, the last id stands for unseen values."""
    multivalued: bool = False
    """Whether a row may hold several ids."""


class SlotLayout(Config):
    """The slots of a table, each kind sorted by name. A slot's index is its place in `names`."""

    dense: tuple[str, ...] = ()
    sparse_floats: tuple[SparseSlot, ...] = ()
    sparse_ints: tuple[SparseSlot, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.dense + tuple(slot.name for slot in self.sparse_floats + self.sparse_ints)

    @property
    def numbers(self) -> list[str]:
        """The numeric columns, dense or with gaps, in an order that stays when one of them gains or loses gaps."""
        with_gaps = [slot.name for slot in self.sparse_floats if slot.size == 1 and not slot.multivalued]
        return sorted([*self.dense, *with_gaps])


@dataclass(frozen=True)
class SparseRows:
    """One sparse slot: row `i` holds `ids[offsets[i]:offsets[i + 1]]`, and in a sparse float a value for each.

    A row without an id is missing there, which differs from a stored zero. A row's ids come in any order and may
    repeat; the values of a repeated id add up. Values are never NaN.
    """

    offsets: np.ndarray  # int64, [rows + 1], from 0
    ids: np.ndarray  # int32, [entries]
    values: np.ndarray | None = None  # float32, [entries]

    def take(self, rows: np.ndarray) -> SparseRows:
        """Returns the rows at these indices."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        shifts = starts - offsets[:-1]  # [rows]: from a row's place in the result to its place here
        entries = np.arange(offsets[-1]) + np.repeat(shifts, lengths)
        return SparseRows(offsets, self.ids[entries], None if self.values is None else self.values[entries])

    @staticmethod
    def concatenate(parts: Sequence[SparseRows]) -> SparseRows:
        starts = itertools.accumulate((part.offsets[-1] for part in parts), initial=0)
        ends = (part.offsets[1:] + start for part, start in zip(parts, starts, strict=False))
        values = [part.values for part in parts if part.values is not None]
        ids = np.concatenate([part.ids for part in parts])
        return SparseRows(np.concatenate([[0], *ends]), ids, np.concatenate(values) if values else None)


@dataclass(frozen=True)
class SlotRows:
    """Rows of every slot of a layout, in the layout's order."""

    layout: SlotLayout
    dense: np.ndarray  # float32, [rows, dense slots]; NaN where a value is missing after all
    sparse_floats: tuple[SparseRows, ...] = ()
    sparse_ints: tuple[SparseRows, ...] = ()

    def __len__(self) -> int:
        return len(self.dense)

    def numbers(self) -> np.ndarray:
        """Returns the numeric columns as float32 `[rows, layout.numbers]`, with NaN for a gap."""
        names, count = self.layout.numbers, len(self)
        columns = dict(zip(self.layout.dense, self.dense.T, strict=True))
        for slot, entries in zip(self.layout.sparse_floats, self.sparse_floats, strict=True):
            if slot.name in names:
                lengths = np.diff(entries.offsets)
                sums = np.bincount(np.repeat(np.arange(count), lengths), entries.values, count)
                columns[slot.name] = np.where(lengths > 0, sums, np.nan)
        return np.array([columns[name] for name in names], np.float32).reshape(len(names), count).T

    def take(self, rows: np.ndarray) -> SlotRows:
        """Returns the rows at these indices."""
        return SlotRows(
            self.layout,
            self.dense[rows],
            tuple(slot.take(rows) for slot in self.sparse_floats),
            tuple(slot.take(rows) for slot in self.sparse_ints),
        )

    @staticmethod
    def concatenate(parts: Sequence[SlotRows]) -> SlotRows:
        return SlotRows(
            parts[0].layout,
            np.concatenate([part.dense for part in parts]),
            tuple(map(SparseRows.concatenate, zip(*(part.sparse_floats for part in parts), strict=True))),
            tuple(map(SparseRows.concatenate, zip(*(part.sparse_ints for part in parts), strict=True))),
        )


@dataclass(frozen=True)
class LabelledRows:
    """Rows to learn from: their slots, with a label and perhaps a weight and a key for each."""

    slots: SlotRows
    labels: np.ndarray  # int32 class indices, or float32 targets; [rows], or [rows, outputs] for several targets
    weights: np.ndarray | None = None  # float32, [rows], finite and not negative
    keys: np.ndarray | None = None  # int64, [rows]; rows that share one are never parted by cross-validation

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, rows: np.ndarray) -> LabelledRows:
        """Returns the rows at these indices."""
        weights, keys = (None if array is None else array[rows] for array in (self.weights, self.keys))
        return LabelledRows(self.slots.take(rows), self.labels[rows], weights, keys)

    @staticmethod
    def concatenate(parts: Sequence[LabelledRows]) -> LabelledRows:
        weights = [part.weights for part in parts if part.weights is not None]
        keys = [part.keys for part in parts if part.keys is not None]
        return LabelledRows(
            SlotRows.concatenate([part.slots for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate(weights) if weights else None,
            np.concatenate(keys) if len(keys) == len(parts) else None,
        )


@dataclass(frozen=True)
class SlotTensors:
    """A batch inside a TensorFlow graph, by slot name. It holds only the slots that the model asked for.

    The sparse tensors are `[rows, longest row]`, left-aligned and in row order, with the meaning of `SparseRows`.
    """

    rows: Any  # int32 scalar
    dense: dict[str, Any]  # float32 [rows]; NaN is missing
    sparse_floats: dict[str, tuple[Any, Any]]  # SparseTensors of int64 ids and of float32 values, with equal indices
    sparse_ints: dict[str, Any]  # SparseTensor of int64 ids

    def number(self, name: str) -> Any:
        """Returns one of `layout.numbers` as float32 `[rows]`, with NaN for a gap."""
        import tensorflow as tf

        if name in self.dense:
            return self.dense[name]
        values = self.sparse_floats[name][1]
        rows = values.indices[:, 0]
        present = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, self.rows) > 0
        return tf.where(present, tf.math.unsorted_segment_sum(values.values, rows, self.rows), np.nan)
