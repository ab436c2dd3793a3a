"""Training rows as batches that can be read again, so that a table need not fit in memory."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.encoding import slice_entries
from refit_models.gbdt.kernels import spans
from refit_models.slots import LabelledRows, SlotRows

Rows = LabelledRows | Iterable[LabelledRows]
"""A table, or batches that start over each time they are iterated."""

_SAMPLE_ROWS = 200_000


@dataclass(frozen=True)
class Survey:
    """What one pass over the rows tells."""

    counts: list[int]  # usable rows in each table
    sample: LabelledRows


def survey(tables: list[Rows], classes: int, seed: int) -> Survey:
    """Checks the labels and weights, counts the rows, and draws an even sample of them."""
    random, counts, unlabelled = np.random.default_rng(seed), [0] * len(tables), 0
    parts: list[LabelledRows] = []
    keys, limit = np.zeros(0), 1.0  # the sample is the rows with the lowest random keys
    for i, table in enumerate(tables):
        if isinstance(table, Iterator):
            raise InputError("Training reads the batches twice. Give a list, or an object whose __iter__ starts over.")
        for batch in _batches(table):
            unlabelled += int(_unlabelled(batch).sum())
            batch = _usable(batch)
            _check(batch, classes)
            counts[i] += len(batch)
            drawn = random.random(len(batch))
            if len(keys) + len(drawn) > 2 * _SAMPLE_ROWS:
                limit = min(limit, np.partition(np.r_[keys, drawn], _SAMPLE_ROWS)[_SAMPLE_ROWS])
                parts = [LabelledRows.concatenate(parts).take(np.flatnonzero(keys < limit))] if parts else []
                keys = keys[keys < limit]
            parts.append(batch if limit == 1 else batch.take(np.flatnonzero(drawn < limit)))
            keys = np.r_[keys, drawn[drawn < limit]]
    if unlabelled:
        warnings.warn(f"{unlabelled} rows have no label and are left out.", stacklevel=3)
    if not counts[0]:
        raise InputError("No training row has both a label and a weight above zero. Check the labels and weights.")
    return Survey(counts, _joined(parts))


def pieces(table: Rows, rows: int) -> Iterator[LabelledRows]:
    """The usable rows in order, `rows` at a time."""
    waiting: list[LabelledRows] = []
    count = 0
    for batch in map(_usable, _batches(table)):
        waiting.append(batch)
        count += len(batch)
        if count >= rows:
            whole = _joined(waiting)
            yield from (_slice(whole, span) for span in spans(count - count % rows, rows))
            waiting = [_slice(whole, slice(count - count % rows, count))]
            count %= rows
    if count:
        yield _joined(waiting)


@dataclass(frozen=True)
class Fold:
    """One of `folds` random and equal parts of some tables, or all the other parts."""

    tables: list[Rows]
    index: int
    folds: int
    seed: int
    held_out: bool

    def __iter__(self) -> Iterator[LabelledRows]:
        random, passed = np.random.default_rng(self.seed), 0
        for table in self.tables:
            for batch in pieces(table, 65_536):
                inside = (passed + random.permutation(len(batch))) % self.folds == self.index
                passed += len(batch)
                yield batch.take(np.flatnonzero(inside == self.held_out))


def _batches(table: Rows) -> Iterable[LabelledRows]:
    return [table] if isinstance(table, LabelledRows) else table


def _joined(parts: list[LabelledRows]) -> LabelledRows:
    if len({part.slots.layout for part in parts}) > 1 or len({part.weights is None for part in parts}) > 1:
        raise InputError("All training and validation rows need the same slots, and weights for all or for none.")
    return parts[0] if len(parts) == 1 else LabelledRows.concatenate(parts)


def _slice(rows: LabelledRows, span: slice) -> LabelledRows:
    slots = rows.slots
    sparse = (tuple(slice_entries(each, span) for each in kind) for kind in (slots.sparse_floats, slots.sparse_ints))
    weights = None if rows.weights is None else rows.weights[span]
    return LabelledRows(SlotRows(slots.layout, slots.dense[span], *sparse), rows.labels[span], weights)


def _unlabelled(rows: LabelledRows) -> np.ndarray:
    return np.isnan(rows.labels).any(tuple(range(1, rows.labels.ndim)))


def _usable(rows: LabelledRows) -> LabelledRows:
    if len(rows.labels) != len(rows) or (rows.weights is not None and rows.weights.shape != (len(rows),)):
        raise InputError(f"There are {len(rows)} rows, but another number of labels or weights. Give one for each.")
    useless = _unlabelled(rows) if rows.weights is None else _unlabelled(rows) | (rows.weights == 0)
    return rows.take(np.flatnonzero(~useless)) if useless.any() else rows


def _check(rows: LabelledRows, classes: int) -> None:
    if rows.weights is not None and not (np.isfinite(rows.weights) & (rows.weights >= 0)).all():
        raise InputError("A weight is negative, infinite or missing. Weights must be finite and at least 0.")
    if classes and (rows.labels.ndim > 1 or not np.isin(rows.labels, np.arange(classes)).all()):
        raise InputError(f"With {classes} classes, each row's label must be a whole number from 0 to {classes - 1}.")
    if np.isinf(rows.labels).any():
        raise InputError("A label is infinite, or too large for float32. Remove such rows, or scale the labels down.")
