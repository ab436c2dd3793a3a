"""Default settings on real data, with the splits of the quality benchmark."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.metrics import log_loss

from benchmarks.trees import quality
from benchmarks.trees.objectives import LOSSES
from refit_models.gbdt import BoostedTreesClassifier, BoostedTreesRegressor, TreeConfig
from refit_models.metrics.objectives import row_losses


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


@pytest.fixture(scope="module", params=["housing", "taxi"])
def amounts(request, shared_data):
    """Positive labels, in a unit that suits Huber's δ of 1."""
    if request.param == "housing":
        x, y, _, _ = quality.load("housing", shared_data)
        return x[:6000], y[:6000] / 50_000
    trips = pd.read_csv(shared_data / "chicago-taxi/data.csv.gz").query("0 < fare < 100")
    trips = trips.select_dtypes("number").sample(6000, random_state=0)
    return trips.drop(columns="fare"), trips.fare.to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize(("ours", "theirs"), [pair[:2] for pair in LOSSES], ids=[pair[0]["loss"] for pair in LOSSES])
def test_each_loss_against_lightgbm_with_the_same(amounts, ours, theirs):
    x, y = amounts
    models = BoostedTreesRegressor(**ours, threads=1), LGBMRegressor(**theirs, n_jobs=1, verbose=-1)
    own, peer = (
        row_losses(TreeConfig(**ours).objective, y[1000:], model.fit(x[:1000], y[:1000]).predict(x[1000:])).mean()
        for model in models
    )
    assert own < 1.01 * peer
