"""Cuts a large file into ranges that workers read side by side.

A cut is a guess, as a line may end inside a quoted cell. Whatever is amiss in any range, the file is read whole,
which either works or finds the line to blame. Ranges depend on the file alone, never on the workers.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from refit_components.data.formats.tables import format_of
from refit_components.data.formats.workbook import is_workbook
from refit_components.data.reading.kept import KeptCells
from refit_components.data.reading.reader import FileProfile, Reader, ReadOptions
from refit_components.data.schema.profile import ColumnStatistics
from refit_components.data.sources.files import DataFile
from refit_components.data.sources.streams import MAX_LINE, EmptyFileError, FileRange, open_bytes, split_compression
from refit_components.runtime.stages import Each, Tasks, Workers
from refit_models.core.errors import InputError

RANGE_BYTES = 16 << 20
_SAMPLE_BYTES, _WIDE_LINE = 1 << 20, 900


class Profiling:
    """The state of the stages PROFILING."""

    def __init__(
        self,
        files: Sequence[DataFile],
        reading: ReadOptions,
        optional: Collection[str] = (),
        kept: KeptCells | None = None,
    ) -> None:
        self.files, self._profile = files, functools.partial(_profile, reading, optional, kept or KeptCells())
        self._found: list[list[FileProfile | None]] = [[] for _ in files]
        self._asked: list[int] = []  # for each task, its file

    def profiles(self) -> list[FileProfile]:
        """Each names the ranges in which its file can be read."""
        return [_joined(results) for results in self._found]

    def ranges(self) -> Tasks:
        return self._tasks([(index, one) for index, file in enumerate(self.files) for one in _cut(file)])

    def whole_files(self) -> Tasks:
        doubtful = [index for index, results in enumerate(self._found) if None in results]
        for index in doubtful:
            self._found[index] = []
        return self._tasks([(index, None) for index in doubtful])

    def _tasks(self, ranges: Sequence[tuple[int, FileRange | None]]) -> Tasks:
        self._asked = [index for index, _ in ranges]
        return Tasks(self._profile, [(self.files[index], file_range) for index, file_range in ranges])

    def keep(self, results: Sequence[FileProfile | None]) -> None:
        for index, result in zip(self._asked, results, strict=True):
            self._found[index].append(result)


PROFILING = (
    Each("ProfileRanges", Profiling.ranges, Profiling.keep),
    Each("ProfileUncutFiles", Profiling.whole_files, Profiling.keep),
)


def sent_file(file: DataFile, workers: Workers) -> DataFile:
    return file.model_copy(update={"path": workers.sent(file.path), "targets": tuple(map(workers.sent, file.targets))})


def _profile(
    reading: ReadOptions, optional: Collection[str], kept: KeptCells, task: tuple[DataFile, FileRange | None]
) -> FileProfile | None:
    file, file_range = task
    try:
        reader = Reader(file, reading, optional, file_range)
        return reader.profile(kept.keeping(file, file_range, reader.batches()))
    except InputError as error:
        if file_range is not None:
            return None
        if isinstance(error, EmptyFileError) and (file.is_part or file.in_a_span):
            return FileProfile([], {}, ranges=[])
        raise


def _joined(profiles: Sequence[Any]) -> FileProfile:
    """Each range has numbered its rows from 0."""
    names = list(dict.fromkeys(name for profile in profiles for name in profile.names))
    total = FileProfile(names, {}, ranges=[])
    for profile in profiles:
        for name, statistics in profile.statistics.items():
            first = {sort: (total.numbered + row, cell) for sort, (row, cell) in statistics.first.items()}
            total.statistics.setdefault(name, ColumnStatistics()).add(dataclasses.replace(statistics, first=first))
        total.ranges += [
            file_range and dataclasses.replace(file_range, first_row=total.numbered) for file_range in profile.ranges
        ]
        total.rows += profile.rows
        total.numbered += profile.numbered
        total.blank_rows += profile.blank_rows
    return total


def _cut(file: DataFile) -> Sequence[FileRange | None]:
    kind, edges = format_of(file), []
    if not (file.targets or split_compression(file.path)[1] or is_workbook(file) or kind in ("tfrecord", "tmx")):
        edges = _row_group_edges(file) if kind == "parquet" else _line_edges(file)
    return (
        [FileRange(*pair, last=pair[1] == edges[-1]) for pair in itertools.pairwise(edges)]
        if len(edges) > 2
        else [None]
    )


def _line_edges(file: DataFile) -> list[int]:
    if "\n".encode(file.format.encoding or "utf-8") != b"\n":  # UTF-16 cannot be cut at a byte
        return []
    with open_bytes(file.path) as stream:
        system, name = fsspec.core.url_to_fs(file.path)
        size = system.size(name)
        # Every stage pays for each column of a range, so a wide table gets larger ranges.
        sampled_lines = stream.read(_SAMPLE_BYTES).count(b"\n") + 1
        widening = min(max(_SAMPLE_BYTES // _WIDE_LINE // sampled_lines, 1), 4) if size > _SAMPLE_BYTES else 1
        count, edges = math.ceil(size / (RANGE_BYTES * widening)), {0, size}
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
        if size >= RANGE_BYTES or group + 1 == metadata.num_row_groups:
            edges, size = [*edges, group + 1], 0
    return edges
