"""Folders as Hive, Spark, DuckDB and Arrow write them: `day=2024-03-01/region=eu/part-0.parquet`."""

from __future__ import annotations

import contextlib
import datetime
import re
import urllib.parse
from collections.abc import Iterable, Sequence
from typing import Any

from refit_models.core.errors import InputError

Partition = tuple[tuple[str, str], ...]
"""The columns that a file's folders give it, each with its cell."""

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def partition_of(folders: Iterable[str]) -> Partition:
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in folders if _is_partition(folder))
    return tuple({name: "" if cell == _NULL else cell for name, cell in pairs}.items())


def _is_partition(folder: str) -> bool:
    return "=" in folder[1:]


def is_bookkeeping(names: Sequence[str]) -> bool:
    """For the folders and the name of a file: whether it is such as `_SUCCESS`, or under `_temporary/`."""
    *folders, file = names
    hidden = (name.startswith(".") or (name.startswith("_") and not _is_partition(name)) for name in folders)
    return any(hidden) or file.startswith((".", "_", "~$")) or file.endswith(("_$folder$", "._COPYING_"))


def files_in(system: Any, folder: str) -> list[str]:
    """Those in the folder itself and in its partitions. Other folders in it are no part of the table."""
    files = []
    for entry in system.ls(folder, detail=True):
        path = entry["name"].rstrip("/")
        name = path.rpartition("/")[2]
        if name in _TABLE_LOGS:
            raise InputError(
                f"{folder} is a {_TABLE_LOGS[name]} table, whose files hold deleted rows too. Export it as Parquet."
            )
        if path == folder:  # a bucket's marker of the folder
            continue
        if not system.isdir(path) if entry["type"] == "link" else entry["type"] != "directory":
            files.append(path)
        elif _is_partition(name):
            files += files_in(system, path)
        elif _is_partition(folder.rpartition("/")[2]) and not name.startswith((".", "_")):
            raise InputError(
                f"{path} is a folder inside a partition, as when a value holds a slash. Write the slash as %2F, or "
                "give a glob with ** to read such folders as parts."
            )
    return files


def partition_days(partitions: Sequence[Partition]) -> list[datetime.date | None]:
    """Each file's day, by the outermost partition that holds only dates, or else by `year=`, `month=` and `day=`."""
    cells = [{name.lower(): cell for name, cell in partition} for partition in partitions]
    candidates = [[own.get(name, "") for own in cells] for name in cells[0]]
    if {"year", "month"} <= cells[0].keys():
        candidates.append(
            [own.get("year", "") and f"{own['year']}-{own.get('month')}-{own.get('day', 1)}" for own in cells]
        )
    for texts in candidates:
        with contextlib.suppress(ValueError):
            if any(days := [_day(text) if text else None for text in texts]):
                return days
    return [None] * len(cells)


def _day(text: str) -> datetime.date:
    match = re.fullmatch(r"(\d{4})-(\d\d?)-(\d\d?)(?:[ T][\d:.]+Z?)?|(19\d\d|20\d\d)(\d\d)(\d\d)", text)
    if not match:
        raise ValueError(text)
    return datetime.date(*map(int, filter(None, match.groups())))
