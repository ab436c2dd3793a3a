"""Incidents of a job that is judged on its newest days, and the final fit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from refit_components.stored_model import StoredModel
from tests.cli import refit
from tests.nights.story import TREES, Story, dated, promoted, rejected, table, verdicts

pytestmark = pytest.mark.slow
OLD = dated(0, 0, 60, 6000)
DATA = {"train": "all.csv", "time": "at", "holdout": "5d"}


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    return Story.begin(tmp_path_factory.mktemp("time"), {"all.csv": OLD}, DATA, TREES | {"exclude": ["at"]})


@pytest.fixture
def story(first_night, tmp_path):
    return first_night.copy(tmp_path)


def test_a_row_dated_2062_is_set_aside(story):
    rows = pd.concat([OLD, dated(1, 60, 1, 100)])
    stray = rows[-1:].assign(at=pd.Timestamp("2062-03-01"))
    record = promoted(story.night({"all.csv": pd.concat([rows, stray])}), "1 row is dated long after")
    assert (record["newest_data"], record["rows"]["eval"] > 400) == ("2024-03-01", True)
    weak = story.night({"all.csv": pd.concat([rows, dated(2, 61, 1, 100)])}, "model.trees=2")
    assert weak["status"] == "rejected"
    assert "significantly worse" in " ".join(weak["reasons"])


def test_an_eval_that_has_shrunk_to_a_few_rows_promotes_nothing(story):
    rejected(story.night({"all.csv": pd.concat([OLD, dated(1, 65, 5, 40)])}), "too small to compare")


def test_a_few_wild_labels_never_reach_the_served_model(tmp_path):
    def day(number, wild=0):
        rows = dated(number, number - 1, 1, 1500, classes=0)
        return {f"2024-01-{number:02d}.csv": rows.assign(y=rows["y"].mask(rows.index < wild, 999))}

    data = {"train": "{YYYY}-{MM}-{DD}.csv", "time": "at", "holdout": "1d"}
    story = Story.begin(tmp_path, day(1) | day(2) | day(3), data, TREES | {"exclude": ["at"], "early_stopping": False})
    clean = table(9, classes=0)
    before = story.served(clean, "rmse")
    record = story.night(day(4, wild=7))
    assert verdicts(rejected(record, "learning it raises the loss")) == {"2024-01-04": ("spoilt", True)}
    assert promoted(story.night(day(5)), "2024-01-04 is left out")["final_fit"]
    assert story.served(clean, "rmse") < 1.02 * before


def test_the_checks_see_the_rows_of_eval(story):
    odd = dated(1, 60, 5, 500).assign(b=np.nan).replace({"green": "Verde"})
    record = story.night({"all.csv": pd.concat([OLD, odd.assign(distance=odd["distance"] * 1609)])})
    for part in ("'distance' has drifted", "'b' is missing in 100%", "never saw: Verde"):
        assert part in "\n".join(record["warnings"])


def test_a_calendar_column_and_a_rare_category_draw_no_warning(tmp_path):
    def calendar(rows):
        return rows.assign(month=rows["at"].dt.month, dayOfWeek=rows["at"].dt.day_name())

    story = Story.begin(tmp_path, {"all.csv": calendar(OLD)}, DATA, final_fit=False)
    later = dated(1, 60, 2, 300)
    later.loc[:1, "colour"] = "mauve"
    assert not promoted(story.night({"all.csv": calendar(pd.concat([OLD, later]))}))["final_fit"]


@pytest.mark.parametrize(
    "model",
    [TREES, TREES | {"warm_start": True}, {"kind": "embedding", "label": "y"}],
    ids=["trees", "warm", "network"],
)
def test_the_served_model_knows_what_only_eval_holds(tmp_path, model):
    def with_gold(rows):
        gold = rows["b"] > 0.5
        return rows.assign(colour=rows["colour"].mask(gold, "gold"), y=rows["y"].mask(gold, 1))

    data = DATA | {"half_life": "60d"}
    story = Story.begin(tmp_path, {"all.csv": OLD}, data, model | {"exclude": ["at", "b"]})
    record = story.night({"all.csv": pd.concat([OLD, with_gold(dated(1, 60, 4, 400))])})
    assert (record["status"], record["final_fit"]) == ("promoted", True)

    gold = with_gold(table(2)).query("colour == 'gold'")
    assert story.served(gold) > 0.85
    judged = StoredModel(Path(record["saved_model"]).with_name("judged_model"))
    assert "gold" not in judged.vocabularies["colour"].to_pylist()


def test_the_judged_model_stands_for_a_champion_that_has_learnt_eval(tmp_path):
    overfitting = TREES | {"exclude": ["at"], "trees": 100, "max_depth": 8, "early_stopping": False}
    story = Story.begin(tmp_path, {"all.csv": OLD}, DATA, overfitting)
    loss = story.first["metrics"]["log_loss"]
    assert story.served(OLD[-400:], "log_loss") < 0.8 * loss
    again = promoted(story.night(options=["--force"]))
    assert f"the champion's {loss:.4g}" in again["reasons"][0]
    assert refit("verify", story.job).code == 0
