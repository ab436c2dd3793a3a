"""Files that are written once. Each appears whole or not at all, and is never overwritten or renamed."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import fsspec

from refit_models.errors import InputError

_REQUESTS = 16  # at a time, to object storage
_CONFLICT_PAUSES = (0.1, 0.5, 2.0)  # seconds


class Store:
    """A folder, given as a path or a URL. Names are relative to it."""

    def __init__(self, location: str) -> None:
        try:
            self._system, self._base = fsspec.core.url_to_fs(location, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot reach the root {location}: {error}. For S3, install the extra `s3`.") from None
        self.is_local = "file" in self._system.protocol

    def location(self, name: str = "") -> str:
        """As a user would open it."""
        path = f"{self._base}/{name}".rstrip("/")
        return path if self.is_local else self._system.unstrip_protocol(path)

    def exists(self, name: str) -> bool:
        return bool(self._system.exists(f"{self._base}/{name}"))

    def read(self, name: str) -> bytes:
        return bytes(self._system.cat_file(f"{self._base}/{name}"))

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
                path.rstrip("/").rpartition("/")[2] for path in self._system.ls(f"{self._base}/{folder}", detail=False)
            )
        except Exception as error:
            if _code(error) == "NoSuchBucket":
                raise InputError(f"The bucket of {self.location()} does not exist; create it first.") from None
            if not self.is_local and (isinstance(error, PermissionError) or "Credential" in type(error).__name__):
                raise InputError(f"Cannot read {self.location()} ({error}); check the credentials.") from None
            if isinstance(error, FileNotFoundError):
                return []
            raise

    def files(self, folder: str) -> list[str]:
        """Every file below the folder, relative to it."""
        prefix = f"{self._base}/{folder}/"
        return [path.removeprefix(prefix) for path in self._system.find(prefix)]

    def age(self, folder: str) -> float:
        """Seconds since a file below the folder last appeared."""
        changes = (self._system.modified(f"{self._base}/{folder}/{name}").timestamp() for name in self.files(folder))
        return time.time() - max(changes, default=0)

    def open(self, name: str) -> IO[bytes]:
        stream: IO[bytes] = self._system.open(f"{self._base}/{name}", "rb")
        return stream

    def create(self, name: str, content: bytes | IO[bytes]) -> bool:
        """Writes the file only if it is absent, and says whether it was."""
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        try:
            if self.is_local:
                self._link_into_place(Path(self._base, name), source)
            else:
                self._put_if_absent(f"{self._base}/{name}", source.read())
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

    def upload(self, source: Path, name: str) -> None:
        """A file, or every file below a folder."""
        for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if path.is_file():
                with path.open("rb") as stream:
                    self.create(Path(name, path.relative_to(source)).as_posix(), stream)

    def download(self, folder: str, target: Path) -> None:
        for name in self.files(folder):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            self._system.get_file(f"{self._base}/{folder}/{name}", str(target / name))

    def remove(self, name: str) -> None:
        """A file or a folder. fsspec's `rm` would read brackets in the root's name as a pattern."""
        path = f"{self._base}/{name}"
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
