import concurrent.futures
import datetime
import gc
import json
import os
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pandas as pd
import pytest

import refit_pipelines
from refit_pipelines import InputError
from refit_pipelines.job.file import open_to_answer
from refit_pipelines.serving.predictor import Predictor
from refit_pipelines.serving.stored_version import StoredVersion
from tests.cli import refit
from tests.compatibility import FORMAT_1_KINDS
from tests.serving.clients import rows_of

pytestmark = pytest.mark.pipeline


@pytest.fixture(scope="module")
def model(released):
    return refit_pipelines.load(released("gbdt"))


@pytest.fixture(scope="module")
def frame(released):
    return pd.read_csv(released("gbdt").with_name("rows.csv"))


@pytest.mark.parametrize("kind", FORMAT_1_KINDS)
def test_dicts_get_the_answers_that_the_release_gave(released, kind):
    model, rows = refit_pipelines.load(released(kind)), rows_of(released(kind))
    expected = pd.read_json(released(kind).with_name("answers.jsonl"), lines=True, dtype=False)
    answers = model.predict(rows)
    pd.testing.assert_frame_equal(pd.DataFrame(answers), expected, atol=1e-5, check_dtype=False)
    assert model.predict(rows[0])[0] == pytest.approx(answers[0], abs=1e-5)


def test_few_rows_and_many_are_read_alike(model, frame):
    many = model.predict(frame)
    pd.testing.assert_frame_equal(model.predict(frame[7:12]), many[7:12])
    assert model.predict(frame.to_dict("records")) == many.to_dict("records")


def test_a_field_may_be_absent_only_if_training_met_gaps_in_it(model, frame):
    row = frame.dropna().iloc[0].to_dict()
    without = {name: value for name, value in row.items() if name != "discount"}
    assert model.predict(without) == model.predict(row | {"discount": pd.NA}) != model.predict(row)
    assert model.predict({name.upper(): value for name, value in row.items()}) == model.predict(row)
    with pytest.raises(InputError, match="Row 2 lacks the field 'Region'"):
        model.predict([row, {name: value for name, value in row.items() if name != "Region"}])
    with pytest.raises(InputError, match="no column 'discount'"):
        model.predict(frame.drop(columns="discount"))


def test_a_dict_s_answer_does_not_depend_on_the_others(model, frame):
    row = frame.dropna().iloc[0].to_dict()
    rows = [row, {name.upper(): value for name, value in row.items()}]
    rows += [row | {"discount": text} for text in ("0.125", "1.125", "0,5", "", "2")]
    assert model.predict(rows) == [model.predict(one)[0] for one in rows]
    assert model.predict(row, keep="Order")[0]["Order"] == row["Order"]


def test_kept_columns_come_first_and_as_given(model, frame):
    rows = frame[:3].assign(flag=[True, False, True])
    answers = model.predict(rows, keep=["Order", "flag"])
    pd.testing.assert_frame_equal(answers.iloc[:, :2], rows[["Order", "flag"]])
    assert model.predict(rows.to_dict("records"), keep=["Order", "flag"]) == answers.to_dict("records")


@pytest.mark.parametrize("count", [3, 100])
@pytest.mark.parametrize("zone", [datetime.timezone(datetime.timedelta(hours=-9, minutes=-30)), "Asia/Tokyo"])
def test_a_version_that_ignored_zones_goes_on_counting_by_the_clock(model, frame, zone, count):
    rows = frame[:count].assign(placed=pd.Timestamp("2024-03-01 23:30") + pd.to_timedelta(range(count), "D"))
    expected = model.predict(rows.assign(placed=rows["placed"].astype(str)))
    assert not expected.equals(model.predict(rows.assign(placed=rows["placed"] + pd.Timedelta("9h"))))
    pd.testing.assert_frame_equal(model.predict(rows.assign(placed=rows["placed"].dt.tz_localize(zone))), expected)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"discount": 1}, {"discount": "much"}], "Row 2: column 'discount' holds 'much', which is not a number"),
        ([{"Region": "north"}, {"Region": {"a": 1}}], "Row 2: column 'Region' holds an object"),
        ([{"Region": ["a", "b"]}], "where one value was expected"),
        ([{"Region": "\ud800"}], "neither valid text"),
        ([{"size": [1, 2, 3]}], "2 numbers were expected"),
        ([{"placed": "soon"}], "not a clear date"),
        ([{"this": 1}], "Row 1 lacks the field"),
        ([["north"]], "Row 1 is of the type list"),
        ([], "no rows"),
        ("north", "Give a DataFrame"),
    ],
)
def test_bad_rows_are_refused(model, frame, rows, message):
    if rows and isinstance(rows[0], dict) and "this" not in rows[0]:
        rows = [dict.fromkeys(frame) | row for row in rows]
    with pytest.raises(InputError, match=message):
        model.predict(rows)


def test_explain_gives_the_columns_of_the_command(model, frame, released, tmp_path):
    job = released("gbdt")
    refit("predict", job, "--input", job.with_name("input"), "--explain", "--output", tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(model.explain(frame[:5]), pd.read_parquet(tmp_path / "out.parquet"))
    with pytest.raises(InputError, match="cannot explain"):
        refit_pipelines.load(released("embedding")).explain(rows_of(released("embedding"), 1))


def test_each_line_of_json_is_judged_by_its_own_fields(released, tmp_path):
    row = rows_of(released("gbdt"))[0]
    misspelt = {name.replace("discount", "discont"): value for name, value in row.items()}
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, [row, row | {"Region": None}, misspelt])))
    said = refit("predict", released("gbdt"), "--input", tmp_path / "rows.jsonl", code=2).stderr
    assert "line 3: the row has the field 'discont' but not 'discount'" in said


def test_threads_get_right_answers_and_nothing_else_changes(own_job, model, frame):
    def descriptors():
        return [os.fstat(number).st_ino for number in (1, 2)], sys.stdout, sys.stderr

    fresh, rows, before = refit_pipelines.load(own_job), frame[:40].to_dict("records"), descriptors()
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        answers = [answer for (answer,) in pool.map(fresh.predict, rows)]
    pd.testing.assert_frame_equal(pd.DataFrame(answers), model.predict(frame[:40]), atol=1e-6, check_dtype=False)
    assert descriptors() == before

    shutil.rmtree(own_job.parent)
    opened, watching = [], [True]
    sys.addaudithook(lambda event, details: opened.append(details) if watching and event == "open" else None)
    again = fresh.predict(rows), fresh.predict(frame[:1])
    watching.clear()
    assert (again[0], opened) == (model.predict(rows), [])


_FORKS = """
import os, signal, sys
import refit_pipelines

def in_a_worker():
    if not os.fork():
        signal.alarm(200)
        try:
            print(model.predict(row)[0]["prediction"], flush=True)
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

model = refit_pipelines.load(sys.argv[1])
row = dict.fromkeys(sys.argv[2:])
import tensorflow
in_a_worker()
print(model.predict(row)[0]["prediction"], flush=True)
in_a_worker()
"""


def test_a_forked_worker_answers_or_names_the_remedy(released, frame):
    result = subprocess.run(
        [sys.executable, "-c", _FORKS, released("gbdt"), *frame], capture_output=True, text=True, check=True
    )
    early, parent, late = result.stdout.splitlines()
    assert early == parent in ("yes", "no")
    assert "first prediction after the fork" in late


def odd(frame):
    return frame.assign(Region="Nord", discount=np.nan, **{"unit price": frame["unit price"] * 100})


def test_odd_rows_draw_warnings_and_usual_ones_none(model, frame, caplog, released, tmp_path):
    model.predict(frame)
    assert not caplog.messages
    model.predict(odd(frame))
    unseen, gaps, drift = caplog.messages
    assert "Most values of 'Region' are new to the model (900 of 900, such as 'Nord')" in unseen
    assert "'discount' is missing in 100% of rows" in gaps
    assert "'unit price' has drifted" in drift

    odd(frame).to_csv(tmp_path / "odd.csv", index=False)
    warnings = refit("predict", released("gbdt"), "--input", tmp_path / "odd.csv").stderr
    assert warnings.splitlines() == [f"Warning: {message}" for message in (unseen, gaps, drift)]


def test_a_model_that_the_program_drops_is_freed_by_the_next_load(released, frame):
    def load_and_ask():
        (loaded := refit_pipelines.load(released("gbdt"))).predict(frame[:1])
        return weakref.ref(loaded._stored.model.module)

    gc.disable()
    try:
        first, _ = load_and_ask(), load_and_ask()
        assert first() is None
    finally:
        gc.enable()


def test_a_list_is_read_alike_whatever_the_other_rows_lists_hold(released):
    job, _, registry = open_to_answer(released("gbdt"), None)
    version = StoredVersion(registry, None)
    predictor, (row,) = Predictor(version.model, job.data), rows_of(released("gbdt"), 1)
    lists = [[7.0], ["a"], [True], [], [7, None]]
    together = predictor.answer([row | {"tags": tags} for tags in lists]).inputs["tags"].to_pylist()
    assert together == [predictor.answer([row | {"tags": tags}]).inputs["tags"][0].as_py() for tags in lists]
