"""The table of file formats, and the choice of one for a file."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from refit_components.data.config import FormatName
from refit_components.data.files import DataFile
from refit_components.data.formats.aligned_text import AlignedText
from refit_components.data.formats.base import TableFile
from refit_components.data.formats.delimited import DelimitedFile
from refit_components.data.formats.jsonl import JsonLinesFile
from refit_components.data.formats.messages import Catalog
from refit_components.data.formats.parquet import ParquetFile
from refit_components.data.formats.po import PoFile
from refit_components.data.formats.tfrecord import TFRecordFile
from refit_components.data.formats.tmx import TmxFile
from refit_components.data.formats.xliff import XliffFile
from refit_components.data.formats.xlsx import is_workbook
from refit_components.data.streams import FileRange, split_compression
from refit_models.core.errors import InputError


@dataclass(frozen=True)
class Format:
    """A file format: the class that reads it, and the extensions that select it."""

    reader: type[TableFile]
    extensions: tuple[str, ...] = ()


FORMATS: dict[FormatName, Format] = {
    "csv": Format(DelimitedFile),  # also every extension that no other format claims
    "tsv": Format(DelimitedFile),
    "parquet": Format(ParquetFile, ("parquet", "pq")),
    "jsonl": Format(JsonLinesFile, ("jsonl", "ndjson", "json")),
    "tfrecord": Format(TFRecordFile, ("tfrecord", "tfrecords")),
    "tmx": Format(TmxFile, ("tmx",)),
    "po": Format(PoFile, ("po", "pot")),
    "xliff": Format(XliffFile, ("xliff", "xlf")),
}


def format_of(file: DataFile) -> FormatName:
    """Returns the format that the job states, or else the one that the file's extension selects."""
    if is_workbook(file):  # its sheet is converted to CSV
        return "csv"
    if file.format.format:
        return file.format.format
    name, _ = split_compression(file.path)
    if re.search(r"\.(xls[bx]?|ods|zip|tar|tgz)$", name):
        raise InputError(f"{file.path} is a spreadsheet or an archive; save the table in it as CSV or .xlsx.")
    # TFX and Beam name their files like data_tfrecord-00000-of-00004.
    extension = re.search(r"[._]([a-z0-9]+)(-\d+-of-\d+)?$", name)
    return next((key for key, one in FORMATS.items() if extension and extension[1] in one.extensions), "csv")


def reader_of(file: DataFile) -> type[TableFile]:
    """Returns the class that reads the file. Line-aligned text has no extension: the job gives it `targets`."""
    return AlignedText if file.targets else FORMATS[format_of(file)].reader


def open_table(
    file: DataFile, known: Sequence[str], optional: Collection[str] = (), file_range: FileRange | None = None
) -> TableFile:
    """Opens a file of any format. `TableFile` describes the arguments."""
    return reader_of(file)(file, known, optional, file_range)


def open_catalogs(files: Iterable[DataFile]) -> dict[str, Catalog]:
    """Opens those of the files that are catalogs of messages, by path."""
    readers = ((file, reader_of(file)) for file in files)
    return {file.path: reader(file, ()).open() for file, reader in readers if issubclass(reader, Catalog)}


def require_one_language(catalogs: Mapping[str, Catalog]) -> None:
    """Refuses a mix of target languages. Regions of one language, such as `de` and `de-at`, may be mixed."""
    paths = {own.languages[1].partition("-")[0]: path for path, own in catalogs.items() if own.languages[1]}
    if len(paths) > 1:
        (first, path), (second, other), *_ = paths.items()
        raise InputError(f"{path} is in the language {first!r}, and {other} in {second!r}. A job translates into one.")
