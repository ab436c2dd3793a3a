"""Each item's nearest neighbours, by the cosine of the visits and the users that they share."""

import numba
import numpy as np
import scipy.sparse

from refit_models.recommender.lines import Lines
from refit_models.recommender.profiles import Purchases
from refit_models.wals.solver.sweep import map_on_threads

NEIGHBOURS = 50
_SHRINKAGE = 1.0  # added to the product of the norms, so that two rare items are not alike by one coincidence
_LARGEST_BASKET = 3000  # a basket costs the square of its size, and a huge one says little
_TASKS = 64


def item_neighbours(lines: Lines, period_days: float, threads: int | None) -> scipy.sparse.csr_matrix:
    """float32 [items, items], with up to `NEIGHBOURS` cosines in each row.

    A basket is a visit, or all of a user's items. An item weighs less in an old basket and in a large one.
    """
    purchases = Purchases.of(lines, period_days)
    is_last = np.roll(purchases.is_first, -1)
    baskets = np.concatenate([purchases.rows[is_last], lines.shape[0] + purchases.visits])
    columns, ages = (np.concatenate([array[is_last], array]) for array in (purchases.columns, purchases.ages))
    sizes = np.bincount(baskets)[baskets]
    weights = np.exp2(-ages / 2) / np.sqrt(sizes + 3) * (sizes <= _LARGEST_BASKET)
    shape = baskets.max(initial=0) + 1, lines.shape[1]
    matrix = scipy.sparse.csr_matrix((weights, (baskets, columns)), shape, np.float32)
    matrix.eliminate_zeros()
    return top_cosines(matrix, NEIGHBOURS, threads)


def top_cosines(baskets: scipy.sparse.csr_matrix, count: int, threads: int | None) -> scipy.sparse.csr_matrix:
    """For each column of `baskets`, [baskets, items], the `count` others with the largest xᵢ·xⱼ / (‖xᵢ‖‖xⱼ‖ + s)."""
    by_item, items = baskets.T.tocsr(), baskets.shape[1]
    norms = np.sqrt(np.bincount(baskets.indices, baskets.data**2, items))
    best, cosines = np.zeros((items, count), np.int32), np.zeros((items, count), np.float32)
    sides = [(side.indptr.astype(np.int64), side.indices.astype(np.int32), side.data) for side in (by_item, baskets)]
    tasks = np.array_split(np.arange(items), _TASKS)
    map_on_threads(lambda some: _top_cosines(some, *sides[0], *sides[1], norms, best, cosines), tasks, threads)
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
    best: np.ndarray,  # int32 [items, count], written
    cosines: np.ndarray,  # float32 [items, count]: zeros, written from the largest down
) -> None:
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
            cosine = products[other] / (norms[item] * norms[other] + _SHRINKAGE)
            products[other] = 0
            place = best.shape[1] - 1
            if other == item or cosine <= cosines[item, place]:
                continue
            while place and cosine > cosines[item, place - 1]:
                best[item, place], cosines[item, place] = best[item, place - 1], cosines[item, place - 1]
                place -= 1
            best[item, place], cosines[item, place] = other, cosine
