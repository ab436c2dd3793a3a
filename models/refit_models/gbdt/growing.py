"""Grows the trees of one round, level by level and side by side."""

from collections.abc import Sequence

import numpy as np

from refit_models.gbdt.defaults import Settled
from refit_models.gbdt.forest import Forest, Weighted
from refit_models.gbdt.kernels import spans
from refit_models.gbdt.newton import Diagonal, Full
from refit_models.gbdt.sampling import FeatureSampler
from refit_models.gbdt.sapling import Layer, Sapling
from refit_models.gbdt.splits import Level, SplitFinder, Splits
from refit_models.gbdt.statistics import Statistics


class Grower:
    def __init__(
        self,
        statistics: Statistics,
        finder: SplitFinder,
        sampler: FeatureSampler,
        rule: Diagonal | Full,
        outputs: int,
        side_by_side: int,
        config: Settled,
    ) -> None:
        self._statistics, self._finder, self._sampler, self._rule = statistics, finder, sampler, rule
        self._config, self._side_by_side = config, side_by_side
        self._outputs = np.arange(0, outputs, rule.outputs)

    def grow(self, dropped: Sequence[Weighted], random: np.random.Generator) -> Forest:
        self._statistics.start_round(dropped, random)
        batches = spans(len(self._outputs), self._side_by_side)
        return Forest.concatenate([self._grow(self._outputs[batch], random) for batch in batches])

    def _grow(self, outputs: np.ndarray, random: np.random.Generator) -> Forest:
        config = self._config
        level = self._statistics.roots(outputs)
        if config.hessian_quantiles:
            self._finder.limit_thresholds(level, config.hessian_quantiles)
        sapling = Sapling(Layer(outputs, np.zeros((len(outputs), self._rule.outputs)), self._covers(level.sums())))
        features = self._sampler.for_tree(random)
        for depth in range(config.max_depth):
            if depth:
                level = self._statistics.children(sapling)
            splits = self._split(level, features, 2**depth if config.oblivious else 1, random)
            if splits is None:
                break
            values = config.learning_rate * self._rule.weights(splits.children)
            if config.growing == "layer_by_layer":
                values += sapling.layers[-1].values[splits.nodes].repeat(2, 0)
            sapling.extend(splits, values, self._covers(splits.children))
        return sapling.forest(prune=config.pruning == "post")

    def _split(
        self, level: Level, of_tree: np.ndarray, nodes_in_group: int, random: np.random.Generator
    ) -> Splits | None:
        features = self._sampler.for_level(of_tree, random)
        while len(features):
            splits = self._finder.find(level, features, nodes_in_group)
            if self._sampler.admits(splits):
                return splits if len(splits.nodes) else None
            features = self._sampler.still_open(features)
        return None

    def _covers(self, sums: np.ndarray) -> np.ndarray:
        return sums[:, : self._rule.outputs, 1].sum(1)
