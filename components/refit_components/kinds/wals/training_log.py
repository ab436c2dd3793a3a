"""Reads the Trainer's rows, and the catalogue, into numbered interactions."""

from __future__ import annotations

import collections
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from refit_components.kinds.wals.config import WalsConfig
from refit_components.kinds.wals.history import line_days, line_values, places
from refit_components.kinds.wals.item_features import feature_matrix
from refit_components.kinds.wals.item_files import read_catalogue
from refit_components.runtime import progress
from refit_components.training.context import TrainingContext
from refit_models.core.errors import InputError
from refit_models.recommender.lines import Lines, horizon_days
from refit_models.wals.interactions import InteractionLog, SideInformation


@dataclass(frozen=True)
class TrainingLog:
    pairs: InteractionLog
    lines: Lines
    """Of train and validation."""
    horizon_days: float | None
    """The length of validation, if it comes after train."""


def read_log(training: TrainingContext[WalsConfig]) -> TrainingLog:
    config, reader = training.config, _LineReader(training)
    train, validation = reader.lines("train"), reader.lines("validation")
    side = SideInformation(reader.weights("row"), reader.weights("column"), reader.item_features)
    horizon, are_ratings = horizon_days(train, validation), bool(config.explicit)
    fades = training.group.all_reduce(np.array([0 if train.weights is None else np.sum(train.weights != 1)]))[0]
    # Under `data.half_life`, the weights already favour what is recent.
    by_time, dated = training.plan.table.split.by == "time" and not fades, bool(horizon and not fades)
    learned, judging = (part.pairs(dated=dated, are_ratings=are_ratings) for part in (train, validation))
    withheld = None
    if training.plan.table.split.by != "files":
        withheld = reader.lines("eval").pairs(dated=dated, are_ratings=are_ratings)
    reader.warn_of_events()
    row_ids, column_ids = (reader.ids[name].to_pylist() for name in (config.row, config.column))
    log = InteractionLog(row_ids, column_ids, learned, judging, withheld, judging if by_time else None, side)
    return TrainingLog(log, Lines.concatenate([train, validation]).with_every_day(), horizon)


class _LineReader:
    """Ids are renumbered in sorted order, since the vocabularies' order depends on counts in `eval`."""

    def __init__(self, training: TrainingContext[WalsConfig]) -> None:
        self._training, self._config = training, training.config
        config, vocabularies = training.config, training.vocabularies
        self.ids = {name: _sorted(vocabularies[name]) for name in (config.row, config.column)}
        self.item_features = None
        if config.items:
            table, columns = read_catalogue(config.items, training.plan.table[config.column], self.ids[config.column])
            listed = table.column(0).combine_chunks()
            self.ids[config.column] = items = _sorted(pa.concat_arrays([self.ids[config.column], listed]).unique())
            # In the order of the ids, so that the order of the file's rows changes nothing.
            features = feature_matrix(table.take(pc.sort_indices(listed)), columns)
            cells = np.sort(places(listed, items)), np.arange(len(listed))
            placing = sparse.csr_matrix((np.ones(len(listed), np.float32), cells), (len(items), len(listed)))
            self.item_features = (placing @ features).sorted_indices()
        self._numbers = {name: places(vocabularies[name], ids) for name, ids in self.ids.items()}
        self._weight_sums = {side: np.zeros((2, len(self.ids[getattr(config, side)]))) for side in ("row", "column")}
        self._unlisted_events: collections.Counter[str] = collections.Counter()

    def lines(self, split: str) -> Lines:
        """Those of this worker's users."""
        training, config = self._training, self._config
        slots, time = [slot.name for slot in training.plan.layout.sparse_ints], training.plan.table.split.time
        shape = len(self.ids[config.row]), len(self.ids[config.column])
        none, values = np.zeros(0, np.int32), np.zeros(0, np.float32)
        has_values, has_times = config.value or config.event, time in config.roles().carried_in(training.plan.table)
        parts = [Lines(shape, none, none, values if has_values else None, values, np.zeros(0) if has_times else None)]
        for batch in training.batches(split):
            sides = {name: batch.slots.sparse_ints[slots.index(name)] for name in self.ids}
            complete = np.flatnonzero(np.all([np.diff(side.offsets) for side in sides.values()], axis=0))
            rows, columns = (self._numbers[name][side.ids[side.offsets[complete]]] for name, side in sides.items())
            carried = batch.carried.take(complete) if batch.carried.num_columns else batch.carried
            weights = np.ones(len(rows), np.float32) if batch.recency is None else batch.recency[complete]
            parts.append(Lines(shape, rows, columns, line_values(carried, config), weights, line_days(carried, time)))
            if split != "eval":
                self._count(carried, {"row": rows, "column": columns})
        return Lines.concatenate(parts).sharded(training.group)

    def weights(self, side: str) -> np.ndarray | float:
        """Of the `row` or the `column` side. An index whose lines give no weight gets 1."""
        given = getattr(self._config, f"{side}_weights")
        if not isinstance(given, str):
            return 1.0 if given is None else float(given)
        sums, counts = self._training.group.all_reduce(self._weight_sums[side])
        return np.where(counts > 0, sums / np.maximum(counts, 1), 1).astype(np.float32)

    def warn_of_events(self) -> None:
        if self._unlisted_events:
            name, count = self._unlisted_events.most_common(1)[0]
            progress.warn(
                f"model.event_weights lacks {len(self._unlisted_events):,} of the types in {self._config.event!r}, "
                f"such as {name!r} on {count:,} lines. They count 0; list them to say otherwise."
            )

    def _count(self, carried: pa.Table, indices: dict[str, np.ndarray]) -> None:
        config = self._config
        if config.event_weights:
            events = carried[config.event].combine_chunks()
            found = events.filter(pa.array(places(events, pa.array(list(config.event_weights))) < 0)).value_counts()
            self._unlisted_events.update(dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True)))
        for side, sums in self._weight_sums.items():
            if isinstance(name := getattr(config, f"{side}_weights"), str):
                weights = carried[name].to_numpy()
                given = ~np.isnan(weights)
                if np.any((weights < 0) | np.isinf(weights)):
                    raise InputError(f"model.{side}_weights: {name!r} holds a negative or infinite number; correct it.")
                sums += [np.bincount(indices[side][given], each, sums.shape[1]) for each in (weights[given], None)]


def _sorted(ids: pa.Array) -> pa.Array:
    return ids.take(pc.sort_indices(ids))
