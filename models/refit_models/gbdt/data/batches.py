"""Training rows as batches that can be read again, so that a table need not fit in memory.

A row's *position* is its place among the usable rows of all workers. Whatever is random about a row goes by its
position, so that no result depends on how the rows are cut into batches, blocks or shards.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from refit_models.core.errors import InputError
from refit_models.gbdt.data.encoder import slice_entries
from refit_models.gbdt.parallel import spans
from refit_models.slots import LabelledRows, SlotRows

TrainingRows = LabelledRows | Iterable[LabelledRows]
"""A table, or batches that start over each time they are iterated."""
PositionedBatches = Iterable[tuple[int, LabelledRows]]
"""Batches of usable rows, each after the position of its first."""

MIXED_ROWS = "All training and validation rows need the same slots, and weights for all or for none."


def uniform_by_position(seed: int | Sequence[int], first: int, count: int) -> np.ndarray:
    """A random number in [0, 1) for each of `count` positions from `first` on."""
    return np.random.Generator(np.random.PCG64(seed).advance(first)).random(count)


@dataclass(frozen=True)
class TableShard:
    """One worker's rows of a table, the first of which has the position `first`."""

    rows: TrainingRows
    first: int

    def __iter__(self) -> Iterator[tuple[int, LabelledRows]]:
        position = self.first
        for batch in map(usable_rows, batches_of(self.rows)):
            if len(batch):
                yield position, batch
                position += len(batch)


def rebatch(table: PositionedBatches, rows: int) -> Iterator[tuple[int, LabelledRows]]:
    """The same rows, `rows` at a time, or fewer before a gap in their positions."""
    waiting: list[LabelledRows] = []
    first = count = 0  # the position of the first waiting row, and their number
    for position, batch in table:
        if position != first + count:
            if count:
                yield first, concatenate_rows(waiting)
            waiting, first, count = [], position, 0
        waiting.append(batch)
        count += len(batch)
        if count >= rows:
            merged, ready = concatenate_rows(waiting), count - count % rows
            for span in spans(ready, rows):
                yield first + span.start, _slice(merged, span)
            waiting = [_slice(merged, slice(ready, count))]
            first, count = first + ready, count - ready
    if count:
        yield first, concatenate_rows(waiting)


def batches_of(table: TrainingRows) -> Iterable[LabelledRows]:
    """The table's batches. A table in memory is one batch."""
    return [table] if isinstance(table, LabelledRows) else table


def concatenate_rows(parts: list[LabelledRows]) -> LabelledRows:
    """The batches as one. They must have the same form."""
    if len({part.slots.layout for part in parts}) > 1 or len({part.weights is None for part in parts}) > 1:
        raise InputError(MIXED_ROWS)
    return parts[0] if len(parts) == 1 else LabelledRows.concatenate(parts)


def unlabelled(rows: LabelledRows) -> np.ndarray:
    """Bool [rows]: whether any of a row's labels is NaN."""
    return np.isnan(rows.labels).any(tuple(range(1, rows.labels.ndim)))


def usable_rows(rows: LabelledRows) -> LabelledRows:
    """The rows that have a label, and a weight other than zero."""
    if len(rows.labels) != len(rows) or (rows.weights is not None and rows.weights.shape != (len(rows),)):
        raise InputError(f"There are {len(rows)} rows, but another number of labels or weights. Give one for each.")
    useless = unlabelled(rows) if rows.weights is None else unlabelled(rows) | (rows.weights == 0)
    return rows.take(np.flatnonzero(~useless)) if useless.any() else rows


def _slice(rows: LabelledRows, span: slice) -> LabelledRows:
    """Some consecutive rows, without a copy."""
    slots = rows.slots
    floats = tuple(slice_entries(entries, span) for entries in slots.sparse_floats)
    ints = tuple(slice_entries(entries, span) for entries in slots.sparse_ints)
    weights, keys = (None if array is None else array[span] for array in (rows.weights, rows.keys))
    return LabelledRows(SlotRows(slots.layout, slots.dense[span], floats, ints), rows.labels[span], weights, keys)
