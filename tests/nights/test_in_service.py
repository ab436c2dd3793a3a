"""What a job really served: the score on later rows, the way back to an earlier version, and the backtest."""

import pandas as pd
import pytest

from tests.cli import refit, write_job
from tests.nights.story import TREES, Story, codes, dated, table
from tests.notify.receiver import gauges

pytestmark = pytest.mark.slow
DATA = {"train": "all.csv", "time": "at", "holdout": "5d"}
MODEL = TREES | {"exclude": ["at"]}


def test_a_version_that_lost_on_later_rows_gives_way_to_the_one_before(tmp_path):
    def days(count):
        return {
            "all.csv": pd.concat(
                [dated(0, 0, 40, 4000), *(dated(day, 40 + 5 * day, 5, 1500) for day in range(1, count))]
            )
        }

    story = Story.begin(tmp_path, days(1), DATA, MODEL, notify={"prometheus": "job.prom"})
    assert story.first["live"] is None
    weak = story.night(days(2), "model.learning_rate=0.01")
    assert (weak["status"], weak["in_service"]["version"], weak["in_service"]["rows"]) == ("rejected", 1, 1500)
    refit("promote", story.job, "--version", 2, "--reason", "it is small")

    record = story.night(days(3), "gate.auc.min=0.99")
    assert (record["status"], codes(record)[-1]) == ("rejected", "returned_to_previous"), record["reasons"]
    history = refit("history", story.job, "--json").json
    assert [(one["champion"], one["rolled_back"]) for one in history] == [(True, False), (False, True), (False, False)]
    assert refit("verify", story.job).code == 0

    later = dated(2, 50, 5, 1500)
    later.to_csv(tmp_path / "later.txt", index=False)
    (by_hand,) = refit("evaluate", story.job, "--input", tmp_path / "later.txt", "--version", 2, "--json").json
    assert history[1]["live"]["log_loss"] == pytest.approx(by_hand["metrics"]["log_loss"])
    assert gauges(tmp_path / "job.prom")["refit_live_metric", "log_loss"] == history[1]["live"]["log_loss"]
    assert "In service" in (tmp_path / record["report"]).read_text()
    assert story.night(days(4))["status"] == "promoted"


def test_labels_that_change_one_way_stop_a_job_without_a_delay(tmp_path):
    def export(day):
        rows = dated(0, 0, 60, 6000).query(f"at < '2024-02-{day}'")
        return {"all.csv": rows.assign(y=rows["y"].mask(rows["at"] > f"2024-02-{day - 7:02d}", 0))}

    story = Story.begin(tmp_path, export(10), {"train": "all.csv", "time": "at"}, MODEL)
    assert "data.label_delay" in story.run(export(17), code=2).stderr
    assert story.night((), "data.label_delay=7d")["status"] == "promoted"


def test_a_backtest_scores_three_policies_on_the_span_that_follows_each_night(tmp_path):
    spans = [table(1), table(2), table(3).assign(y=lambda rows: 1 - rows["y"]), table(4)]
    for number, rows in enumerate(spans, 1):
        rows.to_csv(tmp_path / f"{number}.csv", index=False)
    job = write_job(tmp_path, data={"train": "{SPAN}.csv", "window": 2}, model=TREES)
    first, second, third = refit("backtest", job, "--from", 1, "--every", 1, "--json").json
    assert [(night["date"], night["status"]) for night in (first, second, third)] == [
        ("1", "promoted"),
        ("2", "promoted"),
        ("3", "rejected"),
    ]
    assert first["served"] == first["always"] == first["never"]
    assert second["served"] == second["always"] != second["never"]
    assert second["served"]["accuracy"] < 0.3  # on the inverted span
    assert third["always"]["accuracy"] < 0.65 < 0.72 < third["served"]["accuracy"]
    assert (third["needs_a_person"], third["rows"]) == (True, 3000)
    assert not (tmp_path / ".refit" / "job").exists()

    shown = refit("backtest", job, "--from", 3, "--every", 1, "--set", "data.window=3").stdout
    (page,) = tmp_path.glob(".refit/job.backtests/3-*.html")
    assert all(name in text for name in ("always shipping", "never retraining") for text in (shown, page.read_text()))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"train": "all.csv"}, ("--from", "2024-01-20", "--every", "7d"), "needs a history"),
        (DATA, ("--from", "2024-03-20", "--every", "7d"), "the data ends with 2024-01-30"),
        (DATA, ("--from", "20 January", "--every", "7d"), "give a date such as"),
        (DATA, ("--from", "2024-01-20", "--every", "7"), "whole days"),
        (DATA, ("--from", "2024-01-20", "--to", "2024-01-10", "--every", "7d"), "is before --from"),
    ],
)
def test_a_backtest_that_cannot_work_says_why(tmp_path, data, options, message):
    dated(0, 0, 30).to_csv(tmp_path / "all.csv", index=False)
    assert message in refit("backtest", write_job(tmp_path, data=data, model=MODEL), *options, code=2).stderr
