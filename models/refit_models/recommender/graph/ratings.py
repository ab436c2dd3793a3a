"""A recommender whose scores are predicted ratings."""

from __future__ import annotations

import tensorflow as tf

from refit_models.recommender.graph.module import Aliases, RecommenderModule, Request
from refit_models.recommender.graph.tensors import frozen, is_nonzero
from refit_models.wals.ratings import BIAS_DAMPING, Biases
from refit_models.wals.recommender import Recommender


class RatingsModule(RecommenderModule):
    """An unknown user or item has no bias and no factors."""

    def __init__(self, recommender: Recommender, aliases: Aliases, biases: Biases) -> None:
        super().__init__(recommender, aliases)
        self.row_biases = frozen(biases.rows, len(biases.rows) + 1)
        self.item_means = frozen(biases.columns + biases.mean, self._width, biases.mean)

    def _ranked(self, request: Request) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        rows, log = request.rows, request.log
        residuals = log.totals - tf.gather(self.item_means, log.columns)
        sums, weights = (
            tf.math.unsorted_segment_sum(values, log.lists, tf.size(rows))
            for values in (residuals * log.weights, log.weights)
        )
        is_learned = is_nonzero(tf.gather(self.row_factors, rows))
        biases = tf.where(is_learned, tf.gather(self.row_biases, rows), sums / (weights + BIAS_DAMPING))
        vectors = self._projected(rows, log, True, residuals - tf.gather(biases, log.lists))
        scores = self._products(vectors, request) + (self.item_means + request.mask) + biases[:, None]
        return *self._best(scores, request, request.top), is_nonzero(vectors)

    def _pair_scores(self, rows: tf.Tensor, columns: tf.Tensor, products: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        return products + tf.gather(self.item_means, columns) + tf.gather(self.row_biases, rows)
