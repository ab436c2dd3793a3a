"""Where a level's histograms come from: the same rows as its parents', or fresh ones."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.blocks import Block
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.custom_losses import resolve
from refit_models.gbdt.forest import Weighted
from refit_models.gbdt.histograms import Histograms
from refit_models.gbdt.losses import Loss
from refit_models.gbdt.pairs import choose_units
from refit_models.gbdt.partition import Partition
from refit_models.gbdt.sapling import Sapling
from refit_models.gbdt.splits import Level


class Statistics:
    """Gradient pairs of some blocks, summed into histograms."""

    def __init__(
        self,
        blocks: Sequence[Block],
        loss: Loss,
        updates: Sequence[Weighted],
        channels: int,
        histograms: Histograms,
        config: TreeConfig,
    ) -> None:
        """`updates` is the growing list of changes to the scores, and `channels` the number that a tree has."""
        self._blocks, self._loss, self._updates, self._config = blocks, loss, updates, config
        self._channels, self._histograms = np.arange(channels), histograms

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
        magnitudes = np.zeros(2)
        for block in blocks:
            block.catch_up(self._updates)
            magnitudes = magnitudes + block.stage_derivatives(self._loss, extras)
        units = choose_units(magnitudes, sum(map(len, blocks)))
        for block in blocks:
            block.pack_derivatives(units, int(self._random.integers(2**30)))
        self._units = units / sum(block.weight for block in blocks) if self._config.reduction == "mean" else units
        share = self._config.row_fraction
        self._samples = [
            None if share == 1 else np.flatnonzero(self._random.random(len(block), np.float32) < share)
            for block in blocks
        ]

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
        for i, (block, partition) in enumerate(zip(blocks, partitions, strict=True)):
            self._histograms.add(lines, nodes, channels, partition, block.pairs, clear=i == 0)

    def _level(self, lines: np.ndarray, outputs: np.ndarray) -> Level:
        return Level(self._histograms.pool, lines, self._units[outputs[:, None] + self._channels])


class SameRows(Statistics):
    """Gradients hold for a whole round, so only the smaller child is summed. Its sibling is the parent less it."""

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
        counts = np.add.reduce([partition.counts() for partition in self._partitions])
        smaller = np.arange(0, len(counts), 2) + (counts[1::2] < counts[::2])
        parents, lines = self._lines[splits.nodes], self._new_lines(self._lines_used, len(smaller))
        self._sum(lines, smaller, outputs, self._blocks, self._partitions)
        self._histograms.subtract(parents, lines)
        self._lines = parents.repeat(2, 0)
        self._lines[smaller] = lines
        return self._level(self._lines, outputs)


class FreshRows(Statistics):
    """Each layer takes new gradients, from the next blocks in turn that hold `examples_per_layer` rows."""

    def start_round(self, dropped: Sequence[Weighted], random: np.random.Generator) -> None:
        super().start_round(dropped, random)
        self._stream = itertools.cycle(random.permutation(len(self._blocks)))

    def roots(self, outputs: np.ndarray) -> Level:
        return self._measure(outputs, None)

    def children(self, sapling: Sapling) -> Level:
        return self._measure(sapling.layers[0].outputs, sapling)

    def _measure(self, roots: np.ndarray, sapling: Sapling | None) -> Level:
        history = sapling.splits if sapling else []
        blocks: list[Block] = []
        wanted = examples_at(self._config, len(history))
        while wanted > 0 and len(blocks) < len(self._blocks):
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
