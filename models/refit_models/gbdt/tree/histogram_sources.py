"""The sources of a level's histograms: the same rows and gradients as its parents', or fresh ones."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.group import Group
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.custom_losses import import_function
from refit_models.gbdt.losses import BoostingLoss
from refit_models.gbdt.model.forest import WeightedForest
from refit_models.gbdt.tree.gradient_pairs import choose_units, rounded, sampling_rates
from refit_models.gbdt.tree.histogram import HistogramPool, LevelHistograms, assign_histograms
from refit_models.gbdt.tree.leaf_values import DiagonalNewton, FullNewton
from refit_models.gbdt.tree.nodes import GrowingTrees
from refit_models.gbdt.tree.partition import RowPartition, count_rows
from refit_models.gbdt.tree.row_blocks import BlockTable, RowBlock


class HistogramSource:
    """Differentiates the loss on a table, and sums the gradient pairs into the histograms of each level.

    The pool holds the sums of this worker's rows alone. A level's histograms are those of all workers.
    """

    # Of the pairs that the blocks now hold:
    units: np.ndarray  # [channels, 2]
    noise: np.ndarray  # [channels], as in `LevelHistograms`
    samples: list[np.ndarray | None]  # for each block, the rows that were drawn, or None for all

    def __init__(
        self,
        table: BlockTable,
        loss: BoostingLoss,
        updates: Sequence[WeightedForest],
        outputs: int,
        rule: DiagonalNewton | FullNewton,
        histograms: HistogramPool,
        config: TreeConfig,
        group: Group,
    ) -> None:
        """`updates` is the growing list of changes to the scores, and `outputs` counts those of all folds."""
        self.table, self._loss, self._updates, self._config = table, loss, updates, config
        self._channels, self._histograms, self.group = np.arange(rule.channels), histograms, group
        self._tree_outputs, self._all_channels = rule.outputs, outputs // rule.outputs * rule.channels
        self._own_fraction = sum(map(len, table.blocks)) / max(table.rows, 1)

    def start_round(self, dropped: Sequence[WeightedForest], random: np.random.Generator) -> None:
        """Comes before a round's first tree. `dropped` is added to the scores for this round alone."""
        self._dropped, self._random = dropped, random

    def roots(self, outputs: np.ndarray) -> LevelHistograms:
        """Starts a tree for each of `outputs`, and gives the histograms of their roots."""
        raise NotImplementedError

    def children(self, trees: GrowingTrees) -> LevelHistograms:
        """The histograms of the trees' newest level."""
        raise NotImplementedError

    def _differentiate(self, blocks: Sequence[RowBlock], extras: Sequence[WeightedForest]) -> None:
        """Gives the blocks new packed pairs, in units that all workers agree on, and samples their rows."""
        # One exchange carries both: first (rows, weight), and then each channel's (Σ|g|, Σ|h|, Σg²).
        sums = np.zeros((1 + self._all_channels, 3))
        for block in blocks:
            block.apply_updates(self._updates)
            sums[0, :2] += len(block), block.weight
            sums[1:] += block.stage_derivatives(self._loss, extras)
        sums = self.group.all_reduce(sums)
        (rows, weight, _), magnitudes, squares = sums[0], sums[1:, :2], sums[1:, 2]
        salt, fraction = int(self._random.integers(2**30)), self._config.gradient_sampling or 1
        units = choose_units(magnitudes, int(rows))
        if fraction < 1:
            rates = sampling_rates(magnitudes, rows, fraction)
            most_added = np.divide(rows, rates, out=np.zeros(rates.shape), where=rates > 0)  # were every row drawn
            units = choose_units(magnitudes + most_added, int(rows))
            self.samples = [block.pack_sample(units, salt, rates) for block in blocks]
        else:
            for block in blocks:
                block.pack_derivatives(units, salt)
            self.samples = [block.sample(self._config.row_fraction, salt) for block in blocks]
        # A mean loss changes only what the integers stand for.
        divisor = weight if self._config.reduction == "mean" else 1
        self.units = units / divisor
        self.noise = rounded(squares / np.maximum(magnitudes[:, 1], 1e-300)) / divisor

    def _channels_of(self, outputs: np.ndarray) -> np.ndarray:
        """[nodes, channels of a tree], from the first output of each node's tree."""
        return (outputs // self._tree_outputs * len(self._channels))[:, None] + self._channels

    def _root_partitions(self, blocks: Sequence[RowBlock], trees: int) -> list[RowPartition]:
        """A root for each tree in each of the blocks, which must be those that were last differentiated."""
        return [block.partition(trees, rows) for block, rows in zip(blocks, self.samples, strict=True)]

    def _new_histograms(self, first: int, nodes: int) -> np.ndarray:
        """Reserves histograms for `nodes` from `first` on, and returns their ids [nodes, channels]."""
        self._histograms_used = first + nodes * len(self._channels)
        self._histograms.reserve(self._histograms_used)
        return np.arange(first, self._histograms_used).reshape(nodes, -1)

    def _sum(
        self,
        histogram_ids: np.ndarray,
        nodes: np.ndarray,
        outputs: np.ndarray,
        blocks: Sequence[RowBlock],
        partitions: Sequence[RowPartition],
    ) -> None:
        """Fills `histogram_ids[n]` from the rows of each n in `nodes`. `outputs` gives the tree of every node."""
        channels = self._channels_of(outputs)
        if not blocks:
            self._histograms.pool[histogram_ids[nodes]] = 0
        for i, (block, partition) in enumerate(zip(blocks, partitions, strict=True)):
            self._histograms.add(histogram_ids, nodes, channels, partition, block.pairs, clear=i == 0)

    def _level(
        self, histogram_ids: np.ndarray, outputs: np.ndarray, parents: np.ndarray | None = None
    ) -> LevelHistograms:
        """The histograms of all workers' rows. Given the last level's `parents`, only left children are sent."""
        channels = self._channels_of(outputs)
        units, noise = self.units[channels], self.noise[channels[:, 0]]
        if self.group.size == 1:
            return LevelHistograms(self._histograms.pool, histogram_ids, units, noise)
        if parents is None:
            sums = self._histograms.all_reduce(self.group, histogram_ids)
        else:
            left_sums = self._histograms.all_reduce(self.group, histogram_ids[::2])  # [splits, channels, bins]
            sums = np.stack([left_sums, self._parent_sums[parents] - left_sums], 1)
        self._parent_sums: np.ndarray = sums.reshape(*histogram_ids.shape, -1)  # [nodes, channels, bins]
        pool = sums.reshape(histogram_ids.size, -1)
        return LevelHistograms(pool, np.arange(len(pool)).reshape(histogram_ids.shape), units, noise)


class SameRowsSource(HistogramSource):
    """The usual source, in which the rows and their gradients hold for a whole round.

    So only the smaller child is summed, and its sibling is the parent less it. Each worker finds the smaller by its own
    rows, so that a level takes no exchange but that of its histograms.
    """

    def start_round(self, dropped: Sequence[WeightedForest], random: np.random.Generator) -> None:
        super().start_round(dropped, random)
        self._differentiate(self.table.blocks, dropped)

    def roots(self, outputs: np.ndarray) -> LevelHistograms:
        self._partitions = self._root_partitions(self.table.blocks, len(outputs))
        self._histogram_ids = self._new_histograms(0, len(outputs))
        self._sum(self._histogram_ids, np.arange(len(outputs)), outputs, self.table.blocks, self._partitions)
        return self._level(self._histogram_ids, outputs)

    def children(self, trees: GrowingTrees) -> LevelHistograms:
        splits, outputs = trees.splits[-1], trees.level_outputs
        for partition in self._partitions:
            partition.split(splits.nodes, splits.features, splits.goes_right)
        row_counts = np.zeros(len(outputs), np.int64)
        for partition in self._partitions:
            row_counts += count_rows(partition.bounds)

        first_free = self._histograms_used
        self._new_histograms(first_free, len(splits.nodes))
        parent_ids, smaller = self._histogram_ids, np.empty(len(splits.nodes), np.int64)
        self._histogram_ids = np.empty((len(outputs), len(self._channels)), np.int64)
        assign_histograms(splits.nodes, parent_ids, row_counts, first_free, self._histogram_ids, smaller)
        self._sum(self._histogram_ids, smaller, outputs, self.table.blocks, self._partitions)
        self._histograms.subtract(self._histogram_ids, smaller)
        return self._level(self._histogram_ids, outputs, splits.nodes)


class FreshRowsSource(HistogramSource):
    """A source in which each level takes new gradients, from the next blocks that hold `examples_per_layer` rows."""

    def start_round(self, dropped: Sequence[WeightedForest], random: np.random.Generator) -> None:
        super().start_round(dropped, random)
        # Workers differ in their number of blocks, which must not move the generator that they share.
        own_random = np.random.default_rng(random.integers(2**30))
        self._stream = itertools.cycle(own_random.permutation(len(self.table.blocks)))

    def roots(self, outputs: np.ndarray) -> LevelHistograms:
        return self._from_fresh_rows(outputs, None)

    def children(self, trees: GrowingTrees) -> LevelHistograms:
        return self._from_fresh_rows(trees.outputs, trees)

    def _from_fresh_rows(self, roots: np.ndarray, trees: GrowingTrees | None) -> LevelHistograms:
        """Sends fresh rows down the splits so far, and sums them in the newest level."""
        earlier_splits = trees.splits if trees else []
        blocks: list[RowBlock] = []
        wanted = examples_at_depth(self._config, len(earlier_splits)) * self._own_fraction
        while len(blocks) < len(self.table.blocks) and wanted > 0:
            blocks.append(self.table.blocks[next(self._stream)])
            wanted -= len(blocks[-1])
        extras = list(self._dropped)
        if trees and self._config.growing == "layer_by_layer":
            extras.append((trees.forest(), 1.0))
        self._differentiate(blocks, extras)
        partitions = self._root_partitions(blocks, len(roots))
        for partition, splits in itertools.product(partitions, earlier_splits):
            partition.split(splits.nodes, splits.features, splits.goes_right)
        outputs = trees.level_outputs if trees else roots
        histogram_ids = self._new_histograms(0, len(outputs))
        self._sum(histogram_ids, np.arange(len(outputs)), outputs, blocks, partitions)
        return self._level(histogram_ids, outputs)


def examples_at_depth(config: TreeConfig, depth: int) -> float:
    """How many rows to accumulate before splitting the nodes at `depth`."""
    examples = config.examples_per_layer
    if examples is None:
        return math.inf
    if isinstance(examples, int):
        return examples
    if isinstance(examples, tuple):
        return examples[min(depth, len(examples) - 1)]
    count = import_function(examples, "examples_per_layer")(depth)
    if not count >= 1:
        raise InputError(f"examples_per_layer gave {count} for depth {depth}. Return at least 1.")
    return count
