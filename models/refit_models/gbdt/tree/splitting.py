"""The search of a level's histograms for the best split of each node. `split_kernels` has its inner loops."""

import numpy as np

from refit_models.gbdt.data.binned_rows import TOTAL, BinLayout
from refit_models.gbdt.defaults import ResolvedTreeConfig
from refit_models.gbdt.parallel import ThreadPool
from refit_models.gbdt.tree.gradient_pairs import unpack
from refit_models.gbdt.tree.histogram import LevelHistograms
from refit_models.gbdt.tree.leaf_values import DiagonalNewton, FullNewton
from refit_models.gbdt.tree.split_kernels import (
    BATCH_BINS,
    LevelSplits,
    SearchBuffers,
    SplitRules,
    SplitSearch,
    choose_splits,
    find_best_candidates,
    list_candidates,
    list_features,
)

_NO_BOUNDS = np.zeros((0, 0, 2))


class SplitFinder:
    """Finds the splits with the greatest gain, which is left score + right score − parent score − `tree_complexity`."""

    def __init__(
        self,
        layout: BinLayout,
        rule: DiagonalNewton | FullNewton,
        config: ResolvedTreeConfig,
        thread_pool: ThreadPool,
        directions: np.ndarray,
    ) -> None:
        """`directions` is int8: +1 or −1 for each feature with a monotone constraint, and otherwise 0."""
        self.layout, self.rule, self._config, self.thread_pool = layout, rule, config, thread_pool
        self.rules = SplitRules(
            starts=layout.starts,
            sizes=layout.sizes,
            is_category=layout.is_category,
            directions=directions,
            l1=float(getattr(rule, "l1", 0)),
            l2=float(rule.l2),
            min_node_weight=float(rule.min_node_weight),
            min_child_weight=max(float(config.min_child_weight), 1e-300),  # an empty side is no split
            tree_complexity=float(config.tree_complexity),
            category_smoothing=float(config.category_smoothing),
            category_penalty=float(config.category_penalty or 0),
            least_gain=0.0 if config.pruning == "pre" else -np.inf,
        )
        self._quantile_edges = np.ones(layout.bins, np.bool_)
        if count := config.random_thresholds:
            # A threshold is kept if a random byte is at most this, so with a chance of count / thresholds.
            self._highest_draws = np.minimum(256 * count * layout.threshold_shares - 1, 255).astype(np.uint8)

    def limit_thresholds(self, roots: LevelHistograms, quantiles: int) -> None:
        """Allows only the bin edges at which the roots' hessian mass passes another quantile."""
        mass = np.zeros(self.layout.bins)
        for root, channel in np.ndindex(len(roots.histogram_ids), self.rule.outputs):
            hessians = roots.pool[roots.histogram_ids[root, channel]].astype(np.int32)  # a pair's lower half
            mass += hessians * roots.units[root, channel, 1]
        self._quantile_edges[:] = True
        for feature in np.flatnonzero((self.layout.sizes > quantiles) & ~self.layout.is_category):
            first, size = self.layout.starts[feature] + 1, self.layout.sizes[feature]
            cumulative_mass = np.cumsum(mass[first : first + size])
            targets = cumulative_mass[-1] * np.arange(1, quantiles) / quantiles
            self._quantile_edges[first : first + size - 1] = False
            self._quantile_edges[first + np.searchsorted(cumulative_mass, targets)] = True

    def draw_thresholds(self, random: np.random.Generator) -> np.ndarray:
        """Bool [levels, bins]: for each level, about `random_thresholds` of each number's thresholds, or all."""
        shape, count = (self._config.max_depth, self.layout.bins), self._config.random_thresholds
        if not count:
            return np.ones(shape, np.bool_)
        draws = random.bit_generator.random_raw(-(-shape[0] * shape[1] // 8)).view(np.uint8)  # a byte is fine enough
        return draws[: shape[0] * shape[1]].reshape(shape) <= self._highest_draws

    def find(
        self,
        level: LevelHistograms,
        features: np.ndarray,
        thresholds: np.ndarray,
        nodes_per_search: int,
        bounds: np.ndarray | None = None,
    ) -> LevelSplits:
        """The splits of a level that are worth making.

        Args:
            level: The nodes' histograms.
            features: Bool [features], those that may be split. At least one is true.
            thresholds: Bool [bins], those after which a split may come.
            nodes_per_search: Each run of this many nodes shares one split, as in an oblivious tree.
            bounds: Under monotone constraints, [nodes, 2]: the least and greatest step of each node's children.
        """
        nodes, channels = level.histogram_ids.shape
        searches, members = nodes // nodes_per_search, nodes_per_search * channels
        search, allowed = SplitSearch.empty(self.layout, searches), self._quantile_edges & thresholds
        batches = list_features(features, self.layout.sizes, search)
        step_bounds = _NO_BOUNDS if bounds is None else bounds.reshape(searches, members, 2)

        def search_part(part: int, parts: int) -> None:
            buffers = SearchBuffers.empty(members)
            find_best_candidates(
                level, nodes_per_search, search, batches, allowed, step_bounds, self.rules, part, parts, buffers
            )

        if isinstance(self.rule, FullNewton):
            self._search_full_hessian(self.rule, level, searches, search, batches, allowed)
        else:
            self.thread_pool.run_parts(search_part, nanoseconds=2 * searches * members * batches * BATCH_BINS)
        splits, buffers = LevelSplits.empty(nodes, channels), SearchBuffers.empty(members)
        count = choose_splits(level, nodes_per_search, search, batches, allowed, self.rules, splits, buffers)
        return splits.first(count)

    def _search_full_hessian(
        self,
        rule: FullNewton,
        level: LevelHistograms,
        searches: int,
        search: SplitSearch,
        batches: int,
        allowed: np.ndarray,
    ) -> None:
        """Does the work of `find_best_candidates` in NumPy, because each score takes a linear solve."""
        all_ids, all_units = level.histogram_ids.reshape(searches, -1), level.units.reshape(searches, -1, 2)

        def run(task: int) -> None:
            number, batch = divmod(task, batches)
            histogram_ids, units = all_ids[number], all_units[number]
            features = search.features[search.batch_offsets[batch] : search.batch_offsets[batch + 1]]
            buffers = SearchBuffers.empty(len(histogram_ids))
            count = list_candidates(level.pool, histogram_ids, units, features, allowed, self.rules, buffers)
            total = unpack(level.pool[histogram_ids, TOTAL]) * units
            total = total.reshape(-1, rule.channels, 2)  # [nodes, channels, 2]
            left = (unpack(buffers.left_sums[:, :count].T) * units).reshape(count, *total.shape)
            sides = np.stack([left, total - left])  # [sides, candidates, nodes, channels, 2]
            gains = rule.scores(sides).sum((0, 2)) - rule.scores(total).sum()  # [candidates]
            side_weights = sides[..., : rule.outputs, 1].sum((2, 3))  # [sides, candidates]
            gains[side_weights.min(0) < self.rules.min_child_weight] = -np.inf
            search.best_gains[task] = gains.max(initial=-np.inf)
            search.best_candidates[task] = buffers.candidates[gains.argmax()] if count else 0

        self.thread_pool.map(run, range(searches * batches), nanoseconds=np.inf)
