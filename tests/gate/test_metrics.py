"""Metrics from merged group sums equal scikit-learn's on the rows."""

import numpy as np
import pytest
from sklearn import metrics

from refit_models.core.objectives import Objective
from refit_models.metrics import supervised
from refit_models.metrics.objectives import row_losses
from refit_models.metrics.resampling import Totals, bootstrap_draws, group_sums

RANDOM = np.random.default_rng(0)
ROWS, GROUPS = 5000, 200
SCORES = RANDOM.beta(1, 4, ROWS).round(3).clip(0.001)  # with ties
TRUTH = RANDOM.random(ROWS) < SCORES
WEIGHTS = RANDOM.exponential(size=ROWS)
GROUP = RANDOM.integers(GROUPS, size=ROWS)
PEERS = {
    "log_loss": lambda w: metrics.log_loss(TRUTH, SCORES, sample_weight=w),
    "accuracy": lambda w: metrics.accuracy_score(TRUTH, SCORES > 0.5, sample_weight=w),
    "auc": lambda w: metrics.roc_auc_score(TRUTH, SCORES, sample_weight=w),
    "pr_auc": lambda w: metrics.average_precision_score(TRUTH, SCORES, sample_weight=w),
    "precision": lambda w: metrics.precision_score(TRUTH, SCORES > 0.5, sample_weight=w),
    "recall": lambda w: metrics.recall_score(TRUTH, SCORES > 0.5, sample_weight=w),
    "rmse": lambda w: metrics.mean_squared_error(TRUTH * 1.0, SCORES, sample_weight=w) ** 0.5,
    "mae": lambda w: metrics.mean_absolute_error(TRUTH * 1.0, SCORES, sample_weight=w),
}
# These are the mean of the job's own loss, for which the pinball loss stands here.
PEERS |= dict.fromkeys(
    ("huber_loss", "quantile_loss", "poisson_deviance", "tweedie_deviance", "gamma_deviance", "custom_loss"),
    lambda w: metrics.mean_pinball_loss(TRUTH * 1.0, SCORES, sample_weight=w, alpha=0.9),
)


def totals(draws):
    sums = supervised.class_sums(np.where(TRUTH, SCORES, 1 - SCORES), (SCORES > 0.5) == TRUTH, WEIGHTS)
    sums |= supervised.binary_sums(TRUTH, SCORES, SCORES > 0.5, WEIGHTS)
    sums |= supervised.regression_sums(TRUTH * 1.0, SCORES, WEIGHTS)
    sums["own_loss"] = WEIGHTS * row_losses(Objective("quantile", 0.9), TRUTH * 1.0, SCORES)
    return Totals({name: group_sums(values, np.arange(ROWS), GROUP, GROUPS) for name, values in sums.items()}, draws)


@pytest.mark.parametrize("name", supervised.METRICS)
def test_value(name):
    assert supervised.METRICS[name](totals(np.ones((1, GROUPS))))[0] == pytest.approx(PEERS[name](WEIGHTS), rel=1e-9)


@pytest.mark.parametrize("name", supervised.METRICS)
def test_a_bootstrap_sample_is_the_metric_of_the_groups_drawn(name):
    draws = bootstrap_draws(GROUPS, 3)
    expected = [PEERS[name](WEIGHTS * counts[GROUP]) for counts in draws]
    np.testing.assert_allclose(supervised.METRICS[name](totals(draws)), expected, atol=2e-3)
