"""One run of boosting over a table, a round at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refit_models.distributed.group import Group
from refit_models.errors import InputError
from refit_models.gbdt.data.binned_rows import BinLayout
from refit_models.gbdt.data.features import TreeFeatures
from refit_models.gbdt.defaults import ResolvedTreeConfig
from refit_models.gbdt.losses.standard import BoostingLoss
from refit_models.gbdt.model.forest import Forest, WeightedForest
from refit_models.gbdt.parallel import ThreadPool
from refit_models.gbdt.tree.feature_sampling import FeatureSampler
from refit_models.gbdt.tree.growing import TreeGrower
from refit_models.gbdt.tree.histogram_sources import FreshRowsSource, SameRowsSource
from refit_models.gbdt.tree.histograms import HistogramPool
from refit_models.gbdt.tree.leaf_values import leaf_rule
from refit_models.gbdt.tree.row_blocks import BlockTable
from refit_models.gbdt.tree.splitting import SplitFinder

_BYTES_AT_ONCE = 2**25  # the histograms of trees that grow together should stay in the last-level cache
_NO_ROWS = BlockTable([], 0, 0.0)


@dataclass(frozen=True)
class BoostingSetup:
    """What all runs of one fit share."""

    config: ResolvedTreeConfig
    loss: BoostingLoss
    outputs: int
    label_columns: int
    features: TreeFeatures
    layout: BinLayout
    thread_pool: ThreadPool
    group: Group
    parent_rounds: Sequence[Forest]  # those that a warm start keeps
    parent_bias: np.ndarray | None


class Booster:
    """The ensemble is `bias` plus each of `rounds` times its weight. Only dropout moves a weight from 1."""

    def __init__(self, setup: BoostingSetup, train: BlockTable, validation: BlockTable = _NO_ROWS) -> None:
        self._setup, self.train, self.validation = setup, train, validation
        self.rounds: list[Forest] = []
        self.weights: list[float] = []
        self._updates: list[WeightedForest] = []
        self._sampler = FeatureSampler(setup.features, setup.config)
        self._grower = self._make_grower()
        self.bias = self._initial_bias()
        for block in (train + validation).blocks:
            block.restart(self.bias)
        self.restore(setup.parent_rounds, [1.0] * len(setup.parent_rounds))

    def restore(self, rounds: Sequence[Forest], weights: Sequence[float]) -> None:
        """Goes on from these rounds. Call it before the first step."""
        self.rounds, self.weights = list(rounds), list(weights)
        self._updates[:] = zip(rounds, weights, strict=True)
        self._sampler.use(Forest.concatenate(rounds).features)

    def step(self) -> None:
        """Adds a round. With k rounds dropped, it weighs their sum / (k + 1), and they shrink by k / (k + 1)."""
        config = self._setup.config
        random = np.random.default_rng([config.seed, len(self.rounds)])
        dropped: list[int] = []
        if config.dropout:
            dropped = np.flatnonzero(random.random(len(self.rounds)) < config.dropout).tolist()
        forest = self._grower.grow([(self.rounds[i], -self.weights[i]) for i in dropped], random)
        k = len(dropped)
        weight = sum(self.weights[i] for i in dropped) / (k + 1) if k else 1.0
        for i in dropped:
            self._updates.append((self.rounds[i], -self.weights[i] / (k + 1)))
            self.weights[i] *= k / (k + 1)
        self.rounds.append(forest)
        self.weights.append(weight)
        self._updates.append((forest, weight))

    def total_loss(self, table: BlockTable) -> float:
        """Of this worker's rows."""
        total = 0.0
        for block in table.blocks:
            block.apply_updates(self._updates)
            total += block.total_loss(self._setup.loss)
        return total

    def _initial_bias(self) -> np.ndarray:
        setup = self._setup
        if setup.parent_bias is not None:
            return setup.parent_bias
        if not setup.config.center_bias:
            return np.zeros(setup.outputs, np.float32)
        blocks = self.train.blocks
        labels = np.hstack([np.zeros((setup.label_columns, 0), np.float32), *(block.labels for block in blocks)])
        weights = [block.weights for block in blocks if block.weights is not None]
        constant = setup.loss.best_constant(labels, np.hstack(weights) if weights else None, setup.outputs, setup.group)
        return constant.astype(np.float32)

    def _make_grower(self) -> TreeGrower:
        setup, config = self._setup, self._setup.config
        rule = leaf_rule(config, setup.outputs)
        widest = 2 ** (config.max_depth - 1)
        nodes = widest if config.oblivious else min(widest, self.train.rows)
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
        source = source_type(
            self.train, setup.loss, self._updates, setup.outputs, rule.channels, histograms, config, setup.group
        )
        finder = SplitFinder(setup.layout, rule, config, setup.thread_pool)
        trees_at_once = max(1, _BYTES_AT_ONCE // tree_bytes)
        return TreeGrower(source, finder, self._sampler, rule, setup.outputs, trees_at_once, config)
