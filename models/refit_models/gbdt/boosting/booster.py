"""One run of boosting over a table, a round at a time."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refit_models.core.distributed.group import Group
from refit_models.core.errors import InputError
from refit_models.gbdt.data.binned_rows import BinLayout
from refit_models.gbdt.data.features import TreeFeatures
from refit_models.gbdt.defaults import ResolvedTreeConfig
from refit_models.gbdt.losses import BoostingLoss, ResidualLoss
from refit_models.gbdt.model.forest import Forest, WeightedForest
from refit_models.gbdt.parallel import ThreadPool
from refit_models.gbdt.tree.feature_sampler import FeatureSampler
from refit_models.gbdt.tree.gradient_pairs import rounded
from refit_models.gbdt.tree.grower import TreeGrower
from refit_models.gbdt.tree.histogram import HistogramPool
from refit_models.gbdt.tree.histogram_sources import FreshRowsSource, SameRowsSource
from refit_models.gbdt.tree.leaf_values import leaf_rule
from refit_models.gbdt.tree.row_blocks import NO_ROWS, BlockTable, HeldOut, RowBlock
from refit_models.gbdt.tree.small_trees import SmallTreeGrower
from refit_models.gbdt.tree.splitting import SplitFinder

_BYTES_AT_ONCE = 2**25  # the histograms of trees that grow together should stay in the last-level cache
_MOST_GROWTH = 6


@dataclass(frozen=True)
class BoostingSetup:
    """What all runs of one fit share."""

    config: ResolvedTreeConfig
    loss: BoostingLoss
    outputs: int
    label_columns: int
    features: TreeFeatures
    directions: np.ndarray  # int8 [features]: +1 or −1 under a monotone constraint
    layout: BinLayout
    thread_pool: ThreadPool
    group: Group
    parent_rounds: Sequence[Forest]  # those that a warm start keeps
    parent_bias: np.ndarray | None


class Booster:
    """The ensemble is `bias` plus each of `rounds` times its weight. Only dropout moves a weight from 1.

    With `folds`, there is an ensemble for each, whose outputs follow those of the one before.
    """

    def __init__(
        self, setup: BoostingSetup, train: BlockTable, validation: BlockTable = NO_ROWS, folds: int = 0
    ) -> None:
        self.setup, self._train, self._validation = setup, train, validation
        self._folds, self.copies = folds, max(folds, 1)
        self._updates: list[WeightedForest] = []
        self._sampler = FeatureSampler(setup.features, setup.config)
        self._grower = self._make_grower()
        self.bias = self._initial_bias()
        self.restore([self._for_each_fold(trees) for trees in setup.parent_rounds], [1.0] * len(setup.parent_rounds))

    def restore(self, rounds: Sequence[Forest], weights: Sequence[float]) -> None:
        """Goes on from these rounds, and forgets any others."""
        for block in (self._train + self._validation).blocks:
            block.restart(self.bias, self._folds)
        self.rounds, self.weights = list(rounds), list(weights)
        self._updates[:] = zip(rounds, weights, strict=True)
        self._sampler.use(Forest.concatenate(rounds).features)

    def step(self) -> None:
        """Adds a round. With k rounds dropped, it weighs their sum / (k + 1), and they shrink by k / (k + 1)."""
        config = self.setup.config
        random = np.random.default_rng([config.seed, len(self.rounds)])
        if isinstance(self.setup.loss, ResidualLoss):
            total, weight = self.setup.group.all_reduce(self.training_loss())
            self.setup.loss.follow(float(rounded(total / weight)))
        dropped: list[int] = []
        if config.dropout:
            dropped = np.flatnonzero(random.random(len(self.rounds)) < config.dropout).tolist()
        forest = self._grower.grow([(self.rounds[i], -self.weights[i]) for i in dropped], random)
        if config.learning_rate_growth:
            grown = 1 + config.learning_rate_growth * (len(self.rounds) - len(self.setup.parent_rounds))
            forest = forest.scaled(min(grown, _MOST_GROWTH))
        k = len(dropped)
        weight = sum(self.weights[i] for i in dropped) / (k + 1) if k else 1.0
        for i in dropped:
            self._updates.append((self.rounds[i], -self.weights[i] / (k + 1)))
            self.weights[i] *= k / (k + 1)
        self.rounds.append(forest)
        self.weights.append(weight)
        self._updates.append((forest, weight))

    def training_loss(self) -> np.ndarray:
        """The weighted sum of the losses of this worker's rows, and that of their weights."""
        return sum((block.total_loss(self.setup.loss) for block in self._current(self._train)), np.zeros(2))

    def held_out_loss(self) -> np.ndarray:
        """The same for the validation rows, or for those of each fold."""
        if not self._folds:
            return sum((block.total_loss(self.setup.loss) for block in self._current(self._validation)), np.zeros(2))
        return sum((block.held_out().total_loss(self.setup.loss) for block in self._current(self._train)), np.zeros(2))

    def held_out(self) -> HeldOut:
        """A copy of this worker's validation rows, or of those of each fold, with their scores."""
        parts = [block.held_out() for block in self._current(self._train if self._folds else self._validation)]
        weights = (np.ones(part.scores.shape[1]) if part.weights is None else part.weights for part in parts)
        return HeldOut(
            np.hstack([np.zeros((self.setup.label_columns, 0), np.float32), *(part.labels for part in parts)]),
            np.hstack([np.zeros((self.setup.outputs, 0), np.float32), *(part.scores for part in parts)]),
            np.hstack([np.zeros(0), *weights]),
        )

    def _current(self, table: BlockTable) -> list[RowBlock]:
        for block in table.blocks:
            block.apply_updates(self._updates)
        return table.blocks

    def _for_each_fold(self, trees: Forest) -> Forest:
        shifts = self.setup.outputs * np.arange(self.copies, dtype=np.int32)
        return Forest.concatenate([dataclasses.replace(trees, outputs=trees.outputs + shift) for shift in shifts])

    def _initial_bias(self) -> np.ndarray:
        setup = self.setup
        if setup.parent_bias is not None:
            return setup.parent_bias
        if not setup.config.center_bias:
            return np.zeros(setup.outputs, np.float32)
        blocks = self._train.blocks
        labels = np.hstack([np.zeros((setup.label_columns, 0), np.float32), *(block.labels for block in blocks)])
        weights = [block.weights for block in blocks if block.weights is not None]
        constant = setup.loss.best_constant(labels, np.hstack(weights) if weights else None, setup.outputs, setup.group)
        return constant.astype(np.float32)

    def _make_grower(self) -> TreeGrower:
        setup, config, outputs = self.setup, self.setup.config, self.copies * self.setup.outputs
        rule = leaf_rule(config, setup.outputs)
        widest = 2 ** (config.max_depth - 1)
        nodes = widest if config.oblivious else min(widest, self._train.rows)
        tree_bytes = nodes * rule.channels * setup.layout.bins * 8
        if tree_bytes > max(config.memory_mb, 1024) * 2**20:
            raise InputError(
                f"One tree's histograms may need {tree_bytes >> 20} MB. Lower max_depth or bins, use multiclass: "
                "tree_per_class, or raise memory_mb."
            )
        source_type = (
            SameRowsSource if config.growing == "whole_tree" and config.examples_per_layer is None else FreshRowsSource
        )
        histograms = HistogramPool(setup.layout, setup.thread_pool)
        source = source_type(self._train, setup.loss, self._updates, outputs, rule, histograms, config, setup.group)
        finder = SplitFinder(setup.layout, rule, config, setup.thread_pool, setup.directions)
        trees_at_once = max(1, _BYTES_AT_ONCE // tree_bytes)
        shortcut, pool = None, setup.thread_pool
        is_plain = setup.group.size == rule.outputs == 1 and trees_at_once >= setup.outputs
        if is_plain and SmallTreeGrower.suits(self._train, config, outputs, pool.size):
            shortcut = SmallTreeGrower(self._train, source, finder, config, pool)
        return TreeGrower(
            source, finder, self._sampler, rule, setup.outputs, self.copies, trees_at_once, config, shortcut
        )
