"""The search of `tune_minutes`: random changes to the best settings so far, while the time lasts."""

from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

import numpy as np

from refit_models.core.distributed.group import Group
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.defaults import ResolvedTreeConfig

_CHANGE = 0.35  # the chance of each setting
_DEEPEST = 8


class Deadline:
    """By the chief's clock, so that all workers agree."""

    def __init__(self, minutes: float, group: Group) -> None:
        self._start, self._seconds, self._group = monotonic(), 60 * minutes, group

    def has_passed(self) -> bool:
        elapsed = self._group.broadcast(np.array([monotonic() - self._start]))[0]
        return bool(elapsed >= self._seconds)


def proposals(
    given: TreeConfig, best: Callable[[], ResolvedTreeConfig], deadline: Deadline
) -> Iterator[ResolvedTreeConfig]:
    """Whatever `given` sets stays as it is."""
    random = np.random.default_rng([given.seed, 2])
    while not deadline.has_passed():
        start = best()
        free = {name: value for name, value in _neighbours(start, random).items() if getattr(given, name) is None}
        if not free:
            return
        if changes := {name: value for name, value in free.items() if random.random() < _CHANGE}:
            yield start.model_copy(update=changes)


def _neighbours(config: ResolvedTreeConfig, random: np.random.Generator) -> dict[str, Any]:
    def scaled(value: float, spread: float, low: float = 0, high: float = np.inf) -> float:
        return float(f"{np.clip(value * spread ** random.uniform(-1, 1), low, high):.2g}")

    return {
        "max_depth": int(np.clip(config.max_depth + random.choice([-2, -1, 1, 2]), 1, _DEEPEST)),
        "oblivious": not config.oblivious,
        "learning_rate": scaled(config.learning_rate, 2, 0.005, 0.5),
        "l2": scaled(config.l2, 10),
        "min_child_weight": scaled(config.min_child_weight, 100),
        "feature_fraction": scaled(config.feature_fraction, 2, 0.1, 1),
        "feature_fraction_per_level": scaled(config.feature_fraction_per_level, 2.5, 0.05, 1),
        "random_thresholds": int(random.choice([2, 4, 8, 16, 64, 255])),
        "category_penalty": float(random.choice([0, 0.1, 0.3, 0.6, 1])),
    }
