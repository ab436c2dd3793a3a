"""Catalogues and lists of items, as people save them."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from refit_components.data.spec import Column
from refit_components.kinds.wals.config import Catalogue, WalsConfig
from refit_components.kinds.wals.item_files import feature_matrix, read_catalogue, warn_of_unknown_items
from refit_components.runtime import progress
from refit_models.core.errors import InputError

ITEM, LOGGED = Column(name="sku", type="category"), pa.array(["007", "7", "b"])
CLEAN = """\
sku,name,tags,price,aisle
007,"Red mug, large",home|gift,1.5,x
7,Blue mug,home,2.5,x
b,Rote Tür,gift|toy,,x
c,red door,,10,x
"""


def banned(path, **keys):
    return WalsConfig(
        row="user", column="sku", never_recommend="z", never_recommend_file={"path": str(path), **keys}
    ).inlined()


def features(path, **keys):
    table, columns = read_catalogue(Catalogue(path=str(path), **keys), ITEM, LOGGED)
    return (
        table.column(0).to_pylist(),
        {column.name: column.type for column in columns},
        feature_matrix(table, columns).toarray(),
    )


@pytest.mark.parametrize(
    "content",
    [
        b"007\nA 1\n",
        b"sku\n007\nA 1",
        b'\xef\xbb\xbf SKU \r\n"007"\r\n\r\n A 1 \r\n007\r\n',
        b"reason;sku\nrecalled;007\nsold out;A 1\nunknown;\n",
        b"Banned from May\n\nsku,reason\n007,x\nA 1,y\n",
    ],
)
def test_a_list_reads_alike_however_it_was_saved(content, tmp_path):
    (path := tmp_path / "ban.txt").write_bytes(content)
    config = banned(path)
    assert (config.never_recommend, config.never_recommend_file) == (("z", "007", "A 1"), None)


def test_a_list_may_be_one_id_or_parquet_or_name_its_own_column(tmp_path):
    (tmp_path / "one.csv.gz").write_bytes(gzip.compress(b"12\n"))
    pd.DataFrame({"code": [12], "note": ["x"]}).to_parquet(tmp_path / "ban.parquet")
    assert banned(tmp_path / "one.csv.gz").never_recommend == ("z", "12")
    assert banned(tmp_path / "ban.parquet", key="code").never_recommend == ("z", "12")
    with pytest.raises(InputError, match="no column 'sku'"):
        banned(tmp_path / "ban.parquet")


@pytest.mark.parametrize("content", ["", "\n", "sku\n", "sku,reason\r\n"])
def test_an_empty_list_bans_nothing_and_cannot_be_all_that_is_allowed(content, tmp_path):
    (path := tmp_path / "list.csv").write_text(content)
    assert banned(path).never_recommend == ("z",)
    with pytest.raises(InputError, match="lists no item"):
        WalsConfig(row="user", column="sku", only_recommend_file=str(path)).inlined()


def test_several_ids_on_one_line_are_refused(tmp_path):
    (path := tmp_path / "ban.txt").write_text("LAX,ATL,ORD\n")
    with pytest.raises(InputError, match="an id on each line"):
        banned(path)


def test_an_id_that_matches_nothing_is_named_with_its_other_spelling():
    with progress.collected() as warnings:
        warn_of_unknown_items("never_recommend", ["a", "12"], pa.array(["a", "12.0"]))
        warn_of_unknown_items("never_recommend", ["a", "12"], pa.array(["a", "012"]))
    assert warnings == [
        "model.never_recommend: 1 of its 2 ids match no item, such as '12'. Ids are text, so '12' and '012' differ."
    ]


def test_a_catalogue_s_columns_become_shared_features(tmp_path):
    (path := tmp_path / "items.csv").write_text(CLEAN)
    ids, types, matrix = features(path)
    assert (ids, types) == (
        ["007", "7", "b", "c"],
        {"name": "text", "tags": "list", "price": "number", "aisle": "category"},
    )
    half = 0.5**0.5
    # The constant, red, mug, home, gift; then the price's quantiles, and the aisle.
    assert_allclose(
        matrix[:, :5], [[1, half, half, half, half], [1, 0, 1, 1, 0], [1, 0, 0, 0, 1], [1, 1, 0, 0, 0]], rtol=1e-6
    )
    assert_allclose(matrix[:, 5:-1].sum(axis=1), [1, 1, 0, 1])


def test_a_spreadsheet_s_export_gives_the_same_features(tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN)
    table = pd.read_csv(tmp_path / "clean.csv", dtype={"sku": str}).rename(columns={"sku": " SKU"})
    rows = pd.concat([table, table[:1], pd.DataFrame({"name": ["no id"]})])
    rows.to_csv(tmp_path / "excel.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n", index=False)
    table.assign(tags=table.tags.str.split("|")).to_parquet(tmp_path / "items.parquet")
    with progress.collected() as warnings:
        for name in ("excel.csv", "items.parquet"):
            assert_array_equal(features(tmp_path / name)[2], features(tmp_path / "clean.csv")[2])
    assert [warning.split(": ")[1][:17] for warning in warnings] == ["rows without 'sku", "rows that repeat "]


def test_declared_types_are_used(tmp_path):
    (path := tmp_path / "items.csv").write_text(
        "sku,mix,shape,day\n007,a:3 b:4,3 0,2020-01-01\n7,a:1 b:0,0 4,2021-01-01\nb,,,\n"
    )
    _, types, matrix = features(path, types={"mix": {"weighted": " "}, "shape": "vector"})
    assert list(types.values()) == ["weighted", "vector", "timestamp"]
    assert_allclose(
        matrix[:, 1:5], np.array([[0.6, 0.8, 3, 0], [1, 0, 0, 4], [0] * 4]) / [1, 1, *[(25 / 3) ** 0.5] * 2], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (CLEAN, {"key": "id"}, r"no column 'id' \(model.items.key\)"),
        (CLEAN, {"types": {"prize": "number"}}, "Did you mean 'price'"),
        (CLEAN.replace(",10,", ",ask,"), {}, "line 5.*'ask'.*model.items.missing"),
        ("sku\n007\n", {}, "no values besides 'sku'"),
        ("sku,name\n7.0,a\n", {}, "lacks 3 of the log's 3 items.*'7' and '7.0' differ"),
    ],
)
def test_a_faulty_catalogue_is_refused_with_the_cause(content, keys, message, tmp_path):
    (path := tmp_path / "items.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        features(path, **keys)
