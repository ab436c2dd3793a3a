"""The first look at the rows: it checks their labels and weights, counts them, and draws an even sample."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.batches import MIXED_ROWS, Rows, Stretch, batches_of, draws, joined, unlabelled, usable
from refit_models.group import ALONE, Group
from refit_models.slots import LabelledRows, SlotLayout, SlotRows, SparseRows

_MOST_SAMPLE_ROWS = 400_000


@dataclass(frozen=True)
class Survey:
    counts: list[int]  # usable rows in each table, of all workers
    stretches: list[Stretch]  # this worker's rows of each table
    sample: LabelledRows  # this worker's rows of the sample; there may be none
    places: np.ndarray  # of those rows in the whole sample


def survey(tables: list[Rows], classes: int, seed: int, group: Group = ALONE) -> Survey:
    """The sample is the rows whose random key is below a limit, which is halved until they are few enough."""
    if any(isinstance(table, Iterator) for table in tables):
        raise InputError("Training reads the batches twice. Give a list, or an object whose __iter__ starts over.")
    elsewhere = _rows_elsewhere(tables, group)
    counts: list[int] = []
    sample, stretches, skipped = _Sample(seed), [], 0
    for number, table in enumerate(tables):
        stretches.append(Stretch(table, sum(counts) + int(elsewhere[number])))
        counts.append(0)
        for batch in batches_of(table):
            skipped += int(unlabelled(batch).sum())
            batch = usable(batch)
            _check(batch, classes)
            sample.add(batch, stretches[-1].first + counts[-1])
            counts[-1] += len(batch)
    skipped, *counts = group.sum(np.array([skipped, *counts], np.int64)).tolist()
    if skipped:
        warnings.warn(f"{skipped} rows have no label and are left out.", stacklevel=3)
    if not counts[0]:
        raise InputError("No training row has both a label and a weight above zero. Check the labels and weights.")
    return Survey(counts, stretches, *sample.finish(group))


def _rows_elsewhere(tables: list[Rows], group: Group) -> np.ndarray:
    """For each table, the other workers' rows that come before this one's. In a group, it takes a pass of its own."""
    if group.size == 1:
        return np.zeros(len(tables), np.int64)
    own = np.array([sum(len(batch) for _, batch in Stretch(table, 0)) for table in tables], np.int64)
    counts = np.stack(group.gather(own), 1)
    counts[:, group.index] = 0
    return counts.cumsum().reshape(counts.shape)[:, group.index]


class _Sample:
    def __init__(self, seed: int) -> None:
        self._seed, self._limit = seed, 1.0
        self._parts: list[LabelledRows] = []
        self._keys, self._positions = np.zeros(0), np.zeros(0, np.int64)

    def add(self, batch: LabelledRows, first: int) -> None:
        keys = draws(self._seed, first, len(batch))
        self._lower_limit(np.r_[self._keys, keys], ALONE)
        taken = np.flatnonzero(keys < self._limit)
        self._parts.append(batch if self._limit == 1 else batch.take(taken))
        self._keys, self._positions = np.r_[self._keys, keys[taken]], np.r_[self._positions, first + taken]

    def finish(self, group: Group) -> tuple[LabelledRows, np.ndarray]:
        """This worker's rows, and their places in the whole sample."""
        self._limit = float(np.concatenate(group.gather(np.array([self._limit]))).min())
        self._lower_limit(self._keys, group)
        rows = joined(self._parts) if self._parts else None
        blank = _blank(rows, group)
        return rows or blank, np.searchsorted(np.sort(np.concatenate(group.gather(self._positions))), self._positions)

    def _lower_limit(self, keys: np.ndarray, group: Group) -> None:
        while group.sum(np.array([np.count_nonzero(keys < self._limit)], np.int64))[0] > _MOST_SAMPLE_ROWS:
            self._limit /= 2
        if len(kept := np.flatnonzero(self._keys < self._limit)) < len(self._keys):
            self._parts = [joined(self._parts).take(kept)]
            self._keys, self._positions = self._keys[kept], self._positions[kept]


def _blank(rows: LabelledRows | None, group: Group) -> LabelledRows:
    """No rows, in the form of the group's. A worker without a batch has no other way to learn it."""
    form = (
        ""
        if rows is None
        else json.dumps([rows.slots.layout.model_dump(), rows.labels.shape[1:], rows.weights is None])
    )
    forms = {each.tobytes() for each in group.gather(np.frombuffer(form.encode(), np.uint8))} - {b""}
    if len(forms) > 1:
        raise InputError(MIXED_ROWS)
    fields, label_shape, _ = json.loads(forms.pop())
    layout, none = SlotLayout(**fields), (np.zeros(1, np.int64), np.zeros(0, np.int32))
    floats = (SparseRows(*none, np.zeros(0, np.float32)),) * len(layout.sparse_floats)
    ints = (SparseRows(*none),) * len(layout.sparse_ints)
    slots = SlotRows(layout, np.zeros((0, len(layout.dense)), np.float32), floats, ints)
    return LabelledRows(slots, np.zeros((0, *label_shape), np.float32))


def _check(rows: LabelledRows, classes: int) -> None:
    if rows.weights is not None and not (np.isfinite(rows.weights) & (rows.weights >= 0)).all():
        raise InputError("A weight is negative, infinite or missing. Weights must be finite and at least 0.")
    if classes and (rows.labels.ndim > 1 or not np.isin(rows.labels, np.arange(classes)).all()):
        raise InputError(f"With {classes} classes, each row's label must be a whole number from 0 to {classes - 1}.")
    if np.isinf(rows.labels).any():
        raise InputError("A label is infinite, or too large for float32. Remove such rows, or scale the labels down.")
