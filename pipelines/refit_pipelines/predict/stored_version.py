"""Answers a file with a stored version."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import pkgutil
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pydantic

from refit_components.data.files import DataFile
from refit_components.data.spec import InputSpec
from refit_components.data.streams import EmptyFileError
from refit_components.kind import ModelConfig, kind_named, model_config
from refit_components.plan import STATISTICS_FILE
from refit_components.predict.bulk import PredictFn, predict_in_bulk
from refit_components.predict.request import PredictRequest
from refit_components.runtime import progress
from refit_components.runtime.stages import BeamWorkers
from refit_components.stored_model import StoredModel
from refit_components.validation.monitor import InputMonitor, baselines
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.job.file import explain, with_overrides
from refit_pipelines.registry.integrity import require_whole
from refit_pipelines.registry.registry import MODEL, Registry


@contextlib.contextmanager
def stored_model(registry: Registry, version: int | None) -> Iterator[StoredModel]:
    """The champion, or any version, on the local disk."""
    state = registry.state()
    number = registry.champion(state) if version is None else version
    name = f"{require_whole(registry, state, number, within=f'{MODEL}/')}/{MODEL}"
    if registry.store.is_local:
        yield StoredModel(registry.store.location(name))
    else:
        folder, owner = tempfile.mkdtemp(prefix="refit-"), os.getpid()
        try:
            registry.store.download(name, Path(folder))
            yield StoredModel(folder)
        finally:
            if os.getpid() == owner:  # a forked worker that ends leaves the copy to the others
                shutil.rmtree(folder, ignore_errors=True)


def training_statistics(registry: Registry, version: int) -> bytes:
    """Empty if the version's file is gone, which only leaves drift and gaps unmeasured."""
    try:
        return registry.store.read(f"{registry.folder(registry.state(), version)}/{STATISTICS_FILE}")
    except FileNotFoundError:
        return b""


def input_monitor(job: Job, inputs: InputSpec, statistics: bytes) -> InputMonitor:
    columns = inputs.columns if inputs.like_training else ()
    return InputMonitor(columns, baselines(statistics, columns), job.checks)


def warn_of_findings(monitor: InputMonitor) -> None:
    for _, _, sentence in monitor.findings():
        progress.warn(sentence)


def answers(
    job: Job,
    model: StoredModel,
    files: Sequence[DataFile],
    overrides: Sequence[str],
    keep: Sequence[str],
    top: int,
    explained: bool,
    beam: Sequence[str] | None = None,
    statistics: bytes = b"",
) -> tuple[InputSpec, Iterator[pa.Table]]:
    """With `beam`, Beam's arguments, its workers share each file. `statistics` are those of the training data."""
    config = settings_of(model, overrides)
    answer = pkgutil.resolve_name(kind_named(config.kind).predict)
    request = PredictRequest(model, config, files[0], job.data, tuple(keep), top, explained)
    if len(files) > 1 and request.input_spec.together:
        raise InputError("--input: this query needs all its rows in one file.")
    monitor = input_monitor(job, request.input_spec, statistics)
    request = dataclasses.replace(request, monitor=monitor)

    def tables() -> Iterator[pa.Table]:
        answered = False
        for file in files:
            try:
                part = dataclasses.replace(request, file=file)
                yield from _on_beam(answer, part, beam) if beam else answer(part)
                answered = True
            except EmptyFileError:
                if file is files[-1] and not answered:
                    raise
        warn_of_findings(monitor)

    return request.input_spec, tables()


def _on_beam(answer: PredictFn, request: PredictRequest, arguments: Sequence[str]) -> Iterator[pa.Table]:
    with (
        tempfile.TemporaryDirectory(prefix="refit-") as scratch,
        contextlib.closing(BeamWorkers(arguments, scratch)) as workers,
    ):
        yield from predict_in_bulk(answer, request, workers)


def flag_overrides(model: StoredModel, flags: Mapping[str, object]) -> list[str]:
    """What the flags that only some kinds have would be with `--set`. None stands for one that was not given."""
    keys, given = (
        kind_named(model.config.kind).flags,
        {flag: value for flag, value in flags.items() if value is not None},
    )
    if lacking := given.keys() - keys.keys():
        raise InputError(f"{min(lacking)}: a model of the kind {model.config.kind} has no such option.")
    return [f"model.{keys[flag]}={json.dumps(value, ensure_ascii=False)}" for flag, value in given.items()]


def settings_of(model: StoredModel, overrides: Sequence[str]) -> ModelConfig:
    settings = with_overrides({"model": model.settings}, overrides)
    try:
        config = model_config(settings["model"])
    except pydantic.ValidationError as error:
        raise InputError(explain(error, settings, "--set model")) from None
    changed = (key for key, value in config if value != getattr(model.config, key, None))
    if idle := [f"model.{key}" for key in changed if key not in config.serving_keys]:
        progress.warn(f"{', '.join(idle)}: only training reads this, so the answers are those of the stored model.")
    return config.inlined()
