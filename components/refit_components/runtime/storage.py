"""The one way to Refit's own files, on a disk or in a bucket. Every file appears whole or not at all."""

from __future__ import annotations

import atexit
import contextlib
import functools
import io
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import fsspec

from refit_models.errors import InputError

_REQUESTS = 16  # at a time, to object storage
_DRAFT = ".draft"
_CONFLICT_PAUSES = (0.1, 0.5, 2.0)  # seconds


class Store:
    """A folder, given as a path or a URL. Names are relative to it, and "" is the location itself."""

    def __init__(self, location: str | Path, role: str = "the root") -> None:
        """`role` says what the location is, for a message."""
        try:
            self._system, self._base = fsspec.core.url_to_fs(str(location), use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(
                f"Cannot reach {role} {location}: {error}. For a bucket, install the extra `s3` or `gcs`."
            ) from None
        self.is_local = "file" in self._system.protocol

    def location(self, name: str = "") -> str:
        """As a user would open it."""
        path = self._path(name)
        return path if self.is_local else self._system.unstrip_protocol(path)

    def _path(self, name: str) -> str:
        return f"{self._base}/{name}".rstrip("/")

    def exists(self, name: str) -> bool:
        return bool(self._system.exists(self._path(name)))

    def read(self, name: str) -> bytes:
        return bytes(self._system.cat_file(self._path(name)))

    def read_each(self, names: Iterable[str]) -> Iterator[bytes]:
        """A year's log is hundreds of files, and on object storage each is a round trip."""
        if self.is_local:
            return map(self.read, names)
        with ThreadPoolExecutor(_REQUESTS) as pool:
            return pool.map(self.read, names)

    def names(self, folder: str) -> list[str]:
        """What the folder holds directly."""
        try:
            return sorted(
                path.rstrip("/").rpartition("/")[2] for path in self._system.ls(self._path(folder), detail=False)
            )
        except Exception as error:
            if _code(error) == "NoSuchBucket":
                raise InputError(f"The bucket of {self.location()} does not exist; create it first.") from None
            if not self.is_local and (isinstance(error, PermissionError) or "Credential" in type(error).__name__):
                raise InputError(f"Cannot read {self.location()} ({error}); check the credentials.") from None
            if isinstance(error, FileNotFoundError):
                return []
            raise

    def files(self, folder: str = "") -> list[str]:
        """Every file below the folder, relative to it and sorted. A missing folder is empty."""
        prefix = self._path(folder) + "/"
        return sorted(path.removeprefix(prefix) for path in self._system.find(prefix) if not path.endswith(_DRAFT))

    def age(self, folder: str) -> float:
        """Seconds since a file below the folder last appeared."""
        changes = (self._system.modified(f"{self._base}/{folder}/{name}").timestamp() for name in self.files(folder))
        return time.time() - max(changes, default=0)

    def open(self, name: str = "") -> IO[bytes]:
        stream: IO[bytes] = self._system.open(self._path(name), "rb")
        return stream

    def create(self, name: str, content: bytes | IO[bytes]) -> bool:
        """Writes the file only if it is absent, and says whether it was. It is synced, and never renamed."""
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        try:
            if self.is_local:
                self._link_into_place(Path(self._base, name), source)
            else:
                self._put_if_absent(self._path(name), source.read())
        except FileExistsError:
            return False
        return True

    def _put_if_absent(self, path: str, content: bytes) -> None:
        for pause in (*_CONFLICT_PAUSES, None):
            try:
                self._system.pipe_file(path, content, mode="create")
                return
            except OSError as error:
                if _code(error) in ("PreconditionFailed", "412"):  # s3fs knows only Amazon's wording of it
                    raise FileExistsError(path) from None
                # Amazon's answer while another write of the same key is under way, which may yet fail.
                if _code(error) != "ConditionalRequestConflict" or pause is None:
                    raise
                time.sleep(pause)

    def _link_into_place(self, path: Path, source: IO[bytes]) -> None:
        draft = Path(self._base, "drafts", uuid.uuid4().hex)
        for folder in (draft.parent, path.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                shutil.copyfileobj(source, stream)
                stream.flush()
                os.fsync(stream.fileno())
            os.link(draft, path)
        finally:
            draft.unlink(missing_ok=True)

    @contextlib.contextmanager
    def replacing(self, name: str) -> Iterator[str]:
        """A local path to write, which then takes the name. So a retry, or two attempts at once, do no harm."""
        draft = Path(self._base if self.is_local else tempfile.gettempdir(), uuid.uuid4().hex + _DRAFT)
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield str(draft)
            if self.is_local:
                Path(self._path(name)).parent.mkdir(parents=True, exist_ok=True)
                os.replace(draft, self._path(name))
            else:
                self._put(draft, name)
        finally:
            draft.unlink(missing_ok=True)

    def _put(self, source: Path, name: str) -> None:
        self._system.makedirs(os.path.dirname(self._path(name)), exist_ok=True)
        self._system.put_file(str(source), self._path(name))

    def upload(self, source: Path, name: str) -> None:
        """Creates a file, or every file below a folder. Those that are there already stay as they are."""
        for path, target in _files_below(source, name):
            with path.open("rb") as stream:
                self.create(target, stream)

    def overwrite(self, source: Path, name: str) -> None:
        """As `upload`, for scratch space: it needs no conditional writes, and holds no file in memory."""
        for path, target in _files_below(source, name):
            self._put(path, target)

    def download(self, folder: str, target: Path) -> None:
        """Contents only, as some volumes refuse to set modes and times."""
        for name in self.files(folder):
            with Store(target).replacing(name) as path:
                self._system.get_file(f"{self._path(folder)}/{name}", path)

    def remove(self, name: str = "") -> None:
        """A file or a folder. fsspec's `rm` would read brackets in the root's name as a pattern."""
        path = self._path(name)
        with contextlib.suppress(FileNotFoundError):
            if self._system.isfile(path):
                self._system.rm_file(path)
            elif self.is_local:
                shutil.rmtree(path)
            else:
                for file in self.files(name):
                    self._system.rm_file(f"{path}/{file}")


def _code(error: Exception) -> str | None:
    """S3's own name for what went wrong."""
    response = getattr(error.__cause__, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def _files_below(source: Path, name: str) -> Iterator[tuple[Path, str]]:
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if path.is_file():
            yield path, name if path == source else Path(name, path.relative_to(source)).as_posix()


def is_url(location: str) -> bool:
    return "://" in location


@contextlib.contextmanager
def on_disk(file: str) -> Iterator[str]:
    """For libraries that read only local files."""
    with tempfile.TemporaryDirectory(prefix="refit-") as folder:
        yield fsspec.open_local(f"simplecache::{file}", simplecache={"cache_storage": folder}) if is_url(file) else file


@functools.cache
def local_copy(folder: str) -> Path:
    """For libraries that read only local folders. A process downloads a folder once."""
    if not is_url(folder):
        return Path(folder)
    copy = Path(tempfile.mkdtemp(prefix="refit-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    Store(folder).download("", copy)
    return copy
