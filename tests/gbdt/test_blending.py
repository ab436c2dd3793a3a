"""What the defaults and `tune_minutes` make of several settings."""

import dataclasses
import itertools

import numpy as np
import pytest
from pytest import approx
from sklearn.datasets import make_friedman1

from refit_models.core.group import SINGLE_WORKER
from refit_models.gbdt import Ensemble, TreeConfig, fit
from refit_models.gbdt.boosting import model_selection
from refit_models.gbdt.boosting.model_selection import choose_shares
from refit_models.gbdt.losses import SquaredLoss
from refit_models.gbdt.tree.row_blocks import HeldOut
from tests.gbdt.tables import dense, same_model
from tests.scale.test_trees import assert_as_alone

TRAIN, TEST = (dense(*make_friedman1(rows, 6, noise=3, random_state=rows)) for rows in (300, 3000))


def rmse(model):
    return np.sqrt(np.mean((model.predict_raw(TEST.slots)[:, 0] - TEST.labels) ** 2))


@pytest.fixture(scope="module")
def bag():
    return fit(TreeConfig(), TRAIN, classes=0, assess=lambda held: {"held": np.std(held.scores - held.labels).item()})


def test_errors_that_cancel_are_blended_and_a_bad_candidate_is_left_out():
    labels, noise = np.zeros((1, 50), np.float32), np.random.default_rng(0).normal(size=(1, 50))
    candidates = [HeldOut(labels, scores, None) for scores in (noise, -2 * noise, noise + 9)]
    assert choose_shares(candidates, SquaredLoss(), SINGLE_WORKER) == approx([2 / 3, 1 / 3, 0])


def test_a_small_table_gets_the_mean_of_its_folds_which_beats_one_ensemble(bag, tmp_path):
    assert bag.settings["bagged_folds"] == 5
    assert sum(member["share"] for member in bag.settings["blend"]) == approx(1)
    assert bag.settings["held"] == approx(rmse(bag), rel=0.12)
    single = fit(TreeConfig(max_depth=6), TRAIN, classes=0)
    assert "blend" not in single.settings
    assert rmse(bag) < rmse(single)
    bag.save(tmp_path)
    assert Ensemble.load(tmp_path).settings == bag.settings


def test_a_bag_that_is_too_large_is_trained_afresh_as_a_final_fit_trains_it(bag, monkeypatch):
    monkeypatch.setattr(model_selection, "_MOST_TREES_IN_A_BAG", 0)
    afresh = fit(TreeConfig(), TRAIN, classes=0)
    assert afresh.forest.hessian_sums[afresh.forest.roots] == approx(300, rel=1e-4)
    assert rmse(afresh) == approx(rmse(bag), rel=0.03)
    assert same_model(afresh, fit(TreeConfig(), TRAIN, classes=0, blend=bag.settings["blend"]))


def test_workers_agree_on_a_blend_with_folds_by_key():
    rows = TRAIN.take(np.arange(120))
    rows = dataclasses.replace(rows, labels=(rows.labels > 15).astype(np.int32), keys=np.arange(120) // 2)
    assert_as_alone(2, TreeConfig(patience=1, threads=1), rows, classes=2)


@pytest.mark.parametrize("train_on_validation", [True, False])
def test_tuning_improves_what_is_unset_until_the_time_is_up(monkeypatch, train_on_validation):
    ticks = itertools.count()  # a second passes whenever the search looks at the clock
    monkeypatch.setattr(model_selection, "monotonic", lambda: next(ticks))
    given = {"trees": 25, "learning_rate": 0.3, "l2": 0.0, "patience": 3, "train_on_validation": train_on_validation}
    losses = []

    def assess(held):
        losses.append(np.mean((held.scores - held.labels) ** 2))
        return {}

    usual, tuned = (
        fit(TreeConfig(**given, tune_minutes=minutes), TRAIN, classes=0, assess=assess) for minutes in (None, 5)
    )
    assert 300 <= next(ticks) < 310
    assert losses[-1] < losses[0]
    assert tuned.settings["tuning_trials"] > 1 and "tuning_trials" not in usual.settings
    assert (tuned.settings["learning_rate"], tuned.settings["l2"]) == (0.3, 0)
