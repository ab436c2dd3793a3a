"""The compiled loops of the search for splits, and the arrays that they work on.

One *search* finds one split for all its *members*, which are histograms: a node's channels, or those of all nodes of an
oblivious level. It goes through the features in batches. For each it lists the *candidates*, which are the ways to
split, with the sums of their left sides, and then scores them all in one loop that the compiler can vectorize.

A candidate is stored as one number, `feature · 512 + place · 2 + missing_left`: the first `place` codes go left, and
missing values too if `missing_left` is 1. A number's codes are in their own order, and a category's are sorted first.

The kernels share these arguments:

    pool           int64 [histograms, bins]   sums of packed (gradient, hessian) pairs
    histogram_ids  [members]                  each member's histogram in `pool`
    units          [members, 2]               the value of 1 in a member's integer gradients and hessians
    allowed        bool [bins]                whether a split may come right after the bin
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from refit_models.gbdt.data.binned_rows import TOTAL, BinLayout
from refit_models.gbdt.data.features import CODES, MISSING
from refit_models.gbdt.parallel import kernel
from refit_models.gbdt.tree.gradient_pairs import gradient_of, hessian_of
from refit_models.gbdt.tree.histogram import LevelHistograms
from refit_models.gbdt.tree.leaf_values import bounded_step, node_score

BATCH_BINS = 1024  # a batch's candidates fit the first-level cache
_MOST_CANDIDATES = 2 * (BATCH_BINS + CODES)  # of a batch, whose last feature may pass its limit
_CANDIDATES_PER_FEATURE = 2 * CODES


class SplitRules(NamedTuple):
    """The features' bins and the settings, which are the same for every search of a fit."""

    starts: np.ndarray  # [features]: code c of feature f is bin `starts[f] + c`, for c from 1 to `sizes[f]`
    sizes: np.ndarray  # [features]
    is_category: np.ndarray  # bool [features]
    directions: np.ndarray  # int8 [features]: +1 or −1 under a monotone constraint, and otherwise 0
    l1: float  # this and the next six as in `TreeConfig`
    l2: float
    min_node_weight: float
    min_child_weight: float
    tree_complexity: float
    category_smoothing: float
    category_penalty: float
    least_gain: float  # a split must gain more: 0, or −∞ if the tree is pruned afterwards


class SplitSearch(NamedTuple):
    """The features that a level's searches try, in batches, and the best candidate of each search in each batch."""

    features: np.ndarray  # ascending
    batch_offsets: np.ndarray  # [batches + 1] into `features`
    best_candidates: np.ndarray  # [searches · batches]
    best_gains: np.ndarray  # the same

    @staticmethod
    def empty(layout: BinLayout, searches: int) -> SplitSearch:
        batches = layout.bins // BATCH_BINS + 1  # at most
        features, offsets = np.empty(len(layout.sizes), np.int64), np.empty(batches + 1, np.int64)
        return SplitSearch(features, offsets, np.empty(searches * batches, np.int64), np.empty(searches * batches))


class SearchBuffers(NamedTuple):
    """One thread's scratch arrays, which hold one batch of one search."""

    candidates: np.ndarray  # [candidates]
    left_sums: np.ndarray  # [members, candidates]: the packed sums of the left sides
    order: np.ndarray  # [CODES]: a feature's codes in the order of the search
    floats: np.ndarray  # [4, candidates]: the sort keys of `order`; the gains; the hessian sums on the left and right

    @staticmethod
    def empty(members: int) -> SearchBuffers:
        integers = np.empty((members + 2, _MOST_CANDIDATES), np.int64)
        return SearchBuffers(integers[0], integers[2:], integers[1], np.empty((4, _MOST_CANDIDATES)))


class LevelSplits(NamedTuple):
    """The splits of a level. Split s makes the nodes 2s and 2s + 1 of the next one."""

    nodes: np.ndarray  # [splits]: places in the level
    features: np.ndarray  # int32 [splits]
    goes_right: np.ndarray  # uint8 [splits, CODES]
    gains: np.ndarray  # [splits]
    child_sums: np.ndarray  # [2 · splits, channels, 2]: the sums (G, H), left child first

    @staticmethod
    def empty(count: int, channels: int) -> LevelSplits:
        nodes, features = np.empty(count, np.int64), np.empty(count, np.int32)
        goes_right = np.empty((count, CODES), np.uint8)
        return LevelSplits(nodes, features, goes_right, np.empty(count), np.empty((2 * count, channels, 2)))

    def first(self, count: int) -> LevelSplits:
        nodes, features, goes_right, gains, child_sums = self
        return LevelSplits(nodes[:count], features[:count], goes_right[:count], gains[:count], child_sums[: 2 * count])


@kernel
def list_features(is_drawn: np.ndarray, sizes: np.ndarray, search: SplitSearch) -> int:
    """Writes the features for which `is_drawn` holds to `search`, and returns the number of their batches."""
    count, batch, batch_bins = 0, 0, 0
    search.batch_offsets[0] = 0
    for feature in range(len(sizes)):
        if is_drawn[feature]:
            if batch_bins >= BATCH_BINS:
                batch, batch_bins = batch + 1, 0
            search.features[count] = feature
            count, batch_bins = count + 1, batch_bins + sizes[feature]
            search.batch_offsets[batch + 1] = count
    return batch + 1


@kernel
def _order_categories(
    pool: np.ndarray,
    histogram_ids: np.ndarray,
    units: np.ndarray,
    start: int,
    size: int,
    smoothing: float,
    order: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Writes to `order` the codes that have rows, by ascending G / (H + smoothing), and returns their count.

    The best set of codes is a prefix of that order, so n codes need n trials and not 2ⁿ.
    Of several members, the one in which the codes differ most gives the order, and every code is kept.
    """
    several_members = len(histogram_ids) > 1
    leader, widest_spread = 0, -1.0
    if several_members:
        for member in range(len(histogram_ids)):
            spread = 0.0
            for code in range(1, size + 1):
                pair = pool[histogram_ids[member], start + code]
                gradient, hessian = gradient_of(pair) * units[member, 0], hessian_of(pair) * units[member, 1]
                spread += node_score(gradient, hessian, 0.0, smoothing, 0.0)
            if spread > widest_spread:
                leader, widest_spread = member, spread

    count = 0
    for code in range(1, size + 1):  # an insertion sort
        pair = pool[histogram_ids[leader], start + code]
        if pair != 0 or several_members:
            key = gradient_of(pair) * units[leader, 0] / (hessian_of(pair) * units[leader, 1] + smoothing)
            place = count
            while place > 0 and keys[place - 1] > key:
                keys[place], order[place] = keys[place - 1], order[place - 1]
                place -= 1
            keys[place], order[place] = key, code
            count += 1
    return count


@kernel
def list_candidates(
    pool: np.ndarray,
    histogram_ids: np.ndarray,
    units: np.ndarray,
    features: np.ndarray,
    allowed: np.ndarray,
    rules: SplitRules,
    buffers: SearchBuffers,
) -> int:
    """Writes one search's candidates on `features`, and their left sums, to `buffers`. Returns their count."""
    starts, sizes, is_category, smoothing = rules.starts, rules.sizes, rules.is_category, rules.category_smoothing
    candidates, left_sums, order, keys = buffers.candidates, buffers.left_sums, buffers.order, buffers.floats[0]
    count = 0
    several_members = len(histogram_ids) > 1  # a lone histogram can skip empty bins; several must stay in step
    for i in range(len(features)):
        feature = features[i]
        start, size, first = starts[feature], sizes[feature], count
        # Most of a wide slot is absent from most nodes, and one side would have only present rows.
        if not several_members:
            present_sum = 0
            for code in range(1, size + 1):
                present_sum += pool[histogram_ids[0], np.uint64(start + code)]
            if hessian_of(present_sum) * units[0, 1] < rules.min_child_weight:
                continue
        if is_category[feature]:
            size = _order_categories(pool, histogram_ids, units, start, size, smoothing, order, keys)

        # The candidates that send missing values right.
        has_missing = False
        for member in range(len(histogram_ids)):
            histogram, member_sums = pool[histogram_ids[member]], left_sums[member]
            count, running_sum, last_listed_sum = first, 0, 0
            for place in range(1, size + 1):
                code = order[place - 1] if is_category[feature] else place
                bin_ = np.uint64(start + code)
                running_sum += histogram[bin_]
                # Each is written, and kept only by moving on, with & and | so that nothing branches on the data.
                member_sums[np.uint64(count)] = running_sum
                candidates[np.uint64(count)] = feature * _CANDIDATES_PER_FEATURE + 2 * place
                if allowed[bin_] & (several_members | (running_sum != last_listed_sum)):
                    count += 1
                    last_listed_sum = running_sum
            has_missing |= running_sum != histogram[TOTAL]

        # The same with missing values on the left, but for the last one, whose right side would be empty.
        if has_missing and count > first + 1:
            copies = count - first - 1
            for member in range(len(histogram_ids)):
                missing_sum = pool[histogram_ids[member], TOTAL] - left_sums[member, count - 1]
                for j in range(copies):
                    left_sums[member, count + j] = left_sums[member, first + j] + missing_sum
                    candidates[count + j] = candidates[first + j] + 1
            count += copies
    return count


@kernel
def _charge_for_ids(candidates: np.ndarray, is_category: np.ndarray, cost: float, gains: np.ndarray) -> None:
    """Takes `cost` off the gains of a category's candidates, for each id beyond two.

    The best of the sets of k ids gains on noise alone, by about k. So it would beat a number that has a use.
    """
    first = 0
    while first < len(candidates):
        feature, stop, ids = candidates[first] // _CANDIDATES_PER_FEATURE, first, 0
        while stop < len(candidates) and candidates[stop] < (feature + 1) * _CANDIDATES_PER_FEATURE:
            ids += 1 - (candidates[stop] & 1)  # each id has one candidate that sends missing values right
            stop += 1
        if is_category[feature] and ids > 2:
            for i in range(first, stop):
                gains[i] -= cost * (ids - 2)
        first = stop


@kernel
def find_best_candidates(
    level: LevelHistograms,
    nodes_per_search: int,
    search: SplitSearch,
    batches: int,
    allowed: np.ndarray,
    bounds: np.ndarray,  # [searches, members, 2] on a child's step; empty without monotone constraints
    rules: SplitRules,
    part: int,
    parts: int,
    buffers: SearchBuffers,
) -> None:
    """Writes the first best candidate of each search in each batch to `search`, for one of `parts` equal parts.

    A candidate gains score(left) + score(right) − score(parent), added up over the members.
    """
    l1, l2, min_node_weight, directions = rules.l1, rules.l2, rules.min_node_weight, rules.directions
    pool, candidates, left_sums = level.pool, buffers.candidates, buffers.left_sums
    gains, left_weights, right_weights = buffers.floats[1], buffers.floats[2], buffers.floats[3]
    members = nodes_per_search * level.histogram_ids.shape[1]
    tasks = len(level.histogram_ids) // nodes_per_search * batches
    for task in range(tasks * part // parts, tasks * (part + 1) // parts):
        number, batch = divmod(task, batches)
        nodes = slice(number * nodes_per_search, (number + 1) * nodes_per_search)
        histogram_ids, units = level.histogram_ids[nodes].reshape(members), level.units[nodes].reshape(members, 2)
        features = search.features[search.batch_offsets[batch] : search.batch_offsets[batch + 1]]
        count = list_candidates(pool, histogram_ids, units, features, allowed, rules, buffers)

        for i in range(count):
            gains[i], left_weights[i], right_weights[i] = 0.0, 0.0, 0.0
        for member in range(members):
            total, member_sums = pool[histogram_ids[member], TOTAL], left_sums[member]
            gradient_unit, hessian_unit = units[member, 0], units[member, 1]
            sum_gradients, sum_hessians = gradient_of(total) * gradient_unit, hessian_of(total) * hessian_unit
            if len(bounds):
                low, high = bounds[number, member, 0], bounds[number, member, 1]
                _, parent_score = bounded_step(sum_gradients, sum_hessians, l1, l2, min_node_weight, low, high)
                for i in range(count):
                    left_gradients = gradient_of(member_sums[i]) * gradient_unit
                    left_hessians = hessian_of(member_sums[i]) * hessian_unit
                    right_gradients, right_hessians = sum_gradients - left_gradients, sum_hessians - left_hessians
                    left, left_score = bounded_step(left_gradients, left_hessians, l1, l2, min_node_weight, low, high)
                    right, right_score = bounded_step(
                        right_gradients, right_hessians, l1, l2, min_node_weight, low, high
                    )
                    # Sides in the wrong order, or at the same bound, get one value, which gains nothing.
                    if left != right and directions[candidates[i] // _CANDIDATES_PER_FEATURE] * (right - left) >= 0:
                        gains[i] += left_score + right_score - parent_score
                    left_weights[i] += left_hessians
                    right_weights[i] += right_hessians
                continue
            parent_score = node_score(sum_gradients, sum_hessians, l1, l2, min_node_weight)
            for i in range(count):
                left_gradients = gradient_of(member_sums[i]) * gradient_unit
                left_hessians = hessian_of(member_sums[i]) * hessian_unit
                right_gradients, right_hessians = sum_gradients - left_gradients, sum_hessians - left_hessians
                left_score = node_score(left_gradients, left_hessians, l1, l2, min_node_weight)
                right_score = node_score(right_gradients, right_hessians, l1, l2, min_node_weight)
                gains[i] += left_score + right_score - parent_score
                left_weights[i] += left_hessians
                right_weights[i] += right_hessians

        id_cost = rules.category_penalty * level.noise[nodes.start]
        if id_cost:
            _charge_for_ids(candidates[:count], rules.is_category, id_cost, gains)

        best_gain, best_candidate = -np.inf, 0
        for i in range(count):
            if gains[i] > best_gain and min(left_weights[i], right_weights[i]) >= rules.min_child_weight:
                best_gain, best_candidate = gains[i], candidates[i]
        search.best_gains[task], search.best_candidates[task] = best_gain, best_candidate


@kernel
def choose_splits(
    level: LevelHistograms,
    nodes_per_search: int,
    search: SplitSearch,
    batches: int,
    allowed: np.ndarray,
    rules: SplitRules,
    splits: LevelSplits,
    buffers: SearchBuffers,
) -> int:
    """Writes each search's best candidate to `splits` if it gains enough, once for each node. Returns their count."""
    channels, count = level.histogram_ids.shape[1], 0
    members = nodes_per_search * channels
    for number in range(len(level.histogram_ids) // nodes_per_search):
        best = number * batches
        for task in range(best + 1, best + batches):
            if search.best_gains[task] > search.best_gains[best]:
                best = task
        gain = search.best_gains[best] / nodes_per_search - rules.tree_complexity
        if not gain > rules.least_gain:
            continue

        nodes = slice(number * nodes_per_search, (number + 1) * nodes_per_search)
        histogram_ids, units = level.histogram_ids[nodes].reshape(members), level.units[nodes].reshape(members, 2)
        candidate, sides = search.best_candidates[best], splits.goes_right[count]
        _find_sides(level.pool, histogram_ids, units, candidate, allowed, rules, sides, buffers)
        for node in range(nodes_per_search):
            splits.nodes[count], splits.gains[count] = nodes.start + node, gain
            splits.features[count] = candidate // _CANDIDATES_PER_FEATURE
            for code in range(CODES if node else 0):
                splits.goes_right[count, code] = sides[code]
            for channel in range(channels):
                member = node * channels + channel
                left = buffers.left_sums[member, 0]
                for side, pair in enumerate((left, level.pool[histogram_ids[member], TOTAL] - left)):
                    splits.child_sums[2 * count + side, channel, 0] = gradient_of(pair) * units[member, 0]
                    splits.child_sums[2 * count + side, channel, 1] = hessian_of(pair) * units[member, 1]
            count += 1
    return count


@kernel
def _find_sides(
    pool: np.ndarray,
    histogram_ids: np.ndarray,
    units: np.ndarray,
    candidate: int,
    allowed: np.ndarray,
    rules: SplitRules,
    sides: np.ndarray,
    buffers: SearchBuffers,
) -> None:
    """Writes to `sides` [CODES] whether a candidate sends each code right, and its left sums to `buffers`.

    A number's threshold moves to the middle of the empty bins that follow it. Other codes without rows follow the
    heavier side.
    """
    feature, within_feature = divmod(candidate, _CANDIDATES_PER_FEATURE)
    place, missing_left = divmod(within_feature, 2)
    start, size, order, keys = rules.starts[feature], rules.sizes[feature], buffers.order, buffers.floats[0]
    if rules.is_category[feature]:
        size = _order_categories(pool, histogram_ids, units, start, size, rules.category_smoothing, order, keys)
    else:
        for i in range(size):
            order[i] = i + 1

    right_excess = 0.0  # the right side's hessian sum less the left side's
    has_missing, first_filled_on_right = False, size
    for member in range(len(histogram_ids)):
        histogram, left_sum, present_sum = pool[histogram_ids[member]], 0, 0
        total = histogram[TOTAL]
        for i in range(size):
            pair = histogram[start + order[i]]
            present_sum += pair
            if i < place:
                left_sum += pair
            elif pair != 0:
                first_filled_on_right = min(first_filled_on_right, i)
        if missing_left:
            left_sum += total - present_sum
        buffers.left_sums[member, 0] = left_sum
        has_missing |= present_sum != total
        right_excess += (hessian_of(total) - 2 * hessian_of(left_sum)) * units[member, 1]

    middle = size if first_filled_on_right == size else (place + first_filled_on_right) // 2
    if not rules.is_category[feature] and allowed[start + middle]:
        place = middle
    for code in range(CODES):
        sides[code] = right_excess > 0
    for i in range(size):
        sides[order[i]] = i >= place
    if has_missing:
        sides[MISSING] = not missing_left
