"""Which features a split may use."""

import math

import numpy as np

from refit_models.gbdt.data.features import TreeFeatures
from refit_models.gbdt.defaults import ResolvedTreeConfig
from refit_models.gbdt.tree.splitting import LevelSplits


class FeatureSampler:
    """Draws features for each tree and level, within the cap on distinct slots."""

    def __init__(self, features: TreeFeatures, config: ResolvedTreeConfig) -> None:
        self._slots, self._config = features.slots, config
        self._used_slots: set[int] = set()
        self._allowed = np.arange(len(features))

    def for_tree(self, random: np.random.Generator) -> np.ndarray:
        return _draw(self._allowed, self._config.feature_fraction, random)

    def for_level(self, tree_features: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return _draw(self.still_allowed(tree_features), self._config.feature_fraction_per_level, random)

    def for_all_levels(self, tree_features: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Bool [levels, features]: what `for_level` would draw, level after level, where there is no cap."""
        count, drawn = len(tree_features), np.zeros((self._config.max_depth, len(self._slots)), np.bool_)
        kept = math.ceil(self._config.feature_fraction_per_level * count)
        keys = random.random((len(drawn), count)) if kept < count else np.zeros((len(drawn), count))
        drawn[:, tree_features] = keys <= np.partition(keys, kept - 1)[:, kept - 1, None]
        return drawn

    def still_allowed(self, features: np.ndarray) -> np.ndarray:
        return features if len(self._allowed) == len(self._slots) else np.intersect1d(features, self._allowed)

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
            self._allowed = np.flatnonzero(np.isin(self._slots, list(self._used_slots)))
        return self._used_slots.issuperset(slots)


def _draw(features: np.ndarray, fraction: float, random: np.random.Generator) -> np.ndarray:
    count = math.ceil(fraction * len(features))
    if count == len(features):
        return features
    keys = random.random(len(features))
    largest_kept_key = np.partition(keys, count - 1)[count - 1]
    return features[keys <= largest_kept_key]
