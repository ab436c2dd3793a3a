"""The choice of the features that a split may use: random draws, and the cap of `max_columns`."""

import math

import numpy as np

from refit_models.gbdt.data.features import TreeFeatures
from refit_models.gbdt.defaults import ResolvedTreeConfig
from refit_models.gbdt.tree.split_kernels import LevelSplits


class FeatureSampler:
    """Draws features for each tree and level, within the cap on distinct slots."""

    def __init__(self, features: TreeFeatures, config: ResolvedTreeConfig) -> None:
        self._slots, self._config = features.slots, config
        self._used_slots: set[int] = set()
        self.allowed = np.ones(len(features), np.bool_)  # all features, until the used slots reach the cap

    def for_levels(self, random: np.random.Generator) -> np.ndarray:
        """Bool [levels, features]: a draw for a tree, and from that one for each of its levels."""
        config, (of_tree,) = self._config, self.allowed.nonzero()
        if config.feature_fraction < 1:
            of_tree = of_tree[_draw((1, len(of_tree)), config.feature_fraction, random)[0]]
        of_levels = _draw((config.max_depth, len(of_tree)), config.feature_fraction_per_level, random)
        if len(of_tree) == len(self.allowed):
            return of_levels
        drawn = np.zeros((config.max_depth, len(self.allowed)), np.bool_)
        drawn[:, of_tree] = of_levels
        return drawn

    def admits(self, splits: LevelSplits) -> bool:
        """Gives the free places to the best splits' slots, and tells whether every split got one."""
        if self._config.max_columns is None:
            return True
        best_first = np.argsort(-splits.gains, kind="stable")
        return self.use(splits.features[best_first])

    def use(self, features: np.ndarray) -> bool:
        """Counts the features' slots as used, in order until the cap is reached, and tells whether all fit."""
        cap = self._config.max_columns or math.inf
        slots = dict.fromkeys(self._slots[features].tolist())
        for slot in slots:
            if len(self._used_slots) < cap:
                self._used_slots.add(slot)
        if len(self._used_slots) == cap:
            self.allowed = np.isin(self._slots, list(self._used_slots))
        return self._used_slots.issuperset(slots)


def _draw(shape: tuple[int, int], fraction: float, random: np.random.Generator) -> np.ndarray:
    """Bool, with that fraction of each row true."""
    count = math.ceil(fraction * shape[1])
    if count == shape[1]:
        return np.ones(shape, np.bool_)
    keys = random.random(shape)
    return keys <= np.partition(keys, count - 1)[:, count - 1, None]
