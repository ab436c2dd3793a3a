"""A log of interactions, with users and items as numbers.

The log has two forms. `Lines` are its events, in which a user may meet an item many times. `Interactions` merge those
into one entry for each pair of a user and an item, which is what WALS factorizes.

Several workers divide a log by user. A method that says "all workers'" is then a collective, which every worker must
call at the same point.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from refit_models.core.group import SINGLE_WORKER, Group

_ARRAYS = ("rows", "columns", "values", "weights", "days")

_MAX_TOTAL = 1e30  # so that `inf` in a log is just a large value
_MAX_INT32 = 2**31 - 1
_MAX_HALVINGS = 30  # so that the oldest pair's weight, and its square, stay above zero in float32


@dataclass(frozen=True)
class Lines:
    """The events of a log. In a group, they are all the lines of this worker's shard of the users."""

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
        """Returns the lines that a mask or indices select."""
        return self._mapped(lambda array: array[lines])

    @staticmethod
    def concatenate(parts: Sequence[Lines]) -> Lines:
        """Joins parts of one log. Where only some have values, weights or times, the others' are 1."""

        def joined(name: str) -> np.ndarray | None:
            arrays = [getattr(part, name) for part in parts]
            filled = (
                np.ones(len(part), np.float32) if one is None else one for part, one in zip(parts, arrays, strict=True)
            )
            return None if all(one is None for one in arrays) else np.concatenate(list(filled))

        return replace(parts[0], **{name: joined(name) for name in _ARRAYS})  # type: ignore[arg-type]

    def of_users(self, users: np.ndarray) -> Lines:
        """Returns the lines of these distinct users, who are numbered by their places there."""
        numbers = np.full(self.shape[0], -1, np.int32)
        numbers[users] = np.arange(len(users))
        return replace(self, shape=(len(users), self.shape[1]), rows=numbers[self.rows]).take(numbers[self.rows] >= 0)

    def steps_back(self) -> np.ndarray:
        """Returns int64 [lines]: how many steps its user has made since. A *step* is a user's lines of one moment."""
        if self.days is None:
            return np.zeros(len(self), np.int64)
        order = np.lexsort((-self.days, self.rows))
        rows, steps = self.rows[order], np.empty(len(self), np.int64)
        moments = np.cumsum(np.diff(self.days[order], prepend=np.inf) != 0)
        steps[order] = moments - moments[np.searchsorted(rows, rows)]
        return steps

    def split_sessions(self, is_known: np.ndarray) -> tuple[Lines, Lines]:
        """Returns the first half of the steps of each user who is not known, and all the other lines.

        Nothing but the start of such a user's visit can tell what to recommend. `is_known` is bool [users].
        """
        steps, counts = self.steps_back(), np.zeros(self.shape[0], np.int64)
        np.maximum.at(counts, self.rows, steps + 1)
        is_start = ~is_known[self.rows] & (steps >= np.maximum(counts[self.rows] // 2, 1))
        return replace(self.take(is_start), weights=None), self.take(~is_start)

    def by_user(self) -> Lines:
        return self.take(np.argsort(self.rows, kind="stable"))

    def sharded(self, group: Group) -> Lines:
        """Exchanges lines, so that a worker that held any part of the log gets all the lines of its own users."""
        if group.size == 1:
            return self
        ordered = self.by_user()
        cuts = np.searchsorted(ordered.rows, group.shard_bounds(self.shape[0])[1:-1])
        received = ordered._mapped(lambda array: np.concatenate(group.all_to_all(np.split(array, cuts))))
        return replace(received, group=group)

    def gathered(self) -> Lines:
        """Returns all workers' lines, in an order that does not depend on the number of workers."""
        everything = self._mapped(lambda array: np.concatenate(self.group.all_gather(array)))
        return replace(everything, group=SINGLE_WORKER).by_user()

    def day_range(self) -> tuple[float, float]:
        """Returns the first and the last of all workers' times, or (inf, −inf) if there are none."""
        days = np.zeros(0) if self.days is None else self.days[~np.isnan(self.days)]
        ends = np.array(self.group.all_gather(np.array([days.min(initial=np.inf), days.max(initial=-np.inf)])))
        return float(ends[:, 0].min()), float(ends[:, 1].max())

    def with_every_day(self) -> Lines:
        """Fills in the missing times: a line without one counts as the oldest."""
        if self.days is None:
            return self
        first = self.day_range()[0]
        return replace(self, days=np.nan_to_num(self.days, nan=first) if first < np.inf else None)

    def pairs(self, *, dated: bool = False, are_ratings: bool = False) -> Interactions:
        """Merges the lines of each pair. With `dated`, the pairs keep their times, so that they can be `decayed`."""
        days = self.days if dated else None
        pairs = Interactions.merge(self.shape, self.rows, self.columns, self.values, self.weights, days, are_ratings)
        return replace(pairs, group=self.group)

    def pair_keys(self) -> np.ndarray:
        """Returns int64 [lines]: one number for each pair, which ascends with the user and then the item."""
        return self.rows.astype(np.int64) * self.shape[1] + self.columns

    def likings(self) -> Lines:
        """Returns the lines with a positive value, of the pairs with a positive total, which leaves out returns."""
        if self.values is None:
            return self
        pair = np.unique(self.pair_keys(), return_inverse=True)[1]
        return self.take((self.values > 0) & (np.bincount(pair, np.nan_to_num(self.values))[pair] > 0))


@dataclass(frozen=True)
class Interactions:
    """The distinct pairs of a user and an item in a log, in order of user and then item.

    In a group they are those of this worker's shard of the users, and so are the matrices. Statistics are the whole
    log's.
    """

    shape: tuple[int, int]
    rows: np.ndarray  # int32 [pairs]
    columns: np.ndarray  # int32 [pairs]
    totals: np.ndarray  # float32 [pairs]: the sum of the values. Positive is a liking, negative a dislike
    weights: np.ndarray  # float32 [pairs]: the largest weight among the pair's lines, such as its recency
    group: Group = SINGLE_WORKER
    days: np.ndarray | None = None  # float64 [pairs]: the time of the pair's newest line, if a half-life may apply
    are_ratings: bool = False  # then a total is the mean of the values

    @staticmethod
    def merge(
        shape: tuple[int, int],
        rows: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        days: np.ndarray | None = None,
        are_ratings: bool = False,
    ) -> Interactions:
        """Makes pairs from lines in any order. Without values each line counts 1, and a missing value counts 0."""
        keys = np.asarray(rows, np.int64) * shape[1] + np.asarray(columns, np.int64)  # [lines], one number for a pair
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        pair_starts = np.flatnonzero(np.diff(keys, prepend=-1))  # [pairs], into the sorted lines
        line_counts = np.diff(pair_starts, append=len(keys))
        if values is None:
            totals = line_counts
        else:
            values = np.nan_to_num(np.clip(values[order], -_MAX_TOTAL, _MAX_TOTAL))
            totals = np.add.reduceat(values, pair_starts, dtype=np.float64).clip(-_MAX_TOTAL, _MAX_TOTAL)
        totals = (totals / line_counts if are_ratings else totals).astype(np.float32)
        if days is not None:
            days = np.maximum.reduceat(days[order], pair_starts)
        if weights is None:
            weights = np.ones(len(pair_starts), np.float32)
        else:
            weights = np.maximum.reduceat(weights[order], pair_starts)
        rows, columns = (ids.astype(np.int32) for ids in np.divmod(keys[pair_starts], max(shape[1], 1)))
        weights = weights.astype(np.float32, copy=False)
        return Interactions(shape, rows, columns, totals, weights, days=days, are_ratings=are_ratings)

    @staticmethod
    def combine(parts: Sequence[Interactions]) -> Interactions:
        """Merges the pairs of several parts of one log."""
        first = parts[0]
        rows, columns, totals, weights, *days = map(np.concatenate, zip(*(part.arrays for part in parts), strict=True))
        merged = Interactions.merge(
            first.shape, rows, columns, totals, weights, next(iter(days), None), first.are_ratings
        )
        return replace(merged, group=first.group)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The arrays with an element for each pair, in the order in which `merge` takes them."""
        return self.rows, self.columns, self.totals, self.weights, *(() if self.days is None else (self.days,))

    def take(self, kept: np.ndarray) -> Interactions:
        """Returns the pairs of the mask `kept`."""
        rows, columns, totals, weights, *days = (array[kept] for array in self.arrays)
        return replace(self, rows=rows, columns=columns, totals=totals, weights=weights, days=next(iter(days), None))

    def normalized(self) -> Interactions:
        """Scales the weights so that the largest is 1, as `targets_and_weights` needs them."""
        return replace(self, weights=self.weights / (self.global_max(self.weights) or np.float32(1)))

    def decayed(self, half_life_days: float | None) -> Interactions:
        """Halves each pair's weight for every half-life between it and the newest pair."""
        if half_life_days is None or self.days is None:
            return self
        halvings = np.minimum((self.global_max(self.days, -np.inf) - self.days) / half_life_days, _MAX_HALVINGS)
        return replace(self, weights=self.weights * np.exp2(-halvings, dtype=np.float32), days=None)

    def span_days(self) -> float:
        """Returns the time from the oldest pair to the newest."""
        assert self.days is not None
        return float(self.global_max(self.days, -np.inf) + self.global_max(-self.days, -np.inf))

    def active_counts(self) -> tuple[int, int]:
        """Counts the users, and the items, that have a pair."""
        users, items = (
            int(np.count_nonzero(self.group.all_reduce(np.bincount(indices, minlength=size))))
            for indices, size in zip((self.rows, self.columns), self.shape, strict=True)
        )
        return users, items

    def global_sum(self, values: np.ndarray) -> float:
        """Returns the sum of all workers' values."""
        return float(self.group.all_reduce(values.sum(dtype=np.float64, keepdims=True))[0])

    def global_max(self, values: np.ndarray, initial: float = 0) -> np.float32:
        """Returns the largest of `initial` and all workers' values."""
        return np.concatenate(self.group.all_gather(values.max(initial=initial, keepdims=True))).max()

    @cached_property
    def count(self) -> int:
        """The number of all workers' pairs."""
        return int(self.global_sum(np.array([len(self)])))

    def __len__(self) -> int:
        return len(self.rows)

    def matrix(self, values: np.ndarray, keep: np.ndarray | None = None) -> scipy.sparse.csr_matrix:
        """Returns `values`, [pairs], as a matrix of [users, items]. A mask `keep` limits the pairs stored."""
        kept = slice(None) if keep is None else keep
        offsets = np.searchsorted(self.rows[kept], np.arange(self.shape[0] + 1))
        return scipy.sparse.csr_matrix((values[kept], self.columns[kept], offsets), self.shape)

    @cached_property
    def seen(self) -> scipy.sparse.csr_matrix:
        """bool [users, items]: every pair."""
        return self.matrix(np.ones(len(self), bool))

    def is_liked(self) -> np.ndarray:
        """Returns bool [pairs]: whether the total is positive, or the rating no lower than the mean."""
        return self.totals >= self.global_sum(self.totals) / self.count if self.are_ratings else self.totals > 0

    def seen_by_all(self) -> scipy.sparse.csr_matrix:
        """Returns all workers' pairs as int8 [users, items]: 2 for a liked pair, and 1 for any other."""
        marks = np.concatenate(self.group.all_gather(self.is_liked().view(np.uint8))).astype(np.int8) + 1
        columns = np.concatenate(self.group.all_gather(self.columns))
        # Workers hold consecutive shards of the users, so the sum of their offsets is the whole matrix's.
        offsets = self.group.all_reduce(self.seen.indptr.astype(np.int64))
        return scipy.sparse.csr_matrix((marks, columns, offsets), self.shape)

    @cached_property
    def liked(self) -> scipy.sparse.csr_matrix:
        """bool [users, items]: the pairs with a positive total."""
        return self.matrix(np.ones(len(self), bool), self.totals > 0)

    @cached_property
    def typical_total(self) -> float:
        """The median magnitude of the totals that are not zero.

        No worker has them all, so it is found by bisection on their bits: positive floats sort as their bits do.
        """
        sorted_bits = np.sort(np.abs(self.totals[self.totals != 0]).view(np.int32))

        def count_up_to(bits: int) -> float:
            return self.global_sum(np.searchsorted(sorted_bits, np.array([bits], np.int32), "right"))

        count = count_up_to(_MAX_INT32)
        if not count:
            return 1.0
        middle_places = (count - 1) // 2, count // 2
        middle_bits = [bisect.bisect_right(range(_MAX_INT32 + 1), place, key=count_up_to) for place in middle_places]
        return float(np.array(middle_bits, np.int32).view(np.float32).mean())

    def popularity(self, latest: Interactions | None = None) -> np.ndarray:
        """Returns float32 [items]: the share of users who like each item, each counted with the pair's weight.

        Given the log's `latest` period, it is the share in that, and the whole log only breaks ties.
        """
        if latest is not None and latest.count:
            # One user's liking in `latest` is worth at least 1 / users, and the second term stays below half of that.
            return latest.popularity() + self.popularity() / np.float32(2 * self.shape[0])
        likes = np.bincount(self.columns, self._targets(), minlength=self.shape[1]).astype(np.float64)
        all_likes = self.group.all_reduce(likes)
        users_with_likes = self.global_sum(np.diff(self.liked.indptr) > 0)
        return (all_likes / max(users_with_likes, 1)).astype(np.float32)

    def targets_and_weights(
        self, value_exponent: float, typical_total: float | None = None
    ) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
        """Returns the solver's matrix, [users, items], and a weight for each of its entries.

        A pair of weight t has target t if it is liked and 0 if disliked, and adds t · log₂(1 + |total| / median)^p to
        w₀. So the logarithm damps a huge order, and a pair turns into an unobserved one as t falls to 0.
        """
        keep = self.totals != 0
        sizes = np.abs(self.totals[keep], dtype=np.float64) / (typical_total or self.typical_total)
        confidence = np.log2(1 + sizes) ** value_exponent
        return self.matrix(self._targets(), keep), (self.weights[keep] * confidence).astype(np.float32)

    def _targets(self) -> np.ndarray:
        return np.where(self.totals > 0, self.weights, np.float32(0))


@dataclass(frozen=True)
class SideInformation:
    """What a job knows about its users and items besides their pairs."""

    row_weights: np.ndarray | float = 1.0  # R, for each user or for all
    column_weights: np.ndarray | float = 1.0  # C
    item_features: scipy.sparse.csr_matrix | None = None  # float32 [items, features]; empty for an item without any

    @property
    def mean_weight(self) -> float:
        """The mean of RᵢCⱼ over all pairs."""
        return float(np.mean(self.row_weights) * np.mean(self.column_weights)) or 1.0

    @property
    def arrays(self) -> list[np.ndarray]:
        """The arrays that a run's fingerprint must cover."""
        arrays = [weights for weights in (self.row_weights, self.column_weights) if isinstance(weights, np.ndarray)]
        features = self.item_features
        return arrays if features is None else [*arrays, features.indptr, features.indices, features.data]


@dataclass(frozen=True)
class InteractionLog:
    """All that the first stage trains on: the pairs of each split, numbered by two lists of raw ids."""

    row_ids: Sequence[str]
    column_ids: Sequence[str]
    train: Interactions
    validation: Interactions
    withheld: Interactions | None = None  # the eval bucket of `data.train`: seen, but never learned from
    latest: Interactions | None = None  # the newest period that is learned from, if popularity should go by that
    side: SideInformation = SideInformation()
    starts: Interactions | None = None  # of `validation`: how the visits begin of the users whom `train` lacks


def horizon_days(train: Lines, validation: Lines) -> float | None:
    """Returns how far `validation` reaches beyond `train`, or None unless all of it comes after."""
    (_, end), (first, last) = train.day_range(), validation.day_range()
    return last - end if -np.inf < end < first <= last else None


def sample_of_users(users: int, share: float, seed: int) -> np.ndarray:
    """Draws about this share of the users, as bool [users]. Every worker draws the same."""
    return np.random.default_rng(seed).random(users) < share
