"""Tables that deltalake writes give the rows that it reads."""

import datetime
import json
import os
import time
from pathlib import Path

import pytest
from arro3.core import Array, DataType, Table
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from refit_components.data.config import DataConfig
from refit_components.data.files import find_files
from refit_components.data.ingest import stages
from refit_models.core.errors import InputError

DAYS = ["2024-03-01", "2024-03-02", "2024-03-03"]


def rows(first, count=60, day=DAYS[0], **more):
    """As arro3's table, since deltalake takes none of the older stack's pyarrow."""
    numbers = range(first, first + count)
    whole = {"n": list(numbers), "label": [n % 2 for n in numbers]}
    texts = {"day": [day] * count, "shop": [["a b/c", None, "é"][n % 3] for n in numbers]}
    texts |= {name: [value] * count for name, value in more.items()}
    columns = {name: Array(cells, DataType.int64()) for name, cells in whole.items()}
    return Table.from_pydict(columns | {name: Array(cells, DataType.string()) for name, cells in texts.items()})


def theirs(path, names):
    found = QueryBuilder().register("t", DeltaTable(path)).execute("select * from t order by n").read_all()
    return list(zip(*(found.column(name).to_pylist() for name in names), strict=True))


def ours(ingested, names):
    return sorted(tuple(row[name] for name in names) for split in ingested.everything().values() for row in split)


def files(path, as_of=None, **data):
    return find_files(DataConfig(train=str(path), **data), "", as_of)


def rewrite_log(path, version, change):
    log = Path(path, "_delta_log", f"{version:020d}.json")
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    log.write_text("\n".join(json.dumps(change(action) or action) for action in actions))
    return log


@pytest.mark.parametrize("partitions", [None, ["day", "shop"]])
def test_appends_deletes_overwrites_and_a_new_column(read, tmp_path, partitions):
    path, names = tmp_path / "sales", ["n", "shop"]
    for change in (
        lambda: write_deltalake(path, rows(0), partition_by=partitions),
        lambda: write_deltalake(path, rows(100, day=DAYS[1]), mode="append"),
        lambda: DeltaTable(path).delete("n % 5 = 0"),
        lambda: write_deltalake(path, rows(200), mode="overwrite", predicate=f"day = '{DAYS[0]}'"),
        lambda: write_deltalake(path, rows(300, day=DAYS[2], till="x"), mode="append", schema_mode="merge"),
    ):
        change()
        assert ours(read("sales"), names) == theirs(path, names)
    assert ours(read("sales"), ["n", "till"]) == theirs(path, ["n", "till"])
    assert {file.snapshot for file in files(path)} == {f"{path}@4"}


def test_date_partitions_are_spans_and_only_new_files_are_parsed(read, tmp_path, monkeypatch):
    for number, day in enumerate(DAYS[:2]):
        write_deltalake(tmp_path / "sales", rows(100 * number, day=day), partition_by=["day"], mode="append")
    first = read("sales", after=read("sales"))
    write_deltalake(tmp_path / "sales", rows(200, day=DAYS[2]), mode="append")
    parsed, write_shard = [], stages.write_shard
    monkeypatch.setattr(stages, "write_shard", lambda *given: parsed.append(given[2][0].file) or write_shard(*given))
    read("sales", after=first)
    assert [file.span_name for file in parsed] == DAYS[2:]
    assert [file.span_name for file in files(tmp_path / "sales", window=2)] == DAYS[1:]


def test_as_of_goes_by_the_tables_history_where_that_reaches(read, tmp_path):
    path = tmp_path / "sales"
    write_deltalake(path, rows(0))
    DeltaTable(path).delete("n < 30")
    then = time.time() - 5 * 86_400
    log = rewrite_log(path, 0, lambda action: action.get("commitInfo", {}).update(timestamp=int(1000 * then)))
    os.utime(log, (then, then))
    days_ago = [str(datetime.date.today() - datetime.timedelta(days)) for days in (3, 9)]
    assert len(ours(read("sales", as_of=days_ago[0]), ["n"])) == 60 and len(ours(read("sales"), ["n"])) == 30
    with pytest.raises(InputError, match="whose history reaches it"):
        files(path, days_ago[1])
    DeltaTable(path).vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
    assert not files(path, days_ago[0], time="day")[0].is_cut_off


def test_a_renamed_column_is_read_by_its_new_name(read, tmp_path):
    """deltalake renames no column, so the log is edited as Spark would write it."""

    def renamed(action):
        if table := action.get("metaData"):
            schema = json.loads(table["schemaString"])
            for number, field in enumerate(schema["fields"], 1):
                mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": field["name"]}
                field |= {"metadata": mapping, "name": field["name"].replace("shop", "store")}
            table["schemaString"] = json.dumps(schema)
            table["configuration"] = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "4"}
        action.get("protocol", {}).update(minReaderVersion=2, minWriterVersion=5)

    write_deltalake(tmp_path / "sales", rows(0))
    expected = theirs(tmp_path / "sales", ["n", "shop"])
    rewrite_log(tmp_path / "sales", 0, renamed)
    assert ours(read("sales"), ["n", "store"]) == expected


def test_deletion_vectors_are_refused_by_name(read, tmp_path):
    # The protocol's own example of a vector that lies in the log: rows 3, 4, 7, 11, 18 and 29.
    vector = {"storageType": "i", "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"}
    vector |= {"sizeInBytes": 44, "cardinality": 6}
    write_deltalake(tmp_path / "sales", rows(0), configuration={"delta.enableDeletionVectors": "true"})
    assert len(ours(read("sales"), ["n"])) == 60
    rewrite_log(tmp_path / "sales", 0, lambda action: action.get("add", {}).update(deletionVector=vector))
    with pytest.raises(InputError, match="has deletion vectors"):
        read("sales")
