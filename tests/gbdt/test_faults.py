"""Tables as people have them: repeated rows, odd weights and gaps, and categories that come later."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import log_loss

from refit_models.gbdt import BoostedTreesClassifier, BoostedTreesRegressor, fit
from refit_models.gbdt.tree.row_blocks import RowBlock
from tests.gbdt.tables import mixed, plain

QUICK = {"learning_rate": 0.2, "max_depth": 4}


def customers(count, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 3))
    return x, random.logistic(size=count) < x @ [1, -1, 0.5]


@pytest.mark.parametrize("jitter", [0, 0.01], ids=["repeated rows", "like rows, with a key"])
def test_a_customers_rows_stay_in_one_fold(jitter):
    (x, y), (new, truth), keys = customers(300, 0), customers(2000, 1), np.arange(300).repeat(4)
    x = x[keys] + np.random.default_rng(2).normal(0, jitter, (1200, 3))
    model = BoostedTreesClassifier(**QUICK).fit(x, y[keys], groups=keys if jitter else None)
    assert model.ensemble_.rounds < 60
    assert log_loss(truth, model.predict_proba(new)) < 0.62  # folds by position give over 1


def test_a_table_of_few_distinct_rows_is_folded_by_position():
    cells = np.arange(1200) % 12
    model = BoostedTreesRegressor(**QUICK, trees=60).fit(cells[:, None], cells % 2)
    assert model.predict(cells[:12, None]) == approx(cells[:12] % 2, abs=0.05)


def test_later_validation_rows_are_never_mixed_with_earlier_ones(monkeypatch):
    rows, later = mixed(300), mixed(60, seed=1)
    later = dataclasses.replace(later, labels=-later.labels)
    config = plain(trees=5, learning_rate=0.3, early_stopping=True)
    assert fit(config, rows, later, classes=0).rounds > 0
    monkeypatch.delattr(RowBlock, "assign_folds")
    assert fit(config, rows, later, classes=0, validation_kind="later").rounds == 0


def test_a_warm_start_learns_new_categories():
    def table(means):
        return pd.DataFrame({"city": list(means) * 20}), list(means.values()) * 20

    model = BoostedTreesRegressor(**dict(plain(trees=2, max_depth=2)), warm_start=True).fit(*table({"m": 1, "z": 2}))
    model.fit(*table({"a": 7, "m": 1, "n": -4}))
    assert model.predict(pd.DataFrame({"city": list("amn")})) == approx([7, 1, -4], abs=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_weights_in_any_unit_give_the_same_model(unit):
    x, y = customers(500, 0)
    frame, weights = pd.DataFrame(x).assign(c=np.arange(500) % 7).astype({"c": "category"}), np.tile([0.5, 1.5], 250)
    usual, scaled = (
        BoostedTreesClassifier(trees=10, early_stopping=False).fit(frame.rename(columns=str), y, weights * factor)
        for factor in (1, unit)
    )
    difference = usual.predict_proba(frame.rename(columns=str)) - scaled.predict_proba(frame.rename(columns=str))
    assert np.abs(difference).mean() < 1e-3


def test_limits_that_dwarf_the_weights_get_a_warning(caplog):
    BoostedTreesClassifier(trees=2, min_child_weight=1).fit(*customers(100, 0), np.full(100, 1e-6))
    assert "weights are tiny" in caplog.text


@pytest.mark.parametrize("gap", [pd.NA, None, pd.NaT])
@pytest.mark.parametrize("more", [{}, {"city": ["a", pd.NA, "a", "a"]}])
def test_any_gap_in_a_column_of_objects(gap, more):
    frame, labels = pd.DataFrame({"age": pd.Series([1, gap, 2.5, 4], dtype=object), **more}), [1.0, 9, 2, 3]
    model = BoostedTreesRegressor(**dict(plain(max_depth=3))).fit(frame, labels)
    assert model.columns_.numbers == [0]
    assert model.predict(frame) == approx(labels)
    assert model.predict(frame.assign(age=[1, np.nan, 2.5, 4])) == approx(labels)
