"""Incidents of a job whose one file is written anew every night."""

import numpy as np
import pandas as pd
import pytest

from refit_components.kinds.tabular.evaluate import TabularEvaluator
from refit_components.stored_model import StoredModel
from tests.cli import refit
from tests.nights.story import TREES, Story, inverted, promoted, rejected, shuffled, table

pytestmark = pytest.mark.slow
OLD, NEW = table(0), table(1, 1000)
GROWN = pd.concat([OLD, NEW])


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    return Story.begin(tmp_path_factory.mktemp("export"), {"all.csv": OLD}, {"train": "all.csv"})


@pytest.fixture
def story(first_night, tmp_path):
    return first_night.copy(tmp_path)


def inputs(record):
    return set(StoredModel(record["saved_model"]).module.signatures["from_columns"].structured_input_signature[1])


def test_inverted_labels_are_rejected_and_the_next_night_needs_no_command(story):
    record = rejected(story.night({"all.csv": inverted(GROWN)}), "lost most of the champion's lead")
    assert record["reasons"][0].startswith("Known rows changed their label: 100%")
    assert story.served(table(9)) > 0.72
    promoted(story.night({"all.csv": GROWN}))


def test_a_real_inversion_is_accepted_with_one_command(story):
    story.accept(story.night({"all.csv": inverted(OLD)}))
    promoted(story.night({"all.csv": inverted(GROWN)}))
    assert story.served(inverted(table(9))) > 0.72


def test_inverted_labels_on_rows_that_are_all_new(story):
    rejected(story.night({"all.csv": inverted(table(5))}), "In the new rows, the champion's answers go against")


def test_shuffled_labels_in_the_appended_rows_alone(story):
    rejected(story.night({"all.csv": pd.concat([OLD, shuffled(NEW)])}), "In the new rows")


def test_a_column_that_copies_the_label(story):
    leaky = GROWN.assign(refund=GROWN["y"])
    record = promoted(story.night({"all.csv": leaky}), "The new column 'refund' is left out")
    assert record["metrics"]["auc"] < 0.95
    rejected(story.night({}, "model.features=all"), "The new feature 'refund' alone nearly predicts 'y'")


def test_a_feature_that_turns_into_the_label(story):
    noise = np.random.default_rng(0).normal(0, 0.1, len(GROWN))
    rejected(story.night({"all.csv": GROWN.assign(b=GROWN["y"] + noise)}), "'b' alone nearly predicts 'y'")


def test_a_harmless_column_waits_until_the_job_names_it(story):
    def wider(rows):
        return rows.assign(extra=np.arange(len(rows)) % 7)

    usual = {"a", "b", "distance", "colour"}
    assert inputs(promoted(story.night({"all.csv": wider(OLD)}), "model.features")) == usual
    assert inputs(promoted(story.night({"all.csv": wider(GROWN)}))) == usual
    named = promoted(story.night({}, "model.features=[a, b, distance, colour, extra]"))
    assert inputs(named) == usual | {"extra"}
    assert "Clients must now send 'extra' too." in named["reasons"]
    assert named["changed"] == ["model.features"]


def test_a_change_of_the_positive_class_is_said(story):
    assert "The output changes meaning" in promoted(story.night({}, "model.positive=0"))["reasons"][-1]


def test_two_columns_that_trade_places(story):
    rejected(story.night({"all.csv": GROWN.rename(columns={"a": "b", "b": "a"})}), "reference rows")


def test_a_feature_that_comes_empty(story):
    record = rejected(story.night({"all.csv": GROWN.assign(distance=np.nan)}), "significantly worse")
    assert "'distance' is missing in 100%" in " ".join(record["warnings"])


def test_a_feature_in_another_unit(story):
    rejected(story.night({"all.csv": GROWN.assign(distance=GROWN["distance"] * 1609)}), "reference rows")


def test_an_export_that_is_cut_to_a_few_rows(story):
    rejected(story.night({"all.csv": OLD[:200]}), "too small to compare")


def test_without_stored_rows_the_digest_still_knows_the_labels(tmp_path):
    story = Story.begin(tmp_path, {"all.csv": OLD}, {"train": "all.csv"}, checks={"reference_rows": 0})
    assert not list(tmp_path.glob(".refit/job/versions/*/evaluation/**/*.parquet"))
    rejected(story.night({"all.csv": inverted(GROWN)}), "Known rows changed their label")


def test_a_class_that_goes_missing(tmp_path):
    rows = table(0, 4000, classes=3)
    story = Story.begin(tmp_path, {"all.csv": rows[:3000]}, {"train": "all.csv"}, TREES | {"task": "multiclass"})
    rejected(story.night({"all.csv": rows[rows["y"] != 2]}), "the model loses '2'")


def test_a_label_in_cents(tmp_path):
    rows = table(0, classes=0)
    story = Story.begin(tmp_path, {"all.csv": rows}, {"train": "all.csv"})
    later = table(1, classes=0)
    rejected(story.night({"all.csv": later.assign(y=later["y"] * 100)}), "misses the labels by")


def test_an_excluded_stamp_is_not_in_the_split_key(tmp_path):
    model = TREES | {"exclude": ["exported_at"], "trees": 200, "early_stopping": False}
    story = Story.begin(tmp_path, {"all.csv": OLD.assign(exported_at="2024-01-01")}, {"train": "all.csv"}, model)
    assert story.night({"all.csv": GROWN.assign(exported_at="2024-01-02")})["status"] == "promoted"


def test_an_eval_file_that_is_copied_into_the_training_file(tmp_path):
    story = Story.begin(tmp_path, {"all.csv": OLD, "test.csv": NEW}, {"train": "all.csv", "eval": "test.csv"})
    rejected(story.night({"all.csv": GROWN}), "100% of the rows of data.eval are in the training files")


@pytest.mark.parametrize("damage", ["missing", "cut off"])
def test_a_damaged_champion_stops_the_run(story, damage):
    (graph,) = story.folder.glob(".refit/job/versions/*/saved_model/saved_model.pb")
    graph.unlink() if damage == "missing" else graph.write_bytes(graph.read_bytes()[:1000])
    message = story.run({"all.csv": GROWN}, "model.trees=2", code=2).stderr
    assert "saved_model.pb" in message
    assert "refit verify" in message
    assert len(refit("history", story.job, "--json").json) == 1


def test_a_champion_that_runs_out_of_memory_stops_the_run(story, monkeypatch):
    scorer = TabularEvaluator.scorer

    def hungry(self, model):
        if "/Plan/champion/" in model.location:
            raise MemoryError("Unable to allocate 9 GiB")
        return scorer(self, model)

    monkeypatch.setattr(TabularEvaluator, "scorer", hungry)
    message = story.run({"all.csv": GROWN}, "model.trees=2", code=2).stderr
    assert "Scoring the champion ran out of memory" in message
    assert len(refit("history", story.job, "--json").json) == 1
