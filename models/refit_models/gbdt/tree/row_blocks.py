"""Binned rows with their running scores and gradient pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refit_models.distributed.group import Group
from refit_models.gbdt.data.batches import uniform_by_position
from refit_models.gbdt.data.binned_rows import Allocator, BinnedRows
from refit_models.gbdt.losses.standard import BoostingLoss
from refit_models.gbdt.model.forest import Forest, WeightedForest
from refit_models.gbdt.model.predicting import add_scores
from refit_models.gbdt.parallel import ThreadPool, equal_part, spans
from refit_models.gbdt.tree import gradient_pairs
from refit_models.gbdt.tree.partitioning import RowPartition

_CELLS = 65_536  # scores in a span, so that NumPy's temporaries stay in the cache


class RowBlock:
    """Some rows of a table. All work on them goes span by span, and spans do not depend on the threads."""

    def __init__(
        self,
        first: int,
        rows: BinnedRows,
        labels: np.ndarray,
        weights: np.ndarray | None,
        outputs: int,
        channels: int,
        thread_pool: ThreadPool,
        allocate: Allocator,
    ) -> None:
        """`first` is the position of the first row. `labels` is [columns, rows], and `weights` [rows]."""
        self._first, self.rows, self.labels, self.weights = first, rows, labels, weights
        self.weight = float(len(rows) if weights is None else weights.sum(dtype=np.float64))
        self.scores = allocate((outputs, len(rows)), np.float32)
        self.pairs = allocate((channels, len(rows)), np.int64)
        self._order = allocate((outputs * len(rows),), np.uint32)
        self._spans = spans(len(rows), max(256, _CELLS // channels))
        self._thread_pool = thread_pool
        self._updates_applied = 0

    def __len__(self) -> int:
        return len(self.rows)

    def contents(self) -> list[np.ndarray]:
        """The arrays that tell these rows from others."""
        weights = [] if self.weights is None else [self.weights]
        return [self.rows.by_column, self.rows.row_offsets, self.rows.row_bins, self.labels, *weights]

    def restart(self, bias: np.ndarray) -> None:
        self.scores[:] = bias[:, None]
        self._updates_applied = 0

    def apply_updates(self, updates: Sequence[WeightedForest]) -> None:
        """Adds the updates that came since the last call, so that no statistic stems from an older ensemble."""
        for forest, factor in updates[self._updates_applied :]:
            self._add(forest, factor, self.scores)
        self._updates_applied = len(updates)

    def _add(self, forest: Forest, factor: float, scores: np.ndarray) -> None:
        codes, columns = self.rows.columns(forest.features)

        def run(part: int, parts: int) -> None:
            span = equal_part(len(self), part, parts)
            add_scores(forest, codes, columns, span, scores, span.start, factor)

        self._thread_pool.run_parts(run, 4 * len(self) * len(forest))

    def total_loss(self, loss: BoostingLoss) -> float:
        def run(span: slice) -> float:
            values = loss.values(self.labels[:, span], self.scores[:, span])
            return (values if self.weights is None else values * self.weights[span]).sum(dtype=np.float64)

        return float(sum(self._thread_pool.map(run, self._spans, 3 * self.scores.size)))

    def stage_derivatives(self, loss: BoostingLoss, extras: Sequence[WeightedForest]) -> np.ndarray:
        """Differentiates the loss at the scores plus `extras`, and returns the total magnitudes [channels, 2]."""
        scores = self.scores.copy() if extras else self.scores
        for forest, factor in extras:
            self._add(forest, factor, scores)

        def run(span: slice) -> np.ndarray:
            gradients, hessians = loss.derivatives(self.labels[:, span], scores[:, span])
            if len(self.pairs) > len(scores):  # the further channels hold the hessian above its diagonal
                cross = loss.cross_derivatives(self.labels[:, span], scores[:, span])
                gradients, hessians = np.vstack([gradients, np.zeros_like(cross)]), np.vstack([hessians, cross])
            if self.weights is not None:
                gradients, hessians = gradients * self.weights[span], hessians * self.weights[span]
            magnitudes = np.empty((len(self.pairs), 2))
            gradient_pairs.stage(gradients, hessians, self.pairs.view(np.float32), span.start, magnitudes)
            return magnitudes

        return sum(self._thread_pool.map(run, self._spans, 3 * self.pairs.size), np.zeros(2))

    def pack_derivatives(self, units: np.ndarray, salt: int) -> None:
        salt += self._first
        self._thread_pool.map(
            lambda span: gradient_pairs.pack(self.pairs, span.start, span.stop, units, salt),
            self._spans,
            self.pairs.size,
        )

    def sample(self, fraction: float, seed: int) -> np.ndarray | None:
        """A random fraction of the rows, or None for all."""
        return None if fraction == 1 else np.flatnonzero(uniform_by_position(seed, self._first, len(self)) < fraction)

    def partition(self, trees: int, sample: np.ndarray | None) -> RowPartition:
        """A root for each tree, with the rows of `sample` or with all."""
        rows = np.arange(len(self), dtype=np.uint32) if sample is None else sample
        order = self._order[: trees * len(rows)].reshape(trees, len(rows))
        order[:] = rows
        return RowPartition(self.rows, order, self._thread_pool)


@dataclass(frozen=True)
class BlockTable:
    """This worker's blocks of a table, of which there may be none, and the size of the whole."""

    blocks: list[RowBlock]
    rows: int
    weight: float

    @staticmethod
    def of(blocks: list[RowBlock], group: Group) -> BlockTable:
        own_rows, own_weight = sum(map(len, blocks)), sum(block.weight for block in blocks)
        rows, weight = group.all_reduce(np.array([own_rows, own_weight], np.float64))
        return BlockTable(blocks, int(rows), float(weight))

    def __add__(self, other: BlockTable) -> BlockTable:
        return BlockTable(self.blocks + other.blocks, self.rows + other.rows, self.weight + other.weight)
