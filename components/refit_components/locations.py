"""How a worker reads and writes a step's files, which lie in a local folder or under a URL."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fsspec


def is_url(location: str) -> bool:
    return "://" in location


def open_stored(location: str) -> Any:
    system, path = fsspec.core.url_to_fs(location)
    return system.open(path, "rb")


def files_in(folder: str) -> list[str]:
    """Their names from the folder down, sorted. Drafts are left out, and a missing folder is empty."""
    system, path = fsspec.core.url_to_fs(folder)
    system.invalidate_cache(path)  # other processes write there
    names = (name.removeprefix(path).lstrip("/") for name in system.find(path))
    return sorted(name for name in names if not name.endswith(".draft"))


@contextlib.contextmanager
def storing(folder: str, name: str) -> Iterator[str]:
    """A local path to write. The file then appears whole, so a retry, or two attempts at once, do no harm."""
    draft = Path(tempfile.gettempdir() if is_url(folder) else folder, f"{uuid.uuid4().hex}.draft")
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield str(draft)
        if is_url(folder):
            _put(draft, f"{folder}/{name}")
        else:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(draft, Path(folder, name))
    finally:
        draft.unlink(missing_ok=True)


def upload(source: Path, location: str) -> None:
    """A file, or a folder's files."""
    for path in filter(Path.is_file, [source, *source.rglob("*")]):
        _put(path, location + str(path).removeprefix(str(source)))


def download(folder: str, target: Path) -> None:
    for name in files_in(folder):
        with open_stored(f"{folder}/{name}") as stream, storing(str(target), name) as path, open(path, "wb") as copy:
            shutil.copyfileobj(stream, copy, 1 << 22)


def remove(folder: str) -> None:
    system, path = fsspec.core.url_to_fs(folder)
    with contextlib.suppress(FileNotFoundError):
        system.rm(path, recursive=True)


@contextlib.contextmanager
def on_disk(file: str) -> Iterator[str]:
    """For libraries that read only local files."""
    with tempfile.TemporaryDirectory(prefix="refit-") as folder:
        yield fsspec.open_local(f"simplecache::{file}", simplecache={"cache_storage": folder}) if is_url(file) else file


@functools.cache
def local_copy(folder: str) -> Path:
    """For libraries that read only local files. A process downloads a folder once."""
    if not is_url(folder):
        return Path(folder)
    copy = Path(tempfile.mkdtemp(prefix="refit-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    download(folder, copy)
    return copy


def _put(path: Path, location: str) -> None:
    system, name = fsspec.core.url_to_fs(location)
    system.makedirs(os.path.dirname(name), exist_ok=True)
    system.put_file(str(path), name)
