"""From files to split examples, in three stages: survey each file, give its cells their types, deal out the rows.

The first two depend on one file only, and are cached by its contents. So a night reads just its new spans.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from refit_components import progress
from refit_components.data.cache import Cache
from refit_components.data.conditions import condition_columns, parse_condition
from refit_components.data.dealing import Dealer, Hand, Piece
from refit_components.data.examples import ExampleSet
from refit_components.data.files import SPLITS, DataFile
from refit_components.data.formats import open_table
from refit_components.data.parts import sent_file, survey_files
from refit_components.data.pieces import Typing, write_piece
from refit_components.data.reader import Reading, Survey
from refit_components.data.resolve import Request, Resolver
from refit_components.data.spec import TableSpec
from refit_components.workers import Workers
from refit_models.errors import InputError


def ingest(
    request: Request, files: Sequence[DataFile], output: Path, cache: Path, workers: Workers, tf_examples: bool = False
) -> TableSpec:
    """Writes an `Examples` artifact to `output`."""
    reading = _reading(request, files)
    surveys = Cache(cache, Survey).results(
        [(file, reading) for file in files], lambda new: survey_files([files[i] for i in new], reading, workers)
    )
    resolver = Resolver(request, reading, list(zip(files, surveys, strict=True)))
    spec = resolver.spec()
    progress.advance(1, 3, f"{len(spec.columns)} columns")

    tasks = [
        task for file, survey in resolver.surveyed for task in Typing.of(file, survey, spec, reading, request.roles)
    ]

    def typed(new: dict[int, str]) -> list[Piece]:
        named = [(dataclasses.replace(tasks[i], file=sent_file(tasks[i].file, workers)), new[i]) for i in new]
        with workers.receiving(cache) as folder:
            return workers.map(functools.partial(write_piece, folder), named)

    identities = [(task.file, dataclasses.replace(task, file=DataFile(path=""))) for task in tasks]
    pieces = Cache(cache, Piece).results(identities, typed)
    progress.advance(2, 3, f"{sum(piece.rows for piece in pieces):,} rows")

    dealer = Dealer.of(request, spec, [(piece, task.file) for piece, task in zip(pieces, tasks, strict=True)])
    hands: list[Hand] = []
    passed: collections.Counter[str] = collections.Counter()
    for piece, task in zip(pieces, tasks, strict=True):
        hands.append(
            Hand(len(hands), workers.sent(cache / piece.name), task.file.split, task.file.span, passed[task.file.path])
        )
        passed[task.file.path] += piece.rows
    with workers.receiving(output) as folder:
        deal = functools.partial(dealer.deal, ExampleSet(folder), tf_examples)
        counts: collections.Counter[str] = sum(workers.each(deal, hands), collections.Counter())
    dealer.review(counts)
    spec = dealer.spec.model_copy(update={"rows": {split: counts[split] for split in SPLITS}})
    ExampleSet(output).write_spec(spec)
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
