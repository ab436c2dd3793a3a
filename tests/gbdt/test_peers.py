"""XGBoost as an outside oracle: with a bin for each value and the same settings, the trees are the same."""

import numpy as np
import pytest
import scipy.sparse
import xgboost

from refit_models.gbdt import BoostedTreesClassifier, BoostedTreesRegressor
from tests.gbdt.tables import plain


@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_trees_equal_those_of_xgboost(objective, form):
    random = np.random.default_rng(0)
    x = random.integers(1, 30, (1000, 6)).astype(np.float32)
    y = np.sin(x[:, 0] / 4) + x[:, 1] * x[:, 2] / 300 + random.normal(0, 0.5, 1000)
    y, estimator = (y > 1, BoostedTreesClassifier) if "logistic" in objective else (y, BoostedTreesRegressor)
    weights, gaps = random.uniform(0.5, 2, 1000), random.random(x.shape) < 0.2
    x = np.where(gaps, np.nan, x) if form == "dense" else scipy.sparse.csr_matrix(np.where(gaps, 0, x))

    config = plain(trees=8, max_depth=4, learning_rate=0.3, l1=0.2, l2=1.5, min_child_weight=3, tree_complexity=0.1)
    ours = estimator(**dict(config)).fit(x, y, weights)
    settings = {"max_depth": 4, "eta": 0.3, "alpha": 0.2, "lambda": 1.5, "min_child_weight": 3, "gamma": 0.1}
    data = xgboost.DMatrix(x, y, weight=weights, base_margin=np.zeros(1000), nthread=1)
    theirs = xgboost.train({**settings, "objective": objective, "nthread": 1}, data, 8)

    raw = getattr(ours, "decision_function", ours.predict)(x)
    assert raw == pytest.approx(theirs.predict(data, output_margin=True), abs=1e-4)
    gains = np.array([theirs.get_score(importance_type="total_gain")[f"f{i}"] for i in range(6)])
    assert ours.feature_importances_ == pytest.approx(gains / gains.sum(), abs=0.01)  # equal splits may tie
