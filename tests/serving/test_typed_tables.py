"""Random typed tables, learnt from one format and asked in every other way: one answer, or a refusal."""

import contextlib
import json
import sqlite3

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf

import refit_pipelines
from refit_pipelines import InputError
from refit_pipelines.cli.app import app
from tests.cli import refit, write_job
from tests.serving.clients import served

pytestmark = pytest.mark.pipeline
_CENTRE = 123_456_000
ASKED = 24


def random_table(seed, zone):
    """Each column has two values, in a random order, and its second adds 10 to the label."""
    random, count = np.random.default_rng(seed), 600
    moment = pd.Timestamp("2024-01-15") + pd.Timedelta(hours=int(random.integers(0, 14)))
    first = int(random.integers(2**24, 2**30))
    pairs = {
        "is new": [False, True],
        "customer_id": [17801, 17802],
        "reading": [first, first + 1],
        "price": [1299.21, 1629.5],
        "at": pd.DatetimeIndex([moment, moment + pd.Timedelta(hours=5)]).tz_localize(zone),
        "born": pd.to_datetime(["1960-02-29", "1972-06-01"]),
        "took": pd.to_timedelta([2, 750], unit="ms"),
        "colour": ["grün", "a,b"],
    }
    chosen = random.integers(0, 2, (len(pairs), count))
    rows = pd.DataFrame(
        {name: pd.Series(pair).take(which).array for (name, pair), which in zip(pairs.items(), chosen, strict=True)}
    )
    return rows.assign(noise=random.normal(size=count).round(2), y=_CENTRE + 10 * chosen.sum(0))


def as_postgres_writes(rows):
    return rows.assign(**{"is new": np.where(rows["is new"], "t", "f"), "took": rows["took"].astype(str).str[7:]})


def to_excel(rows, path):
    """A sheet has no zones, and shows a duration by its cell's format."""
    with pd.ExcelWriter(path) as book:
        rows.assign(at=rows["at"].dt.tz_localize(None)).to_excel(book, index=False)
        for (cell,) in book.book.active.iter_rows(min_row=2, min_col=7, max_col=7):
            cell.number_format = "[h]:mm:ss.000"


def to_sqlite(rows, path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        rows.astype({"took": str, "at": str}).to_sql("rows", database, index=False)


WRITERS = {
    "postgres.csv": lambda rows, path: as_postgres_writes(rows).to_csv(path, index=False),
    "german.csv": lambda rows, path: rows.to_csv(path, index=False, sep=";", decimal=","),
    "floats.csv": lambda rows, path: rows.astype({"customer_id": float, "is new": float}).to_csv(path, index=False),
    "rows.parquet": lambda rows, path: rows.to_parquet(path),
    "iso.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True, date_format="iso"),
    "epoch.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "rows.xlsx": to_excel,
}
TRAINED = {
    "postgres.csv": "Asia/Tokyo",
    "rows.parquet": "America/New_York",
    "iso.jsonl": "UTC",
    "rows.xlsx": None,
    "rows.db": "Europe/Berlin",
}


@pytest.mark.parametrize(("seed", "source"), enumerate(TRAINED))
def test_every_way_to_ask_gives_the_trained_answer_or_a_refusal(tmp_path, monkeypatch, seed, source):
    rows = random_table(seed, TRAINED[source])
    WRITERS.get(source, to_sqlite)(rows, tmp_path / source)
    monkeypatch.setenv("URL", "sqlite:///rows.db")
    train = {"sql": "select * from rows", "url_env": "URL"} if source == "rows.db" else source
    model = {"kind": "gbdt", "label": "y", "trees": 60, "learning_rate": 0.5, "max_depth": 1, "task": "regression"}
    job = write_job(tmp_path, data={"train": train, "types": {"customer_id": "category"}}, model=model)
    record = refit("run", job, "--json").json
    asked, loaded = rows[:ASKED].drop(columns="y"), refit_pipelines.load(job)
    elsewhere = asked.assign(at=asked["at"].dt.tz_convert("Asia/Kolkata")) if TRAINED[source] else asked

    def from_file(name):
        WRITERS[name](asked if name == "rows.xlsx" else elsewhere, path := tmp_path / f"asked-{name}")
        app(["predict", str(job), "--input", str(path), "--output", str(tmp_path / "o.parquet")], standalone_mode=False)
        return pd.read_parquet(tmp_path / "o.parquet")["prediction"]

    def over_http(route, **body):
        if (response := client.post(route, content=json.dumps(body))).status_code == 400:
            raise InputError(response.text)
        return response.json()

    def posted(**options):
        sent = json.loads(elsewhere.to_json(orient="records", **options))
        return [answer["prediction"] for answer in over_http("/predict", rows=sent)["answers"]]

    specs = tf.saved_model.load(record["saved_model"]).signatures["from_columns"].structured_input_signature[1]
    columns = elsewhere.assign(took=asked["took"].dt.total_seconds()).rename(columns={"is new": "is_new"})
    tensors = {
        name: columns[name].astype(str if spec.dtype == tf.string else float).tolist() for name, spec in specs.items()
    }
    doors = {name: lambda name=name: from_file(name) for name in WRITERS} | {
        "frame": lambda: loaded.predict(elsewhere)["prediction"],
        "long frame": lambda: loaded.predict(pd.concat([elsewhere] * 2))["prediction"][:ASKED],
        "dicts": lambda: [answer["prediction"] for answer in loaded.predict(elsewhere.to_dict("records"))],
        "iso": lambda: posted(date_format="iso"),
        "epoch": posted,
        "tensors": lambda: over_http("/v1/models/job:predict", signature_name="from_columns", inputs=tensors)[
            "outputs"
        ],
    }
    found, refused = {}, set()
    with served(job) as client:
        for door, ask in doors.items():
            try:
                found[door] = np.ravel(ask()).tolist()
            except InputError as error:
                refused.add(door)
                assert "'took'" in str(error), door
        for wrong in ("banana", "02/01/2024 03:00", "2024-02-31"):
            with pytest.raises(InputError, match=r"Row 2: column 'at' holds .*not a clear date"):
                dates = [tensors["at"][0], wrong, *tensors["at"][2:]]
                over_http("/v1/models/job:predict", signature_name="from_columns", inputs=tensors | {"at": dates})
    assert refused == {"epoch", "epoch.jsonl"}  # whole milliseconds may as well be seconds
    assert found == dict.fromkeys(found, found["frame"])
    np.testing.assert_allclose(found["frame"], rows["y"][:ASKED], rtol=0, atol=2)


def test_answers_have_the_label_s_type_and_range_in_the_export_too(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"x": 2**25 + random.integers(0, 6, 900), "on": random.random(900) < 0.5, "id": random.integers(0, 3, 900)}
    )
    rows = rows.assign(
        noise=random.normal(size=900),
        flag=rows["on"],
        stars=(rows["x"] % 8 + 3 * rows["on"] + rows["id"] - 3).clip(1, 5),
    )
    rows.to_parquet(tmp_path / "rows.parquet")
    data, trees = (
        {"train": "rows.parquet", "types": {"id": "category"}},
        {"kind": "gbdt", "trees": 40, "learning_rate": 0.5, "max_depth": 1},
    )
    refit(
        "run", flags := write_job(tmp_path, "flags", data=data, model=trees | {"label": "flag", "exclude": ["stars"]})
    )
    answers = refit_pipelines.load(flags).predict([rows.iloc[0].to_dict() | {"on": on} for on in ("f", 1)])
    assert json.dumps([answer["prediction"] for answer in answers]) == "[false, true]"

    stars = write_job(
        tmp_path, "stars", data=data, model=trees | {"label": "stars", "task": "regression", "exclude": ["flag"]}
    )
    refit("run", stars)
    answers = refit_pipelines.load(stars).predict(rows)["prediction"]
    assert (answers.min(), answers.max()) == (1, 5)
    refit("export", stars, "--format", "onnx", "--output", tmp_path / "model.onnx")
    feeds = {"x": rows["x"].to_numpy(np.float64), "noise": rows["noise"].to_numpy(np.float32)}
    feeds |= {
        "on": np.where(rows["on"], "t", "0").astype(object),
        "id": rows["id"].astype(float).astype(str).to_numpy(),
    }
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feeds)
    np.testing.assert_allclose(exported[:, 0], answers, atol=1e-5)
