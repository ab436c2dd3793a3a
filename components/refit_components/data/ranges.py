"""Profiles files in parallel, with each large one cut into ranges that workers read side by side.

A cut is a guess, as a line may end inside a quoted cell. Whatever is amiss in any range, the file is read whole, which
either works or finds the line to blame. Ranges depend on the file alone, never on the workers.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from refit_components.data.files import DataFile
from refit_components.data.formats.choice import reader_of
from refit_components.data.inference import ColumnStatistics
from refit_components.data.reader import CellBatch, FileProfile, Reader, ReadOptions
from refit_components.data.streams import EmptyFileError, FileRange, is_on_the_web, split_compression
from refit_components.runtime.stages import Each, Tasks
from refit_models.core.errors import InputError

RANGE_BYTES = 16 << 20


class Profiling:
    """The state of the stages PROFILING: first every range is profiled, and then any file of which a range failed."""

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
        """Returns the profile of each file, which names the ranges in which it can be read."""
        return [_joined(results) for results in self._found]

    def ranges(self) -> Tasks:
        return self._tasks([(index, one) for index, file in enumerate(self.files) for one in _cut(file)])

    def whole_files(self) -> Tasks:
        failed = [index for index, results in enumerate(self._found) if None in results]
        for index in failed:
            self._found[index] = []
        return self._tasks([(index, None) for index in failed])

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


def _profile(
    reading: ReadOptions, optional: Collection[str], kept: KeptCells, task: tuple[DataFile, FileRange | None]
) -> FileProfile | None:
    """Profiles one range or file. Returns None for a range that cannot be read alone."""
    file, file_range = task
    try:
        reader = Reader(file, reading, optional, file_range)
        return reader.profile(kept.keeping(file, file_range, reader.batches()))
    except InputError as error:
        if file_range is not None:
            return None
        # One empty part or span does not stop a run.
        if isinstance(error, EmptyFileError) and (file.is_part or file.in_a_span):
            return FileProfile([], {}, ranges=[])
        raise


def _joined(profiles: Sequence[Any]) -> FileProfile:
    """Adds up the profiles of a file's ranges, each of which has numbered its rows from 0."""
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
    """Returns the ranges of a file, or just None if it is to be read whole."""
    is_streamed = split_compression(file.path)[1] or is_on_the_web(file.path)
    edges = [] if is_streamed else reader_of(file).range_edges(file, RANGE_BYTES)
    if len(edges) <= 2:
        return [None]
    return [FileRange(start, stop, last=stop == edges[-1]) for start, stop in itertools.pairwise(edges)]


class KeptCells:
    """Keeps the cells that the first pass has parsed, so that the second need not parse them again.

    It holds up to `room` bytes in memory. A copy in another process has no room, as the passes may not meet there.
    """

    def __init__(self, room: int = 0) -> None:
        self._room, self._lock = room, threading.Lock()
        self._batches: dict[tuple[str, str, int | None], list[CellBatch]] = {}

    def __reduce__(self) -> tuple[Any, tuple[()]]:
        return KeptCells, ()

    def keeping(self, file: DataFile, part: FileRange | None, batches: Iterable[CellBatch]) -> Iterator[CellBatch]:
        """Yields the same batches, and keeps them, without their `raw`, if all of them fit."""
        kept: list[CellBatch] = []
        for batch in batches:
            with self._lock:
                self._room -= (batch.cells.nbytes + batch.rows.nbytes) if self._room > 0 else 0
            kept = [*kept, dataclasses.replace(batch, raw=pa.table({}))] if self._room > 0 else []
            yield batch
        if kept:
            self._batches[_key(file, part)] = kept

    def take(self, file: DataFile, part: FileRange | None) -> list[CellBatch]:
        """Returns and forgets the batches of a range, or [] if they were not kept."""
        kept = self._batches.pop(_key(file, part), [])
        # The first pass could not know the number of a range's first row.
        return [dataclasses.replace(batch, rows=batch.rows + (part.first_row if part else 0)) for batch in kept]


def _key(file: DataFile, part: FileRange | None) -> tuple[str, str, int | None]:
    return file.path, file.split, part.start if part else None
