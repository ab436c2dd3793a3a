"""Binned rows with their running scores and gradient pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refit_models.gbdt import pairs
from refit_models.gbdt.batches import draws
from refit_models.gbdt.binned import Allocator, BinnedRows
from refit_models.gbdt.forest import Forest, Weighted
from refit_models.gbdt.kernels import Workers, spans
from refit_models.gbdt.losses import Loss
from refit_models.gbdt.partition import Partition
from refit_models.gbdt.predicting import add_scores
from refit_models.group import Group

_CELLS = 65_536  # scores in a span, so that NumPy's temporaries stay in the cache


class Block:
    """Some rows of a table. All work on them goes span by span, and spans do not depend on the threads."""

    def __init__(
        self,
        first: int,
        rows: BinnedRows,
        labels: np.ndarray,
        weights: np.ndarray | None,
        outputs: int,
        channels: int,
        workers: Workers,
        allocate: Allocator,
    ) -> None:
        """`first` is the position of the first row."""
        self._first, self.rows, self.labels, self.weights = first, rows, labels, weights
        self.weight = float(len(rows) if weights is None else weights.sum(dtype=np.float64))
        self.scores = allocate((outputs, len(rows)), np.float32)
        self.pairs = allocate((channels, len(rows)), np.int64)
        self._order = allocate((outputs * len(rows),), np.uint32)
        self._spans = spans(len(rows), max(256, _CELLS // channels))
        self._workers = workers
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

    def catch_up(self, updates: Sequence[Weighted]) -> None:
        """Adds the updates that came since the last call, so that no statistic stems from an older ensemble."""
        for forest, factor in updates[self._updates_applied :]:
            self._add(forest, factor, self.scores)
        self._updates_applied = len(updates)

    def _add(self, forest: Forest, factor: float, scores: np.ndarray) -> None:
        codes, columns = self.rows.columns(forest.features)

        def run(part: int, parts: int) -> None:
            span = slice(len(self) * part // parts, len(self) * (part + 1) // parts)
            add_scores(forest, codes, columns, span, scores, span.start, factor)

        self._workers.share(run, 4 * len(self) * len(forest))

    def total_loss(self, loss: Loss) -> float:
        def run(span: slice) -> float:
            values = loss.values(self.labels[:, span], self.scores[:, span])
            return (values if self.weights is None else values * self.weights[span]).sum(dtype=np.float64)

        return float(sum(self._workers.map(run, self._spans, 3 * self.scores.size)))

    def stage_derivatives(self, loss: Loss, extras: Sequence[Weighted]) -> np.ndarray:
        """Differentiates the loss at the scores plus `extras`, and returns the total magnitudes [channels, 2]."""
        scores = self.scores.copy() if extras else self.scores
        for forest, factor in extras:
            self._add(forest, factor, scores)

        def run(span: slice) -> np.ndarray:
            gradients, hessians = loss.derivatives(self.labels[:, span], scores[:, span])
            if len(self.pairs) > len(scores):
                cross = loss.cross_derivatives(self.labels[:, span], scores[:, span])
                gradients, hessians = np.vstack([gradients, np.zeros_like(cross)]), np.vstack([hessians, cross])
            if self.weights is not None:
                gradients, hessians = gradients * self.weights[span], hessians * self.weights[span]
            magnitudes = np.empty((len(self.pairs), 2))
            pairs.stage(gradients, hessians, self.pairs.view(np.float32), span.start, magnitudes)
            return magnitudes

        return sum(self._workers.map(run, self._spans, 3 * self.pairs.size), np.zeros(2))

    def pack_derivatives(self, units: np.ndarray, salt: int) -> None:
        salt += self._first
        self._workers.map(
            lambda span: pairs.pack(self.pairs, span.start, span.stop, units, salt), self._spans, self.pairs.size
        )

    def sample(self, share: float, seed: int) -> np.ndarray | None:
        """A random share of the rows, or None for all."""
        return None if share == 1 else np.flatnonzero(draws(seed, self._first, len(self)) < share)

    def partition(self, trees: int, sample: np.ndarray | None) -> Partition:
        """A root for each tree, with the rows of `sample` or with all."""
        rows = np.arange(len(self), dtype=np.uint32) if sample is None else sample
        order = self._order[: trees * len(rows)].reshape(trees, len(rows))
        order[:] = rows
        return Partition(self.rows, order, self._workers)


@dataclass(frozen=True)
class Table:
    """This worker's blocks of a table, of which there may be none, and the size of the whole."""

    blocks: list[Block]
    rows: int
    weight: float

    @staticmethod
    def of(blocks: list[Block], group: Group) -> Table:
        rows, weight = group.sum(np.array([sum(map(len, blocks)), sum(block.weight for block in blocks)], np.float64))
        return Table(blocks, int(rows), float(weight))

    def __add__(self, other: Table) -> Table:
        return Table(self.blocks + other.blocks, self.rows + other.rows, self.weight + other.weight)
