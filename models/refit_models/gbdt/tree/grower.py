"""Grows the trees of one round, level by level and side by side."""

from collections.abc import Sequence

import numpy as np

from refit_models.gbdt.defaults import ResolvedTreeConfig
from refit_models.gbdt.model.forest import Forest, WeightedForest
from refit_models.gbdt.parallel import spans
from refit_models.gbdt.tree.feature_sampler import FeatureSampler
from refit_models.gbdt.tree.histogram_sources import HistogramSource
from refit_models.gbdt.tree.leaf_values import DiagonalNewton, FullNewton
from refit_models.gbdt.tree.monotone import MonotoneBounds
from refit_models.gbdt.tree.nodes import TreeBuilder, TreeLayer
from refit_models.gbdt.tree.small_trees import SmallTreeGrower
from refit_models.gbdt.tree.splitting import LevelHistograms, LevelSplits, SplitFinder


class TreeGrower:
    def __init__(
        self,
        source: HistogramSource,
        finder: SplitFinder,
        sampler: FeatureSampler,
        rule: DiagonalNewton | FullNewton,
        outputs: int,
        folds: int,
        trees_at_once: int,
        config: ResolvedTreeConfig,
        shortcut: SmallTreeGrower | None,
    ) -> None:
        self._shortcut = shortcut
        self._source, self._finder, self._sampler, self._rule = source, finder, sampler, rule
        self._config, self._trees_at_once = config, trees_at_once
        self._outputs = np.arange(0, folds * outputs, rule.outputs).reshape(folds, -1)

    def grow(self, dropped: Sequence[WeightedForest], random: np.random.Generator) -> Forest:
        """One round's trees. `dropped` is added to the scores for this round alone."""
        self._source.start_round(dropped, random)
        # Each fold draws its own features and thresholds, so that their errors differ.
        batches = [own[span] for own in self._outputs for span in spans(len(own), self._trees_at_once)]
        if not self._shortcut:
            return Forest.concatenate([self._grow(batch, random) for batch in batches])
        features, thresholds = zip(*(self._draw(random) for _ in batches), strict=True)
        return self._shortcut.grow(self._outputs.ravel(), np.array(features), np.array(thresholds))

    def _draw(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The features and the thresholds that each level may use."""
        return self._sampler.for_levels(random), self._finder.draw_thresholds(random)

    def _grow(self, outputs: np.ndarray, random: np.random.Generator) -> Forest:
        """A tree for each of `outputs`."""
        config = self._config
        level_features, thresholds = self._draw(random)
        level = self._source.roots(outputs)
        if config.hessian_quantiles:
            self._finder.limit_thresholds(level, config.hessian_quantiles)
        root_values = np.zeros((len(outputs), self._rule.outputs))
        builder = TreeBuilder(TreeLayer(outputs, root_values, self._hessian_sums(level.sums())))
        monotone = None
        if config.monotone and isinstance(self._rule, DiagonalNewton):
            monotone = MonotoneBounds(self._finder.directions, self._rule, config.learning_rate, len(outputs))
        for depth in range(config.max_depth):
            if depth:
                level = self._source.children(builder)
            nodes_per_search = 2**depth if config.oblivious else 1
            bases = builder.layers[-1].values  # what the children's steps add to
            if config.growing == "whole_tree":
                bases = np.zeros(bases.shape)
            self._finder.allow(thresholds[depth])
            bounds = monotone.of_steps(bases) if monotone else None
            splits = self._split(level, np.flatnonzero(level_features[depth]), nodes_per_search, bounds)
            if splits is None:
                break
            values = config.learning_rate * self._rule.weights(splits.child_sums)
            if config.growing == "layer_by_layer":
                values += bases[splits.nodes].repeat(2, 0)
            if monotone:
                values = monotone.descend(splits, bases, values)
            builder.extend(splits, values, self._hessian_sums(splits.child_sums))
        return builder.forest(prune=config.pruning == "post")

    def _split(
        self, level: LevelHistograms, features: np.ndarray, nodes_per_search: int, bounds: np.ndarray | None
    ) -> LevelSplits | None:
        """The level's splits, if any. It searches again whenever they would exceed `max_columns`."""
        features = self._sampler.still_allowed(features)
        while len(features):
            splits = self._finder.find(level, features, nodes_per_search, bounds)
            if self._sampler.admits(splits):
                return splits if len(splits.nodes) else None
            features = self._sampler.still_allowed(features)
        return None

    def _hessian_sums(self, sums: np.ndarray) -> np.ndarray:
        """From the sums [nodes, channels, 2], the trace of each node's hessian."""
        return sums[:, : self._rule.outputs, 1].sum(1)
