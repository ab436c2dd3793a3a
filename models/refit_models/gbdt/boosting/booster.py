"""The booster, which adds rounds of trees to an ensemble, and the one loop that drives it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refit_models.core.group import Group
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
from refit_models.gbdt.tree.splitting import SplitFinder

_MOST_GROWTH = 6  # times the first learning rate
_ROWS_FOR_THE_CURVE = 250_000


@dataclass(frozen=True)
class BoostingSetup:
    """The settings, the loss and the features of a fit, which all its boosters share."""

    config: ResolvedTreeConfig
    loss: BoostingLoss
    outputs: int  # raw scores of a row
    label_columns: int
    features: TreeFeatures
    directions: np.ndarray  # int8 [features]: +1 or −1 under a monotone constraint
    layout: BinLayout
    thread_pool: ThreadPool
    group: Group
    parent_rounds: Sequence[Forest]  # those that a warm start keeps
    parent_bias: np.ndarray | None


class Callback:
    """Something that follows a booster's rounds, and may end them. Each method does nothing by default."""

    def before_boosting(self, booster: Booster) -> None:
        pass

    def should_stop(self, booster: Booster) -> bool:
        """Asked before each round. All workers must give the same answer."""
        return False

    def after_round(self, booster: Booster) -> None:
        pass


class Booster:
    """An ensemble in training, with the rows whose scores it keeps up to date.

    The ensemble is `bias` plus each of `rounds` times its weight. Only dropout moves a weight from 1. With `folds`,
    there is an ensemble for each, whose outputs follow those of the one before.
    """

    def __init__(
        self, setup: BoostingSetup, train: BlockTable, validation: BlockTable = NO_ROWS, folds: int = 0
    ) -> None:
        self.setup, self._train, self._validation = setup, train, validation
        self._folds, self.copies = folds, max(folds, 1)
        self._updates: list[WeightedForest] = []  # to the scores; a block applies them when it is next read
        self._sampler = FeatureSampler(setup.features, setup.config)
        self._grower = self._make_grower()
        self.bias = self._initial_bias()
        self.restore([self._for_each_fold(trees) for trees in setup.parent_rounds], [1.0] * len(setup.parent_rounds))

    @property
    def new_rounds(self) -> int:
        """The number of rounds after those of a warm start's parent."""
        return len(self.rounds) - len(self.setup.parent_rounds)

    def boost(self, rounds: int, callbacks: Sequence[Callback] = ()) -> None:
        """Adds rounds until there are that many new ones, or a callback stops it. Callbacks run in their order."""
        for callback in callbacks:
            callback.before_boosting(self)
        while self.new_rounds < rounds and not any(callback.should_stop(self) for callback in callbacks):
            self.step()
            for callback in callbacks:
                callback.after_round(self)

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
        # Each round has its own seed, so a fit that resumes from a checkpoint draws what it would have drawn.
        random = np.random.default_rng([config.seed, len(self.rounds)])
        if isinstance(self.setup.loss, ResidualLoss):
            total, weight = self.setup.group.all_reduce(self._training_loss())
            self.setup.loss.follow(float(rounded(total / weight)))
        dropped: list[int] = []
        if config.dropout:
            dropped = np.flatnonzero(random.random(len(self.rounds)) < config.dropout).tolist()
        forest = self._grower.grow([(self.rounds[i], -self.weights[i]) for i in dropped], random)
        if config.learning_rate_growth:
            grown = 1 + config.learning_rate_growth * self.new_rounds
            forest = forest.scaled(min(grown, _MOST_GROWTH))
        k = len(dropped)
        weight = sum(self.weights[i] for i in dropped) / (k + 1) if k else 1.0
        for i in dropped:
            self._updates.append((self.rounds[i], -self.weights[i] / (k + 1)))
            self.weights[i] *= k / (k + 1)
        self.rounds.append(forest)
        self.weights.append(weight)
        self._updates.append((forest, weight))

    def mean_losses(self) -> tuple[float, float | None]:
        """The mean loss of all workers' training rows, and that of their held-out rows if there are any.

        The first is only for show, so of a large table it takes an even sample.
        """
        step = self._train.rows // _ROWS_FOR_THE_CURVE + 1
        sums = self.setup.group.all_reduce(np.array([self._training_loss(step), self._held_out_loss()]))
        (train, train_weight), (held, held_weight) = sums.tolist()
        return train / train_weight, held / held_weight if self._folds or self._validation.rows else None

    def mean_held_out_loss(self) -> float:
        """The second of `mean_losses`, without a pass over the training rows."""
        total, weight = self.setup.group.all_reduce(self._held_out_loss()).tolist()
        return total / weight

    def averaged_rounds(self, weights: Sequence[float]) -> list[Forest]:
        """The first rounds, as many as there are `weights`, scaled by those and as `average_last` says.

        For the mean of the last n ensembles, round i of T is scaled by min(1, (T − i) / n).
        """
        new_rounds, last = len(weights) - len(self.setup.parent_rounds), self.setup.config.average_last or 1
        count = last if isinstance(last, int) else round(last * new_rounds)  # a float is a share of the rounds
        count = max(1, min(new_rounds, count))
        ensembles_with_round = np.arange(len(weights), 0, -1)  # T − i
        factors = np.minimum(1, ensembles_with_round / count) * weights
        return [trees.scaled(factor) for trees, factor in zip(self.rounds, factors, strict=False)]

    def held_out(self) -> HeldOut:
        """A copy of this worker's validation rows, or of those of each fold, with their scores."""
        parts = [block.held_out() for block in self._current(self._train if self._folds else self._validation)]
        weights = (np.ones(part.scores.shape[1]) if part.weights is None else part.weights for part in parts)
        return HeldOut(
            np.hstack([np.zeros((self.setup.label_columns, 0), np.float32), *(part.labels for part in parts)]),
            np.hstack([np.zeros((self.setup.outputs, 0), np.float32), *(part.scores for part in parts)]),
            np.hstack([np.zeros(0), *weights]),
        )

    def rewind(self, weights: Sequence[float]) -> None:
        """Goes back to when the rounds had these weights, and so were as many."""
        self.restore(self.rounds[: len(weights)], weights)

    def _training_loss(self, step: int = 1) -> np.ndarray:
        """The weighted sum of the losses of this worker's rows, and that of their weights."""
        return sum((block.total_loss(self.setup.loss, step) for block in self._current(self._train)), np.zeros(2))

    def _held_out_loss(self) -> np.ndarray:
        """The same for the validation rows, or for those of each fold."""
        if not self._folds:
            return sum((block.total_loss(self.setup.loss) for block in self._current(self._validation)), np.zeros(2))
        return sum((block.held_out().total_loss(self.setup.loss) for block in self._current(self._train)), np.zeros(2))

    def _current(self, table: BlockTable) -> list[RowBlock]:
        """The table's blocks, with their scores brought up to date."""
        for block in table.blocks:
            block.apply_updates(self._updates)
        return table.blocks

    def _for_each_fold(self, trees: Forest) -> Forest:
        """The same trees once for each fold's outputs."""
        shifts = self.setup.outputs * np.arange(self.copies, dtype=np.int32)
        return Forest.concatenate([dataclasses.replace(trees, outputs=trees.outputs + shift) for shift in shifts])

    def _initial_bias(self) -> np.ndarray:
        """The parent's bias, or else the constant scores with the least loss."""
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
        histograms = HistogramPool(setup.layout, setup.thread_pool)
        source_type = FreshRowsSource if config.takes_fresh_rows else SameRowsSource
        source = source_type(self._train, setup.loss, self._updates, outputs, rule, histograms, config, setup.group)
        finder = SplitFinder(setup.layout, rule, config, setup.thread_pool, setup.directions)
        return TreeGrower(source, finder, self._sampler, config, setup.outputs, self.copies)
