import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refit_pipelines.predict.output import write_answers

TEXTS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\tx", " =x", "-1", "a,b", 'say "hi"', "two\rlines\n", "a;=1", "007"]
TABLE = pa.table({"=name": TEXTS, "score": pa.array([-0.1] * len(TEXTS), pa.float32())})


def test_text_stays_text_in_a_spreadsheet():
    write_answers([TABLE[:5], TABLE[5:]], None, stream := io.BytesIO(), plain_text=False)
    header, *rows = csv.reader(io.StringIO(stream.getvalue().decode(), newline=""))
    assert header == ["'=name", "score"]
    assert rows == [["'" * (index < 6) + text, "-0.1"] for index, text in enumerate(TEXTS)]


def test_json_lines_and_parquet_are_exact(tmp_path):
    for name in ("a.jsonl", "a.parquet"):
        write_answers([TABLE[:5], TABLE[5:]], tmp_path / name, io.BytesIO(), plain_text=False)
    assert [json.loads(line) for line in (tmp_path / "a.jsonl").open()] == TABLE.to_pylist()
    assert pq.read_table(tmp_path / "a.parquet").equals(TABLE)


def test_a_failure_leaves_the_old_output(tmp_path):
    def failing():
        yield TABLE
        raise ValueError("a bad row")

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(ValueError, match="a bad row"):
        write_answers(failing(), tmp_path / "a.csv", io.BytesIO(), plain_text=False)
    assert (tmp_path / "a.csv").read_text() == "old"
