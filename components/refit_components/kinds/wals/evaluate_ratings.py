"""Judges predicted ratings by their errors."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from refit_components.evaluation.kind_evaluator import KindEvaluator, ScoreFn, Scores
from refit_components.kinds.wals.config import WalsConfig
from refit_components.kinds.wals.history import History, places
from refit_components.kinds.wals.lists import item_ids, pair_scores
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.metrics import supervised
from refit_models.metrics.resampling import Metric
from refit_models.wals.ratings import Biases


class RatingsEvaluator(KindEvaluator[WalsConfig]):
    baseline_name = "each item's mean rating"

    def metrics(self) -> list[Metric]:
        return [supervised.METRICS[name] for name in self.config.metrics()]

    def scorer(self, model: StoredModel) -> ScoreFn:
        if not model.settings.get("explicit"):
            raise InputError("it does not predict ratings")

        def score(table: pa.Table) -> Scores:
            users, items = (table[name].combine_chunks() for name in (self.config.row, self.config.column))
            return self._scores(table, pair_scores(model, users, items)[0])

        return score

    def baseline(self) -> ScoreFn:
        """Without training rows, the means are those that the candidate remembers."""
        tables = [table for split in ("train", "validation") for table in self.examples.tables(split, self.columns())]
        if tables:
            history = History.of(pa.concat_tables(tables), self.config)
            items, biases = history.items, Biases.of(history.pairs)
            means = np.append(biases.columns, 0) + biases.mean
        else:
            items, means = item_ids(self.candidate), self.candidate.module.item_means.numpy()
        # The last mean is that of an unknown item.
        return lambda table: self._scores(table, means[places(table[self.config.column], items)])

    def _scores(self, table: pa.Table, predictions: np.ndarray) -> Scores:
        ratings = table[self.config.value].to_numpy()
        rated = np.isfinite(ratings)
        return Scores(supervised.regression_sums(np.where(rated, ratings, 0), predictions, rated.astype(np.float64)))
