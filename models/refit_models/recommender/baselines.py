"""The lists that a recommender has to beat: what sells, and what each user has bought most."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from refit_models.recommender.interactions import Interactions, Lines
from refit_models.recommender.top_k import NO_ITEM, find_hits, most_popular, relevant_items, user_metrics

_HALF_LIFE_SHARES = 2.0 ** -np.arange(1, 9)  # of the log's length
_MAX_USERS = 3000


@dataclass(frozen=True)
class Baseline:
    """A recommender without a model: the popular items, perhaps after the user's own."""

    half_life_days: float | None = None
    """Of a pair's weight in the items' popularity."""
    weighted: bool = False
    """Whether the pairs' own weights count, which `data.half_life` gives them."""
    most_bought: bool = False
    """Whether the user's own items come first, by their number of lines."""

    def popularity(self, pairs: Interactions) -> np.ndarray:
        """Returns each item's popularity under this baseline's weights, float32 [items]."""
        pairs = pairs.normalized() if self.weighted else replace(pairs, weights=np.ones_like(pairs.weights))
        return pairs.decayed(self.half_life_days).popularity()

    def lists(
        self,
        popularity: np.ndarray,
        counts: scipy.sparse.csr_matrix,
        left_out: scipy.sparse.csr_matrix,
        banned: np.ndarray,
        top: int,
    ) -> np.ndarray:
        """Returns each user's items, [users, top]. `counts`, from `line_counts`, and `left_out` are [users, items]."""
        if not self.most_bought:
            return most_popular(popularity, left_out, banned, top)
        own = counts.multiply(relevant_items(counts > 0, left_out, banned)).tocoo()
        # By user, then by the number of lines, with popularity breaking ties.
        order = np.lexsort((-popularity[own.col], -own.data, own.row))
        users, items = own.row[order], own.col[order]
        places = np.arange(len(users)) - np.searchsorted(users, users)
        users, items, places = (array[places < top] for array in (users, items, places))
        first = np.full((counts.shape[0], top), NO_ITEM)
        first[users, places] = items
        listed = scipy.sparse.csr_matrix((np.ones(len(users), bool), (users, items)), counts.shape)
        both = np.concatenate([first, most_popular(popularity, left_out + listed, banned, top)], axis=1)
        # Empty places move to the end, so that popular items fill what the user's own leave.
        return np.take_along_axis(both, np.argsort(both == NO_ITEM, axis=1, kind="stable")[:, :top], axis=1)


def line_counts(lines: Lines) -> scipy.sparse.csr_matrix:
    """Counts the lines of each liked pair, as a matrix of [users, items]."""
    liked = lines.likings()
    return scipy.sparse.csr_matrix((np.ones(len(liked), np.float32), (liked.rows, liked.columns)), lines.shape)


def best_baseline(train: Lines, validation: Lines, exclude_seen: bool, banned: np.ndarray, top: int) -> Baseline:
    """Chooses the baseline with the best NDCG on `validation`: first its half-life, then whether own items come first.

    Without a user to judge by, popularity has no half-life.
    """
    pairs = train.pairs(dated=True)
    left_out = pairs.seen * exclude_seen
    relevant = relevant_items(validation.pairs().liked, left_out, banned)
    users = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(relevant.indptr)))[:_MAX_USERS]
    if not (len(users) and len(train)):
        return Baseline(most_bought=not exclude_seen)
    counts, left_out, relevant = line_counts(train)[users], left_out[users], relevant[users]

    def ndcg(baseline: Baseline) -> float:
        ranked = baseline.lists(baseline.popularity(pairs), counts, left_out, banned, top)
        return float(user_metrics(find_hits(ranked, relevant), np.diff(relevant.indptr))["ndcg"].mean())

    first, last = train.day_range()
    half_lives = (_HALF_LIFE_SHARES * (last - first)).tolist() if first < last else []
    weighted = [Baseline(weighted=True)] if np.any(pairs.weights != 1) else []
    best = max([*map(Baseline, half_lives), *weighted, Baseline()], key=ndcg)
    if exclude_seen:
        return best
    own = replace(best, most_bought=True)
    # A validation split by pair holds no repeat, and so cannot speak against the user's own items.
    return max(best, own, key=ndcg) if relevant.multiply(counts).nnz else own
