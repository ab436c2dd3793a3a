"""Over three nights each example promotes, rejects a worse model and promotes again. Then it is rolled back."""

import importlib
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import refit_pipelines
from tests.cli import refit

pytestmark = [pytest.mark.pipeline, pytest.mark.slow, pytest.mark.examples]
EXAMPLES = Path(__file__).parents[2] / "pipelines/examples"


@pytest.fixture(scope="module")
def trips(shared_data):
    return pd.read_csv(shared_data / "chicago-taxi/data.csv.gz")


def rolls_back(job, root, trips):
    history = refit("history", job, "--root", root, "--json").json
    assert [record["status"] for record in history] == ["promoted", "rejected", "promoted"], history
    assert "significantly worse" in " ".join(history[1]["reasons"])
    assert not [warning for warning in history[0]["warnings"] if "Serving" in warning]
    refit("rollback", job, "--root", root)
    model = refit_pipelines.load(job, root=root)
    errors = (model.predict(trips[-500:])["prediction"] - trips["fare"][-500:]).abs()
    assert model.version == 1 and errors.mean() < 0.6 * (trips["fare"] - trips["fare"].median())[-500:].abs().mean()


@pytest.mark.parametrize(
    ("name", "usual", "worse"),
    [("taxi", ["model.trees=100"], "model.trees=1"), ("taxi_keras", ["model.epochs=5"], "model.learning_rate=0.00002")],
)
def test_a_job(name, usual, worse, trips, tmp_path):
    for path in EXAMPLES.glob("taxi*.*"):
        shutil.copy(path, tmp_path)
    job = tmp_path / f"{name}.yaml"
    (data := tmp_path / yaml.safe_load(job.read_text())["data"]["train"]).parent.mkdir(parents=True)
    for rows, settings in ((3000, usual), (3500, [*usual, worse]), (4500, usual)):
        trips[:rows].to_csv(data, index=False)
        refit("run", job, *(word for setting in settings for word in ("--set", setting)))
    rolls_back(job, tmp_path / ".refit", trips)


def test_the_stock_pipeline(trips, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("stock_pipeline")
    (tmp_path / "data").mkdir()
    trips[:2000].to_csv(tmp_path / "data/trips.csv", index=False)
    for steps in (150, 1, 600):
        example.run(str(tmp_path / "data"), str(tmp_path), steps)
    rolls_back(example.NAME, tmp_path / "registry", trips)


def test_slots_take_a_stock_transforms_graph_and_a_missing_feature_is_named(trips, tmp_path, monkeypatch):
    from tfx import v1 as tfx

    from refit_components import Evaluator, Slots
    from tests.pipeline.test_stock import run

    monkeypatch.syspath_prepend(EXAMPLES)
    for name, columns in (("data", ["fare", "trip_miles", "trip_seconds"]), ("fewer", ["fare", "trip_miles"])):
        (tmp_path / name).mkdir()
        trips[:1500][columns].to_csv(tmp_path / name / "trips.csv", index=False)
    examples, fewer = (tfx.components.CsvExampleGen(str(tmp_path / name)).with_id(name) for name in ("data", "fewer"))
    raw = examples.outputs["examples"]
    statistics = tfx.components.StatisticsGen(raw)
    schema = tfx.components.SchemaGen(statistics.outputs["statistics"], infer_feature_shape=False)
    options = {"preprocessing_fn": "stock_pipeline.preprocessing_fn", "disable_statistics": True, "materialize": False}
    transform = tfx.components.Transform(raw, schema.outputs["schema"], **options)
    model = {"kind": "gbdt", "label": "fare", "loss": "absolute", "trees": 50}
    slots = Slots(raw, model, schema.outputs["schema"], transform_graph=transform.outputs["transform_graph"])
    trainer = tfx.components.Trainer(
        run_fn="refit_components.trainers.gbdt.run_fn",
        examples=slots.outputs["transformed_examples"],
        transform_graph=slots.outputs["transform_graph"],
    )
    evaluator = Evaluator(raw, trainer.outputs["model"])
    pusher = refit_pipelines.RegistryPusher("a", tmp_path, trainer.outputs["model"], evaluator.outputs["evaluation"])
    lacking = Evaluator(fewer.outputs["examples"], trainer.outputs["model"]).with_id("Lacking")
    lacking.add_upstream_node(pusher)
    with pytest.raises(refit_pipelines.InputError, match="takes 'trip_seconds'"):
        run(tmp_path, [examples, fewer, statistics, schema, transform, slots, trainer, evaluator, pusher, lacking])
    (answer,) = refit_pipelines.load("a", root=tmp_path).explain({"trip_miles": 17, "trip_seconds": 2000})
    assert 25 < answer["prediction"] < 55 and answer["contribution_numbers_0"] > 0
