"""Grows whole trees inside one kernel. On a small table, Python's steps between the levels take most of the time.

It calls the kernels that `growing` calls, in the same order, and gives the same trees. It knows only the usual options.
"""

from typing import Any

import numpy as np

from refit_models.gbdt.data.binned_rows import TOTAL
from refit_models.gbdt.data.features import CODES
from refit_models.gbdt.defaults import ResolvedTreeConfig
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.parallel import ThreadPool, equal_part, kernel
from refit_models.gbdt.tree.histogram import add_rows, subtract_children
from refit_models.gbdt.tree.histogram_sources import HistogramSource
from refit_models.gbdt.tree.partition import CHUNK_ROWS, split_rows
from refit_models.gbdt.tree.row_blocks import BlockTable
from refit_models.gbdt.tree.split_kernels import (
    CANDIDATES_PER_FEATURE,
    describe_splits,
    find_best_candidates,
    gradient_of,
    hessian_of,
)
from refit_models.gbdt.tree.splitting import BATCH_BINS, MOST_CANDIDATES, SplitFinder

_DEEPEST = 8
_CELLS_FOR_ONE_THREAD = 400_000  # a larger tree's levels are worth sharing among threads


class SmallTreeGrower:
    """Each thread grows some of a round's trees, one after another."""

    def __init__(
        self,
        table: BlockTable,
        source: HistogramSource,
        finder: SplitFinder,
        config: ResolvedTreeConfig,
        pool: ThreadPool,
    ) -> None:
        (self._block,), self._source, self._finder, self._config, self._thread_pool = (
            table.blocks,
            source,
            finder,
            config,
            pool,
        )
        self._scratch: dict[int, tuple[np.ndarray, ...]] = {}

    @staticmethod
    def suits(table: BlockTable, config: ResolvedTreeConfig, trees: int, threads: int) -> bool:
        """Of trees with one output each, and a single worker."""
        is_unusual = config.monotone or config.max_columns or config.hessian_quantiles or config.examples_per_layer
        if is_unusual or (config.growing, config.pruning) != ("whole_tree", "pre") or config.max_depth > _DEEPEST:
            return False
        if len(table.blocks) != 1 or table.rows > CHUNK_ROWS:
            return False
        layout = table.blocks[0].rows.layout
        keeps_threads_busy = trees >= threads or table.rows * layout.column_count < _CELLS_FOR_ONE_THREAD
        return 0 < layout.column_count == len(layout.columns) and keeps_threads_busy

    def grow(self, outputs: np.ndarray, features: np.ndarray, allowed: np.ndarray) -> Forest:
        """A tree for each of `outputs`. `features` and `allowed` are each fold's draws, [folds, levels, ...]."""
        config, block, finder, rows = self._config, self._block, self._finder, self._block.rows
        units, noise, (sample,) = self._source.gradients()
        sample = np.arange(len(block), dtype=np.uint32) if sample is None else sample.astype(np.uint32)
        layout, most_nodes = rows.layout, 2 ** (config.max_depth + 1)
        table = rows.by_row, rows.by_column, layout.stride, layout.column_starts, rows.row_offsets, rows.row_bins
        bins = layout.starts, layout.sizes, layout.is_category, config.category_smoothing, finder.directions
        settings = finder.penalties, config.tree_complexity, config.learning_rate, config.oblivious

        def run(part: int, parts: int) -> Forest:
            own = outputs[equal_part(len(outputs), part, parts)]
            trees, nodes = np.empty((3, len(own)), np.int32), len(own) * most_nodes
            links, numbers = np.empty((2, nodes), np.int32), np.empty((3, nodes), np.float32)
            masks = np.zeros((nodes, CODES // 8), np.uint8)
            tree_count, node_count = _grow(
                own, block.pairs, units, (config.category_penalty or 0.0) * noise, sample, features, allowed,
                table, bins, settings, trees, links, masks, numbers, self._scratch_of(part),
            )  # fmt: skip
            values, gains, hessian_sums = numbers[:, :node_count].copy()
            (roots, depths, own), (columns, children) = trees[:, :tree_count], links[:, :node_count].copy()
            goes_right = masks[:node_count].copy()
            return Forest(roots, depths, own, columns, children, goes_right, values[:, None], gains, hessian_sums)

        nanoseconds = config.max_depth * len(sample) * layout.words_per_row + most_nodes * layout.bins
        return Forest.concatenate(self._thread_pool.run_parts(run, len(outputs) * min(nanoseconds, 150_000)))

    def _scratch_of(self, part: int) -> tuple[np.ndarray, ...]:
        if part not in self._scratch:
            layout, widest = self._block.rows.layout, 2**self._config.max_depth
            batches = int(layout.sizes.sum()) // BATCH_BINS + 2
            shapes: list[tuple[Any, type]] = [
                ((widest, layout.bins), np.int64), ((2, len(self._block)), np.uint32), ((11, 2 * widest), np.int64),
                ((3, 2 * widest), np.float64), (widest * batches, np.int64), (widest * batches, np.float64),
                ((2, len(layout.sizes) + 1), np.int64), ((widest, CODES), np.uint8), (widest, np.int32),
                ((widest + 2, MOST_CANDIDATES), np.int64), ((3, MOST_CANDIDATES), np.float64),
            ]  # fmt: skip
            self._scratch[part] = tuple(np.empty(shape, dtype) for shape, dtype in shapes)
        return self._scratch[part]


@kernel
def _grow(
    outputs: np.ndarray,  # [trees]: each one's output, which is its channel too
    pairs: np.ndarray,
    channel_units: np.ndarray,  # [channels, 2]
    channel_id_costs: np.ndarray,
    sample: np.ndarray,  # uint32: the rows of each root
    drawn_features: np.ndarray,  # bool [folds, levels, features]
    drawn_thresholds: np.ndarray,  # bool [folds, levels, bins]
    table: tuple,
    bins: tuple,
    settings: tuple,
    trees: np.ndarray,  # written, as are the next three: a `Forest`'s roots, depths and outputs
    links: np.ndarray,  # its features and children
    masks: np.ndarray,  # its `goes_right`, which must start as zeros
    numbers: np.ndarray,  # its values, gains and hessian sums
    scratch: tuple,
) -> tuple[int, int]:
    """Returns the numbers of trees and of nodes. A tree without a split is left out."""
    by_row, by_column, stride, column_starts, row_offsets, row_bins = table
    starts, sizes, is_category, smoothing, directions = bins
    penalties, tree_complexity, learning_rate, oblivious = settings
    l1, l2, min_node_weight, _ = penalties
    pool, orders, ints, floats, all_best, all_gains, listed, sides, columns, candidate_ints, candidate_floats = scratch
    order, features, batch_offsets = orders[0], listed[0], listed[1]
    # For each node of the level, or for each of its splits. Those with two entries for each are shaped where used.
    ids, bounds, units, id_costs, gains = ints[0], ints[1], floats[0], floats[1], floats[2]
    channels, row_counts, split_nodes, chosen, split_ids, split_bounds = (
        ints[2],
        ints[3],
        ints[4],
        ints[5],
        ints[6],
        ints[7],
    )
    child_sums, summed_ids, summed_bounds = ints[8], ints[9], ints[10]
    candidates, code_order, left_sums = candidate_ints[0], candidate_ints[1], candidate_ints[2:]

    tree_count = end = 0
    for tree in range(len(outputs)):
        channel, root, count = outputs[tree], end, 0
        fold = channel * len(drawn_features) // len(pairs)
        level_features, level_allowed = drawn_features[fold], drawn_thresholds[fold]
        for i in range(len(channels) // 2):
            channels[i], id_costs[i] = channel, channel_id_costs[channel]
            units[2 * i], units[2 * i + 1] = channel_units[channel, 0], channel_units[channel, 1]
        for i in range(len(sample)):  # without the rows that its fold holds out
            order[count] = sample[i]
            count += pairs[channel, sample[i]] != 0
        ids[0], bounds[0], bounds[1] = 0, 0, count
        summed_ids[0], summed_bounds[0], summed_bounds[1], row_counts[0] = 0, 0, count, count
        first, width, summed, histograms_used, depth = root, 1, 1, 1, 0
        while True:
            add_rows(
                pool, pool[0], summed_ids[:summed].reshape(summed, 1), channels[:summed].reshape(summed, 1),
                summed_bounds[: 2 * summed].reshape(summed, 1, 2), row_counts, order, pairs, by_row, stride,
                column_starts, row_offsets, row_bins, True, 0, count + 1,
            )  # fmt: skip
            if depth:
                subtract_children(pool, split_ids[:summed], summed_ids[:summed], 0, 1)
            else:
                links[1, root], numbers[0, root], numbers[1, root] = root, 0, 0
                numbers[2, root] = hessian_of(pool[0, TOTAL]) * units[1]

            # The best split of each search: of a node, or of an oblivious level.
            feature_count = batches = batch_bins = batch_offsets[0] = 0
            for feature in range(len(sizes)):
                if level_features[depth, feature]:
                    if batch_bins >= BATCH_BINS:
                        batches, batch_bins = batches + 1, 0
                    features[feature_count] = feature
                    feature_count, batch_bins = feature_count + 1, batch_bins + sizes[feature]
                    batch_offsets[batches + 1] = feature_count
            batches += 1
            members = width if oblivious else 1
            searches, allowed = width // members, level_allowed[depth]
            best = all_best[: searches * batches].reshape(searches, batches)
            best_gains = all_gains[: searches * batches].reshape(searches, batches)
            find_best_candidates(
                pool, ids[:width].reshape(searches, members), units[: 2 * width].reshape(searches, members, 2),
                features, batch_offsets, starts, sizes, is_category, allowed, smoothing, penalties, id_costs,
                directions, units[:0].reshape(0, 1, 2), best, best_gains, 0, 1, candidates, left_sums, code_order,
                candidate_floats,
            )  # fmt: skip
            found = splits = 0
            for search in range(searches):
                batch = 0
                for other in range(1, batches):
                    batch = other if best_gains[search, other] > best_gains[search, batch] else batch
                gains[found], chosen[found] = best_gains[search, batch] / members - tree_complexity, best[search, batch]
                if gains[found] > 0:
                    found += 1
                    for node in range(search * members, (search + 1) * members):
                        split_nodes[splits], split_ids[splits] = first + node, ids[node]
                        split_bounds[2 * splits], split_bounds[2 * splits + 1] = bounds[2 * node], bounds[2 * node + 1]
                        splits += 1
            if not splits:
                break
            describe_splits(
                pool, split_ids[:splits].reshape(found, members), units[: 2 * splits].reshape(found, members, 2),
                chosen, starts, sizes, is_category, allowed, smoothing, sides,
                child_sums[: 2 * splits].reshape(found, members, 2), code_order, candidate_floats[0],
            )  # fmt: skip

            # The splits and their children go into the forest.
            first, width, depth = first + width, 2 * splits, depth + 1
            for split in range(splits):
                node, search = split_nodes[split], split // members
                columns[split] = chosen[search] // CANDIDATES_PER_FEATURE
                links[0, node], links[1, node] = columns[split], first + 2 * split
                numbers[1, node] = min(gains[search], 3.4028234663852886e38)
                for byte in range(CODES // 8):
                    bits = 0
                    for bit in range(8):
                        bits |= sides[search, 8 * byte + bit] << bit
                    masks[node, byte] = bits
            for child in range(width):
                g, h = gradient_of(child_sums[child]) * units[0], hessian_of(child_sums[child]) * units[1]
                step = -(g - min(max(g, -l1), l1)) / (h + l2) if h > min_node_weight else 0.0
                node = first + child
                links[0, node], links[1, node] = links[0, root], node
                numbers[0, node], numbers[1, node], numbers[2, node] = learning_rate * step, 0, h
            if depth == len(level_features):
                break

            # The rows move on. The smaller child is summed, and the larger takes over its parent's histogram.
            for split in range(1, splits if oblivious else 0):
                for code in range(CODES):
                    sides[split, code] = sides[0, code]
            split_rows(
                order, split_bounds[:width].reshape(splits, 1, 2), by_column, columns, sides,
                bounds[: 2 * width].reshape(width, 1, 2), 0, count + 1, orders[1],
            )  # fmt: skip
            for split in range(splits):
                left = 2 * split
                smaller = left + (bounds[2 * left + 3] - bounds[2 * left + 2] < bounds[2 * left + 1] - bounds[2 * left])
                ids[left] = ids[left + 1] = split_ids[split]
                ids[smaller] = summed_ids[split] = histograms_used + split
                summed_bounds[left], summed_bounds[left + 1] = bounds[2 * smaller], bounds[2 * smaller + 1]
                row_counts[split] = bounds[2 * smaller + 1] - bounds[2 * smaller]
            summed, histograms_used = splits, histograms_used + splits
        if depth:
            trees[0, tree_count], trees[1, tree_count], trees[2, tree_count] = root, depth, channel
            tree_count, end = tree_count + 1, first + width
    return tree_count, end
