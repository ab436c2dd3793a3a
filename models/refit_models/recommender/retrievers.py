"""The retrievers besides WALS, as statistics of a log, and the blend of all six.

- `neighbours` scores an item by its cosines with the user's items, which `item_neighbours` finds.
- `followers` scores it by how often it came after the user's last items, which `item_followers` counts.
- `history` scores it by the share of the user's visits that held it, and `trending` by its recent popularity. Both read
  `Profiles`, which are also the features of the ranker.
- `sequence` is a network, and has a module of its own.

A *visit* is one user's lines of one day, or without times all of that user's lines. Ages are in *periods*, and a count
"over h periods" is one in which a line h periods old counts half. So no feature depends on the log's pace.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numba
import numpy as np
import scipy.sparse

from refit_models.core.cores import map_on_threads
from refit_models.recommender.interactions import Lines

_TIE_BREAKER = 0.001  # a weight above zero, so that the others order what one retriever cannot
_BLEND_WEIGHTS = (_TIE_BREAKER, 0.1, 0.2, 0.35, 0.6, 1.0, 1.7, 3.0, 5.0, 10.0)
_BLEND_ROUNDS = 2

# The columns of `Profiles.items` with the popularity over a quarter of a period: of all purchases, and of first ones.
_TRENDING, _TRENDING_AMONG_NEWCOMERS = 1, 9
_POPULARITY_PERIODS = (1 / 8, 1 / 4, 1, 3)
_SMOOTHING = 0.07  # added to both sides of a ratio of popularities, whose mean is 1
_OLDEST = 3.5  # periods; beyond that, an item's age only says how long the log is

NEIGHBOURS = 50
_SHRINKAGE = 1.0  # added to the product of the norms, so that two rare items are not alike by one coincidence
_LARGEST_BASKET = 3000  # a basket costs the square of its size, and a huge one says little
_TASKS = 64
FOLLOWING_HALF_LIFE = 12  # periods; what follows an item goes mostly by order, and only slowly by time
_STEPS_AHEAD, _STEP_DECAY = 8, 0.75
_BACKWARD = 0.3  # what came just before an item says a little about it too


class Blend(NamedTuple):
    """The weights with which the retrievers' scores add up. Each retriever scores from about 0 to 1."""

    wals: float = 1.0
    neighbours: float = 1.0
    history: float = 1.0
    trending: float = 1.0
    followers: float = 1.0
    sequence: float = 1.0
    """0 if no such model is served."""

    @staticmethod
    def only(name: str) -> Blend:
        """Returns the blend in which one retriever decides, and the others only break its ties."""
        return Blend(*(1.0 if field == name else _TIE_BREAKER * (field != "sequence") for field in Blend._fields))


def search_blend(quality: Callable[[Blend], float], retrievers: Sequence[str]) -> Blend:
    """Maximizes `quality` by a coordinate search, from the best one of these retrievers, whose weight stays 1."""
    tried = {Blend.only(name): quality(Blend.only(name)) for name in retrievers}
    start = max(tried, key=tried.__getitem__)
    for name in [name for name in retrievers if getattr(start, name) != 1] * _BLEND_ROUNDS:
        best = max(tried, key=tried.__getitem__)
        for weight in _BLEND_WEIGHTS:
            if (blend := best._replace(**{name: weight})) not in tried:
                tried[blend] = quality(blend)
    return max(tried, key=tried.__getitem__)


class PairProfile(NamedTuple):
    """The statistics of one user's visits with one item. The defaults are those of a first purchase, just now."""

    visits: float = 1
    last_age: float = 0
    first_age: float = 0
    recent_visits: float = 1  # over one period
    lasting_visits: float = 1  # over three
    prominence: float = 0.5  # the same, with each visit divided by the root of its size
    relative_total: float = 1  # against the median total
    last_step: float = 0  # how many steps the user has made since


class UserProfile(NamedTuple):
    """The statistics of one user's visits. The defaults are those of a new user's first visit, just now."""

    visits: float = 1
    last_age: float = 0
    first_age: float = 0
    recent_visits: float = 1
    lasting_visits: float = 1
    repeat_share: float = 0


@dataclass(frozen=True)
class Purchases:
    """One entry for each liked item of each visit, in order of user, item and time. Each array is [entries].

    Without times, every line is an entry.
    """

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    ages: np.ndarray
    steps_back: np.ndarray
    visits: np.ndarray  # the number of the entry's visit
    visit_sizes: np.ndarray
    is_first: np.ndarray  # of its pair

    @staticmethod
    def of(lines: Lines, period_days: float) -> Purchases:
        """Merges the likings of one pair within one visit."""
        now, lines = lines.day_range()[1], lines.likings()
        keys, ages, slots = lines.pair_keys(), np.zeros(len(lines)), np.zeros(len(lines), np.int64)
        if lines.days is not None:
            ages = np.minimum((now - lines.days) / period_days, 90)  # beyond that, weights leave float32
            # A visit lasts a day, or less in a log so short that a day would be a large part of it.
            slots = (lines.days // min(1.0, period_days / 4)).astype(np.int64)
        order = np.lexsort((slots, keys))
        keys, slots = keys[order], slots[order]
        is_first = np.diff(keys, prepend=-1) != 0
        starts = np.flatnonzero(is_first | (np.diff(slots, prepend=0) != 0) | (lines.days is None))
        values = np.ones(len(lines)) if lines.values is None else lines.values[order].astype(np.float64)
        kept, slots = order[starts], slots[starts] - slots.min(initial=0)
        visit_keys = lines.rows[kept].astype(np.int64) * (slots.max(initial=0) + 1) + slots
        _, visits, sizes = np.unique(visit_keys, return_inverse=True, return_counts=True)
        values = np.add.reduceat(values, starts)
        steps = np.minimum.reduceat(lines.steps_back()[order], starts)
        rows, columns = lines.rows[kept], lines.columns[kept]
        return Purchases(rows, columns, values, ages[kept], steps, visits, sizes[visits], is_first[starts])


@dataclass(frozen=True)
class Profiles:
    """What a log says about each user, each item and each liked pair, as of its last line."""

    places: scipy.sparse.csr_matrix  # int64 [users, items]: 1 + each liked pair's row in `pairs`
    pairs: np.ndarray  # float32 [liked pairs, PairProfile]
    users: np.ndarray  # float32 [users, UserProfile]
    items: np.ndarray  # float32 [items, features]: popularity by recency and by sort of buyer, trends and ages
    trending: np.ndarray  # float32 [items]: the one of those that retrieves
    period_days: float

    @staticmethod
    def of(lines: Lines, period_days: float, exclude_seen: bool = False) -> Profiles:
        """Computes the profiles of all workers' lines.

        With `exclude_seen`, what trends is what people try for the first time, and not what its regulars buy again.
        """
        typical_total, group = lines.pairs().typical_total, lines.group
        purchases = Purchases.of(lines, period_days)
        rows, columns, ages = purchases.rows, purchases.columns, purchases.ages
        starts = np.flatnonzero(purchases.is_first)
        counts = np.diff(starts, append=len(rows))
        recent, lasting, smallness = np.exp2(-ages), np.exp2(-ages / 3), purchases.visit_sizes**-0.5

        # `pairs` and `users` list their columns in the order of `PairProfile` and `UserProfile`.
        summed = (recent, lasting, lasting * smallness, np.minimum(purchases.values / typical_total, 1e6))
        pairs = [counts, ages[starts + counts - 1], ages[starts], *(np.add.reduceat(each, starts) for each in summed)]
        pairs.append(purchases.steps_back[starts + counts - 1])

        def by_user(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(rows, values, lines.shape[0])

        # The entries of one visit have weights that add up to 1.
        once_a_visit = 1 / purchases.visit_sizes
        users = [
            by_user(once_a_visit).round(),
            *_age_range(rows, ages, lines.shape[0]),
            by_user(recent * once_a_visit),
            by_user(lasting * once_a_visit),
            by_user(~purchases.is_first) / np.maximum(by_user(None), 1),
        ]

        def gathered(array: np.ndarray) -> np.ndarray:
            return np.concatenate(group.all_gather(array))

        pair_rows, pair_columns = gathered(rows[starts]), gathered(columns[starts])
        offsets = np.searchsorted(pair_rows, np.arange(lines.shape[0] + 1))
        items = _item_profiles(purchases, lines)
        return Profiles(
            places=scipy.sparse.csr_matrix((np.arange(1, len(pair_rows) + 1), pair_columns, offsets), lines.shape),
            pairs=gathered(np.stack(pairs, 1, dtype=np.float32)),
            users=gathered(np.stack(users, 1, dtype=np.float32)[group.shard(lines.shape[0])]),
            items=items,
            trending=items[:, _TRENDING_AMONG_NEWCOMERS if exclude_seen else _TRENDING],
            period_days=period_days,
        )

    def take(self, rows: np.ndarray, columns: np.ndarray) -> Profiles:
        """Returns the profiles of these users and items, numbered by their places in `rows` and `columns`."""
        places, users = self.places[rows][:, columns], self.users[rows]
        return replace(self, places=places, users=users, items=self.items[columns], trending=self.trending[columns])


def _item_profiles(purchases: Purchases, lines: Lines) -> np.ndarray:
    """Returns float32 [items, features]. Popularities are relative to their mean, to suit a log of any size."""
    columns, ages, items = purchases.columns, purchases.ages, lines.shape[1]

    def by_item(values: np.ndarray | None) -> np.ndarray:
        return lines.group.all_reduce(np.bincount(columns, values, items).astype(np.float64))

    def popularity(periods: float, weights: np.ndarray | float = 1) -> np.ndarray:
        counts = by_item(np.exp2(-ages / periods) * weights)
        return counts / (counts.mean() or 1)

    def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return (above + _SMOOTHING) / (below + _SMOOTHING)

    overall = [popularity(periods) for periods in _POPULARITY_PERIODS]
    in_small_visits, among_newcomers = popularity(1, purchases.visit_sizes**-0.5), popularity(1, purchases.is_first)
    last_ages, first_ages = np.stack(lines.group.all_gather(np.array(_age_range(columns, ages, items))), 1)
    features = [
        *overall,
        # Trends: each popularity against the next slower one.
        *map(ratio, overall, overall[1:]),
        in_small_visits,
        ratio(in_small_visits, overall[2]),
        popularity(1 / 4, purchases.is_first),
        among_newcomers,
        ratio(among_newcomers, overall[2]),
        np.fmin.reduce(last_ages),
        np.minimum(np.fmax.reduce(first_ages), _OLDEST),
        # The share of repeat purchases.
        by_item(~purchases.is_first) / (by_item(None) + 1),
    ]
    return np.stack(features, 1, dtype=np.float32)


def _age_range(indices: np.ndarray, ages: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the least and the greatest age for each index, or NaN for one without any."""
    least, greatest = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(least, indices, ages)
    np.maximum.at(greatest, indices, ages)
    return np.where(least <= greatest, least, np.nan), np.where(least <= greatest, greatest, np.nan)


def item_neighbours(lines: Lines, period_days: float, threads: int | None) -> scipy.sparse.csr_matrix:
    """Finds each item's nearest neighbours, by the cosine of the baskets that they share.

    It returns float32 [items, items], with up to `NEIGHBOURS` cosines in each row. A basket is a visit, or all of a
    user's items. An item weighs less in an old basket and in a large one.
    """
    purchases = Purchases.of(lines, period_days)
    is_last = np.roll(purchases.is_first, -1)
    # The users' baskets are numbered first, and hold each item once, as of its newest purchase. The visits follow.
    baskets = np.concatenate([purchases.rows[is_last], lines.shape[0] + purchases.visits])
    columns, ages = (np.concatenate([array[is_last], array]) for array in (purchases.columns, purchases.ages))
    sizes = np.bincount(baskets)[baskets]
    weights = np.exp2(-ages / 2) / np.sqrt(sizes + 3) * (sizes <= _LARGEST_BASKET)
    shape = baskets.max(initial=0) + 1, lines.shape[1]
    matrix = scipy.sparse.csr_matrix((weights, (baskets, columns)), shape, np.float32)
    matrix.eliminate_zeros()
    return top_cosines(matrix, NEIGHBOURS, threads)


def item_followers(lines: Lines, period_days: float, threads: int | None) -> scipy.sparse.csr_matrix:
    """Finds the items that most often follow each item, as float32 [items, items]. Without times there are none.

    Each time that j comes d steps after i counts 0.75^(d - 1), and less in large steps and long ago. The sum is divided
    by 1 + the root of i's count, so that a common item does not drown out the user's others.
    """
    now, lines = lines.day_range()[1], lines.likings()
    if lines.days is None or not len(lines):
        return scipy.sparse.csr_matrix((lines.shape[1],) * 2, dtype=np.float32)
    # Steps are numbered in order of user and time, with a gap between users that no shift below crosses.
    back, counts = lines.steps_back(), np.zeros(lines.shape[0], np.int64)
    np.maximum.at(counts, lines.rows, back + 1 + _STEPS_AHEAD)
    steps = np.cumsum(counts)[lines.rows] - 1 - back
    sizes = np.bincount(steps)[steps]
    weights = (
        np.exp2(np.maximum((lines.days - now) / period_days / FOLLOWING_HALF_LIFE, -30))
        / np.sqrt(sizes)
        * (sizes <= _LARGEST_BASKET)
    )
    had = scipy.sparse.csr_matrix((weights, (steps, lines.columns)), (counts.sum(), lines.shape[1]), np.float32)
    had.eliminate_zeros()
    decay = _STEP_DECAY ** np.arange(_STEPS_AHEAD)
    shifts = np.arange(1, _STEPS_AHEAD + 1)
    around = scipy.sparse.diags(
        [*decay, *_BACKWARD * decay], [*shifts, *-shifts], (counts.sum(),) * 2, "csr", np.float32
    )
    norms = np.sqrt(np.bincount(had.indices, had.data**2, had.shape[1]))
    return _top_products(had, around @ had, norms, np.ones_like(norms), NEIGHBOURS, threads)


def top_cosines(baskets: scipy.sparse.csr_matrix, count: int, threads: int | None) -> scipy.sparse.csr_matrix:
    """Keeps, for each column of `baskets`, [baskets, items], the `count` others with the largest shrunk cosine."""
    norms = np.sqrt(np.bincount(baskets.indices, baskets.data**2, baskets.shape[1]))
    return _top_products(baskets, baskets, norms, norms, count, threads)


def _top_products(
    left: scipy.sparse.csr_matrix,
    right: scipy.sparse.csr_matrix,
    left_norms: np.ndarray,
    right_norms: np.ndarray,
    count: int,
    threads: int | None,
) -> scipy.sparse.csr_matrix:
    """Keeps, for each column i of `left`, the `count` other columns j of `right` with the largest xᵢ·yⱼ / (aᵢbⱼ + s).

    a and b are the norms. SciPy's sparse product would hold all pairs of items at once.
    """
    items = left.shape[1]
    best, cosines = np.zeros((items, count), np.int32), np.zeros((items, count), np.float32)
    sides = [(one.indptr.astype(np.int64), one.indices.astype(np.int32), one.data) for one in (left.T.tocsr(), right)]
    arguments = *sides[0], *sides[1], left_norms, right_norms, best, cosines
    map_on_threads(lambda some: _top_cosines(some, *arguments), np.array_split(np.arange(items), _TASKS), threads)
    found = cosines > 0
    return scipy.sparse.csr_matrix((cosines[found], best[found], np.append(0, found.sum(1).cumsum())), (items, items))


@numba.njit(cache=True, nogil=True)
def _top_cosines(
    items: np.ndarray,  # int64 [batch]
    item_offsets: np.ndarray,  # with the next two, the matrix of [items, baskets]
    item_baskets: np.ndarray,
    item_weights: np.ndarray,
    basket_offsets: np.ndarray,  # with the next two, the matrix of [baskets, items]
    basket_items: np.ndarray,
    basket_weights: np.ndarray,
    norms: np.ndarray,  # float64 [items]
    other_norms: np.ndarray,
    best: np.ndarray,  # int32 [items, count], written
    cosines: np.ndarray,  # float32 [items, count]: zeros, written from the largest down
) -> None:
    """Computes one row of the sparse product at a time, and keeps its best in an insertion sort."""
    # `touched` lists the nonzero places of `products`, so that a row costs its entries and not the whole catalogue.
    products, touched = np.zeros(len(norms)), np.zeros(len(norms), np.int32)
    for item in items:
        count = 0
        for entry in range(item_offsets[item], item_offsets[item + 1]):
            basket, weight = item_baskets[entry], np.float64(item_weights[entry])
            for other_entry in range(basket_offsets[basket], basket_offsets[basket + 1]):
                other = basket_items[other_entry]
                if products[other] == 0:
                    touched[count] = other
                    count += 1
                products[other] += weight * basket_weights[other_entry]
        for other in touched[:count]:
            cosine = products[other] / (norms[item] * other_norms[other] + _SHRINKAGE)
            products[other] = 0
            place = best.shape[1] - 1
            if other == item or cosine <= cosines[item, place]:
                continue
            while place and cosine > cosines[item, place - 1]:
                best[item, place], cosines[item, place] = best[item, place - 1], cosines[item, place - 1]
                place -= 1
            best[item, place], cosines[item, place] = other, cosine
