"""Estimates how much of a labelled file a stored version has learnt. Its scores on such rows flatter it."""

from __future__ import annotations

import json

import numpy as np
import pyarrow as pa

from refit_components.data.config import DataConfig
from refit_components.data.files import DataFile, digest_of
from refit_components.data.hashes import buckets, mix
from refit_components.data.ingest.shards import IDENTITY, ConversionTask, identity_columns
from refit_components.data.ingest.stages import read_options
from refit_components.data.reader import Reader, cells_of
from refit_components.data.spec import KEY, IngestRequest, TableSpec
from refit_components.data.values.dates import unix_seconds
from refit_components.plan import REFERENCE
from refit_components.stored_model import StoredModel
from refit_components.validation.known_rows import Digest
from refit_components.validation.reference import Reference
from refit_pipelines.registry.registry import EVALUATION, JOB_FILE, Registry


def learnt_share(registry: Registry, number: int, model: StoredModel, file: DataFile, data: DataConfig) -> float | None:
    """The share of the file's rows, read as `data` says, that a version learnt. None if its files cannot tell."""
    state = registry.state()
    folder, final_fit = registry.folder(state, number), state.versions[number].final_fit
    reference = Reference(registry.store.location(f"{folder}/{EVALUATION}/{REFERENCE}"))
    spec, roles = model.plan.table, model.config.roles()
    if not reference.screening or not (digest := reference.digest(identity_columns(spec, roles))):
        return None
    made_from = json.loads(registry.store.read(f"{folder}/{JOB_FILE}"))["files"]
    held_out = {one["digest"] for one in made_from if one["split"] == "eval"}
    # The digest holds the rows of `data.eval` too, and does not mark them.
    if held_out and not final_fit and digest_of([file.path, *file.targets]) in held_out:
        return reference.screening.eval_overlap
    request = IngestRequest(data, roles, pinned=spec, last_split=spec.split, held_out_only=True)
    return share_in_digest(request, file, digest, final_fit)


def share_in_digest(request: IngestRequest, file: DataFile, digest: Digest, final_fit: bool) -> float | None:
    """The share of a file's rows that are in a version's digest, with the same label, and were not held out from it.

    `request.pinned` has the version's columns. The digest may be a sample, and then the same sample of the file counts.
    """
    assert request.pinned
    spec, roles, reading = request.pinned, request.roles, read_options(request, [file])
    profile = Reader(file, reading).profile()
    needed = {*roles.named, *spec.features, *{spec.split.time}.intersection(profile.names)}
    spec = spec.model_copy(update={"columns": tuple(column for column in spec.columns if column.name in needed)})
    (task,) = ConversionTask.of(file, profile, spec, reading, request)
    has_key = set(spec.split.key) <= set(profile.names)
    learnt, sampled, position = 0, 0, 0
    for batch in (reader := Reader(file, reading)).batches():
        with reader.locating(batch.rows):
            table = task.table(batch)
        trainable = _is_early_enough(table, spec, final_fit)
        if spec.split.by == "hash" and has_key and not final_fit:
            keys = table[KEY].to_numpy().view(np.uint64)
            places = np.arange(position, position + len(table), dtype=np.uint64)
            trainable &= buckets(mix(keys + places) if spec.split.by_position else keys) >= 10
        position += len(table)
        usable = table[IDENTITY].is_valid().to_numpy()
        rows = table.filter(usable)
        learnt += int((digest.has(rows) & trainable[usable]).sum())
        sampled += len(Digest.of([rows], digest.limit).keys)
    return learnt / sampled if sampled else None


def _is_early_enough(table: pa.Table, spec: TableSpec, final_fit: bool) -> np.ndarray:
    """Which rows are no later than the last that the version learnt. The digest does not know a row's dates."""
    end = spec.newest_time if final_fit or spec.split.cutoff is None else spec.split.cutoff
    if end is None or spec.split.time not in table.column_names:
        return np.ones(len(table), bool)
    return ~(unix_seconds(cells_of(table, spec.split.time or "")) > end)
