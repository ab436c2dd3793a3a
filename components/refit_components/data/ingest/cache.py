"""Keeps what was worked out from a file, by the file's contents."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

import fsspec
import pydantic

from refit_components.data.sources.files import DataFile, digest_of
from refit_components.runtime.storage import Store
from refit_models.config import Config
from refit_models.errors import InputError

Result = TypeVar("Result")


class _Entry(Config):
    result: str
    digests: dict[str, str]
    """Of the other files of its stem, by name."""


class Cache(Generic[Result]):
    """An entry is `NAME.json`, with any other files of that stem. Its age is the time since its last use.

    Nothing here is synced, and anybody may delete it. So an entry that is not whole is made again.
    """

    def __init__(self, folder: Path, kind: type[Result]) -> None:
        self._folder, self._adapter, self._prefix = folder, pydantic.TypeAdapter(kind), (version("tfx-refit"), kind)
        self._store = Store(folder)

    def results(
        self, lookups: Sequence[tuple[DataFile, Any]], compute: Callable[[dict[int, str]], Sequence[Result]]
    ) -> list[Result]:
        """A lookup is a file and what else the result depends on. `compute` gets the new ones' places and names."""
        names = [self._name(*lookup) for lookup in lookups]
        found = {name: entry for name in names if (entry := self._read(name))}
        new = {index: name for index, name in enumerate(names) if name not in found}
        with _unchanged(lookups[index][0] for index in new):
            results = compute(new)
        files: dict[str, list[str]] = {name: [] for name in new.values()}
        for file in self._folder.glob("*"):
            if file.stem in files and file.suffix != ".json":
                files[file.stem].append(file.name)
        for name, result in zip(new.values(), results, strict=True):
            digests = {file: self._store.digest(file) for file in files[name]}
            found[name] = _Entry(result=self._adapter.dump_json(result).decode(), digests=digests)
            with self._store.replacing(f"{name}.json") as path:
                Path(path).write_bytes(found[name].model_dump_json().encode())
        return [self._adapter.validate_json(found[name].result) for name in names]

    def _read(self, name: str) -> _Entry | None:
        path = self._folder / f"{name}.json"
        with contextlib.suppress(FileNotFoundError, ValueError):
            entry = _Entry.model_validate_json(path.read_bytes())
            if all(self._store.digest(file) == digest for file, digest in entry.digests.items()):
                path.touch()
                return entry
        return None

    def _name(self, file: DataFile, inputs: Any) -> str:
        identity = (self._prefix, file.digest, file.format, Path(file.path).suffixes[-2:], inputs)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


@contextlib.contextmanager
def _unchanged(files: Iterable[DataFile]) -> Iterator[None]:
    """Raises unless what was read meanwhile is what the files' digests describe.

    The digest alone would pass a file that was half written when it was read, and is whole again by now.
    """
    digests = {(file.path, *file.targets): file.digest for file in files}
    before = {paths: _stamps(paths) for paths in digests}

    def check() -> None:
        for paths, digest in digests.items():
            if _stamps(paths) != before[paths] or digest_of(paths) != digest:
                raise InputError(
                    f"{' or '.join(paths)} changed during the run. Run again once it is written; to be safe, write "
                    "it under another name and then rename it."
                ) from None

    try:
        yield
    except Exception:
        check()  # a half-written file is no fault of its lines
        raise
    check()


def _stamps(paths: Iterable[str]) -> list[str | None]:
    """Each changes whenever its file is written. None for a file that is gone."""
    stamps: list[str | None] = []
    for path in paths:
        system, name = fsspec.core.url_to_fs(path)
        system.invalidate_cache(name)
        try:
            stamps.append(system.ukey(name))
        except FileNotFoundError:
            stamps.append(None)
    return stamps
