"""The profile of a table: a first reading that checks its labels and weights, counts its rows, and samples them."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.core.objectives import Objective
from refit_models.gbdt.data.batches import (
    MIXED_ROWS,
    TableShard,
    TrainingRows,
    batches_of,
    concatenate_rows,
    uniform_by_position,
    unlabelled,
    usable_rows,
)
from refit_models.gbdt.defaults import TableFacts
from refit_models.metrics.objectives import check_labels
from refit_models.slots import LabelledRows, SlotLayout, SlotRows, SparseRows

_MOST_SAMPLE_ROWS = 400_000
_SQUARED = Objective()

_logger = logging.getLogger("refit")


@dataclass(frozen=True)
class TableProfile:
    """What the first reading found of the training table, and of the validation table if there is one."""

    counts: list[int]  # usable rows in each table, of all workers
    shards: list[TableShard]  # this worker's rows of each table
    sample: LabelledRows  # this worker's rows of the sample; there may be none
    places: np.ndarray  # of those rows in the whole sample
    facts: TableFacts


def profile_tables(
    tables: list[TrainingRows], classes: int, seed: int, group: Group = SINGLE_WORKER, objective: Objective = _SQUARED
) -> TableProfile:
    """Reads the tables once. It raises InputError for labels or weights that no fit can use."""
    if any(isinstance(table, Iterator) for table in tables):
        raise InputError("Training reads the batches twice. Give a list, or an object whose __iter__ starts over.")
    rows_before = _other_workers_rows_before(tables, group)
    counts: list[int] = []
    sample, shards, skipped, weights = _RowSample(seed), [], 0, np.zeros(classes or 1)
    for number, table in enumerate(tables):
        shards.append(TableShard(table, sum(counts) + int(rows_before[number])))
        counts.append(0)
        for batch in batches_of(table):
            skipped += int(unlabelled(batch).sum())
            batch = usable_rows(batch)
            _check(batch, classes)
            check_labels(objective, batch.labels)
            sample.add(batch, shards[-1].first + counts[-1])
            counts[-1] += len(batch)
            indices = batch.labels.astype(np.intp) if classes else np.zeros(len(batch), np.intp)
            weights += np.bincount(indices, batch.weights, len(weights))
    skipped, *counts = group.all_reduce(np.array([skipped, *counts], np.int64)).tolist()
    if skipped:
        _logger.warning("%d rows have no label and are left out.", skipped)
    if not counts[0]:
        raise InputError("No training row has both a label and a weight above zero. Check the labels and weights.")
    weights, (rows, places) = group.all_reduce(weights), sample.finish(group)
    shares = weights / weights.sum()
    # p(1 − p) at the classes' prior probabilities.
    mean_hessian = float((shares * (1 - shares)).mean()) if classes else 1.0
    facts = TableFacts(sum(counts), classes, rows.slots.layout, float(weights.sum()) / sum(counts), mean_hessian)
    return TableProfile(counts, shards, rows, places, facts)


def _other_workers_rows_before(tables: list[TrainingRows], group: Group) -> np.ndarray:
    """For each table, the other workers' rows that come before this one's. In a group, it takes a pass of its own."""
    if group.size == 1:
        return np.zeros(len(tables), np.int64)
    own = np.array([sum(len(batch) for _, batch in TableShard(table, 0)) for table in tables], np.int64)
    counts = np.stack(group.all_gather(own), 1)  # [tables, workers]; positions run table by table, and then by worker
    counts[:, group.rank] = 0
    return counts.cumsum().reshape(counts.shape)[:, group.rank]


class _RowSample:
    """An even sample of a stream of rows: those whose random key is below a limit.

    The limit is halved until they are few enough. Keys go by position, so the sample does not depend on the batches or
    the workers.
    """

    def __init__(self, seed: int) -> None:
        self._seed, self._limit = seed, 1.0
        self._parts: list[LabelledRows] = []
        self._keys, self._positions = np.zeros(0), np.zeros(0, np.int64)

    def add(self, batch: LabelledRows, first: int) -> None:
        """Offers a batch whose first row has the position `first`."""
        keys = uniform_by_position(self._seed, first, len(batch))
        self._lower_limit(np.r_[self._keys, keys], SINGLE_WORKER)
        taken = np.flatnonzero(keys < self._limit)
        self._parts.append(batch if self._limit == 1 else batch.take(taken))
        self._keys, self._positions = np.r_[self._keys, keys[taken]], np.r_[self._positions, first + taken]

    def finish(self, group: Group) -> tuple[LabelledRows, np.ndarray]:
        """This worker's rows, and their places in the whole sample."""
        self._limit = float(np.concatenate(group.all_gather(np.array([self._limit]))).min())
        self._lower_limit(self._keys, group)
        rows = concatenate_rows(self._parts) if self._parts else None
        no_rows = _no_rows_like(rows, group)
        all_positions = np.sort(np.concatenate(group.all_gather(self._positions)))
        return rows or no_rows, np.searchsorted(all_positions, self._positions)

    def _lower_limit(self, keys: np.ndarray, group: Group) -> None:
        """Halves the limit until few enough of the group's `keys` are below it, and drops the rows above."""
        while group.all_reduce(np.array([np.count_nonzero(keys < self._limit)], np.int64))[0] > _MOST_SAMPLE_ROWS:
            self._limit /= 2
        kept = np.flatnonzero(self._keys < self._limit)
        if len(kept) < len(self._keys):
            self._parts = [concatenate_rows(self._parts).take(kept)]
            self._keys, self._positions = self._keys[kept], self._positions[kept]


def _no_rows_like(rows: LabelledRows | None, group: Group) -> LabelledRows:
    """No rows, in the form of the group's. A worker without a batch has no other way to learn it."""
    form = ""
    if rows is not None:
        form = json.dumps([rows.slots.layout.model_dump(), rows.labels.shape[1:], rows.weights is None])
    forms = {each.tobytes() for each in group.all_gather(np.frombuffer(form.encode(), np.uint8))} - {b""}
    if len(forms) > 1:
        raise InputError(MIXED_ROWS)
    fields, label_shape, _ = json.loads(forms.pop())
    layout = SlotLayout(**fields)
    offsets, ids, values = np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32)
    floats = tuple(SparseRows(offsets, ids, values) for _ in layout.sparse_floats)
    ints = tuple(SparseRows(offsets, ids) for _ in layout.sparse_ints)
    slots = SlotRows(layout, np.zeros((0, len(layout.dense)), np.float32), floats, ints)
    return LabelledRows(slots, np.zeros((0, *label_shape), np.float32))


def _check(rows: LabelledRows, classes: int) -> None:
    if rows.weights is not None and not (np.isfinite(rows.weights) & (rows.weights >= 0)).all():
        raise InputError("A weight is negative, infinite or missing. Weights must be finite and at least 0.")
    if classes and (rows.labels.ndim > 1 or not np.isin(rows.labels, np.arange(classes)).all()):
        raise InputError(f"With {classes} classes, each row's label must be a whole number from 0 to {classes - 1}.")
    if np.isinf(rows.labels).any():
        raise InputError("A label is infinite, or too large for float32. Remove such rows, or scale the labels down.")
