"""From files to split examples, in three stages: profile each file, type its cells, and give each row its split.

The first two depend on one file only, and are cached by its contents. So a night reads just its new spans.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Sequence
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
from refit_components.data.spec import IngestRequest, TableSpec
from refit_components.data.splits.assignment import CachedShard, ShardTask, SplitAssigner
from refit_components.runtime import progress
from refit_components.runtime.workers import Workers
from refit_models.errors import InputError


def ingest(
    request: IngestRequest,
    files: Sequence[DataFile],
    output: Path,
    cache: Path,
    workers: Workers,
    tf_examples: bool = False,
) -> TableSpec:
    """Writes an `Examples` artifact to `output`."""
    reading = _reading(request, files)
    profiles = Cache(cache, FileProfile).results(
        [(file, reading) for file in files], lambda new: profile_files([files[i] for i in new], reading, workers)
    )
    resolver = Resolver(request, reading, list(zip(files, profiles, strict=True)))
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

    assigner = SplitAssigner.of(request, spec, [(shard, task.file) for shard, task in zip(shards, tasks, strict=True)])
    assignments: list[ShardTask] = []
    passed: collections.Counter[str] = collections.Counter()
    for shard, task in zip(shards, tasks, strict=True):
        assignments.append(
            ShardTask(
                len(assignments),
                workers.sent(cache / shard.name),
                task.file.split,
                task.file.span,
                passed[task.file.path],
            )
        )
        passed[task.file.path] += shard.rows
    with workers.receiving(output) as folder:
        assign = functools.partial(assigner.assign, ExampleSet(folder), tf_examples)
        counts: collections.Counter[str] = sum(workers.each(assign, assignments), collections.Counter())
    assigner.review(counts)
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
    known = [*needed, *filtered, *roles.exclude, *data.types, *data.replace]
    if roles.features is None:
        known += [column.name for column in request.pinned.columns] if request.pinned else []
        # Later files may spell a column otherwise than the first does.
        known += next(open_table(files[0], known).batches())[0].column_names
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
