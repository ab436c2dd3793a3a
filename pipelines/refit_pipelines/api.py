"""Refit from Python and notebooks: `run` retrains a job, and `load` gives a model that answers rows in memory."""

from __future__ import annotations

import datetime
import functools
import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from refit_components.predict.in_memory import FEW_ROWS, column_places
from refit_components.runtime.memory import release_memory
from refit_components.validation.comparison import DataComparison
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.job.file import open_job, open_to_answer
from refit_pipelines.registry.registry import Registry
from refit_pipelines.report.terminal import terminal
from refit_pipelines.runner.run import run_job
from refit_pipelines.serving import stored_version
from refit_pipelines.serving.predictor import Answers, Predictor, refuse_after_fork

PathLike = str | os.PathLike[str]


def run(
    job: PathLike,
    *,
    root: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
    promote: bool = True,
    as_of: str | datetime.date | int | None = None,
) -> dict[str, Any]:
    """Runs a job file, as `refit run` does, and returns the record that `--json` prints.

    `overrides` are by dotted key: `{"model.trees": 50}`. With `promote=False`, as with `--no-promote`, the candidate
    is judged and no version is added. `as_of` is a past date or span to replay.

    Raises:
        InputError: The data or the job is wrong. It is a ValueError.
    """
    settings, folder, registry = open_job(Path(job), os.fspath(root or ""), _overrides(overrides), needs_file=True)
    with terminal():
        night = (
            as_of.strftime("%Y-%m-%d") if isinstance(as_of, datetime.date) else None if as_of is None else str(as_of)
        )
        record = run_job(settings, folder, registry.root, force=force, as_of=night, trial=not promote)
    release_memory()
    return record.as_dict()


def load(job: PathLike, *, root: PathLike | None = None, version: int | None = None) -> Model:
    """Opens the champion of a job, or any stored version. `job` is its file, or its name under `root`."""
    settings, folder, registry = open_to_answer(Path(job), os.fspath(root or ""))
    return Model(settings, folder, registry, version)


class Model:
    """A stored version, from `load`. It is safe in threads.

    TensorFlow starts with the first answer, so a server may load the model and then fork its workers.
    """

    def __init__(self, job: Job, folder: str, registry: Registry, version: int | None) -> None:
        self._stored = stored_version.StoredVersion(registry, version)
        self.version = self._stored.number
        # A predictor for each set of overrides. A cached method would tie the model in a cycle, and keep its files.
        logs = functools.cache(functools.partial(stored_version.live_logs, job, folder, self._stored.model))
        self._prepared = functools.lru_cache(maxsize=8)(functools.partial(_prepare, job, self._stored, logs))
        self._loading = threading.Lock()

    def predict(
        self,
        rows: Any,
        *,
        keep: Sequence[str] = (),
        top: int = 10,
        query: str | None = None,
        only: Iterable[object] | None = None,
        never: Iterable[object] | None = None,
        where: str | Sequence[str] | Mapping[str, object] | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Any:
        """Answers rows with the columns of `refit predict`.

        A DataFrame gives a DataFrame, in which each answer has the index of the row that it answers. A dict or a list
        of dicts gives a list of dicts. None is a gap; a dict may leave out only a field in which training met gaps.

        A recommender gives `top` items for each row: `only` of these, `never` of those, and whose row in the
        catalogue meets `where`. `query` is as for `refit predict`.
        """
        return self._answer(rows, False, keep, top, overrides, query, only=only, never=never, where=where)

    def explain(
        self,
        rows: Any,
        *,
        keep: Sequence[str] = (),
        top: int = 10,
        query: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        **filters: Any,
    ) -> Any:
        """Answers as `predict` does, with its options, and adds the columns of `refit predict --explain`."""
        return self._answer(rows, True, keep, top, overrides, query, **filters)

    def _answer(
        self,
        rows: Any,
        explain: bool,
        keep: Sequence[str],
        top: int,
        overrides: Mapping[str, Any] | None,
        query: str | None,
        **filters: Any,
    ) -> Any:
        rows = [rows] if isinstance(rows, Mapping) else rows
        keep = [keep] if isinstance(keep, str) else keep
        if not isinstance(rows, pd.DataFrame | list | tuple):
            raise InputError(f"Give a DataFrame, a dict or a list of dicts, not a {type(rows).__name__}.")
        refuse_after_fork()  # before the lock, which the parent may have held
        with self._loading:
            predictor, monitor = self._prepared(tuple(_overrides(overrides)))
        answers = predictor.answer(rows, top, explain, query=query, **filters)
        # Fewer rows say nothing of drift, and watching them would cost more than the answer.
        if len(rows) > FEW_ROWS and not query:
            monitor = monitor.emptied()
            monitor.observe(answers.inputs, self._stored.model.known_values)
            stored_version.warn_of_changes(monitor)
        if clash := set(keep).intersection(answers.table.column_names):
            raise InputError(f"keep {min(clash)}: the output has a column of that name already.")
        return _as_frame(rows, answers, keep) if isinstance(rows, pd.DataFrame) else _as_dicts(rows, answers, keep)


def _overrides(settings: Mapping[str, Any] | None) -> list[str]:
    """Spells settings as the `KEY=VALUE` of `--set`. JSON is valid YAML."""
    return [
        f"{key}={json.dumps(value, default=os.fspath, ensure_ascii=False)}" for key, value in (settings or {}).items()
    ]


def _prepare(
    job: Job, stored: stored_version.StoredVersion, logs: Callable[[], Any], overrides: Sequence[str]
) -> tuple[Predictor, DataComparison]:
    release_memory()  # of the models that the program has dropped
    predictor = Predictor(stored.model, job.data, overrides, job.model, logs())
    release_memory()  # and of what loading needed
    return predictor, stored_version.input_monitor(job, predictor.input_spec, stored.statistics)


def _as_frame(rows: pd.DataFrame, answers: Answers, keep: Sequence[str]) -> pd.DataFrame:
    frame = answers.frame(rows.index)
    for at, (name, place) in enumerate(column_places(rows, keep, "keep").items() if keep else ()):
        frame.insert(at, name, rows.iloc[answers.positions, place].array)
    return frame


def _as_dicts(rows: Sequence[Mapping[str, Any]], answers: Answers, keep: Sequence[str]) -> list[dict[str, Any]]:
    lines = zip(answers.positions.tolist(), answers.dicts(), strict=True)
    return [{name: rows[position].get(name) for name in keep} | answer for position, answer in lines]
