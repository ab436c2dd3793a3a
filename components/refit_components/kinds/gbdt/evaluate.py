"""The evaluator of trees, which differs from that of other table models only under a custom loss."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize

from refit_components.kinds.gbdt.config import GbdtConfig
from refit_components.kinds.tabular.config import CUSTOM_LOSS
from refit_components.kinds.tabular.evaluate import TabularEvaluator
from refit_models.gbdt.custom_losses import GivenDerivativesLoss, custom_loss
from refit_models.metrics.objectives import to_raw

_ROWS_FOR_THE_CONSTANT = 50_000


class GbdtEvaluator(TabularEvaluator):
    """Judges every model, the champion and the baseline included, by the job's custom loss if it has one."""

    config: GbdtConfig

    def own_losses(self, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        if not self.config.has_custom_loss:
            return super().own_losses(labels, predictions)
        return self._custom_losses(labels, to_raw(self.config.regression_link, predictions)[None])

    def own_class_losses(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray | None:
        if not self.config.has_custom_loss:
            return None
        # Log-probabilities are the logits up to a constant, and for two classes their difference is the log-odds.
        logs = to_raw("log", probabilities).T
        return self._custom_losses(labels, np.diff(logs, axis=0) if len(logs) == 2 else logs)

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> float:
        if self.config.primary_metric("regression") != CUSTOM_LOSS:
            return super().best_constant(labels, weights)
        step = len(labels) // _ROWS_FOR_THE_CONSTANT + 1
        labels, weights = labels[::step], weights[::step]

        def total(constant: float) -> float:
            with np.errstate(all="ignore"):
                return np.nan_to_num(weights @ self.own_losses(labels, np.full(len(labels), constant)), nan=np.inf)

        return _least(total, np.unique(np.quantile(labels, np.linspace(0, 1, 21))).tolist())

    def _custom_losses(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each row's loss, from labels [rows] and raw scores [outputs, rows]."""
        loss = _loss(self.config.model_dump_json(), len(self.candidate.plan.classes))
        return loss.values(labels.astype(np.float32)[None], scores.astype(np.float32)).astype(np.float64)


@functools.lru_cache(maxsize=2)
def _loss(config: str, classes: int) -> GivenDerivativesLoss:
    """The custom loss of the settings, which come as JSON so that they can be a cache's key."""
    return custom_loss(GbdtConfig.model_validate_json(config), classes)


def _least(function: Callable[[float], float], grid: Sequence[float]) -> float:
    """The best point of an ascending grid, or a better one between its neighbours."""
    best = int(np.argmin([function(point) for point in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    between = optimize.minimize_scalar(function, bounds=bounds, method="bounded", options={"maxiter": 25}).x
    return float(min(grid[best], between, key=function))
