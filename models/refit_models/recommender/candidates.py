"""The training data of the second stage.

A log is divided into a past and a future, several times over. In each such *fold*, retrievers that know only the past
find candidates for some users, and the future says which of those the users then took.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse
import tensorflow as tf

from refit_models.recommender.interactions import Lines
from refit_models.recommender.model import CANDIDATES, SequenceModel
from refit_models.recommender.retrievers import Blend, Profiles
from refit_models.recommender.signals import Retrieval, Signals, list_coordinates
from refit_models.recommender.tensor_ops import RequestLog, frozen, mask_out, padded_width, top_items
from refit_models.recommender.top_k import NO_ITEM, find_hits, lists_at_once, user_metrics

_LEAST_PAST = 0.2  # of the lines; a shorter past is too unlike the one that is served
_RANDOM_PARTS = 16

TOP = 10
_FROM_EACH_RETRIEVER = 25


def split_into_folds(
    lines: Lines, horizon_days: float | None, repeats: bool, seed: int
) -> Iterator[tuple[Lines, Lines]]:
    """Yields the past and the future of each fold, newest first.

    With a horizon, the futures are periods of that length, from the newest back. Without one, random parts stand for
    the periods: of the lines if `repeats` are wanted, and otherwise of the pairs. There too no past holds a newer
    future. If it did, a ranker could learn which pairs occur in no future, and so look good on the newest folds while
    it buries the pairs that are still to come.
    """
    if horizon_days is None or lines.days is None:
        units = np.arange(len(lines)) if repeats else np.unique(lines.pair_keys(), return_inverse=True)[1]
        periods = np.random.default_rng(seed).integers(_RANDOM_PARTS, size=len(lines))[units]
    else:
        periods = (lines.day_range()[1] - lines.days) // horizon_days
    for period in np.unique(periods):
        past = periods > period
        # The newest fold is kept however short its past, since there would otherwise be none.
        if past.mean() < _LEAST_PAST and (period or not past.any()):
            return
        yield lines.take(past), lines.take(periods == period)


@dataclass(frozen=True)
class Candidates:
    """A list of candidate items for each user, with their features and labels. Some places may be empty."""

    features: np.ndarray  # float32 [users, length, features]
    filled: np.ndarray  # bool [users, length]
    hits: np.ndarray  # bool [users, length]
    relevant_counts: np.ndarray  # int [users]

    @staticmethod
    def concatenate(parts: Sequence[Candidates]) -> Candidates:
        return Candidates(
            *(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True))
        )

    def ndcg(self, scores: np.ndarray) -> np.ndarray:
        """Returns each user's NDCG@10 in the order that `scores`, [users, length], gives."""
        costs, top = np.where(self.filled, -scores, np.inf), min(TOP, scores.shape[1])
        best = np.argpartition(costs, top - 1, axis=1)[:, :top]
        best = np.take_along_axis(best, np.argsort(np.take_along_axis(costs, best, axis=1), axis=1), axis=1)
        return user_metrics(np.take_along_axis(self.hits, best, axis=1), self.relevant_counts)["ndcg"]

    def blended_ndcg(self, blend: Blend) -> np.ndarray:
        """Of a `Fold.pool`: each user's NDCG@10 under a blend."""
        return self.ndcg(self.features @ np.array(blend, np.float32))


@dataclass(frozen=True)
class Fold:
    """The retrievers as a fold's past left them, and the items that its users like in its future."""

    profiles: Profiles
    neighbours: scipy.sparse.csr_matrix
    followers: scipy.sparse.csr_matrix
    user_factors: np.ndarray  # float32 [users, rank]
    item_factors: np.ndarray  # float32 [items, rank]
    left_out: scipy.sparse.csr_matrix  # bool [users, items]
    relevant: scipy.sparse.csr_matrix  # bool [users, items]
    banned: np.ndarray  # bool [items]
    starts: Lines
    """Of the future: how the visits begin of the users whom the past lacks."""
    sequence: SequenceModel | None = None
    _candidates: dict[Blend, Candidates] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.user_factors)

    def take(self, users: np.ndarray) -> Fold:
        """Returns the fold of only these users."""
        return replace(
            self,
            profiles=self.profiles.take(users, np.arange(len(self.banned))),
            starts=self.starts.of_users(users),
            **{name: getattr(self, name)[users] for name in ("user_factors", "left_out", "relevant")},
        )

    def candidates(self, blend: Blend) -> Candidates:
        """Returns the blend's best items, with all their features. They are cached between choosing and fitting."""
        if blend not in self._candidates:
            batches = self._batches(blend, [(blend, CANDIDATES)])
            self._candidates[blend] = Candidates.concatenate(list(batches))
        return self._candidates[blend]

    @functools.cached_property
    def pool(self) -> Candidates:
        """The items that any blend is likely to put first, with the retrievers' scores as their features.

        A blend is then judged by one product with those features, and need not score the catalogue again.
        """
        sources = [(Blend(), 2 * _FROM_EACH_RETRIEVER), (Blend(history=0), 2 * _FROM_EACH_RETRIEVER)]
        sources += [
            (Blend.only(name), _FROM_EACH_RETRIEVER) for name in Blend._fields if name != "sequence" or self.sequence
        ]
        return Candidates.concatenate(list(self._batches(None, sources)))

    def _batches(self, blend: Blend | None, sources: list[tuple[Blend, int]]) -> Iterator[Candidates]:
        """Yields the candidates of a few users at a time, with the features of a `blend`, or else just its parts.

        Each list holds, once each, the best items of every source: a blend, and how many items to take from it.
        """
        signals = Signals(
            self.profiles, self.neighbours, self.followers, None if blend and not blend.sequence else self.sequence
        )
        width = padded_width(len(self.banned))
        factors, starts = frozen(self.item_factors, width), RequestLog.of(self.starts, is_fresh=True)
        norms = frozen(np.linalg.norm(self.item_factors, axis=1), width)
        mask = frozen(np.where(self.banned, -np.inf, 0).astype(np.float32), width, -np.inf)

        def best(found: Retrieval, left_out: np.ndarray, source: Blend, count: int) -> np.ndarray:
            scores, columns = top_items(mask_out(signals.blended(found, source, mask), left_out), min(count, width))
            return np.where(scores > -np.inf, columns, NO_ITEM)

        for start in range(0, len(self), lists_at_once(width)):
            rows = np.arange(start, min(start + lists_at_once(width), len(self)))
            vectors, relevant = tf.constant(self.user_factors[rows]), self.relevant[rows]
            log = RequestLog(*map(tf.constant, starts.of_lists(slice(start, start + len(rows)))))
            found = signals.retrieve(tf.constant(rows), log, vectors, tf.matmul(vectors, factors, transpose_b=True))
            left_out = np.stack(self.left_out[rows].nonzero(), axis=1).astype(np.int64)
            columns = np.sort(np.concatenate([best(found, left_out, *source) for source in sources], axis=1))
            # An item that several sources found keeps one place.
            columns[np.diff(columns, prepend=NO_ITEM) == 0] = NO_ITEM
            lists, items = tf.range(len(rows), dtype=tf.int64), tf.constant(columns.clip(0))
            if blend:
                features = signals.features(found, factors, norms, lists, items, blend)
            else:
                at = list_coordinates(lists, items)
                parts = signals.parts(found, at, tf.gather_nd(found.products, at), signals.pair_profiles(found, at))
                features = tf.stack(parts, axis=1)
            features = features.numpy().reshape(*columns.shape, -1)
            yield Candidates(features, columns != NO_ITEM, find_hits(columns, relevant), np.diff(relevant.indptr))
