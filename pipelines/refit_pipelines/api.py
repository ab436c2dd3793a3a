"""Refit from Python and notebooks."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, cast

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from refit_components.data.sources.files import DataFile
from refit_models.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.job.file import open_job
from refit_pipelines.predict import stored_version
from refit_pipelines.registry.registry import Registry
from refit_pipelines.runner.run import run_job
from refit_pipelines.terminal.display import terminal

PathLike = str | os.PathLike[str]
_POSITION = "refit_position"


class Record(TypedDict, total=False):
    """What `refit run --json` prints."""

    job: str
    version: int
    status: Literal["promoted", "rejected", "unchanged"]
    verdict: Literal["promoted", "rejected"]
    reasons: list[str]
    warnings: list[str]
    metrics: dict[str, float | None]
    rows: dict[str, int]
    seconds: dict[str, float]
    saved_model: str
    report: str
    champion: bool


def _overrides(settings: Mapping[str, Any] | None) -> list[str]:
    return [
        f"{key}={json.dumps(value, default=os.fspath, ensure_ascii=False)}" for key, value in (settings or {}).items()
    ]


def run(
    job: PathLike,
    *,
    root: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
) -> Record:
    """Runs a job file, as `refit run` does. `overrides` are by dotted key: `{"model.trees": 50}`.

    Raises:
        InputError: The data or the job is wrong. It is a ValueError.
    """
    settings, folder, registry = open_job(Path(job), os.fspath(root or ""), _overrides(overrides))
    with terminal():
        return cast(Record, run_job(settings, folder, registry.root, force=force))


class Model:
    """A stored version, from `load`."""

    def __init__(self, job: Job, registry: Registry, version: int | None) -> None:
        self._job = job
        self.version = registry.champion(registry.state()) if version is None else version
        files = contextlib.ExitStack()
        self._stored = files.enter_context(stored_version.stored_model(registry, self.version))
        weakref.finalize(self, files.close)

    def predict(
        self, rows: pd.DataFrame, *, keep: Sequence[str] = (), top: int = 10, overrides: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """The columns of `refit predict`. Each answer has the index of the row that it answers."""
        if rows.empty:
            raise InputError("The DataFrame has no rows.")
        with tempfile.TemporaryDirectory(prefix="refit-") as folder, terminal():
            file = DataFile(path=os.path.join(folder, "DataFrame.parquet"))
            columns = {str(name): _as_arrow(cells) for name, cells in rows.items()}
            pq.write_table(pa.table(columns | {_POSITION: pa.array(range(len(rows)))}), file.path)
            kept = [_POSITION, *keep]
            _, tables = stored_version.answers(
                self._job, self._stored, file, _overrides(overrides), kept, top, explained=False
            )
            answers = pd.concat([table.to_pandas() for table in tables], ignore_index=True)
        return answers.set_index(rows.index[answers.pop(_POSITION).to_numpy()])


def _as_arrow(cells: pd.Series) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers and text in one column
        return pa.array(cells.astype(str).where(cells.notna()), from_pandas=True)


def load(job: PathLike, *, root: PathLike | None = None, version: int | None = None) -> Model:
    """The champion of a job file, or any stored version."""
    settings, _, registry = open_job(Path(job), os.fspath(root or ""))
    return Model(settings, registry, version)
