"""The probe: a small model of trees on a sample of typed rows, which answers a question about the data in a moment.

It tells whether a part of a date helps on later rows, and whether learning a span does harm. It reads numbers and
categories, whatever kind the job trains.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from refit_components.data.horizon import times_of
from refit_components.data.spec import Column, TableSpec

_SETTINGS = {"trees": 40, "learning_rate": 0.2, "max_depth": 5, "early_stopping": False, "l2": 5.0}
_MOST_CLASSES = 6  # each costs a tree in every round
_LEAST_PROBABILITY = 1e-4


@dataclass(frozen=True)
class Probe:
    """A table to learn from. Rows are chosen by their positions."""

    features: pd.DataFrame
    labels: np.ndarray  # [rows]: a quantity, or the number of a class
    is_quantity: bool

    @staticmethod
    def of(rows: pa.Table, columns: Sequence[Column], label: str, is_quantity: bool) -> Probe:
        """Takes those of the columns that are numbers or categories. All but the commonest classes become one."""
        features = {
            column.name: pd.Categorical(cells)
            if column.type == "category"
            else np.where(np.isinf(cells), np.nan, cells - (column.centre or 0))
            for column in columns
            if column.type in ("number", "category")
            for cells in [rows[column.name].to_numpy()]
        }
        labels = rows[label].to_numpy()
        if is_quantity and labels.dtype == np.float64:  # the trees learn in float32
            labels = labels - np.median(labels)
        elif not is_quantity:
            codes, _ = pd.factorize(labels)
            ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
            labels = np.minimum(ranks[codes], _MOST_CLASSES - 1)
        return Probe(pd.DataFrame(features, index=range(len(rows))), labels, is_quantity)

    def with_features(self, more: dict[str, np.ndarray]) -> Probe:
        return Probe(self.features.assign(**more), self.labels, self.is_quantity)

    def losses(self, learnt: np.ndarray, scored: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Fits the trees on the rows `learnt`, and returns the squared error or log loss of each row `scored`."""
        # Only a night that has such a question pays for loading the kernels.
        from refit_models.gbdt import BoostedTreesClassifier, BoostedTreesRegressor

        labels = self.labels[learnt]
        if self.features.columns.empty or (labels == labels[0]).all():
            return self.constant_losses(learnt, scored)
        trees = (BoostedTreesRegressor if self.is_quantity else BoostedTreesClassifier)(**_SETTINGS)
        trees.fit(self.features.iloc[learnt], labels, weights)
        if self.is_quantity:
            return np.square(trees.predict(self.features.iloc[scored]) - self.labels[scored].astype(float))
        probabilities = np.zeros((len(scored), _MOST_CLASSES))
        probabilities[:, trees.classes_] = trees.predict_proba(self.features.iloc[scored])
        return _log_losses(probabilities[np.arange(len(scored)), self.labels[scored]])

    def constant_losses(self, learnt: np.ndarray, scored: np.ndarray) -> np.ndarray:
        """The same for the mean, or for the class priors."""
        if self.is_quantity:
            return np.square(self.labels[scored].astype(float) - self.labels[learnt].mean(dtype=float))
        priors = np.bincount(self.labels[learnt], minlength=_MOST_CLASSES) / len(learnt)
        return _log_losses(priors[self.labels[scored]])


def standard_errors(differences: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Returns by how many standard errors the mean of paired differences lies above 0.

    Rows of one of the `groups`, such as a day, rise and fall together, so they count as one observation.
    """
    return float(differences.sum() / max(spread(differences - differences.mean(), groups), 1e-12))


def spread(deviations: np.ndarray, groups: np.ndarray | None) -> float:
    """Returns the standard error of a sum, from each row's deviation. It is never less than for independent rows."""
    together = deviations if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    return float(max(np.linalg.norm(deviations), np.linalg.norm(together)))


def stretches(rows: pa.Table, spec: TableSpec, count: int) -> np.ndarray:
    """Returns for each row in which of `count` equally full stretches of time it lies, or without times, of the table.

    Rows that are close in time are near copies, as a day's weather is. So they count as one observation, and none is
    held out from a model that learns its neighbours.
    """
    has_times = spec.split.time in rows.column_names
    times = times_of(rows, spec.split.time or "") if has_times else np.zeros(len(rows))
    return np.argsort(np.argsort(times, kind="stable")) * count // len(rows)


def _log_losses(likelihoods: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(likelihoods, _LEAST_PROBABILITY))
