"""Writes predictions: CSV that a spreadsheet will not run, plain lines, or exact JSON Lines and Parquet."""

from __future__ import annotations

import contextlib
import decimal
import errno
import gzip
import itertools
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from refit_components.data.values.cells import CellError, as_text, is_numeric, matches, plain
from refit_models.core.errors import InputError
from refit_models.core.files import atomic_write
from refit_pipelines.report.terminal import printable

_JSON = json.JSONEncoder(ensure_ascii=False)


def write_answers(tables: Iterable[pa.Table], path: Path | None, stdout: IO[bytes], plain_text: bool) -> None:
    """Writes tables to `path`, in the format of its ending, or else to `stdout`.

    Nothing is written unless every row was answered. With `plain_text`, the first column becomes bare lines.
    """
    name = path.name.lower().removesuffix(".gz") if path else ""
    if name.endswith(".tmx"):
        raise InputError("--output: Refit writes no TMX. Name a .jsonl, .csv or .parquet file, or plain text.")
    if name.endswith((".xlsx", ".xls", ".bz2", ".xz", ".zst", ".zstd")):
        raise InputError("--output: Refit writes .csv, .tsv, .jsonl, .parquet and plain text, and compresses as .gz.")
    with destination(path, stdout) as stream:
        if name.endswith((".parquet", ".pq")):
            _write_parquet(iter(tables), stream)
            return
        for index, table in enumerate(tables):
            if name.endswith((".jsonl", ".ndjson", ".json")):
                text = _as_json_lines(table)
            elif plain_text and not name.endswith((".csv", ".tsv")):
                text = "".join(re.sub("[\r\n]", " ", line) + "\n" for line in table.column(0).to_pylist())
            else:
                text = _as_csv(table, "\t" if name.endswith(".tsv") else ",", header=index == 0)
            stream.write((printable(text) if not path and stdout.isatty() else text).encode())


@contextlib.contextmanager
def destination(path: Path | None, stdout: IO[bytes]) -> Iterator[Any]:
    """Yields a stream whose bytes reach the output only if the block ends well."""
    with contextlib.ExitStack() as stack:
        try:
            if not path or str(path) in ("-", "/dev/stdout"):
                stream = stack.enter_context(_spooled(lambda: contextlib.nullcontext(stdout)))
            elif path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
                raise InputError(f"Cannot write --output {path}: it is a folder, or is write-protected.")
            elif path.exists() and not (path.is_file() and os.access(path.resolve().parent, os.W_OK)):
                # A pipe or a device, or a file whose folder takes no draft.
                stream = stack.enter_context(_spooled(lambda: path.open("wb")))
            else:
                stream = stack.enter_context(_replacing(path.resolve()))
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            raise InputError(f"Cannot write --output {path}: {error.strerror}.") from None
        # The empty name keeps the draft's out of the gzip header.
        zipped = path and path.suffix.lower() == ".gz"
        yield stack.enter_context(gzip.GzipFile("", "wb", fileobj=stream)) if zipped else stream


@contextlib.contextmanager
def _spooled(open_target: Callable[[], contextlib.AbstractContextManager[IO[bytes]]]) -> Iterator[IO[bytes]]:
    """Collects the bytes in a temporary file, for a target that cannot be replaced by renaming."""
    with tempfile.TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        with open_target() as target:
            shutil.copyfileobj(draft, target)
            target.flush()


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """Writes a draft beside the file, so that the old one stays until the new one is whole."""
    os.stat(f"{path.parent}/")  # a missing folder is most likely a typing error, so it is refused and not made
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    with atomic_write(path, draft) as stream:
        if path.exists():
            with contextlib.suppress(PermissionError):  # some volumes refuse to set modes
                shutil.copymode(path, draft)
        yield stream


def _write_parquet(tables: Iterator[pa.Table], stream: IO[bytes]) -> None:
    first = next(tables, pa.table({}))
    with pq.ParquetWriter(stream, first.schema, version="2.6") as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table if table.schema == first.schema else table.cast(first.schema))


def _as_json_lines(table: pa.Table) -> str:
    def value_text(value: object) -> str:
        return f"{value:f}" if isinstance(value, decimal.Decimal) else _JSON.encode(value)

    fields = []
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        cells, key = chunks.combine_chunks(), _JSON.encode(name)
        is_native = pa.types.is_boolean(cells.type) or pa.types.is_decimal(cells.type)
        try:
            fields.append([f"{key}: {value_text(one)}" for one in (cells if is_native else plain(cells)).to_pylist()])
        except (TypeError, ValueError, OverflowError):
            raise _unwritable(name, cells) from None
    return "".join("{" + ", ".join(row) + "}\n" for row in zip(*fields, strict=True))


def _flat(name: str, cells: pa.Array) -> pa.Array:
    """Turns a column into numbers, or into text that holds the stored value."""
    if pa.types.is_decimal(cells.type):
        return pa.array([None if value is None else f"{value:f}" for value in cells.to_pylist()], pa.string())
    try:
        return simple if is_numeric(simple := plain(cells)) else as_text(simple)
    except CellError:
        raise _unwritable(name, cells) from None


def _unwritable(name: str, cells: pa.Array) -> InputError:
    return InputError(f"--keep {name}: this format cannot hold the type {cells.type}. Give a .parquet --output.")


def _as_csv(table: pa.Table, separator: str, header: bool) -> str:
    names = [separator.join(_csv_cells(pa.array(table.column_names), separator).to_pylist())] if header else []
    columns = (_flat(name, cells.combine_chunks()) for name, cells in zip(table.column_names, table, strict=True))
    rows = pc.binary_join_element_wise(*(_csv_cells(cells, separator) for cells in columns), separator)
    return "".join(line + "\n" for line in names + rows.to_pylist())


def _csv_cells(cells: pa.Array, separator: str) -> pa.Array:
    """Quotes cells for CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Arrow's writer quotes all text, and Python's leaves a carriage return bare, so the quoting is done here.
    """
    texts = as_text(cells).fill_null("")
    if is_numeric(cells):
        return texts
    formula = matches(texts, r"(?s:[\t\r].*|\s*[-+=@].*)") & ~matches(
        texts, r" *[-+](?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)? *"
    )
    texts = pc.if_else(formula, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, f'["\\r\\n;{separator}]'), quoted, texts)
