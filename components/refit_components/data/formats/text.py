"""Opens a delimited file, or the workbook that stands for one."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

from refit_components.data.formats.workbook import is_workbook, sheet_as_csv
from refit_components.data.sources.files import DataFile
from refit_components.data.sources.streams import FileRange, decoded_lines, open_bytes


def encoding_of(file: DataFile) -> str | None:
    return None if is_workbook(file) else file.format.encoding


def delimited_bytes(file: DataFile, file_range: FileRange | None = None) -> contextlib.AbstractContextManager[Any]:
    return io.BytesIO(sheet_as_csv(file)) if is_workbook(file) else open_bytes(file.path, file_range=file_range)


@contextlib.contextmanager
def delimited_lines(file: DataFile) -> Iterator[Iterator[str]]:
    with delimited_bytes(file) as stream:
        yield decoded_lines(stream, file.path, encoding_of(file))
