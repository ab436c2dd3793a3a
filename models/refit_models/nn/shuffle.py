"""A full shuffle of more rows than fit in memory: scatter them into buckets on disk, and shuffle each when read.

The order depends only on the rows and the seed, not on how they are cut into chunks or shared among workers.
"""

import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.slots import LabelledRows, SlotLayout, SlotRows, SparseRows


class ShuffledRows:
    """The training rows, to be read in a new random order in each epoch.

    Each worker keeps the rows that it is given, so it has a part of every bucket.

    Args:
        chunks: This worker's rows. They are read once.
        folder: Where the buckets go. Rows that fit in one bucket stay in memory.
        bucket_bytes: About the size of a bucket, over all workers. One bucket is in memory at a time.
    """

    def __init__(
        self,
        chunks: Iterable[LabelledRows],
        layout: SlotLayout,
        folder: Path,
        seed: int,
        group: Group = SINGLE_WORKER,
        bucket_bytes: int = 128 * 2**20,
    ) -> None:
        self._layout, self._seed, self._group = layout, seed, group
        # The number of buckets is known only once all rows are counted. Until then they wait in spill files.
        spill_files: list[Path] = []
        in_memory: list[LabelledRows] = []
        row_count = total_bytes = spilled_bytes = 0
        for chunk in filter(len, chunks):
            in_memory.append(chunk)
            row_count += len(chunk)
            total_bytes += _bytes(chunk)
            if total_bytes - spilled_bytes > bucket_bytes:
                spill_files.append(folder / f"spill-{len(spill_files)}")
                with spill_files[-1].open("wb") as file:
                    _write(LabelledRows.concatenate(in_memory), file)
                in_memory, spilled_bytes = [], total_bytes
        rows_by_worker, bytes_by_worker = np.transpose(group.all_gather(np.array([row_count, total_bytes])))
        if not rows_by_worker.any():
            raise InputError("There are no rows to train on. Check `data.train`, the label column and `weight`.")
        self._in_memory = LabelledRows.concatenate(in_memory) if in_memory else None
        self._files: list[Path] = []
        bucket_rows = np.array([row_count])
        bucket_count = math.ceil(bytes_by_worker.sum() / bucket_bytes)
        if bucket_count > 1:
            self._files = [folder / f"bucket-{index}" for index in range(bucket_count)]
            bucket_rows = self._scatter(self._drain(spill_files), rows_before=int(rows_by_worker[: group.rank].sum()))
        # [buckets, workers + 1]: where each worker's part of a bucket starts, and then the bucket's length.
        self._offsets = np.cumsum([np.zeros_like(bucket_rows), *group.all_gather(bucket_rows)], axis=0).T

    def _drain(self, spill_files: list[Path]) -> Iterator[LabelledRows]:
        """Yields this worker's rows in their first order, and deletes what has been read."""
        for path in spill_files:
            yield from self._read(path.read_bytes())
            path.unlink()
        if self._in_memory is not None:
            last, self._in_memory = self._in_memory, None
            yield last

    def _scatter(self, chunks: Iterable[LabelledRows], rows_before: int) -> np.ndarray:
        """Appends each row to a random bucket, and returns how many rows each bucket got.

        `rows_before` counts the rows of the workers before this one, so a row draws what it would on a single worker.
        """
        bucket_count = len(self._files)
        bucket_rows = np.zeros(bucket_count, np.int64)
        random = np.random.default_rng(self._seed)
        random.bit_generator.advance(rows_before)  # type: ignore[attr-defined]
        for chunk in chunks:
            bucket_of_row = (random.random(len(chunk)) * bucket_count).astype(np.int64)
            counts = np.bincount(bucket_of_row, minlength=bucket_count)
            rows_by_bucket = np.split(np.argsort(bucket_of_row, kind="stable"), np.cumsum(counts)[:-1])
            for bucket in np.flatnonzero(counts):
                with self._files[bucket].open("ab") as file:
                    _write(chunk.take(rows_by_bucket[bucket]), file)
            bucket_rows += counts
        return bucket_rows

    def blocks(self, epoch: int, size: int) -> Iterator[LabelledRows]:
        """Yields every worker's rows once, at most `size` at a time, in an order that the seed and the epoch fix."""
        random = np.random.default_rng([self._seed, epoch])
        for bucket in random.permutation(len(self._offsets)):
            local_rows, offsets = self._local_rows(bucket), self._offsets[bucket]
            order = random.permutation(offsets[-1])
            for start in range(0, len(order), size):
                yield self._fetch(local_rows, offsets, order[start : start + size])

    def _local_rows(self, bucket: int) -> LabelledRows | None:
        """Returns this worker's rows of a bucket, if it has any."""
        if self._files and self._files[bucket].exists():
            return LabelledRows.concatenate(list(self._read(self._files[bucket].read_bytes())))
        return self._in_memory

    def _fetch(self, local_rows: LabelledRows | None, offsets: np.ndarray, wanted: np.ndarray) -> LabelledRows:
        """Returns the rows of a bucket at the positions `wanted`, from the workers that have them."""
        group = self._group
        if group.size == 1 and local_rows is not None:
            return local_rows.take(wanted)
        worker_of_row = np.searchsorted(offsets, wanted, "right") - 1
        message = io.BytesIO()
        if local_rows is not None:
            _write(local_rows.take(wanted[worker_of_row == group.rank] - offsets[group.rank]), message)
        messages = group.all_gather(np.frombuffer(message.getbuffer(), np.uint8))
        received = LabelledRows.concatenate(list(self._read(np.concatenate(messages).tobytes())))
        # The rows arrive sorted by worker. The inverse of that permutation puts them in the order of `wanted`.
        arrival_order = np.argsort(worker_of_row, kind="stable")
        return received.take(np.argsort(arrival_order))

    def _read(self, written: bytes) -> Iterator[LabelledRows]:
        """Yields the chunks that calls of `_write` appended."""
        layout, file = self._layout, io.BytesIO(written)
        while file.tell() < len(written):
            weighted, labels, dense = np.load(file), np.load(file), np.load(file)
            weights = np.load(file) if weighted else None
            floats = [SparseRows(np.load(file), np.load(file), np.load(file)) for _ in layout.sparse_floats]
            ints = [SparseRows(np.load(file), np.load(file)) for _ in layout.sparse_ints]
            yield LabelledRows(SlotRows(layout, dense, tuple(floats), tuple(ints)), labels, weights)


def _write(rows: LabelledRows, file: BinaryIO) -> None:
    """Appends a chunk as `.npy` arrays: a flag for whether it has weights, and then `arrays_of`."""
    for array in np.array(rows.weights is not None), *arrays_of(rows):
        np.save(file, array)


def _bytes(rows: LabelledRows) -> int:
    """Returns a chunk's size less each slot's first offset, so that the sum does not depend on where chunks are cut."""
    first_offsets = sum(slot.offsets.itemsize for slot in rows.slots.sparse_floats + rows.slots.sparse_ints)
    return sum(array.nbytes for array in arrays_of(rows)) - first_offsets


def arrays_of(rows: LabelledRows) -> list[np.ndarray]:
    """Lists the arrays of the rows' labels, slots and weights, in a fixed order."""
    arrays = [rows.labels, rows.slots.dense, rows.weights]
    for slot in rows.slots.sparse_floats + rows.slots.sparse_ints:
        arrays += [slot.offsets, slot.ids, slot.values]
    return [array for array in arrays if array is not None]
