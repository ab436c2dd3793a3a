"""A recommender in two stages: a blend of the retrievers picks the candidates, and trees may rank them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from refit_models.gbdt.export.module import EnsembleModule
from refit_models.recommender.graph.module import Aliases, RecommenderModule, Request
from refit_models.recommender.graph.signals import Retrieval, Signals, list_coordinates
from refit_models.recommender.graph.tensors import Log, is_nonzero
from refit_models.recommender.index import BlockIndex
from refit_models.recommender.reranker import CANDIDATES, RankingTrees, Reranker
from refit_models.slots import SlotTensors
from refit_models.wals.ranking import lists_at_once
from refit_models.wals.recommender import Recommender


class RerankingModule(RecommenderModule):
    def __init__(
        self, recommender: Recommender, aliases: Aliases, index: BlockIndex | None, reranker: Reranker
    ) -> None:
        super().__init__(recommender, aliases, index)
        self.signals = Signals(reranker.profiles, reranker.neighbours)
        self._reranker = reranker
        self._chances = _traced_chances(reranker.trees) if reranker.trees else None

    def _ranked(self, request: Request) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        found = self._retrieve(request)
        known = is_nonzero(found.vectors) | found.has_entries
        blended = self.signals.blended(found, self._reranker.blend, request.mask)
        if not self._chances:
            return *self._best(blended, request, request.top), known
        retrieved, columns = self._best(blended, request, self._clipped(tf.maximum(request.top, CANDIDATES)))
        scores = tf.reshape(self._candidate_scores(found, list_coordinates(columns)), tf.shape(columns))
        scores, places = tf.math.top_k(tf.where(retrieved > -np.inf, scores, -np.inf), request.top)
        return scores, tf.gather(columns, places, batch_dims=1), known

    def _pair_scores(self, rows: tf.Tensor, columns: tf.Tensor, products: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """The retrievers score the whole catalogue for each distinct user, so those are taken a few at a time."""
        users, lists = tf.unique(rows, tf.int64)
        order, step = tf.argsort(lists), lists_at_once(self._width)
        coordinates = tf.gather(tf.stack([lists, columns], axis=1), order)
        bounds = tf.searchsorted(coordinates[:, 0], tf.range(0, tf.size(users, tf.int64) + step, step))

        def add_part(part: tf.Tensor, scores: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            some = users[part * step : (part + 1) * step]
            found = self._retrieve(Request(some, Log.empty(), None, tf.identity(self.mask), tf.constant(1)))
            own = coordinates[bounds[part] : bounds[part + 1]] - tf.cast([part * step, 0], tf.int64)
            return part + 1, scores.write(part, self._candidate_scores(found, own))

        parts = tf.size(bounds) - 1
        scores = tf.TensorArray(tf.float32, parts, infer_shape=False, element_shape=[None])
        _, scores = tf.while_loop(lambda part, _: part < parts, add_part, (0, scores), parallel_iterations=1)
        return tf.gather(scores.concat(), tf.math.invert_permutation(order))

    def _retrieve(self, request: Request) -> Retrieval:
        vectors = self._vectors(request)
        return self.signals.retrieve(request.rows, request.log, vectors, self._products(vectors, request))

    def _candidate_scores(self, found: Retrieval, coordinates: tf.Tensor) -> tf.Tensor:
        features = self.signals.features(found, self.column_factors, coordinates, self._reranker.blend)
        if not self._chances:
            return features[:, 0]
        return self._chances(features, tf.gather(self.buyers, coordinates[:, 1]) > 0)


def _traced_chances(trees: RankingTrees) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """From features, and whether anybody has had each item, to chances. Traced once, so the trees are stored once."""
    names = trees.ensemble.layout.dense

    def chances(features: tf.Tensor, is_tried: tf.Tensor) -> tf.Tensor:
        dense = dict(zip(names, tf.unstack(tf.transpose(features)), strict=True))
        log_odds = EnsembleModule(trees.ensemble)(SlotTensors(tf.shape(features)[0], dense, {}, {}))[:, 0]
        return tf.where(is_tried, tf.sigmoid(log_odds), trees.chance_per_blend * features[:, 0])

    signature = tf.TensorSpec([None, len(names)], tf.float32), tf.TensorSpec([None], tf.bool)
    traced = tf.function(chances, signature, autograph=False)
    return lambda features, is_tried: traced(features, is_tried)
