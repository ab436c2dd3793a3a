"""The one way to Refit's own files, on a disk or in a bucket. Every file appears whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import io
import os
import shutil
import sys
import tempfile
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import fsspec

from refit_models.core.errors import InputError

_REQUESTS = 16  # at a time, to object storage
_DRAFT = ".draft"
_CONFLICT_PAUSES = (0.1, 0.5, 2.0)  # seconds
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV)
DRAFTS = "drafts"
"""The folder of files that are still being written."""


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
        with self._allowed("read", name):
            return bytes(self._system.cat_file(self._path(name)))

    def size(self, name: str) -> int:
        return int(self._system.size(self._path(name)))

    def digest(self, name: str, length: int = sys.maxsize) -> str:
        """SHA-256 of the file's first `length` bytes."""
        digest = hashlib.sha256()
        with self.open(name) as stream:
            while length and (block := stream.read(min(length, 1 << 22))):
                digest.update(block)
                length -= len(block)
        return digest.hexdigest()

    def read_each(self, names: Iterable[str]) -> Iterator[bytes]:
        """A year's log is hundreds of files, and on object storage each is a round trip."""
        if self.is_local:
            return map(self.read, names)
        with ThreadPoolExecutor(_REQUESTS) as pool:
            return pool.map(self.read, names)

    def names(self, folder: str) -> list[str]:
        """What the folder holds directly."""
        try:
            with self._allowed("read", folder):
                paths = self._system.ls(self._path(folder), detail=False)
            return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        except Exception as error:
            if self._lacks_bucket(error):
                raise InputError(f"The bucket of {self.location()} does not exist; create it first.") from None
            if "Credential" in type(error).__name__:
                raise InputError(f"Cannot read {self.location()} ({error}); check the credentials.") from None
            if isinstance(error, FileNotFoundError):
                return []
            raise

    def _lacks_bucket(self, error: Exception) -> bool:
        """gcsfs answers alike for a missing folder and a missing bucket."""
        if isinstance(error, FileNotFoundError) and "gs" in self._system.protocol:
            try:
                self._system.call("GET", "b/{}/o", self._base.partition("/")[0], maxResults=1)
            except FileNotFoundError:
                return True
        return _code(error) == "NoSuchBucket"

    def files(self, folder: str = "") -> list[str]:
        """Every file below the folder, relative to it and sorted. A missing folder is empty."""
        prefix = self._path(folder) + "/"
        paths = (path for path in self._system.find(prefix) if path.startswith(prefix))  # S3 may list an empty folder
        # TensorFlow marks a folder in a bucket with an object whose name ends in a slash.
        return sorted(path.removeprefix(prefix) for path in paths if not path.endswith((_DRAFT, "/")))

    def modified(self, name: str) -> float:
        """In Unix time."""
        return float(self._system.modified(self._path(name)).timestamp())

    def age(self, folder: str) -> float:
        """Seconds since a file below the folder last appeared."""
        changes = (self.modified(f"{folder}/{name}") for name in self.files(folder))
        try:
            return time.time() - max(changes, default=0)
        except FileNotFoundError:  # somebody is at work there
            return 0

    def open(self, name: str = "") -> IO[bytes]:
        with self._allowed("read", name):
            stream: IO[bytes] = self._system.open(self._path(name), "rb")
        return stream

    def create(self, name: str, content: bytes | IO[bytes]) -> bool:
        """Writes the file only if it is absent, and says whether it was. It is synced, and never renamed."""
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        try:
            with self._allowed("write to", name):
                if self.is_local:
                    self._link_into_place(Path(self._base, name), source)
                else:
                    self._put_if_absent(self._path(name), source.read())
        except FileExistsError:
            return False
        return True

    def check_create(self) -> None:
        """Some stores ignore the condition of a write, and one writer would then replace another's file unnoticed."""
        name = _draft_name()
        try:
            if not self.create(name, b"first") or self.create(name, b"second") or self.read(name) != b"first":
                raise self._unconditional()
        finally:
            with contextlib.suppress(InputError):  # a job needs no right to delete unless it has `keep`
                self.remove(name)

    def copy_folder(self, source: str, names: Iterable[str], target: str) -> None:
        """On a disk the copy appears whole or not at all. In a bucket its files appear in the order given."""
        folder = _draft_name() if self.is_local else target
        try:
            for name in names:
                with self.open(f"{source}/{name}") as stream:
                    self.create(f"{folder}/{name}", stream)
            if self.is_local:
                with self._allowed("write to", target):
                    _rename_if_absent(Path(self._base, folder), Path(self._base, target))
        finally:
            if self.is_local:
                self.remove(folder)

    @contextlib.contextmanager
    def _allowed(self, action: str, name: str) -> Iterator[None]:
        """What the store refuses is for the user to put right."""
        try:
            yield
        except Exception as error:
            if not _is_refusal(error):
                raise
            said = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            remedy = "its folders, their permissions and how they are mounted" if self.is_local else "the credentials"
            raise InputError(f"Cannot {action} {self.location(name)} ({said}); check {remedy}.") from None

    def _unconditional(self) -> InputError:
        needed = (
            "a file system with hard links, such as a local disk or NFS"
            if self.is_local
            else "a store that honours If-None-Match, such as Amazon S3 or a current MinIO"
        )
        return InputError(
            f"{self.location()} cannot create a file only if it is absent, so two runs could overwrite each other's "
            f"history. Give a --root on {needed}."
        )

    def _put_if_absent(self, path: str, content: bytes) -> None:
        for pause in (*_CONFLICT_PAUSES, None):
            try:
                self._system.pipe_file(path, content, mode="create")
                return
            except OSError as error:
                if _code(error) in ("PreconditionFailed", "412"):  # s3fs knows only Amazon's wording of it
                    raise FileExistsError(path) from None
                if _code(error) == "NotImplemented":
                    raise self._unconditional() from None
                # Amazon's answer while another write of the same key is under way, which may yet fail.
                if _code(error) != "ConditionalRequestConflict" or pause is None:
                    raise
                time.sleep(pause)

    def _link_into_place(self, path: Path, source: IO[bytes]) -> None:
        draft = Path(self._base, _draft_name())
        for folder in (draft.parent, path.parent):
            _make_folder(folder)
        try:
            with draft.open("wb") as stream:
                shutil.copyfileobj(source, stream)
                stream.flush()
                os.fsync(stream.fileno())
            try:
                os.link(draft, path)
            except OSError as error:
                if error.errno in _NO_HARD_LINKS:
                    raise self._unconditional() from None
                raise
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

    def write(self, name: str, content: bytes) -> None:
        """In the place of any file of that name."""
        with self._allowed("write to", name), self.replacing(name) as path:
            Path(path).write_bytes(content)

    def replace(self, source: str, name: str) -> None:
        """Puts a copy of one file in the place of another."""
        with self._allowed("write to", name), self.replacing(name) as path:
            self._system.get_file(self._path(source), path)

    def _put(self, source: Path, name: str) -> None:
        if self.is_local:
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
        with contextlib.suppress(FileNotFoundError), self._allowed("delete", name):
            if self._system.isfile(path):
                self._system.rm_file(path)
            elif self.is_local:
                shutil.rmtree(path)
            else:
                for file in self.files(name):
                    self._system.rm_file(f"{path}/{file}")


def _draft_name() -> str:
    return f"{DRAFTS}/{uuid.uuid4().hex}"


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:  # which would pass for another writer's success
        raise NotADirectoryError(errno.ENOTDIR, f"{error.filename} is not a folder") from None


def _rename_if_absent(folder: Path, target: Path) -> None:
    _make_folder(target.parent)
    try:
        os.rename(folder, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def _is_refusal(error: Exception) -> bool:
    """gcsfs tells of the status 403 only in its text, and of 401 as a `code`."""
    if isinstance(error, OSError):
        denied = isinstance(error, PermissionError | NotADirectoryError) or error.errno == errno.EROFS
        return denied or str(error).startswith("Forbidden")
    return getattr(error, "code", None) == 401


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


def looks_like_a_glob(path: str) -> bool:
    """TensorFlow and Beam take such a path for a pattern, and then find nothing."""
    return any(character in path for character in "*?[\\")


@contextlib.contextmanager
def on_disk(file: str) -> Iterator[str]:
    """For libraries that read only local files."""
    with tempfile.TemporaryDirectory(prefix="refit-") as folder:
        yield fsspec.open_local(f"simplecache::{file}", simplecache={"cache_storage": folder}) if is_url(file) else file


def local_copy(folder: str, owner: object = sys) -> Path:
    """For libraries that read only local folders. The copy lasts as long as its owner, or the process."""
    if not (is_url(folder) or looks_like_a_glob(folder)):
        return Path(folder)
    copy = Path(tempfile.mkdtemp(prefix="refit-"))
    weakref.finalize(owner, shutil.rmtree, copy, ignore_errors=True)
    if not is_url(folder):
        (link := copy / "link").symlink_to(os.path.abspath(folder))
        return link
    Store(folder).download("", copy)
    return copy


@contextlib.contextmanager
def local_output(folder: str) -> Iterator[Path]:
    """For libraries that write only local folders. Afterwards the files are in `folder`."""
    if not is_url(folder):
        yield Path(folder)
        return
    with tempfile.TemporaryDirectory(prefix="refit-") as local:
        yield Path(local)
        Store(folder).overwrite(Path(local), "")
