"""Keeps what was worked out from a file, by the file's contents, so that a run parses only its new files."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

import pydantic

from refit_components.data.files import DataFile
from refit_components.runtime import progress
from refit_components.runtime.stages import BeamWorkers
from refit_components.runtime.storage import Store
from refit_models.core.config import Config
from refit_models.core.errors import InputError

Result = TypeVar("Result")
_adapter: Any = functools.cache(pydantic.TypeAdapter)
_version = functools.cache(version)


class _Entry(Config):
    """A result as JSON, with what is needed to check the files that belong to it."""

    result: str
    digests: dict[str, str]
    """Of the other files of its stem, by name."""


@dataclass(frozen=True)
class Cache(Generic[Result]):
    """The results of one `kind`, in a folder on a disk or in a bucket.

    An entry is `NAME.json`, with any other files of that stem. Nothing here is synced, and anybody may delete it. So an
    entry that is not whole is made again.
    """

    folder: str
    kind: type[Result]

    def name(self, file: DataFile, inputs: Any) -> str:
        """Returns the name of a file's entry. `inputs` is what else the result depends on."""
        # The path counts only by its extensions, which select the format, so a file that is moved keeps its entry.
        identity = ((_version("tfx-refit"), self.kind), file.contents, file.format, Path(file.path).suffixes[-2:])
        return hashlib.sha256(repr((identity, [part.digest for part in file.joined], inputs)).encode()).hexdigest()[:32]

    def read(self, name: str) -> Result | None:
        """Returns a result, or None if its entry is absent or damaged."""
        store = Store(self.folder)
        with contextlib.suppress(FileNotFoundError, ValueError):
            entry = _Entry.model_validate_json(store.read(f"{name}.json"))
            if all(_digest(store, file) == digest for file, digest in entry.digests.items()):
                found: Result = _adapter(self.kind).validate_json(entry.result)
                return found
        return None

    def write(self, name: str, result: Result, files: Sequence[str] = ()) -> Result:
        """Stores a result, whose other `files` are in the folder already. Returns it as a later run will read it."""
        store, text = Store(self.folder), _adapter(self.kind).dump_json(result).decode()
        entry = _Entry(result=text, digests={file: _digest(store, file) for file in files})
        store.write(f"{name}.json", entry.model_dump_json().encode())
        stored: Result = _adapter(self.kind).validate_json(text)
        return stored


def usable_folder(cache: str | None, workers: BeamWorkers) -> str:
    """The folder `cache`, if this step and its workers may use it, or else one that lasts only as long as the step."""
    if cache and workers.reaches(cache):
        try:
            if not (store := Store(cache, "the cache")).names(""):
                store.write("probe", b"")
            return cache
        except InputError as error:  # on a cluster, only the first and the last step must have the root's keys
            progress.warn(f"Every run parses all the files again. {error}")
    return workers.new_folder()


def drop_unused(folder: str, used: Collection[str], started: float) -> None:
    """Deletes the other entries, but for those that another run has written since this one `started`."""
    store = Store(folder)
    for file in store.names(""):
        # A job needs no right to delete.
        with contextlib.suppress(FileNotFoundError, InputError):
            if Path(file).stem not in used and store.modified(file) < started:
                store.remove(file)


def _digest(store: Store, file: str) -> str:
    """Returns what tells that a file is whole.

    For an object in a bucket that is its size: one is never half written, and to hash it would be to download it.
    """
    return store.digest(file) if store.is_local else f"{store.size(file)} bytes"
