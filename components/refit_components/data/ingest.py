"""From files to split examples, in three stages: survey each file, give its cells their types, deal out the rows.

The first two depend on one file only, and are cached by its contents. So a night reads just its new spans.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import hashlib
import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pydantic

from refit_components import progress
from refit_components.data import inference
from refit_components.data.cells import clean, has_value, naming, refuse
from refit_components.data.conditions import condition_columns, parse_condition
from refit_components.data.convert import convert
from refit_components.data.dates import unix_seconds
from refit_components.data.dealing import FEW_KEYS, Dealer, Piece
from refit_components.data.examples import ExampleSet
from refit_components.data.files import SPLITS, DataFile
from refit_components.data.formats import open_table
from refit_components.data.reader import Batch, Reader, Reading, Survey, cells_of
from refit_components.data.resolve import Request, Resolver
from refit_components.data.spec import KEY, Column, Roles, SplitRule, TableSpec
from refit_components.data.splits import hash_keys
from refit_models.errors import InputError

Result = TypeVar("Result")
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


def ingest(
    request: Request,
    files: Sequence[DataFile],
    output: ExampleSet,
    cache: Path,
    map_: Mapper,
    tf_examples: bool = False,
) -> TableSpec:
    """`map_` applies a function to each item, on whatever workers there are."""
    cache.mkdir(parents=True, exist_ok=True)
    reading = _reading(request, files)
    surveys = map_(functools.partial(_survey, reading, cache), files)
    resolver = Resolver(request, reading, list(zip(files, surveys, strict=True)))
    spec = resolver.spec()
    progress.advance(1, 3, f"{len(spec.columns)} columns")

    tasks = [_Typing.of(file, survey, spec, reading, request.roles) for file, survey in resolver.surveyed]
    pieces = map_(functools.partial(_typed_piece, cache), tasks)
    progress.advance(2, 3, f"{sum(piece.rows for piece in pieces):,} rows")

    sources = [(piece, task.file) for piece, task in zip(pieces, tasks, strict=True)]
    dealer = Dealer.of(request, spec, sources, cache, output, tf_examples)
    counts: collections.Counter[str] = sum(map_(dealer.deal, list(enumerate(sources))), collections.Counter())
    dealer.review(counts)
    spec = dealer.spec.model_copy(update={"rows": {split: counts[split] for split in SPLITS}})
    output.write_spec(spec)
    return spec


def _reading(request: Request, files: Sequence[DataFile]) -> Reading:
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
    return Reading(
        # Sorted, so that the cache still holds once a champion adds its names. Aligned files go by the first two.
        known=tuple(dict.fromkeys([*roles.carried, *sorted(known)])),
        only=None if roles.features is None else tuple(sorted({*needed, *roles.features, *(roles.key or ())})),
        verbatim=tuple(verbatim),
        missing=data.missing,
        replace=data.replace,
        where=data.where,
    )


def _cached(cache: Path, kind: type[Result], file: DataFile, inputs: Any, compute: Callable[[str], Result]) -> Result:
    """`compute` gets the entry's name. Whatever it writes must be in place when it returns."""
    identity = (version("tfx-refit"), kind.__name__, file.digest, file.format, Path(file.path).suffixes[-2:], inputs)
    name = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    entry, adapter = cache / f"{name}.json", pydantic.TypeAdapter(kind)
    if entry.exists():
        entry.touch()  # its age is the time since its last use
        return adapter.validate_json(entry.read_bytes())
    result = compute(name)
    (draft := cache / f"{uuid.uuid4().hex}.draft").write_bytes(adapter.dump_json(result))
    os.replace(draft, entry)
    return result


def _survey(reading: Reading, cache: Path, file: DataFile) -> Survey:
    return _cached(cache, Survey, file, reading, lambda _: Reader(file, reading).survey())


@dataclass(frozen=True)
class _Typing:
    file: DataFile
    reading: Reading
    columns: tuple[Column, ...]
    key: tuple[Column, ...]
    split: SplitRule
    weight: str | None
    required: tuple[str, ...]

    @staticmethod
    def of(file: DataFile, survey: Survey, spec: TableSpec, reading: Reading, roles: Roles) -> _Typing:
        def written(column: Column) -> Column:
            # These change with new spans and do not bear on the typing, so they stay out of the cache's key.
            stable = column.model_copy(update={"spellings": (), "rare": False})
            return inference.as_written(stable, survey.evidence, file.format)

        key = [spec[name] if name in spec else Column(name=name, type="category") for name in spec.split.key]
        with Reader(file, reading).locating():
            columns, key = list(map(written, spec.columns)), list(map(written, key))
        return _Typing(file, reading, tuple(columns), tuple(key), spec.split, roles.weight, roles.required)

    def keys(self, batch: Batch) -> np.ndarray:
        rule, cells = self.split, batch.cells
        replaced = {name: pairs for name, pairs in self.reading.replace.items() if name in rule.key}
        if (rule.missing, rule.replace) != (self.reading.missing, replaced) and not self.reading.verbatim:
            cells = pa.table(
                {name: clean(cells_of(batch.raw, name), rule.missing, rule.replace.get(name, {})) for name in rule.key}
            )
        return hash_keys(cells, self.key).view(np.int64)


def _typed_piece(cache: Path, task: _Typing) -> Piece:
    inputs = dataclasses.replace(task, file=DataFile(path=""))
    return _cached(cache, Piece, task.file, inputs, lambda name: _write_piece(task, cache / f"{name}.arrow"))


def _write_piece(task: _Typing, path: Path) -> Piece:
    reader, piece, writer = Reader(task.file, task.reading), Piece(path.name), None
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    for batch in reader.batches():
        with reader.locating(batch.rows):
            columns = {column.name: convert(cells_of(batch.cells, column.name), column) for column in task.columns}
            if task.weight:
                with naming(task.weight):
                    weights = columns[task.weight]
                    refuse(weights, weights.to_numpy(False) < 0, "a negative weight; correct it, or use data.where")
        keys = task.keys(batch)
        table = pa.table({**columns, KEY: keys})
        writer = writer or pa.ipc.new_stream(
            str(draft), table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
        )
        writer.write_table(table)
        piece.rows += len(table)
        if len(piece.keys) < FEW_KEYS:
            piece.keys = np.union1d(np.array(piece.keys, np.int64), keys)[:FEW_KEYS].tolist()
        if time := task.split.time:
            # The newest rows may be waiting for their labels.
            usable = np.logical_and.reduce([has_value(columns[name]) for name in (time, *task.required)])
            if usable.any():
                piece.latest = max(float(unix_seconds(columns[time])[usable].max()), piece.latest or -np.inf)
    assert writer, "a reader yields a batch or raises"
    writer.close()
    os.replace(draft, path)
    return piece
