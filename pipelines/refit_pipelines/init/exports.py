"""Recognises a nightly export in the paths that `refit init` is given: a folder, or files named for their days."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from refit_components.data.config import DataConfig, Source
from refit_components.data.files import DataFile, expand
from refit_components.data.streams import file_system

_DATE = re.compile(
    r"(?<!\d)(?:19|20)\d\d(?:([-_./]?)(?:0[1-9]|1[0-2])\1(?:0[1-9]|[12]\d|3[01])|([-_./])(?:0[1-9]|1[0-2]))(?!\d)"
)
_SAYS_NOTHING = {"", "part", "data", "export", "exports", "train"}


@dataclass(frozen=True)
class Export:
    paths: Sequence[str]
    """For the job file, from the working folder."""
    files: Sequence[DataFile]
    """Those that they match today, oldest first."""

    @staticmethod
    def of(given: Sequence[str]) -> Export:
        files = _matched(given)
        patterns = {_dated_pattern(file.path) for file in files}
        if len(files) > 1 and len(patterns) == 1 and files[0].span is None and (pattern := patterns.pop()):
            return Export([pattern], _matched([pattern]))
        return Export(given, files)

    @property
    def days(self) -> int:
        """From the oldest file's day to the newest's. 0 unless they have several."""
        days = {file.span for file in self.files if file.dated and file.span}
        return max(days) - min(days) + 1 if len(days) > 1 else 0

    @property
    def name(self) -> str:
        """The last file or folder name that says something besides the date."""
        path = self.paths[0] if "://" in self.paths[0] else os.path.abspath(self.paths[0])
        names = [job_name(re.sub(r"(\{\w+\})(T\*)?|.*=.*", "", name)) for name in path.rstrip("/").split("/")[:0:-1]]
        if len(self.files) == 1 and not self.files[0].is_part:
            return names[0] or "job"
        return next((name for name in names[:3] if name not in _SAYS_NOTHING), None) or names[0] or "job"


def job_name(file_name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", file_name.partition(".")[0].lower())[:63].strip("-")


def _matched(paths: Sequence[str]) -> list[DataFile]:
    files = []
    for path in paths:
        system, name = file_system(path)
        if system.isdir(name) or (re.search(r"[*?{]", path) and not system.isfile(name)):
            files += expand(DataConfig(train=path), Source(path=(path,)), "train", os.getcwd())
        else:
            files.append(DataFile(path=path))
    return sorted(files, key=lambda file: file.span or 0)


def _dated_pattern(path: str) -> str | None:
    """With placeholders for its last date, and a wildcard for the numbers after it, such as a time or a part's."""
    path = path if "://" in path else os.path.relpath(path)
    if not (dates := list(_DATE.finditer(path))):
        return None
    date = dates[-1]
    parts = ("{YYYY}", "{MM}", "{DD}") if date[2] is None else ("{YYYY}", "{MM}")
    stem, dot, endings = glob.escape(path[date.end() :]).partition(".")
    rest = re.sub(r"[0-9a-f-]{32,}|\d+", "*", stem) + dot + endings
    return glob.escape(path[: date.start()]) + (date[1] or date[2] or "").join(parts) + rest
