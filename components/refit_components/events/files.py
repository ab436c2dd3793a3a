"""Finds the files of each log. It imports little, as a run's plan needs it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator

from refit_components.data.config import DataConfig, Location, Source
from refit_components.data.files import DataFile, expand, file_stamp, find_files
from refit_components.runtime.requirements import require_extra
from refit_models.core.errors import InputError


def as_table(data: DataConfig, name: str) -> DataConfig:
    """Returns the section `data` that would read a log as a table of rows."""
    log = data.events[name]
    return DataConfig(
        train=(Source(**log.model_dump(include=set(Location.model_fields))),),
        time=log.time,
        types={column: kind for column, kind in log.types.items() if column not in (log.key, log.time)},
        where=log.where,
        **data.model_dump(include={"missing", "encoding", "decimal", "day_first"}),
    )


@contextlib.contextmanager
def naming_the_log(name: str) -> Iterator[None]:
    """Around the reading of a log as a table: its errors name the log's own keys."""
    try:
        yield
    except InputError as error:
        keys = r"\b(?:data\.train|(?:data|model)(\.(?:time|types|where|exclude|columns|skip_rows|sheet|separator)))\b"
        raise InputError(re.sub(keys, rf"data.events.{name}\1", str(error))) from None


def require_logs(data: DataConfig, names: Iterable[str]) -> None:
    """Raises InputError unless the job still has each log that a stored model has features from."""
    for name in names:
        if name not in data.events:
            raise InputError(f"The model needs the log {name!r}, which data.events no longer has.")


def find_log(data: DataConfig, name: str, folder: str, results: str) -> tuple[DataFile, ...]:
    """Returns a log's files, with their digests. A query's rows become one file below the folder `results`."""
    require_extra("events")
    with naming_the_log(name):
        return find_files(as_table(data, name).model_copy(update={"time": None}), folder, results=f"{results}/{name}")


def find_logs(data: DataConfig, folder: str, results: str) -> dict[str, tuple[DataFile, ...]]:
    return {name: find_log(data, name, folder, results) for name in data.events}


def log_stamp(data: DataConfig, name: str, folder: str, results: str) -> object:
    """Returns what changes whenever a log does. Files are not read for it, but a query is run."""
    if data.events[name].sql:
        return find_log(data, name, folder, results)[0].rows_digest
    with naming_the_log(name):
        files = expand(data, Source(path=data.events[name].path), "train", folder)
        return [(file.path, file_stamp(file.path)) for file in files]
