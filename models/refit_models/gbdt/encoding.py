"""Turns rows of slots into the codes of features."""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from refit_models.gbdt.features import CATEGORY, CODES, MISSING, OTHER, Features
from refit_models.gbdt.kernels import kernel, read_only
from refit_models.slots import SlotLayout, SlotRows, SparseRows

_TILE = 256


class Encoder:
    """Finds the codes of `features`, whose slots are those of `layout`."""

    def __init__(self, features: Features, layout: SlotLayout) -> None:
        self.features = features
        self._dense_slots = features.slots[features.slots < len(layout.dense)]
        self.dense_count = len(self._dense_slots)
        self._thresholds = padded_thresholds(features, self.dense_count)
        self._categories: list[tuple[int, int, np.ndarray]] = []
        self._by_id: list[tuple[int, np.ndarray]] = []
        bounds = np.searchsorted(features.slots, np.arange(len(layout.dense), len(layout.names) + 1))
        for sparse_slot, (first, stop) in enumerate(itertools.pairwise(bounds)):
            if first < stop and features.ids[first] == CATEGORY:
                self._categories.append((sparse_slot, first, category_codes(features.points_of(first))))
                first += 1
            if first < stop:
                self._by_id.append((sparse_slot, id_table(features.ids[first:stop], np.arange(first, stop), -1)))

    def write_dense(self, rows: SlotRows, span: slice, columns: np.ndarray, at: int) -> None:
        """Writes the codes of the dense slots, which are the first features, to `columns[feature, at:]`."""
        if self.dense_count:
            values, scratch = read_only(rows.dense[span], np.float32), np.empty((2, _TILE), np.uint32)
            code_dense(
                values, self._dense_slots, self._thresholds, columns, at, scratch[0], scratch[1].view(np.float32)
            )

    def entries(self, rows: SlotRows, span: slice) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The (features, rows counted from the span's start, codes) in the sparse slots. No cell comes twice."""
        slots = rows.sparse_floats + rows.sparse_ints
        for slot, feature, table in self._categories:
            entries = slice_entries(slots[slot], span)
            holders = np.flatnonzero(np.diff(entries.offsets))
            codes = table.take(entries.ids + 1, mode="clip")
            if len(codes) > len(holders):  # several ids where training saw one: the same one wins in any order
                codes = np.maximum.reduceat(codes, entries.offsets[holders])
            yield np.full(len(holders), feature, np.int32), holders, codes.astype(np.uint8)
        for slot, table in self._by_id:
            entries = merged_entries(slice_entries(slots[slot], span))
            count = len(entries.ids)
            values = np.zeros(count, np.float32) if entries.values is None else entries.values
            features, holders, codes = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count, np.uint8)
            count = code_entries(
                read_only(entries.offsets, np.int64), read_only(entries.ids, np.int32), read_only(values, np.float32),
                table, self.features.offsets, self.features.points, features, holders, codes,
            )  # fmt: skip
            yield features[:count], holders[:count], codes[:count]

    def columns(self, rows: SlotRows, span: slice) -> np.ndarray:
        """Every code of a few rows, as [features, rows]."""
        columns = np.zeros((len(self.features), span.stop - span.start), np.uint8)
        self.write_dense(rows, span, columns, 0)
        for features, holders, codes in self.entries(rows, span):
            columns[features, holders] = codes
        return columns


def padded_thresholds(features: Features, count: int) -> np.ndarray:
    """The thresholds of the first `count` features, filled up with infinity to a power of two, less one."""
    lengths = np.diff(features.offsets[: count + 1])
    table = np.full((count, (1 << int(lengths.max(initial=1)).bit_length()) - 1), np.inf, np.float32)
    table[np.arange(table.shape[1]) < lengths[:, None]] = features.points[: lengths.sum()]
    return table


def id_table(ids: np.ndarray, answers: np.ndarray, otherwise: int) -> np.ndarray:
    """A table to read at `id + 1`, clipped to its ends, which hold `otherwise`."""
    table = np.full(int(ids.max(initial=0)) + 3, otherwise, np.int32)
    table[ids.astype(np.int64) + 1] = answers
    return table


def category_codes(ids: np.ndarray) -> np.ndarray:
    return id_table(ids, np.arange(OTHER + 1, CODES)[: len(ids)], OTHER)


def merged_entries(entries: SparseRows) -> SparseRows:
    """The same rows with each id once. Its values add up in float64, so that their order hardly matters."""
    values = np.ones(len(entries.ids), np.float32) if entries.values is None else entries.values
    shape = (len(entries.offsets) - 1, np.iinfo(np.int32).max)
    matrix = scipy.sparse.csr_matrix((values, entries.ids, entries.offsets), shape)
    if matrix.has_canonical_format:
        return entries
    matrix = scipy.sparse.csr_matrix((values.astype(np.float64), entries.ids.copy(), entries.offsets.copy()), shape)
    matrix.sum_duplicates()
    return SparseRows(matrix.indptr, matrix.indices, None if entries.values is None else matrix.data.astype(np.float32))


def slice_entries(entries: SparseRows, span: slice) -> SparseRows:
    offsets = entries.offsets[span.start : span.stop + 1]
    inside = slice(offsets[0], offsets[-1])
    return SparseRows(
        offsets - offsets[0], entries.ids[inside], None if entries.values is None else entries.values[inside]
    )


@kernel
def code_dense(
    values: np.ndarray,
    slots: np.ndarray,
    thresholds: np.ndarray,
    columns: np.ndarray,
    at: int,
    below: np.ndarray,
    tile: np.ndarray,
) -> None:
    """Binary searches without branches, a tile of rows in step, so that none waits for its own last load."""
    levels = round(np.log2(thresholds.shape[1] + 1))
    for start in range(0, len(values), _TILE):
        block = values[start : start + _TILE]
        for feature in range(len(slots)):
            slot = np.uint32(slots[feature])
            for i in range(len(block)):
                tile[i] = block[i, slot]
                below[i] = 0
            for level in range(levels - 1, -1, -1):
                probes = thresholds[feature, (1 << level) - 1 :]
                for i in range(len(block)):
                    # A shift, because LLVM turns a product into a branch on some Xeons.
                    below[i] += np.uint32(probes[below[i]] < tile[i]) << np.uint32(level)
            codes = columns[feature, at + start :]
            for i in range(len(block)):
                codes[i] = below[i] + 1 if tile[i] == tile[i] else MISSING


@kernel
def code_entries(
    offsets: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    feature_of: np.ndarray,
    point_offsets: np.ndarray,
    points: np.ndarray,
    features: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Writes the feature, row and code of each entry that has a feature, and returns their count."""
    count = 0
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            feature, value = feature_of[min(max(ids[entry] + 1, 0), len(feature_of) - 1)], values[entry]
            if feature < 0 or value != value:
                continue
            first = low = point_offsets[feature]
            width = point_offsets[feature + 1] - first
            while width:
                low += (width - width // 2) * (points[low + width // 2] < value)
                width //= 2
            features[count], rows[count], codes[count] = feature, row, low - first + 1
            count += 1
    return count
