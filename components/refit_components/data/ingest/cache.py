"""Keeps what was worked out from a file, by the file's contents."""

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
from refit_components.runtime.storage import Store
from refit_models.core.config import Config
from refit_models.core.errors import InputError

Result = TypeVar("Result")
_adapter: Any = functools.cache(pydantic.TypeAdapter)
_version = functools.cache(version)


class _Entry(Config):
    result: str
    digests: dict[str, str]
    """Of the other files of its stem, by name."""


@dataclass(frozen=True)
class Cache(Generic[Result]):
    """An entry is `NAME.json`, with any other files of that stem, in a folder on a disk or in a bucket.

    Nothing here is synced, and anybody may delete it. So an entry that is not whole is made again.
    """

    folder: str
    kind: type[Result]

    def name(self, file: DataFile, inputs: Any) -> str:
        """`inputs` is what else the result depends on."""
        identity = ((_version("tfx-refit"), self.kind), file.contents, file.format, Path(file.path).suffixes[-2:])
        return hashlib.sha256(repr((identity, inputs)).encode()).hexdigest()[:32]

    def read(self, name: str) -> Result | None:
        store = Store(self.folder)
        with contextlib.suppress(FileNotFoundError, ValueError):
            entry = _Entry.model_validate_json(store.read(f"{name}.json"))
            if all(_digest(store, file) == digest for file, digest in entry.digests.items()):
                found: Result = _adapter(self.kind).validate_json(entry.result)
                return found
        return None

    def write(self, name: str, result: Result, files: Sequence[str] = ()) -> Result:
        """`files` are in the folder already. Returns the result as a later night will read it."""
        store, text = Store(self.folder), _adapter(self.kind).dump_json(result).decode()
        entry = _Entry(result=text, digests={file: _digest(store, file) for file in files})
        store.write(f"{name}.json", entry.model_dump_json().encode())
        stored: Result = _adapter(self.kind).validate_json(text)
        return stored


def check_usable(folder: str) -> None:
    """Raises InputError for a folder that this process may not use."""
    if not (store := Store(folder, "the cache")).names(""):
        store.write("probe", b"")


def drop_unused(folder: str, used: Collection[str], started: float) -> None:
    """Deletes the other entries, but for those that another run has written since this one `started`."""
    store = Store(folder)
    for file in store.names(""):
        # A job needs no right to delete.
        with contextlib.suppress(FileNotFoundError, InputError):
            if Path(file).stem not in used and store.modified(file) < started:
                store.remove(file)


def _digest(store: Store, file: str) -> str:
    """An object in a bucket is never half written, and to hash it would be to download it."""
    return store.digest(file) if store.is_local else f"{store.size(file)} bytes"
