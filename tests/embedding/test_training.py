import dataclasses
import json
import os

import numpy as np
import pandas as pd
import pydantic
import pytest
import tensorflow as tf

from refit_models import embedding
from refit_models.core.errors import InputError
from refit_models.core.objectives import Objective
from refit_models.embedding import EmbeddingConfig, EmbeddingConfigSpec, EmbeddingModel, EmbeddingModule, SparseLookup
from refit_models.embedding.importance import importances
from refit_models.embedding.initialization import cold_reason, inherit, initial_model
from refit_models.embedding.model import fingerprints, rows_of
from refit_models.embedding.training import CheckpointSettings
from refit_models.nn.inputs import slot_arrays, slot_signature, slot_tensors
from refit_models.nn.statistics import compute_statistics
from refit_models.wals.factors import Factors, save_factors
from tests.embedding.frames import Slotter
from tests.embedding.shop import shop

ITEM = "item/é <b>"
TRAIN, VALIDATION, TEST = (
    shop(6000, seed=1).assign(noise=0.0),
    shop(500, seed=2).assign(noise=0.0),
    shop(500, seed=3).assign(noise=0.0),
)
SLOTTER = Slotter(TRAIN, "score")
SETTINGS = {"hidden": [32], "epochs": 15, "batch_size": 128, "regularization": 0.001, "learning_rate": 0.01}
SETTINGS |= {"crosses": [["tags", "price"]], "cross_buckets": 1000}


@pytest.fixture(scope="module")
def trained():
    return SLOTTER.train(TRAIN.sort_values("score"), VALIDATION, SETTINGS)


def predicted(model, frame, slotter=SLOTTER):
    return slotter.predict(model, frame)["probabilities" if slotter.classes else "prediction"]


def rmse(model, frame):
    return np.sqrt(np.mean((predicted(model, frame)[:, 0] - frame.score) ** 2))


def untrained(frame, settings, parent=None, pretrained=None):
    slotter = Slotter(frame, "score")
    found = compute_statistics([slotter(frame)], slotter.layout, 0, Objective())
    return initial_model(
        EmbeddingConfig(**settings), slotter.layout, 0, found, slotter.vocabularies, pretrained or {}, parent
    )


def vector(model, table, raw_id):
    return model.tables[f"tbl_{table}"][rows_of(fingerprints([raw_id]), model.table_keys[table])[0]]


def test_every_kind_of_column_is_learned_from_sorted_rows(trained):
    # Each column explains a deviation of 0.4 or more.
    assert rmse(trained.model, TEST) < 0.35
    growth = importances(trained.model, SLOTTER(VALIDATION))
    assert growth.pop("noise") == 0
    assert min(growth.values()) > 0.2


def test_the_export_is_the_best_epoch(trained):
    best = min(trained.curve, key=lambda epoch: epoch.validation)
    assert best.number == trained.best_epoch
    assert rmse(trained.model, VALIDATION) == pytest.approx(best.validation, rel=1e-3)


def test_a_stored_model_and_its_saved_model_predict_alike(trained, tmp_path):
    trained.model.save(tmp_path / "arrays")
    module = EmbeddingModule(EmbeddingModel.load(tmp_path / "arrays"))
    layout = SLOTTER.layout
    module.serve = tf.function(lambda arrays: module(slot_tensors(layout, arrays)), [slot_signature(layout)], False)
    tf.saved_model.save(module, str(tmp_path / "saved"))
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    np.testing.assert_allclose(
        loaded.serve(slot_arrays(SLOTTER(TEST).slots))["prediction"], predicted(trained.model, TEST), rtol=1e-6
    )
    assert loaded.serve(slot_arrays(SLOTTER(TEST[:0]).slots))["prediction"].shape == (0, 1)
    stored = (tmp_path / "arrays" / "embedding_spec.json").read_text("utf-8")
    assert EmbeddingConfigSpec.model_validate_json(stored) == trained.model.architecture.spec


def test_a_row_is_predicted_alone_as_in_a_batch(trained):
    np.testing.assert_allclose(predicted(trained.model, TEST[7:8]), predicted(trained.model, TEST)[7:8], rtol=1e-6)


def test_missing_values_unseen_ids_and_infinities_give_finite_predictions(trained):
    odd = TEST[:4].assign(
        user=[None, "stranger", "u1", "u1"],
        price=[np.nan, np.inf, -np.inf, 3e38],
        age=[np.nan, np.inf, 0, 0],
        tags=[[], ["odd"], None, ["sale"] * 500],
        topics=[{}, {"odd": 1.0}, {"sport": np.inf}, {"sport": -np.inf}],
    )
    assert np.isfinite(predicted(trained.model, odd)).all()
    nothing = pd.DataFrame({name: [np.nan] for name in TEST})
    assert abs(predicted(trained.model, nothing)[0, 0] - TRAIN.score.mean()) < 3


def test_a_stored_zero_is_not_missing(trained):
    zero, gap = (predicted(trained.model, TEST.assign(age=age)).mean() for age in (0.0, np.nan))
    assert gap - zero == pytest.approx(2, abs=0.3)


def test_a_warm_start_maps_rows_by_raw_id(trained):
    today = shop(400, seed=4).assign(noise=0.0).query("user != 'u0'")
    today = pd.concat([today, today[:3].assign(user="a newcomer")])
    model = untrained(today, SETTINGS, trained.model)
    assert cold_reason(model.architecture, trained.model.architecture) is None
    fresh = vector(model, "user", "a newcomer").copy()
    model = inherit(model, trained.model)
    np.testing.assert_array_equal(vector(model, "user", "a newcomer"), fresh)
    slotter = Slotter(today, "score")
    assert slotter.vocabularies["user"] != SLOTTER.vocabularies["user"]
    np.testing.assert_allclose(predicted(model, today[:-3], slotter), predicted(trained.model, today[:-3]), rtol=1e-6)


def test_a_warm_start_is_ahead_after_one_epoch(trained):
    warm = SLOTTER.train(TRAIN[:1000], VALIDATION, SETTINGS | {"epochs": 1}, parent=trained.model)
    assert warm.cold_reason is None
    assert rmse(warm.model, VALIDATION) <= rmse(trained.model, VALIDATION) * 1.0001 < trained.curve[0].validation / 2


@pytest.mark.parametrize(
    ("frame", "change", "reason"),
    [
        (TRAIN.drop(columns="noise"), {}, "numeric columns"),
        (TRAIN.drop(columns="user"), {}, "categorical columns"),
        (TRAIN, {"tables": {"user": {"dimension": 3}}}, "tables"),
        (TRAIN, {"cross_buckets": 7}, "`crosses`"),
        (TRAIN, {"hidden": [4]}, "`hidden`"),
    ],
)
def test_an_incompatible_parent_is_explained(trained, frame, change, reason):
    today = untrained(frame[:200], SETTINGS | change, trained.model)
    assert reason in cold_reason(today.architecture, trained.model.architecture)


def test_a_killed_run_resumes_to_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr("refit_models.nn.loop.STEPS_IN_A_BLOCK", 4)
    frame, validation = TRAIN[["user", "price", "score"]][:400], VALIDATION[["user", "price", "score"]]
    slotter, settings = Slotter(frame, "score"), {"hidden": [4], "epochs": 4, "table_optimizer": "adam"}
    checkpoints, epochs = CheckpointSettings(tmp_path, seconds=0), []

    def die(epoch):
        if epoch.number == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        slotter.train(frame, validation, settings, checkpoints=checkpoints, on_epoch=die)
    resumed = slotter.train(frame, validation, settings, checkpoints=checkpoints, on_epoch=epochs.append)
    unbroken = slotter.train(frame, validation, settings)
    assert [epoch.number for epoch in epochs] == [3, 4]
    np.testing.assert_allclose(resumed.curve, unbroken.curve, rtol=1e-6)
    np.testing.assert_allclose(*(predicted(run.model, validation, slotter) for run in (resumed, unbroken)), rtol=1e-7)

    epochs.clear()
    slotter.train(
        frame.assign(score=frame.score[::-1].to_numpy()),
        None,
        settings,
        checkpoints=checkpoints,
        on_epoch=epochs.append,
    )
    assert len(epochs) == 4, "other data must not resume from that checkpoint"


def test_a_checkpoint_is_synced_and_a_damaged_one_is_set_aside(tmp_path, monkeypatch, caplog):
    frame = TRAIN[["user", "price", "score"]][:200]
    slotter, settings = Slotter(frame, "score"), {"hidden": [], "epochs": 2}
    checkpoints, synced_inodes, epochs = CheckpointSettings(tmp_path, seconds=0), [], []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced_inodes.append(os.fstat(descriptor).st_ino))
    unbroken = slotter.train(frame, None, settings, checkpoints=checkpoints)
    (path,) = tmp_path.iterdir()
    assert synced_inodes[-2:] == [path.stat().st_ino, tmp_path.stat().st_ino]

    cut_off = path.read_bytes()[:1000]
    path.write_bytes(cut_off)
    afresh = slotter.train(frame, None, settings, checkpoints=checkpoints, on_epoch=epochs.append)
    assert epochs == unbroken.curve
    np.testing.assert_equal(afresh.model.tables, unbroken.model.tables)
    assert path.with_name(f"{path.name}.damaged").read_bytes() == cut_off
    assert f"{path} is damaged" in caplog.text


def test_training_stops_early_on_noise_and_predicts_the_class_shares():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"id": random.integers(300, size=1500).astype(str), "y": random.choice(3, 1500, p=[0.6, 0.3, 0.1])}
    )
    slotter = Slotter(frame, "y", classes=3)
    run = slotter.train(frame[:900], frame[900:], {"patience": 2, "hidden": []})
    assert len(run.curve) <= run.best_epoch + 2 < 10
    np.testing.assert_allclose(predicted(run.model, frame, slotter).mean(0), [0.6, 0.3, 0.1], atol=0.04)


def test_weights_count_as_repeated_rows():
    frame = pd.DataFrame({"x": np.zeros(200), "y": [0, 1] * 100})
    slotter = Slotter(frame, "y", classes=2)
    rows = dataclasses.replace(slotter(frame), weights=np.array([10, 30] * 100, np.float32))
    run = embedding.train(EmbeddingConfig(epochs=5, optimizer="sgd"), slotter.layout, [rows], [], classes=2)
    np.testing.assert_allclose(predicted(run.model, frame[:1], slotter), [[0.25, 0.75]], atol=0.02)


@pytest.mark.parametrize("optimizer", ["sgld", "variational_sgd"])
def test_a_sampler_gives_the_mean_and_deviation_of_its_samples(optimizer):
    x = np.random.default_rng(0).normal(size=(2, 700))
    frame = pd.DataFrame({"x": x[0], "score": np.sin(x[0]) + 0.3 * x[1]})
    slotter = Slotter(frame, "score")
    settings = {"optimizer": optimizer, "hidden": [16], "epochs": 10, "sampling": {"samples": 8, "thinning": 30}}
    model = slotter.train(frame[:500], frame[500:], settings).model
    near, far = slotter.predict(model, frame[500:]), slotter.predict(model, frame[500:].assign(x=30.0))
    assert np.sqrt(np.mean((near["prediction"][:, 0] - frame.score[500:]) ** 2)) < 0.35
    assert far["std"].mean() > 1.5 * near["std"].mean() > 0
    singles = [
        dataclasses.replace(model, weights={name: stack[index] for name, stack in model.samples.items()}, samples={})
        for index in range(8)
    ]
    each = [predicted(single, frame[500:], slotter) for single in singles]
    np.testing.assert_allclose(near["prediction"], np.mean(each, 0), atol=1e-5)
    np.testing.assert_allclose(near["std"], np.std(each, 0), atol=1e-5)


def test_a_shared_table_has_one_row_for_a_value_and_none_for_a_rare_one():
    frame = pd.DataFrame({"home": list("aabc"), "away": list("bdde"), "score": 1.0})
    model = untrained(frame, {"tables": {"team": {"columns": ["home", "away"], "dimension": 5}}})
    assert model.tables["tbl_team"].shape == (4, 5)  # a, b, d and the unseen
    rows = {name: rows_of(model.slot_keys[name], model.table_keys["team"]) for name in ("home", "away")}
    assert rows["home"][1] == rows["away"][0] != 3
    assert rows["home"][2] == rows["away"][2] == rows["home"][-1] == 3


@pytest.fixture
def factors(tmp_path):
    vectors = np.arange(9, dtype=np.float32).reshape(3, 3)
    save_factors(tmp_path, Factors("user", ["gone", "u7", "u1"], vectors), Factors("product", ["i3"], -vectors[1:2]))
    return tmp_path


def test_factors_start_tables_by_raw_id(factors):
    tables = {"user": {"factors": factors}, ITEM: {"factors": factors, "factors_of": "product"}}
    settings = {"tables": tables, "epochs": 1, "table_optimizer": {"learning_rate": 1e-9}, "min_count": 1000}
    frame = TRAIN[["user", ITEM, "score"]][:300]
    model = Slotter(frame, "score").train(frame, None, settings).model
    found = [vector(model, "user", "u7"), vector(model, "user", "u1"), vector(model, ITEM, "i3")]
    np.testing.assert_allclose(found, [[3, 4, 5], [6, 7, 8], [-3, -4, -5]], atol=1e-5)


def test_factors_are_exported_as_tables_of_a_spec(factors):
    spec = embedding.export_factors(factors, factors / "out")
    lookup = SparseLookup(spec)
    lookup.restore(factors / "out" / "tables")
    ids = json.loads((factors / "out" / "ids.json").read_text())
    np.testing.assert_array_equal(lookup.read()["tbl_user"][[ids["user"].index("u1"), -1]], [[6, 7, 8], [0, 0, 0]])
    assert EmbeddingConfigSpec.model_validate_json((factors / "out" / "embedding_spec.json").read_text()) == spec


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (ITEM, {}, "factors_of"),
        (ITEM, {"factors_of": "user"}, "None of the ids"),
        ("user", {"dimension": 8}, "Leave out its `dimension`"),
    ],
)
def test_factors_that_do_not_fit_are_refused(factors, table, settings, message):
    with pytest.raises(InputError, match=message):
        SLOTTER.train(TRAIN[:50], None, {"tables": {table: {"factors": factors, **settings}}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tables": ["usr"]}, "Did you mean 'user'"),
        ({"tables": ["price"]}, "not a categorical feature"),
        ({"tables": {"user": {"columns": ["tags"]}}}, "a column that it leaves out"),
        ({"crosses": [["user", "prize"]]}, "Did you mean 'price'"),
    ],
)
def test_wrong_columns_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        SLOTTER.train(TRAIN[:50], None, settings)


def test_tables_beyond_memory_are_refused_before_they_are_made(monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 2**15)
    with pytest.raises(InputError, match=r"15 GiB.*cross_buckets"):
        untrained(TRAIN[:50], {"crosses": [["user", "tags"]], "cross_buckets": 10**9})


def test_divergence_is_an_error_with_a_remedy():
    frame = TRAIN[["user", ITEM, "score"]][:600]
    with pytest.raises(InputError, match=r"diverged.*learning_rate"):
        Slotter(frame, "score").train(frame, None, {"table_optimizer": {"name": "sgd", "learning_rate": 1000}})


@pytest.mark.parametrize(
    "settings",
    [
        {"tables": {"a": None, "b": {"columns": ["a"]}}},
        {"tables": {"a": {"dimension": 10**6}}},
        {"table_optimizer": "sgld"},
        {"crosses": [["a"]]},
    ],
)
def test_wrong_settings_are_refused(settings):
    with pytest.raises(pydantic.ValidationError):
        EmbeddingConfig(**settings)


@pytest.mark.slow
def test_movielens_ratings_from_ids_alone(shared_data):
    ratings = pd.read_csv(shared_data / "movielens-small/ratings.csv.gz", dtype={"userId": str, "movieId": str})
    ratings = ratings.drop(columns="timestamp").rename(columns={"rating": "score"})
    held_out, rest = ratings[4::5], ratings[ratings.index % 5 != 4]
    train, validation = rest[np.arange(len(rest)) % 10 != 0], rest[::10]
    slotter = Slotter(train, "score")
    model = slotter.train(train, validation).model
    assert np.sqrt(np.mean((predicted(model, held_out, slotter)[:, 0] - held_out.score) ** 2)) <= 0.88
    assert importances(model, slotter(validation)).keys() == {"userId", "movieId"}
