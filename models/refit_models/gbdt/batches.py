"""Training rows as batches that can be read again, so that a table need not fit in memory.

A row's *position* is its place among the usable rows of all workers. Whatever is random about a row goes by its
position, so that no result depends on how the rows are cut into batches, blocks or shares.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.encoding import slice_entries
from refit_models.gbdt.kernels import spans
from refit_models.slots import LabelledRows, SlotRows

Rows = LabelledRows | Iterable[LabelledRows]
"""A table, or batches that start over each time they are iterated."""
Placed = Iterable[tuple[int, LabelledRows]]
"""Batches of usable rows, each after the position of its first."""

MIXED_ROWS = "All training and validation rows need the same slots, and weights for all or for none."


def draws(seed: int | Sequence[int], first: int, count: int) -> np.ndarray:
    """A random number in [0, 1) for each of `count` positions from `first` on."""
    return np.random.Generator(np.random.PCG64(seed).advance(first)).random(count)


@dataclass(frozen=True)
class Stretch:
    """One worker's rows of a table."""

    rows: Rows
    first: int

    def __iter__(self) -> Iterator[tuple[int, LabelledRows]]:
        position = self.first
        for batch in map(usable, batches_of(self.rows)):
            if len(batch):
                yield position, batch
                position += len(batch)


@dataclass(frozen=True)
class Fold:
    """One of `folds` random and equal parts of some tables, or all the other parts.

    Each run of `folds` positions gives one row to each part. The rows get new positions without gaps, the held-out
    ones from `rows` on.
    """

    stretches: Sequence[Stretch]
    rows: int  # of all workers
    index: int
    folds: int
    seed: int
    held_out: bool

    def __iter__(self) -> Iterator[tuple[int, LabelledRows]]:
        for stretch in self.stretches:
            for first, batch in pieces(stretch, 65_536):
                runs, places = np.divmod(first + np.arange(len(batch)), self.folds)
                turns = draws([self.seed, 1], int(runs[0]), runs[-1] - runs[0] + 1)[runs - runs[0]]
                held = (self.index + (turns * self.folds).astype(np.int64)) % self.folds
                positions = self.rows + runs if self.held_out else runs * (self.folds - 1) + places - (places > held)
                if len(taken := np.flatnonzero((places == held) == self.held_out)):
                    yield int(positions[taken[0]]), batch.take(taken)


def pieces(table: Placed, rows: int) -> Iterator[tuple[int, LabelledRows]]:
    """The same rows, `rows` at a time, or fewer before a gap in their positions."""
    waiting: list[LabelledRows] = []
    first = count = 0
    for position, batch in table:
        if position != first + count:
            if count:
                yield first, joined(waiting)
            waiting, first, count = [], position, 0
        waiting.append(batch)
        count += len(batch)
        if count >= rows:
            whole, full = joined(waiting), count - count % rows
            yield from ((first + span.start, _slice(whole, span)) for span in spans(full, rows))
            waiting, first, count = [_slice(whole, slice(full, count))], first + full, count - full
    if count:
        yield first, joined(waiting)


def batches_of(table: Rows) -> Iterable[LabelledRows]:
    return [table] if isinstance(table, LabelledRows) else table


def joined(parts: list[LabelledRows]) -> LabelledRows:
    if len({part.slots.layout for part in parts}) > 1 or len({part.weights is None for part in parts}) > 1:
        raise InputError(MIXED_ROWS)
    return parts[0] if len(parts) == 1 else LabelledRows.concatenate(parts)


def unlabelled(rows: LabelledRows) -> np.ndarray:
    return np.isnan(rows.labels).any(tuple(range(1, rows.labels.ndim)))


def usable(rows: LabelledRows) -> LabelledRows:
    """Those with a label and a weight."""
    if len(rows.labels) != len(rows) or (rows.weights is not None and rows.weights.shape != (len(rows),)):
        raise InputError(f"There are {len(rows)} rows, but another number of labels or weights. Give one for each.")
    useless = unlabelled(rows) if rows.weights is None else unlabelled(rows) | (rows.weights == 0)
    return rows.take(np.flatnonzero(~useless)) if useless.any() else rows


def _slice(rows: LabelledRows, span: slice) -> LabelledRows:
    slots = rows.slots
    sparse = (tuple(slice_entries(each, span) for each in kind) for kind in (slots.sparse_floats, slots.sparse_ints))
    weights = None if rows.weights is None else rows.weights[span]
    return LabelledRows(SlotRows(slots.layout, slots.dense[span], *sparse), rows.labels[span], weights)
