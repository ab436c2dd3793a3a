"""Writes predictions: CSV that a spreadsheet will not run, plain lines, or exact JSON Lines and Parquet."""

from __future__ import annotations

import contextlib
import errno
import gzip
import itertools
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from refit_components.data.values.cells import as_text, is_numeric, matches
from refit_models.errors import InputError


def write_answers(tables: Iterable[pa.Table], path: Path | None, stdout: IO[bytes], plain_text: bool) -> None:
    """Nothing is written unless every row was answered."""
    name = path.name.lower().removesuffix(".gz") if path else ""
    if name.endswith(".tmx"):
        raise InputError("--output: Refit writes no TMX. Name a .jsonl, .csv or .parquet file, or plain text.")
    with _destination(path, stdout) as stream:
        if name.endswith((".parquet", ".pq")):
            _write_parquet(iter(tables), stream)
            return
        for index, table in enumerate(tables):
            if name.endswith((".jsonl", ".ndjson", ".json")):
                text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())
            elif plain_text and table.num_columns == 1 and not name.endswith((".csv", ".tsv")):
                text = "".join(line + "\n" for line in table.column(0).to_pylist())
            else:
                text = _as_csv(table, "\t" if name.endswith(".tsv") else ",", header=index == 0)
            stream.write(text.encode())


@contextlib.contextmanager
def _destination(path: Path | None, stdout: IO[bytes]) -> Iterator[Any]:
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
        zipped = path and path.suffix.lower() == ".gz"
        yield stack.enter_context(gzip.GzipFile("", "wb", fileobj=stream)) if zipped else stream


@contextlib.contextmanager
def _spooled(open_target: Callable[[], contextlib.AbstractContextManager[IO[bytes]]]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        with open_target() as target:
            shutil.copyfileobj(draft, target)
            target.flush()


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """The old file stays until the new one is whole."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as stream:
            if path.exists():
                with contextlib.suppress(PermissionError):  # some volumes refuse to set modes
                    shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _write_parquet(tables: Iterator[pa.Table], stream: IO[bytes]) -> None:
    first = next(tables, pa.table({}))
    with pq.ParquetWriter(stream, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _as_csv(table: pa.Table, separator: str, header: bool) -> str:
    names = [separator.join(_csv_cells(pa.array(table.column_names), separator).to_pylist())] if header else []
    rows = pc.binary_join_element_wise(
        *(_csv_cells(cells.combine_chunks(), separator) for cells in table.columns), separator
    )
    return "".join(line + "\n" for line in names + rows.to_pylist())


def _csv_cells(cells: pa.Array, separator: str) -> pa.Array:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. A signed number does not.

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
