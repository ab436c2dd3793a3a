"""The one durable way to write a local file, for checkpoints, the registry and predictions alike.

A reader sees the old file or the whole new one, and a file that has appeared survives a power cut. That takes three
steps in this order: sync a draft, give the draft its name, and sync the folder that lists the name.
"""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def atomic_write(
    path: Path, draft: Path | None = None, publish: Callable[[Path, Path], None] | None = None
) -> Iterator[BinaryIO]:
    """Opens a binary file that becomes `path` when the block ends without an error. Missing folders are made.

    The bytes go to `draft` first, which must be on the same file system. By default it is `PATH.partial`, so that the
    next write replaces what a killed one left; writers that may race need a draft each. `publish(draft, path)` gives
    the draft its name, by default in place of any file there.
    """
    draft = draft or path.with_name(f"{path.name}.partial")
    with durable_name(path):
        _make_folder(draft.parent)
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            (publish or os.replace)(draft, path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def durable_name(path: Path) -> Iterator[None]:
    """Makes the folders above `path`, lets the block create it, and then syncs each folder that has gained a name."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    _make_folder(path.parent)
    yield
    for created in (path, *new_folders):
        _sync_folder(created.parent)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        # A file is in the way. Callers take FileExistsError to mean that another writer has created their file.
        raise NotADirectoryError(errno.ENOTDIR, f"{error.filename} is not a folder") from None


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # some network and FUSE file systems cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
