"""Notices a file that is written while a run reads it."""

from __future__ import annotations

from collections.abc import Iterable

import fsspec

from refit_components.data.sources.files import DataFile, digest_of
from refit_models.core.errors import InputError


class ChangeWatch:
    """The digest alone would pass a file that was half written when it was read, and is whole again by now."""

    def __init__(self, files: Iterable[DataFile]) -> None:
        self._stamps = {path: _stamp(path) for file in files for path in (file.path, *file.targets)}

    def check(self, files: Iterable[DataFile]) -> None:
        """Raises unless what was read of these files so far is what their digests describe."""
        for paths, digest in {(file.path, *file.targets): file.digest for file in files}.items():
            if any(_stamp(path) != self._stamps[path] for path in paths) or digest_of(paths) != digest:
                raise InputError(
                    f"{' or '.join(paths)} changed during the run. Run again once it is written; to be safe, write "
                    "it under another name and then rename it."
                ) from None


def _stamp(path: str) -> str | None:
    """It changes whenever the file is written. None for a file that is gone."""
    system, name = fsspec.core.url_to_fs(path)
    system.invalidate_cache(name)
    try:
        return str(system.ukey(name))
    except FileNotFoundError:
        return None
