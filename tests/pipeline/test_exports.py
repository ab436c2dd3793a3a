"""From a warehouse's export to answers, by the commands alone, in a folder whose name is awkward for globs."""

import contextlib
import decimal
import io
import json
import os
import sqlite3
import sys
import threading
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refit_components.data.ingest import stages
from refit_pipelines.runner import head_start, run
from tests.cli import refit, write_job

pytestmark = pytest.mark.pipeline
KINDS, ALARM = ["plain", "red"], "\x1b[2Jyes"


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    days = pd.date_range("2024-03-01", periods=10).strftime("%Y-%m-%d")
    rows = pd.DataFrame(
        {"x": random.normal(size=2000), "kind": random.choice(KINDS, 2000), "day": np.repeat(days, 200)}
    )
    return rows.assign(label=np.where(rows.x + random.normal(size=2000) > 0.5, ALARM, "no"))


@pytest.fixture(scope="module")
def job(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("exports") / "churn [prod]"
    for day, rows in table.groupby("day"):
        (folder / f"sales/day={day}").mkdir(parents=True)
        rows.drop(columns="day").to_parquet(folder / f"sales/day={day}/part-0.parquet")
    rows[:0].drop(columns="day").to_parquet(folder / f"sales/day={day}/part-1.parquet")
    refit("init", folder / "sales", "--output", folder / "job.yaml")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder.parent))
        ran = refit("run", folder / "job.yaml", "--set", "model.trees=10")
    assert r"\x1b[2Jyes" in ran.stdout and "\x1b" not in ran.stdout + ran.stderr
    assert refit("history", folder / "job.yaml", "--json").json[0]["status"] == "promoted"
    return folder / "job.yaml"


def test_a_folder_a_pipe_and_standard_input_get_the_answers_of_a_file(job, table, tmp_path, monkeypatch):
    text = table.to_csv(index=False)
    (tmp_path / "rows.csv").write_text(text)
    expected = refit("predict", job, "--input", tmp_path / "rows.csv", "--keep", "day").rows
    assert len(expected) == len(table)
    assert refit("predict", job, "--input", job.parent / "sales", "--keep", "day").rows == expected
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=(text,), daemon=True).start()
    assert refit("predict", job, "--input", tmp_path / "pipe", "--keep", "day").rows == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert refit("predict", job, "--input", "-", "--keep", "day").rows == expected


def test_kept_columns_stay_as_they_are_stored(job, table, tmp_path):
    kept = {"price": [decimal.Decimal("19.99"), decimal.Decimal("12345678901234567.00")], "flag": [True, None]}
    nested = {"blob": [b"\xff", b"a"], "record": [{"a": 1}, {"a": 2}]}
    stored = pa.table(table[:2].to_dict("list") | kept | nested)
    pq.write_table(stored, tmp_path / "rows.parquet")

    def predict(output, *names, code=0):
        keep = [word for name in names for word in ("--keep", name)]
        return refit(
            "predict", job, "--input", tmp_path / "rows.parquet", "--output", tmp_path / output, *keep, code=code
        )

    predict("out.parquet", *kept, *nested)
    assert pq.read_table(tmp_path / "out.parquet").select([*kept, *nested]) == stored.select([*kept, *nested])
    predict("out.jsonl", *kept, "record")
    lines = [json.loads(line, parse_float=decimal.Decimal) for line in (tmp_path / "out.jsonl").open()]
    assert {name: [line[name] for line in lines] for name in (*kept, "record")} == kept | {"record": nested["record"]}
    predict("out.csv", *kept)
    assert [line.split(",")[:2] for line in (tmp_path / "out.csv").open()][1:] == [
        ["19.99", "true"],
        ["12345678901234567.00", ""],
    ]
    for name in nested:
        assert f"--keep {name}" in predict("out.csv", name, code=2).stderr
    assert "--keep blob" in predict("out.jsonl", "blob", code=2).stderr


def test_a_query_is_trained_on_once_and_leaves_neither_its_rows_nor_its_url(table, tmp_path, monkeypatch):
    table.to_sql("sales", sqlite3.connect(tmp_path / "secret.db"), index=False)
    monkeypatch.setenv("SALES_URL", "sqlite:///secret.db")
    data = {
        "train": {"sql": "select * from sales where day >= :start and day < :end", "url_env": "SALES_URL"},
        "window": 5,
    }
    (job := tmp_path / "job.yaml").write_text(
        json.dumps({"name": "sales", "data": data, "model": {"kind": "gbdt", "label": "label", "trees": 10}})
    )
    assert [refit("run", job, "--as-of", "2024-03-08", "--json").json["status"] for _ in range(2)] == [
        "promoted",
        "unchanged",
    ]
    files = [path for path in (tmp_path / ".refit").rglob("*") if path.is_file()]
    assert not any("query" in path.name or b"secret.db" in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.train=duckdb:///x", "data.train: Cannot reach duckdb:///x"),
        ("model={kind: gbdt, label: label, trees: !!int many}", "trees: 'many' is no !!int"),
        ("data.encoding=hex", "data.encoding: 'hex' is no known encoding"),
        ("model=gbdt", "model: {kind: gbdt, ...}"),
    ],
)
def test_bad_settings_are_named(job, setting, message):
    assert message in refit("run", job, "--set", setting, code=2).stderr


def test_a_reason_must_be_text(job):
    assert "--reason" in refit("hold", job, "--reason", "caf\udce9", code=2).stderr


def test_a_run_finds_the_files_parsed_that_were_read_during_the_import(tmp_path, table, monkeypatch):
    table.to_csv(tmp_path / "rows.csv", index=False)
    model = {"kind": "gbdt", "label": "label", "trees": 2}
    job, real = write_job(tmp_path, data={"train": "rows.csv"}, model=model, slices=["kind"]), run.head_start

    @contextlib.contextmanager
    def as_in_a_new_process(*arguments):
        with mock.patch.object(head_start, "sys", mock.Mock(modules={}, executable=sys.executable)), real(*arguments):
            yield

    monkeypatch.setattr(head_start, "_WORTH_A_PROCESS", 0)
    monkeypatch.setattr(run, "head_start", as_in_a_new_process)
    monkeypatch.setattr(stages, "write_shard", mock.Mock(side_effect=AssertionError))
    assert sum(refit("run", job, "--json").json["rows"].values()) == len(table)

    (tmp_path / "rows.csv").write_text("x,kind,day,label\n1,red\n")
    assert "line 2: 2 cells" in refit("run", job, code=2).stderr
