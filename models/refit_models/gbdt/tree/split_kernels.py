"""The kernels of the split search: they list a histogram's candidate splits, score them, and describe the chosen one.

One *search* finds one split for all its *members*, which are histograms: a node's channels, or those of all nodes of an
oblivious level. A candidate is stored as one number, `feature · 512 + place · 2 + missing_left`: the first `place`
codes go left, and missing values too if `missing_left` is 1.

The kernels share these arguments:

    pool           int64 [histograms, bins]   sums of packed (gradient, hessian) pairs
    histogram_ids  [searches, members]        each member's histogram in `pool`
    units          [searches, members, 2]     the value of 1 in a member's integer gradients and hessians
    starts, sizes  [features]                 code c of feature f is bin `starts[f] + c`, for c from 1 to `sizes[f]`
    is_category    bool [features]
    allowed        bool [bins]                whether a split may come right after the bin
    smoothing                                 the setting `category_smoothing`
    order, keys    [CODES] or longer          scratch: a feature's codes in the order of the search, and their sort keys

A kernel that serves a single search takes `histogram_ids` and `units` without their first axis.
"""

import numpy as np

from refit_models.gbdt.data.binned_rows import TOTAL
from refit_models.gbdt.data.features import CODES, MISSING
from refit_models.gbdt.parallel import kernel

CANDIDATES_PER_FEATURE = 2 * CODES


@kernel
def hessian_of(pair: int) -> np.float64:
    return np.float64(np.int32(pair))


@kernel
def gradient_of(pair: int) -> np.float64:
    """Adding 2³¹ returns what a negative hessian borrowed from the upper half."""
    return np.float64(np.int32((pair + 2**31) >> 32))


@kernel
def _score(sum_gradients: float, sum_hessians: float, l1: float, l2: float, min_node_weight: float) -> float:
    """max(|G| − l1, 0)² / (H + l2)."""
    shrunk = max(abs(sum_gradients) - l1, 0.0)
    return shrunk * shrunk / (sum_hessians + l2) if sum_hessians > min_node_weight else 0.0


@kernel
def _bounded_step(
    sum_gradients: float, sum_hessians: float, l1: float, l2: float, min_node_weight: float, low: float, high: float
) -> tuple[float, float]:
    """The best step w in [low, high], and its score −(2Gw + 2 · l1 · |w| + (H + l2)w²)."""
    shrunk = sum_gradients - min(max(sum_gradients, -l1), l1)
    step = min(max(-shrunk / (sum_hessians + l2) if sum_hessians > min_node_weight else 0.0, low), high)
    return step, -(2 * sum_gradients * step + 2 * l1 * abs(step) + (sum_hessians + l2) * step * step)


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
                spread += _score(gradient, hessian, 0.0, smoothing, 0.0)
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
    starts: np.ndarray,
    sizes: np.ndarray,
    is_category: np.ndarray,
    allowed: np.ndarray,
    smoothing: float,
    min_child_weight: float,
    candidates: np.ndarray,
    left_sums: np.ndarray,
    order: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Lists one search's candidates on `features`, and returns their count.

    It writes `candidates` [candidates], and the packed sums of their left sides to `left_sums` [members, candidates].
    """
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
            if hessian_of(present_sum) * units[0, 1] < min_child_weight:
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
                candidates[np.uint64(count)] = feature * CANDIDATES_PER_FEATURE + 2 * place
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
    """The best of the sets of k ids gains on noise alone, by about k. So it would beat a number that has a use."""
    first = 0
    while first < len(candidates):
        feature, stop, ids = candidates[first] // CANDIDATES_PER_FEATURE, first, 0
        while stop < len(candidates) and candidates[stop] < (feature + 1) * CANDIDATES_PER_FEATURE:
            ids += 1 - (candidates[stop] & 1)  # each id has one candidate that sends missing values right
            stop += 1
        if is_category[feature] and ids > 2:
            for i in range(first, stop):
                gains[i] -= cost * (ids - 2)
        first = stop


@kernel
def find_best_candidates(
    pool: np.ndarray,
    histogram_ids: np.ndarray,
    units: np.ndarray,
    features: np.ndarray,
    batch_offsets: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    is_category: np.ndarray,
    allowed: np.ndarray,
    smoothing: float,
    penalties: tuple[float, float, float, float],
    id_costs: np.ndarray,  # [searches]: what a set's gain loses for each id beyond two
    directions: np.ndarray,  # [features]: +1 or −1 under a monotone constraint
    bounds: np.ndarray,  # [searches, members, 2] on a child's step; empty without constraints
    best_candidates: np.ndarray,
    best_gains: np.ndarray,
    part: int,
    parts: int,
    candidates: np.ndarray,
    left_sums: np.ndarray,
    order: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Finds the first best candidate of each search in each batch of features, where the members' gains add up.

    Batch b is `features[batch_offsets[b]:batch_offsets[b + 1]]`. This call fills one of `parts` equal parts of
    `best_candidates` and `best_gains`, both [searches, batches]. The last four arguments are this thread's scratch;
    `scratch` itself is float64 [3, candidates].
    """
    l1, l2, min_node_weight, min_child_weight = penalties
    gains, left_weights, right_weights = scratch[0], scratch[1], scratch[2]
    keys = gains  # free until the candidates are listed
    for task in range(best_gains.size * part // parts, best_gains.size * (part + 1) // parts):
        search, batch = divmod(task, best_gains.shape[1])
        batch_features = features[batch_offsets[batch] : batch_offsets[batch + 1]]
        count = list_candidates(
            pool, histogram_ids[search], units[search], batch_features, starts, sizes, is_category, allowed,
            smoothing, min_child_weight, candidates, left_sums, order, keys,
        )  # fmt: skip

        for i in range(count):
            gains[i], left_weights[i], right_weights[i] = 0.0, 0.0, 0.0
        for member in range(histogram_ids.shape[1]):
            total, member_sums = pool[histogram_ids[search, member], TOTAL], left_sums[member]
            gradient_unit, hessian_unit = units[search, member, 0], units[search, member, 1]
            sum_gradients, sum_hessians = gradient_of(total) * gradient_unit, hessian_of(total) * hessian_unit
            if len(bounds):
                low, high = bounds[search, member, 0], bounds[search, member, 1]
                _, parent_score = _bounded_step(sum_gradients, sum_hessians, l1, l2, min_node_weight, low, high)
                for i in range(count):
                    left_gradients = gradient_of(member_sums[i]) * gradient_unit
                    left_hessians = hessian_of(member_sums[i]) * hessian_unit
                    right_gradients, right_hessians = sum_gradients - left_gradients, sum_hessians - left_hessians
                    left, left_score = _bounded_step(left_gradients, left_hessians, l1, l2, min_node_weight, low, high)
                    right, right_score = _bounded_step(
                        right_gradients, right_hessians, l1, l2, min_node_weight, low, high
                    )
                    # Sides in the wrong order, or at the same bound, get one value, which gains nothing.
                    if left != right and directions[candidates[i] // CANDIDATES_PER_FEATURE] * (right - left) >= 0:
                        gains[i] += left_score + right_score - parent_score
                    left_weights[i] += left_hessians
                    right_weights[i] += right_hessians
                continue
            parent_score = _score(sum_gradients, sum_hessians, l1, l2, min_node_weight)
            for i in range(count):
                left_gradients = gradient_of(member_sums[i]) * gradient_unit
                left_hessians = hessian_of(member_sums[i]) * hessian_unit
                right_gradients, right_hessians = sum_gradients - left_gradients, sum_hessians - left_hessians
                left_score = _score(left_gradients, left_hessians, l1, l2, min_node_weight)
                right_score = _score(right_gradients, right_hessians, l1, l2, min_node_weight)
                gains[i] += left_score + right_score - parent_score
                left_weights[i] += left_hessians
                right_weights[i] += right_hessians

        if id_costs[search]:
            _charge_for_ids(candidates[:count], is_category, id_costs[search], gains)

        best_gain, best_candidate = -np.inf, 0
        for i in range(count):
            if gains[i] > best_gain and min(left_weights[i], right_weights[i]) >= min_child_weight:
                best_gain, best_candidate = gains[i], candidates[i]
        best_gains[search, batch], best_candidates[search, batch] = best_gain, best_candidate


@kernel
def describe_splits(
    pool: np.ndarray,
    histogram_ids: np.ndarray,
    units: np.ndarray,
    candidates: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    is_category: np.ndarray,
    allowed: np.ndarray,
    smoothing: float,
    goes_right: np.ndarray,
    child_sums: np.ndarray,
    order: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Turns the chosen `candidates` [searches] into `goes_right` [searches, CODES] and the children's packed sums.

    `child_sums` is [searches, members, 2], left child first. A number's threshold moves to the middle of the empty bins
    that follow it. Other codes without rows follow the heavier side.
    """
    for search in range(len(histogram_ids)):
        members, sides = histogram_ids[search], goes_right[search]
        feature, within_feature = divmod(candidates[search], CANDIDATES_PER_FEATURE)
        place, missing_left = divmod(within_feature, 2)
        start, size = starts[feature], sizes[feature]
        if is_category[feature]:
            size = _order_categories(pool, members, units[search], start, size, smoothing, order, keys)
        else:
            for i in range(size):
                order[i] = i + 1

        right_excess = 0.0  # the right side's hessian sum less the left side's
        has_missing, first_filled_on_right = False, size
        for member in range(len(members)):
            histogram, left_sum, present_sum = pool[members[member]], 0, 0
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
            child_sums[search, member, 0], child_sums[search, member, 1] = left_sum, total - left_sum
            has_missing |= present_sum != total
            right_excess += (hessian_of(total) - 2 * hessian_of(left_sum)) * units[search, member, 1]

        middle = size if first_filled_on_right == size else (place + first_filled_on_right) // 2
        if not is_category[feature] and allowed[start + middle]:
            place = middle
        for code in range(CODES):
            sides[code] = right_excess > 0
        for i in range(size):
            sides[order[i]] = i >= place
        if has_missing:
            sides[MISSING] = not missing_left
