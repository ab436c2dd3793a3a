"""Lists of the best items from the whole catalogue, and the ranking metrics of such lists, in NumPy.

A list is a row of item numbers, best first. The search, the baselines and the Evaluator all judge lists here.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import scipy.sparse

from refit_models.recommender.config import RecommenderConfig

_MAX_SCORES_AT_ONCE = 1 << 22
_SMALLEST_GROUP = 8
NO_ITEM = -1  # fills a list when too few items are left


def lists_at_once(items: int) -> int:
    """Returns how many lists to score in one batch.

    They are few enough that their scores for the whole catalogue fit in memory, and enough to share one pass over it.
    """
    return max(_MAX_SCORES_AT_ONCE // items, 16)


def top_columns(
    scores: Callable[[slice], np.ndarray], left_out: scipy.sparse.csr_matrix, banned: np.ndarray, top: int
) -> np.ndarray:
    """Returns each user's best items, [users, top], without that user's `left_out` and the `banned` ones.

    `scores` makes a new array of [users, items] for a slice of the users. `left_out` is [users, items], and `banned` is
    bool [items].
    """
    users, items = left_out.shape
    result = np.full((users, top), NO_ITEM)
    length = min(top, items)
    batch_size = lists_at_once(items)
    for start in range(0, users, batch_size):
        batch = slice(start, min(start + batch_size, users))
        costs = -scores(batch)  # [batch, items]; NumPy sorts upwards
        costs[left_out[batch].nonzero()] = np.inf
        costs[:, banned] = np.inf
        # [batch, length], first in the order of the items, so that the stable sort breaks ties by that.
        best = np.sort(_lowest(costs, length))
        order = np.argsort(np.take_along_axis(costs, best, axis=1), kind="stable")
        best = np.take_along_axis(best, order, axis=1)
        allowed = np.take_along_axis(costs, best, axis=1) < np.inf
        result[batch, :length] = np.where(allowed, best, NO_ITEM)
    return result


def _lowest(costs: np.ndarray, count: int) -> np.ndarray:
    """Returns the places of each row's lowest costs, [users, count], in any order.

    Partitioning is slow and a minimum is fast, so long rows are first narrowed to the groups with the lowest minima.
    """
    users, items = costs.shape
    # This size makes the two partitions equally long: items / size minima, and count · size members.
    size = int((items / count) ** 0.5)
    if size < _SMALLEST_GROUP:
        return np.argpartition(costs, count - 1, axis=1)[:, :count]
    groups = items // size  # group g holds every item i < groups · size with i % groups = g
    minima = costs[:, : groups * size].reshape(users, size, groups).min(axis=1)
    best_groups = np.argpartition(minima, count - 1, axis=1)[:, :count, None]
    members = (best_groups + groups * np.arange(size)).reshape(users, -1)
    places = np.concatenate([members, np.tile(np.arange(groups * size, items), (users, 1))], axis=1)
    best = np.argpartition(np.take_along_axis(costs, places, axis=1), count - 1, axis=1)[:, :count]
    return np.take_along_axis(places, best, axis=1)


def most_popular(popularity: np.ndarray, left_out: scipy.sparse.csr_matrix, banned: np.ndarray, top: int) -> np.ndarray:
    """Returns what `top_columns` would if every user scored items by `popularity`.

    It looks only as far down the order as the longest history needs.
    """
    longest_history = np.diff(left_out.indptr).max(initial=0)
    candidates = np.lexsort((-popularity, banned))[: top + longest_history]  # most popular first, banned last
    falling_scores = -np.arange(len(candidates), dtype=float)

    def scores(batch: slice) -> np.ndarray:
        return np.tile(falling_scores, (batch.stop - batch.start, 1))

    best = top_columns(scores, left_out[:, candidates], banned[candidates], top)
    return np.where(best == NO_ITEM, NO_ITEM, candidates[best])


def without_points(ids: Sequence[str]) -> pd.Index:
    """Returns the ids as a list of them is matched: 12.0 names the item 12."""
    return pd.Index([one.removesuffix(".0") for one in ids], dtype=object)


def banned_mask(ids: Sequence[str], config: RecommenderConfig) -> np.ndarray:
    """Returns bool [ids]: which items the job's `never_recommend` and `only_recommend` rule out."""
    items = without_points(ids)
    banned = items.isin(without_points(config.never_recommend))
    return banned if config.only_recommend is None else banned | ~items.isin(without_points(config.only_recommend))


def relevant_items(
    liked: scipy.sparse.csr_matrix, left_out: scipy.sparse.csr_matrix, banned: np.ndarray
) -> scipy.sparse.csr_matrix:
    """Returns bool [users, items]: the `liked` items that could be recommended."""
    allowed = liked.multiply(~banned).tocsr()
    # On booleans, `a > b` is `a and not b`. The comparison also drops the stored zeros.
    return allowed > left_out


def find_hits(ranked: np.ndarray, relevant: scipy.sparse.csr_matrix) -> np.ndarray:
    """Returns bool [users, top]: whether each place of `ranked` holds one of that user's `relevant` items."""
    # A pair is compared as one number: user · items + item.
    item_count = relevant.shape[1]
    users, items = relevant.nonzero()
    relevant_pairs = users.astype(np.int64) * item_count + items
    ranked_pairs = np.arange(len(ranked))[:, None] * item_count + ranked
    return np.isin(ranked_pairs, relevant_pairs) & (ranked != NO_ITEM)


def user_metrics(hits: np.ndarray, relevant_counts: np.ndarray) -> dict[str, np.ndarray]:
    """Returns each user's NDCG, recall and mean average precision, [users], from `hits` of [users, k].

    For a user with n ≥ 1 relevant items, and hᵢ = 1 for a hit at place i:

        ndcg   = Σ hᵢ / log₂(i + 1), over that sum for min(n, k) hits in a row
        recall = Σ hᵢ / n
        map    = Σ hᵢ · (precision at i) / min(n, k)
    """
    places = np.arange(1, hits.shape[1] + 1)
    discounts = 1 / np.log2(places + 1)
    reachable = np.minimum(relevant_counts, hits.shape[1])  # [users]: the most hits that a list could have
    return {
        "ndcg": hits @ discounts / np.cumsum(discounts)[reachable - 1],
        "recall": hits.sum(axis=1) / relevant_counts,
        "map": (hits * hits.cumsum(axis=1) / places).sum(axis=1) / reachable,
    }
