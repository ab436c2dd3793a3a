"""From files to split examples, in three stages: profile each file, type its cells, and give each row its split.

The first two depend on one file only, and are cached by its contents. So a night reads just its new spans.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from refit_components.data.conditions import condition_columns, parse_condition
from refit_components.data.examples import ExampleSet
from refit_components.data.formats.tables import open_table
from refit_components.data.ingest.cache import Cache
from refit_components.data.ingest.resolve import Resolver
from refit_components.data.ingest.shards import ConversionTask, write_shard
from refit_components.data.reading.ranges import profile_files, sent_file
from refit_components.data.reading.reader import FileProfile, ReadOptions
from refit_components.data.sources.files import SPLITS, DataFile
from refit_components.data.sources.streams import EmptyFileError
from refit_components.data.spec import IngestRequest, TableSpec
from refit_components.data.splits.assignment import CachedShard, ShardTask, SplitAssigner
from refit_components.runtime import progress
from refit_components.runtime.workers import Workers
from refit_models.errors import InputError


@dataclass(frozen=True)
class TypedFiles:
    """What the first two stages give."""

    spec: TableSpec
    shards: Sequence[tuple[CachedShard, DataFile]]
    cache: Path
    """The local folder of the shards."""
    empty: Sequence[DataFile]
    """Files of spans that have no rows, and so no shard."""


def ingest(
    request: IngestRequest,
    files: Sequence[DataFile],
    output: Path,
    cache: Path,
    workers: Workers,
    tf_examples: bool = False,
) -> TableSpec:
    """Writes an `Examples` artifact to `output`."""
    return write_splits(request, type_files(request, files, cache, workers), output, workers, tf_examples)


def type_files(request: IngestRequest, files: Sequence[DataFile], cache: Path, workers: Workers) -> TypedFiles:
    reading = _reading(request, files)
    profiles = Cache(cache, FileProfile).results(
        [(file, reading) for file in files], lambda new: profile_files([files[i] for i in new], reading, workers)
    )
    profiled = [(file, profile) for file, profile in zip(files, profiles, strict=True) if profile.names]
    empty = [file for file, profile in zip(files, profiles, strict=True) if not profile.names]
    if empty and not any(file.split == "train" for file, _ in profiled):
        raise InputError(f"{empty[-1].path} has no rows, and no other file of data.train has any.")
    resolver = Resolver(request, reading, profiled)
    spec = resolver.spec()
    progress.advance(1, 3, f"{len(spec.columns)} columns")

    tasks = [
        task
        for file, profile in resolver.profiled
        for task in ConversionTask.of(file, profile, spec, reading, request.roles)
    ]

    def typed(new: dict[int, str]) -> list[CachedShard]:
        named = [(dataclasses.replace(tasks[i], file=sent_file(tasks[i].file, workers)), new[i]) for i in new]
        with workers.receiving(cache) as folder:
            return workers.map(functools.partial(write_shard, folder), named)

    identities = [(task.file, dataclasses.replace(task, file=DataFile(path=""))) for task in tasks]
    shards = Cache(cache, CachedShard).results(identities, typed)
    progress.advance(2, 3, f"{sum(shard.rows for shard in shards):,} rows")
    return TypedFiles(spec, [(shard, task.file) for shard, task in zip(shards, tasks, strict=True)], cache, empty)


def write_splits(
    request: IngestRequest, typed: TypedFiles, output: Path, workers: Workers, tf_examples: bool = False
) -> TableSpec:
    for file in typed.empty:
        progress.warn(f"{file.path} has no rows and is left out.")
    assigner = SplitAssigner.of(request, typed.spec, typed.shards)
    assignments: list[ShardTask] = []
    passed: collections.Counter[str] = collections.Counter()
    for number, (shard, file) in enumerate(typed.shards):
        location = workers.sent(typed.cache / shard.name)
        assignments.append(ShardTask(number, location, file.split, file.span, passed[file.path]))
        passed[file.path] += shard.rows
    with workers.receiving(output) as folder:
        assign = functools.partial(assigner.assign, ExampleSet(folder), tf_examples)
        counts: collections.Counter[str] = sum(workers.each(assign, assignments), collections.Counter())
    assigner.review(counts, needed=() if request.held_out_only else ("train", "eval"))
    spec = assigner.spec.model_copy(update={"rows": {split: counts[split] for split in SPLITS}})
    ExampleSet(output).write_spec(spec)
    return spec


def _reading(request: IngestRequest, files: Sequence[DataFile]) -> ReadOptions:
    data, roles = request.data, request.roles
    if any(file.targets for file in files) and set(roles.types.values()) != {"text"}:
        raise InputError("Line-aligned `source` and `target` files are for translation; this model needs a table.")
    filtered = [name for text in data.where for name in condition_columns(parse_condition(text))]
    key = data.key or (request.last_split.key if request.last_split else ())
    needed = [*roles.carried, *request.named, *request.slices, *key]
    known = [*needed, *filtered, *roles.exclude, *roles.listed, *data.types, *data.replace]
    if roles.features is None:
        known += [column.name for column in request.pinned.columns] if request.pinned else []
        known += _first_names(files, known)
    verbatim = [name for name, kind in roles.types.items() if kind == "text"]
    verbatim += [f"{verbatim[1]}_{count}" for file in files for count in range(2, len(file.targets) + 1)]
    return ReadOptions(
        # Sorted, so that the cache still holds once a champion adds its names. Aligned files go by the first two.
        known=tuple(dict.fromkeys([*roles.carried, *sorted(known)])),
        only=None if roles.features is None else tuple(sorted({*needed, *roles.features, *(roles.key or ())})),
        verbatim=tuple(verbatim),
        missing=data.missing,
        replace=data.replace,
        where=data.where,
    )


def _first_names(files: Sequence[DataFile], known: Sequence[str]) -> list[str]:
    """Later files may spell a column otherwise than the first does."""
    for file in files:
        with contextlib.suppress(EmptyFileError):
            return list(next(open_table(file, known).batches())[0].column_names)
    return []
