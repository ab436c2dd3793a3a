"""The retrievers' scores and the ranker's features, as TensorFlow ops.

Training and serving both run these ops, so the ranker is served the very features that it learned from.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse
import tensorflow as tf

from refit_models.recommender.model import SequenceModel
from refit_models.recommender.retrievers import FOLLOWING_HALF_LIFE, Blend, PairProfile, Profiles, UserProfile
from refit_models.recommender.sequence import SequenceModule
from refit_models.recommender.tensor_ops import RequestLog, entries_of, frozen, frozen_offsets, padded_width

_NEVER_HAD = PairProfile(0, np.nan, np.nan, 0, 0, 0, 0, np.nan)
_QUERY_HALF_LIFE = 2.0  # periods, of the weight with which a user's item calls up its neighbours
_STEP_DECAY = 0.6  # for each step back, of the weight with which it calls up its followers
_TEMPERATURE = 8.0  # the sequence model's chances fall off far faster than the other retrievers' scores


class Retrieval(NamedTuple):
    """What the retrievers make of a batch of users. An entry is an item that one of them likes."""

    vectors: tf.Tensor  # [lists, rank]
    users: tf.Tensor  # [lists, UserProfile + 2]: also the number of entries, and their weight
    coordinates: tf.Tensor  # int64 [entries, 2]: the list and the item
    pairs: tf.Tensor  # [entries, PairProfile]
    products: tf.Tensor  # [lists, width]: WALS's scores
    neighbours: tf.Tensor  # [lists, width]: the weighted cosines with the user's items, summed
    followers: tf.Tensor  # [lists, width]: the same, of what follows those items
    maxima: tf.Tensor  # [lists, 3]: of those three
    sequence: tf.Tensor | None = None  # [lists, width]: a root of each item's chance of coming next, over the best's

    @property
    def has_entries(self) -> tf.Tensor:
        return self.users[:, -2] > 0


class Signals(tf.Module):
    """Holds the profiles, neighbours and followers in a graph, and scores items by them.

    `retrieve` comes first. From its result, `blended` scores the whole catalogue, and `features` describes some
    candidates.
    """

    def __init__(
        self,
        profiles: Profiles,
        neighbours: scipy.sparse.csr_matrix,
        followers: scipy.sparse.csr_matrix,
        sequence: SequenceModel | None,
    ) -> None:
        super().__init__()
        users, self._items = profiles.places.shape
        self._width = width = padded_width(self._items)
        self.history_offsets = frozen_offsets(profiles.places.indptr, users + 1)
        self.history_columns = frozen(profiles.places.indices.astype(np.int32))
        self.pairs = frozen(profiles.pairs[profiles.places.data - 1])
        self.users, self.items = frozen(profiles.users, users + 1), frozen(profiles.items, width)
        self.trending = frozen(profiles.trending / (profiles.trending.max() or np.float32(1)), width)
        self.neighbours, self.cosines = (frozen(table, width) for table in _padded_rows(neighbours))
        self.followers, self.strengths = (frozen(table, width) for table in _padded_rows(followers))
        self.sequence = SequenceModule(sequence) if sequence else None
        self._period_days = profiles.period_days

    def retrieve(self, rows: tf.Tensor, log: RequestLog, vectors: tf.Tensor, products: tf.Tensor) -> Retrieval:
        """Runs the retrievers for the users `rows`, [lists], given their factors and WALS's scores.

        The likings of `log` are one more visit, just now: if they are fresh, or if the user has no stored history.
        """
        count = tf.size(rows, tf.int64)
        lists, places = entries_of(self.history_offsets, rows)
        is_new = tf.gather(self.history_offsets, rows) == tf.gather(self.history_offsets, rows + 1)
        counts = (tf.gather(is_new, log.lists) | log.is_fresh) & (log.totals > 0) & (log.columns < self._items)
        visit = RequestLog(*(tf.gather(field, tf.where(counts)[:, 0]) for field in log))
        stored = lists, tf.cast(tf.gather(self.history_columns, places), tf.int64), tf.gather(self.pairs, places)
        lists, columns, pairs = tf.cond(
            tf.size(visit.lists) > 0, lambda: self._with_visit(*stored, visit, count), lambda: stored
        )
        user = UserProfile(*tf.unstack(tf.gather(self.users, rows), len(UserProfile._fields), axis=1))
        came = tf.minimum(tf.math.unsorted_segment_sum(tf.ones_like(visit.totals), visit.lists, count), 1)
        added = {name: getattr(user, name) + came for name in ("visits", "recent_visits", "lasting_visits")}
        profiles = tf.stack(user._replace(last_age=user.last_age * (1 - came), **added), axis=1)
        profiles = tf.where(is_new[:, None], np.array(UserProfile(), np.float32), profiles)

        def votes(weights: tf.Tensor, items: tf.Variable, strengths: tf.Variable) -> tf.Tensor:
            """Each of a user's items votes for some others: [entries, others], as places in the flattened scores."""
            cells = (lists * self._width)[:, None] + tf.cast(tf.gather(items, columns), tf.int64)
            cast = weights[:, None] * tf.gather(strengths, columns)
            # A segment sum would take several times as long, since most of its segments would be empty.
            return tf.reshape(tf.scatter_nd(cells[..., None], cast, [count * self._width]), [-1, self._width])

        pair = _pair_fields(pairs)
        weights = 0.5 ** (pair.last_age / _QUERY_HALF_LIFE)
        sums = tf.math.unsorted_segment_sum(tf.stack([tf.ones_like(weights), weights], axis=1), lists, count)
        neighbours = votes(weights, self.neighbours, self.cosines)
        followers = votes(
            _by_step(pair.last_step) * 0.5 ** (pair.last_age / FOLLOWING_HALF_LIFE), self.followers, self.strengths
        )
        maxima = tf.stack([tf.reduce_max(scores, axis=1) for scores in (products, neighbours, followers)], axis=1)
        users, coordinates = tf.concat([profiles, sums], axis=1), tf.stack([lists, columns], axis=1)
        scores = products, neighbours, followers
        found = Retrieval(vectors, users, coordinates, pairs, *scores, tf.maximum(maxima, 1e-20))
        if not self.sequence:
            return found
        logits = self.sequence.logits(lists, columns, pair.last_step, count)
        return found._replace(sequence=tf.exp((logits - tf.reduce_max(logits, axis=1, keepdims=True)) / _TEMPERATURE))

    def _with_visit(
        self, lists: tf.Tensor, columns: tf.Tensor, pairs: tf.Tensor, visit: RequestLog, count: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the stored entries with those of a visit after them. An item that is in both has one entry."""
        later_steps = tf.maximum(tf.math.unsorted_segment_max(visit.steps + 1, visit.lists, count), 0)
        stored, ages = _pair_fields(pairs), tf.minimum(visit.ages / self._period_days, 90)
        stored = stored._replace(last_step=stored.last_step + tf.gather(later_steps, lists))
        new = PairProfile(*(tf.fill(tf.shape(ages), float(default)) for default in PairProfile()))
        new = new._replace(last_age=ages, first_age=ages, last_step=visit.steps)
        both = tf.concat([tf.stack(stored, axis=1), tf.stack(new, axis=1)], axis=0)
        keys = tf.concat([lists * self._width + columns, visit.lists * self._width + visit.columns], axis=0)
        keys, entries = tf.unique(keys)
        total, least, most = (
            _pair_fields(merge(both, entries, tf.size(keys)))
            for merge in (tf.math.unsorted_segment_sum, tf.math.unsorted_segment_min, tf.math.unsorted_segment_max)
        )
        merged = total._replace(last_age=least.last_age, first_age=most.first_age, last_step=least.last_step)
        return keys // self._width, keys % self._width, tf.stack(merged, axis=1)

    def blended(self, found: Retrieval, blend: Blend, mask: tf.Tensor) -> tf.Tensor:
        """Returns the blend's score of every item, [lists, width], plus `mask`, [width]."""
        # These three retrievers have no scale of their own, so each is divided by the user's best score.
        scales = np.array([blend.wals, blend.neighbours, blend.followers], np.float32) / found.maxima
        common = blend.trending * self.trending + mask
        scores = found.products * scales[:, :1] + found.neighbours * scales[:, 1:2] + common
        scores += found.followers * scales[:, 2:]
        if found.sequence is not None:
            scores += found.sequence * blend.sequence
        users = tf.gather(found.users, found.coordinates[:, 0])
        return tf.tensor_scatter_nd_add(scores, found.coordinates, blend.history * _share_of_visits(found.pairs, users))

    def parts(self, found: Retrieval, coordinates: tf.Tensor, products: tf.Tensor, pairs: tf.Tensor) -> list[tf.Tensor]:
        """Returns each retriever's score of some candidates, in the order of `Blend`.

        `coordinates` are [candidates, 2]: a list and an item. `pairs` are from `pair_profiles`.
        """
        lists, columns = tf.unstack(coordinates, axis=1)
        maxima = tf.gather(found.maxima, lists)
        return [
            products / maxima[:, 0],
            tf.gather_nd(found.neighbours, coordinates) / maxima[:, 1],
            _share_of_visits(pairs, tf.gather(found.users, lists)),
            tf.gather(self.trending, columns),
            tf.gather_nd(found.followers, coordinates) / maxima[:, 2],
            tf.zeros_like(products) if found.sequence is None else tf.gather_nd(found.sequence, coordinates),
        ]

    @staticmethod
    def pair_profiles(found: Retrieval, coordinates: tf.Tensor) -> tf.Tensor:
        """Returns [candidates, PairProfile]."""
        # Each candidate's place among the entries, from 1. It is 0, the place of `_NEVER_HAD`, if the user has not had
        # it.
        numbers = tf.range(1, tf.shape(found.pairs)[0] + 1)
        places = tf.gather_nd(
            tf.scatter_nd(found.coordinates, numbers, tf.shape(found.products, tf.int64)), coordinates
        )
        return tf.gather(tf.concat([np.array([_NEVER_HAD], np.float32), found.pairs], axis=0), places)

    def features(
        self, found: Retrieval, factors: tf.Tensor, norms: tf.Tensor, lists: tf.Tensor, items: tf.Tensor, blend: Blend
    ) -> tf.Tensor:
        """Returns the ranker's input, [groups · length, features], for `items` of [groups, length].

        Each group is of one of the `lists`, [groups]. `factors` and their `norms` are the items'. The first feature is
        the blended score, and its `parts` follow.
        """
        # By the factors: how well a candidate suits the user, the user's last step, and the last few.
        steps = _pair_fields(found.pairs).last_step
        own = tf.math.l2_normalize(tf.gather(factors, found.coordinates[:, 1]), axis=1)
        tastes = (
            tf.math.unsorted_segment_sum(weights[:, None] * own, found.coordinates[:, 0], tf.shape(found.users)[0])
            for weights in (tf.cast(steps == 0, tf.float32), _by_step(steps))
        )
        queries = tf.stack([found.vectors, *(tf.math.l2_normalize(taste, axis=1) for taste in tastes)], axis=2)
        by_query = tf.matmul(tf.gather(factors, items), tf.gather(queries, lists))  # [groups, length, 3]
        products, *likenesses = tf.unstack(tf.reshape(by_query, [-1, 3]), axis=1)

        coordinates = list_coordinates(lists, items)
        lists, columns = tf.unstack(coordinates, axis=1)
        pairs, users = self.pair_profiles(found, coordinates), tf.gather(found.users, lists)
        pair, user, item_norms = _pair_fields(pairs), _user_fields(users), tf.gather(norms, columns)
        neighbours, followers = (tf.gather_nd(scores, coordinates) for scores in (found.neighbours, found.followers))
        parts = self.parts(found, coordinates, products, pairs)
        usual_gap = (pair.first_age - pair.last_age) / (pair.visits - 1)  # NaN without a repeat
        derived = [
            tf.add_n([weight * part for weight, part in zip(blend, parts, strict=True)]),
            *parts,
            products,
            item_norms,
            tf.math.divide_no_nan(products, item_norms * tf.gather(tf.norm(found.vectors, axis=1), lists)),
            neighbours,
            tf.math.divide_no_nan(neighbours, users[:, -1]),
            followers,
            *(tf.math.divide_no_nan(likeness, item_norms) for likeness in likenesses),
            # How overdue a repeat is.
            pair.last_age / (usual_gap + 1e-4),
            pair.last_age - user.last_age,
        ]
        if found.sequence is not None:
            derived.append(parts[-1] / tf.gather(tf.reduce_mean(found.sequence, axis=1), lists))
        return tf.concat([tf.stack(derived, axis=1), pairs, users, tf.gather(self.items, columns)], axis=1)


def list_coordinates(lists: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    """Turns `items` of [groups, length], and each group's list, into pairs of a list and an item: [items, 2]."""
    return tf.reshape(tf.stack([tf.broadcast_to(lists[:, None], tf.shape(items)), items], axis=2), [-1, 2])


def _padded_rows(matrix: scipy.sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's columns and values, [rows, longest row], padded with zeros.

    TensorFlow gathers whole rows faster than ragged ones.
    """
    counts = np.diff(matrix.indptr)
    filled = np.arange(counts.max(initial=1)) < counts[:, None]
    columns, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, np.float32)
    columns[filled], values[filled] = matrix.indices, matrix.data
    return columns, values


def _by_step(steps: tf.Tensor) -> tf.Tensor:
    """The weight of an item that lies so many steps back. Far back it is 0, before it turns slow to compute with."""
    return _STEP_DECAY ** tf.minimum(steps, 30) * tf.cast(steps < 30, tf.float32)


def _share_of_visits(pairs: tf.Tensor, users: tf.Tensor) -> tf.Tensor:
    """The share of the user's visits that held the item. Half a visit is added, so that one of one is not all."""
    return _pair_fields(pairs).lasting_visits / (_user_fields(users).lasting_visits + 0.5)


def _pair_fields(pairs: tf.Tensor) -> PairProfile:
    return PairProfile(*tf.unstack(pairs, len(PairProfile._fields), axis=1))


def _user_fields(users: tf.Tensor) -> UserProfile:
    return UserProfile(*tf.unstack(users, len(UserProfile._fields) + 2, axis=1)[:-2])
