"""Mistakes that readers are known to make."""

import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refit_components.data.formats import delimited
from refit_models.core.errors import InputError


def numbered(rows, start=0):
    return "x,kind,label\n" + "".join(f"{i},{'ab'[i % 2]},{i % 3 == 0:d}\n" for i in range(start, start + rows))


def test_a_quoted_cell_is_one_cell_across_blocks(read_whole, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE", 256)
    notes = [f'line {i}\nnext, with "quotes"' for i in range(300)]
    text = pd.DataFrame({"note": notes, "label": np.arange(300) % 2}).to_csv(index=False)
    assert read_whole(text).column("note") == notes


@pytest.mark.parametrize("text", ['label,note\n0,a\n1,"5 inch\n0,c\n1,d\n', 'note,label\na,0\n"5 inch,1\nc,0\nd,1\n'])
def test_an_unclosed_quote_does_not_swallow_rows(read_whole, text):
    with pytest.raises(InputError, match=r"line 3: a quote is not closed"):
        read_whole(text)


def test_quotes_in_tab_separated_text_are_characters(read_whole):
    found = read_whole('note\tlabel\n"Hi," she said\t0\nsay "no\t1\n', "rows.tsv")
    assert found.column("note") == ['"Hi," she said', 'say "no']


@pytest.mark.parametrize(
    "ids", [["007", "7"], ["9007199254740993", "9007199254740992"], ["85123A", "85123", "85123a", "22423"]]
)
def test_ids_are_text_by_their_look(read_whole, ids):
    assert read_whole("id,label\n" + "".join(f"{id_},1\n" for id_ in ids)).column("id") == ids


def test_an_id_with_a_point_is_the_same_id(read_whole):
    found = read_whole("id,label\n17850.0,1\n17850,0\n017850,0\n1.10,1\n", types={"id": "category"})
    assert found.column("id") == ["17850", "17850", "017850", "1.10"]


def test_long_integer_ids_survive_parquet(tmp_path, read):
    ids = [9007199254740993, 9007199254740992]
    for name in ("a.parquet", "b.parquet"):
        pq.write_table(pa.table({"id": ids, "label": [0, 1]}), tmp_path / name)
    assert read("a.parquet", eval="b.parquet").column("id") == list(map(str, ids))


def test_a_stray_cell_after_many_numbers_is_named_with_its_line(write, read):
    with pytest.raises(InputError, match=r"late.csv, line 100003: column 'x' holds 'twelve'.*data.missing"):
        read(write("late.csv", numbered(100_000) + "\ntwelve,a,1\n"))


def test_the_type_does_not_depend_on_file_order(write, read):
    files = [write("numbers.csv", numbered(300)), write("text.csv", numbered(300).replace("\n1", "\nu1"))]
    assert [read(order).spec["x"].type for order in (files, files[::-1])] == ["category", "category"]


def test_columns_are_matched_by_name_and_a_new_one_moves_no_row(tmp_path, write, read):
    first = read(write("day.csv", numbered(500)))
    table = pd.read_csv(tmp_path / "day.csv").assign(extra=np.arange(500) * 7)
    table[["label", "extra", "kind", "x"]].rename(columns={"kind": "KIND "}).to_csv(tmp_path / "day.csv", index=False)
    assert read("day.csv", after=first).spec.features == ("kind", "x")
    second = read("day.csv", after=first, model={"features": "all"})
    assert second.spec.features == ("extra", "kind", "x")
    assert second.column("x") == first.column("x")
    assert second.column("kind") == first.column("kind")


def test_a_lost_feature_is_refused_until_it_is_excluded(write, read):
    first = read(write("day.csv", numbered(300)))
    write("day.csv", numbered(300).replace(",a,", ",").replace(",b,", ",").replace("kind,", ""))
    with pytest.raises(InputError, match=r"day.csv lacks the column 'kind'.*model.exclude"):
        read("day.csv", after=first)
    assert read("day.csv", after=first, model={"exclude": ["kind"]}).spec.features == ("x",)


def test_numbers_that_turn_into_text_are_refused_until_the_type_is_declared(write, read):
    first = read(write("day.csv", numbered(300)))
    write("day.csv", "x,kind,label\n" + "".join(f"u{i},a,{i % 2}\n" for i in range(300)))
    with pytest.raises(InputError, match=r"line 2: column 'x' holds 'u0'.*data.types"):
        read("day.csv", after=first)
    assert read("day.csv", after=first, types={"x": "category"}).spec["x"].type == "category"


def test_a_category_stays_one_when_today_holds_only_digits(write, read):
    first = read(write("day.csv", numbered(300).replace("\n1", "\nu1")))
    assert read(write("day.csv", numbered(300)), after=first).spec["x"].type == "category"


def test_an_excluded_column_stays_for_the_champion(write, read):
    first = read(write("day.csv", numbered(300)))
    second = read("day.csv", after=first, model={"exclude": ["x"]})
    assert second.spec.features == ("kind",)
    assert second.column("x") == first.column("x")


def test_few_distinct_rows_still_give_usable_splits(write, read, caplog):
    text = "a,b,label\n" + "".join(f"{i % 2},{i // 2 % 2},{i % 3 == 0:d}\n" for i in range(4000))
    first = read(write("day.csv", text))
    assert 300 < first.spec.rows["eval"] < 500
    assert len({(row["a"], row["b"]) for row in first.split("eval")}) == 4
    assert "data.key" in caplog.text
    assert read("day.csv", after=first).spec.split.holds_out_from(first.spec.split)


def test_too_few_rows_get_a_remedy(write, read):
    assert read(write("thirty.csv", numbered(30))).spec.rows["eval"] > 0
    with pytest.raises(InputError, match=r"none is left for (eval|train).*data.eval"):
        read(write("one.csv", numbered(1)))


def test_a_rewritten_file_is_read_again(write, read):
    assert sum(read(write("day.csv", numbered(200, 100))).spec.rows.values()) == 200
    again = read(write("day.csv", numbered(200, 500)))
    assert min(again.column("x", "train")) >= 500


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.csv", "", "empty.csv, line 1: the file is empty"),
        ("header.csv", "x,label\n", "header.csv, line 2: there is a header but no rows"),
        ("wide.csv", 'x,label\n"a\nb",0\n\n2,1,9\n', "wide.csv, line 5: 3 cells where the table has 2"),
        ("short.csv", "x,y,label\n1,2,0\n3,4\n", "short.csv, line 3: 2 cells"),
        ("latin.csv", "x,label\na,0\né,1\n".encode("cp1252"), "latin.csv, line 3: .* data.encoding"),
        ("wide16.csv", "x,label\na,0\n".encode("utf-16"), "wide16.csv, line 1: .* data.encoding"),
        ("twice.csv", "x,x,label\n1,2,0\n", "two columns named 'x'"),
        ("nolabel.csv", "x,lable\n1,0\n", r"no column 'label' \(model.label\). Did you mean 'lable'"),
        ("only.csv", "label\n1\n0\n", "No feature is left"),
        ("bad.jsonl", '{"x": 1, "label": 0}\n\n{"x": 2 "label": 1}\n', "bad.jsonl, line 3"),
        ("nested.jsonl", '{"x": {"a": 1}, "label": 0}\n', "column 'x' .* model.exclude"),
        ("bad.parquet", "x,label\n1,0\n", "bad.parquet is cut off or is not Parquet"),
        ("book.xls", "PK", "save the table in it as CSV"),
        ("long.csv", "x,label\n" + "a" * 9_000_000 + ",1\n", "long.csv, line 2: longer than the limit"),
        ("many.csv", ",".join(f"c{i}" for i in range(20_001)) + ",label\n", "the limit is 20,000"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 14 and "." in value else "",
)
def test_a_broken_file_is_named(write, read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(write(name, content))


def test_a_cut_off_gzip_is_named(tmp_path, read):
    whole = gzip.compress(numbered(20_000).encode())
    (tmp_path / "cut.csv.gz").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=r"cut.csv.gz, line \d+: the file is cut off"):
        read("cut.csv.gz")


def test_rows_without_a_label_are_left_out_and_counted(read_whole, caplog):
    assert read_whole("x,label\n1,0.5\n2,\n3,NaN\n4,inf\n5,1.5\n").column("x") == [1, 5]
    assert "6 rows have no 'label'" in caplog.text


def test_zero_infinity_and_missing_differ(read_whole):
    assert read_whole("x,label\n0,0\ninf,1\n,0\nNA,1\n-999,1\n", missing=["-999"]).column("x") == [
        0,
        np.inf,
        None,
        None,
        None,
    ]


def test_a_negative_weight_is_refused(read_whole):
    with pytest.raises(InputError, match=r"line 3: column 'w' holds -1.0, a negative weight"):
        read_whole("x,w,label\n1,1,0\n2,-1,1\n", model={"weight": "w"})


def test_lists_weighted_lists_and_vectors(read_whole):
    text = 'tags,topics,v,label\na| b,x:0.5|y:2,"[1, 2]",0\n,,,1\n'
    found = read_whole(text, types={"tags": {"list": "|"}, "topics": {"weighted": "|"}, "v": "vector"})
    assert found.split("eval") == [
        {"label": 0, "tags": ["a", "b"], "topics": ["x:0.5", "y:2"], "v": [1, 2]},
        {"label": 1, "tags": None, "topics": None, "v": None},
    ]
    with pytest.raises(InputError, match=r"line 3: column 'v' .* 2 numbers were expected"):
        read_whole("v,label\n1 2,0\n1 2 3,1\n", types={"v": "vector"})


def test_json_lines_may_leave_fields_out(read_whole):
    rows = [{"x": 1, "tags": ["a"], "day": "2024-01-31", "label": True}, {"label": False, "v": [0.5, 1.5]}]
    found = read_whole("".join(json.dumps(row) + "\n" for row in rows), "rows.jsonl")
    assert {column.name: column.type for column in found.spec.columns} == {
        "day": "timestamp", "label": "category", "tags": "list", "v": "vector", "x": "number",
    }  # fmt: skip
    assert found.column("x") == [1, None]


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("x > 1", [2, 3]),
        ("x >= 1 and `the kind` = 'a'", [1, 3]),
        ("not `the kind` in ['a', 'c'] or x == 1", [1, 2, None]),
        ("x != None", [1, 2, 3]),
        ("day < '2024-02-01'", [1]),
    ],
)
def test_where(read_whole, condition, kept):
    text = "x,the kind,day,label\n1,a,2024-01-31,0\n2,b,2024-02-01,1\n3,a,2024-02-02,0\n,,,1\n"
    assert read_whole(text, where=condition).column("x") == kept


@pytest.mark.parametrize(
    ("text", "condition", "kept"),
    [
        ("x,test,label\n1,True,0\n2,FALSE,1\n3,,1\n", "test != True", [2, 3]),
        ("x;price;label\n1.500;0,5;0\n20;3,5;1\n7;3;1\n", "x < 100", [20, 7]),
        ("x;price;label\n1.500;0,5;0\n20;3,5;1\n7;3;1\n", "price < 3.2", [1500, 7]),
        ("x,day,label\n1,13/01/2024,0\n2,02/03/2024,1\n3,03/02/2024,1\n", "day < '2024-03-01'", [1, 3]),
    ],
)
def test_where_reads_cells_as_the_model_will(read_whole, text, condition, kept):
    assert read_whole(text, where=condition).column("x") == kept


def test_nan_is_no_class_and_long_class_names_are_not_rounded(read_whole):
    assert read_whole("x,label\n1,yes\n2,NaN\n3,no\n4,no\n").column("label") == ["yes", "no", "no"]
    assert set(read_whole("x,label\n1,100000001\n2,100000101\n3,100000101\n").column("label")) == {
        "100000001",
        "100000101",
    }


def test_one_padded_cell_does_not_quietly_make_a_category(write, read, caplog):
    assert read(write("day.csv", numbered(300) + "05,a,1\n")).spec["x"].type == "category"
    assert "such as '05'" in caplog.text


def test_decimal_ids_keep_their_digits(tmp_path, read):
    for name, number in (("a.parquet", 9007199254740993), ("b.parquet", 10**25 + 1)):
        pq.write_table(pa.table({"id": pa.array([number] * 2, pa.decimal128(38, 0)), "label": [0, 1]}), tmp_path / name)
    found = read(
        "a.parquet",
        eval="b.parquet",
        validation=[{"path": shutil.copy(tmp_path / "a.parquet", tmp_path / "c.parquet").name}],
    )
    assert (found.column("id", "train")[0], found.column("id")[0]) == ("9007199254740993", str(10**25 + 1))


def json_lines(rows, **fields):
    return "".join(
        json.dumps({"x": i, "label": i % 2, **{k: v for k, v in fields.items() if k != "coupon" or i < 3}}) + "\n"
        for i in rows
    )


def test_a_rare_field_may_be_absent_from_a_file_but_a_common_one_may_not(write, read):
    first = read(write("day.jsonl", json_lines(range(200), coupon="a", city="b")))
    assert "coupon" in read(write("day.jsonl", json_lines(range(200), city="b")), after=first).spec.features
    with pytest.raises(InputError, match="lacks the column 'city'"):
        read(write("day.jsonl", json_lines(range(200), coupon="a")), after=first)


def test_a_vector_of_a_new_width_and_a_list_of_records_can_be_accepted_or_excluded(write, read):
    first = read(write("day.jsonl", json_lines(range(200), v=[0.5, 1.5])))
    write("day.jsonl", json_lines(range(200), v=[0.5, 1.5, 2.5], items=[{"a": 1}]))
    with pytest.raises(InputError, match=r"2 numbers were expected.*data.types"):
        read("day.jsonl", after=first, model={"exclude": ["items"]})
    assert read("day.jsonl", after=first, model={"exclude": ["items"]}, types={"v": "vector"}).spec["v"].width == 3
    assert read("day.jsonl", model={"exclude": ["items", "v"]}).spec.features == ("x",)
    assert "v" not in read("day.jsonl", after=first, model={"exclude": ["items", "v"]}).spec
