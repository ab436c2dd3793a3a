"""Finds the files of each split: globs, spans, dates and the rolling window."""

from __future__ import annotations

import datetime
import glob
import hashlib
import itertools
import os
import re
import statistics
from collections.abc import Iterable
from typing import Literal

import fsspec

from refit_components.data.config import DataConfig, FileFormat, Source
from refit_components.data.sources.streams import open_bytes
from refit_components.runtime import progress
from refit_models.config import Config
from refit_models.errors import InputError

SplitName = Literal["train", "validation", "eval"]
SPLITS: tuple[SplitName, ...] = ("train", "validation", "eval")
_PLACEHOLDERS = {"SPAN": r"\d+", "YYYY": r"\d{4}", "MM": r"\d\d?", "DD": r"\d\d?"}
_PLACEHOLDER = re.compile(r"\{(SPAN|YYYY|MM|DD)(?::\d+)?\}", re.IGNORECASE)


class DataFile(Config):
    """One file to read."""

    path: str
    targets: tuple[str, ...] = ()
    """If any, `path` is the source side of line-aligned text and these are its translations."""
    format: FileFormat = FileFormat()
    split: SplitName = "train"
    span: int | None = None
    """Its {SPAN}, or the ordinal of its date."""
    dated: bool = False
    digest: str = ""
    """SHA-256 of the contents."""
    modified: float = 0

    @property
    def in_a_span(self) -> bool:
        """Whether it is part of one delivery of training data among several."""
        return self.split == "train" and self.span is not None

    @property
    def span_name(self) -> str:
        """As `--as-of` takes it."""
        if self.span is None:
            return ""
        return datetime.date.fromordinal(self.span).isoformat() if self.dated else str(self.span)


def locate(path: str, folder: str) -> str:
    """The path as seen from the job's folder, which may be a URL."""
    if "://" in path:
        return path
    joined = os.path.join(folder, os.path.expanduser(path.replace("\\", "/")))
    return joined if "://" in joined else os.path.abspath(joined)


def find_files(data: DataConfig, folder: str, as_of: str | None = None) -> tuple[DataFile, ...]:
    """Every file of the job, oldest first within a split. `as_of` is the last span or date to know of."""
    files: list[DataFile] = []
    for split in SPLITS:
        found = {
            file.path: file for source in getattr(data, split) for file in _expand(data, source, split, folder)
        }.values()
        known = [file for file in found if file.span is None or as_of is None or file.span <= _span_of(as_of, file)]
        if found and not known:
            raise InputError(f"No file of data.{split} is as old as {as_of}; give a later --as-of.")
        files += sorted(_window(_without_future(known), data.window, split), key=lambda file: file.span or 0)
    if as_of is not None and all(file.span is None for file in files):
        raise InputError("--as-of needs {SPAN} or {YYYY}-{MM}-{DD} in data.train.")
    held_out = {file.path: file.split for file in files if file.split != "train"}
    for file in files:
        if held_out.get(file.path, file.split) != file.split:
            raise InputError(
                f"{file.path} is in both data.{file.split} and data.{held_out[file.path]}; keep it in one."
            )
    return tuple(map(_with_digest, files))


def _without_future(files: list[DataFile]) -> list[DataFile]:
    """A mistyped year would become the newest span for decades. Files that run on steadily past today are kept."""
    days = sorted({file.span or 0 for file in files if file.dated})
    steps = list(itertools.pairwise(days))
    tomorrow = datetime.date.today().toordinal() + 1
    for index, (before, day) in enumerate(steps):
        usual = statistics.median([later - earlier for earlier, later in steps[:index]] or [31])
        if day > tomorrow and day - before > 3 * usual:
            future = [file for file in files if file.dated and (file.span or 0) >= day]
            for file in future:
                progress.warn(f"{file.path} is dated in the future and is set aside. Rename it, or remove it.")
            return [file for file in files if file not in future]
    return files


def _window(files: list[DataFile], window: int | None, split: str) -> list[DataFile]:
    spans = sorted({file.span for file in files if file.span is not None})
    if window and not spans and split == "train":
        raise InputError("data.window needs {SPAN} or {YYYY}-{MM}-{DD} in data.train.")
    if not window or not spans:
        return files
    oldest = spans[-1] - window + 1 if any(file.dated for file in files) else spans[-window:][0]
    return [file for file in files if file.span is None or file.span >= oldest]


def _span_of(as_of: str, file: DataFile) -> int:
    try:
        return datetime.date.fromisoformat(as_of).toordinal() if file.dated else int(as_of)
    except ValueError:
        wanted = "a date such as 2024-01-31" if file.dated else "a span number"
        raise InputError(f"--as-of {as_of}: this job's files need {wanted}.") from None


def _expand(data: DataConfig, source: Source, split: SplitName, folder: str) -> list[DataFile]:
    shared = DataFile(path="", format=data.format_of(source), split=split)
    if not source.source:
        return [file for pattern in source.path for file in _matches(pattern, folder, shared)]
    files, *targets = (_matches(pattern, folder, shared) for pattern in (source.source, *source.target))
    if any([file.span for file in side] != [file.span for file in files] for side in targets):
        raise InputError(f"data.{split}: each file of {source.source} needs one file of {', '.join(source.target)}.")
    return [
        file.model_copy(update={"targets": tuple(other.path for other in others)})
        for file, *others in zip(files, *targets, strict=True)
    ]


def _matches(pattern: str, folder: str, shared: DataFile) -> list[DataFile]:
    literal = locate(pattern, folder)
    system, path = fsspec.core.url_to_fs(literal)
    if system.isfile(path):
        return [shared.model_copy(update={"path": literal})]
    wildcard = locate(_PLACEHOLDER.sub("*", pattern), glob.escape(folder))
    wildcard = re.sub(r"(?<!/)\*{2,}|\*{2,}(?!/)", "*", wildcard) + ("/*" if system.isdir(path) else "")
    spanned = _span_pattern(pattern)
    files = []
    for name, details in sorted(system.glob(wildcard, detail=True).items()):
        match = spanned.search(name)
        # Hidden and underscored files are bookkeeping, such as _SUCCESS and half-written copies.
        if match and details["type"] != "directory" and not os.path.basename(name).startswith((".", "_", "~$")):
            full = system.unstrip_protocol(name) if "://" in literal else name
            files.append(shared.model_copy(update={"path": full, **_span_fields(name, match.groupdict())}))
    if not files:
        raise InputError(f"data.{shared.split}: no file matches {literal}. Paths are relative to the job file.")
    return files


def _span_pattern(pattern: str) -> re.Pattern[str]:
    """Finds the placeholders' values in a path, from the first folder or file name that holds one."""
    first = _PLACEHOLDER.search(pattern)
    if not first:
        return re.compile("")
    expression, seen = "(?:^|/)", set()
    for index, part in enumerate(_PLACEHOLDER.split(pattern[pattern.rfind("/", 0, first.start()) + 1 :])):
        if index % 2 == 0:
            expression += re.escape(part).replace(r"\*", ".*?").replace(r"\?", ".")
        else:
            name = part.upper()
            expression += f"(?P={name})" if name in seen else f"(?P<{name}>{_PLACEHOLDERS[name]})"
            seen.add(name)
    return re.compile(expression + "$")


def _span_fields(path: str, parts: dict[str, str]) -> dict[str, int | bool]:
    if "YYYY" not in parts:
        return {"span": int(parts["SPAN"])} if "SPAN" in parts else {}
    try:
        day = datetime.date(int(parts["YYYY"]), int(parts.get("MM", 1)), int(parts.get("DD", 1)))
    except ValueError as error:
        raise InputError(f"{path} is not named for a real date ({error}); check the pattern's order.") from None
    return {"span": day.toordinal(), "dated": True}


def digest_of(paths: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with open_bytes(path, unzip=False) as stream:
            while block := stream.read(1 << 22):
                digest.update(block)
        digest.update(b"\0end of file")
    return digest.hexdigest()


def _with_digest(file: DataFile) -> DataFile:
    system, name = fsspec.core.url_to_fs(file.path)
    digest = digest_of([file.path, *file.targets])
    return file.model_copy(update={"digest": digest, "modified": system.modified(name).timestamp()})
