"""`run --no-promote`, `evaluate` and `history`."""

from pathlib import Path

import pandas as pd
import pytest
from sklearn import metrics

from tests.cli import refit
from tests.nights.story import Story, promoted, table

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    story = Story.begin(tmp_path_factory.mktemp("trying"), {"1.csv": table(1)}, {"train": "{SPAN}.csv"})
    story.files_before = stored_files(story)
    story.trial = story.night({"2.csv": table(2)}, "model.max_depth=3", options=["--no-promote"])
    story.files_after = stored_files(story)
    story.second = promoted(story.night({}, "model.max_depth=3", "gate.auc.min=0.5"))
    return story


def stored_files(story):
    paths = (path for name in ("log", "serving", "versions") for path in story.folder.glob(f".refit/job/{name}/**/*"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_a_trial_is_judged_beside_the_champion_and_leaves_no_trace(story):
    assert (story.trial["status"], story.trial["verdict"], story.trial["version"]) == ("trial", "promoted", None)
    assert "the champion's" in story.trial["reasons"][0]
    assert "This trial would have been" in Path(story.trial["report"]).read_text()
    assert story.files_after == story.files_before
    assert (story.second["version"], story.second["metrics"]) == (2, story.trial["metrics"])


def test_evaluate_gives_the_metrics_of_each_version_s_predictions(story):
    rows, path = table(3, 500), story.folder / "later.txt"
    path.write_text("Later rows\n\n" + rows.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=","))
    scores = refit("evaluate", story.job, "--input", path, "--version", 2, "--version", 1, "--json").json
    assert [one["version"] for one in scores] == [2, 1]
    for one in scores:
        answers = pd.DataFrame(refit("predict", story.job, "--input", path, "--version", one["version"]).rows)
        expected = metrics.log_loss(rows["y"], answers["p_1"].astype(float))
        assert one["metrics"]["log_loss"] == pytest.approx(expected, rel=1e-5)
    assert "version 2" in refit("evaluate", story.job, "--input", path).stdout
    assert [one["learnt"] for one in scores] == [0, 0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (table(3, 50).drop(columns="y"), "has no column 'y' (model.label)"),
        (table(3, 50).drop(columns="a"), "has no column 'a' (the model needs it)"),
        (table(3, 50).assign(y=None), "has a value in y"),
        (table(3, 0), "a header but no rows"),
    ],
)
def test_evaluate_refuses_a_file_that_it_cannot_score(story, rows, message):
    rows.to_csv(story.folder / "bad.txt", index=False)
    assert message in refit("evaluate", story.job, "--input", story.folder / "bad.txt", code=2).stderr


def test_history_shows_the_kind_the_data_the_gated_metrics_and_the_changes(story):
    header, _, first, second = [
        line.split() for line in refit("history", story.job).stdout.splitlines() if line.strip()
    ]
    assert header[-5:] == ["log_loss", "auc", "in", "service", "changed"]
    assert (first[3:6], second[3:6]) == (["gbdt", "1", "promoted"], ["gbdt", "2", "promoted"])
    assert second[-2:] == ["model.max_depth,", "gate.auc"]


def test_the_report_shows_the_reference_rows_the_spans_and_the_changes(story):
    page = Path(story.second["report"]).read_text()
    for part in ("reference rows", "agreement", "<code>model.max_depth</code>", "data up to 2"):
        assert part in page
