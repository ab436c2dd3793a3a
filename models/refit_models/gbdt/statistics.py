"""Where a level's histograms come from: the same rows as its parents', or fresh ones."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.blocks import Block, Table
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.custom_losses import resolve
from refit_models.gbdt.forest import Weighted
from refit_models.gbdt.histograms import Histograms
from refit_models.gbdt.losses import Loss
from refit_models.gbdt.pairs import choose_units
from refit_models.gbdt.partition import Partition
from refit_models.gbdt.sapling import Sapling
from refit_models.gbdt.splits import Level
from refit_models.group import Group


class Statistics:
    """Gradient pairs of a table, summed into histograms. The pool holds those of this worker's rows alone."""

    def __init__(
        self,
        table: Table,
        loss: Loss,
        updates: Sequence[Weighted],
        outputs: int,
        channels: int,
        histograms: Histograms,
        config: TreeConfig,
        group: Group,
    ) -> None:
        """`updates` is the growing list of changes to the scores, and `channels` the number that a tree has."""
        self._blocks, self._loss, self._updates, self._config = table.blocks, loss, updates, config
        self._channels, self._histograms, self._group = np.arange(channels), histograms, group
        self._all_channels = max(outputs, channels)
        self._share = sum(map(len, table.blocks)) / max(table.rows, 1)

    def start_round(self, dropped: Sequence[Weighted], random: np.random.Generator) -> None:
        """`dropped` is added to the scores for this round alone."""
        self._dropped, self._random = dropped, random

    def roots(self, outputs: np.ndarray) -> Level:
        """Starts a tree for each of `outputs`."""
        raise NotImplementedError

    def children(self, sapling: Sapling) -> Level:
        """The histograms of the sapling's newest layer."""
        raise NotImplementedError

    def _differentiate(self, blocks: Sequence[Block], extras: Sequence[Weighted]) -> None:
        sums = np.zeros((1 + self._all_channels, 2))  # the rows and their weight, and then the magnitudes
        for block in blocks:
            block.catch_up(self._updates)
            sums[0] += len(block), block.weight
            sums[1:] += block.stage_derivatives(self._loss, extras)
        sums = self._group.sum(sums)
        (rows, weight), salt = sums[0], int(self._random.integers(2**30))
        units = choose_units(sums[1:], int(rows))
        for block in blocks:
            block.pack_derivatives(units, salt)
        self._units = units / weight if self._config.reduction == "mean" else units
        self._samples = [block.sample(self._config.row_fraction, salt) for block in blocks]

    def _new_lines(self, first: int, nodes: int) -> np.ndarray:
        self._lines_used = first + nodes * len(self._channels)
        self._histograms.reserve(self._lines_used)
        return np.arange(first, self._lines_used).reshape(nodes, -1)

    def _sum(
        self,
        lines: np.ndarray,
        nodes: np.ndarray,
        outputs: np.ndarray,
        blocks: Sequence[Block],
        partitions: Sequence[Partition],
    ) -> None:
        channels = outputs[nodes, None] + self._channels
        if not blocks:
            self._histograms.pool[lines] = 0
        for i, (block, partition) in enumerate(zip(blocks, partitions, strict=True)):
            self._histograms.add(lines, nodes, channels, partition, block.pairs, clear=i == 0)

    def _level(self, lines: np.ndarray, outputs: np.ndarray, parents: np.ndarray | None = None) -> Level:
        """The histograms of all workers' rows. Given the last level's `parents`, only left children are sent."""
        units = self._units[outputs[:, None] + self._channels]
        if self._group.size == 1:
            return Level(self._histograms.pool, lines, units)
        sums = self._histograms.across(self._group, lines if parents is None else lines[::2])
        if parents is not None:
            sums = np.stack([sums, self._totals[parents] - sums], 1)
        self._totals: np.ndarray = sums.reshape(*lines.shape, -1)
        return Level(sums.reshape(lines.size, -1), np.arange(lines.size).reshape(lines.shape), units)


class SameRows(Statistics):
    """Gradients hold for a whole round, so only the smaller child is summed. Its sibling is the parent less it.

    Each worker goes by its own rows in this, so a level takes no exchange but that of its histograms.
    """

    def start_round(self, dropped: Sequence[Weighted], random: np.random.Generator) -> None:
        super().start_round(dropped, random)
        self._differentiate(self._blocks, dropped)

    def roots(self, outputs: np.ndarray) -> Level:
        self._partitions = [
            b.partition(len(outputs), rows) for b, rows in zip(self._blocks, self._samples, strict=True)
        ]
        self._lines = self._new_lines(0, len(outputs))
        self._sum(self._lines, np.arange(len(outputs)), outputs, self._blocks, self._partitions)
        return self._level(self._lines, outputs)

    def children(self, sapling: Sapling) -> Level:
        splits, outputs = sapling.splits[-1], sapling.layers[-1].outputs
        for partition in self._partitions:
            partition.split(splits.nodes, splits.features, splits.goes_right)
        counts = sum((partition.counts() for partition in self._partitions), np.zeros(len(outputs), np.int64))
        smaller = np.arange(0, len(counts), 2) + (counts[1::2] < counts[::2])
        parents, lines = self._lines[splits.nodes], self._new_lines(self._lines_used, len(smaller))
        self._sum(lines, smaller, outputs, self._blocks, self._partitions)
        self._histograms.subtract(parents, lines)
        self._lines = parents.repeat(2, 0)
        self._lines[smaller] = lines
        return self._level(self._lines, outputs, splits.nodes)


class FreshRows(Statistics):
    """Each layer takes new gradients, from the next blocks in turn that hold `examples_per_layer` rows."""

    def start_round(self, dropped: Sequence[Weighted], random: np.random.Generator) -> None:
        super().start_round(dropped, random)
        # Workers differ in their number of blocks, which must not move the generator that they share.
        self._stream = itertools.cycle(np.random.default_rng(random.integers(2**30)).permutation(len(self._blocks)))

    def roots(self, outputs: np.ndarray) -> Level:
        return self._measure(outputs, None)

    def children(self, sapling: Sapling) -> Level:
        return self._measure(sapling.layers[0].outputs, sapling)

    def _measure(self, roots: np.ndarray, sapling: Sapling | None) -> Level:
        history = sapling.splits if sapling else []
        blocks: list[Block] = []
        wanted = examples_at(self._config, len(history)) * self._share
        while len(blocks) < len(self._blocks) and wanted > 0:
            blocks.append(self._blocks[next(self._stream)])
            wanted -= len(blocks[-1])
        grown = [(sapling.forest(prune=False), 1.0)] if sapling and self._config.growing == "layer_by_layer" else []
        self._differentiate(blocks, [*self._dropped, *grown])
        partitions = [block.partition(len(roots), rows) for block, rows in zip(blocks, self._samples, strict=True)]
        for partition, splits in itertools.product(partitions, history):
            partition.split(splits.nodes, splits.features, splits.goes_right)
        outputs = sapling.layers[-1].outputs if sapling else roots
        lines = self._new_lines(0, len(outputs))
        self._sum(lines, np.arange(len(outputs)), outputs, blocks, partitions)
        return self._level(lines, outputs)


def examples_at(config: TreeConfig, depth: int) -> float:
    """How many rows to accumulate before splitting the nodes at `depth`."""
    examples = config.examples_per_layer
    if examples is None or isinstance(examples, int):
        return examples or math.inf
    if isinstance(examples, tuple):
        return examples[min(depth, len(examples) - 1)]
    count = resolve(examples, "examples_per_layer")(depth)
    if not count >= 1:
        raise InputError(f"examples_per_layer gave {count} for depth {depth}. Return at least 1.")
    return count
