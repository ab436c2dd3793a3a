"""Keeps what was worked out from a file, by the file's contents."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

import pydantic

from refit_components.data.sources.files import DataFile
from refit_components.runtime.storage import Store

Result = TypeVar("Result")


class Cache(Generic[Result]):
    """An entry is `NAME.json`, with any other files of that stem. Its age is the time since its last use."""

    def __init__(self, folder: Path, kind: type[Result]) -> None:
        self._folder, self._adapter, self._prefix = folder, pydantic.TypeAdapter(kind), (version("tfx-refit"), kind)

    def results(
        self, lookups: Sequence[tuple[DataFile, Any]], compute: Callable[[dict[int, str]], Sequence[Result]]
    ) -> list[Result]:
        """A lookup is a file and what else the result depends on. `compute` gets the new ones' places and names."""
        entries = [self._folder / f"{self._name(*lookup)}.json" for lookup in lookups]
        new = {index: entry.stem for index, entry in enumerate(entries) if not entry.exists()}
        for index, result in zip(new, compute(new), strict=True):
            with Store(str(self._folder)).replacing(entries[index].name) as path:
                Path(path).write_bytes(self._adapter.dump_json(result))
        for entry in entries:
            entry.touch()
        return [self._adapter.validate_json(entry.read_bytes()) for entry in entries]

    def _name(self, file: DataFile, inputs: Any) -> str:
        identity = (self._prefix, file.digest, file.format, Path(file.path).suffixes[-2:], inputs)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
