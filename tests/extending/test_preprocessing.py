"""A user's tf.Transform function, from the job file to the served model."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

import refit_pipelines
from refit_components.data.examples import ExampleSet, read_examples
from refit_components.features.transformed_examples import slot_rows
from refit_components.stored_model import StoredModel
from refit_models.gbdt import Ensemble
from refit_models.keras_model import train
from tests.cli import keeping_artifacts, refit, write_job
from tests.pipeline.served import serve
from tests.pipeline.shop import TYPES, orders

pytestmark = pytest.mark.pipeline
MODELS = {"gbdt": {"trees": 30, "learning_rate": 0.3}, "keras": {"build": "taxi_model:build", "epochs": 6}}


def own_job(folder, kind, **sections):
    shutil.copy(Path(__file__).with_name("own_features.py"), folder)
    shutil.copy(Path(__file__).parents[2] / "pipelines/examples/taxi_model.py", folder)
    (folder / "own_helper.py").write_text("BUCKETS = 4\n")
    orders(1500, 0).to_csv(folder / "train.csv", index=False)
    orders(300, 1).to_csv(folder / "eval.csv", index=False)
    data = {"train": "train.csv", "eval": "eval.csv", "types": TYPES, "missing": "?"}
    model = {"label": "returned", "exclude": "Order", "preprocessing": "own_features:preprocessing_fn"}
    return write_job(folder, data=data, model={"kind": kind, **model, **MODELS[kind]}, **sections)


@pytest.fixture(scope="module", params=["keras", pytest.param("gbdt", marks=pytest.mark.slow)])
def trained(request, tmp_path_factory):
    job, modules, real = own_job(tmp_path_factory.mktemp("own"), request.param), [], train.KerasModule
    with pytest.MonkeyPatch.context() as patch, keeping_artifacts():
        patch.setattr(train, "KerasModule", lambda *parts: modules.append(real(*parts)) or modules[0])
        record = refit("run", job, "--json").json
    model = StoredModel(record["saved_model"])
    (examples,) = job.parent.glob(".refit/job/work/run-*/artifacts/Slots/transformed_examples/*")
    tables = (table for path in ExampleSet(examples).files("eval") for table in read_examples(path))
    slots = slot_rows(pa.concat_tables(tables), model.plan.layout)
    if modules:
        scores = modules[0].predict(slots)["probabilities"][:, 1]
    else:
        scores = expit(Ensemble.load(model.assets / "trees").predict_raw(slots)[:, 0])
    return SimpleNamespace(job=job, record=record, model=model, slots=slots, scores=scores)


def test_the_outputs_are_the_slots_but_for_those_that_need_the_label(trained):
    layout = trained.model.plan.layout
    assert layout.dense == ("has discount", "price", "size_0", "size_1")
    assert [slot.name for slot in layout.sparse_floats] == ["discount"]
    ids = {slot.name: (slot.size, slot.multivalued) for slot in layout.sparse_ints}
    assert ids == {"Region": (5, False), "cross": (5, False), "tags": (6, True), "weekend": (5, False)}
    assert [warning for warning in trained.record["warnings"] if "Left out of the slots: 'leak'," in warning]
    assert trained.record["status"] == "promoted" and 0.7 < trained.record["metrics"]["auc"] < 0.95


def test_the_analyzers_saw_the_training_rows(trained):
    learnt, held_out = (np.log(orders(*size)["unit price"]) for size in ((1500, 0), (300, 1)))
    assert trained.slots.dense[:, 1] == pytest.approx((held_out - learnt.mean()) / learnt.std(ddof=0), abs=1e-4)


def test_a_process_without_refit_or_the_module_gets_from_raw_rows_what_training_did(trained):
    raw = orders(300, 1).drop(columns=["Order", "returned"])
    raw = raw.assign(size=[list(map(float, cell.split())) for cell in raw["size"]], placed=raw["placed"].astype(str))
    for outputs in serve(trained.record["saved_model"], raw).values():
        np.testing.assert_allclose(outputs["logistic"], trained.scores, atol=1e-5)


def test_predict_holds_the_input_against_the_raw_columns(trained):
    flags = ["--shap"] if trained.model.config.kind == "gbdt" else []
    result = refit("predict", trained.job, "--input", trained.job.with_name("eval.csv"), *flags)
    assert "Warning" not in result.stderr
    assert [float(row["p_yes"]) for row in result.rows] == pytest.approx(trained.scores, abs=1e-5)
    assert ("contribution_cross" in result.rows[0]) == bool(flags)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        ("misspelt", ['own_features.py", line', 'inputs["prize"]', "KeyError: 'prize'"]),
        pytest.param("changes_the_label", ["changes 'returned'"], marks=pytest.mark.slow),
    ],
)
def test_a_fault_in_the_function_is_shown_as_the_users(tmp_path, function, said):
    result = refit("run", own_job(tmp_path, "gbdt"), "--set", f"model.preprocessing=own_features:{function}", code=2)
    assert all(words in result.stderr for words in said), result.stderr
    assert "site-packages" not in result.stderr


@pytest.mark.slow
def test_a_sampled_model_with_a_lookup_layer_and_dropout_is_fitted_again_and_served(tmp_path):
    job = own_job(tmp_path, "keras", final_fit=True)
    settings = {"model.build": "own_features:with_a_lookup", "model.optimizer": "sgld", "model.sampling.thinning": 5}
    record = refit_pipelines.run(job, overrides=settings | {"model.learning_rate": 0.02})
    assert (record["status"], record["final_fit"]) == ("promoted", True), record["reasons"]
    assert (refit_pipelines.load(job).predict(orders(5, 2))["std"] > 0).all()
