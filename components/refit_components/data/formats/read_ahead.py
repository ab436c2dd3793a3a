"""Lets go of Arrow's CSV reader before the end of a file.

The reader reads ahead on a thread of its own, which calls into Python. Dropping it waits for that thread, and
pyarrow 10 holds the interpreter's lock meanwhile, so both would wait for ever.
"""

import io
import threading
from collections.abc import Generator
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

_GRACE_SECONDS = 2.0


class _Tap(io.RawIOBase):
    """A stream that can be made to end."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._lock = stream, threading.Lock()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        with self._lock:
            return self._stream.read(size)

    def shut(self) -> None:
        with self._lock:
            self._stream = io.BytesIO()


def csv_batches(stream: IO[bytes], **options: Any) -> Generator[pa.RecordBatch, None, None]:
    """Close this generator before the stream."""
    reader = pyarrow.csv.open_csv(tap := _Tap(stream), **options)
    try:
        for batch in reader:  # noqa: UP028 (`yield from` would close the reader)
            yield batch
    except BaseException:
        tap.shut()
        keeper = threading.Timer(_GRACE_SECONDS, id, [reader])
        keeper.daemon = True
        keeper.start()
        raise
