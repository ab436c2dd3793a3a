"""Which files a run reads, and which split each row goes to."""

import datetime
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from refit_components.data import reader
from refit_components.data.config import DataConfig
from refit_components.data.examples import read_examples
from refit_components.data.files import find_files
from refit_components.data.hashes import hash_keys
from refit_components.data.spec import RECENCY, Column
from refit_models.core.errors import InputError

MASK = 2**64 - 1


def splitmix(x):
    x = (x + 0x9E3779B97F4A7C15) & MASK
    x = ((x ^ x >> 30) * 0xBF58476D1CE4E5B9) & MASK
    x = ((x ^ x >> 27) * 0x94D049BB133111EB) & MASK
    return x ^ x >> 31


def text_hash(text):
    return splitmix(sum(splitmix(256 * i + byte) for i, byte in enumerate(text.encode())) & MASK)


def test_the_hash_is_the_documented_one():
    table = pa.table({"Age": ["39", "0.1"], "city": ["Köln", None]})
    as_bits = [struct.unpack("Q", struct.pack("d", x))[0] for x in (39, np.float32(0.1))]
    cells = [{"age": splitmix(as_bits[0]), "city": text_hash("köln")}, {"age": splitmix(as_bits[1])}]
    expected = [splitmix(sum(splitmix(h ^ text_hash(name)) for name, h in row.items()) & MASK) for row in cells]
    assert hash_keys(table, [Column(name=name, type="category") for name in table.column_names]).tolist() == expected


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "n": np.arange(3000),
            "x": random.normal(size=3000).round(3),
            "gappy": np.where(random.random(3000) < 0.2, np.nan, random.integers(9, size=3000)),
            "flag": random.random(3000) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(3000), "h"),
            "label": random.integers(2, size=3000),
        }
    )


def membership(found):
    return {split: sorted(row["n"] for row in rows) for split, rows in found.everything().items()}


def test_format_order_and_labels_move_no_row(tmp_path, table, read):
    table.to_csv(tmp_path / "a.csv", index=False)
    expected = membership(first := read("a.csv"))
    assert [round(len(rows) / 3000, 1) for rows in expected.values()] == [0.8, 0.1, 0.1]

    table = table.sample(frac=1, random_state=0).assign(label=lambda rows: 1 - rows["label"])[table.columns[::-1]]
    table.astype({"x": "float32"}).to_parquet(tmp_path / "a.parquet")
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    table.to_csv(tmp_path / "b.csv.gz", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    for name in ("a.parquet", "a.jsonl", "b.csv.gz"):
        assert membership(read(name)) == expected, name
    edited = read("a.csv", after=first, types={"gappy": "category"}, model={"exclude": ["x", "day"]})
    assert membership(edited) == expected


def test_a_key_keeps_its_rows_together(tmp_path, table, read):
    table.assign(user=table["n"] // 5).to_csv(tmp_path / "a.csv", index=False)
    users = [{row["user"] for row in rows} for rows in read("a.csv", key=["user"]).everything().values()]
    assert sum(map(len, users)) == 600


def test_a_split_given_as_files_returns_its_buckets_to_training(tmp_path, table, read):
    table.to_csv(tmp_path / "a.csv", index=False)
    table[:50].to_csv(tmp_path / "holdout.csv", index=False)
    hashed, filed = read("a.csv"), read("a.csv", eval="holdout.csv")
    assert membership(filed)["train"] == sorted(membership(hashed)["train"] + membership(hashed)["eval"])
    assert not filed.spec.split.holds_out_from(hashed.spec.split)


def test_a_time_split_holds_out_the_newest_stretch_and_weighs_recent_rows(tmp_path, table, read):
    table.to_csv(tmp_path / "a.csv", index=False)
    found = read("a.csv", time="day", holdout="2d", half_life="1d")
    assert membership(found) == {
        "train": [*range(2904)],
        "validation": [*range(2904, 2952)],
        "eval": [*range(2952, 3000)],
    }
    weights = next(read_examples(found.examples.files("train")[0]))[RECENCY].combine_chunks().flatten().to_numpy()
    np.testing.assert_allclose(weights[[-1, -25]], [0.25, 0.125], rtol=1e-6)
    longer = read("a.csv", time="day", holdout="3d")
    assert found.spec.split.holds_out_from(longer.spec.split)
    assert not longer.spec.split.holds_out_from(found.spec.split)


def names(tmp_path, pattern, as_of=None, **data):
    return [
        file.path.removeprefix(f"{tmp_path}/")
        for file in find_files(DataConfig(train=pattern, **data), str(tmp_path), as_of)
    ]


def test_a_window_counts_spans_by_number(tmp_path, write):
    for name in ("day-2.csv", "day-9.csv", "day-010.csv", "day-x.csv", "day-11.csv.part"):
        write(name, "")
    assert names(tmp_path, "day-{SPAN}.csv", window=2) == ["day-9.csv", "day-010.csv"]
    assert names(tmp_path, "day-{SPAN}.csv", as_of="9", window=2) == ["day-2.csv", "day-9.csv"]


def test_with_dates_a_window_counts_days(tmp_path, write):
    for name in ("2024/02/27/a.csv", "2024/02/29/a.csv", "2024/02/29/b.csv", "2024/02/29/_SUCCESS", "2024/03/01/a.csv"):
        write(name, "")
    pattern = "{YYYY}/{MM}/{DD}/*"
    assert names(tmp_path, pattern, window=3) == ["2024/02/29/a.csv", "2024/02/29/b.csv", "2024/03/01/a.csv"]
    assert names(tmp_path, pattern, as_of="2024-02-28", window=3) == ["2024/02/27/a.csv"]
    assert find_files(DataConfig(train=pattern), str(tmp_path))[0].span == datetime.date(2024, 2, 27).toordinal()


def test_a_folder_name_is_no_glob(tmp_path, write):
    write("files [old]/a.csv", "")
    assert names(tmp_path / "files [old]", "*.csv") == ["a.csv"]


def test_a_file_may_not_be_both_trained_on_and_held_out(tmp_path, write):
    write("a.csv", ""), write("b.csv", "")
    with pytest.raises(InputError, match=r"b.csv is in both data.train and data.eval"):
        names(tmp_path, "*.csv", eval="b.csv")


def test_only_new_late_and_rewritten_spans_are_read(tmp_path, table, read, monkeypatch):
    opened, batches = set(), reader.Reader.batches
    monkeypatch.setattr(reader.Reader, "batches", lambda self: (opened.add(self.file.span), batches(self))[1])

    def night(*spans, start=0, after=None):
        for span in spans:
            table[start + 300 * span :][:300].to_csv(tmp_path / f"day-{span}.csv", index=False)
        opened.clear()
        return read("day-{SPAN}.csv", after=after)

    first = night(1, 2, 4)
    night(3, 5, after=first)
    assert opened == {3, 5}
    last = night(2, start=2000, after=first)
    assert opened == {2}
    assert last.spec.span_rows == (300,) * 5


def test_a_broken_past_span_is_left_out_but_a_broken_newest_one_stops_the_run(tmp_path, table, read, caplog):
    table[:500].to_csv(tmp_path / "day-1.csv", index=False)
    first = read("day-{SPAN}.csv")
    table[500:1000].drop(columns="x").to_csv(tmp_path / "day-2.csv", index=False)
    with pytest.raises(InputError, match=r"day-2.csv lacks the column 'x'"):
        read("day-{SPAN}.csv", after=first)
    table[1000:1500].to_csv(tmp_path / "day-3.csv", index=False)
    assert sum(read("day-{SPAN}.csv", after=first).spec.rows.values()) == 1000
    assert "day-2.csv lacks the column 'x' and is left out" in caplog.text


def test_new_cleaning_rules_and_a_vanished_id_move_no_row(tmp_path, table, read):
    table = table.assign(kind=np.resize(["a", "?", "b"], 3000), id=table["n"] * 3)
    table[:1500].to_csv(tmp_path / "day-1.csv", index=False)
    first = read("day-{SPAN}.csv", model={"exclude": ["id"]})
    table[1500:].drop(columns="id").to_csv(tmp_path / "day-2.csv", index=False)
    second = read("day-{SPAN}.csv", model={"exclude": ["id"]}, after=first, missing=["?"], replace={"kind": {"b": "a"}})
    assert [n for n in membership(second)["eval"] if n < 1500] == membership(first)["eval"]
    assert second.spec.split.holds_out_from(first.spec.split)


def test_rows_that_wait_for_their_labels_do_not_set_the_newest_time(tmp_path, table, read):
    table.assign(label=table["label"].where(table["n"] < 2000)).to_csv(tmp_path / "a.csv", index=False)
    assert membership(read("a.csv", time="day", holdout="2 days"))["eval"] == [*range(1952, 2000)]
