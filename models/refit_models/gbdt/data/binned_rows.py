"""Training rows as codes: by row for histograms, and by column for sending rows down a tree.

Their arrays come from an `Allocator`, so that a table beyond the memory budget can lie on disk.
"""

from __future__ import annotations

import functools
import math
import mmap
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from refit_models.gbdt.data.binning import COMMON_FRACTION
from refit_models.gbdt.data.encoder import BinEncoder
from refit_models.gbdt.data.features import CATEGORY, CODES, TreeFeatures, concatenate_ranges
from refit_models.gbdt.parallel import ThreadPool, spans
from refit_models.slots import SlotRows

TOTAL = 0
"""The bin of a histogram that sums all its rows."""
FIRST_BIN = 8
"""Where the features' bins begin, a cache line after the histogram does."""
NARROW_STRIDE = 32
"""The bins that each common feature takes if all fit in so few; otherwise each takes a bin for every code."""
PACKED = 0
"""In place of a stride: each common feature takes just the bins that it has."""
Allocator = Callable[[tuple[int, ...], type], np.ndarray]
"""Gives zeros of a shape and type, in memory or on disk."""

_SPAN = 8192
_MOST_ROWS_TO_PACK = 50_000  # with fewer, clearing and subtracting bins costs more than looking up where they lie
_ALIGNMENT = 64  # bytes; a cache line
_SEGMENT = 2**26  # bytes; many arrays share a file, because each mapping holds a file descriptor


class BinLayout:
    """The places of the features in a histogram and in a row. Code `c` of feature `f` is bin `starts[f] + c`.

    A *common* feature is a byte in every row. A *rare* one is stored only where it is present, and has no bin for
    missing values, whose sums are the total less the rest.
    """

    def __init__(self, features: TreeFeatures, present: np.ndarray, rows: float = math.inf) -> None:
        """`present` is the fraction of rows that hold each feature."""
        self.sizes = features.sizes
        self.is_category = features.ids == CATEGORY
        common = present >= COMMON_FRACTION
        self.column_count = int(common.sum())
        self.columns = np.where(common, np.cumsum(common) - 1, -1).astype(np.int32)  # -1 for a rare feature
        self.words_per_row = math.ceil(self.column_count / 4)
        # With a constant stride, the histogram's hot loop needs no table of where each feature starts.
        self.stride = NARROW_STRIDE if self.sizes[common].max(initial=0) < NARROW_STRIDE else CODES
        widths = np.full(4 * self.words_per_row, self.stride)
        own_widths = np.append(self.sizes[common] + 1, np.ones(len(widths) - self.column_count, np.int64))
        if rows <= _MOST_ROWS_TO_PACK and 2 * own_widths.sum() < widths.sum():
            self.stride, widths = PACKED, own_widths
        self.column_starts = (FIRST_BIN + np.cumsum(widths) - widths).astype(np.uint32)
        rare_sizes, rare_start = np.where(common, 0, self.sizes), FIRST_BIN + widths.sum()
        self.starts = rare_start - 1 + np.cumsum(rare_sizes) - rare_sizes  # less 1, as their first code is 1
        self.starts[common] = self.column_starts[: self.column_count]
        self.bins = int(rare_start + rare_sizes.sum())

    @functools.cached_property
    def read_bins(self) -> np.ndarray:
        """The bins that the search for splits reads: all but the padding and those of missing values."""
        return np.r_[TOTAL, concatenate_ranges(self.starts + 1, self.sizes)]

    @functools.cached_property
    def threshold_shares(self) -> np.ndarray:
        """Float32 [bins]: for a bin that ends at a threshold, 1 over its feature's number of them. Otherwise 1."""
        shares, counts = np.ones(self.bins, np.float32), np.where(self.is_category, 0, self.sizes - 1)
        shares[concatenate_ranges(self.starts + 1, counts)] = 1 / np.repeat(counts, counts)
        return shares


@dataclass(frozen=True)
class BinnedRows:
    """The codes of some rows, stored twice: row by row and feature by feature."""

    layout: BinLayout
    by_row: np.ndarray  # uint32 [rows, words]: the common features, four to a word
    by_column: np.ndarray  # uint8 [common features, rows]
    row_offsets: np.ndarray  # int64 [rows + 1] into `row_bins`; empty without rare features
    row_bins: np.ndarray  # uint32: the histogram bins of each row's rare features
    column_offsets: np.ndarray  # [features + 1] into `column_rows` and `column_codes`, the same entries by feature
    column_rows: np.ndarray
    column_codes: np.ndarray

    def __len__(self) -> int:
        return len(self.by_row)

    def columns(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A [columns, rows] matrix of codes that holds these features, and the column of each."""
        columns = self.layout.columns[features]
        if columns.min(initial=0) >= 0:
            return self.by_column, columns
        distinct, columns = np.unique(features, return_inverse=True)
        matrix = np.zeros((len(distinct), len(self)), np.uint8)
        for codes, feature in zip(matrix, distinct, strict=True):
            if self.layout.columns[feature] >= 0:
                codes[:] = self.by_column[self.layout.columns[feature]]
            else:
                entries = slice(self.column_offsets[feature], self.column_offsets[feature + 1])
                codes[self.column_rows[entries]] = self.column_codes[entries]
        return matrix, columns.astype(np.int32)


def bin_rows(
    rows: SlotRows, encoder: BinEncoder, layout: BinLayout, thread_pool: ThreadPool, allocate: Allocator
) -> BinnedRows:
    """Finds the rows' codes, and lays them out as `layout` says."""
    by_column = allocate((layout.column_count, len(rows)), np.uint8)
    by_row = allocate((len(rows), 4 * layout.words_per_row), np.uint8)
    feature_count = len(layout.columns)

    def encode(span: slice) -> scipy.sparse.csr_matrix | None:
        """Writes the codes of the common features, and returns those of any rare ones as [rows, features]."""
        encoder.write_dense(rows, span, by_column, span.start)
        rare = [(np.zeros(0, np.uint8), np.zeros(0, np.int32), np.zeros(0, np.int32))]
        for features, entry_rows, codes in encoder.entries(rows, span):
            columns = layout.columns[features]
            common = columns >= 0
            by_column[columns[common], entry_rows[common] + span.start] = codes[common]
            rare.append((codes[~common], entry_rows[~common], features[~common]))
        by_row[span, : layout.column_count] = by_column[:, span].T
        if layout.column_count == feature_count:
            return None
        codes, entry_rows, features = map(np.concatenate, zip(*rare, strict=True))
        return scipy.sparse.csr_matrix((codes, (entry_rows, features)), (span.stop - span.start, feature_count))

    parts = thread_pool.map(encode, spans(len(rows), _SPAN), nanoseconds=1000 * len(rows))
    words = by_row.view(np.uint32)
    if layout.column_count == feature_count:
        empty = np.zeros(0, np.int64)
        return BinnedRows(layout, words, by_column, empty, empty.astype(np.uint32), empty, empty, empty)
    # The rare features' codes as a CSR matrix, and then as a CSC one.
    rare_codes = scipy.sparse.vstack(parts, "csr")
    del parts
    row_offsets = allocate_copy(rare_codes.indptr, np.int64, allocate)
    row_bins = allocate_copy(layout.starts.astype(np.uint32)[rare_codes.indices], np.uint32, allocate)
    row_bins += rare_codes.data
    rare_codes = rare_codes.tocsc()
    column_offsets = allocate_copy(rare_codes.indptr, np.int64, allocate)
    column_rows = allocate_copy(rare_codes.indices, np.int32, allocate)
    column_codes = allocate_copy(rare_codes.data, np.uint8, allocate)
    return BinnedRows(layout, words, by_column, row_offsets, row_bins, column_offsets, column_rows, column_codes)


def allocate_copy(array: np.ndarray, dtype: type, allocate: Allocator) -> np.ndarray:
    """A copy of the array in memory that `allocate` gives."""
    copy = allocate(array.shape, dtype)
    copy[:] = array
    return copy


class SpillingAllocator:
    """Gives arrays in memory up to a budget of bytes, and in mapped files beyond it.

    The files go to the temporary folder (`TMPDIR`) and have no name, so nothing outlasts the process.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._free = np.zeros(0, np.uint8)

    def zeros(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size <= self._budget:
            self._budget -= size
            return np.full(shape, 0, dtype)  # unlike np.zeros, it asks for huge pages, which speed up random access
        if size > len(self._free):
            self._free = _map_file(max(size, _SEGMENT))
        array = self._free[:size]
        self._free = self._free[math.ceil(size / _ALIGNMENT) * _ALIGNMENT :]
        return array.view(dtype).reshape(shape)


def _map_file(size: int) -> np.ndarray:
    with tempfile.TemporaryFile(prefix="refit-") as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error here, not a signal in a kernel
            os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)


def hashed(values: np.ndarray) -> np.ndarray:
    """A hash of each uint64: SplitMix64's finalizer (Steele, Lea and Flood 2014)."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def content_keys(rows: BinnedRows) -> np.ndarray:
    """A hash of each row's codes, as uint64 [rows], by which repeated rows are kept in one fold.

    It is a random linear function of the codes.
    """
    factors = hashed(np.arange(1, rows.layout.words_per_row + 1, dtype=np.uint64)) | np.uint64(1)
    keys = np.concatenate([rows.by_row[span] @ factors for span in spans(len(rows), _SPAN)])
    if len(rows.row_bins):
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashed(rows.row_bins.astype(np.uint64)))])
        keys += np.diff(sums[rows.row_offsets])
    return keys
