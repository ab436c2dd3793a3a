"""Files and folders as Spark, Hive, DuckDB and spreadsheets write them."""

import bz2
import datetime
import decimal
import gzip
import lzma
import zlib

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refit_components.data.config import DataConfig
from refit_components.data.files import find_files
from refit_components.data.formats import parquet
from refit_components.runtime import progress
from refit_models.core.errors import InputError

CSV = "x,label\n" + "".join(f"{i}.5,{i % 2}\n" for i in range(300))


def as_parquet(columns, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


def rows_of(start, count=150):
    return {"x": [float(x) for x in range(start, start + count)], "label": [x % 2 for x in range(count)]}


def all_rows(ingested):
    return sorted((row for rows in ingested.everything().values() for row in rows), key=lambda row: row["x"])


@pytest.mark.parametrize("path", ["sales", "sales/", "sales/*/*.parquet", "sales/**/*.parquet", "sales/region=*"])
def test_partitions_are_columns_and_bookkeeping_is_passed_over(read, write, tmp_path, path):
    regions = ["eu", "é b", None] * 100
    pq.write_to_dataset(
        pa.table(rows_of(0, 300) | {"region": regions}), tmp_path / "sales", ["region"], use_legacy_dataset=False
    )
    write("sales/_SUCCESS", "")
    write("sales/_temporary/0/region=eu/part-1.parquet", as_parquet(rows_of(1000)))
    write("sales/region=eu/.spark-staging/part-1.parquet", as_parquet(rows_of(2000)))
    write("sales/region=eu/part-8.parquet", as_parquet({"x": pa.array([], pa.float64())}))
    write("sales/region=eu/part-9.parquet", b"")
    with progress.collected() as warnings:
        rows = all_rows(read(path))
    assert [(row["x"], row["region"]) for row in rows] == list(enumerate(regions))
    assert not warnings


def test_equal_files_in_two_partitions_keep_their_own_values(read, write):
    for region in ("eu", "us"):
        write(f"sales/region={region}/part-0.csv", CSV)
    assert [row["region"] for row in all_rows(read("sales"))].count("us") == 300


@pytest.mark.parametrize("folder", ["dt=2024-03-{:02}", "ds=202403{:02}", "year=2024/month=3/day={}"])
def test_a_date_partition_is_a_span(write, tmp_path, folder):
    for day in (8, 9, 10, 11):
        write(f"sales/{folder.format(day)}/part-0.csv", CSV)
    files = find_files(DataConfig(train="sales", window=2), str(tmp_path), as_of="2024-03-10")
    assert [file.span_name for file in files] == ["2024-03-09", "2024-03-10"]


def test_a_null_date_is_in_no_window(read, write):
    for number, day in enumerate(("2024-03-01", "__HIVE_DEFAULT_PARTITION__")):
        write(f"sales/day={day}/part-0.parquet", as_parquet(rows_of(1000 * number)))
    assert len(all_rows(read("sales"))) == 300
    with progress.collected() as warnings:
        assert len(all_rows(read("sales", window=5))) == 150
    assert any("has no date" in warning for warning in warnings)


def test_a_partition_that_the_pattern_spells_is_a_column_only_if_the_job_names_it(read, write):
    for day in (1, 2):
        write(f"sales/day=2024-03-0{day}/part-0.parquet", as_parquet(rows_of(1000 * day)))
    assert read("sales/day={YYYY}-{MM}-{DD}/*.parquet").spec.features == ("x",)
    assert read("sales/day={YYYY}-{MM}-{DD}", types={"day": "timestamp"}).spec.features == ("day", "x")


def test_a_number_in_the_jobs_own_folder_is_no_span(write, tmp_path):
    write("7/3/rows.csv", CSV)
    assert [file.span for file in find_files(DataConfig(train="{SPAN}/*.csv"), str(tmp_path / "7"))] == [3]


def test_a_hidden_folder_that_the_pattern_names_is_read(write, tmp_path):
    write("eu/_final/rows.csv", CSV)
    assert len(find_files(DataConfig(train="*/_final/*.csv"), str(tmp_path))) == 1


@pytest.mark.parametrize(
    ("log", "given", "message"),
    [
        (".hoodie/hoodie.properties", "sales", "is a Hudi table"),
        ("_delta_log/0.json", "sales/**/*.parquet", "Delta Lake.*Name the table itself: .*sales$"),
        ("_delta_log/0.json", "sales", "The table .* cannot be read"),
        ("metadata/00001-a.metadata.json", "sales/data", "Iceberg.*Name the table itself"),
        ("metadata/v1.metadata.json", "sales/data/day=1/part-0.parquet", "Iceberg.*Name the table itself"),
    ],
)
def test_a_tables_files_are_never_read_without_its_log(read, write, log, given, message):
    write("sales/data/day=1/part-0.parquet", CSV), write(f"sales/{log}", "{}")
    with pytest.raises(InputError, match=message):
        read(given)


def test_a_slash_in_a_partitions_value(read, write):
    write("sales/line=a%2Fb/part-0.csv", CSV)
    assert all_rows(read("sales"))[0]["line"] == "a/b"
    write("sales/line=c/d/part-0.csv", CSV)
    with pytest.raises(InputError, match="holds a slash"):
        read("sales")


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


@pytest.mark.parametrize(("ending", "compress"), [("bz2", bz2.compress), ("xz", lzma.compress), ("zst", zstd)])
def test_compressed_files_are_read_whole_or_refused(read_whole, ending, compress):
    half = CSV.index("150.5")
    joined = compress(CSV[:half].encode()) + compress(CSV[half:].encode())
    assert read_whole(joined, f"rows.csv.{ending}").split("eval") == read_whole(CSV).split("eval")
    lines = b'{"x": 1.5, "label": 0}\n{"x": 2.5, "label": 1}\n'
    assert read_whole(compress(lines), f"rows.jsonl.{ending}").column("x") == [1.5, 2.5]
    for damaged in (joined[:-20], CSV.encode()):
        with pytest.raises(InputError, match="cut off"):
            read_whole(damaged, f"rows.csv.{ending}")


def test_a_workbook(read_whole, tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Orders"
    header, day = ["Price", "Zip", "Day", "Label"], datetime.datetime(2024, 3, 1)
    for row in (["Orders, all"], [], header, [1.234, "007", day, "yes"], [], [5, "012", day.replace(hour=9), "no"]):
        book.active.append(row)

    def rows(**options):
        book.save(tmp_path / "book.xlsx")
        return read_whole((tmp_path / "book.xlsx").read_bytes(), "rows.xlsx", **options).split("eval")

    expected = [
        {"Day": "2024-03-01 00:00:00", "Price": pytest.approx(1.234), "Zip": "007", "label": "yes"},
        {"Day": "2024-03-01 09:00:00", "Price": 5, "Zip": "012", "label": "no"},
    ]
    book.create_sheet("Empty", 0)
    assert rows() == rows(decimal=",", separator=";", encoding="cp1252") == expected
    book.create_sheet("Notes").append(["Made on Monday"])
    with pytest.raises(InputError, match=r"data\.sheet to one of 'Orders', 'Notes'"):
        rows()
    assert rows(sheet="orders") == expected
    book["Orders"]["A4"] = "=2*3"
    with pytest.raises(InputError, match="line 4: the formulas have no saved values"):
        rows(sheet="orders")
    with pytest.raises(InputError, match=r"no \.xlsx workbook"):
        read_whole(CSV, "rows.xlsx")


def test_parquets_types(read_whole):
    moments = [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)]
    old = as_parquet(
        {"t": pa.array(moments, pa.timestamp("us")), "label": [0, 1]}, use_deprecated_int96_timestamps=True
    )
    assert read_whole(old, "rows.parquet").column("t") == ["9999-12-31 00:00:00", "1500-01-01 00:00:00"]
    columns = {
        "zoned": pa.array([0, 3600], pa.timestamp("s", "+02:00")),
        "embedding": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "price": [decimal.Decimal("19.99"), decimal.Decimal("0.07")],
        "audit": pa.StructArray.from_arrays([pa.array([253_402_300_800] * 2, pa.timestamp("s"))], ["until"]),
        "label": [0, 1],
    }
    found = read_whole(as_parquet(columns), "rows.parquet", model={"exclude": ["audit"]}, types={"price": "category"})
    assert found.column("zoned") == ["1970-01-01 02:00:00", "1970-01-01 03:00:00"]
    assert found.column("embedding") == [[1, 2], [3, 4]]
    assert found.column("price") == ["19.99", "0.07"]
    with pytest.raises(InputError, match=r"'audit' holds 'struct<.*model\.exclude"):
        read_whole(as_parquet(columns), "rows.parquet")


@pytest.mark.parametrize("cells", [("20240303", "20240304120000"), ("45354", "45355.5"), ("20240303.0", "45355.50")])
def test_dates_that_are_written_as_numbers(read_whole, cells):
    found = read_whole("day,label\n{},0\n{},1\n".format(*cells), types={"day": "timestamp"})
    assert found.column("day") == ["2024-03-03 00:00:00", "2024-03-04 12:00:00"]


def test_whole_numbers_that_no_centre_keeps_apart_get_a_warning(read_whole):
    with progress.collected() as warnings:
        read_whole("day,code,label\n20240303,83000001,0\n20240304,83000002,1\n20240305,7,1\n")
    assert ["'code', 83000001 and 83000002" in warning for warning in warnings if "one number" in warning] == [True]


@pytest.mark.parametrize("line", ["null", "[1]", "3", '"a"'])
def test_a_json_line_that_is_no_object(read_whole, line):
    with pytest.raises(InputError, match="line 1: this is no object"):
        read_whole(line + '\n{"x": 1, "label": 0}\n', "rows.jsonl")


def test_a_page_of_two_gzip_members_is_read_right_or_refused(read_whole):
    columns = {"x": [float(i % 7) for i in range(30000)], "label": [i % 2 for i in range(30000)]}
    options = {"compression": "gzip", "compression_level": 1, "use_dictionary": False}
    whole = as_parquet(columns, **options)
    assert read_whole(whole, "rows.parquet").column("x") == columns["x"]
    start, member = whole.index(b"\x1f\x8b\x08"), zlib.decompressobj(31)
    page = member.decompress(whole[start:])
    first, second = gzip.compress(page[:-8]), gzip.compress(page[-8:])
    spare = len(whole) - len(member.unused_data) - start - len(first) - len(second)
    padded = first[:3] + b"\x08" + first[4:10] + b"n" * (spare - 1) + b"\0" + first[10:]  # with a file name
    split = whole[:start] + padded + second + member.unused_data
    assert len(split) == len(whole)
    if parquet._READS_ONE_GZIP_MEMBER:
        with pytest.raises(InputError, match=r"several gzip members.*Snappy"):
            read_whole(split, "rows.parquet")
    else:
        assert read_whole(split, "rows.parquet").column("x") == columns["x"]


def test_whole_parquet_that_cannot_be_read_is_not_called_cut_off(read_whole):
    whole = as_parquet(rows_of(0))
    with pytest.raises(InputError, match=r"uses something that pyarrow .* lacks"):
        read_whole(whole[:4] + b"\xff" * 30 + whole[34:], "rows.parquet")


def test_a_folder_of_csv_parts_equals_one_file(read, write):
    table = pd.DataFrame(rows_of(0, 300))
    write("parts/part-0.csv", table[:100].to_csv(index=False)), write("parts/part-1.csv", "x,label\n")
    write("parts/part-2.csv", table[100:].to_csv(index=False))
    assert read("parts").everything() == read(write("one.csv", table.to_csv(index=False))).everything()
