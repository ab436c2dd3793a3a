"""The network's scaled losses against the metrics' formulas."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder

from refit_models.embedding import EmbeddingConfig
from refit_models.embedding.initialization import initial_model
from refit_models.metrics.objectives import best_constant, row_losses
from refit_models.nn.statistics import compute_statistics
from refit_models.nn.targets import losses, predictions, regression_metric
from tests.embedding.frames import Slotter
from tests.gbdt.tables import LOSSES

RANDOM = np.random.default_rng(0)
SHOPS = RANDOM.choice(list("abc"), 3000)
FRAME = pd.DataFrame({"shop": SHOPS, "sold": RANDOM.gamma(2, np.where(SHOPS == "a", 500, 100))})
SLOTTER = Slotter(FRAME, "sold")


@pytest.mark.parametrize("name", LOSSES)
def test_the_loss_is_the_metric_times_a_constant_and_starts_at_the_best_constant(name):
    config, rows = EmbeddingConfig(**LOSSES[name]), SLOTTER(FRAME)
    statistics = compute_statistics([rows], SLOTTER.layout, 0, config.objective)
    network = initial_model(config, SLOTTER.layout, 0, statistics, SLOTTER.vocabularies, {}).architecture
    output = RANDOM.normal(size=(3000, 1)).astype(np.float32)
    expected = row_losses(config.objective, rows.labels, np.array(predictions(network, output))[:, 0]).mean()
    assert regression_metric(network, float(np.mean(losses(network, output, rows.labels)))) == approx(
        expected, rel=1e-4
    )
    start = best_constant(config.objective, rows.labels, np.ones(3000))
    assert np.array(predictions(network, 0 * output[:1])) == approx(np.array([[start]]), rel=1e-5)


def test_a_quantile_is_learned():
    settings = LOSSES["quantile"] | {"hidden": [], "epochs": 15, "batch_size": 128}
    found = SLOTTER.predict(SLOTTER.train(FRAME, settings=settings).model, FRAME)["prediction"][:, 0]
    assert (FRAME.sold < found).groupby(SHOPS).mean().tolist() == approx([0.9] * 3, abs=0.04)


def test_ratings_of_only_ids_beat_a_ridge_regression_on_one_hot_ids():
    """Raters differ little and items much, which no single penalty suits."""
    ids = RANDOM.integers(0, 400, (2, 8000))
    effects = RANDOM.normal(size=(2, 400)) * [[0.15], [1.0]]
    ratings = np.take_along_axis(effects, ids, 1).sum(0) + RANDOM.normal(size=8000)
    frame = pd.DataFrame({"rater": ids[0].astype(str), "item": ids[1].astype(str), "rating": ratings})
    train, validation, test, slotter = frame[:3500], frame[3500:4000], frame[4000:], Slotter(frame, "rating")
    model = slotter.train(train, validation, {"hidden": [8], "epochs": 2}).model
    ours = np.mean((slotter.predict(model, test)["prediction"][:, 0] - test.rating) ** 2)
    one_hot = OneHotEncoder().fit_transform(ids.T)
    for penalty in (1, 3, 10):
        ridge = Ridge(penalty).fit(one_hot[:4000], ratings[:4000])
        assert ours < np.mean((ridge.predict(one_hot[4000:]) - test.rating) ** 2)
