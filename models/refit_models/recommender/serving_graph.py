"""A recommender in plain TensorFlow ops, which take and give raw ids.

`RecommenderModule` answers every query by WALS alone. `RatingsModule` and `RerankingModule` change how it scores, by
overriding `_ranked` and `_pair_scores`. The modules' attributes are saved under their names, and the Evaluator and
`refit predict` read some of them from stored versions, so those names must stay. `tensor_ops` explains the shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from refit_models.gbdt.export import EnsembleModule
from refit_models.recommender.factorization import BIAS_DAMPING, Biases
from refit_models.recommender.index import BlockIndex
from refit_models.recommender.model import CANDIDATES, RankingTrees, Recommender, Reranker
from refit_models.recommender.signals import Retrieval, Signals
from refit_models.recommender.tensor_ops import (
    IdSpelling,
    IdTable,
    IndexModule,
    RequestLog,
    entries_of,
    frozen,
    frozen_offsets,
    is_nonzero,
    mask_out,
    padded_width,
    segment_ids,
    top_items,
)
from refit_models.recommender.top_k import banned_mask, lists_at_once
from refit_models.slots import SlotTensors

Lists = dict[str, tf.Tensor]
Flag: TypeAlias = "tf.Tensor | bool"
Spellings = Sequence[IdSpelling]
"""Of users and of items."""

_LONGEST_INDEXED_LIST = 200
_LEAST_INDEXED_SHARE = 0.5  # of the items; with fewer allowed, the index may find too few of them
_RARE_ITEM_PENALTY = 2.0  # off a cosine, which puts it below all others


class Request(NamedTuple):
    """A query for one list for each of some users. Every method that lists items for users is reduced to it."""

    rows: tf.Tensor  # int64 [lists]
    log: RequestLog
    left_out: tf.Tensor  # int64 [any, 2]: a list and an item
    mask: tf.Tensor  # float32 [width]: 0, or −∞ for an item that no list may hold
    top: tf.Tensor  # int32


class RecommenderModule(tf.Module):
    """The queries of a recommender, answered by WALS alone.

    A list of items comes as `column` and `score`, [lists, top], of which the first `count` places are filled.

    Where `known` is false, the model knew nothing about the query, and lists the popular items.
    """

    def __init__(self, recommender: Recommender, spellings: Spellings, index: BlockIndex | None = None) -> None:
        super().__init__()
        rows, columns, seen = recommender.rows, recommender.columns, recommender.seen
        self._recommender, self._unknown_column = recommender, len(columns.ids)
        self._width = width = padded_width(len(columns.ids))
        self.row_table, self.column_table = IdTable(rows.ids, spellings[0]), IdTable(columns.ids, spellings[1])
        self.column_ids = frozen(np.array([*columns.ids, ""], object))
        self.row_factors = frozen(rows.vectors, len(rows.ids) + 1)
        self.column_factors = frozen(columns.vectors, width)
        self.column_norms = frozen(np.linalg.norm(columns.vectors, axis=1), width)
        self.popularity = frozen(recommender.popularity, width)
        self.buyers = frozen(recommender.buyers.astype(np.float32), width)
        self.pair_weights = frozen(recommender.pair_weights, width)
        banned = banned_mask(columns.ids, recommender.config)
        self.mask = frozen(np.where(banned, -np.inf, 0).astype(np.float32), width, -np.inf)
        self.seen_offsets = frozen_offsets(seen.indptr, len(rows.ids) + 1)
        self.seen_columns = frozen(seen.indices.astype(np.int32))
        self.seen_is_liked = frozen(recommender.seen_is_liked)
        self.projection = Projection(recommender)
        self.index = IndexModule(index) if index else None

        # Traced once for all signatures. The lambda keeps tf.Module from saving it as a method.
        left_out, mask = tf.TensorSpec([None, 2], tf.int64), tf.TensorSpec([width], tf.float32)
        spec = Request(tf.TensorSpec([None], tf.int64), RequestLog.specs(), left_out, mask, tf.TensorSpec([], tf.int32))
        traced = tf.function(lambda request: self._lists(*self._ranked(request)), [spec], autograph=False)
        self._answer = lambda request: traced(request._replace(top=self._clipped(request.top)))

    def recommend(self, row: tf.Tensor, top: tf.Tensor) -> Lists:
        """Returns a list for each user id of `row`, [lists]."""
        return self._recommend(row, self.mask, top)

    def recommend_among(
        self, row: tf.Tensor, only_recommend: tf.Tensor, never_recommend: tf.Tensor, top: tf.Tensor
    ) -> Lists:
        """Does as `recommend`, with items to allow and to ban in this call. An empty `only_recommend` allows all."""
        allowed = tf.scatter_nd(
            self.column_table.lookup(only_recommend)[:, None], tf.ones_like(only_recommend, tf.int32), [self._width]
        )
        mask = tf.where((allowed > 0) | (tf.size(only_recommend) == 0), self._mask_without(never_recommend), -np.inf)
        return self._recommend(row, mask, top)

    def similar(self, column: tf.Tensor, top: tf.Tensor) -> Lists:
        """Returns a list for each item id of `column`, [lists], by the cosine of the factors.

        The direction of a rare item is that of its few users, and is close to any other by chance. So an item with
        fewer users than the root of the query's, rounded down, comes after all that have enough.
        """
        return self.similar_among(column, tf.zeros([0], tf.bool), top)

    def similar_among(self, column: tf.Tensor, banned: tf.Tensor, top: tf.Tensor) -> Lists:
        """Does as `similar`. `banned` is as for `from_events`."""
        columns = self.column_table.lookup(column)
        directions = tf.math.divide_no_nan(
            tf.gather(self.column_factors, columns), tf.gather(self.column_norms, columns)[:, None]
        )
        products = tf.matmul(directions, self.column_factors, transpose_b=True)
        is_rare = self.buyers < tf.floor(tf.sqrt(tf.gather(self.buyers, columns)))[:, None]
        cosines = tf.math.divide_no_nan(products, self.column_norms) - _RARE_ITEM_PENALTY * tf.cast(is_rare, tf.float32)
        known = is_nonzero(directions)
        itself = tf.stack([tf.range(tf.size(columns, tf.int64)), columns], axis=1)
        scores = mask_out(tf.where(known[:, None], cosines, self.popularity) + self._mask_with(banned), itself)
        return self._lists(*top_items(scores, self._clipped(top)), known)

    def score(self, row: tf.Tensor, column: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the score that `recommend` would give each pair of `row` and `column`, [pairs]."""
        rows, columns = self.row_table.lookup(row), self.column_table.lookup(column)
        users, items = tf.gather(self.row_factors, rows), tf.gather(self.column_factors, columns)  # [pairs, rank]
        scores = self._pair_scores(rows, columns, tf.reduce_sum(users * items, axis=1), is_nonzero(users))
        return {"score": scores, "known": is_nonzero(users) & is_nonzero(items)}

    def from_history(self, column: tf.Tensor, top: tf.Tensor) -> Lists:
        """Returns a list for each new user, who is known only by some item ids.

        `column` is [lists, longest history], oldest first and padded with "". Each distinct item is one typical
        interaction.
        """
        places, is_given = tf.where(column != ""), tf.cast(column != "", tf.float32)
        keys = places[:, 0] * self._width + self.column_table.lookup(tf.gather_nd(column, places))
        keys, entries = tf.unique(keys)
        steps = tf.gather_nd(tf.cumsum(is_given, axis=1, exclusive=True, reverse=True), places)
        steps, ones = tf.math.unsorted_segment_min(steps, entries, tf.size(keys)), tf.ones_like(keys, tf.float32)
        totals = ones * self._recommender.typical_total
        log = RequestLog(keys // self._width, keys % self._width, totals, ones, steps, 0 * ones, ones > 0)
        rows = self.row_table.lookup(tf.fill(tf.shape(column)[:1], ""))
        return self._from_log(rows, log, self._recommender.config.exclude_seen, False, tf.identity(self.mask), top)

    def from_log(
        self,
        row: tf.Tensor,
        log_offsets: tf.Tensor,
        log_column: tf.Tensor,
        log_total: tf.Tensor,
        log_weight: tf.Tensor,
        exclude_log: tf.Tensor,
        exclude_seen: tf.Tensor,
        never_recommend: tf.Tensor,
        top: tf.Tensor,
    ) -> Lists:
        """Does as `recommend`, for a caller who knows more of the users than the model does.

        User i's distinct items, merged as in training, are at `log_offsets[i]:log_offsets[i + 1]`. They project the
        users that the model lacks. A total of NaN stands for a typical one.
        """
        zeros, columns = tf.zeros_like(log_total), self.column_table.lookup(log_column)
        log = RequestLog(segment_ids(log_offsets), columns, log_total, log_weight, zeros, zeros, zeros > 0)
        mask = self._mask_without(never_recommend)
        return self._from_log(self.row_table.lookup(row), log, exclude_log, exclude_seen, mask, top)

    def from_events(
        self,
        row: tf.Tensor,
        log_offsets: tf.Tensor,
        log_column: tf.Tensor,
        log_total: tf.Tensor,
        log_weight: tf.Tensor,
        log_step: tf.Tensor,
        log_age: tf.Tensor,
        is_fresh: tf.Tensor,
        exclude_log: tf.Tensor,
        exclude_seen: tf.Tensor,
        banned: tf.Tensor,
        top: tf.Tensor,
    ) -> Lists:
        """Does as `from_log`, with all that a `RequestLog` has. A fresh log also moves the lists of known users.

        `banned` is bool, for each item in the order of `column_ids`. It may be empty.
        """
        if half_life := self._recommender.settings.half_life_days:
            log_weight *= tf.where(is_fresh, 0.5 ** tf.minimum(log_age / half_life, 30), 1.0)
        entries = segment_ids(log_offsets), self.column_table.lookup(log_column), log_total, log_weight
        log = RequestLog(*entries, log_step, log_age, tf.fill(tf.shape(log_step), is_fresh))
        return self._from_log(self.row_table.lookup(row), log, exclude_log, exclude_seen, self._mask_with(banned), top)

    def _from_log(
        self, rows: tf.Tensor, log: RequestLog, exclude_log: Flag, exclude_seen: Flag, mask: tf.Tensor, top: tf.Tensor
    ) -> Lists:
        log = log._replace(totals=tf.where(tf.math.is_nan(log.totals), self._recommender.typical_total, log.totals))
        left_out = [
            _all_or_none(tf.stack([log.lists, log.columns], axis=1), exclude_log),
            _all_or_none(self._seen_coordinates(rows), exclude_seen),
        ]
        return self._answer(Request(rows, log, tf.concat(left_out, axis=0), mask, top))

    def _ranked(self, request: Request) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the best scores and their items, [lists, top], and which users are known, [lists]."""
        vectors = self._vectors(request)
        known = is_nonzero(vectors)
        unknown = tf.where(~known)
        popular = tf.broadcast_to(self.popularity, [tf.shape(unknown)[0], self._width])
        scores = tf.tensor_scatter_nd_update(self._products(vectors, request), unknown, popular)
        return *self._best(scores + request.mask, request, request.top), known

    def _pair_scores(self, rows: tf.Tensor, columns: tf.Tensor, products: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """Scores pairs, given their factors' products. Each argument is [pairs], and `known` is about the user."""
        return tf.where(known, products, tf.gather(self.popularity, columns))

    def _vectors(self, request: Request) -> tf.Tensor:
        """Returns the users' factors, [lists, rank]. Entries are as in `Interactions.targets_and_weights`."""
        recommender, log = self._recommender, request.log
        sizes = tf.math.log1p(tf.abs(log.totals) / recommender.typical_total) / np.log(2)
        confident = log._replace(weights=log.weights * sizes**recommender.settings.value_exponent)
        targets = log.weights * tf.cast(log.totals > 0, tf.float32)
        return self._projected(request.rows, confident, log.totals != 0, targets)

    def _projected(self, rows: tf.Tensor, log: RequestLog, counts: tf.Tensor | bool, targets: tf.Tensor) -> tf.Tensor:
        """Returns the users' stored factors, plus those that their entries give. `counts` masks the log.

        Of a known user, only fresh entries count.
        """
        stored = tf.gather(self.row_factors, rows)
        is_news = log.is_fresh | ~tf.gather(is_nonzero(stored), log.lists)
        is_entry = (tf.gather(self.column_norms, log.columns) > 0) & is_news & counts
        log = log._replace(weights=log.weights * tf.gather(self.pair_weights, log.columns))
        return self.projection(stored, self.column_factors, log, is_entry, targets)

    def _products(self, vectors: tf.Tensor, request: Request) -> tf.Tensor:
        """Returns WALS's scores, [lists, width].

        Where the index is used, they are 0 but for the items that it probes and the user's own.
        """

        def exact() -> tf.Tensor:
            return tf.matmul(vectors, self.column_factors, transpose_b=True)

        if (index := self.index) is None:
            return exact()

        def indexed() -> tf.Tensor:
            own = self._seen_coordinates(request.rows)
            products = tf.gather(vectors, own[:, 0]) * tf.gather(self.column_factors, own[:, 1])
            return tf.tensor_scatter_nd_update(
                index.products(vectors, self.column_factors), own, tf.reduce_sum(products, axis=1)
            )

        allowed_share = tf.reduce_mean(tf.cast(request.mask == 0, tf.float32))
        return tf.cond((request.top <= _LONGEST_INDEXED_LIST) & (allowed_share > _LEAST_INDEXED_SHARE), indexed, exact)

    def _best(self, scores: tf.Tensor, request: Request, top: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the best scores that are not left out, and their items. `scores` already hold the `mask`."""
        return top_items(mask_out(scores, request.left_out), top)

    def _recommend(self, row: tf.Tensor, mask: tf.Tensor, top: tf.Tensor) -> Lists:
        rows = self.row_table.lookup(row)
        left_out = _all_or_none(self._seen_coordinates(rows), self._recommender.config.exclude_seen)
        return self._answer(Request(rows, RequestLog.empty(), left_out, tf.identity(mask), top))

    def _mask_without(self, items: tf.Tensor) -> tf.Tensor:
        return mask_out(self.mask, self.column_table.lookup(items)[:, None])

    def _mask_with(self, banned: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.pad(banned, [[0, self._width - tf.size(banned)]]), -np.inf, self.mask)

    def _seen_coordinates(self, rows: tf.Tensor) -> tf.Tensor:
        """Returns the pairs that these users had in training, as [entries, 2]: a list and an item."""
        lists, places = entries_of(self.seen_offsets, rows)
        return tf.stack([lists, tf.cast(tf.gather(self.seen_columns, places), tf.int64)], axis=1)

    def _clipped(self, top: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(top, 0, self._unknown_column)

    def _lists(self, scores: tf.Tensor, columns: tf.Tensor, known: tf.Tensor) -> Lists:
        """Turns items' numbers into the outputs of a signature."""
        filled = scores > -np.inf
        return {
            "column": tf.gather(
                self.column_ids, tf.where(filled, columns, tf.constant(self._unknown_column, tf.int64))
            ),
            "score": tf.where(filled, scores, 0.0),
            "count": tf.math.count_nonzero(filled, axis=1),
            "known": known,
        }


class RatingsModule(RecommenderModule):
    """A recommender whose scores are predicted ratings. An unknown user or item has no bias and no factors.

    A score stays within the scale of the ratings. Lists are ranked before that.
    """

    def __init__(self, recommender: Recommender, spellings: Spellings, biases: Biases) -> None:
        super().__init__(recommender, spellings)
        self.row_biases = frozen(biases.rows, len(biases.rows) + 1)
        self.item_means = frozen(biases.columns + biases.mean, self._width, biases.mean)
        self._scale = biases.scale

    def _ranked(self, request: Request) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        rows, log = request.rows, request.log
        residuals = log.totals - tf.gather(self.item_means, log.columns)
        sums, weights = (
            tf.math.unsorted_segment_sum(values, log.lists, tf.size(rows))
            for values in (residuals * log.weights, log.weights)
        )
        is_learned = is_nonzero(tf.gather(self.row_factors, rows))
        # A new user's bias is the damped mean of the log's residuals, as in `Biases.of`.
        biases = tf.where(is_learned, tf.gather(self.row_biases, rows), sums / (weights + BIAS_DAMPING))
        vectors = self._projected(rows, log, True, residuals - tf.gather(biases, log.lists))
        scores = self._products(vectors, request) + (self.item_means + request.mask) + biases[:, None]
        best, items = self._best(scores, request, request.top)
        return tf.where(best > -np.inf, tf.clip_by_value(best, *self._scale), best), items, is_nonzero(vectors)

    def _pair_scores(self, rows: tf.Tensor, columns: tf.Tensor, products: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        ratings = products + tf.gather(self.item_means, columns) + tf.gather(self.row_biases, rows)
        return tf.clip_by_value(ratings, *self._scale)


class RerankingModule(RecommenderModule):
    """A recommender in two stages: a blend of the retrievers picks the candidates, and trees may rank them."""

    def __init__(
        self, recommender: Recommender, spellings: Spellings, index: BlockIndex | None, reranker: Reranker
    ) -> None:
        super().__init__(recommender, spellings, index)
        self.signals = Signals(reranker.profiles, reranker.neighbours, reranker.followers, reranker.sequence)
        self._reranker = reranker
        self._chances = _traced_chances(reranker.trees) if reranker.trees else None

    def _ranked(self, request: Request) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        found = self._retrieve(request)
        known = is_nonzero(found.vectors) | found.has_entries
        blended = self.signals.blended(found, self._reranker.blend, request.mask)
        if not self._chances:
            return *self._best(blended, request, request.top), known
        retrieved, columns = self._best(blended, request, self._clipped(tf.maximum(request.top, CANDIDATES)))
        lists = tf.range(tf.size(request.rows, tf.int64))
        scores = tf.reshape(self._candidate_scores(found, lists, columns), tf.shape(columns))
        scores, places = tf.math.top_k(tf.where(retrieved > -np.inf, scores, -np.inf), request.top)
        return scores, tf.gather(columns, places, batch_dims=1), known

    def _pair_scores(self, rows: tf.Tensor, columns: tf.Tensor, products: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """Scores pairs, a few users at a time, since the retrievers score the whole catalogue for each user."""
        users, lists = tf.unique(rows, tf.int64)
        order, step = tf.argsort(lists), lists_at_once(self._width)
        coordinates = tf.gather(tf.stack([lists, columns], axis=1), order)
        bounds = tf.searchsorted(coordinates[:, 0], tf.range(0, tf.size(users, tf.int64) + step, step))

        def add_part(part: tf.Tensor, scores: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            some = users[part * step : (part + 1) * step]
            found = self._retrieve(Request(some, RequestLog.empty(), None, tf.identity(self.mask), tf.constant(1)))
            own = coordinates[bounds[part] : bounds[part + 1]] - tf.cast([part * step, 0], tf.int64)
            return part + 1, scores.write(part, self._candidate_scores(found, own[:, 0], own[:, 1:]))

        parts = tf.size(bounds) - 1
        scores = tf.TensorArray(tf.float32, parts, infer_shape=False, element_shape=[None])
        _, scores = tf.while_loop(lambda part, _: part < parts, add_part, (0, scores), parallel_iterations=1)
        return tf.gather(scores.concat(), tf.math.invert_permutation(order))

    def _retrieve(self, request: Request) -> Retrieval:
        vectors = self._vectors(request)
        return self.signals.retrieve(request.rows, request.log, vectors, self._products(vectors, request))

    def _candidate_scores(self, found: Retrieval, lists: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """Returns the trees' chance of each candidate, or else its blended score. See `Signals.features`."""
        features = self.signals.features(
            found, self.column_factors, self.column_norms, lists, items, self._reranker.blend
        )
        if not self._chances:
            return features[:, 0]
        return self._chances(features, tf.gather(self.buyers, tf.reshape(items, [-1])) > 0)


class Projection(tf.Module):
    """Solves for the factors of users who came after training, as `WALS.project_rows` does outside a graph."""

    def __init__(self, recommender: Recommender) -> None:
        super().__init__()
        self._ridge, self._unobserved_weight = recommender.ridge, recommender.settings.unobserved_weight
        # An item without buyers is served with its prior, but had zero factors in the Gramian of training.
        learned = recommender.columns.vectors[recommender.buyers > 0].astype(np.float64)
        self.gramian = frozen(self._unobserved_weight * (learned.T @ learned))

    def __call__(
        self, vectors: tf.Tensor, factors: tf.Variable, log: RequestLog, is_entry: tf.Tensor, targets: tf.Tensor
    ) -> tf.Tensor:
        """Returns `vectors`, [users, rank], plus what is solved for from each user's entries and the items' `factors`.

        `is_entry` and `targets` go with the log, whose `weights` e are what each entry adds to w₀. With targets a, a
        user's factors u solve (w₀VᵀV + Σ eⱼvⱼvⱼᵀ + λI)u = Σ (w₀ + eⱼ)aⱼvⱼ.
        """
        ridge, identity = self._ridge, tf.eye(self.gramian.shape[0], dtype=tf.float64)
        counted = tf.cast(is_entry, tf.float64)
        weights = counted * tf.cast(log.weights, tf.float64)
        weighted_targets = counted * (self._unobserved_weight + weights) * tf.cast(targets, tf.float64)
        offsets = tf.searchsorted(log.lists, tf.range(tf.shape(vectors, tf.int64)[0] + 1))

        def solve(user: tf.Tensor) -> tf.Tensor:
            entries = slice(offsets[user], offsets[user + 1])
            items = tf.cast(tf.gather(factors, log.columns[entries]), tf.float64)  # [entries, rank]
            matrix = self.gramian + tf.matmul(items * weights[entries][:, None], items, transpose_a=True)
            frequency = (tf.reduce_sum(counted[entries]) + ridge.floor) / ridge.mean
            penalty = ridge.regularization * frequency**ridge.exponent
            penalty = tf.maximum(penalty, 1e-9 * tf.linalg.trace(matrix) + 1e-30)  # solvable without regularization
            right_side = tf.matmul(items, weighted_targets[entries][:, None], transpose_a=True)  # [rank, 1]
            solution = tf.linalg.cholesky_solve(tf.linalg.cholesky(matrix + penalty * identity), right_side)
            return tf.cast(solution[:, 0], tf.float32)

        users = tf.where(tf.math.unsorted_segment_sum(counted, log.lists, tf.shape(vectors)[0]) > 0)
        solved = tf.map_fn(solve, users[:, 0], fn_output_signature=tf.TensorSpec([vectors.shape[1]], tf.float32))
        return tf.tensor_scatter_nd_add(vectors, users, solved)


def _all_or_none(coordinates: tf.Tensor, wanted: Flag) -> tf.Tensor:
    """Returns the coordinates if they are `wanted`, and otherwise none. A slice needs no branch in the graph."""
    return coordinates[: tf.where(wanted, tf.shape(coordinates)[0], 0)]


def _traced_chances(trees: RankingTrees) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """Returns a function from features, and whether anybody has had each item, to chances.

    It is traced once, so that the trees are stored once for all signatures.
    """
    names = trees.ensemble.layout.dense

    def chances(features: tf.Tensor, has_buyers: tf.Tensor) -> tf.Tensor:
        dense = dict(zip(names, tf.unstack(tf.transpose(features)), strict=True))
        log_odds = EnsembleModule(trees.ensemble)(SlotTensors(tf.shape(features)[0], dense, {}, {}))[:, 0]
        return tf.where(has_buyers, tf.sigmoid(log_odds), trees.chance_per_blend * features[:, 0])

    signature = tf.TensorSpec([None, len(names)], tf.float32), tf.TensorSpec([None], tf.bool)
    traced = tf.function(chances, signature, autograph=False)
    return lambda features, has_buyers: traced(features, has_buyers)
