"""Top items from the whole catalogue, and each user's metrics for such a list."""

from collections.abc import Callable

import numpy as np
import scipy.sparse

CELLS = 1 << 22  # scores held at a time
NOTHING = -1  # fills a list when too few items are left


def top_columns(
    scores: Callable[[slice], np.ndarray], left_out: scipy.sparse.csr_matrix, banned: np.ndarray, top: int
) -> np.ndarray:
    """[users, top] items, best first, less each user's `left_out` and the `banned` mask.

    `scores` makes a new [users, items] array for a slice of the users.
    """
    users, items = left_out.shape
    result, count, step = np.full((users, top), NOTHING), min(top, items), max(CELLS // items, 1)
    for start in range(0, users, step):
        part = slice(start, min(start + step, users))
        costs = -scores(part)
        costs[left_out[part].nonzero()] = costs[:, banned] = np.inf
        best = np.sort(np.argpartition(costs, count - 1, axis=1)[:, :count])
        best = np.take_along_axis(best, np.argsort(np.take_along_axis(costs, best, 1), kind="stable"), 1)
        result[part, :count] = np.where(np.take_along_axis(costs, best, 1) < np.inf, best, NOTHING)
    return result


def most_popular(popularity: np.ndarray, left_out: scipy.sparse.csr_matrix, banned: np.ndarray, top: int) -> np.ndarray:
    """As `top_columns` with the same scores for every user. It looks only as far down as the longest history needs."""
    head = np.lexsort((-popularity, banned))[: top + np.diff(left_out.indptr).max(initial=0)]
    scores = -np.arange(len(head), dtype=float)
    best = top_columns(lambda part: np.tile(scores, (part.stop - part.start, 1)), left_out[:, head], banned[head], top)
    return np.where(best == NOTHING, NOTHING, head[best])


def find_hits(ranked: np.ndarray, relevant: scipy.sparse.csr_matrix) -> np.ndarray:
    """Whether each place of each user's list holds one of that user's relevant items."""
    users, items = relevant.nonzero()
    keys = np.arange(len(ranked))[:, None] * relevant.shape[1] + ranked
    return np.isin(keys, users.astype(np.int64) * relevant.shape[1] + items) & (ranked != NOTHING)


def user_metrics(hits: np.ndarray, relevant_counts: np.ndarray) -> dict[str, np.ndarray]:
    """For lists of k places and users with n ≥ 1 relevant items, with hᵢ = 1 for a hit at place i:

    ndcg = Σ hᵢ / log₂(i + 1), over that sum for min(n, k) hits in a row; recall = Σ hᵢ / n;
    map = Σ hᵢ · (precision at i) / min(n, k).
    """
    places = np.arange(1, hits.shape[1] + 1)
    discounts, reachable = 1 / np.log2(places + 1), np.minimum(relevant_counts, hits.shape[1])
    return {
        "ndcg": hits @ discounts / np.cumsum(discounts)[reachable - 1],
        "recall": hits.sum(axis=1) / relevant_counts,
        "map": (hits * hits.cumsum(axis=1) / places).sum(axis=1) / reachable,
    }
