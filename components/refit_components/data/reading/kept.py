"""Keeps the cells that the first pass over a file has parsed, so that the second need not parse them again."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from refit_components.data.reading.reader import CellBatch
from refit_components.data.sources.files import DataFile
from refit_components.data.sources.streams import FileRange


class KeptCells:
    """In memory, up to `room` bytes. A copy in another process has no room, as the passes may not meet there."""

    def __init__(self, room: int = 0) -> None:
        self._room, self._lock = room, threading.Lock()
        self._batches: dict[tuple[str, str, int | None], list[CellBatch]] = {}

    def __reduce__(self) -> tuple[Any, tuple[()]]:
        return KeptCells, ()

    def keeping(self, file: DataFile, part: FileRange | None, batches: Iterable[CellBatch]) -> Iterator[CellBatch]:
        """The same batches. They are kept if all of them fit, without their `raw`."""
        kept: list[CellBatch] = []
        for batch in batches:
            with self._lock:
                self._room -= (batch.cells.nbytes + batch.rows.nbytes) if self._room > 0 else 0
            kept = [*kept, dataclasses.replace(batch, raw=pa.table({}))] if self._room > 0 else []
            yield batch
        if kept:
            self._batches[_key(file, part)] = kept

    def take(self, file: DataFile, part: FileRange | None) -> list[CellBatch]:
        """Empty if they were not kept. The first pass could not know the number of a range's first row."""
        kept = self._batches.pop(_key(file, part), [])
        return [dataclasses.replace(batch, rows=batch.rows + (part.first_row if part else 0)) for batch in kept]


def _key(file: DataFile, part: FileRange | None) -> tuple[str, str, int | None]:
    return file.path, file.split, part.start if part else None
