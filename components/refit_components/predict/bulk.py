"""Answers a file in shards, on several workers."""

from __future__ import annotations

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from refit_components.data.ranges import sent_file
from refit_components.predict.request import InputShard, PredictRequest
from refit_components.runtime import progress
from refit_components.runtime.stages import Workers
from refit_components.runtime.storage import Store
from refit_components.stored_model import StoredModel
from refit_components.validation.monitor import InputMonitor

PredictFn = Callable[[PredictRequest], Iterator[pa.Table]]


def predict_in_bulk(answer: PredictFn, request: PredictRequest, workers: Workers) -> Iterator[pa.Table]:
    """The tables of `answer(request)`, in order."""
    with progress.collected() as warned, tempfile.TemporaryDirectory(prefix="refit-") as local:
        shards = request.shards(workers)
        sent = {"model": StoredModel(workers.sent(request.model.path)), "file": sent_file(request.file, workers)}
        with workers.receiving(local) as folder:
            work = functools.partial(_predict_shard, answer, dataclasses.replace(request, **sent), folder)  # type: ignore[arg-type]
            results = workers.map("Predict", work, shards)
        for warning in (workers.with_own_paths(warning) for some, _ in results for warning in some):
            if warning not in warned:
                progress.warn(warning)
        for _, monitor in results:
            if request.monitor and monitor:
                request.monitor.merge(monitor.counts)
        for path in sorted(Path(local).glob("*.arrow")):
            with pa.ipc.open_stream(str(path)) as batches:
                yield from (pa.Table.from_batches([batch]) for batch in batches)


def _predict_shard(
    answer: PredictFn, request: PredictRequest, folder: str, shard: InputShard
) -> tuple[list[str], InputMonitor | None]:
    """Returns the warnings, so that each is given once, and the shard's own counts."""
    monitor = request.monitor and request.monitor.emptied()
    with progress.withheld() as warnings:
        # A file for each table, since the kept columns of JSON Lines may change their type along the way.
        for number, table in enumerate(answer(dataclasses.replace(request, shard=shard, monitor=monitor))):
            name = f"{shard.first_row:015d}-{number:09d}.arrow"
            with Store(folder).replacing(name) as path, pa.ipc.new_stream(path, table.schema) as writer:
                writer.write_table(table)
    return warnings, monitor
