"""Finds the best split of each node in a level."""

from dataclasses import dataclass

import numpy as np

from refit_models.gbdt.binned import TOTAL, BinLayout
from refit_models.gbdt.candidates import find_best, list_candidates, spell_out
from refit_models.gbdt.defaults import Settled
from refit_models.gbdt.features import CODES
from refit_models.gbdt.kernels import Workers
from refit_models.gbdt.newton import Diagonal, Full
from refit_models.gbdt.pairs import unpack

_BATCH_BINS = 1024  # a batch's candidates fit the first-level cache
_MOST_CANDIDATES = 2 * (_BATCH_BINS + CODES)


@dataclass(frozen=True)
class Level:
    """The histograms of a level: channel `c` of node `n` is `pool[lines[n, c]]`, in `units[n, c]`."""

    pool: np.ndarray
    lines: np.ndarray
    units: np.ndarray

    def sums(self) -> np.ndarray:
        return unpack(self.pool[self.lines, TOTAL]) * self.units


@dataclass(frozen=True)
class Splits:
    nodes: np.ndarray  # places in the level
    features: np.ndarray
    goes_right: np.ndarray  # uint8 [splits, codes]
    gains: np.ndarray
    children: np.ndarray  # [2 · splits, channels, 2]: the sums (G, H), left child first


class SplitFinder:
    """Gain = left score + right score − parent score − `tree_complexity`."""

    def __init__(self, layout: BinLayout, rule: Diagonal | Full, config: Settled, workers: Workers) -> None:
        self._layout, self._rule, self._config, self._workers = layout, rule, config, workers
        self._allowed = np.ones(layout.bins, np.bool_)
        self._min_child_weight = max(config.min_child_weight, 1e-300)  # an empty side is no split

    def limit_thresholds(self, roots: Level, quantiles: int) -> None:
        """Allows only the bin edges at which the roots' hessian mass passes another quantile."""
        mass = np.zeros(self._layout.bins)
        for lines, units in zip(roots.lines, roots.units, strict=True):
            for line, unit in zip(lines[: self._rule.outputs], units, strict=False):
                mass += roots.pool[line].astype(np.int32) * unit[1]
        self._allowed[:] = True
        for feature in np.flatnonzero((self._layout.sizes > quantiles) & ~self._layout.is_category):
            first, size = self._layout.starts[feature] + 1, self._layout.sizes[feature]
            passed = np.cumsum(mass[first : first + size])
            self._allowed[first : first + size - 1] = False
            self._allowed[first + np.searchsorted(passed, passed[-1] * np.arange(1, quantiles) / quantiles)] = True

    def find(self, level: Level, features: np.ndarray, nodes_in_group: int) -> Splits:
        """The splits worth making. Each run of `nodes_in_group` nodes shares one."""
        channels = level.lines.shape[1]
        groups = level.lines.reshape(-1, nodes_in_group * channels)
        units = level.units.reshape(*groups.shape, 2)
        passed = np.cumsum(self._layout.sizes[features])
        batches = np.searchsorted(passed, np.arange(0, passed[-1] + _BATCH_BINS, _BATCH_BINS), "right")
        search = self._search_by_solving if isinstance(self._rule, Full) else self._search_by_adding
        names, gains = search(level.pool, groups, units, features, batches)
        best = np.arange(len(groups)), gains.argmax(1)
        names, gains = names[best], gains[best] / nodes_in_group - self._config.tree_complexity

        chosen = np.flatnonzero(gains > (0 if self._config.pruning == "pre" else -np.inf))
        names, units = names[chosen], units[chosen]
        goes_right = np.empty((len(chosen), CODES), np.uint8)
        children = np.empty((len(chosen), groups.shape[1], 2), np.int64)
        spell_out(
            level.pool, groups[chosen], units, names, *self._tables(), goes_right, children,
            np.empty(CODES, np.int64), np.empty(CODES),
        )  # fmt: skip
        sums = (unpack(children) * units[:, :, None]).reshape(-1, channels, 2, 2).swapaxes(1, 2)
        nodes = (chosen[:, None] * nodes_in_group + np.arange(nodes_in_group)).ravel()
        names, goes_right, gains = (each.repeat(nodes_in_group, 0) for each in (names, goes_right, gains[chosen]))
        return Splits(nodes, names // (2 * CODES), goes_right, gains, sums.reshape(-1, channels, 2))

    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
        layout = self._layout
        return layout.starts, layout.sizes, layout.is_category, self._allowed, self._config.category_smoothing

    def _search_by_adding(
        self, pool: np.ndarray, groups: np.ndarray, units: np.ndarray, features: np.ndarray, batches: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rule, shape = self._rule, (len(groups), len(batches) - 1)
        assert isinstance(rule, Diagonal)
        names, gains = np.empty(shape, np.int64), np.empty(shape)
        penalties = (rule.l1, rule.l2, rule.min_node_weight, self._min_child_weight)

        def run(part: int, parts: int) -> None:
            find_best(
                pool, groups, units, features, batches, *self._tables(), penalties, names, gains, part, parts,
                np.empty(_MOST_CANDIDATES, np.int64), np.empty((groups.shape[1], _MOST_CANDIDATES), np.int64),
                np.empty(CODES, np.int64), np.empty((3, _MOST_CANDIDATES)),
            )  # fmt: skip

        self._workers.share(run, 2 * groups.size * shape[1] * _BATCH_BINS)
        return names, gains

    def _search_by_solving(
        self, pool: np.ndarray, groups: np.ndarray, units: np.ndarray, features: np.ndarray, batches: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rule, shape = self._rule, (len(groups), len(batches) - 1)
        assert isinstance(rule, Full)
        best_names, best_gains = np.zeros(shape, np.int64), np.full(shape, -np.inf)

        def run(task: tuple[int, ...]) -> None:
            group, batch = task
            names, lefts = np.empty(_MOST_CANDIDATES, np.int64), np.empty((groups.shape[1], _MOST_CANDIDATES), np.int64)
            count = list_candidates(
                pool, groups[group], units[group], features[batches[batch] : batches[batch + 1]], *self._tables(),
                self._min_child_weight, names, lefts, np.empty(CODES, np.int64), np.empty(CODES),
            )  # fmt: skip
            total = (unpack(pool[groups[group], TOTAL]) * units[group]).reshape(-1, rule.channels, 2)
            left = (unpack(lefts[:, :count].T) * units[group]).reshape(count, *total.shape)
            sides = np.stack([left, total - left])
            gains = rule.scores(sides).sum((0, 2)) - rule.scores(total).sum()
            gains[sides[..., : rule.outputs, 1].sum((2, 3)).min(0) < self._min_child_weight] = -np.inf
            if count:
                best_names[task], best_gains[task] = names[gains.argmax()], gains.max()

        self._workers.map(run, list(np.ndindex(shape)), np.inf)
        return best_names, best_gains
