"""A column that is written anew in every export moves no row, and hides no known one."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from refit_components.data.ingest.shards import identity_columns
from refit_components.data.spec import Roles
from refit_components.data.stamps import stamps_in_statistics
from refit_components.data.statistics import statistics_of, summarize_file

ROWS = 1000
STAMPS = {
    "a moment": lambda night: f"2024-03-0{night} 03:00:00",
    "a day": lambda night: f"2024-03-0{night}",
    "some minutes": lambda night: pd.date_range(f"2024-03-0{night} 23:58", periods=ROWS, freq="s"),
    "text": lambda night: f"run {night}",
    "a number": lambda night: night,
}


@pytest.fixture
def export(tmp_path):
    def write_export(name="all.csv", **columns):
        days = pd.date_range("2023-01-01", periods=ROWS // 10).repeat(10)
        rows = pd.DataFrame({"n": np.arange(ROWS), "x": np.arange(ROWS) % 7, "day": days, "label": np.arange(ROWS) % 2})
        rows.assign(**columns).to_csv(tmp_path / name, index=False)
        return name

    return write_export


@dataclasses.dataclass
class Champion:
    spec: object


def of_an_earlier_release(found):
    """With every feature in its key, and the stamps that its statistics show."""
    spec = found.spec
    statistics = statistics_of(summarize_file(found.examples.files("train")[0])).SerializeToString()
    split = spec.split.model_copy(update={"key": spec.features})
    return Champion(spec.model_copy(update={"split": split, "stamps": stamps_in_statistics(spec, statistics)}))


@pytest.mark.parametrize("stamp", STAMPS.values(), ids=STAMPS)
def test_a_stamp_is_in_neither_the_key_nor_the_identity(export, read, stamp):
    first = read(export(stamp=stamp(1)))
    second = read(export(stamp=stamp(2)), after=first)
    assert first.spec.split.key == ("day", "n", "x")
    assert second.column("n") == first.column("n") and second.spec.split.holds_out_from(first.spec.split)
    assert identity_columns(first.spec, Roles()) == identity_columns(second.spec, Roles()) == ("n", "x")


def test_a_flag_and_what_the_rows_of_a_span_share_are_no_stamps(export, read):
    assert "flag" in read(export(flag=np.resize(["yes", ""], ROWS))).spec.split.key
    export("part-1.csv", day="2024-03-01", weather="rain", exported_at="2024-03-02 03:00:00")
    assert read("part-{SPAN}.csv").spec.split.key == ("day", "n", "weather", "x")


@pytest.mark.parametrize("stamp", STAMPS.values(), ids=STAMPS)
def test_a_stamp_leaves_an_earlier_key_once(export, read, stamp):
    champion = of_an_earlier_release(read(export(stamp=stamp(1))))
    second = read(export(stamp=stamp(2)), after=champion)
    assert not second.spec.split.holds_out_from(champion.spec.split)
    assert second.spec.stamps_dropped_since(champion.spec.split) == ["stamp"]
    assert read(export(stamp=stamp(3)), after=second).spec.split == second.spec.split


def test_an_earlier_key_keeps_a_constant_and_a_feature_that_breaks_tonight(export, read):
    champion = of_an_earlier_release(read(export(country="PT", hours=80)))
    second = read(export(country="PT", hours=80.0, x=0, day="2024-01-01"), after=champion)
    assert second.spec.split.holds_out_from(champion.spec.split)
    assert identity_columns(second.spec, Roles()) == ("country", "hours", "n", "x")
