"""The lines of an interaction log, with users and items as numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refit_models.core.distributed.group import SINGLE_WORKER, Group
from refit_models.wals.interactions import Interactions

_ARRAYS = ("rows", "columns", "values", "weights", "days")


@dataclass(frozen=True)
class Lines:
    """In a group, they are all the lines of this worker's shard of the users."""

    shape: tuple[int, int]
    rows: np.ndarray  # int32 [lines]
    columns: np.ndarray  # int32 [lines]
    values: np.ndarray | None = None  # float32 [lines]. None: each line counts 1
    weights: np.ndarray | None = None  # float32 [lines], under `data.half_life`
    days: np.ndarray | None = None  # float64 [lines], since 1970
    group: Group = SINGLE_WORKER

    def __len__(self) -> int:
        return len(self.rows)

    def _mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> Lines:
        arrays = {name: function(array) for name in _ARRAYS if (array := getattr(self, name)) is not None}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def take(self, lines: np.ndarray) -> Lines:
        """By a mask or by indices."""
        return self._mapped(lambda array: array[lines])

    @staticmethod
    def concatenate(parts: Sequence[Lines]) -> Lines:
        names = [name for name in _ARRAYS if getattr(parts[0], name) is not None]
        return replace(parts[0], **{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    def by_user(self) -> Lines:
        return self.take(np.argsort(self.rows, kind="stable"))

    def sharded(self, group: Group) -> Lines:
        """Given any part of the log on each worker, all lines of this worker's users."""
        if group.size == 1:
            return self
        ordered = self.by_user()
        cuts = np.searchsorted(ordered.rows, group.shard_bounds(self.shape[0])[1:-1])
        dealt = ordered._mapped(lambda array: np.concatenate(group.all_to_all(np.split(array, cuts))))
        return replace(dealt, group=group)

    def gathered(self) -> Lines:
        """Every worker's lines, in an order that does not depend on the number of workers."""
        everything = self._mapped(lambda array: np.concatenate(self.group.all_gather(array)))
        return replace(everything, group=SINGLE_WORKER).by_user()

    def day_range(self) -> tuple[float, float]:
        """The first and the last of all workers' times; (inf, −inf) if there are none."""
        days = np.zeros(0) if self.days is None else self.days[~np.isnan(self.days)]
        ends = np.array(self.group.all_gather(np.array([days.min(initial=np.inf), days.max(initial=-np.inf)])))
        return float(ends[:, 0].min()), float(ends[:, 1].max())

    def with_every_day(self) -> Lines:
        """A line without a time counts as the oldest."""
        if self.days is None:
            return self
        first = self.day_range()[0]
        return replace(self, days=np.nan_to_num(self.days, nan=first) if first < np.inf else None)

    def pairs(self, *, dated: bool = False, are_ratings: bool = False) -> Interactions:
        """With `dated`, the pairs keep their times, so that they can be `faded`."""
        days = self.days if dated else None
        pairs = Interactions.merge(self.shape, self.rows, self.columns, self.values, self.weights, days, are_ratings)
        return replace(pairs, group=self.group)

    def pair_keys(self) -> np.ndarray:
        """int64 [lines]: one number for each pair, which ascends with the user and then the item."""
        return self.rows.astype(np.int64) * self.shape[1] + self.columns

    def likings(self) -> Lines:
        """The lines with a positive value, of the pairs with a positive total."""
        if self.values is None:
            return self
        pair = np.unique(self.pair_keys(), return_inverse=True)[1]
        return self.take((self.values > 0) & (np.bincount(pair, np.nan_to_num(self.values))[pair] > 0))


def horizon_days(train: Lines, validation: Lines) -> float | None:
    """How far `validation` reaches beyond `train`; None unless all of it comes after."""
    (_, end), (first, last) = train.day_range(), validation.day_range()
    return last - end if -np.inf < end < first <= last else None
