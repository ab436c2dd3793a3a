"""What `--input` names: a file, a pipe, standard input, or a folder of parts."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from refit_components.data.config import FileFormat, Source
from refit_components.data.files import DataFile, expand, locate, partition_of
from refit_components.data.streams import file_system
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job


@contextlib.contextmanager
def input_files(job: Job, folder: str, path: str) -> Iterator[list[DataFile]]:
    """A pipe is copied, as every file is read twice."""
    if path != "-" and not (Path(path).is_fifo() or path == "/dev/stdin"):
        file = input_file(job, folder, path)
        system, name = file_system(file.path, "--input")
        if not system.isdir(name):
            yield [file]
            return
        parts = expand(job.data, Source(path=(file.path,), **file.format.model_dump()), "eval", "")
        yield [
            DataFile(path=one.path, format=one.format, partition=partition_of(one.path.split("/")[:-1]))
            for one in parts
        ]
        return
    with tempfile.TemporaryDirectory(prefix="refit-") as scratch:
        copy = Path(scratch, "standard input" if path == "-" else Path(path).name)
        with (
            contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as pipe,
            copy.open("wb") as sink,
        ):
            shutil.copyfileobj(pipe, sink)
        try:
            yield [input_file(job, folder, str(copy))]
        except InputError as error:
            raise InputError(str(error).replace(f"{scratch}/", "")) from None


def input_file(job: Job, folder: str, path: str) -> DataFile:
    """In the format of the job's entry for that very file, or else in that of the job's data."""
    data, path = job.data, locate(path, os.getcwd())
    file = DataFile(path=path, partition=partition_of(path.split("/")[:-1]) or None)
    for source in (*data.eval, *data.validation, *data.train):
        if path in (locate(own, folder) for own in (*source.path, source.source or "")):
            return file.model_copy(update={"format": data.format_of(source)})
    # The lines above one entry's table say nothing of another file's.
    general = data.train[0].model_dump(include=set(FileFormat.model_fields) - {"skip_rows"})
    return file.model_copy(update={"format": data.format_of(FileFormat(**general))})
