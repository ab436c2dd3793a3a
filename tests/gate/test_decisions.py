"""Thresholds from goals, and the primary metric."""

import numpy as np
import pydantic
import pytest
from pytest import approx
from sklearn.metrics import precision_recall_curve

from refit_components.kind import model_config
from refit_models.core.errors import InputError
from refit_models.metrics.supervised import DecisionCurve


def config(kind="gbdt", **settings):
    return model_config({"kind": kind, "label": "y", **settings})


def test_a_goal_gets_the_best_threshold_that_meets_it():
    random = np.random.default_rng(0)
    scores, weights = random.random(500).round(2).astype(np.float32), random.uniform(0.5, 2, 500)
    positive = random.random(500) < scores
    curve = DecisionCurve.of(scores, weights * positive, weights * ~positive)
    precision, recall, _ = precision_recall_curve(positive, scores, sample_weight=weights)

    def outcome(point):
        flagged = scores > np.float32(curve.threshold(point))
        return weights[flagged & positive].sum() / np.array([weights[flagged].sum(), weights[positive].sum()])

    reached, found = outcome(curve.with_precision(0.8))
    assert (reached >= 0.8, found) == (True, approx(recall[precision >= 0.8].max()))
    reached, found = outcome(curve.with_recall(0.9))
    assert (found >= 0.9, reached) == (True, approx(precision[recall >= 0.9].max()))


def test_a_precision_out_of_reach_gets_the_closest():
    curve = DecisionCurve.of(np.array([0.9, 0.5, 0.1]), np.array([1.0, 3, 0]), np.array([1.0, 0, 9]))
    assert curve.threshold(curve.with_precision(0.95)) == approx(0.3)


@pytest.mark.parametrize("kind", ["gbdt", "embedding"])
def test_the_primary_metric_is_the_losss_own_unless_the_job_names_one(kind):
    assert config(kind, loss="Tweedie").metrics() == ("tweedie_deviance", "rmse", "mae")
    assert config(kind, loss="absolute").metrics() == ("mae", "rmse")
    assert config(kind, loss="poisson", metric="RMSE").metrics() == ("rmse", "poisson_deviance", "mae")
    assert config(kind, metric="pr_auc").metrics("binary")[:2] == ("pr_auc", "log_loss")
    assert config(kind, loss="poisson").roles().task == "regression"
    with pytest.raises(InputError, match=r"model\.metric: a multiclass model"):
        config(kind, metric="auc").metrics("multiclass")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": {"precision": 90}}, "one goal between 0 and 1"),
        ({"threshold": {"precision": 0.9, "recall": 0.5}}, "one goal"),
        ({"threshold": {"f1": 0.5}}, "one goal"),
        ({"metric": "prauc"}, "Did you mean 'pr_auc'"),
        ({"loss": "gamma", "task": "binary"}, "for a regression"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        config(**settings)
