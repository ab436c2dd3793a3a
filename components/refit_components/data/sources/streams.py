"""Opens users' files, local or remote, plain or gzipped, and turns what goes wrong into their error."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import fsspec

from refit_models.errors import InputError

MAX_LINE = 8 << 20  # characters


class EmptyFileError(InputError):
    """A file has no rows."""


@dataclass(frozen=True)
class FileRange:
    """A range of a file: of its bytes, from one line's start to another's, or of Parquet's row groups."""

    start: int
    stop: int
    last: bool
    first_row: int = 0
    """How many rows the ranges before it hold, once that is known."""


@contextlib.contextmanager
def open_bytes(path: str, unzip: bool = True, file_range: FileRange | None = None) -> Iterator[Any]:
    system, name = fsspec.core.url_to_fs(path)
    try:
        with system.open(name, "rb") as stream:
            if file_range:
                stream.seek(file_range.start)
                yield io.BytesIO(stream.read(file_range.stop - file_range.start))
            else:
                yield gzip.GzipFile(fileobj=stream) if unzip and path.lower().endswith(".gz") else stream
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot open {path}: {error.strerror or 'no such file'}.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut off or is not gzip ({error}); write it again.") from None


@contextlib.contextmanager
def open_lines(
    path: str, encoding: str | None, newline: str = "", file_range: FileRange | None = None
) -> Iterator[Iterator[str]]:
    """The lines of a text file with their ends. `newline` is as for `open`."""
    with open_bytes(path, file_range=file_range) as stream:
        codec = "utf-8-sig" if encoding in (None, "utf-8") else encoding
        yield _checked(io.TextIOWrapper(stream, codec, "surrogateescape", newline), path, encoding or "UTF-8")


def _checked(text: IO[str], path: str, encoding: str) -> Iterator[str]:
    number = 0
    try:
        while True:
            number += 1
            if not (line := text.readline(MAX_LINE + 1)):
                return
            if len(line) > MAX_LINE:
                raise InputError(f"{path}, line {number}: longer than the limit of {MAX_LINE:,} characters.")
            line.encode()  # fails on the surrogates that stand for undecodable bytes
            yield line
    except UnicodeError:
        raise InputError(
            f"{path}, line {number}: this is not {encoding} text. Save the file as UTF-8, or set data.encoding "
            "(Windows often writes cp1252 or utf-16), or data.format if it is not text."
        ) from None
    except (EOFError, zlib.error) as error:
        raise InputError(f"{path}, line {number}: the file is cut off ({error}); write it again.") from None


def read_lines(path: str, encoding: str | None) -> Iterator[str]:
    """Lines of running text without their ends. Only a line feed ends one, so that two files stay aligned."""
    with open_lines(path, encoding, newline="\n") as lines:
        for line in lines:
            yield line.removesuffix("\n").removesuffix("\r")
