import csv
import io
import json
import resource

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refit_pipelines.serving.output import write_answers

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


def test_a_full_disk_leaves_the_old_output(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    old_limit = resource.getrlimit(resource.RLIMIT_FSIZE)

    def filling():
        yield TABLE
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, old_limit[1]))  # the kernel now refuses to let a file grow

    try:
        with pytest.raises(OSError, match="too large"):
            write_answers(filling(), tmp_path / "a.csv", io.BytesIO(), plain_text=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old_limit)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]


def test_the_output_is_written_beside_its_target_and_then_takes_its_place(tmp_path):
    """Copying into the target, from a draft on another disk, would destroy it once its own disk is full."""
    (tmp_path / "a.csv").write_text("old")
    (tmp_path / "a.csv").chmod(0o640)
    (tmp_path / "link.csv").symlink_to("a.csv")
    with (tmp_path / "a.csv").open() as old:
        write_answers([TABLE], tmp_path / "link.csv", io.BytesIO(), plain_text=False)
        assert old.read() == "old"
    assert (tmp_path / "a.csv").read_text().startswith("'=name")
    assert (tmp_path / "a.csv").stat().st_mode & 0o777 == 0o640
