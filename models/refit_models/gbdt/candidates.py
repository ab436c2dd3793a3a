"""The kernels that list a histogram's splits, score them, and spell out the chosen one.

They work on a *group* of histograms that must share one split: a node's channels, or all nodes of an oblivious level.
A candidate's name is `feature · 512 + place · 2 + m`: the first `place` codes go left, and missing values too if m.
"""

import numpy as np

from refit_models.gbdt.binned import TOTAL
from refit_models.gbdt.features import CODES, MISSING
from refit_models.gbdt.kernels import kernel


@kernel
def _hessian(pair: int) -> np.float64:
    return np.float64(np.int32(pair))


@kernel
def _gradient(pair: int) -> np.float64:
    return np.float64(np.int32((pair + 2**31) >> 32))


@kernel
def _score(g: float, h: float, l1: float, l2: float, min_node_weight: float) -> float:
    shrunk = max(abs(g) - l1, 0.0)
    return shrunk * shrunk / (h + l2) if h > min_node_weight else 0.0


@kernel
def _order_categories(
    pool: np.ndarray,
    lines: np.ndarray,
    units: np.ndarray,
    start: int,
    size: int,
    smoothing: float,
    order: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Sorts the codes that have rows by G / (H + smoothing), in the group's histogram where they differ most."""
    lead, widest = 0, -1.0
    for m in range(len(lines) if len(lines) > 1 else 0):
        spread = 0.0
        for code in range(1, size + 1):
            pair = pool[lines[m], start + code]
            spread += _score(_gradient(pair) * units[m, 0], _hessian(pair) * units[m, 1], 0.0, smoothing, 0.0)
        if spread > widest:
            lead, widest = m, spread
    count = 0
    for code in range(1, size + 1):
        pair = pool[lines[lead], start + code]
        if pair != 0 or len(lines) > 1:
            key, place = _gradient(pair) * units[lead, 0] / (_hessian(pair) * units[lead, 1] + smoothing), count
            while place > 0 and keys[place - 1] > key:
                keys[place], order[place] = keys[place - 1], order[place - 1]
                place -= 1
            keys[place], order[place] = key, code
            count += 1
    return count


@kernel
def list_candidates(
    pool: np.ndarray,
    lines: np.ndarray,
    units: np.ndarray,
    features: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    is_category: np.ndarray,
    allowed: np.ndarray,
    smoothing: float,
    min_child_weight: float,
    names: np.ndarray,
    lefts: np.ndarray,
    order: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Writes each candidate's name and its left sums [group, candidates], and returns their count."""
    count, several = 0, len(lines) > 1  # a lone histogram can skip empty bins; several must stay in step
    for i in range(len(features)):
        feature = features[i]
        start, size, first = starts[feature], sizes[feature], count
        if not several:  # most of a wide slot is absent from most nodes, and one side would have only present rows
            present = 0
            for code in range(1, size + 1):
                present += pool[lines[0], np.uint64(start + code)]
            if _hessian(present) * units[0, 1] < min_child_weight:
                continue
        if is_category[feature]:
            size = _order_categories(pool, lines, units, start, size, smoothing, order, keys)
        has_missing = False
        for m in range(len(lines)):
            histogram, left = pool[lines[m]], lefts[m]
            count, running, listed = first, 0, 0
            for place in range(1, size + 1):
                index = np.uint64(start + (order[place - 1] if is_category[feature] else place))
                running += histogram[index]
                left[np.uint64(count)], names[np.uint64(count)] = running, feature * 2 * CODES + 2 * place
                if allowed[index] & (several | (running != listed)):
                    count += 1
                    listed = running
            has_missing |= running != histogram[TOTAL]
        if has_missing and count > first + 1:
            extra = count - first - 1
            for m in range(len(lines)):
                missing = pool[lines[m], TOTAL] - lefts[m, count - 1]
                for j in range(extra):
                    lefts[m, count + j], names[count + j] = lefts[m, first + j] + missing, names[first + j] + 1
            count += extra
    return count


@kernel
def find_best(
    pool: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
    features: np.ndarray,
    batches: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    is_category: np.ndarray,
    allowed: np.ndarray,
    smoothing: float,
    penalties: tuple[float, float, float, float],
    best_names: np.ndarray,
    best_gains: np.ndarray,
    part: int,
    parts: int,
    names: np.ndarray,
    lefts: np.ndarray,
    order: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """The first best candidate of each group in each batch of features, if scores add up over the group."""
    l1, l2, min_node_weight, min_child_weight = penalties
    gains, left_weights, right_weights = scratch[0], scratch[1], scratch[2]
    for task in range(best_gains.size * part // parts, best_gains.size * (part + 1) // parts):
        group, batch = divmod(task, best_gains.shape[1])
        count = list_candidates(
            pool, groups[group], units[group], features[batches[batch] : batches[batch + 1]], starts, sizes,
            is_category, allowed, smoothing, min_child_weight, names, lefts, order, gains,
        )  # fmt: skip
        for i in range(count):
            gains[i], left_weights[i], right_weights[i] = 0.0, 0.0, 0.0
        for m in range(groups.shape[1]):
            total, g_unit, h_unit, left = (
                pool[groups[group, m], TOTAL],
                units[group, m, 0],
                units[group, m, 1],
                lefts[m],
            )
            g, h = _gradient(total) * g_unit, _hessian(total) * h_unit
            parent = _score(g, h, l1, l2, min_node_weight)
            for i in range(count):
                left_g, left_h = _gradient(left[i]) * g_unit, _hessian(left[i]) * h_unit
                left_score = _score(left_g, left_h, l1, l2, min_node_weight)
                gains[i] += left_score + _score(g - left_g, h - left_h, l1, l2, min_node_weight) - parent
                left_weights[i] += left_h
                right_weights[i] += h - left_h
        best, name = -np.inf, 0
        for i in range(count):
            if gains[i] > best and min(left_weights[i], right_weights[i]) >= min_child_weight:
                best, name = gains[i], names[i]
        best_gains[group, batch], best_names[group, batch] = best, name


@kernel
def spell_out(
    pool: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
    names: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    is_category: np.ndarray,
    allowed: np.ndarray,
    smoothing: float,
    goes_right: np.ndarray,
    children: np.ndarray,
    order: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Writes the side of every code and the sums [groups, group, 2] of both children.

    Of the codes without rows, a number's part in the middle of their gap; the others follow the heavier side.
    """
    for group in range(len(groups)):
        lines, side = groups[group], goes_right[group]
        feature, place, missing_left = names[group] // (2 * CODES), names[group] // 2 % CODES, names[group] & 1
        start, size = starts[feature], sizes[feature]
        if is_category[feature]:
            size = _order_categories(pool, lines, units[group], start, size, smoothing, order, keys)
        else:
            for i in range(size):
                order[i] = i + 1
        lean, has_missing, gap_end = 0.0, False, size
        for m in range(len(lines)):
            histogram, left, present = pool[lines[m]], 0, 0
            for i in range(size):
                pair = histogram[start + order[i]]
                present += pair
                if i < place:
                    left += pair
                elif pair != 0:
                    gap_end = min(gap_end, i)
            left += missing_left * (histogram[TOTAL] - present)
            children[group, m, 0], children[group, m, 1] = left, histogram[TOTAL] - left
            has_missing |= present != histogram[TOTAL]
            lean += (_hessian(histogram[TOTAL]) - 2 * _hessian(left)) * units[group, m, 1]
        middle = size if gap_end == size else (place + gap_end) // 2
        if not is_category[feature] and allowed[start + middle]:
            place = middle
        for code in range(CODES):
            side[code] = lean > 0
        for i in range(size):
            side[order[i]] = i >= place
        if has_missing:
            side[MISSING] = not missing_left
