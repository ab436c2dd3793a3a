"""Divides a log into a past to retrieve from and a future to rank for, several times over.

What the second stage learns from: the candidates that a past gives some users, and which of them they then took.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse
import tensorflow as tf

from refit_models.recommender.interactions import Lines
from refit_models.recommender.model import CANDIDATES
from refit_models.recommender.retrievers import Blend, Profiles
from refit_models.recommender.signals import Retrieval, Signals, list_coordinates
from refit_models.recommender.tensor_ops import Log, frozen, mask_out, padded_width, top_items
from refit_models.recommender.top_k import NO_ITEM, find_hits, lists_at_once, user_metrics

_LEAST_PAST = 0.2  # of the lines; a shorter past is too unlike the one that is served
_RANDOM_PARTS = 16


def folds(lines: Lines, horizon_days: float | None, repeats: bool, seed: int) -> Iterator[tuple[Lines, Lines]]:
    """With a horizon, the futures are stretches of that length, from the newest back.

    Without one, random parts stand for the stretches: of the lines if `repeats` are wanted, and otherwise of the pairs.
    There too no past holds a newer future. If it did, a ranker could learn which pairs occur in no future, and so look
    good on the newest folds while it buries the pairs that are still to come.
    """
    if horizon_days is None or lines.days is None:
        units = np.arange(len(lines)) if repeats else np.unique(lines.pair_keys(), return_inverse=True)[1]
        stretches = np.random.default_rng(seed).integers(_RANDOM_PARTS, size=len(lines))[units]
    else:
        stretches = (lines.day_range()[1] - lines.days) // horizon_days
    for stretch in np.unique(stretches):
        past = stretches > stretch
        if past.mean() < _LEAST_PAST and (stretch or not past.any()):
            return
        yield lines.take(past), lines.take(stretches == stretch)


TOP = 10
_FROM_EACH_RETRIEVER = 25


@dataclass(frozen=True)
class Candidates:
    """Lists of one length, some of whose places may be empty."""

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
        """[users]: NDCG@10 of the order that `scores`, [users, length], gives."""
        costs, top = np.where(self.filled, -scores, np.inf), min(TOP, scores.shape[1])
        best = np.argpartition(costs, top - 1, axis=1)[:, :top]
        best = np.take_along_axis(best, np.argsort(np.take_along_axis(costs, best, axis=1), axis=1), axis=1)
        return user_metrics(np.take_along_axis(self.hits, best, axis=1), self.relevant_counts)["ndcg"]


@dataclass(frozen=True)
class Snapshot:
    """The retrievers as a fold's past left them, for users who like something in its future."""

    profiles: Profiles
    neighbours: scipy.sparse.csr_matrix
    user_factors: np.ndarray  # float32 [users, rank]
    item_factors: np.ndarray  # float32 [items, rank]
    left_out: scipy.sparse.csr_matrix  # bool [users, items]
    relevant: scipy.sparse.csr_matrix  # bool [users, items]
    banned: np.ndarray  # bool [items]
    _candidates: dict[Blend, Candidates] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.user_factors)

    def take(self, users: np.ndarray) -> Snapshot:
        profiles = self.profiles.take(users, np.arange(len(self.banned)))
        matrices = self.left_out[users], self.relevant[users]
        return Snapshot(profiles, self.neighbours, self.user_factors[users], self.item_factors, *matrices, self.banned)

    def candidates(self, blend: Blend) -> Candidates:
        """The blend's best items, with all their features."""
        if blend not in self._candidates:
            batches = self._batches(blend, [(blend, CANDIDATES)], slice(None))
            self._candidates[blend] = Candidates.concatenate(list(batches))
        return self._candidates[blend]

    def pool(self) -> Candidates:
        """The items that any blend is likely to put first, with the retrievers' scores as their features."""
        sources = [(Blend(), 2 * _FROM_EACH_RETRIEVER), (Blend(history=0), 2 * _FROM_EACH_RETRIEVER)]
        sources += [(Blend.only(name), _FROM_EACH_RETRIEVER) for name in Blend._fields]
        return Candidates.concatenate(list(self._batches(Blend(), sources, slice(1, 1 + len(Blend._fields)))))

    def _batches(self, blend: Blend, sources: list[tuple[Blend, int]], kept_features: slice) -> Iterator[Candidates]:
        """Each list holds, once each, the best items of every source: a blend, and how many to take from it."""
        signals, width = Signals(self.profiles, self.neighbours), padded_width(len(self.banned))
        factors = frozen(self.item_factors, width)
        mask = frozen(np.where(self.banned, -np.inf, 0).astype(np.float32), width, -np.inf)

        def best(found: Retrieval, left_out: np.ndarray, source: Blend, count: int) -> np.ndarray:
            scores, columns = top_items(mask_out(signals.blended(found, source, mask), left_out), min(count, width))
            return np.where(scores > -np.inf, columns, NO_ITEM)

        for start in range(0, len(self), lists_at_once(width)):
            rows = np.arange(start, min(start + lists_at_once(width), len(self)))
            vectors, relevant = tf.constant(self.user_factors[rows]), self.relevant[rows]
            found = signals.retrieve(
                tf.constant(rows), Log.empty(), vectors, tf.matmul(vectors, factors, transpose_b=True)
            )
            left_out = np.stack(self.left_out[rows].nonzero(), axis=1).astype(np.int64)
            columns = np.sort(np.concatenate([best(found, left_out, *source) for source in sources], axis=1))
            columns[np.diff(columns, prepend=NO_ITEM) == 0] = NO_ITEM
            features = signals.features(found, factors, list_coordinates(tf.constant(columns.clip(0))), blend)
            features = features[:, kept_features].numpy().reshape(*columns.shape, -1)
            yield Candidates(features, columns != NO_ITEM, find_hits(columns, relevant), np.diff(relevant.indptr))
