"""Cuts a large file into parts that workers read side by side.

A cut is a guess, as a line may end inside a quoted cell. Whatever is amiss in any part, the file is read whole instead,
which either works or finds the line to blame. Parts depend on the file alone, never on the workers.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from refit_components.data.files import DataFile
from refit_components.data.formats import format_of
from refit_components.data.reader import Reader, Reading, Survey
from refit_components.data.streams import MAX_LINE, Part, open_bytes
from refit_components.data.survey import Evidence
from refit_components.workers import Workers
from refit_models.errors import InputError

PART_BYTES = 16 << 20
_SAMPLE_BYTES, _WIDE_LINE = 1 << 20, 900


def survey_files(
    files: Sequence[DataFile], reading: Reading, workers: Workers, optional: Collection[str] = ()
) -> list[Survey]:
    """Each survey names the parts in which its file can be read."""
    survey = functools.partial(_survey, reading, optional)
    tasks = [(index, part) for index, file in enumerate(files) for part in _cut(file)]
    files = [sent_file(file, workers) for file in files]
    found = collections.defaultdict(list)
    for (index, _), result in zip(tasks, workers.each(survey, [(files[i], part) for i, part in tasks]), strict=True):
        found[index].append(result)
    whole = [index for index, results in found.items() if None in results]
    for index, result in zip(whole, workers.each(survey, [(files[i], None) for i in whole]), strict=True):
        found[index] = [result]
    return [_joined(results) for results in found.values()]


def sent_file(file: DataFile, workers: Workers) -> DataFile:
    return file.model_copy(update={"path": workers.sent(file.path), "targets": tuple(map(workers.sent, file.targets))})


def _survey(reading: Reading, optional: Collection[str], task: tuple[DataFile, Part | None]) -> Survey | None:
    file, part = task
    try:
        return Reader(file, reading, optional, part).survey()
    except InputError:
        if part is None:
            raise
        return None


def _joined(surveys: Sequence[Any]) -> Survey:
    """Each part has numbered its rows from 0."""
    names = list(dict.fromkeys(name for survey in surveys for name in survey.names))
    total = Survey(names, {}, parts=[])
    for survey in surveys:
        for name, evidence in survey.evidence.items():
            first = {sort: (total.numbered + row, cell) for sort, (row, cell) in evidence.first.items()}
            total.evidence.setdefault(name, Evidence()).add(dataclasses.replace(evidence, first=first))
        total.parts += [part and dataclasses.replace(part, first_row=total.numbered) for part in survey.parts]
        total.rows += survey.rows
        total.numbered += survey.numbered
        total.blank_rows += survey.blank_rows
    return total


def _cut(file: DataFile) -> Sequence[Part | None]:
    kind, edges = format_of(file), []
    if not (file.targets or file.path.lower().endswith(".gz") or kind == "tfrecord"):
        edges = _row_group_edges(file) if kind == "parquet" else _line_edges(file)
    return [Part(*pair, last=pair[1] == edges[-1]) for pair in itertools.pairwise(edges)] if len(edges) > 2 else [None]


def _line_edges(file: DataFile) -> list[int]:
    if "\n".encode(file.format.encoding or "utf-8") != b"\n":  # UTF-16 cannot be cut at a byte
        return []
    with open_bytes(file.path) as stream:
        system, name = fsspec.core.url_to_fs(file.path)
        size = system.size(name)
        # Every stage pays for each column of a part, so a wide table gets larger parts.
        factor = min(max(_SAMPLE_BYTES // _WIDE_LINE // (stream.read(_SAMPLE_BYTES).count(b"\n") + 1), 1), 4)
        count, edges = -(-size // (PART_BYTES * (factor if size > _SAMPLE_BYTES else 1))), {0, size}
        for number in range(1, count):
            stream.seek(size * number // count)
            if not stream.readline(MAX_LINE).endswith(b"\n"):
                return []
            edges.add(stream.tell())
    return sorted(edges)


def _row_group_edges(file: DataFile) -> list[int]:
    with open_bytes(file.path) as stream:
        try:
            metadata = pq.read_metadata(stream)
        except (pa.ArrowInvalid, OSError):  # reading it whole says what is wrong
            return []
    edges, size = [0], 0
    for group in range(metadata.num_row_groups):
        size += metadata.row_group(group).total_byte_size
        if size >= PART_BYTES or group + 1 == metadata.num_row_groups:
            edges, size = [*edges, group + 1], 0
    return edges
