"""Which features a split may use."""

import math

import numpy as np

from refit_models.gbdt.defaults import Settled
from refit_models.gbdt.features import Features
from refit_models.gbdt.splits import Splits


class FeatureSampler:
    """Draws features for each tree and level, within the cap on distinct slots."""

    def __init__(self, features: Features, config: Settled) -> None:
        self._slots, self._config = features.slots, config
        self._used_slots: set[int] = set()
        self._open = np.arange(len(features))

    def for_tree(self, random: np.random.Generator) -> np.ndarray:
        return _draw(self._open, self._config.feature_fraction, random)

    def for_level(self, of_tree: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return _draw(self.still_open(of_tree), self._config.feature_fraction_per_level, random)

    def still_open(self, features: np.ndarray) -> np.ndarray:
        return features if len(self._open) == len(self._slots) else np.intersect1d(features, self._open)

    def admits(self, splits: Splits) -> bool:
        """Gives the free places to the best splits' slots, and tells whether every split got one."""
        return self._config.max_columns is None or self.use(splits.features[np.argsort(-splits.gains, kind="stable")])

    def use(self, features: np.ndarray) -> bool:
        cap = self._config.max_columns or math.inf
        slots = dict.fromkeys(self._slots[features].tolist())
        for slot in slots:
            if len(self._used_slots) < cap:
                self._used_slots.add(slot)
        if len(self._used_slots) == cap:
            self._open = np.flatnonzero(np.isin(self._slots, list(self._used_slots)))
        return self._used_slots.issuperset(slots)


def _draw(features: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    count = math.ceil(share * len(features))
    if count == len(features):
        return features
    keys = random.random(len(features))
    return features[keys <= np.partition(keys, count - 1)[count - 1]]
