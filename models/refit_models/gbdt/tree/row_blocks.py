"""Row blocks: binned rows together with their labels, their running scores and their gradient pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from refit_models.core.group import Group
from refit_models.gbdt.data.batches import uniform_by_position
from refit_models.gbdt.data.binned_rows import Allocator, BinnedRows
from refit_models.gbdt.losses import BoostingLoss
from refit_models.gbdt.model.forest import Forest, WeightedForest
from refit_models.gbdt.model.predictor import add_scores
from refit_models.gbdt.parallel import ThreadPool, equal_part, spans
from refit_models.gbdt.tree import gradient_pairs
from refit_models.gbdt.tree.partition import RowPartition

_CELLS = 65_536  # scores in a span, so that NumPy's temporaries stay in the cache


class HeldOut(NamedTuple):
    """Labelled rows with their raw scores, which as a rule come from trees that did not learn them."""

    labels: np.ndarray  # [columns, rows]
    scores: np.ndarray  # [outputs, rows]
    weights: np.ndarray | None

    def total_loss(self, loss: BoostingLoss) -> np.ndarray:
        """The weighted sum of the losses, and that of the weights."""
        if not self.scores.size:
            return np.zeros(2)
        values = loss.values(self.labels, self.scores)
        if self.weights is None:
            return np.array([values.sum(dtype=np.float64), len(values)])
        return np.array([(values * self.weights).sum(dtype=np.float64), self.weights.sum(dtype=np.float64)])


class RowBlock:
    """Consecutive rows of a table, with all that boosting keeps of each.

    All work on them goes span by span, and spans do not depend on the threads. For cross-validation the block holds a
    *copy* of the scores and channels for each fold, one copy after another. In its own fold's copy a row has no weight.
    """

    def __init__(
        self,
        first: int,
        rows: BinnedRows,
        labels: np.ndarray,
        weights: np.ndarray | None,
        keys: np.ndarray | None,
        outputs: int,
        channels: int,
        thread_pool: ThreadPool,
        allocate: Allocator,
    ) -> None:
        """`first` is the position of the first row. `labels` is [columns, rows], and `weights` [rows]."""
        self._first, self.rows, self.labels, self.weights = first, rows, labels, weights
        self.weight = float(len(rows) if weights is None else weights.sum(dtype=np.float64))
        self.keys = keys
        self._outputs, self._channels, self._thread_pool, self._allocate = outputs, channels, thread_pool, allocate
        self._copies = self._folds = self._updates_applied = 0

    def __len__(self) -> int:
        return len(self.rows)

    def contents(self, with_keys: bool) -> list[np.ndarray]:
        """The arrays that tell these rows from others."""
        more = [array for array in (self.weights, self.keys if with_keys else None) if array is not None]
        return [self.rows.by_column, self.rows.row_offsets, self.rows.row_bins, self.labels, *more]

    def positions(self) -> np.ndarray:
        """Each row's place among the rows of all workers."""
        return np.arange(self._first, self._first + len(self), dtype=np.uint64)

    def assign_folds(self, fold_of_row: np.ndarray) -> None:
        """Takes each row's fold, as uint8 [rows]. A row whose number is that of no fold is never held out."""
        self._fold_of_row = fold_of_row

    def restart(self, bias: np.ndarray, folds: int) -> None:
        """Starts a new ensemble, or one for each of `folds`."""
        copies, rows = max(folds, 1), len(self)
        if copies != self._copies:
            self.scores = self._allocate((copies * self._outputs, rows), np.float32)
            self.pairs = self._allocate((copies * self._channels, rows), np.int64)
            # Room for the `RowPartition` of every tree of a round.
            self._order = self._allocate((copies * self._outputs * rows,), np.uint32)
            self._spans = spans(rows, max(256, _CELLS // len(self.pairs)))
        self._copies, self._folds, self._updates_applied = copies, folds, 0
        self.scores[:] = np.tile(bias, copies)[:, None]
        if folds:
            held = np.flatnonzero(self._fold_of_row < folds)
            channels = self._fold_of_row[held].astype(np.intp) * self._outputs + np.arange(self._outputs)[:, None]
            self._held_cells = channels * rows + held  # [outputs, held rows] into the flat scores
            self._held = HeldOut(
                self.labels[:, held], self.scores, None if self.weights is None else self.weights[held]
            )

    def apply_updates(self, updates: Sequence[WeightedForest]) -> None:
        """Adds the updates that came since the last call, so that no statistic stems from an older ensemble."""
        for forest, factor in updates[self._updates_applied :]:
            self._add(forest, factor, self.scores)
        self._updates_applied = len(updates)

    def _add(self, forest: Forest, factor: float, scores: np.ndarray) -> None:
        """Adds the forest's values for these rows, times `factor`, to `scores`."""
        codes, columns = self.rows.columns(forest.features)

        def run(part: int, parts: int) -> None:
            span = equal_part(len(self), part, parts)
            add_scores(forest, codes, columns, span, scores, span.start, factor)

        self._thread_pool.run_parts(run, 4 * len(self) * len(forest))

    def held_out(self) -> HeldOut:
        """With folds, the rows in one, each as its own fold's ensemble scores it. Otherwise all the rows."""
        if not self._folds:
            return HeldOut(self.labels, self.scores, self.weights)
        return self._held._replace(scores=self.scores.take(self._held_cells))

    def total_loss(self, loss: BoostingLoss, step: int = 1) -> np.ndarray:
        """The weighted sum of the losses, and that of the weights, over the positions that are multiples of `step`."""

        def run(span: slice) -> np.ndarray:
            rows = slice(span.start + -(self._first + span.start) % step, span.stop, step)
            return HeldOut(*self._side_by_side(self.scores, rows)).total_loss(loss)

        return sum(self._thread_pool.map(run, self._spans, 3 * self.scores.size / step), np.zeros(2))

    def _side_by_side(self, scores: np.ndarray, span: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """A span's labels, scores and weights, with each copy's rows after the last one's."""
        labels, scores = self.labels[:, span], scores[:, span]
        weights = None if self.weights is None else self.weights[span]
        if self._folds:
            # [folds, rows]
            is_learnt = self._fold_of_row[span] != np.arange(self._folds, dtype=np.uint8)[:, None]
            weights = (is_learnt if weights is None else is_learnt * weights).ravel()
        if self._copies > 1:
            labels = np.concatenate([labels] * self._copies, 1)
            scores = _regrouped(scores.reshape(self._copies, self._outputs, -1)).reshape(self._outputs, -1)
        return labels, scores, weights

    def stage_derivatives(self, loss: BoostingLoss, extras: Sequence[WeightedForest]) -> np.ndarray:
        """Differentiates the loss at the scores plus `extras`, and returns (Σ|g|, Σ|h|, Σg²) for each channel."""
        all_scores = self.scores.copy() if extras else self.scores
        for forest, factor in extras:
            self._add(forest, factor, all_scores)

        def run(span: slice) -> np.ndarray:
            labels, scores, weights = self._side_by_side(all_scores, span)
            gradients, hessians = loss.derivatives(labels, scores)
            if self._channels > self._outputs:  # the further channels hold the hessian above its diagonal
                cross = loss.cross_derivatives(labels, scores)
                gradients, hessians = np.vstack([gradients, np.zeros_like(cross)]), np.vstack([hessians, cross])
            if weights is not None:
                gradients, hessians = gradients * weights, hessians * weights
            if self._copies > 1:
                gradients, hessians = (
                    _regrouped(array.reshape(self._channels, self._copies, -1)).reshape(len(self.pairs), -1)
                    for array in (gradients, hessians)
                )
            magnitudes = np.empty((len(self.pairs), 3))
            gradient_pairs.stage(gradients, hessians, self.pairs.view(np.float32), span.start, magnitudes)
            return magnitudes

        return sum(self._thread_pool.map(run, self._spans, 3 * self.pairs.size), np.zeros(3))

    def pack_derivatives(self, units: np.ndarray, salt: int) -> None:
        """Turns the staged derivatives of all rows into gradient pairs."""
        salt += self._first
        self._thread_pool.map(
            lambda span: gradient_pairs.pack(self.pairs, span.start, span.stop, units, salt),
            self._spans,
            self.pairs.size,
        )

    def pack_sample(self, units: np.ndarray, salt: int, rates: np.ndarray) -> np.ndarray:
        """Draws rows by their gradients, packs theirs alone, and returns them."""

        def run(span: slice) -> np.ndarray:
            chances, sample = (np.empty(span.stop - span.start, dtype) for dtype in (np.float32, np.uint32))
            arguments = span.start, span.stop, units, salt + self._first, rates
            return sample[: gradient_pairs.pack_sample(self.pairs, *arguments, chances, sample)]

        return np.concatenate(self._thread_pool.map(run, self._spans, self.pairs.size))

    def sample(self, fraction: float, seed: int) -> np.ndarray | None:
        """A random fraction of the rows, or None for all."""
        return None if fraction == 1 else np.flatnonzero(uniform_by_position(seed, self._first, len(self)) < fraction)

    def partition(self, trees: int, sample: np.ndarray | None) -> RowPartition:
        """A root for each tree, with the rows of `sample` or with all."""
        rows = np.arange(len(self), dtype=np.uint32) if sample is None else sample
        order = self._order[: trees * len(rows)].reshape(trees, len(rows))
        order[:] = rows
        return RowPartition(self.rows, order, self._thread_pool)


def _regrouped(array: np.ndarray) -> np.ndarray:
    """A contiguous copy with the first two axes swapped."""
    return np.ascontiguousarray(array.swapaxes(0, 1))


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


NO_ROWS = BlockTable([], 0, 0.0)
