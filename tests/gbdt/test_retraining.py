"""Saving, warm starts and resuming."""

import dataclasses

import numpy as np
import pytest
from pytest import approx

from refit_models.core.errors import InputError
from refit_models.gbdt import Ensemble, TreeConfig, fit, renumber
from refit_models.gbdt.boosting.booster import Booster
from refit_models.slots import SlotLayout, SlotRows, SparseRows, SparseSlot
from tests.gbdt.tables import LAYOUT, mixed, plain, same_model, scores

SETTINGS = {"max_depth": 4, "learning_rate": 0.3, "l2": 1, "center_bias": True}


@pytest.fixture(scope="module")
def champion():
    return fit(plain(trees=30, **SETTINGS), mixed(1500), classes=0)


def tomorrow(slots, new_ids):
    """The rows with their ids mapped, a new dense slot in front, and `b` turned into a sparse float."""

    def mapped(entries, name):
        return dataclasses.replace(entries, ids=new_ids[name][entries.ids].astype(np.int32))

    a, b, noise = slots.dense.T
    b = SparseRows(np.r_[0, np.cumsum(~np.isnan(b))], np.zeros((~np.isnan(b)).sum(), np.int32), b[~np.isnan(b)])
    floats = (b, slots.sparse_floats[0], mapped(slots.sparse_floats[1], "weighted"))
    layout = SlotLayout(
        dense=("0", "a", "noise"),
        sparse_floats=(SparseSlot(name="b"), *LAYOUT.sparse_floats),
        sparse_ints=LAYOUT.sparse_ints,
    )
    ints = mapped(slots.sparse_ints[0], "colour"), mapped(slots.sparse_ints[1], "tags")
    return SlotRows(layout, np.stack([noise * 2, a, noise], 1), floats, ints)


def shuffled_ids():
    random = np.random.default_rng(0)
    return {"weighted": random.permutation(39), "colour": random.permutation(8), "tags": random.permutation(29)}


def test_save_and_load(champion, tmp_path):
    champion.save(tmp_path)
    assert same_model(Ensemble.load(tmp_path), champion)
    file = tmp_path / "ensemble.npz"
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(InputError, match="not a saved ensemble"):
        Ensemble.load(tmp_path)


def test_renumbering_changes_no_score(champion):
    slots, new_ids = mixed(500, seed=1).slots, shuffled_ids()
    moved = tomorrow(slots, new_ids)
    assert (renumber(champion, moved.layout, new_ids).predict_raw(moved) == champion.predict_raw(slots)).all()
    with pytest.raises(InputError, match="takes the slots"):
        champion.predict_raw(moved)


def test_ids_that_left_the_vocabulary_count_as_unseen(champion):
    slots, kept = mixed(500, seed=1).slots, {"weighted": np.arange(39), "colour": np.arange(8), "tags": np.arange(29)}
    unseen = {name: np.where(ids < 2, len(ids), ids) for name, ids in kept.items()}
    dropped = {name: np.where(ids < 2, -1, ids) for name, ids in kept.items()}
    rows = tomorrow(slots, unseen)
    found = renumber(champion, rows.layout, dropped).predict_raw(rows)
    assert (found == renumber(champion, rows.layout, kept).predict_raw(rows)).all()


def test_a_slot_that_is_gone_or_changed_is_named(champion):
    with pytest.raises(InputError, match="'a', which is gone"):
        renumber(champion, LAYOUT.model_copy(update={"dense": ("b", "noise")}), {})
    lists = tuple(slot.model_copy(update={"multivalued": True}) for slot in LAYOUT.sparse_ints)
    with pytest.raises(InputError, match="'colour', which is a list"):
        renumber(champion, LAYOUT.model_copy(update={"sparse_ints": lists}), {})


def test_a_warm_start_keeps_the_parent_and_fits_what_it_left(champion):
    new_ids, rows, probe = shuffled_ids(), mixed(800, seed=2), mixed(2000, seed=3).slots
    rows = dataclasses.replace(
        rows, slots=tomorrow(rows.slots, new_ids), labels=rows.labels + 3 * (rows.slots.dense[:, 2] > 0)
    )
    parent = renumber(champion, rows.slots.layout, new_ids)
    child = fit(plain(trees=10, **SETTINGS), rows, classes=0, parent=parent)
    assert child.rounds == 40
    parent_rounds = Ensemble.of(child.layout, child.features, child.split_rounds()[:30], child.bias, 0)
    assert (parent_rounds.predict_raw(tomorrow(probe, new_ids)) == champion.predict_raw(probe)).all()
    before, after = (np.mean((model.predict_raw(rows.slots)[:, 0] - rows.labels) ** 2) for model in (parent, child))
    assert after < before / 10


def test_a_warm_start_on_the_same_rows_equals_training_longer():
    rows = mixed(200)
    parent = fit(plain(trees=3, **SETTINGS), rows, classes=0)
    assert scores(plain(trees=2, **SETTINGS), rows, parent=parent) == approx(scores(plain(trees=5, **SETTINGS), rows))


def test_a_warm_started_ensemble_stays_under_its_cap(champion):
    model = champion
    for night in range(3):
        model = fit(plain(trees=8, max_total_trees=40, **SETTINGS), mixed(200, seed=night), classes=0, parent=model)
    assert model.rounds == 40
    assert fit(plain(trees=100, max_total_trees=10), mixed(200), classes=0, parent=model).rounds == 10


def test_a_parent_with_other_outputs_is_refused(champion):
    with pytest.raises(InputError, match="other outputs"):
        fit(plain(), mixed(100, 3), classes=3, parent=champion)


class TestCheckpoints:
    config = TreeConfig(trees=6, max_depth=3)  # six rounds to search, and six to finish
    train, held = mixed(300, 3), mixed(500, 3, seed=1)

    def run(self, folder, monkeypatch, dies_at=None, train=train):
        steps, curve, step = [], [], Booster.step

        def counted(booster):
            if len(steps) == dies_at:
                raise KeyboardInterrupt
            steps.append(step(booster))

        with monkeypatch.context() as patch:
            patch.setattr(Booster, "step", counted)
            options = {"on_round": lambda *losses: curve.append(losses), "checkpoints": folder, "checkpoint_seconds": 0}
            return fit(self.config, train, self.held, classes=3, **options), curve, len(steps)

    @pytest.mark.parametrize("dies_at", [3, 6, 9])
    def test_a_killed_fit_goes_on_to_the_same_model(self, tmp_path, monkeypatch, dies_at):
        expected, expected_curve, all_steps = self.run(None, monkeypatch)
        with pytest.raises(KeyboardInterrupt):
            self.run(tmp_path, monkeypatch, dies_at)
        model, curve, steps = self.run(tmp_path, monkeypatch)
        assert same_model(model, expected)
        assert (curve, steps) == (expected_curve, all_steps - dies_at)

    def test_a_checkpoint_of_other_rows_or_a_damaged_one_is_ignored(self, tmp_path, monkeypatch):
        self.run(tmp_path, monkeypatch, train=dataclasses.replace(self.train, labels=self.train.labels[::-1]))
        assert self.run(tmp_path, monkeypatch)[2] == 12
        (tmp_path / "checkpoint.npz").write_bytes(b"PK")
        assert self.run(tmp_path, monkeypatch)[2] == 12
        assert (tmp_path / "checkpoint.npz.damaged").read_bytes() == b"PK"
