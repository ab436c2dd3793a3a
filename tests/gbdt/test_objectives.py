"""The named losses against scikit-learn's formulas, and custom ones against their own."""

import numpy as np
import pydantic
import pytest
from pytest import approx
from scipy.special import expit
from sklearn import metrics

from refit_models.core.errors import InputError
from refit_models.gbdt import BoostedTreesClassifier, BoostedTreesRegressor, TreeConfig
from refit_models.gbdt.custom_losses import custom_loss
from refit_models.metrics.objectives import best_constant, row_losses
from tests.gbdt.tables import LOSSES, plain

RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.integers(0, 3, (900, 1))
LABELS, WEIGHTS = RANDOM.gamma(2, 1 + 2 * GROUPS[:, 0]), RANDOM.uniform(0.5, 2, 900)


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("absolute", metrics.mean_absolute_error, {}),
        ("quantile", metrics.mean_pinball_loss, {"alpha": 0.9}),
        ("poisson", metrics.mean_poisson_deviance, {}),
        ("tweedie", metrics.mean_tweedie_deviance, {"power": 1.3}),
        ("gamma", metrics.mean_gamma_deviance, {}),
        ("huber", lambda y, p: np.where(abs(y - p) < 2, (y - p) ** 2 / 2, 2 * abs(y - p) - 2).mean(), {}),
    ],
)
def test_each_loss_and_its_best_constant(name, formula, options):
    objective, predictions = TreeConfig(**LOSSES[name]).objective, LABELS[::-1]
    assert row_losses(objective, LABELS, predictions).mean() == approx(formula(LABELS, predictions, **options))
    best = best_constant(objective, LABELS, WEIGHTS)
    below, at, above = (WEIGHTS @ row_losses(objective, LABELS, np.full(900, best * f)) for f in (0.999, 1, 1.001))
    assert at < min(below, above)


@pytest.mark.parametrize("unit", [1e-4, 1e6])
@pytest.mark.parametrize("name", LOSSES)
def test_each_group_gets_its_own_optimum_in_any_unit(name, unit):
    settings = LOSSES[name] | ({"huber_delta": 2 * unit} if name == "huber" else {})
    model = BoostedTreesRegressor(**settings, trees=50, learning_rate=0.5, max_depth=2, early_stopping=False)
    model.fit(GROUPS, LABELS * unit, WEIGHTS)
    objective, members = TreeConfig(**settings).objective, np.arange(3)[:, None] == GROUPS.T
    expected = [best_constant(objective, LABELS[own] * unit, WEIGHTS[own]) for own in members]
    assert model.predict([[0], [1], [2]]) == approx(expected, rel=0.02)


def test_the_median_of_a_count_that_is_mostly_zero():
    random = np.random.default_rng(0)
    x = random.normal(size=(8000, 8))
    counts = random.poisson(np.exp(x[:, 0] - 1.8))
    model = BoostedTreesRegressor(loss="absolute").fit(x[:4000], counts[:4000])
    error_of_zero = counts[4000:].mean()
    assert metrics.mean_absolute_error(counts[4000:], model.predict(x[4000:])) < 0.95 * error_of_zero


def test_the_link_is_saved_and_a_warm_start_needs_the_same(tmp_path):
    model = BoostedTreesRegressor(loss="poisson", trees=2, warm_start=True).fit(GROUPS, LABELS)
    model.save(tmp_path)
    assert BoostedTreesRegressor.load(tmp_path).predict(GROUPS) == approx(model.predict(GROUPS))
    assert model.predict(GROUPS).mean() == approx(LABELS.mean(), rel=0.1)  # and not its logarithm
    with pytest.raises(InputError, match="another link"):
        model.set_params(loss="absolute").fit(GROUPS, LABELS)


@pytest.mark.parametrize(
    ("loss", "labels", "message"),
    [("poisson", [1, -2], "below 0, and one is -2"), ("gamma", [0, 1], "tweedie"), ("tweedie", [0, 0], "all are 0")],
)
def test_labels_that_a_loss_cannot_take(loss, labels, message):
    with pytest.raises(InputError, match=message):
        BoostedTreesRegressor(loss=loss).fit([[0], [1]], labels)


def test_a_named_loss_is_not_for_classes():
    with pytest.raises(InputError, match="for a regression"):
        BoostedTreesClassifier(loss="poisson").fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "poison"}, "choose from squared"),
        ({"loss": "quantile"}, "needs `quantile`"),
        ({"quantile": 0.9}, "needs `loss: quantile`"),
        ({"loss": "gamma", "link": "log"}, "custom loss"),
    ],
)
def test_settings_that_do_not_go_together(settings, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        TreeConfig(**settings)


def pinball(labels, raw):
    return np.where(raw > labels, 0.1, -0.9), np.ones_like(raw)


def poisson(labels, raw):
    return np.exp(raw) - labels, np.exp(raw)


def test_a_loss_given_as_derivatives_is_their_integral():
    y, raw = RANDOM.poisson(2, (1, 50)).astype("f4"), RANDOM.normal(size=(1, 50)).astype("f4")

    def values(function, labels, scores, classes=0, **more):
        return custom_loss(TreeConfig(loss_derivatives=function, **more), classes).values(labels, scores)

    assert values(pinball, y, raw) == approx(np.maximum(0.9 * (y - raw), 0.1 * (raw - y))[0], abs=1e-5)
    for link in ("log", None):  # it may differ by a term of the label alone
        change = values(poisson, y, raw, link=link) - values(poisson, y, raw - 1, link=link)
        assert change == approx((np.exp(raw) - np.exp(raw - 1) - y)[0], abs=1e-4)
    logistic = values(lambda y, s: (expit(s) - y, s * 0 + 1), y % 2, raw, classes=2)
    assert logistic == approx((np.logaddexp(0, raw) - y % 2 * raw)[0], abs=1e-5)


def test_a_custom_quantile_loss_stops_by_itself():
    model = BoostedTreesRegressor(loss_derivatives=pinball, learning_rate=1, trees=200, max_depth=2)
    assert (model.fit(GROUPS, LABELS).predict(GROUPS) > LABELS).mean() == approx(0.9, abs=0.03)


def test_a_custom_loss_names_its_link():
    settings = dict(plain(trees=8, max_depth=2, center_bias=True, loss_derivatives=poisson, link="log"))
    found = BoostedTreesRegressor(**settings).fit(GROUPS, LABELS).predict([[2]])
    assert found == approx([LABELS[GROUPS[:, 0] == 2].mean()], rel=1e-4)
