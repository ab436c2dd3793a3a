import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from pytest import approx
from sklearn.utils.estimator_checks import parametrize_with_checks

from refit_models.core.errors import InputError
from refit_models.gbdt import BoostedTreesClassifier, BoostedTreesRegressor
from tests.gbdt.tables import plain

EXACT = dict(plain(max_depth=4))
QUICK = {"trees": 10, "max_depth": 3, "learning_rate": 0.5}
FRAME = pd.DataFrame(
    {
        "city": pd.Categorical(["Oslo", "Lima", "Pune", None, "Oslo", "Oslo"]),
        "age": pd.array([30, 30, 30, 30, None, 30], "Int64"),
        "code": ["007", "7", "7", "7", "7", "7"],
    }
)
TARGET = [1.0, 2, 3, 4, 5, 6]


@parametrize_with_checks([BoostedTreesClassifier(**QUICK), BoostedTreesRegressor(**QUICK)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_categories_are_matched_by_value():
    model = BoostedTreesRegressor(**EXACT).fit(FRAME, TARGET)
    assert model.predict(FRAME) == approx(TARGET)
    reordered = FRAME.assign(city=pd.Categorical(FRAME.city, ["Rome", "Pune", "Oslo", "Lima"]))
    assert model.predict(reordered) == approx(TARGET)
    assert model.predict(FRAME.iloc[[2]].astype({"city": str})) == approx([3])
    assert model.predict(FRAME.assign(city="Rome")) == approx(model.predict(FRAME.assign(city="Kyiv")))
    with pytest.raises(ValueError, match="same order"):
        model.predict(FRAME[["code", "age", "city"]])
    with pytest.raises(InputError, match="pandas frame"):
        model.predict(np.zeros((1, 3)))


def test_a_stored_zero_differs_from_an_absent_entry():
    x = scipy.sparse.csr_matrix(([0.0, 1.0, np.nan], [0, 0, 0], [0, 1, 2, 2, 3]), (4, 1))
    model = BoostedTreesRegressor(**EXACT).fit(x, [1, 2, 3, 3])
    assert model.predict(x.tocsc()) == approx([1, 2, 3, 3])
    assert model.predict(np.array([[0.0], [1]])) == approx([3, 2])


@pytest.mark.parametrize("x", [FRAME, scipy.sparse.identity(6, format="csr")])
def test_contributions_and_importances_go_by_column(x):
    model = BoostedTreesRegressor(**EXACT).fit(x, TARGET)
    found = model.contributions(x)
    assert found.shape == (6, 1, x.shape[1] + 1)
    assert found.sum(-1)[:, 0] == approx(model.predict(x))
    assert (np.abs(found[:, 0, :-1]).sum(0) > 0).tolist() == (model.feature_importances_ > 0).tolist()


def test_save_and_load(tmp_path):
    model = BoostedTreesClassifier(**EXACT | {"examples_per_layer": (6, 7)}).fit(FRAME, list("abcabc"))
    model.save(tmp_path)
    loaded = BoostedTreesClassifier.load(tmp_path)
    assert (loaded.predict_proba(FRAME) == model.predict_proba(FRAME)).all()
    assert loaded.predict(FRAME).tolist() == list("abcabc")
    assert loaded.max_depth == 4
    with pytest.raises(InputError, match=r"BoostedTreesClassifier\.load"):
        BoostedTreesRegressor.load(tmp_path)


def test_warm_start_continues_and_otherwise_fit_resets():
    model = BoostedTreesRegressor(**EXACT | {"learning_rate": 0.5}, warm_start=True).fit(FRAME, TARGET)
    assert model.fit(FRAME, TARGET).predict(FRAME) == approx(0.75 * np.array(TARGET))
    assert model.set_params(warm_start=False).fit(FRAME, TARGET).predict(FRAME) == approx(0.5 * np.array(TARGET))


def test_given_validation_rows_steer_early_stopping():
    x = np.arange(600.0)[:, None]
    model = BoostedTreesRegressor(trees=5, train_on_validation=False)
    assert model.fit(x, x[:, 0], np.ones(600), X_val=x, y_val=x[:, 0]).ensemble_.rounds == 5
    assert model.fit(x, x[:, 0], X_val=x, y_val=x[::-1, 0]).ensemble_.rounds == 0


def test_the_estimators_need_no_tensorflow_and_the_config_no_numba():
    code = """
import sys
from refit_models.gbdt import TreeConfig
TreeConfig()
assert not {"numba", "numpy"} & set(sys.modules)
from refit_models.gbdt import BoostedTreesClassifier
BoostedTreesClassifier(trees=1).fit([[0], [1]], [0, 1]).predict([[0]])
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
