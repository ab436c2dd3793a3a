"""Which rows count when labels come late."""

import numpy as np
import pandas as pd
import pytest

from refit_components.data.config import DataConfig
from refit_components.kind import model_config
from refit_components.plan import RunPlan
from refit_models.core.errors import InputError
from tests.nights.story import TREES

NOW = pd.Timestamp("2024-07-18")


@pytest.fixture
def bookings():
    """200 days of them. A cancellation is known a day after booking, and anything else only on arrival."""
    random = np.random.default_rng(0)
    booked = NOW - pd.to_timedelta(np.arange(6000) % 200, "D")
    arrival = booked + pd.to_timedelta(random.integers(2, 60, 6000), "D")
    label = random.integers(2, size=6000)
    known = arrival.where(label == 0, booked + pd.Timedelta(days=1))
    return pd.DataFrame({"n": np.arange(6000), "booked": booked, "arrival": arrival, "known": known, "label": label})


def exported(rows, open_label=None):
    is_open = rows["known"] > NOW
    rows = rows.assign(label=rows["label"].astype("Int64").mask(is_open, open_label), known=rows["known"].mask(is_open))
    return rows.to_csv(index=False)


def numbers(found, *splits):
    return sorted(n for split in splits or ("train", "validation", "eval") for n in found.column("n", split))


@pytest.mark.parametrize("open_label", [None, 0], ids=["empty", "written as 0"])
@pytest.mark.parametrize("delay", ["arrival", "60d"])
def test_only_rows_with_a_final_label_count_and_the_newest_of_them_are_eval(write, read, bookings, delay, open_label):
    name = write("rows.csv", exported(bookings, open_label))
    found = read(name, time="booked", holdout="14d", label_delay=delay, label_time="known")
    final = bookings["arrival"] if delay == "arrival" else bookings["booked"] + pd.Timedelta(delay)
    assert numbers(found) == bookings["n"][final <= NOW].tolist()
    assert numbers(found, "eval") == bookings["n"][(final <= NOW) & (final > NOW - pd.Timedelta("14d"))].tolist()


def test_the_time_of_the_label_is_never_a_feature():
    data, roles = DataConfig(train="a.csv", time="booked", label_time="known"), model_config(TREES).roles()
    assert "known" in RunPlan(files=()).request(data, roles, ()).roles.exclude


@pytest.mark.parametrize("data", [{}, {"time": "booked", "holdout": "14d"}])
def test_labels_that_thin_out_stop_a_job_without_the_key(write, read, bookings, data):
    with pytest.raises(InputError, match=r"Labels thin out .*data\.label_delay"):
        read(write("rows.csv", exported(bookings)), **data)


@pytest.mark.parametrize(("delay", "remedy"), [("5d", "longer than 5d"), ("known", "it is data.label_time")])
def test_so_do_those_that_thin_out_under_a_wrong_delay(write, read, bookings, delay, remedy):
    with pytest.raises(InputError, match=remedy):
        read(write("rows.csv", exported(bookings)), time="booked", holdout="14d", label_delay=delay)


def test_the_way_out_that_the_message_names_works(write, read, bookings):
    found = read(write("rows.csv", exported(bookings)), where=["`label` != None"])
    assert numbers(found) == bookings["n"][bookings["known"] <= NOW].tolist()


@pytest.mark.parametrize("gaps", ["at random", "after one day"])
def test_other_gaps_in_the_labels_do_not(write, read, bookings, gaps):
    lacks = bookings["n"] % 7 == 0 if gaps == "at random" else bookings["booked"] > NOW - pd.Timedelta("20d")
    rows = bookings[["n", "booked"]].assign(label=bookings["label"].astype("Int64").mask(lacks))
    found = read(write("rows.csv", rows.to_csv(index=False)), time="booked", holdout="14d")
    assert numbers(found) == bookings["n"][~lacks].tolist()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"label_delay": "30d"}, "need `time`"),
        ({"time": "booked", "label_delay": "arival"}, "arival"),
        ({"time": "booked", "label_delay": "999d"}, "label_delay"),
    ],
)
def test_a_delay_that_cannot_work_is_refused(write, read, bookings, data, message):
    with pytest.raises(ValueError, match=message):
        read(write("rows.csv", bookings.to_csv(index=False)), **data)
