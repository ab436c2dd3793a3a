"""The types that ADBC's PostgreSQL driver hands over in a form that would be misread."""

from __future__ import annotations

import uuid
from collections.abc import Callable

import pyarrow as pa

from refit_models.core.errors import InputError


def readable(table: pa.Table, key: str) -> pa.Table:
    """With a UUID as text, and an array of `numeric` as a vector. `key` names the query for a message."""
    columns = [_readable(field, cells, key) for field, cells in zip(table.schema, table.columns, strict=True)]
    return pa.table(columns, table.column_names)


def _readable(field: pa.Field, cells: pa.ChunkedArray, key: str) -> pa.ChunkedArray | pa.Array:
    if pa.types.is_interval(field.type):
        raise InputError(f"{key}: {field.name!r} is an interval. Select its seconds, by extract(epoch from ...).")
    if pa.types.is_list(field.type) and _type_name(field.type.value_field) == "numeric":
        vectors = [items and [item and float(item) for item in items] for items in cells.to_pylist()]
        return pa.array(vectors, pa.list_(pa.float64()))
    if _type_name(field) in ("uuid", "arrow.uuid"):
        stored = (value for chunk in cells.chunks for value in getattr(chunk, "storage", chunk).to_pylist())
        return pa.array([value and str(uuid.UUID(bytes=value)) for value in stored], pa.string())
    return cells


def _type_name(field: pa.Field) -> str:
    """The database's own. A newer pyarrow moves it from the field into the type."""
    name = getattr(field.type, "type_name", "") or getattr(field.type, "extension_name", "")
    return name or (field.metadata or {}).get(b"ADBC:postgresql:typname", b"").decode()


def refuse_money(sql: str, schema: pa.Schema, execute: Callable[[str], pa.RecordBatchReader], key: str) -> None:
    """It arrives as a count of cents, like any `bigint`, so only the server can tell."""
    if not (names := [field.name for field in schema if field.type in (pa.int64(), pa.list_(pa.int64()))]):
        return
    types = ", ".join('pg_typeof(q."{}")::text'.format(name.replace('"', '""')) for name in names)
    no_rows = f"select * from (\n{sql}\n) q limit 0"
    found = execute(f"select {types} from (select 1) one left join ({no_rows}) q on true").read_all()
    for name, cells in zip(names, found.columns, strict=True):
        if cells[0].as_py().startswith("money"):
            raise InputError(f"{key}: {name!r} has the type money, which would be read in cents. Cast it to numeric.")
