"""Reads Parquet, and tells a damaged file from one that this pyarrow is too old for."""

from __future__ import annotations

import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from refit_components.data.files import DataFile
from refit_components.data.formats.base import BATCH_ROWS, RecordFile
from refit_components.data.streams import PARQUET_MARK, open_bytes
from refit_models.core.errors import InputError

_GZIP = b"\x1f\x8b\x08"
_READS_ONE_GZIP_MEMBER = int(pa.__version__.partition(".")[0]) < 15  # and then makes up the rest of the page
_REMEDY = "Write it with Snappy or zstd and Parquet's version 1 encodings, or run Refit on Python 3.11 or newer."


class ParquetFile(RecordFile):
    """A Parquet file. Its ranges are runs of row groups."""

    @staticmethod
    def range_edges(file: DataFile, range_bytes: int) -> list[int]:
        with open_bytes(file.path) as stream:
            try:
                metadata = _metadata(stream)
            except (pa.ArrowInvalid, OSError):  # reading it whole says what is wrong
                return []
        edges, size = [0], 0
        for group in range(metadata.num_row_groups):
            size += metadata.row_group(group).total_byte_size
            if size >= range_bytes or group + 1 == metadata.num_row_groups:
                edges, size = [*edges, group + 1], 0
        return edges

    def _tables(self) -> Iterator[pa.Table]:
        path = self._file.path
        with open_bytes(path) as stream:
            if not stream.read(1):
                return
            try:
                yield from self._decode(stream)
            except (pa.ArrowException, OSError) as error:
                if not _is_framed(stream):
                    raise InputError(f"{path} is cut off or is not Parquet; write it again. ({error})") from None
                raise InputError(
                    f"{path} is damaged inside, or uses something that pyarrow {pa.__version__} lacks "
                    f"({str(error).strip()}). {_REMEDY}"
                ) from None

    def _decode(self, stream: IO[bytes]) -> Iterator[pa.Table]:
        # In nanoseconds, the default, dates after 2262 wrap around.
        parquet = pq.ParquetFile(stream, metadata=_metadata(stream), coerce_int96_timestamp_unit="ms")
        groups = range(self._range.start, self._range.stop) if self._range else range(parquet.num_row_groups)
        if _READS_ONE_GZIP_MEMBER and any(_splits_gzip(stream, parquet.metadata.row_group(one)) for one in groups):
            raise InputError(
                f"{self._file.path} has pages of several gzip members, which pyarrow {pa.__version__} misreads. "
                f"{_REMEDY}"
            )
        for batch in parquet.iter_batches(BATCH_ROWS, list(groups)) if groups else ():
            yield self._with_own_columns(pa.Table.from_batches([batch]), parquet.schema_arrow)

    def _with_own_columns(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        if not (columns := self._file.columns):
            # pandas stores an index without a name as a column, which is no part of the data.
            return table.select([at for at, name in enumerate(schema.names) if not name.startswith("__index_level_")])
        # A lakehouse table's columns may have been renamed, dropped or added since the file was written.
        places: dict[int | str, int] = {name: at for at, name in enumerate(schema.names)}
        ids = {int((field.metadata or {}).get(b"PARQUET:field_id", -1)): at for at, field in enumerate(schema)}
        if isinstance(columns[0][0], int) and set(ids) == {-1}:
            raise InputError(f"{self._file.path} was added to its Iceberg table without field ids. Rewrite its files.")
        places |= ids  # type: ignore[arg-type]
        cells = (table.column(places[key]) if key in places else pa.nulls(len(table)) for key, _ in columns)
        return pa.table(list(cells), [name for _, name in columns])


def _metadata(stream: IO[bytes]) -> pq.FileMetaData:
    """Reads a file's footer.

    A writer may note there the Arrow types that it had, such as deltalake's string views, which an older pyarrow does
    not know. Under another key that note is passed over, and Parquet's own types count.
    """
    try:
        return pq.read_metadata(stream)
    except pa.ArrowException as error:
        if "Unrecognized type" not in str(error):
            raise
    stream.seek(-8, io.SEEK_END)
    stream.seek(-8 - int.from_bytes(stream.read(4), "little"), io.SEEK_END)
    return pq.read_metadata(io.BytesIO(PARQUET_MARK + stream.read().replace(b"ARROW:schema", b"ARROW_schema")))


def _is_framed(stream: IO[bytes]) -> bool:
    """Tells whether the file starts and ends with Parquet's mark, as one that was written to its end does."""
    stream.seek(0)
    if stream.read(4) != PARQUET_MARK:
        return False
    stream.seek(-4, 2)
    return stream.read(4) == PARQUET_MARK


def _splits_gzip(stream: IO[bytes], group: Any) -> bool:
    """Tells whether one gzip member of a row group directly follows another, with no page header between them."""
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.compression != "GZIP":
            continue
        stream.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        rest = stream.read(chunk.total_compressed_size)
        while (start := rest.find(_GZIP)) >= 0:
            member = zlib.decompressobj(16 + zlib.MAX_WBITS)
            try:
                member.decompress(rest[start:])
            except zlib.error:  # those bytes were in a page header
                rest = rest[start + 1 :]
                continue
            if (rest := member.unused_data).startswith(_GZIP):
                return True
    return False
