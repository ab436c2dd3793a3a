"""Real data whose time is awkward: labels that come late, holidays, and a few flipped labels."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import incident_stories, series
from tests.cli import refit, write_job
from tests.nights.story import Story, verdicts

pytestmark = pytest.mark.slow


def test_hotel_bookings_are_learnt_only_once_they_have_arrived(shared_data, tmp_path):
    hotels = series.hotels(shared_data)
    job = write_job(tmp_path, **hotels.write(tmp_path))
    nights = refit("backtest", job, "--from", "2016-07-01", "--to", "2016-11-01", "--every", "61d", "--json").json
    assert [night["status"] for night in nights] == ["promoted"] * 3
    assert np.mean([night["served"]["log_loss"] for night in nights]) < 0.53


def test_an_export_with_open_bookings_stops_a_job_without_the_key(shared_data, tmp_path):
    rows = series.hotels(shared_data).rows.query("booked <= '2016-07-01'")
    is_open = (rows["arrival"] > "2016-07-01") & (rows["is_canceled"] == 0)
    rows.assign(is_canceled=rows["is_canceled"].astype("Int64").mask(is_open)).to_csv(tmp_path / "a.csv", index=False)
    data = {"train": "a.csv", "time": "booked", "holdout": "28d"}
    job = write_job(tmp_path, data=data, model={"kind": "gbdt", "label": "is_canceled"})
    assert "data.label_delay" in refit("run", job, code=2).stderr


def test_thanksgiving_and_christmas_ask_for_nobody_and_are_learnt(tmp_path):
    job = write_job(tmp_path, **series.chicago(tmp_path).write(tmp_path))
    nights = refit("backtest", job, "--from", "2015-11-22", "--to", "2016-01-03", "--every", "14d", "--json").json
    assert [(night["needs_a_person"], night["left_out"]) for night in nights] == [(False, [])] * 4
    assert not any(night["status"] == "stopped" or "leak" in " ".join(night["reasons"]) for night in nights)
    assert "That is unusual" in " ".join(warning for night in nights for warning in night["warnings"])


def test_a_span_with_7_percent_of_its_labels_flipped_does_not_pass_in_silence(shared_data, tmp_path):
    *earlier, last = incident_stories.adult(shared_data).spans[:5]
    files = {f"{number}.csv": rows for number, rows in enumerate(earlier, 1)}
    story = Story.begin(tmp_path, files, {"train": "{SPAN}.csv"}, {"kind": "gbdt", "label": "income"})
    other = last["income"].map({"<=50K": ">50K", ">50K": "<=50K"})
    flipped = pd.Series(np.random.default_rng(0).random(len(last)) < 0.07, last.index)
    record = story.night({"5.csv": last.assign(income=last["income"].mask(flipped, other))})
    assert verdicts(record)["5"][0] in ("unusual", "spoilt")
    assert "In the span 5" in " ".join(record["warnings"] + record["reasons"])
