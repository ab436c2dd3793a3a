"""Default settings on real data, with the splits of the quality benchmark."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.metrics import log_loss

from benchmarks.trees import quality
from refit_models.gbdt import BoostedTreesClassifier, BoostedTreesRegressor


@pytest.fixture
def load(shared_data):
    def load(name):
        x, y, rows, cut = quality.load(name, shared_data)
        return (x.iloc[:rows], y[:rows]), x.iloc[cut:], y[cut:]

    return load


def test_adult(load):
    train, x, y = load("adult")
    assert log_loss(y, BoostedTreesClassifier().fit(*train).predict_proba(x)) <= 0.277


def test_letter(load):
    train, x, y = load("letter")
    assert BoostedTreesClassifier().fit(*train).score(x, y) >= 0.96


@pytest.mark.parametrize("name", ["housing", "housing-500"])
def test_housing_against_lightgbm(load, name):
    train, x, y = load(name)
    ours, theirs = (
        np.sqrt(np.mean((model.fit(*train).predict(x) - y) ** 2))
        for model in (BoostedTreesRegressor(), LGBMRegressor(n_jobs=1, verbose=-1))
    )
    assert ours < theirs
