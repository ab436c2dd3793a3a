"""Changes a table step by step with its format's own library, and prints the rows that this reads after each.

It runs beside a current pyarrow. It waits for a line on its input after each step.
"""

import datetime
import json
import sys

import pyarrow as pa


def rows(first, day, **more):
    numbers = range(first, first + 60)
    times = [datetime.datetime(2024, 3, day, n % 24) for n in numbers]
    columns = {"n": numbers, "label": [n % 2 for n in numbers], "shop": [["a", None, "é"][n % 3] for n in numbers]}
    return pa.table(columns | {"at": times} | {name: [value] * 60 for name, value in more.items()})


def iceberg(location, scratch):
    from pyiceberg.catalog.sql import SqlCatalog
    from pyiceberg.transforms import DayTransform
    from pyiceberg.types import StringType

    options = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    catalog = SqlCatalog("test", uri=f"sqlite:///{scratch}/catalog.db", **options)
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.sales", rows(0, 1).schema, location)
    table.update_spec().add_field("at", DayTransform()).commit()

    def renamed():
        """The old name goes to a new column, which the earlier files must not fill."""
        table.update_schema().rename_column("shop", "store").commit()
        table.update_schema().add_column("shop", StringType()).commit()
        table.append(rows(300, 3, new="x").rename_columns(["n", "label", "store", "at", "shop"]))

    for change in (
        lambda: table.append(rows(0, 1)),
        lambda: table.append(rows(100, 2)),
        lambda: table.delete("n < 20"),
        lambda: table.overwrite(rows(200, 2), overwrite_filter="n >= 100"),
        renamed,
    ):
        change()
        yield table.scan().to_arrow(), table.metadata_location


def delta(location, _):
    from deltalake import DeltaTable, write_deltalake

    options = {"storage_options": {"allow_http": "true"}}
    for change in (
        lambda: write_deltalake(location, rows(0, 1), **options),
        lambda: write_deltalake(location, rows(100, 2), mode="append", **options),
        lambda: DeltaTable(location, **options).delete("n < 20"),
        lambda: write_deltalake(location, rows(200, 2), mode="overwrite", predicate="n >= 100", **options),
        lambda: write_deltalake(location, rows(300, 3, store="x"), mode="append", schema_mode="merge", **options),
    ):
        change()
        yield DeltaTable(location, **options).to_pyarrow_table(), location


if __name__ == "__main__":
    for found, name in {"iceberg": iceberg, "delta": delta}[sys.argv[1]](*sys.argv[2:]):
        print(json.dumps([found.drop_columns(["at", "label"]).sort_by("n").to_pylist(), name]), flush=True)
        input()
