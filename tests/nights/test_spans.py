"""Incidents of a job that gets a file every day."""

import numpy as np
import pytest

from tests.cli import refit
from tests.nights.story import TREES, Story, inverted, promoted, rejected, shuffled, table, verdicts

pytestmark = pytest.mark.slow


def day(number, rows=None):
    rows = table(number, 1000) if rows is None else rows
    return {f"2024-01-{number:02d}.csv": rows if isinstance(rows, str) else rows.assign(stamp=f"run {number}")}


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    data, model = {"train": "{YYYY}-{MM}-{DD}.csv", "window": 4}, TREES | {"exclude": ["stamp"]}
    return Story.begin(tmp_path_factory.mktemp("spans"), day(3) | day(4) | day(5), data, model)


@pytest.fixture
def story(first_night, tmp_path):
    return first_night.copy(tmp_path)


def test_repeats_of_a_day_are_left_out(story):
    fifth = table(5, 1000)
    record = rejected(story.night(day(6, fifth) | day(7, fifth[::-1])), "has only lost rows to the window")
    assert verdicts(record) == {"2024-01-06": ("repeat", False), "2024-01-07": ("repeat", False)}
    assert "06 is left out: it repeats" in record["warnings"][0]
    assert sum(record["rows"].values()) == 2000
    assert record["newest_data"] == "2024-01-05"


def test_a_copy_of_a_file_is_a_repeat_too(story):
    copy = {"2024-01-06.csv": (story.folder / "2024-01-05.csv").read_text()}
    assert sum(promoted(story.night(copy), "06 is left out: it repeats")["rows"].values()) == 3000


def test_a_shuffled_span_stays_out_until_it_is_accepted_or_mended(story):
    rejected(story.night(day(6, shuffled(table(6, 1000)))), "In the span 2024-01-06")
    record = promoted(story.night(day(7)), "refit accept JOB --span 2024-01-06")
    assert verdicts(record) == {"2024-01-06": ("spoilt", False), "2024-01-07": ("good", True)}
    assert sum(promoted(story.night(day(8)), "2024-01-06 is left out")["rows"].values()) == 3000

    refit("accept", story.job, "--span", "2024-01-06", "--reason", "the labels are right")
    assert verdicts(story.night(options=["--no-promote"]))["2024-01-06"] == ("good", True)
    assert verdicts(promoted(story.night(day(6))))["2024-01-06"] == ("good", True)


def test_a_file_dated_in_the_future_is_set_aside(story):
    record = promoted(story.night(day(6) | {"2062-12-24.csv": table(0, 1000)}), "2062-12-24.csv is dated in the future")
    assert (record["newest_data"], sum(record["rows"].values())) == ("2024-01-06", 4000)
    assert "2024-01-06.csv" in story.run({}, "checks.max_age=2d", "checks.fail_on=stale", code=2).stderr


@pytest.mark.parametrize("content", ["a,b,distance,colour,y,stamp\n", ""], ids=["header", "nothing"])
def test_a_past_day_without_rows_is_left_out(story, content):
    record = promoted(story.night(day(6, content) | day(7)), "2024-01-06.csv has no rows and is left out")
    assert verdicts(record)["2024-01-06"] == ("empty", False)


def test_a_broken_file_stops_only_its_own_night(story):
    broken = day(6, table(6, 1000).astype({"a": str}).replace({"a": {str(table(6, 1000)["a"][7]): "#REF!"}}))
    assert "line 9" in story.run(broken, code=2).stderr
    assert verdicts(promoted(story.night(day(7)), "#REF!"))["2024-01-06"] == ("unreadable", False)


def test_labels_that_have_not_arrived_and_read_as_zero(story):
    rejected(story.night(day(6, table(6, 1000).assign(y=0))), "nearly all the rows have the same label")


def test_labels_that_are_one_row_out_of_step(story):
    rows = table(6, 1000)
    rejected(story.night(day(6, rows.assign(y=np.roll(rows["y"], 1)))), "In the span 2024-01-06")


def test_a_backfill_that_inverts_a_past_day(story):
    record = promoted(story.night(day(4, inverted(table(4, 1000))) | day(6)), "2024-01-04 is left out")
    assert "go against" in record["warnings"][0]


def test_a_day_whose_feature_is_the_label_does_not_block_the_next(story):
    rows = table(6, 1000)
    rejected(story.night(day(6, rows.assign(b=rows["y"] * 1.0))), "likely a leak")
    assert verdicts(promoted(story.night(day(7)), "2024-01-06 is left out"))["2024-01-06"] == ("spoilt", False)


def test_a_column_that_a_left_out_span_lacks_is_not_learnt_unchecked(story):
    rejected(story.night(day(6, inverted(table(6, 1000)))), "In the span 2024-01-06")
    rows = table(7, 1000)
    record = story.night(day(7, rows.assign(refund=rows["y"])), "data.window=2", "model.features=all")
    assert "'refund' is not used until every file has it" in " ".join(record["warnings"])
    assert record["metrics"]["auc"] < 0.95


def test_gradual_drift_needs_no_help(story):
    records = [story.night(day(number, table(number, 1000, turn=0.13 * (number - 5)))) for number in range(6, 14)]
    assert [(record["status"], record["warnings"]) for record in records] == [("promoted", [])] * 8


def test_an_abrupt_change_is_rejected_once(story):
    def changed(number):
        return day(number, table(number, 1000, turn=np.pi))

    story.accept(rejected(story.night(changed(6)), "In the span 2024-01-06"))
    for number in (7, 8, 9):
        record = story.night(changed(number))
        assert record["status"] == "promoted"
        # A model that has learnt both rules does worse on the new one than on its own eval.
        assert all(warning.startswith("In service") for warning in record["warnings"])
    assert story.served(table(0, turn=np.pi)) > 0.72
