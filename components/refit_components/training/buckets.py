"""Local folders that stand for folders in a bucket, as TensorFlow and the checkpoints need local files."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

from refit_components.runtime import progress
from refit_components.runtime.storage import Store, is_url

_LOOK_SECONDS = 2.0


class OutputFolder:
    """What is written in `path` reaches the location with `upload`. A local location is its own `path`."""

    def __init__(self, location: str) -> None:
        self._store = Store(location) if is_url(location) else None
        self.path = Path(tempfile.mkdtemp(prefix="refit-") if self._store else location)
        if self._store:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def upload(self) -> None:
        if self._store:
            self._store.overwrite(self.path, "")


class CheckpointFolder(OutputFolder):
    """It starts with the bucket's checkpoints. A thread uploads each new one, so that training does not wait."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._closed = threading.Event()
        if self._store:
            self._store.download("", self.path)
            arguments = (self.path, self._store, _versions(self.path), self._closed)
            threading.Thread(target=_upload_changes, args=arguments, daemon=True).start()
            weakref.finalize(self, self._closed.set)

    def close(self) -> None:
        self._closed.set()


def _versions(folder: Path) -> set[tuple[Path, int]]:
    """A checkpoint takes its name only once it is whole."""
    return {(path, path.stat().st_mtime_ns) for path in folder.rglob("*.npz")}


def _upload_changes(folder: Path, store: Store, uploaded: set[tuple[Path, int]], closed: threading.Event) -> None:
    while not closed.wait(_LOOK_SECONDS):
        try:
            found = _versions(folder)
            changed, uploaded = found - uploaded, found
            for path, _ in changed:
                with store.replacing(path.relative_to(folder).as_posix()) as draft:
                    os.link(path, draft)  # which the next checkpoint does not replace
        except Exception as error:  # no reason to lose the training, and the next one may get through
            if not closed.is_set():
                progress.warn(f"A checkpoint did not reach {store.location()}: {error}")
