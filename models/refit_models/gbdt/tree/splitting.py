"""Searches the histograms of a level for the best split of each node. `splitting_kernels` has the inner loops."""

from dataclasses import dataclass

import numpy as np

from refit_models.gbdt.data.binned_rows import TOTAL, BinLayout
from refit_models.gbdt.data.features import CODES
from refit_models.gbdt.defaults import ResolvedTreeConfig
from refit_models.gbdt.parallel import ThreadPool
from refit_models.gbdt.tree.gradient_pairs import unpack
from refit_models.gbdt.tree.leaf_values import DiagonalNewton, FullNewton
from refit_models.gbdt.tree.split_kernels import (
    CANDIDATES_PER_FEATURE,
    describe_splits,
    find_best_candidates,
    list_candidates,
)

BATCH_BINS = 1024  # a batch's candidates fit the first-level cache
MOST_CANDIDATES = 2 * (BATCH_BINS + CODES)
_NO_BOUNDS = np.zeros((0, 0, 2))


@dataclass(frozen=True)
class LevelHistograms:
    """The histograms of a level: channel `c` of node `n` is `pool[histogram_ids[n, c]]`, in `units[n, c]`."""

    pool: np.ndarray  # int64 [histograms, bins]
    histogram_ids: np.ndarray  # [nodes, channels]
    units: np.ndarray  # [nodes, channels, 2]
    noise: np.ndarray  # [nodes]: Σg² / Σh of each one's tree, which is what a split of pure noise gains on average

    def sums(self) -> np.ndarray:
        """The sums (G, H) of each node, as [nodes, channels, 2]."""
        return unpack(self.pool[self.histogram_ids, TOTAL]) * self.units


@dataclass(frozen=True)
class LevelSplits:
    nodes: np.ndarray  # [splits]: places in the level
    features: np.ndarray  # [splits]
    goes_right: np.ndarray  # uint8 [splits, CODES]
    gains: np.ndarray  # [splits]
    child_sums: np.ndarray  # [2 · splits, channels, 2]: the sums (G, H), left child first


class SplitFinder:
    """Gain = left score + right score − parent score − `tree_complexity`."""

    def __init__(
        self,
        layout: BinLayout,
        rule: DiagonalNewton | FullNewton,
        config: ResolvedTreeConfig,
        thread_pool: ThreadPool,
        directions: np.ndarray,
    ) -> None:
        """`directions` is int8: +1 or −1 for each feature with a monotone constraint, and otherwise 0."""
        self.directions = directions
        self._layout, self._rule, self._config, self._thread_pool = layout, rule, config, thread_pool
        self._allowed = self._quantile_edges = np.ones(layout.bins, np.bool_)
        self._min_child_weight = max(config.min_child_weight, 1e-300)  # an empty side is no split
        self.penalties = (getattr(rule, "l1", 0.0), rule.l2, rule.min_node_weight, self._min_child_weight)
        if count := config.random_thresholds:
            self._highest_draws = np.minimum(256 * count * layout.threshold_shares - 1, 255).astype(np.uint8)

    def limit_thresholds(self, roots: LevelHistograms, quantiles: int) -> None:
        """Allows only the bin edges at which the roots' hessian mass passes another quantile."""
        mass = np.zeros(self._layout.bins)
        for root, channel in np.ndindex(len(roots.histogram_ids), self._rule.outputs):
            hessians = roots.pool[roots.histogram_ids[root, channel]].astype(np.int32)  # a pair's lower half
            mass += hessians * roots.units[root, channel, 1]
        self._quantile_edges[:] = True
        for feature in np.flatnonzero((self._layout.sizes > quantiles) & ~self._layout.is_category):
            first, size = self._layout.starts[feature] + 1, self._layout.sizes[feature]
            cumulative_mass = np.cumsum(mass[first : first + size])
            targets = cumulative_mass[-1] * np.arange(1, quantiles) / quantiles
            self._quantile_edges[first : first + size - 1] = False
            self._quantile_edges[first + np.searchsorted(cumulative_mass, targets)] = True

    def draw_thresholds(self, random: np.random.Generator) -> np.ndarray:
        """Bool [levels, bins]: for each level, about `random_thresholds` of each number's thresholds, or all."""
        shape, count = (self._config.max_depth, self._layout.bins), self._config.random_thresholds
        if not count:
            return np.ones(shape, np.bool_)
        draws = random.bit_generator.random_raw(-(-shape[0] * shape[1] // 8)).view(np.uint8)  # a byte is fine enough
        return draws[: shape[0] * shape[1]].reshape(shape) <= self._highest_draws

    def allow(self, thresholds: np.ndarray) -> None:
        """Until the next call."""
        self._allowed = self._quantile_edges & thresholds

    def find(
        self, level: LevelHistograms, features: np.ndarray, nodes_per_search: int, bounds: np.ndarray | None = None
    ) -> LevelSplits:
        """The splits on `features` that are worth making. Each run of `nodes_per_search` nodes shares one.

        Under monotone constraints, `bounds` [nodes, 2] hold the steps of each node's children.
        """
        channels = level.histogram_ids.shape[1]
        members = nodes_per_search * channels
        histogram_ids = level.histogram_ids.reshape(-1, members)  # [searches, members]
        units = level.units.reshape(-1, members, 2)

        cumulative_bins = np.cumsum(self._layout.sizes[features])
        batch_limits = np.arange(0, cumulative_bins[-1] + BATCH_BINS, BATCH_BINS)
        batch_offsets = np.searchsorted(cumulative_bins, batch_limits, "right")  # [batches + 1] into `features`
        histograms = level.pool, histogram_ids, units, features, batch_offsets
        if isinstance(self._rule, FullNewton):
            candidates, gains = self._search_full_hessian(*histograms)  # both [searches, batches]
        else:
            id_costs = (self._config.category_penalty or 0.0) * level.noise[::nodes_per_search]
            bounds = _NO_BOUNDS if bounds is None else bounds.reshape(-1, members, 2)
            candidates, gains = self._search_diagonal_hessian(*histograms, id_costs, bounds)
        best = np.arange(len(gains)), gains.argmax(1)
        candidates = candidates[best]  # [searches]
        gains = gains[best] / nodes_per_search - self._config.tree_complexity

        least_gain = 0 if self._config.pruning == "pre" else -np.inf
        chosen = np.flatnonzero(gains > least_gain)
        candidates, gains, units = candidates[chosen], gains[chosen], units[chosen]
        goes_right = np.empty((len(chosen), CODES), np.uint8)
        packed_sums = np.empty((len(chosen), members, 2), np.int64)
        order, keys = np.empty(CODES, np.int64), np.empty(CODES)
        describe_splits(
            level.pool, histogram_ids[chosen], units, candidates, *self._bin_arguments(), goes_right, packed_sums,
            order, keys,
        )  # fmt: skip
        sums = unpack(packed_sums) * units[:, :, None]  # [chosen, members, sides, 2]
        sums = sums.reshape(-1, channels, 2, 2).swapaxes(1, 2)  # [splits, sides, channels, 2]
        return LevelSplits(
            nodes=(chosen[:, None] * nodes_per_search + np.arange(nodes_per_search)).ravel(),
            features=(candidates // CANDIDATES_PER_FEATURE).repeat(nodes_per_search),
            goes_right=goes_right.repeat(nodes_per_search, 0),
            gains=gains.repeat(nodes_per_search),
            child_sums=sums.reshape(-1, channels, 2),
        )

    def _bin_arguments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
        """The kernels' `starts`, `sizes`, `is_category`, `allowed` and `smoothing`."""
        layout = self._layout
        return layout.starts, layout.sizes, layout.is_category, self._allowed, self._config.category_smoothing

    def _search_diagonal_hessian(
        self,
        pool: np.ndarray,
        histogram_ids: np.ndarray,
        units: np.ndarray,
        features: np.ndarray,
        batch_offsets: np.ndarray,
        id_costs: np.ndarray,
        bounds: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best candidates and their gains, both [searches, batches]. The members' scores add up."""
        (searches, members), batches = histogram_ids.shape, len(batch_offsets) - 1
        best_candidates, best_gains = np.empty((searches, batches), np.int64), np.empty((searches, batches))

        def run(part: int, parts: int) -> None:
            candidates, left_sums, order = _candidate_buffers(members)
            find_best_candidates(
                pool, histogram_ids, units, features, batch_offsets, *self._bin_arguments(), self.penalties,
                id_costs, self.directions, bounds, best_candidates, best_gains, part, parts, candidates, left_sums,
                order, np.empty((3, MOST_CANDIDATES)),
            )  # fmt: skip

        self._thread_pool.run_parts(run, nanoseconds=2 * searches * members * batches * BATCH_BINS)
        return best_candidates, best_gains

    def _search_full_hessian(
        self,
        pool: np.ndarray,
        histogram_ids: np.ndarray,
        units: np.ndarray,
        features: np.ndarray,
        batch_offsets: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best candidates and their gains, both [searches, batches]. Each score takes a linear solve."""
        rule = self._rule
        assert isinstance(rule, FullNewton)
        (searches, members), batches = histogram_ids.shape, len(batch_offsets) - 1
        best_candidates, best_gains = np.zeros((searches, batches), np.int64), np.full((searches, batches), -np.inf)

        def run(task: tuple[int, ...]) -> None:
            search, batch = task
            batch_features = features[batch_offsets[batch] : batch_offsets[batch + 1]]
            candidates, left_sums, order = _candidate_buffers(members)
            count = list_candidates(
                pool, histogram_ids[search], units[search], batch_features, *self._bin_arguments(),
                self._min_child_weight, candidates, left_sums, order, np.empty(CODES),
            )  # fmt: skip
            total = unpack(pool[histogram_ids[search], TOTAL]) * units[search]
            total = total.reshape(-1, rule.channels, 2)  # [nodes, channels, 2]
            left = (unpack(left_sums[:, :count].T) * units[search]).reshape(count, *total.shape)
            sides = np.stack([left, total - left])  # [sides, candidates, nodes, channels, 2]
            gains = rule.scores(sides).sum((0, 2)) - rule.scores(total).sum()  # [candidates]
            side_weights = sides[..., : rule.outputs, 1].sum((2, 3))  # [sides, candidates]
            gains[side_weights.min(0) < self._min_child_weight] = -np.inf
            if count:
                best_candidates[task], best_gains[task] = candidates[gains.argmax()], gains.max()

        self._thread_pool.map(run, list(np.ndindex(searches, batches)), nanoseconds=np.inf)
        return best_candidates, best_gains


def _candidate_buffers(members: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One thread's `candidates`, `left_sums` and `order`."""
    candidates, left_sums = np.empty(MOST_CANDIDATES, np.int64), np.empty((members, MOST_CANDIDATES), np.int64)
    return candidates, left_sums, np.empty(CODES, np.int64)
