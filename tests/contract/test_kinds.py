"""What every kind of model must do. Each is run once, through the commands, and looked at from several sides."""

import json
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from refit_components.kind import KINDS
from refit_components.stored_model import StoredModel
from refit_models.training.checkpoints import Checkpointer
from tests.cli import refit
from tests.compatibility.record_release import INTERRUPTED_AT, MODELS, interrupt, write_inputs

pytestmark = pytest.mark.pipeline


@pytest.fixture(scope="module", params=KINDS)
def story(request, tmp_path_factory):
    kind, folder = request.param, tmp_path_factory.mktemp("contract") / "job"
    job = write_inputs(kind, folder)
    seen = SimpleNamespace(kind=kind, job=job, folder=folder, checkpoints=[])

    interrupt(job, INTERRUPTED_AT[kind])
    load = Checkpointer.load
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpointer, "load", lambda self: seen.checkpoints.append(load(self)) or seen.checkpoints[-1])
        seen.first = refit("run", job, "--json").json
    (database,) = folder.rglob("metadata.sqlite")
    query = "select string_value from ExecutionProperty where name = 'custom_config'"
    seen.custom_config = json.loads(sqlite3.connect(database).execute(query).fetchall()[-1][0])
    seen.warm = refit("run", job, "--json", "--set", "model.warm_start=true").json
    seen.rows = pd.read_csv(folder / "day-1.csv", dtype=str)[:20]
    return seen


def predict(story, rows, *options, code=0):
    rows.to_csv(story.folder / "input.csv", index=False)
    return refit("predict", story.job, "--input", story.folder / "input.csv", "--version", 1, *options, code=code)


def test_it_trains_to_better_than_its_baseline(story):
    assert story.first["status"] == "promoted"
    assert "better than that baseline" in story.first["reasons"][0]


def test_it_resumes_from_its_checkpoint(story):
    assert any(story.checkpoints)


def test_hyperparameters_reach_the_trainer_as_its_custom_config(story):
    model, given = StoredModel(story.first["saved_model"]), MODELS[story.kind]
    assert given.items() <= story.custom_config.items()
    assert given.items() <= model.settings.items()
    assert not given.keys() & json.loads(model.plan.model).keys()


def test_the_export_reloads_and_takes_serialized_examples(story):
    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    signature = tf.saved_model.load(story.first["saved_model"]).signatures["serving_default"]
    outputs = signature(tf.constant([tf.train.Example().SerializeToString()] * 3))
    assert {output.shape[0] for output in outputs.values()} == {3}


def test_a_row_s_answer_does_not_depend_on_the_other_rows(story):
    def answers(rows):
        predict(story, rows, "--top", 1, "--output", story.folder / "output.parquet")
        return pd.read_parquet(story.folder / "output.parquet")

    together, alone = answers(story.rows), answers(story.rows[-1:])
    assert len(together) == len(story.rows)
    pd.testing.assert_frame_equal(together[-1:].reset_index(drop=True), alone, atol=1e-5)


def test_it_starts_warm_from_the_champion(story):
    assert (story.first["parent"], story.warm["parent"]) == (None, 1)
    assert not [warning for warning in story.warm["warnings"] if "No warm start" in warning]


def test_input_without_the_model_s_columns_is_refused(story):
    result = predict(story, pd.DataFrame({"this": ["a"], "that": ["b"]}), code=2)
    assert "has no column" in result.stderr
    assert result.stdout == ""


def test_a_bad_setting_or_file_is_refused_and_adds_no_version(story):
    assert "model.nonsense: unknown key" in refit("run", story.job, "--set", "model.nonsense=1", code=2).stderr
    Path(story.folder, "other.csv").write_text("this,that\na,b\n")
    assert "other.csv" in refit("run", story.job, "--set", "data.train=other.csv", code=2).stderr
    assert len(refit("history", story.job, "--json").json) == 2
