"""From the lines of a log to one entry for each user-item pair, and to that entry's target and weight."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from refit_models.group import ALONE, Group

LARGEST_TOTAL = 1e30  # so that `inf` in a log is just a large value


@dataclass(frozen=True)
class Interactions:
    """Distinct pairs, in order of user and then item.

    In a group they are those of this worker's share of the users. So are the matrices; statistics are the whole log's.
    """

    shape: tuple[int, int]
    rows: np.ndarray  # int32
    columns: np.ndarray  # int32
    totals: np.ndarray  # float32: the sum of the pair's values. Positive is a liking, negative a dislike
    weights: np.ndarray  # float32: the largest weight among the pair's lines, such as its recency
    group: Group = ALONE

    @staticmethod
    def merge(
        shape: tuple[int, int],
        rows: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> Interactions:
        """From lines in any order. Without values each line counts 1; a missing value counts 0."""
        keys = np.asarray(rows, np.int64) * shape[1] + np.asarray(columns, np.int64)
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        if values is None:
            totals = np.diff(starts, append=len(keys))
        else:
            values = np.nan_to_num(np.clip(values[order], -LARGEST_TOTAL, LARGEST_TOTAL))
            totals = np.add.reduceat(values, starts, dtype=np.float64).clip(-LARGEST_TOTAL, LARGEST_TOTAL)
        weights = np.ones(len(starts), np.float32) if weights is None else np.maximum.reduceat(weights[order], starts)
        rows, columns = (ids.astype(np.int32) for ids in np.divmod(keys[starts], max(shape[1], 1)))
        return Interactions(shape, rows, columns, totals.astype(np.float32), weights.astype(np.float32, copy=False))

    @staticmethod
    def combine(parts: Sequence[Interactions]) -> Interactions:
        """Merges the pairs of several parts of one log."""
        fields = zip(*((part.rows, part.columns, part.totals, part.weights) for part in parts), strict=True)
        return replace(Interactions.merge(parts[0].shape, *map(np.concatenate, fields)), group=parts[0].group)

    def shared(self, group: Group) -> Interactions:
        """Given the pairs of any part of the log on each worker, all pairs of this worker's users."""
        if group.size == 1:
            return self
        edges = np.searchsorted(self.rows, group.edges(self.shape[0]))
        fields = (self.rows, self.columns, self.totals, self.weights)
        merged = Interactions.merge(self.shape, *(np.concatenate(group.deal(field, edges)) for field in fields))
        return replace(merged, group=group)

    def normalized(self) -> Interactions:
        """With weights up to 1, as `problem` needs them."""
        return replace(self, weights=self.weights / (self.largest(self.weights) or np.float32(1)))

    def sum(self, values: np.ndarray) -> float:
        """Of all workers' values."""
        return float(self.group.sum(values.sum(dtype=np.float64, keepdims=True))[0])

    def largest(self, values: np.ndarray, initial: float = 0) -> np.float32:
        """Of all workers' values."""
        return np.concatenate(self.group.gather(values.max(initial=initial, keepdims=True))).max()

    @cached_property
    def count(self) -> int:
        """Of all workers' pairs."""
        return int(self.sum(np.array([len(self)])))

    def __len__(self) -> int:
        return len(self.rows)

    def matrix(self, values: np.ndarray, keep: np.ndarray | None = None) -> scipy.sparse.csr_matrix:
        """One of `values` for each pair, or for those that the mask keeps."""
        kept = slice(None) if keep is None else keep
        offsets = np.searchsorted(self.rows[kept], np.arange(self.shape[0] + 1))
        return scipy.sparse.csr_matrix((values[kept], self.columns[kept], offsets), self.shape)

    @cached_property
    def seen(self) -> scipy.sparse.csr_matrix:
        return self.matrix(np.ones(len(self), bool))

    def seen_by_all(self) -> scipy.sparse.csr_matrix:
        """`seen`, with every worker's users."""
        columns = np.concatenate(self.group.gather(self.columns))
        offsets = self.group.sum(self.seen.indptr.astype(np.int64))
        return scipy.sparse.csr_matrix((np.ones(len(columns), bool), columns, offsets), self.shape)

    @cached_property
    def liked(self) -> scipy.sparse.csr_matrix:
        return self.matrix(np.ones(len(self), bool), self.totals > 0)

    @cached_property
    def typical_total(self) -> float:
        """The median size of the totals that are not zero."""
        bits = np.sort(np.abs(self.totals[self.totals != 0]).view(np.int32))  # positive floats sort as their bits do

        def rank(size: int) -> float:
            return self.sum(np.searchsorted(bits, np.array([size], np.int32), "right"))

        if not (count := rank(2**31 - 1)):
            return 1.0
        middle = [bisect.bisect_right(range(2**31), place, key=rank) for place in ((count - 1) // 2, count // 2)]
        return float(np.array(middle, np.int32).view(np.float32).mean())

    def popularity(self, latest: Interactions | None = None) -> np.ndarray:
        """For each item, the share of users who like it, each counted with the pair's weight.

        Given the log's `latest` stretch, it is the share in that, and the whole log only breaks ties.
        """
        if latest is not None and latest.count:
            return latest.popularity() + self.popularity() / np.float32(2 * self.shape[0])
        likes = np.bincount(self.columns, self.weights * (self.totals > 0), self.shape[1]).astype(np.float64)
        return (self.group.sum(likes) / max(self.sum(np.diff(self.liked.indptr) > 0), 1)).astype(np.float32)

    def problem(self, value_exponent: float) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
        """The solver's targets and entry weights.

        A pair of weight t has target t if it is liked and 0 if disliked, and adds t · log₂(1 + |total| / median)^p to
        w₀. So the logarithm tames a huge order, and a pair fades into an unobserved one as t falls to 0.
        """
        keep = self.totals != 0
        sizes = np.log2(1 + np.abs(self.totals[keep], dtype=np.float64) / self.typical_total) ** value_exponent
        return self.matrix(self.weights * (self.totals > 0), keep), (self.weights[keep] * sizes).astype(np.float32)
